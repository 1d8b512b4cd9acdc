"""The geometry of small SVG charts. The template draws them, and so escapes every text."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 440, 260
LEFT, RIGHT, TOP, BOTTOM = 62, 422, 12, 218
_LARGEST, _SMALLEST = sys.float_info.max, 1e-300


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    log: bool = False

    def share(self, value: float) -> float:
        # Halved, since the distance between two floats can be more than a float holds.
        scale = math.log if self.log else lambda number: number / 2
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def _log_axis(label: str, low: float, high: float) -> Axis:
    powers = range(math.ceil(math.log10(low)), min(308, math.floor(math.log10(high))) + 1)
    ticks = [10.0**power for power in powers[:: 1 + len(powers) // 7]]
    if len(ticks) < 3:
        between = (float(f"{digit}e{power}") for power in range(powers.start - 1, powers.stop) for digit in (1, 2, 5))
        ticks = [tick for tick in between if low <= tick <= high]
    return Axis(label, low / 1.2, min(_LARGEST, high * 1.2), [(tick, f"{tick:g}") for tick in ticks], log=True)


def numeric(label: str, values: Sequence[float], *, log: bool = False, whole: bool = False) -> Axis:
    low, high = min(values, default=0.0), max(values, default=1.0)
    if log and high >= 10 * low > 0:
        return _log_axis(label, low, high)
    margin = high * 0.04 - low * 0.04
    if margin <= max(abs(high) * 1e-14, _SMALLEST):  # no ticks would fit between them
        margin = abs(high) * 0.05 if abs(high) > 20 * _SMALLEST else 1
    low, high = max(-_LARGEST, low - margin), min(_LARGEST, high + margin)
    least_step = high / 6 - low / 6
    magnitude = 10.0 ** math.floor(math.log10(least_step))
    step = max(next(m * magnitude for m in (1, 2, 5, 10) if m * magnitude >= least_step), 1 if whole else 0)
    ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(label, low, high, [(tick, f"{tick:.6g}") for tick in ticks])


def categorical(label: str, names: Sequence[str]) -> Axis:
    room = max(3, 52 // len(names))
    ticks = [(float(n), name if len(name) <= room else name[: room - 1] + "…") for n, name in enumerate(names)]
    return Axis(label, -0.5, len(names) - 0.5, ticks[:: 1 + len(names) // 18])


@dataclass(frozen=True)
class Mark:
    """A dot if it has one point, and a line if it has more."""

    points: Sequence[tuple[float, float]]
    style: str
    title: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)

    def across(self, value: float) -> float:
        return round(LEFT + self.x.share(value) * (RIGHT - LEFT), 1)

    def down(self, value: float) -> float:
        return round(BOTTOM - self.y.share(value) * (BOTTOM - TOP), 1)
