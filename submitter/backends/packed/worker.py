"""The process that runs a machine's trials. It joins the primary's scheduler, and joins again whenever that is lost."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path

from distributed import Worker

from submit_trainer.runtime.structured import emit
from submitter.backends.packed import dask_settings, disk, messages
from submitter.backends.packed.agent import Agent
from submitter.backends.packed.machine_files import MachineFiles, is_in_an_image
from submitter.backends.packed.peers import PRIMARY, Peers, worker_name
from submitter.backends.packed.site import Site, despite_outages
from submitter.backends.packed.trials import TrialRunner
from submitter.errors import SubmitError

_LEAVING_SECONDS = 15
_JOINING_SECONDS = 10  # before it starts over, in case the primary's port has changed
_TASKS_AT_ONCE = 10_000  # they only wait. The primary counts the trials


class _Worker(Worker):
    agent: Agent


class _Membership:
    def __init__(self, site: Site, agent: Agent, scratch: Path) -> None:
        self._site, self._agent, self._scratch = site, agent, scratch
        self._peers = Peers(site, worker_name(site.rank))
        self._is_connected = False

    def _new_worker(self, port: int) -> _Worker:
        host = self._site.cluster.host if self._site.rank else "127.0.0.1"
        worker = _Worker(
            f"tls://{host}:{port}",
            security=self._peers,
            nthreads=_TASKS_AT_ONCE,
            memory_limit=0,
            local_directory=str(self._scratch / "dask"),
            dashboard_address=dask_settings.UNUSED_WEB_SERVER,
            death_timeout=_JOINING_SECONDS,
        )
        worker.agent = self._agent
        return worker

    async def _serve_one_primary(self, port: int) -> None:
        async with self._new_worker(port) as worker:
            self._is_connected = True
            hello = {"address": worker.address, "rank": self._site.rank, "holds": self._agent.holds()}
            worker.log_event(messages.JOINED, hello)
            await worker.finished()

    async def keep_up(self) -> None:
        self._peers.look_out_for(lambda: [] if self._is_connected else [PRIMARY])
        await asyncio.to_thread(self._peers.introduce)
        while True:
            self._is_connected = False
            await asyncio.sleep(0.1)
            if port := self._peers.ports.get(PRIMARY):
                serving = asyncio.create_task(self._serve_one_primary(port))
                with contextlib.suppress(OSError, RuntimeError):  # the primary is not there, or does not know us yet
                    await serving


def _end_with_a_failed_thread(failure: threading.ExceptHookArgs) -> None:
    """Or its attempt would never be heard of again. The keeper starts a new worker."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


async def _work(site: Site, agent: Agent, scratch: Path) -> None:
    membership = asyncio.create_task(_Membership(site, agent, scratch).keep_up())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, membership.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await membership
    await asyncio.to_thread(agent.leave, _LEAVING_SECONDS)


def main(assignment: str, keepers_scratch: str, *entry_point: str) -> None:
    threading.excepthook = _end_with_a_failed_thread
    dask_settings.apply()
    site, scratch = Site(assignment), Path(keepers_scratch, "w")
    disk.remove(scratch)  # a worker that was killed has left its trials' files
    scratch.mkdir(exist_ok=True)
    store, run_id = site.store(), site.assignment.run_id
    # A schedule's primary writes the record, or else ends the whole job.
    while site.template and not despite_outages(lambda: store.look_for(run_id)):
        time.sleep(0.5)
    run = despite_outages(lambda: store.get(run_id))
    run = replace(run, job=run.placed_job)
    files = MachineFiles(Path(keepers_scratch)) if is_in_an_image() else None
    with contextlib.closing(TrialRunner(run, scratch, entry_point, files)) as runner:
        asyncio.run(_work(site, Agent(site, run, runner), scratch))
    os._exit(0)  # unloading Dask takes a while, and the machine is paid for meanwhile


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except SubmitError as error:
        emit(f"Error: {error}")
        sys.exit(1)
