"""One short trial on this machine, under the real contract and outside the record."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from submitter.backends.local.machine import MachineBackend
from submitter.backends.local.rehearser import Rehearser
from submitter.backends.registry import backend_for
from submitter.errors import SubmitError
from submitter.history.home import open_store
from submitter.history.store import Store
from submitter.job.ids import new_id
from submitter.job.model import BackendName, Job
from submitter.job.space import Point
from submitter.job.state import Ending, Run, Trial
from submitter.listener import Listener
from submitter.search.loop import Loop
from submitter.search.plans import Plan, Seen


def recurring_point(job: Job) -> Point:
    """The batch size that a recurring job starts with. Nothing for any other job."""
    return {job.recurring.flag: job.recurring.first_size} if job.recurring else {}


class _UntilEnough(Plan):
    """One trial, which is stopped once enough of it has been seen."""

    def __init__(self, point: Point, is_enough: Callable[[Seen], bool]) -> None:
        self._points = [point]
        self._is_enough = is_enough
        self.is_cut_short = False
        self.last_seen: Seen | None = None

    def propose(self, trials: Sequence[Trial], room: float = math.inf) -> Point | None:
        return self._points.pop() if self._points else None

    def judge(self, trial: Trial, seen: Seen, trials: Sequence[Trial]) -> Ending | None:
        self.is_cut_short = self._is_enough(seen)
        return Ending("stopped") if self.is_cut_short else None

    def assess(self, trial: Trial, seen: Seen, ending: Ending, trials: Sequence[Trial]) -> tuple[Ending, None]:
        self.last_seen = seen
        return ending, None

    def failure(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        return None


@dataclass
class Rehearsal:
    run: Run
    runner: Rehearser
    store: Store
    _plan: _UntilEnough | None = None

    @property
    def cut_short(self) -> bool:
        return self._plan is not None and self._plan.is_cut_short

    def trial(self, point: Point, is_enough: Callable[[Seen], bool]) -> tuple[Trial, Seen]:
        """Run until the program ends or `is_enough` says so."""
        plan = self._plan = _UntilEnough(point, is_enough)
        run = Loop(self.run, plan, self.runner, self.store, Listener()).run()
        if plan.last_seen is None:  # it could not be started
            raise SubmitError(run.reason)
        return run.trials[-1], plan.last_seen


@contextlib.contextmanager
def rehearse(job: Job, backend: BackendName, listener: Listener) -> Iterator[Rehearsal]:
    search = job.search and job.search.model_copy(update={"parallel_trials": 1})
    in_cloud = (job.output or "").startswith("gs://")  # a local run never writes there, but a --job-dir may name it
    job = job.model_copy(update={"search": search, "output": job.output if in_cloud else None})
    with tempfile.TemporaryDirectory(prefix="submit-rehearsal-") as scratch:
        draft, store = Run(new_id(job.name), job, backend, "running", time.time()), open_store(Path(scratch))
        machine = backend_for(draft, store, listener)
        assert isinstance(machine, MachineBackend)
        run = machine.prepared(draft)
        with contextlib.closing(machine.runner(run)) as runner:
            yield Rehearsal(run, runner, store)
