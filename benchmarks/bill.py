"""What the example costs under each engine: real trials on the fake Vertex, priced from the fake's own ledger."""

import heapq
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.cloud import PLACE, fake_google
from benchmarks.common import ROOT, submit_json
from submitter import api
from submitter.formats import prices
from submitter.job import cost
from tests.fakes.machines import Rent

EXAMPLE = ROOT / "job_configs/example.json"
START_UP, STEP = 210, 30
SEEDS = range(1, 6)
WAYS = {
    "managed": ["search.engine=managed"],
    "steered": ["search.engine=steered"],
    "packed": ["search.engine=packed"],
    "packed, 2 a machine": ["search.engine=packed", "search.trials_per_machine=2"],
}
SIMULATED_SEARCHES = 1000


@dataclass(frozen=True)
class Bill:
    machine_seconds: float
    wait: float


def end_of_the_last(lengths: Sequence[float], at_once: int) -> float:
    free_at = [0.0] * at_once
    for seconds in lengths:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def priced(ledger: Sequence[Rent], at_once: int) -> Bill:
    """The fake's machines start at once, so each start is lengthened here, for the bill and for the wait."""
    rents = sorted(ledger, key=lambda rent: rent.began)
    lengths = [START_UP + rent.ended - rent.began for rent in rents]
    billed = (rent.machines * STEP * math.ceil(each / STEP) for rent, each in zip(rents, lengths, strict=True))
    return Bill(sum(billed), end_of_the_last(lengths, at_once))


def measured(settings: list[str], seed: int, at_once: int) -> tuple[Bill, float]:
    with fake_google() as google:
        google.vertex.seed, google.vertex.machines.has_a_core_each = seed, True
        changes = [*settings, f"search.seed={seed}", *(f"{key}={value}" for key, value in PLACE.items())]
        _, job = submit_json("train", "--config", EXAMPLE, "--wait", *(f"--set={each}" for each in changes))
        assert len(job["trials"]) == 20 and all(trial["state"] != "failed" for trial in job["trials"]), job
    return priced(google.vertex.machines.ledger, at_once), job["best"]["value"]


def simulated(mean: float, spread: float, trials: int, at_once: int) -> tuple[Bill, Bill]:
    """Managed and packed, for the same log-normal lengths. Steered is as managed, since nothing is stopped early."""
    dice, pairs = random.Random(1), []
    for _ in range(SIMULATED_SEARCHES):
        lengths = [mean * dice.lognormvariate(-(spread**2) / 2, spread) for _ in range(trials)]
        each_alone = [Rent("", 1, 0, seconds) for seconds in lengths]
        together = [Rent("", at_once, 0, end_of_the_last([seconds + 0.5 for seconds in lengths], at_once))]
        pairs.append((priced(each_alone, at_once), priced(together, at_once)))
    managed, packed = (mean_of(bills) for bills in zip(*pairs, strict=True))
    return managed, packed


def mean_of(bills: Sequence[Bill]) -> Bill:
    return Bill(statistics.fmean(bill.machine_seconds for bill in bills), statistics.fmean(bill.wait for bill in bills))


def describe(bill: Bill, managed: Bill, hourly_usd: float) -> str:
    usd, share = bill.machine_seconds * hourly_usd / 3600, bill.machine_seconds / managed.machine_seconds
    return f"${usd:.2f} ({share:.3f} of managed), {bill.wait / 60:.1f} min ({bill.wait / managed.wait:.3f})"


def main() -> None:
    job = api.load(EXAMPLE).job
    hourly_usd, at_once = cost.rate(job, prices.load()).usd, job.search.parallel_trials
    for mean, trials, parallel, spread in (
        (10, 200, 2, 0.3),
        *((mean, 20, *shape) for mean in (600, 3600) for shape in ((2, 0.3), (10, 1.0))),
    ):
        managed, packed = simulated(mean, spread, trials, parallel)
        print(f"simulated: {trials} trials of {mean} s, {parallel} at once, spread {spread}")
        print(f"  managed {describe(managed, managed, hourly_usd)}\n  packed  {describe(packed, managed, hourly_usd)}")
    results: dict[str, list[tuple[Bill, float]]] = {way: [] for way in WAYS}
    for seed in SEEDS:
        for way, settings in WAYS.items():
            results[way].append(measured(settings, seed, at_once))
            (bill, best), (managed, _) = results[way][-1], results["managed"][-1]
            print(f"seed {seed}, {way}: {describe(bill, managed, hourly_usd)}, best {best:.4f}", flush=True)
    means = {way: mean_of([bill for bill, _ in found]) for way, found in results.items()}
    for way, found in results.items():
        scores = [best for _, best in found]
        best = f"best {statistics.fmean(scores):.4f} ({min(scores):.4f} to {max(scores):.4f})"
        print(f"{way}: {describe(means[way], means['managed'], hourly_usd)}, {best}")


if __name__ == "__main__":
    main()
