"""Replicas as child processes: each in a process group of its own, metered, and ended with their supervisor."""

import errno
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import IO

from submit_trainer.runtime import redraws
from submitter.backends.local import contract, watchdog
from submitter.backends.local.runner import Host, MachineRunner, Replica
from submitter.job.state import Run
from submitter.search.runner import Blocked

# -E, since PYTHONPATH is for the program, and could hide a module that the wrapper needs.
WRAPPER_LINE = [sys.executable, "-E", "-P", "-u", "-m", "submit_trainer.wrapper"]
_OUT_OF_RESOURCES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    """Asked of the kernel, since the thread that waits for it may not have run yet."""
    import psutil

    try:
        return process.returncode is not None or psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


class ChildRunner(MachineRunner):
    def __init__(self, run: Run, host: Host, note: Callable[[str], None]) -> None:
        super().__init__(run, host, note)
        self._watchdog = watchdog.Watchdog("processes", self._folder / contract.METRIC_FOLDER)

    def _start_child(
        self,
        replica: Replica,
        line: list[str],
        variables: Mapping[str, str],
        folder: str,
        cores: list[int] | None = None,
    ) -> int | None:
        """Returns its process id, if it started. Its usage is measured against `cores`, if it has only those."""
        try:
            process = subprocess.Popen(
                line,
                cwd=folder,
                env={**variables, watchdog.TOKEN: self._watchdog.token},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            self._not_started(replica, error)
            return None

        def send(number: int) -> bool:
            was_running = not _has_ended(process)
            watchdog.kill_group(process.pid, number)
            return was_running

        self._watchdog.tell(f"+{process.pid}")
        replica.send = send
        threading.Thread(target=self._attend, args=(process, replica, cores), daemon=True).start()
        return process.pid

    def _not_started(self, replica: Replica, error: OSError) -> None:
        if error.errno in _OUT_OF_RESOURCES:
            raise Blocked(f"cannot start a process: {error.strerror}.") from error
        self._record_line(replica, f"cannot start: {error}", {})
        self._ended(replica, 127)

    def _attend(self, process: "subprocess.Popen[bytes]", replica: Replica, cores: list[int] | None) -> None:
        from submit_trainer.runtime import usage

        def announce(reading: usage.Reading) -> None:
            self._record_line(replica, f"usage: {reading.describe()}", {"usage": reading.figures()})

        def read(pipe: IO[bytes]) -> None:
            with pipe:
                self._copy_output(replica, redraws.read_chunks(pipe.fileno(), ended))

        ended = threading.Event()
        reader = threading.Thread(target=read, args=(process.stdout,), daemon=True)
        reader.start()
        own_gpus = ",".join(card.uuid for card in replica.gpus) or None
        sampler = usage.Sampler(process.pid, announce, self.usage_seconds, own_gpus, cores)
        usage.await_exit(process.pid)
        watchdog.kill_group(process.pid)  # as in a container, nothing outlives the main process
        ended.set()
        reader.join()
        sampler.finish()
        self._watchdog.tell(f"-{process.pid}")
        self._ended(replica, process.wait())

    def close(self) -> None:
        self._watchdog.close()
        super().close()
