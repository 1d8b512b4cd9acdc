"""The main process of each machine. It starts the worker, and on the first machine the primary too.

Vertex fails a whole job when any machine's main process fails, so this one does nothing else, and starts again
whichever of the two is killed. It is given the assignment, and then the image's entry point.
"""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time

from submit_trainer.training import cluster

_MOST_DEATHS, _WITHIN_SECONDS = 10, 600  # a child that dies more often will go on dying, while the machine is paid for
_PAUSE_SECONDS = 1
_LEAVING_SECONDS = 20
_STOPPED = 128 + signal.SIGTERM


class _Child:
    def __init__(self, role: str, arguments: list[str]) -> None:
        self.role = role
        python = [sys.executable, "-I" if sys.flags.isolated else "-P", "-u"]
        self._line = [*python, "-m", f"{__package__}.{role}", *arguments]
        self._deaths: list[float] = []
        self.process = subprocess.Popen(self._line)

    def start_again(self, code: int) -> bool:
        now = time.monotonic()
        self._deaths = [*(at for at in self._deaths if at > now - _WITHIN_SECONDS), now]
        is_hopeless = len(self._deaths) > _MOST_DEATHS
        print(f"This machine's {self.role} ended with status {code}{', once too often' if is_hopeless else ''}.")
        if not is_hopeless:
            time.sleep(_PAUSE_SECONDS)
            self.process = subprocess.Popen(self._line)
        return not is_hopeless


def _keep(children: list[_Child]) -> int:
    while True:
        pid, status = os.wait()  # as process 1, it also reaps what the trials leave behind
        for child in (child for child in children if child.process.pid == pid):
            code = child.process.returncode = os.waitstatus_to_exitcode(status)
            if child.role == "primary" and code >= 0:
                return code
            if not child.start_again(code):
                return 1


def _end(children: list[_Child]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    deadline = time.monotonic() + _LEAVING_SECONDS
    for child in children:
        child.process.terminate()
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0.0, deadline - time.monotonic()))
        child.process.kill()


def main(assignment: str, *entry_point: str) -> int:
    # Never 0, or Vertex would take a machine that it is moving for a job that has succeeded.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_STOPPED))
    with tempfile.TemporaryDirectory(prefix="submit-", ignore_cleanup_errors=True) as scratch:
        os.environ["TMPDIR"] = scratch  # anywhere else, it would be cleared away with a trial's files
        children = [_Child("worker", [assignment, scratch, *entry_point])]
        if cluster.current().rank == 0:
            lease_holder = secrets.randbits(48) + 1  # so that a primary need not wait for its forerunner's lease
            children.append(_Child("primary", [assignment, str(lease_holder)]))
        try:
            return _keep(children)
        finally:
            _end(children)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
