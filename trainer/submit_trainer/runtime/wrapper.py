"""Runs a program for Vertex: forwards signals, hears its reports, logs its usage, and follows any instructions."""

import contextlib
import itertools
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from typing import IO, TYPE_CHECKING, TextIO

from submit_trainer.runtime import environment, hypertune_format, progress, redraws, usage
from submit_trainer.runtime.adapter.instructions import Instructions
from submit_trainer.runtime.errors import TrainerError
from submit_trainer.runtime.relay import Relay
from submit_trainer.runtime.structured import emit, note

if TYPE_CHECKING:
    from submit_trainer.runtime.adapter.trial import AdaptedTrial

_GATHER_SECONDS = 0.1
_UPLOAD_SECONDS = 3
_READING_SECONDS = 1  # that metric files may still take, once the trial has been told to stop
_MOST_LOGGED_METRICS = 200
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_TUNING_VARIABLES = {environment.TRIAL: environment.VERTEX_TRIAL, environment.METRIC: environment.VERTEX_METRIC_TAG}


class _Attendant:
    """Gathers the reports while the program runs, and uploads them if a steered search is waiting for them."""

    def __init__(self, relay: Relay, trial: "AdaptedTrial | None", pid: int, *, measures_usage: bool) -> None:
        uri = os.environ.get(environment.PROGRESS_URI)
        self._relay = relay
        self._trial = trial
        self._pid = pid
        self._uploader = progress.Uploader(uri) if uri else None
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._sampler = usage.Sampler(pid, self._announce) if measures_usage else None
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def _announce(self, reading: usage.Reading) -> None:
        # Vertex keeps one metric of a search and none of any other job, so the log carries them.
        with self._lock:
            curve, metrics = self._relay.tally.series.curve, self._relay.tally.last_values
        emit(
            f"usage: {reading.describe()}",
            usage=reading.figures(),
            value=curve[-1][1] if curve else None,
            metrics=dict(itertools.islice(metrics.items(), _MOST_LOGGED_METRICS)),
        )

    def _gather(self) -> None:
        with self._lock:
            entries = self._relay.gather(self._trial.metrics.take() if self._trial else [])
        if self._uploader:
            self._uploader.add(hypertune_format.reports_in(entries))

    def _upload(self) -> bool:
        if not self._uploader:
            return True
        reading = self._sampler.latest if self._sampler else None
        figures = reading.figures() if reading else None
        remarks = self._trial.remarks if self._trial else {}
        return self._uploader.upload(self._relay.window.text(), figures, remarks)

    def _attend(self) -> None:
        uploaded = time.monotonic()
        while not self._done.wait(_GATHER_SECONDS):
            if self._trial:
                self._trial.metrics.read_some()
                if self._trial.failure:  # it can get no value now, so running on would only cost money
                    os.kill(self._pid, signal.SIGKILL)
            self._gather()
            if time.monotonic() > uploaded + _UPLOAD_SECONDS:
                self._upload()
                uploaded = time.monotonic()

    def stop_gathering(self) -> None:
        self._done.set()
        self._thread.join()

    def finish(self) -> bool:
        """Call it before the program is reaped. Returns whether its last reports are stored."""
        self._gather()
        if self._sampler:
            self._sampler.finish()
        is_vertexs_trial = environment.trial() and environment.TRIAL not in os.environ  # our own loop warns by itself
        if is_vertexs_trial and (warning := self._relay.tally.series.step_warning):
            note(f"Warning: {warning}")
        return self._upload() or self._upload()  # a second try, since no later upload will make up for it


def _copy(pipe: IO[bytes], stream: TextIO, ended: threading.Event, trial: "AdaptedTrial | None") -> None:
    chunks = redraws.read_chunks(pipe.fileno(), ended)
    if trial and trial.metrics.hears_output:
        chunks = trial.metrics.overhear(chunks)
    for chunk in redraws.with_redraws_shown(chunks):
        with contextlib.suppress(OSError):  # with nobody listening, the program still must not block
            stream.buffer.write(chunk)
            stream.buffer.flush()


