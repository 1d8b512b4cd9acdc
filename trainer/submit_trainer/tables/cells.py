"""The ways in which a column of text can stand for numbers."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.tables import moments
from submit_trainer.tables.missing import MISSING_WORDS

_MISSING = pa.array(MISSING_WORDS)
_TRUE = pa.array(["yes", "true", "y", "t", "wahr", "ja", "oui", "vrai"])
_FALSE = pa.array(["no", "false", "n", "f", "falsch", "nein", "non", "faux"])
_NO_TEXT = pa.scalar(None, pa.string())


def is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def trimmed(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def cleaned(column: Any) -> Any:
    """Trimmed text, with null for each spelling of a missing value."""
    text = trimmed(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), _NO_TEXT, text)


def _matching(text: Any, pattern: str) -> Any:
    return pc.if_else(pc.match_substring_regex(text, pattern), text, _NO_TEXT)


def plain_numbers(text: Any) -> Any | None:
    """The quick way, for a column in which every cell is a number as programs write them."""
    try:
        text[:8].cast(pa.float64())  # a cast that fails is slow, so most are made to fail here
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _decimal(mark: str, grouping: str, text: Any) -> Any:
    is_plain = mark == "." or not pc.any(pc.match_substring(text, ".")).as_py()
    if is_plain and (numbers := plain_numbers(text)) is not None:
        return numbers
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, "[$€£¥ '\u2019\u00a0\u202f]", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    percent = pc.ends_with(text, "%")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    number = rf"^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
    text = _matching(pc.utf8_rtrim(text, "%"), number)
    values = pc.replace_substring(pc.replace_substring(text, grouping, ""), mark, ".").cast(pa.float64())
    return pc.if_else(percent, pc.divide(values, 100.0), values)


def _yes_no(text: Any) -> Any:
    lower = pc.ascii_lower(text)
    false = pc.if_else(pc.is_in(lower, _FALSE), 0.0, pa.scalar(None, pa.float64()))
    return pc.if_else(pc.is_in(lower, _TRUE), 1.0, false)


DECIMAL_READERS = {"number": partial(_decimal, ".", ","), "decimal comma": partial(_decimal, ",", ".")}
DATE_READERS: dict[str, Callable[[Any], Any]] = {
    "date": moments.year_first,
    "day/month/year": moments.day_first,
    "month/day/year": moments.month_first,
    "date with a month's name": moments.with_named_month,
    "year and month": moments.year_and_month,
}
# Each turns cleaned text into float64, with null where a cell is not in that form. Models store these names.
READERS: dict[str, Callable[[Any], Any]] = {
    **DECIMAL_READERS,
    "yes/no": _yes_no,
    **DATE_READERS,
    "time of day": moments.time_of_day,
}


def reader_of_type(column: Any) -> str:
    """The reader that a typed column would need if it were saved as text."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return "date"
    return "time of day" if pa.types.is_time(column.type) else "number"


def native(column: Any, reader: str = "number") -> Any:
    """A typed column as float64."""
    if reader_of_type(column) == "date":
        return moments.typed_days(column)
    if reader_of_type(column) == reader == "time of day":
        return moments.typed_hours(column)
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return column.cast(pa.float64(), safe=False)


def as_codes(column: Any) -> Any:
    """Any column as text. pandas turns whole numbers into floats where one is missing, and that is undone."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
        with contextlib.suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    return trimmed(column)
