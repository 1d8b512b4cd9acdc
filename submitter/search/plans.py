"""What the loop needs from whatever decides which trials to run and when to end them; and a single run's plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from submit_trainer.runtime.reports import Tally
from submitter.job.figures import Pace, TrialCost, Usage
from submitter.job.space import Point
from submitter.job.state import Ending, Trial
from submitter.search.runner import Exit


@dataclass(frozen=True)
class Seen:
    """All that is known of a trial's latest attempt."""

    reports: Tally
    seconds: float
    usage: Usage | None
    pace: Pace | None
    exit: Exit | None


class Plan(Protocol):
    """A plan reads trials and answers with values. It changes none, and can be rebuilt from the record."""

    slots: int = 1
    max_time: float | None = None

    def propose(self, trials: Sequence[Trial], room: float = math.inf) -> Point | None:
        """The next trial's parameters, or None if no more should start now. It would have `room` seconds."""

    def judge(self, trial: Trial, seen: Seen, trials: Sequence[Trial]) -> Ending | None:
        """Whether a running trial should end now, and as what."""
        return None

    def assess(
        self, trial: Trial, seen: Seen, ending: Ending, trials: Sequence[Trial]
    ) -> tuple[Ending, TrialCost | None]:
        """How a trial whose program has ended should be recorded, and with what cost."""
        return ending, None

    def learn(self, trial: Trial, trials: Sequence[Trial]) -> None:
        """Take note of a trial that has been recorded as ended."""
        return

    def success(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        """Why the job should end now with what it has; or, once it is exhausted, why it came to an end early."""
        return None

    def failure(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        """Why the job has failed, if it has. `exhausted` says that nothing runs and nothing will."""


class SinglePlan(Plan):
    def propose(self, trials: Sequence[Trial], room: float = math.inf) -> Point | None:
        return None if trials else {}

    def failure(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        return next((trial.reason for trial in trials if trial.state == "failed"), None)
