"""The ways in which a column of text can stand for numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Among numbers these words mean a missing value; among other words they are categories.
ABSENT_WORDS = ("none", "unknown", "missing", "nil", "tbd")
_MISSING = pa.array(
    [
        "",
        "-",
        "--",
        "?",
        ".",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "null",
        "#n/a",
        "#div/0!",
        "#value!",
        "<na>",
        "\\n",
        *ABSENT_WORDS,
    ]
)
_TRUE = pa.array(["yes", "true", "y", "t", "wahr", "ja", "oui", "vrai"])
_FALSE = pa.array(["no", "false", "n", "f", "falsch", "nein", "non", "faux"])
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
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


def _decimal(mark: str, grouping: str, text: Any) -> Any:
    if mark == ".":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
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


def days(moments: Any) -> Any:
    """Dates and timestamps as days since 1970."""
    seconds = moments.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).cast(pa.float64())
    return pc.divide(seconds, 86_400.0)


def _dates(shape: str, order: str, text: Any) -> Any:
    """Times are taken as the clock showed them, whatever the offset."""
    text = _matching(text, rf"^{shape}([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[APap][Mm]| ?Z| UTC| ?[-+]\d\d(:?\d\d)?)?)?$")
    text = pc.replace_substring_regex(text, r"(:\d\d)(\.\d+)?( ?Z| UTC| ?[-+]\d\d(:?\d\d)?)?$", r"\1")
    text = pc.replace_substring_regex(pc.replace_substring(text, "T", " "), "[/.]", "-")
    text = pc.replace_substring_regex(pc.ascii_upper(text), " ?([AP]M)$", r" \1")
    # %Y would take 24 for the year 24, so two-digit years get their turn first.
    forms = [order + clock for order in (order.replace("-%Y", "-%y"), order) for clock in _CLOCKS]
    return days(pc.coalesce(*(pc.strptime(text, form, "s", error_is_null=True) for form in dict.fromkeys(forms))))


def _named_month(text: Any) -> Any:
    """31 Jan 2026, 31-Jan-26 and January 31, 2026."""
    text = pc.ascii_lower(_matching(text, r"^(\d\d?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?)[-., ]+\d\d"))
    text = pc.replace_substring_regex(text, r"^([a-z]+)\.? (\d\d?)", r"\2 \1")
    for number, month in enumerate(_MONTHS, 1):
        text = pc.replace_substring_regex(text, rf"[- ]({month}|{month[:3]})[-., ]+", f"/{number}/")
    return READERS["day/month/year"](text)


# Each turns cleaned text into float64, with null where a cell is not in that form. Models store these names.
READERS: dict[str, Callable[[Any], Any]] = {
    "number": partial(_decimal, ".", ","),
    "decimal comma": partial(_decimal, ",", "."),
    "yes/no": _yes_no,
    "date": partial(_dates, r"\d{4}[-/]\d\d?[-/]\d\d?", "%Y-%m-%d"),
    "day/month/year": partial(_dates, r"\d\d?[-/.]\d\d?[-/.](\d\d)?\d\d", "%d-%m-%Y"),
    "month/day/year": partial(_dates, r"\d\d?[-/]\d\d?[-/](\d\d)?\d\d", "%m-%d-%Y"),
    "date with a month's name": _named_month,
}


def native(column: Any) -> Any:
    """A typed column as float64."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return days(column)
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return column.cast(pa.float64(), safe=False)
