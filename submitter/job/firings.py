"""A schedule sends the same request each time. Its template is the record from which each firing makes a run."""

from dataclasses import replace

from submitter.job import ids
from submitter.job.packing import Assignment
from submitter.job.state import Run

_FOLDER = "/schedules"


def template_assignment(template: Run) -> Assignment:
    return Assignment(f"{template.record_root}{_FOLDER}", template.id, 0)


def first_assignment(template: Assignment, vertex_job: str) -> Assignment:
    """The assignment of the new run that a firing begins, with this CustomJob as its first rental."""
    run_id = ids.derived_id(ids.slug_in(template.run_id), vertex_job)
    return Assignment(template.root.removesuffix(_FOLDER), run_id, 1)


def run_of(template: Run, first: Assignment, vertex_job: str, created: float) -> Run:
    return replace(
        template,
        id=first.run_id,
        state="queued",
        created=created,
        resource=vertex_job,
        output=f"{first.root}/{first.run_id}",
        rentals=[replace(rental, created=created, handle=vertex_job) for rental in template.rentals],
    )
