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


def _folder_of(upload: str) -> str:
    """As a gs:// URI. Each uploaded input has a folder to itself."""
    return "gs://" + "/".join(split(upload)).rpartition("/")[0]


def bring_inputs(google: Google, run: Run, place: int) -> None:
    """Copy the inputs that were uploaded for it. One that the config names in a bucket is read where it is."""
    if place == 0:
        return
    for flag, there in run.places[place].inputs.items():
        here = run.places[0].inputs[flag]
        if here != there:
            buckets.copy(google, _folder_of(here), _folder_of(there))


def bring_checkpoints(google: Google, run: Run, origin: int, place: int, trials: Iterable[int]) -> None:
    old, new = run.places[origin].output, run.places[place].output
    if not old or not new or old == new:
        return
    for trial in trials:
        here, there = (paths(run.job, output, run.id, TrialAttempt(trial, 1, None)) for output in (old, new))
        buckets.copy(google, here.checkpoints, there.checkpoints)


def set_trials_aside(google: Google, run: Run, place: int) -> None:
    """Move aside the trials of the tuning job that it is leaving, if the next one writes to the same folder."""
    if not run.output or run.output != run.places[place].output:
        return
    for trial in run.trials:
        buckets.move(google, f"{run.output}/{trial.id}", f"{run.output}/place-{run.place}/{trial.id}")
