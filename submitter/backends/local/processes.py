"""The local backend's runner: each replica is a process."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from submit_trainer.runtime import environment
from submit_trainer.runtime.adapter.templates import names_in
from submitter.backends.local import contract, gpu_shares, pythons, watchdog
from submitter.backends.local.children import WRAPPER_LINE, ChildRunner
from submitter.backends.local.rehearser import Rehearser, users_machine
from submitter.backends.local.runner import Execution, Replica
from submitter.backends.local.workspace import Workspace
from submitter.errors import InputError, SubmitError
from submitter.history import code_files, snapshot
from submitter.history.store import Store
from submitter.job import adapting
from submitter.job.launch import Launch
from submitter.job.model import Job, Replicas
from submitter.job.program import WRAPPER
from submitter.job.state import Run
from submitter.projects import declarations
from submitter.safe_text import some
from submitter.search.runner import Blocked, Progress, Started, Task

_LOADING_SECONDS = 10  # an edit this soon after a start may have reached the program
_EDIT_CHECK_SECONDS = 1
_SHARING_CHECKS = 2  # trials after which a shared source folder is searched for files that they wrote


def _in_a_process(pool: Replicas, job: Job, plan: Launch) -> list[str]:
    """The command that the container would run behind its wrapper."""
    if pool.command:
        return plan.command[1:] if plan.command[0] == WRAPPER else plan.command
    if not pool.program.is_trainer:
        raise InputError(
            f"the local backend cannot look inside {job.dockerfile or pool.image}. Give a `command`, use "
            "--backend docker, or pass --image cpu for the built-in trainer."
        )
    return [sys.executable, "-P", "-m", "submit_trainer"]


def command_of(job: Job, pool: Replicas, plan: Launch, folder: str | None, search_path: str) -> list[str]:
    """With its program found. Under the wrapper, one in the source folder keeps its relative name."""
    name, *rest = _in_a_process(pool, job, plan)
    found = shutil.which(os.path.join(folder or ".", name) if "/" in name else name, path=search_path)
    if found is None and not names_in(name):
        raise InputError(f"the command {name!r} is not an executable on this machine.")
    is_left_to_wrapper = environment.INSTRUCTIONS in plan.env and "/" in name
    return [name if is_left_to_wrapper or found is None else os.path.abspath(found), *rest]


def _remove(folder: Path) -> None:
    """With its parent, if that was made for it alone."""
    if folder.exists():
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()


@dataclass
class _Place:
    """Where an attempt runs, and when its code was last seen to be as submitted."""

    folder: str
    checked: float


class ProcessRunner(ChildRunner, Rehearser):
    def __init__(self, run: Run, store: Store, note: Callable[[str], None], python: dict[str, str] | None) -> None:
        """`python` is the answer of `pythons.variables`, if this process has it already."""
        self._workspace = None
        try:
            if run.job.source and (kept := snapshot.of_run(run, store.home)):
                self._workspace = Workspace(run.job.source, kept, store.folder(run.id), note)
        except SubmitError:
            if not store.is_cancel_requested(run.id):  # which needs no code
                raise
        super().__init__(run, users_machine(run, store, environment.cores()), note)
        shares_source = run.job.source and self.slots > 1 and not adapting.has_own_folder(run.job)
        self._sharing_checks = _SHARING_CHECKS if shares_source else 0
        self._began = time.time()
        self._places: dict[int, _Place] = {}
        python = python or pythons.variables(run.job, self._folder, lambda message: None)
        self._inherited = contract.inheritable(os.environ) | python

    def _advice(self, tail: str) -> str:
        if "ModuleNotFoundError" not in tail:
            return ""
        return "\n  The local backend installs nothing: pip install it here, or use --backend docker."

    def _needed(self) -> list[str]:
        return [*filter(None, [self._run.job.source]), *super()._needed()]

    def start(self, task: Task) -> Started:
        folder = self._workspace.enter() if self._workspace else self._run.job.source or str(self._folder)
        self._places[task.trial] = _Place(folder, time.monotonic())
        return super().start(task)

    def _tell_of_shared_files(self, folder: str) -> None:
        self._sharing_checks -= 1
        ours = (self._folder.parent.parent, str(self._run.output))  # the home, and the job's outputs
        if written := code_files.data_written_since(folder, self._began, ours):
            self._sharing_checks = 0
            self._note(
                f"Warning: trials that run at once share the source folder, and {some(written)} was written there. "
                "List what they save under `outputs`, and each gets a folder of its own."
            )

    def _release(self, execution: Execution, *, has_finished: bool) -> None:
        super()._release(execution, has_finished=has_finished)
        place = self._places.pop(execution.replicas[0].task.trial)
        if self._sharing_checks and has_finished:
            self._tell_of_shared_files(place.folder)
        if self._workspace:
            self._workspace.leave(place.folder, has_finished=has_finished)

    def _heed_edits(self, execution: Execution, place: _Place, workspace: Workspace) -> None:
        """An attempt that runs in the source folder reads whatever is there when it gets to it."""
        now, primary = time.monotonic(), execution.replicas[0]
        is_loading = place.checked < execution.started + _LOADING_SECONDS
        if primary.code is None and not (is_loading and now > place.checked + _EDIT_CHECK_SECONDS):
            return
        place.checked = now
        if not (edits := workspace.edits_that_could_be_read()):
            return
        if is_loading:
            execution.cause = ("discarded", f"{some(edits)} changed while it was starting", primary)
            self._note(f"{some(edits)} changed while trial {primary.task.trial} was starting, so it starts again.")
        elif not adapting.has_own_folder(self._run.job):  # or it has long had its own copy
            execution.warning = f"{some(edits)} changed while it ran. It used the new code if it loaded that late."

    def poll(self, task: Task) -> Progress:
        execution, place = self._executions[task.trial], self._places[task.trial]
        if self._workspace and place.folder == self._run.job.source and execution.kill_at is None:
            self._heed_edits(execution, place, self._workspace)
        return super().poll(task)

    def _python_path(self, known: str, pool: Replicas, folder: str) -> str:
        """With the folder's src/, as in the image. An editable install would lead a stand-in to the real src/."""
        is_stand_in = folder != self._run.job.source
        if self._workspace and is_stand_in:
            known = self._workspace.redirected(known)
        has_src = os.path.isdir(f"{folder}/src") if is_stand_in else declarations.has_src_layout(Path(folder))
        src = [os.path.realpath(f"{folder}/src")] if has_src and pool.command else []
        return os.pathsep.join(filter(None, [known, *src]))

    def _line_and_variables(
        self, execution: Execution, replica: Replica, folder: str
    ) -> tuple[list[str], dict[str, str]]:
        job, inputs = self._run.job, self._pools[0].program.inputs
        plan = self._launch(execution, replica, inputs, str(self._run.output), str(execution.metric_folder))
        variables = self._inherited | gpu_shares.variables(replica.gpus) | plan.env
        line = [*command_of(job, replica.pool, plan, folder, self._inherited["PATH"]), *plan.args]
        if self._workspace and folder != job.source:
            line = [self._workspace.redirected(word) for word in line]
        if python_path := self._python_path(variables.get("PYTHONPATH", ""), replica.pool, folder):
            variables["PYTHONPATH"] = python_path
        if environment.INSTRUCTIONS in variables:
            line = [*WRAPPER_LINE, *line]
            variables[environment.SUPERVISED] = "1"
        if adapting.has_own_folder(job) or environment.SURVEY in variables:  # a preflight leaves nothing behind
            suffix = "" if replica.pool.role == "primary" else f"-{replica.name}"
            variables[environment.OWN_FOLDER] = self._paths(replica.task).work + suffix
        return line, variables

    def _spawn(self, execution: Execution, replica: Replica) -> None:
        folder = self._places[replica.task.trial].folder
        try:
            line, variables = self._line_and_variables(execution, replica, folder)
        except InputError as error:  # it was there at submission
            raise Blocked(str(error)) from error
        except OSError as error:
            self._not_started(replica, error)
        else:
            self._start_child(replica, line, variables, folder)

    @contextlib.contextmanager
    def watch_bucket(self, bucket: str, scratch: Path) -> Iterator[tuple[Path, Path]]:
        mounted = Path("/gcs", bucket)
        try:
            yield mounted, Path(self._paths(Task(1, 1, {})).work, "gs:", bucket)
        finally:
            _remove(mounted)

    def _kill_leftovers(self) -> None:
        watchdog.kill_marked(contract.JOB_ID, self._run.id)

    def close(self) -> None:
        super().close()
        if self._workspace:
            self._workspace.close()
