"""Finished runs and profiles side by side. Each figure says whether it was measured or estimated."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from submitter.backends.registry import traits_of
from submitter.errors import InputError
from submitter.job.state import Placement, Run


@dataclass(frozen=True)
class Figure:
    value: float | None = None
    basis: Literal["measured", "estimated", "unknown"] = "unknown"

    def _with(self, other: "Figure", combine: Callable[[float, float], float]) -> "Figure":
        if self.value is None or other.value is None or (combine is operator.truediv and not other.value):
            return Figure()
        return Figure(
            combine(self.value, other.value),
            "measured" if self.basis == other.basis == "measured" else "estimated",
        )

    def __mul__(self, other: "Figure") -> "Figure":
        return self._with(other, operator.mul)

    def __truediv__(self, other: "Figure") -> "Figure":
        return self._with(other, operator.truediv)


def measured(value: float | None) -> Figure:
    return Figure() if value is None else Figure(value, "measured")


def estimated(value: float | None) -> Figure:
    return Figure() if value is None else Figure(value, "estimated")


def hardware_of(run: Run) -> str:
    return traits_of(run).here or Placement.of(run.placed_job).hardware


def figures(run: Run, watts: float | None = None, hourly_usd: float | None = None) -> dict[str, Figure]:
    """Of a search's best trial. A stated wattage or price stands in for the meter or the price table."""
    if run.profile:
        step, finish = measured(run.profile["seconds_per_step"]), estimated(run.profile["seconds_to_finish"])
        metric, power, billed = Figure(), measured(run.profile["gpu_watts"]), finish
    elif trial := run.best:
        seconds, joules = (trial.usage["seconds"], trial.usage.get("energy_joules")) if trial.usage else (None, None)
        step, metric = measured(trial.seconds_per_step), measured(trial.value)
        finish = measured(seconds or trial.seconds)
        power = measured(joules) / measured(seconds)
        billed = estimated(trial.billed_seconds) if trial.billed_seconds else finish
    else:
        raise InputError(f"{run.id} is {run.state} and has no trial that succeeded, so there is nothing to compare.")
    power = power if watts is None else estimated(watts)
    per_second = estimated(run.hourly_usd if hourly_usd is None else hourly_usd) / measured(3600)
    rate = measured(1) / step
    return {
        "seconds_per_step": step,
        "seconds_to_finish": finish,
        "metric": metric,
        "energy_joules": power * finish,
        "usd": per_second * billed,
        "steps_per_joule": rate / power,
        "steps_per_usd": rate / per_second,
    }


def relative(own: dict[str, Figure], first: dict[str, Figure]) -> dict[str, Figure]:
    return {
        "speed_ratio": first["seconds_per_step"] / own["seconds_per_step"],
        "work_per_joule_ratio": own["steps_per_joule"] / first["steps_per_joule"],
        "work_per_usd_ratio": own["steps_per_usd"] / first["steps_per_usd"],
    }
