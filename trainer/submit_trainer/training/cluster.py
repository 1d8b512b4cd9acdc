"""Which machines train together, and which of them this one is.

Vertex says so in up to three ways, each with several forms. docs/verified.md gives their sources.
"""

import contextlib
import ipaddress
import json
import os
import sys
from dataclasses import dataclass

from submit_trainer.runtime.errors import InputError

_PRIMARY_POOLS = ("workerpool0", "chief", "master")
_WORKER_POOLS = ("workerpool1", "worker")
_OTHER_POOLS = ("workerpool2", "workerpool3", "ps", "evaluator")
_USUAL_PORT = 2222
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Cluster:
    """The machines that train: the primary and the workers. Rank is None in any other role."""

    size: int = 1
    rank: int | None = 0
    host: str = ""  # the primary's
    port: int = _USUAL_PORT

    @property
    def listening_address(self) -> str:
        """The primary's name may lead to a proxy and not to an address of its own, so it listens on all of them."""
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(self.host).is_loopback:  # a rehearsal stays on this machine
                return self.host
        return "0.0.0.0"


class _NoPlace(Exception):
    """There are several machines, and this one is not among them."""


def _addresses(pools: dict[str, list[str] | str | None], names: tuple[str, ...]) -> list[str]:
    found = next((pools[name] for name in names if pools.get(name)), None) or []
    return [found] if isinstance(found, str) else list(found)


def _from_json(variable: str) -> Cluster:
    """CLUSTER_SPEC and TF_CONFIG have one shape, and differ in what they call the pools."""
    spec = json.loads(os.environ[variable])
    pools, task = spec["cluster"], spec.get("task")
    role = task.get("type") if isinstance(task, dict) else None
    if role in _OTHER_POOLS:
        return Cluster(rank=None)
    primaries = _addresses(pools, _PRIMARY_POOLS)
    machines = primaries + _addresses(pools, _WORKER_POOLS)
    if len(machines) <= 1:
        return Cluster()
    index = str(task.get("index", 0)) if role in _PRIMARY_POOLS + _WORKER_POOLS else ""
    if not index.isdecimal():
        raise _NoPlace
    rank = int(index) + (len(primaries) if role in _WORKER_POOLS else 0)
    if rank >= len(machines):
        raise _NoPlace
    host, colon, port = machines[0].rpartition(":")
    return Cluster(len(machines), rank, host.strip("[]"), int(port)) if colon else Cluster(len(machines), rank, port)


def _from_ranks() -> Cluster:
    """The variables that PyTorch reads. They count every pool, so they are the last resort."""
    size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    if not 0 <= rank < size:
        raise ValueError(rank)
    return Cluster(size, rank, os.environ["MASTER_ADDR"], int(os.environ.get("MASTER_PORT") or _USUAL_PORT))


def current() -> Cluster:
    """Fails only where several machines are named and nothing says which this one is."""
    text = os.environ.get("CLUSTER_SPEC", "").strip()
    if not text:  # not on Vertex, so any other of these variables is meant for some other program
        return Cluster()
    names_several = False
    for variable in ("CLUSTER_SPEC", "TF_CONFIG", "RANK"):
        try:
            return _from_ranks() if variable == "RANK" else _from_json(variable)
        except _NoPlace:
            names_several = True
        except _UNREADABLE:
            continue
    if names_several:
        raise InputError(f"CLUSTER_SPEC names several machines, but not which of them this is: {text[:300]}")
    print(
        f"Warning: CLUSTER_SPEC is in no form that we know, so this machine trains alone: {text[:300]}", file=sys.stderr
    )
    return Cluster()
