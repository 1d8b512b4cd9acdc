"""The Python API, which the command line uses too. `submitter` exports its public part."""

from submitter.api.changes import changes_since
from submitter.api.configs import load, render
from submitter.api.looking import find, logs, provenance, recent, status
from submitter.api.results import best_trial, delete, fetch, model_facts, trial_of
from submitter.api.running import cancel, detach, draft, extend, submit, wait
from submitter.formats.config import Config
from submitter.job.model import Job
from submitter.job.state import Run, Trial
from submitter.listener import Listener

__all__ = [
    "Config", "Job", "Listener", "Run", "Trial",
    "best_trial", "cancel", "changes_since", "delete", "detach", "draft", "extend", "fetch", "find", "load", "logs",
    "model_facts", "provenance", "recent", "render", "status", "submit", "trial_of", "wait",
]  # fmt: skip
