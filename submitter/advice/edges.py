"""A best value at the edge of its range, and the command that looks beyond it."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from submitter.errors import InputError
from submitter.job.space import Parameter, Point, Value
from submitter.job.state import Run

_EDGE = 0.05  # of the range
_FEWEST_TRIALS, _MOST_TRIALS = 5, 50  # that the command adds
_JUST_SHORT_OF_ONE = 0.8  # a range that ends here was probably not meant to pass 1
_NAMED_LIKE_A_SHARE = re.compile(r"(?i)drop|momentum|smooth|prob|ratio|frac|share|sample|beta")
_NAMED_LIKE_AN_AMOUNT = re.compile(r"(?i)decay|rate|lambda|alpha|gamma|l1|l2|lr|reg|warm|weight")


def position(parameter: Parameter, value: Value) -> float:
    """How far along its range a value lies, from 0 to 1, on the parameter's own scale. If outside, at the near end."""
    (low, high), number = parameter.bounds, float(value)
    if low == high:
        return 0.5
    number, choices = min(high, max(low, number)), parameter.choices
    if choices:
        gaps = [abs(float(choice) - number) for choice in choices]
        return gaps.index(min(gaps)) / max(1, len(choices) - 1)
    if parameter.scale == "reverse_log":
        return 1 - math.log((high - number + low) / low) / math.log(high / low)
    if parameter.scale == "log":
        return math.log(number / low) / math.log(high / low)
    return (number / 2 - low / 2) / (high / 2 - low / 2)  # halved, so that it cannot overflow


@dataclass(frozen=True)
class Edge:
    name: str
    key: str  # the parameter's, for --set
    parameter: Parameter
    value: float
    is_upper: bool

    @property
    def warning(self) -> str:
        low, high = self.parameter.bounds
        return (
            f"The best {self.name}, {self.value:.6g}, lies at the {'upper' if self.is_upper else 'lower'} edge of its "
            f"range ({low:g} to {high:g}). A better value may lie beyond it."
        )

    def _further(self) -> float:
        """One more value of a list; else the range again, or a factor of up to ten on a log scale."""
        parameter, (low, high) = self.parameter, self.parameter.bounds
        if parameter.values:
            end, second, third = map(float, parameter.values[:-4:-1] if self.is_upper else parameter.values[:3])
            is_geometric = low > 0 and not math.isclose(end - second, second - third)
            return end * end / second if is_geometric else 2 * end - second
        if parameter.scale == "log":
            return high * min(10, high / low) if self.is_upper else low / min(10, high / low)
        return 2 * high - low if self.is_upper else 2 * low - high

    def _within_reason(self, bound: float) -> float:
        """A share stays within 1, a count above 0, and a positive amount positive."""
        low, high = self.parameter.bounds
        is_share = _NAMED_LIKE_A_SHARE.search(self.name) or (low >= 0 and _JUST_SHORT_OF_ONE <= high < 1)
        if self.is_upper:
            return min(bound, (1 + high) / 2) if is_share and high <= 1 else bound
        is_whole = all(isinstance(value, int) for value in self.parameter.extremes) and self.parameter.type != "double"
        if low > 0 and bound <= 0:
            return max(1, low // 2) if is_whole else low / 2
        if low == 0 and (is_whole or is_share or _NAMED_LIKE_AN_AMOUNT.search(self.name)):
            return low
        return max(bound, 1) if is_whole and low > 0 else bound

    def widening(self) -> dict[str, str]:
        """The setting that goes beyond it, if there is room."""
        parameter, (low, high) = self.parameter, self.parameter.bounds
        bound, end = self._within_reason(self._further()), high if self.is_upper else low
        if not math.isfinite(bound):
            return {}
        if parameter.step:  # so that the old values stay among the steps
            bound = end + math.trunc(round((bound - end) / parameter.step, 6)) * parameter.step
        lists_whole_numbers = parameter.values and all(isinstance(value, int) for value in parameter.values)
        is_whole = parameter.type == "integer" or lists_whole_numbers
        bound = round(bound) if is_whole else float(f"{bound:.{12 if parameter.step else 4}g}")
        if low <= bound <= high:
            return {}
        if parameter.values:
            values = [*parameter.values, bound] if self.is_upper else [bound, *parameter.values]
            return {f"{self.key}.values": json.dumps(values, separators=(",", ":"))}
        return {f"{self.key}.{'max' if self.is_upper else 'min'}": str(bound).removesuffix(".0")}


def _edges(parameters: Mapping[str, Parameter], point: Point, prefix: str) -> Iterator[Edge]:
    for name, parameter in parameters.items():
        key, value = f"{prefix}parameters.{name}", point.get(name)
        if value is None or not parameter.allows(value):
            continue
        has_an_inside = parameter.is_ordered and len(parameter.choices) not in (1, 2)
        if has_an_inside and not _EDGE < (along := position(parameter, value)) < 1 - _EDGE:
            yield Edge(name, key, parameter, float(value), is_upper=along > 0.5)
        for index, condition in enumerate(parameter.conditional):
            if value in condition.when:
                yield from _edges(condition.parameters, point, f"{key}.conditional.{index}.")


def edges(run: Run) -> list[Edge]:
    best, search = run.best, run.job.search
    if not best or not search or run.tie_warning:
        return []
    return list(_edges(search.parameters, best.parameters, "search."))


def widening(run: Run) -> tuple[list[Edge], str]:
    """The edges that `extend` would widen, and its command."""
    found = edges(run) if run.finished else []
    if not found:
        return [], ""
    from submitter.search import extension

    trials, usable = min(_MOST_TRIALS, max(_FEWEST_TRIALS, len(run.trials) // 2)), []
    for edge in (edge for edge in found if edge.widening()):
        try:  # our trainer knows the limits of its flags
            extension.changed_job(run, extension.Request(trials, settings=edge.widening()))
        except InputError:
            continue
        usable.append(edge)
    settings = {key: value for edge in usable for key, value in edge.widening().items()}
    changes = (word for key, value in settings.items() for word in ("--set", f"{key}={value}"))
    return usable, shlex.join(["submit", "extend", run.id, "--trials", str(trials), *changes]) if usable else ""
