"""The base of the config's models, and field types that take what people type."""

import difflib
import functools
import math
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WithJsonSchema, model_validator

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+\.?\d*|\.\d+) *(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?) *"


@functools.lru_cache(maxsize=4096)
def plain(key: str) -> str:
    """A key or enum value without its case and separators: maxTrials and max_trials are the same."""
    return re.sub(r"[-_ ]", "", key).lower()


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {plain(name): name for name in known}
    close = difflib.get_close_matches(plain(word)[:80], spellings, 1, 0.7)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


@functools.cache
def _spellings(model: type[BaseModel]) -> dict[str, str]:
    return {plain(name): name for name in model.model_fields}


class ConfigModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = _spellings(cls)
        tidy: dict[str, Any] = {}
        for key, value in data.items():
            name = names.get(plain(str(key)), str(key))
            if name in tidy:
                raise ValueError(f"{name} is given twice, in two spellings")
            if value is not None:
                tidy[name] = value
        return tidy


def as_seconds(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()[:100]):
        value = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text))
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 < seconds < 1e10:
        raise ValueError(f"should be a length of time above zero, such as 90s, 30m or 1h30m, not {value!r}")
    return seconds


def in_seconds(seconds: float) -> str:
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"


def duration(seconds: float) -> str:
    """The shortest exact spelling, such as 2h or 90s."""
    unit = next((unit for unit, size in _UNITS.items() if seconds % size == 0), None)
    return f"{int(seconds // _UNITS[unit])}{unit}" if unit else in_seconds(seconds)


def _whole(value: Any) -> Any:
    try:
        if isinstance(value, str) and not value.strip().lstrip("+-").isdigit() and float(value).is_integer():
            return int(float(value))  # 400.0 and 1e3
    except ValueError:
        pass
    return value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | dict) else value


def lower(value: Any) -> Any:
    return re.sub(r"[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


Seconds = Annotated[
    float,
    BeforeValidator(as_seconds),
    PlainSerializer(duration, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["90s", "30m", "1h"]}),
]
Whole = Annotated[int, BeforeValidator(_whole)]
Words = Annotated[list[str], BeforeValidator(listed, json_schema_input_type=list[str | float] | str)]
Texts = Annotated[dict[str, str], WithJsonSchema({"additionalProperties": {"type": ["string", "number", "boolean"]}})]
Lowered = BeforeValidator(lower)
