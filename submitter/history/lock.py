"""The lock that a job's supervisor holds. The kernel frees it however the process ends.

It is a plain flock because the descriptor must pass to a detached supervisor with no gap between holders.
"""

import fcntl
import os
import time
from pathlib import Path

_FILE = "supervisor.lock"


def acquire(folder: Path) -> int | None:
    """The locked descriptor, or None if the job has a supervisor already."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / _FILE, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(20):  # a reader's probe holds it for an instant
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return descriptor
    os.close(descriptor)
    return None


def is_held(folder: Path) -> bool:
    try:
        with (folder / _FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
