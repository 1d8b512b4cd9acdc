"""This machine's copies of records in a bucket. Whoever can write there wrote them, so they are checked first."""

import contextlib
import re
from collections.abc import Iterator

from submit_trainer.runtime.objects import is_uri
from submitter.errors import SubmitError
from submitter.history.store import Store
from submitter.job import moving, placements
from submitter.job.state import Run
from submitter.job.wire import ID_FORM, REGION_FORM, RESOURCE_FORM

_ADOPTED_FILE = "adopted"  # a fact about this machine, so it is no part of the record
_BACKENDS_WITH_BUCKETS = ("vertex",)
_MAY_BE_EXTENDED = {"budget_usd", "timeout", "search"}


def _faults(run: Run, root: str, project: str) -> Iterator[str]:
    """Its id becomes a folder here, a region becomes a host that gets our token, and outputs are read or deleted."""
    if run.backend not in _BACKENDS_WITH_BUCKETS or run.kind != "training" or run.record_root != root:
        yield "is not that of a Vertex job that is kept there"
    if not re.fullmatch(ID_FORM, run.id) or not re.fullmatch(r"[0-9a-f]*", run.provenance.code or ""):
        yield "has an id or a digest that is not one"
    if run.job.project != project and not project.isdecimal():  # a project's number does not tell its id
        yield f"is of the project {run.job.project!r:.80}"
    attempts = [attempt for trial in run.trials for attempt in trial.attempts]
    numbers = [run.place, *(each.place for each in attempts), *(each.place for each in run.rentals)]
    numbers += [move.place for move in run.moves]
    count = len(run.places) or 1
    if count != 1 + len(run.job.fallback) or not all(0 <= number < count for number in numbers):
        yield "names a placement that it does not have"
    if not all(re.fullmatch(REGION_FORM, job.location) for job in placements.all_placed(run.job)):
        yield "names a region that is not one"
    outputs = [str(run.output), *filter(None, [t.output for t in run.trials] + [place.output for place in run.places])]
    if not all(map(is_uri, outputs)):
        yield "has outputs that are not in a bucket"
    handles = [run.resource, run.tuning_job, *(attempt.handle for attempt in attempts)]
    handles += [rental.handle for rental in run.rentals] + [move.handle for move in run.moves]
    if not all(re.fullmatch(RESOURCE_FORM, handle) for handle in handles if handle):
        yield "names a Vertex job that is not one"
    if not all(trial.attempts for trial in run.trials) or run.job.packed != bool(run.rentals):
        yield "is not whole"


def checked(run: Run, root: str, project: str) -> Run:
    if fault := next(_faults(run, root, project), None):
        raise SubmitError(f"the record in {root}/{run.id}/record {fault}, so it is not used.")
    return run


def _what_never_changes(run: Run) -> object:
    inputs = run.places[0].inputs if run.places else run.inputs
    return run.backend, run.record_root, run.job.model_dump(exclude=_MAY_BE_EXTENDED), inputs


def check_same(own: Run, stored: Run) -> None:
    """Only a managed search that is carried on by our loop gets new images."""
    has_its_images = own.images == stored.images or bool(stored.tuning_job and not own.tuning_job)
    if not has_its_images or _what_never_changes(own) != _what_never_changes(stored):
        raise SubmitError(
            f"the record in {stored.record_root}/{stored.id}/record is not of the job that this machine knows as "
            f"{own.id}, so it is not used."
        )


def progress(run: Run) -> tuple[int, ...]:
    """Of two copies of a job, the later has the greater."""
    return len(run.extensions), run.place, len(run.rentals), run.resource is not None, run.finished


def is_adopted(run: Run, store: Store) -> bool:
    """Whether it came from a bucket. Its paths are then another machine's, and its command is nobody's here."""
    return (store.folder(run.id) / _ADOPTED_FILE).exists()


def keep(store: Store, stored: Run) -> Run:
    """Make this machine's copy the same as a record that has been checked."""
    own = store.look_for(stored.id)
    if own is None:
        store.folder(stored.id).mkdir(parents=True, exist_ok=True)
        (store.folder(stored.id) / _ADOPTED_FILE).touch()
    else:
        check_same(own, stored)
    if own and len(stored.extensions) > len(own.extensions):
        with contextlib.suppress(SubmitError):
            store.clear_cancel(stored.id)
    if stored != own:
        known = {trial.id: trial for trial in own.trials} if own else {}
        changed = [trial for trial in stored.trials if trial != known.pop(trial.id, None)]
        store.save(stored, *changed, *map(moving.voided, known.values()))
    return stored
