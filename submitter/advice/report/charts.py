"""The geometry of small SVG charts. The template draws them, and so escapes every text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 440, 260
LEFT, RIGHT, TOP, BOTTOM = 62, 422, 12, 218


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    log: bool = False

    def share(self, value: float) -> float:
        low, high, value = map(math.log, (self.low, self.high, value)) if self.log else (self.low, self.high, value)
        return (value - low) / (high - low)


def numeric(label: str, values: Sequence[float], *, log: bool = False, whole: bool = False) -> Axis:
    low, high = min(values, default=0.0), max(values, default=1.0)
    if log and high >= 10 * low > 0:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        return Axis(
            label,
            low / 1.2,
            high * 1.2,
            [(10.0**p, f"{10.0**p:g}") for p in powers[:: 1 + len(powers) // 7]],
            True,
        )
    margin = (high - low) * 0.04 or abs(high) * 0.05 or 1
    low, high = low - margin, high + margin
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = max(next(m * magnitude for m in (1, 2, 5, 10) if (high - low) / (m * magnitude) <= 6), 1 if whole else 0)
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
