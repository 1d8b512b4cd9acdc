"""What a search tunes, and how."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from submit_trainer.runtime.hypertune_format import RESERVED_TAGS
from submitter.job.fields import ConfigModel, Lowered, Seconds, Whole, listed, lower

Value = bool | int | float | str
Point = dict[str, Value]
_TYPE_NAMES = {
    "int": "integer",
    "float": "double",
    "category": "categorical",
    "choice": "categorical",
    "bool": "switch",
    "boolean": "switch",
    "flag": "switch",
}
_MOST_CHOICES = 1000  # Vertex's limit for a discrete parameter
_TRUTHS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def _number(value: Any) -> int | float:
    """Whole numbers as int, since the wire turns every number into a float."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"should be a number, not {value!r}") from None
    if not math.isfinite(number):
        raise ValueError(f"should be a finite number, not {value!r}")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _truth(value: Any) -> bool:
    if str(value).lower() not in _TRUTHS:
        raise ValueError(f"should be true or false, not {value!r}")
    return _TRUTHS[str(value).lower()]


def _converter(kind: object) -> Callable[[Any], Value]:
    converters: dict[object, Callable[[Any], Value]] = {"categorical": str, "switch": _truth}
    return converters.get(kind, _number)


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@functools.lru_cache(maxsize=64)
def _steps(low: float, high: float, step: float) -> tuple[int | float, ...]:
    """In decimal, so that steps of 0.1 give 0.3 and not 0.30000000000000004."""
    start, end, stride = (Decimal(str(number)) for number in (low, high, step))
    count = min(int((end - start) / stride), _MOST_CHOICES)
    return tuple(_number(start + stride * index) for index in range(count + 1))


Listed = Annotated[list[int | float | str], BeforeValidator(listed)]
Number = Annotated[int | float, BeforeValidator(_number)]


