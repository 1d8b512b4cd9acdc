"""An invented trace, for trying the simulator without the published one. Its figures describe no real GPU."""

import math

import numpy as np

from submitter.energy.traces import Workload

_LIMITS = range(100, 251, 25)


def _workload(name: str, default: int, critical: int, saturating: int, seed: int) -> Workload:
    """Throughput levels off past one batch size, and epochs to the target climb past another."""
    random, sizes = np.random.default_rng(seed), [2**power for power in range(3, 12)]
    runs = {}
    for size in sizes:
        needed = np.ceil(12 * (1 + size / critical) * random.lognormal(0, 0.1, 4))
        runs[size] = [float(epochs) if epochs <= 100 else math.inf for epochs in needed]
    power: dict[int, dict[int, tuple[float, float]]] = {size: {} for size in sizes}
    for size in sizes:
        demand = 70 + 180 * size / (size + saturating)
        for limit in _LIMITS:
            watts = min(demand, limit)
            power[size][limit] = (20 * (1 + saturating / size) * (demand / watts) ** 0.4, watts)
    return Workload(name, 100, default, _LIMITS[-1], runs, power)


def workloads() -> dict[str, Workload]:
    made = [_workload("synthetic-vision", 1024, 400, 40, 1), _workload("synthetic-text", 32, 1500, 150, 2)]
    return {workload.name: workload for workload in made}
