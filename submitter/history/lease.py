"""A lease on this machine is a file lock, which the kernel frees however its holder ends.

It is a plain flock because the descriptor must pass to a detached supervisor with no gap between holders.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path

_FILE = "supervisor.lock"


class FileLease:
    def __init__(self, descriptor: int) -> None:
        self.descriptors = [descriptor]
        os.set_inheritable(descriptor, False)
        with contextlib.suppress(OSError):  # on a full disk the lock still holds
            os.pwrite(descriptor, f"{os.getpid():<10}".encode(), 0)

    def release(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    hand_over = release


def acquire(folder: Path) -> FileLease | None:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / _FILE, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(20):  # a reader's probe holds it for an instant
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return FileLease(descriptor)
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


def wake_holder(folder: Path) -> None:
    """Continue a holder that has been suspended, as by Ctrl-Z."""
    import psutil

    with contextlib.suppress(OSError, ValueError, psutil.Error):
        holder = psutil.Process(int((folder / _FILE).read_text()))
        if holder.status() == psutil.STATUS_STOPPED:
            has_it_open = any(os.path.samefile(file.path, folder / _FILE) for file in holder.open_files())
            if has_it_open:  # or the number now belongs to another process
                holder.resume()
