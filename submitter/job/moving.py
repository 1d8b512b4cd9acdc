"""A run's step from one placement to the next."""

from dataclasses import replace

from submitter.job.fields import duration
from submitter.job.state import Move, Run, Trial


def next_place(run: Run, after: int | None = None) -> int | None:
    """The number of the next placement that has no obstacle, after the run's present one or after `after`."""
    later = range((run.place if after is None else after) + 1, len(run.places))
    return next((number for number in later if not run.places[number].obstacle), None)


def can_move(run: Run) -> bool:
    return next_place(run) is not None


def move_on(run: Run, reason: str, now: float, handle: str | None = None, billed_usd: float = 0.0) -> str:
    """Changes the run, and returns what to tell the user."""
    left, number = run.place, next_place(run)
    assert number is not None
    passed = [Move(each, str(run.places[each].obstacle), now) for each in range(left + 1, number)]
    run.moves = [*run.moves, Move(left, reason, now, handle, billed_usd), *passed]
    place = run.places[number]
    run.place, run.leaving = number, None
    run.placement, run.hourly_usd = place.placement, place.hourly_usd
    run.output, run.inputs = place.output, place.inputs
    return f"Giving up on {run.places[left].placement.describe()}: {reason}\nMoving on to {place.placement.describe()}."


def voided(trial: Trial) -> Trial:
    """Stored in a trial's place, it takes that trial out of the record."""
    return replace(trial, attempts=[replace(trial.latest, state="unplaced")])


def is_overdue(run: Run, waited_seconds: float) -> bool:
    return run.job.max_wait is not None and waited_seconds >= run.job.max_wait


def too_long(run: Run) -> str:
    return f"it had no machine after {duration(run.job.max_wait or 0)}, its max_wait."
