"""The measured figures that the record keeps. They are dictionaries because `--json` shows them as they are."""

import functools
from typing import Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses typing's own

Sizing = Literal["too_large", "right", "saturated", "waiting_on_input"]


class Usage(TypedDict):
    """The fields of the runtime's `Reading`, which explains them."""

    seconds: float
    cpu_seconds: float
    core_seconds: list[float]
    memory_bytes: int
    peak_memory_bytes: int
    machine_memory_bytes: int
    gpu_names: NotRequired[list[str]]
    gpu_seconds: NotRequired[float]
    gpu_peak_memory_bytes: NotRequired[int]
    gpu_watts: NotRequired[float | None]
    gpu_max_watts: NotRequired[float | None]
    energy_joules: NotRequired[float | None]


class Pace(TypedDict):
    """What our trainer logs of its speed."""

    step: int
    total: int
    seconds_per_step: float


class TrialCost(TypedDict):
    """What a recurring job's policy learns from one trial."""

    size: int
    reached: bool
    cost: float
    seconds: float
    metered: bool  # the cost counts energy, and not only time
    epochs: int
    epoch_share: NotRequired[float | None]  # of the cost, that one epoch took
    epoch_costs: list[tuple[int, float]]  # by power limit
    bound: float | None  # the cost at which it would have been cut off


class Load(TypedDict):
    seconds: float
    cpu_percent: float
    per_core: list[float]


class Profile(TypedDict):
    cpu_percent: float
    per_core: list[float]
    peak_memory_bytes: int
    gpu_percent: float | None
    gpu_watts: float | None
    seconds_per_step: float | None
    seconds_to_finish: float | None
    start_up_seconds: float
    measured_seconds: float
    verdict: Sizing
    advice: str
    timeline: list[Load]


@functools.cache
def _readers() -> tuple[TypeAdapter[Usage], TypeAdapter[Pace]]:
    return TypeAdapter(Usage), TypeAdapter(Pace)


def as_usage(figures: object) -> Usage | None:
    """None for anything else: figures come through a program's output, where it can print what it likes."""
    try:
        return None if figures is None else _readers()[0].validate_python(figures)
    except ValidationError:
        return None


def as_pace(figures: object) -> Pace | None:
    try:
        return None if figures is None else _readers()[1].validate_python(figures)
    except ValidationError:
        return None


def as_remark(figure: object) -> str | None:
    """What the wrapper had to say of a trial."""
    return figure if isinstance(figure, str) else None


def as_metrics(figures: object) -> dict[str, float | None]:
    named = figures.items() if isinstance(figures, dict) else ()
    return {str(name): value for name, value in named if value is None or isinstance(value, int | float)}
