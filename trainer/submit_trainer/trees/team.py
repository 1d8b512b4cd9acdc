"""The machines that train one model together, on XGBoost's collective."""

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from xgboost import collective
from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from submit_trainer.environment import Cluster
from submit_trainer.errors import TrainerError


class Team:
    def __init__(self, size: int = 1, rank: int = 0) -> None:
        self.size = size
        self.rank = rank
        self.last_heard = time.monotonic()

    def gather(self, value: Any) -> list[Any]:
        """Every machine's value, in rank order."""
        if self.size == 1:
            return [value]
        values = [collective.broadcast(value if rank == self.rank else None, rank) for rank in range(self.size)]
        self.last_heard = time.monotonic()
        return values

    def total(self, *numbers: float) -> list[float]:
        return [float(total) for total in np.sum(self.gather(numbers), axis=0)]


def _host_tracker(host: str, port: int, size: int, timeout: int) -> tuple[Any, str, int]:
    """Start XGBoost's tracker, and tell each worker that calls where it is."""
    address = socket.gethostbyname(host)
    tracker = RabitTracker(size, host_ip=address, sortby="task", timeout=timeout)
    tracker.start()
    tracker_port = int(tracker.worker_args()["dmlc_tracker_port"])
    with socket.create_server((address, port)) as door:
        for _ in range(size - 1):
            with door.accept()[0] as worker:
                worker.sendall(tracker_port.to_bytes(2))
    return tracker, address, tracker_port


def _find_tracker(host: str, port: int) -> tuple[None, str, int]:
    """Replicas start in any order, and XGBoost's own retries soon sleep for minutes. The watchdog ends this."""
    while True:
        with contextlib.suppress(OSError), socket.create_connection((host, port), 5) as primary:
            if len(answer := primary.recv(2, socket.MSG_WAITALL)) == 2:
                return None, primary.getpeername()[0], int.from_bytes(answer)
        time.sleep(0.2)


def _watch(team: Team, timeout: int, done: threading.Event) -> None:
    """A frozen peer keeps its socket open and blocks us in native code, where only exiting helps."""
    while not done.wait(0.5):
        if time.monotonic() - team.last_heard > timeout:
            print(
                f"submit-trainer: no word from the other machines for {timeout} s: one is absent, frozen or "
                "dead. If a step really takes that long, raise --worker-timeout.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(1)


@contextlib.contextmanager
def join(cluster: Cluster, timeout: int) -> Iterator[Team]:
    team = Team(cluster.size, cluster.rank or 0)
    if cluster.size == 1:
        yield team
        return
    done = threading.Event()
    threading.Thread(target=_watch, args=(team, timeout, done), daemon=True).start()
    host, _, port = cluster.primary.rpartition(":")
    try:
        _tracker, address, tracker_port = (
            _find_tracker(host, int(port)) if team.rank else _host_tracker(host, int(port), team.size, timeout)
        )
        collective.init(
            dmlc_tracker_uri=address,
            dmlc_tracker_port=tracker_port,
            dmlc_task_id=f"{team.rank:05}",
            dmlc_timeout=timeout,
        )
        team.last_heard = time.monotonic()
        yield team
        collective.finalize()
    except (XGBoostError, TrainerError, OSError) as error:
        cause = str(error).partition("Stack trace")[0].strip()
        lost = "lost another machine of the pool: " if isinstance(error, XGBoostError) else ""
        print(f"submit-trainer: {lost}{cause}", file=sys.stderr, flush=True)
        os._exit(getattr(error, "exit_code", 1))  # an orderly shutdown would wait for the others
    finally:
        done.set()