class Parameter(ConfigModel):
    type: Annotated[
        Literal["integer", "double", "discrete", "categorical", "switch"],
        BeforeValidator(lambda name: _TYPE_NAMES.get(str(lower(name)), lower(name))),
    ]
    min: Number | None = None
    max: Number | None = None
    step: Number | None = None
    """Only min, min + step and so on are tried."""
    values: Listed = []
    """Whole numbers for an integer, any numbers for a discrete parameter, and texts for a categorical one."""
    first: bool | int | float | str | None = None
    """Its value in the first trial. A managed Vertex search, a grid and a warm start choose their own."""
    scale: Annotated[Literal["linear", "log", "reverse_log"] | None, Lowered] = None
    conditional: Annotated[list["Condition"], BeforeValidator(listed)] = []
    """Parameters that exist only for some of this one's values."""
    vertex: dict[str, Any] = {}
    """Any other ParameterSpec field, passed on untouched."""

    @field_validator("values")
    @classmethod
    def _typed_values(cls, values: list[Value], info: ValidationInfo) -> list[Value]:
        are_numbers = info.data.get("type") in ("discrete", "integer")
        typed = sorted(map(_number, values)) if are_numbers else list(map(str, values))
        if len(set(typed)) < len(typed):
            raise ValueError("lists a value twice")
        return list(typed)

    @field_validator("first")
    @classmethod
    def _typed_first(cls, value: Value | None, info: ValidationInfo) -> Value | None:
        return value if value is None else _converter(info.data.get("type"))(value)

    @field_validator("conditional")
    @classmethod
    def _typed_conditions(cls, conditions: list["Condition"], info: ValidationInfo) -> list["Condition"]:
        convert = _converter(info.data.get("type"))
        return [c.model_copy(update={"when": [convert(value) for value in c.when]}) for c in conditions]

    def _check_range(self) -> None:
        if self.min is None or self.max is None or self.values:
            either = "either min and max, or values" if self.type == "integer" else "min and max, and no values"
            raise ValueError(f"the type {self.type} takes {either}")
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        if self.type == "integer" and not (isinstance(self.min, int) and isinstance(self.max, int)):
            raise ValueError("an integer's min and max must be whole numbers; or make it a double")
        if self.step is None:
            return
        if self.step <= 0 or (self.type == "integer" and not isinstance(self.step, int)):
            raise ValueError("step must be above 0, and a whole number for an integer")
        if self.step > self.max - self.min + 1e-12 and self.max > self.min:
            raise ValueError(f"step ({self.step}) is larger than the whole range, so only min would be tried")
        if self.scale in ("log", "reverse_log"):
            raise ValueError("equal steps do not go with a log scale. List the values instead")

    def _check_list(self) -> None:
        if self.type == "switch" and (self.values or (self.min, self.max, self.step) != (None, None, None)):
            raise ValueError("a switch is on or off, and takes no values, min, max or step")
        if not self.choices or (self.min, self.max, self.step) != (None, None, None):
            raise ValueError(f"the type {self.type} takes values, and no min or max")
        if self.type == "integer" and not all(isinstance(value, int) for value in self.values):
            raise ValueError("an integer's values must be whole numbers; or make it discrete")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_listed_integer = self.type == "integer" and self.values and self.min is None and self.max is None
        if self.type in ("integer", "double") and not is_listed_integer:
            self._check_range()
        else:
            self._check_list()
        if not self.is_ordered and self.scale:
            raise ValueError(f"a {self.type} parameter has no scale")
        if self.is_ordered:
            gaps = (float(b) - float(a) for a, b in itertools.pairwise(self.choices))
            if len(self.choices) > _MOST_CHOICES or any(gap < 1e-10 for gap in gaps):
                advice = ". Take larger steps, or leave step out" if self.step else ""
                raise ValueError(f"Vertex takes at most 1,000 discrete values, at least 1e-10 apart{advice}")
        if self.scale in ("log", "reverse_log") and self.bounds[0] <= 0:
            raise ValueError(f"a {self.scale} scale needs every value to be above 0")
        if self.conditional and self.type == "double":
            raise ValueError("a double cannot have conditional parameters")
        for value in (value for condition in self.conditional for value in condition.when):
            if not self.allows(value):
                raise ValueError(f"a condition waits for {value!r}, which this parameter never takes")
        if self.first is not None and not self.allows(self.first):
            raise ValueError(f"first is {self.first!r}, which this parameter never takes")
        return self

    @property
    def is_ordered(self) -> bool:
        return self.type not in ("categorical", "switch")

    @property
    def choices(self) -> list[Value]:
        """Every value that it takes. Empty for a range with no step."""
        if self.type == "switch":
            return [False, True]
        if self.step is None or self.min is None or self.max is None or (self.type, self.step) == ("integer", 1):
            return list(self.values)
        steps = _steps(self.min, self.max, self.step)
        return list(map(float, steps) if self.type == "double" else steps)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value. Only an ordered parameter has them."""
        if self.min is not None and self.max is not None:
            return self.min, self.max
        return float(self.values[0]), float(self.values[-1])

    @property
    def extremes(self) -> list[Value]:
        """The values worth checking: each listed one, or both ends of the range."""
        choices = self.choices
        if not choices:
            return list(self.bounds)
        return [choices[0], choices[-1]] if self.step else choices

    def allows(self, value: Value) -> bool:
        if self.choices:
            return value in self.choices
        if isinstance(value, str) or (self.type == "integer" and value != int(value)):
            return False
        return self.bounds[0] <= value <= self.bounds[1]

    def restore(self, value: Any) -> Value:
        """A value from the wire, in this parameter's type."""
        if not self.is_ordered:
            return _truth(value) if self.type == "switch" else str(value)
        return float(value) if self.type == "double" else _number(value)

    def children(self, value: Value) -> dict[str, "Parameter"]:
        """The conditional parameters that exist when this one has this value."""
        met = (condition for condition in self.conditional if value in condition.when)
        return {name: child for condition in met for name, child in condition.parameters.items()}


class Condition(ConfigModel):
    when: Annotated[list[Value], BeforeValidator(listed), Field(min_length=1)]
    """The parent's values for which these parameters exist."""
    parameters: dict[str, Parameter] = Field(min_length=1)


def walk(parameters: Mapping[str, Parameter]) -> Iterator[tuple[str, Parameter]]:
    """Every parameter, conditional ones included."""
    for name, parameter in parameters.items():
        yield name, parameter
        for condition in parameter.conditional:
            yield from walk(condition.parameters)


def active(parameters: Mapping[str, Parameter], point: Mapping[str, Any]) -> Iterator[tuple[str, Parameter]]:
    """The parameters that a point has values for, following its conditions."""
    for name, parameter in parameters.items():
        if name in point:
            yield name, parameter
            yield from active(parameter.children(parameter.restore(point[name])), point)


def first_point(parameters: Mapping[str, Parameter]) -> Point:
    point: Point = {}
    for name, parameter in parameters.items():
        point[name] = parameter.extremes[0]
        point |= first_point(parameter.children(point[name]))
    return point


def usable_name(name: str) -> str:
    if not name or name.startswith("-") or "=" in name or any(map(str.isspace, name)):
        raise ValueError(f"{name!r} cannot be a flag's name: leave out spaces, '=' and the leading dashes")
    return name


