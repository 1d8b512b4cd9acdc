"""What follows a job to the bucket of another placement. It is copied inside Cloud Storage, and only when needed."""

from collections.abc import Iterable

from submit_trainer.runtime.objects import split
from submitter.google import buckets
from submitter.google.clients import Google
from submitter.job.launch import TrialAttempt, paths
from submitter.job.state import Run


def in_bucket(location: str, bucket: str) -> str:
    """The same object or folder in another bucket, in the same spelling."""
    return location.replace(f"/{split(location)[0]}/", f"/{bucket}/", 1)


def _as_uri(location: str) -> str:
    return "gs://" + "/".join(split(location))


def bring_inputs(google: Google, run: Run, place: int) -> None:
    """Those that were uploaded for it. One that the config names in a bucket is read where it is."""
    for flag, there in run.places[place].inputs.items() if place else ():
        if (here := run.places[0].inputs[flag]) != there:  # each has a folder to itself
            buckets.copy(google, _as_uri(here).rpartition("/")[0], _as_uri(there).rpartition("/")[0])


def bring_checkpoints(google: Google, run: Run, origin: int, place: int, trials: Iterable[int]) -> None:
    old, new = run.places[origin].output, run.places[place].output
    for trial in trials if old and new and old != new else ():
        here, there = (paths(run.job, output, run.id, TrialAttempt(trial, 1, None)) for output in (old, new))
        buckets.copy(google, here.checkpoints, there.checkpoints)


def set_trials_aside(google: Google, run: Run, place: int) -> None:
    """Those of the tuning job that it is leaving, if the next one writes to the same folder."""
    for trial in run.trials if run.output and run.output == run.places[place].output else ():
        buckets.move(google, f"{run.output}/{trial.id}", f"{run.output}/place-{run.place}/{trial.id}")
