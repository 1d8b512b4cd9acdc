"""What a job costs on Vertex at list prices, and the timeouts that keep it within a budget."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from submitter.errors import InputError
from submitter.job import hardware
from submitter.job.model import DEFAULT_REGION, DEFAULT_TIMEOUT, Job, Replicas
from submitter.job.space import grid_size

# Billing starts at provisioning, 3 to 4.5 minutes before the program does, and is rounded up to 30 s.
OVERHEAD_SECONDS = 330
SHORTEST_TIMEOUT = 60


@dataclass(frozen=True)
class Price:
    usd: float  # an hour: of a machine, a GPU or a GiB of disk
    as_of: str
    includes_gpus: bool = False


Prices = Mapping[tuple[str, str], Price]  # by name and region


@dataclass(frozen=True)
class Rate:
    """The hourly price of one trial's machines."""

    usd: float | None
    caveat: str  # where the price is from, or why there is none
    exact: bool = False  # known, and for the job's own region


def _items(pool: Replicas, prices: Prices, region: str) -> list[tuple[str, float]]:
    machine = prices.get((pool.machine, region)) or prices.get((pool.machine, DEFAULT_REGION))
    disk, size = (pool.disk.type, pool.disk.size_gb) if pool.disk else (None, None)
    items = [(pool.machine, 1.0), (disk or "pd-ssd", float(size or 100))]
    if pool.accelerator and not (machine and machine.includes_gpus):
        items.append((pool.accelerator.type, pool.accelerator.count))
    return [(name, amount * pool.replicas) for name, amount in items]


def rate(job: Job, prices: Prices) -> Rate:
    region, total, dates, exact = job.location, 0.0, set(), True
    for name, amount in (item for pool in job.replica_pools() for item in _items(pool, prices, region)):
        price = prices.get((name, region)) or prices.get((name, DEFAULT_REGION))
        if price is None:
            return Rate(None, f"the price table has no {hardware.short_name(name)}")
        exact &= (name, region) in prices
        total += price.usd * amount
        dates.add(price.as_of)
    caveat = f"list prices of {min(dates)}" if exact else f"{DEFAULT_REGION} prices of {min(dates)}; {region} differs"
    return Rate(total, caveat + ("; on demand, as Spot prices are unknown" if job.spot else ""), exact)


def most_trials(job: Job) -> int:
    if job.recurring:
        return 2 * len(job.recurring.sizes)
    if job.search and job.search.algorithm == "grid":
        return min(job.search.max_trials, grid_size(job.search.parameters))
    return job.search.max_trials if job.search else 1


def affordable_timeout(job: Job, usd: float, hourly_usd: float, trials: int) -> float:
    """The longest timeout with which this many trials cannot spend more than `usd`."""
    seconds = usd / trials / max(hourly_usd, 1e-9) * 3600 - OVERHEAD_SECONDS
    return min(job.timeout or DEFAULT_TIMEOUT, math.floor(seconds))


def trial_timeout(job: Job, price: Rate) -> float | None:
    """The job's timeout, shortened to fit its budget."""
    if job.budget_usd is None:
        return job.timeout
    if price.usd is None or not price.exact:
        raise InputError(
            f"budget_usd cannot be kept without a price for {job.location} ({price.caveat}). "
            "Add the price to a table of your own and name it in SUBMIT_PRICES, or remove the budget."
        )
    trials = most_trials(job)
    timeout = affordable_timeout(job, job.budget_usd, price.usd, trials)
    if timeout < min(SHORTEST_TIMEOUT, job.timeout or math.inf):
        least = trials * price.usd * (OVERHEAD_SECONDS + SHORTEST_TIMEOUT) / 3600
        raise InputError(
            f"budget_usd is too small: starting {trials} trial(s) and running each for a minute takes "
            f"${math.ceil(least * 100) / 100:.2f}. Raise it, or run fewer trials."
        )
    return timeout


def total(job: Job, hourly_usd: float, trial_seconds: float | None) -> float:
    """The cost if every trial runs this long; None stands for Vertex's default timeout."""
    return most_trials(job) * hourly_usd * ((trial_seconds or DEFAULT_TIMEOUT) + OVERHEAD_SECONDS) / 3600