def _names(parameters: Mapping[str, Parameter]) -> set[str]:
    """Every name below, having checked that no trial could get one twice."""
    seen: set[str] = set()
    for name, parameter in parameters.items():
        usable_name(name)
        branches = [(set(c.when), _names(c.parameters)) for c in parameter.conditional]
        below = {child for _, names in branches for child in names}
        twice = (seen & (below | {name})) | (below & {name})
        for (when, names), (other_when, other_names) in itertools.combinations(branches, 2):
            twice |= names & other_names if when & other_when else set()
        if twice:
            raise ValueError(f"{min(twice)} is defined twice for the same trial")
        seen |= below | {name}
    return seen


Engine = Literal["managed", "steered", "packed"]


class Search(ConfigModel):
    metric: str
    """A name under `metrics`, or the tag under which the program reports through hypertune."""
    goal: Annotated[Literal["maximize", "minimize"], Lowered] = "maximize"
    max_trials: Whole | None = Field(None, ge=1, lt=2**31)
    """It may be left out if `max_time` or `budget_usd` is the limit."""
    max_time: Seconds | None = None
    """For the whole search. Time spent interrupted does not count."""
    target: float | None = None
    """The search ends once a trial has finished with this value, or a better one."""
    patience: Whole | None = Field(None, ge=1, lt=2**31)
    """The search ends once this many trials in a row have not beaten the best."""
    parallel_trials: Whole = Field(1, ge=1, lt=2**31)
    max_failed_trials: Whole | None = Field(None, ge=0, lt=2**31)
    """This many failed trials fail the job. Default: half. 0 leaves it to Vertex."""
    algorithm: Annotated[Literal["bayesian", "random", "grid"], Lowered] = "bayesian"
    early_stopping: bool = False
    """End weak trials. A managed Vertex search ignores it."""
    measurement: Annotated[Literal["last", "best"], Lowered] = "last"
    """Which of a trial's reports is its value."""
    engine: Annotated[Engine, Lowered] = "managed"
    """On Vertex: its own tuning job; our loop with a CustomJob for each trial; or our loop inside one CustomJob."""
    trials_per_machine: Whole = Field(1, ge=1, le=1024)
    """How many trials of a packed search share a machine's cores and GPUs."""
    seed: Whole | None = Field(None, ge=0, lt=2**31)
    parameters: dict[str, Parameter] = Field(min_length=1)
    """Each reaches the program as --NAME=VALUE, unless `flag_style` or a {{NAME}} says otherwise."""
    vertex: dict[str, Any] = {}
    """Any other StudySpec field, passed on untouched."""

    @field_validator("metric")
    @classmethod
    def _usable_tag(cls, tag: str) -> str:
        return usable_tag(tag)

    @field_validator("parameters")
    @classmethod
    def _unique_names(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        _names(parameters)
        return parameters

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.max_trials and (self.max_failed_trials or 0) > self.max_trials:
            raise ValueError(f"{self.max_failed_trials} failed trials are allowed, of only {self.max_trials}")
        doubles = [
            name for name, parameter in walk(self.parameters) if parameter.type == "double" and not parameter.step
        ]
        if self.algorithm == "grid" and doubles:
            raise ValueError(
                f"a grid cannot cover the double {doubles[0]}: give it a step, or list its values as discrete"
            )
        return self

    @property
    def has_first_values(self) -> bool:
        return any(parameter.first is not None for _, parameter in walk(self.parameters))

    @property
    def failure_limit(self) -> int:
        """How many failed trials fail the job. It applies only to a search with `max_trials`."""
        return self.max_failed_trials or math.ceil((self.max_trials or 0) / 2)

    @property
    def limits_for_our_loop(self) -> list[str]:
        """The limits that it sets and that Vertex's managed tuning cannot keep."""
        return [key for key in ("max_time", "target", "patience") if getattr(self, key) is not None]

    @property
    def needs_our_loop(self) -> bool:
        return self.max_trials is None or bool(self.limits_for_our_loop)

    def restore(self, point: Mapping[str, Any]) -> Point:
        return {name: parameter.restore(point[name]) for name, parameter in active(self.parameters, point)}


def usable_tag(tag: str) -> str:
    if not tag or any(map(str.isspace, tag)):
        raise ValueError(f"Vertex takes no spaces in a metric's name: report and tune {'_'.join(tag.split())!r}")
    if tag in RESERVED_TAGS:
        raise ValueError(f"hypertune uses the name {tag!r} itself: choose another")
    return tag


def grid_size(parameters: Mapping[str, Parameter]) -> int:
    size = 1
    for parameter in parameters.values():
        choices = len(parameter.choices) or int(parameter.bounds[1] - parameter.bounds[0]) + 1
        branching = {value for condition in parameter.conditional for value in condition.when}
        size *= choices - len(branching) + sum(grid_size(parameter.children(value)) for value in branching)
    return size
