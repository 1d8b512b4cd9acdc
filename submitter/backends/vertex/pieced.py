"""A job of our loop whose record is out of reach, pieced together from its CustomJobs. It can be watched and ended."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from submitter import clock
from submitter.backends.vertex import billing, endings
from submitter.backends.vertex.base import VertexBackend
from submitter.backends.vertex.custom_jobs import key_of
from submitter.errors import InputError
from submitter.google import jobs, logs
from submitter.job.log_line import LogLine
from submitter.job.state import Attempt, Run, Trial, TrialState
from submitter.job.wire import RUN_LABEL

_AS_TRIAL: dict[str, TrialState] = {"SUCCEEDED": "succeeded", "CANCELLED": "stopped"}
_REMARK = "this is what Vertex shows. Its parameters and values are in its record, which this machine does not have."


def whole_run(like_a_trial: Run) -> Run:
    """From the run that one of its CustomJobs would be on its own. `refresh` then fills in the trials."""
    job = like_a_trial.job
    named = job.model_copy(update={"name": re.sub(r" trial \d+$", "", job.name)})
    return replace(like_a_trial, job=named, is_pieced_together=True)


def _attempt(run: Run, number: int, remote: Any) -> Attempt:
    now = clock.now()
    return Attempt(
        number,
        "ended" if jobs.has_ended(remote) else "running",
        run.placement,
        run.hourly_usd,
        handle=remote.name,
        started=billing.start_of(remote, now),
        ended=jobs.moment(remote.end_time),
        billed_seconds=billing.seconds_of(remote, now),
    )


def _trial(run: Run, number: int, remotes: list[Any]) -> Trial:
    attempts, last = [_attempt(run, *each) for each in enumerate(remotes, 1)], remotes[-1]
    state = _AS_TRIAL.get(jobs.state_of(last), "failed") if jobs.has_ended(last) else "running"
    return Trial(
        number,
        {},
        state,
        started=attempts[-1].started,
        ended=attempts[-1].ended,
        output=f"{last.job_spec.base_output_directory.output_uri_prefix}/model",
        reason=endings.failure_reason(run.job, last) if state == "failed" else None,
        attempts=attempts,
    )


class PiecedBackend(VertexBackend):
    def _custom_jobs(self, run: Run) -> list[Any]:
        listed = jobs.labelled(self.connect(run), jobs.CUSTOM, {RUN_LABEL: run.id})
        return sorted(listed, key=lambda remote: jobs.moment(remote.create_time) or 0)

    def refresh(self, run: Run, *, usage: bool = False) -> Run:
        remotes = self._custom_jobs(run)
        by_trial: dict[int, list[Any]] = {}
        for remote in remotes:
            trial, _ = key_of(remote) or (1, 1)  # a packed job's CustomJobs count as attempts at one trial
            by_trial.setdefault(trial, []).append(remote)
        if remotes:
            run.trials = [_trial(run, *each) for each in sorted(by_trial.items())]
            run.created = jobs.moment(remotes[0].create_time) or run.created
        states = {trial.state for trial in run.trials}
        if "running" in states:
            run.state, run.ended = "running", None
        else:
            run.state = "succeeded" if "succeeded" in states else "failed" if "failed" in states else "cancelled"
            run.ended = max((trial.ended or 0.0 for trial in run.trials), default=run.created)
        run.reason = _REMARK
        self._store.save(run, *run.trials)
        return run

    @staticmethod
    def _refusal(run: Run) -> InputError:
        return InputError(f"this machine does not have the record of {run.id}. Carry it on where it was submitted.")

    def submit(self, draft: Run) -> Run:
        raise self._refusal(draft)

    def reopen(self, before: Run, longer: Run) -> Run:
        raise self._refusal(before)

    def follow(self, run: Run) -> Run:
        raise self._refusal(run)

    def detach(self, run: Run) -> Run:
        raise self._refusal(run)

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]:
        def look() -> logs.Sources:
            now = self.refresh(run)
            return logs.Sources(now.trial_jobs, now.ended)

        return self._log_lines(run, look, follow=follow)

    def cancel(self, run: Run) -> Run:
        for remote in self._custom_jobs(run):
            if not jobs.is_ending(remote):
                jobs.cancel(self.connect(run), remote.name)
        self._listener.note("Warning: the machine that submitted it may start more trials. Cancel it there too.")
        return self.refresh(run)