def _start(command: list[str], relay: Relay, trial: "AdaptedTrial | None") -> "subprocess.Popen[bytes]":
    is_overheard = trial is not None and trial.metrics.hears_output
    output = subprocess.PIPE if is_overheard or not sys.stdout.isatty() else None
    errors = subprocess.STDOUT if output and os.path.sameopenfile(1, 2) else output  # which keeps their order
    variables = os.environ | relay.variables | (trial.variables if trial else {})
    if is_overheard:  # a program holds its output back when that goes into a pipe
        variables.setdefault("PYTHONUNBUFFERED", "1")
        if sys.platform == "linux" and (stdbuf := shutil.which("stdbuf")) and shutil.which(command[0]):
            command = [stdbuf, "-oL", *command]
    return subprocess.Popen(command, cwd=trial.working if trial else None, env=variables, stdout=output, stderr=errors)


def _run_to_end(
    child: "subprocess.Popen[bytes]", relay: Relay, trial: "AdaptedTrial | None", is_supervised: bool
) -> int:
    """Forwards signals and output until the program ends, stores its results, and returns the exit status."""
    stopped_at = math.inf  # when the first signal to stop came

    def forward(number: int, _frame: object) -> None:
        nonlocal stopped_at
        if number in _STOPPING:
            stopped_at = min(stopped_at, time.monotonic())
        if not is_supervised and child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)

    for number in _FORWARDED:
        signal.signal(number, forward)
    streams, ended = ((child.stdout, sys.stdout), (child.stderr, sys.stderr)), threading.Event()
    copiers = [
        threading.Thread(target=_copy, args=(pipe, to, ended, trial), daemon=True) for pipe, to in streams if pipe
    ]
    for copier in copiers:
        copier.start()
    attendant = _Attendant(relay, trial, child.pid, measures_usage=not is_supervised)
    has_ended_well = usage.await_exit(child.pid)
    ended.set()
    for copier in copiers:
        copier.join()
    attendant.stop_gathering()
    ended_at = time.monotonic()

    def is_out_of_time() -> bool:
        return time.monotonic() > max(stopped_at, ended_at) + _READING_SECONDS

    if has_ended_well is None:
        has_ended_well = child.wait() == 0
    is_stored = trial is None or trial.finish(has_ended_well, is_out_of_time)
    is_stored &= attendant.finish()
    code = child.wait()
    if trial and trial.failure:
        print(f"submit-wrapper: {trial.failure}", file=sys.stderr)
        return 1 if stopped_at == math.inf else 128 + signal.SIGTERM
    if not is_stored and code == 0:  # as a success, it would be judged by an earlier report
        return progress.UPLOAD_FAILED
    return code if code >= 0 else 128 - code


def run(command: list[str]) -> int:
    # A steered trial is a CustomJob, to which Vertex gives no tuning variables.
    for ours, vertexs in _TUNING_VARIABLES.items():
        if ours in os.environ:
            os.environ[vertexs] = os.environ[ours]
    is_supervised = bool(os.environ.pop(environment.SUPERVISED, None))
    text = os.environ.pop(environment.INSTRUCTIONS, None)
    instructions, trial = Instructions.from_text(text or "{}"), None
    with contextlib.ExitStack() as stack:
        if text:
            from submit_trainer.runtime.adapter.trial import AdaptedTrial

            try:
                trial = stack.enter_context(contextlib.closing(AdaptedTrial(instructions)))
                command = trial.prepare(command)
            except (OSError, TrainerError) as error:
                print(f"submit-wrapper: cannot prepare the trial: {error}", file=sys.stderr)
                return 1
        relay = stack.enter_context(contextlib.closing(Relay(instructions.metrics)))
        try:
            child = _start(command, relay, trial)
        except OSError as error:
            print(f"submit-wrapper: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127
        return _run_to_end(child, relay, trial, is_supervised)
