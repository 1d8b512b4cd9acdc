"""Whoever can write in a bucket wrote the records there, so each is checked before it is used."""

import re
from collections.abc import Iterator

from submit_trainer.runtime.objects import is_uri
from submitter.errors import SubmitError
from submitter.job import placements
from submitter.job.state import Run
from submitter.job.wire import ID_FORM, REGION_FORM, RESOURCE_FORM


def _faults(run: Run, root: str, project: str) -> Iterator[str]:
    """Its id becomes a folder here, a region becomes a host that gets our token, and outputs are read or deleted."""
    if run.backend != "vertex" or run.kind != "training" or run.record_root != root:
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
