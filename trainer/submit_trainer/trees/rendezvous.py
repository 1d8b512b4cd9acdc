"""How the machines first find each other, using only the port that Vertex names for the primary.

Replicas start in any order. XGBoost's own retries soon sleep for minutes, and its tracker fails on a caller that
only checks whether it is there. So the workers first check in with a plain socket on that port. Once all have, the
primary hands the port to the tracker. The collective's time limit ends a wait that goes on too long.
"""

import contextlib
import socket
import struct
import time

from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from submit_trainer.training.cluster import Cluster

_HELLO = struct.Struct("!6sI")  # a fixed word, and the worker's rank
_WORD = b"submit"
_GO = b"!"
_HANDOVER_SECONDS = 0.5
_ANSWER_SECONDS = 5
# Closing with a reset leaves no connection lingering on the port, where it would keep the tracker out.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def _rank_of(caller: socket.socket) -> int | None:
    """None for anything but a worker, such as a health probe."""
    caller.settimeout(_ANSWER_SECONDS)
    try:
        word, rank = _HELLO.unpack(caller.recv(_HELLO.size, socket.MSG_WAITALL))
    except (OSError, struct.error):
        return None
    return int(rank) if word == _WORD else None


def _await_workers(cluster: Cluster) -> str:
    """Returns this machine's own address, as the workers reached it."""
    workers: dict[int, socket.socket] = {}
    with contextlib.ExitStack() as connections:
        with socket.create_server((cluster.listening_address, cluster.port)) as listener:
            while len(workers) < cluster.size - 1:
                caller = connections.enter_context(listener.accept()[0])
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                if rank := _rank_of(caller):
                    workers[rank] = caller
                else:
                    caller.close()
        address = str(caller.getsockname()[0])
        for worker in workers.values():
            worker.sendall(_GO)
        for worker in workers.values():
            with contextlib.suppress(OSError):
                worker.recv(1)  # it hangs up once it has heard
    return address


def host_tracker(cluster: Cluster, timeout: int) -> tuple[RabitTracker, str]:
    """On the primary: the running tracker, and its address."""
    address, deadline = _await_workers(cluster), time.monotonic() + _ANSWER_SECONDS
    while True:
        try:
            tracker = RabitTracker(cluster.size, host_ip=address, port=cluster.port, sortby="task", timeout=timeout)
        except XGBoostError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)  # the port is not free yet
        else:
            tracker.start()
            return tracker, address


def find_tracker(cluster: Cluster) -> str:
    """On a worker: the tracker's address. The primary's name may not resolve until that machine is up."""
    while True:
        with (
            contextlib.suppress(OSError),
            socket.create_connection((cluster.host, cluster.port), _ANSWER_SECONDS) as primary,
        ):
            address = str(primary.getpeername()[0])
            primary.sendall(_HELLO.pack(_WORD, cluster.rank))
            primary.settimeout(None)  # the other workers may be minutes behind
            if primary.recv(1) == _GO:
                break
        time.sleep(0.2)
    time.sleep(_HANDOVER_SECONDS)
    return address
