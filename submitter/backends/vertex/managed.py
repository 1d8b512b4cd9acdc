"""Jobs that Vertex runs by itself: a CustomJob, or a HyperparameterTuningJob."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from submitter import clock
from submitter.backends.vertex import creation, endings, managed_state, preparation
from submitter.backends.vertex.base import VertexBackend
from submitter.backends.vertex.waiting import Waits
from submitter.errors import InputError, SubmitError
from submitter.formats import load, prices
from submitter.formats.request import render
from submitter.google import jobs, logs
from submitter.google.calls import ServiceError, patiently
from submitter.google.clients import Google, need_project
from submitter.history.record import new_id
from submitter.history.store import Store
from submitter.job import cost
from submitter.job.log_line import LogLine
from submitter.job.model import DEFAULT_REGION
from submitter.job.state import Placement, Run, Trial
from submitter.job.wire import RENTAL_LABEL, RUN_LABEL, Body
from submitter.listener import Listener
from submitter.safe_text import masked, present_secrets

_RESOURCE = re.compile(rf"projects/([-a-z0-9.:]+)/locations/([-a-z0-9]+)/(?:{jobs.CUSTOM}|{jobs.TUNING})/\d+")
_CANCEL_WAIT = 20


def _how_to_check(run: Run) -> str:
    kind = "hp-tuning-jobs" if run.job.search else "custom-jobs"
    return (
        f"Before submitting again, check with `submit status {run.id}`, which adopts the job if it appears, or: "
        f"gcloud ai {kind} list --project {run.job.project} --region {run.job.location} "
        f"--filter labels.{RUN_LABEL}={run.id}"
    )


class ManagedBackend(VertexBackend):
    def __init__(self, store: Store, listener: Listener) -> None:
        super().__init__(store, listener)
        self._waits: dict[str, Waits] = {}

    def _take_in(self, run: Run, remote: Any, *, explain_wait: bool = False) -> Run:
        before = copy.deepcopy(run)
        # Vertex reports our own cancel and a timeout alike.
        managed_state.update(run, remote, clock.now(), we_cancelled=self._store.is_cancel_requested(run.id))
        if explain_wait and not run.finished:
            run.reason = self._waits.setdefault(run.id, Waits(self.connect(run))).explain(remote, run.created)
        holders: list[Run | Trial] = [run, *run.trials]
        for holder in holders:  # Vertex quotes the program's last words
            holder.reason = holder.reason and masked(holder.reason, present_secrets(run.job.secret_env))
        if run != before:
            self._store.save(run, *run.trials)
        return run

    def submit(self, draft: Run) -> Run:
        google = self.connect(draft)
        run = preparation.prepared(draft, google, self._store, self._listener)
        resolved = preparation.resolved(run)
        body = render(run.job, resolved)
        _ = google.jobs  # a failure to make the client must not leave a job in doubt
        try:
            return self._take_in(run, self._create(run, body, list(resolved.secrets.values())))
        except jobs.OutcomeUnknown as error:
            doubt = "Vertex may have created the job all the same, so it was not sent again."
            raise SubmitError(f"{error}\n{doubt}\n{_how_to_check(run)}") from error
        except KeyboardInterrupt:
            if not run.finished:
                self._listener.note(f"The job may have been created. {_how_to_check(run)}")
            raise

    def reopen(self, before: Run, longer: Run) -> Run:
        raise InputError("Vertex cannot add trials to a tuning job. Set search.engine to packed or steered.")

    def _create(self, run: Run, body: Body, secrets: list[str]) -> Any:
        def record(refusal: str | None) -> None:
            if refusal is None:
                run.state, run.reason, run.created, run.ended = "submitting", None, clock.now(), None
            else:
                run.state, run.reason, run.ended = "failed", refusal, clock.now()
            self._store.save(run)

        labels = {RUN_LABEL: run.id}
        return creation.create(self.connect(run), run.job, body, labels, secrets, self._listener.note, record)

    def _locate(self, run: Run, *, wait: bool) -> Any | None:
        if run.resource:
            return jobs.get(self.connect(run), run.resource)
        until = run.created + 2 * jobs.LISTING_SECONDS if wait else 0
        return jobs.await_listed(
            self.connect(run), jobs.TUNING if run.job.search else jobs.CUSTOM, {RUN_LABEL: run.id}, until
        )

    def _found(self, run: Run) -> Run:
        """The run with its job on Vertex, which a cut-off submission may have to wait for."""
        if run.resource or run.finished:
            return run
        if (remote := self._locate(run, wait=True)) is None:
            raise SubmitError(
                f"Vertex lists no job for {run.id}, so its submission probably never arrived. {_how_to_check(run)}"
            )
        return self._take_in(run, remote)

    def _look(self, run: Run, *, explain_wait: bool) -> Run:
        # Vertex sets a failure's text about a minute after the end.
        if not run.finished or (run.resource and run.state == "failed" and clock.now() < (run.ended or 0) + 300):
            if (remote := self._locate(run, wait=False)) is not None:
                self._take_in(run, remote, explain_wait=explain_wait)
            elif run.resource and not run.finished:
                run.state, run.reason, run.ended = "failed", "the job was deleted from Vertex.", clock.now()
                self._store.save(run)
            elif not run.resource:
                run.reason = f"Vertex lists no such job so far. {_how_to_check(run)}"
        return run

    def refresh(self, run: Run, *, usage: bool = False) -> Run:
        self._look(run, explain_wait=usage)
        if usage and run.resource and run.trials and not run.usage_is_final:
            try:
                numbers = [trial.id for trial in run.trials]
                figures, is_all = logs.newest_figures(self.connect(run), numbers, self._sources(run), run.created)
            except ServiceError as error:
                self._listener.note(f"Usage is not shown: {error}")
            else:
                for trial in run.trials:
                    managed_state.add_figures(trial, figures[trial.id])
                run.usage_is_final = is_all and run.ended is not None and clock.now() > run.ended + logs.LATE_SECONDS
                self._store.save(run, *run.trials)
        return run

    def follow(self, run: Run) -> Run:
        run = self._found(run)
        for pause in clock.lengthening(0.5, 15):
            self._listener.update(patiently(lambda: self._look(run, explain_wait=True), self._listener.note))
            awaits_cause = run.reason == endings.NO_CAUSE and clock.now() < (run.ended or 0) + endings.CAUSE_SECONDS
            if run.finished and not awaits_cause:
                break
            clock.sleep(pause)
        # A single job's metric, and all but one of a search's, are only in the log.
        return self.refresh(run, usage=not run.job.search or bool(run.job.metrics))

    def detach(self, run: Run) -> Run:
        return self._found(run)

    def _sources(self, run: Run) -> logs.Sources:
        numbers = {run.resource.rpartition("/")[2]: None if run.job.search else 1} if run.resource else {}
        return logs.Sources(numbers, run.ended if run.resource else 0.0)

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]:
        run = self._found(run)

        def look() -> logs.Sources:
            return self._sources(patiently(lambda: self.refresh(run), self._listener.note) if follow else run)

        return logs.Follower(self.connect(run), run.created, self._listener.note).lines(look, follow=follow)

    def cancel(self, run: Run) -> Run:
        run = self._found(run)
        if not (name := run.resource):
            return run
        google, deadline, is_heard = self.connect(run), clock.now() + _CANCEL_WAIT, False
        for pause in clock.lengthening(0.3, 5):
            is_accepted = not is_heard and jobs.cancel(google, name)
            remote = jobs.get(google, name)
            is_heard = jobs.is_ending(remote)
            if is_accepted and is_heard:
                self._store.request_cancel(run.id)
            run = self.refresh(run) if remote is None else self._take_in(run, remote)
            if run.finished or clock.now() > deadline:
                break
            clock.sleep(pause)
        if not is_heard and not run.finished:
            raise SubmitError(
                f"Vertex does not show {run.id} as being cancelled, so it may still be running. Try again, or use "
                f"the console:\n  {jobs.console_link(name, google.project)}"
            )
        return run

    def look_up(self, reference: str, project: str | None, region: str | None) -> Run | None:
        """Record a job that was made elsewhere, given its number or its full name."""
        if match := _RESOURCE.fullmatch(reference):
            google, names = Google(match[1], match[2]), [reference]
        elif reference.isascii() and reference.isdecimal():
            google = Google(need_project(project), region or DEFAULT_REGION)
            names = [f"{google.parent}/{collection}/{reference}" for collection in (jobs.TUNING, jobs.CUSTOM)]
        else:
            return None
        remote = next(filter(None, (jobs.peek(google, name) for name in names)), None)
        if remote is None:
            raise InputError(
                f"Vertex has no job {reference} in {google.project}, {google.region}. Check --project and --region."
            )
        if RENTAL_LABEL in remote.labels and not jobs.is_tuning(remote):
            from submitter.backends.packed.backend import PackedBackend

            return PackedBackend(self._store, self._listener).adopt(remote, google)
        body = json.loads(
            type(remote).to_json(remote, use_integers_for_enums=False, always_print_fields_with_no_presence=False)
        )
        job = load.from_service(body, google.project, google.region)
        output = job.vertex.get("baseOutputDirectory", {}).get("outputUriPrefix", "").rstrip("/")
        rate = cost.rate(job, prices.load())
        run = Run(
            new_id(job.name),
            job,
            "vertex",
            "queued",
            jobs.moment(remote.create_time) or 0.0,
            output=output or None,
            hourly_usd=rate.usd,
            timeout=job.timeout,
            managed=True,
            placement=Placement.of(job),
            price_is_estimated=rate.estimated,
        )
        return self._take_in(run, remote)
