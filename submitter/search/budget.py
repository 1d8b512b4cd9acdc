"""Keeps a job within `budget_usd` through its timeouts. Vertex enforces those, so it holds even if we die."""

from submitter.job import cost
from submitter.job.state import Run, Trial
from submitter.search.runner import Busy


class BudgetSpent(Exception):
    """Nothing more can start, and the job should end with what it has."""


def timeout_for(trial: Trial, run: Run) -> float | None:
    """An equal share of what is left once every active attempt has been charged in full."""
    job, budget = run.job, run.job.budget_usd
    if budget is None or run.hourly_usd is None or run.rentals:  # those pay for machines, and not for trials
        return run.timeout or job.timeout
    hourly = cost.budgeted(run.hourly_usd, is_estimated=run.price_is_estimated)
    attempts = [attempt for other in run.trials for attempt in other.attempts]
    reserved = sum((attempt.timeout or 0) + cost.OVERHEAD_SECONDS for attempt in attempts if attempt.is_active)
    left = budget - (reserved + sum(attempt.billed_seconds for attempt in attempts)) * hourly / 3600
    least = min(cost.SHORTEST_TIMEOUT, job.timeout or cost.SHORTEST_TIMEOUT)
    if cost.affordable_timeout(job, left, hourly, 1) < least:
        message = f"the budget of ${budget:,.2f} leaves no room for another trial."
        raise Busy(message) if reserved else BudgetSpent(message)
    provided_for = sum(other is not trial and other.latest.state != "waiting" for other in run.trials)
    return max(least, cost.affordable_timeout(job, left, hourly, max(1, cost.most_trials(job) - provided_for)))
