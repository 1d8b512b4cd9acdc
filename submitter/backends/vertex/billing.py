"""How long Vertex charges for."""

from typing import Any

from submitter.google import jobs
from submitter.job.cost import OVERHEAD_SECONDS, in_steps


def start_of(custom_job: Any, now: float) -> float:
    """Start-up is billed and the queue is not. Vertex does not tell them apart, so start-up is capped."""
    running = jobs.moment(custom_job.start_time) or now
    return max(jobs.moment(custom_job.create_time) or running, running - OVERHEAD_SECONDS)


def seconds_of(custom_job: Any, now: float) -> float:
    end = jobs.moment(custom_job.end_time) or now
    return in_steps(start_of(custom_job, end), end)
