"""What a policy is told, and what it answers. The simulator and real runs share this, and nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol


@dataclass(frozen=True)
class Setting:
    """What is known before the first run."""

    sizes: tuple[int, ...]  # ascending
    default: int
    limits: tuple[int, ...]  # the GPU's power limits in watts, descending
    seed: int = 0
    window: int = 0  # learn from only this many of each size's latest results; 0 keeps all


class Choice(NamedTuple):
    size: int
    limits: tuple[int, ...]  # several: share the first epoch among them, then keep the cheapest


class Outcome(NamedTuple):
    size: int
    cost: float
    reached: bool
    epochs: float
    epoch_costs: Mapping[int, float]  # the cost of an epoch at each limit that this attempt ran under


class Policy(Protocol):
    def choose(self, busy: bool) -> Choice:
        """`busy` says that other attempts are still running."""

    def observe(self, outcome: Outcome) -> None: ...


PolicyMaker = Callable[[Setting], Policy]


def cost(energy: float, seconds: float, eta: float, max_watts: float) -> float:
    return eta * energy + (1 - eta) * max_watts * seconds


def cheapest_limit(epoch_costs: Mapping[int, float]) -> int:
    """Ties go to the higher limit."""
    return min(epoch_costs, key=lambda limit: (epoch_costs[limit], -limit))


class Default:
    """What people do: the default size, at full power, every time."""

    def __init__(self, setting: Setting) -> None:
        self._choice = Choice(setting.default, setting.limits[:1])

    def choose(self, busy: bool) -> Choice:
        return self._choice

    def observe(self, outcome: Outcome) -> None:
        return None
