"""This machine's copies of records in a bucket."""

import contextlib

from submitter.errors import SubmitError
from submitter.history.store import Store
from submitter.job import moving
from submitter.job.state import Run

_ADOPTED_FILE = "adopted"  # a fact about this machine, so it is no part of the record
MAY_BE_EXTENDED = {"budget_usd", "timeout", "search"}  # the keys of a job that `extend` may change


def _what_never_changes(run: Run) -> object:
    inputs = run.places[0].inputs if run.places else run.inputs
    return run.backend, run.record_root, run.job.model_dump(exclude=MAY_BE_EXTENDED), inputs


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
