"""Dates and times in their common spellings. A date is days since 1970, and a time of day is hours."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.tables.dataset import Numbers

PARTS = ("hour", "weekday", "month")
_DAY = 86_400
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTH = "(?:" + "|".join([*_MONTHS, "sept", *(month[:3] for month in _MONTHS)]) + ")"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?[-+]\d\d(?::?\d\d)?)?"
_OFFSET = r"(?i):\d\d(?:[.,]\d+)?(?: ?[a-z]{2,3})? ?(?P<sign>[-+])(?P<hour>\d\d):?(?P<minute>\d\d)?$"


def _nothing(text: Any) -> Any:
    return pa.nulls(len(text), pa.float64())


def _digits(found: Any, name: str) -> Any:
    return pc.utf8_lpad(pc.struct_field(found, name), 1, "0").cast(pa.float64())


def _seconds_on_the_clock(found: Any) -> Any:
    hour, half = _digits(found, "hour"), pc.struct_field(found, "half")
    is_twelve = pc.and_(pc.not_equal(half, ""), pc.equal(hour, 12))
    hour = pc.add(pc.if_else(is_twelve, 0.0, hour), pc.if_else(pc.equal(half, "pm"), 12.0, 0.0))
    seconds = pc.add(pc.multiply(pc.add(pc.multiply(hour, 60), _digits(found, "minute")), 60), _digits(found, "second"))
    return pc.if_else(pc.less_equal(seconds, _DAY), seconds, _nothing(seconds))


def _dates(shape: str, order: str, text: Any) -> Any:
    """As the clock showed them, whatever the offset."""
    found = pc.extract_regex(pc.ascii_lower(text), rf"^(?P<date>{shape})(?:(?:,? |t|:| at ){_CLOCK}{_ZONE})?$")
    if found.null_count == len(found):
        return _nothing(text)
    date = pc.replace_substring_regex(pc.struct_field(found, "date"), "[/.]", "-")
    # %Y would take 24 for the year 24, so two-digit years get their turn first.
    forms = dict.fromkeys([order.replace("-%Y", "-%y"), order])
    midnight = pc.coalesce(*(pc.strptime(date, form, "s", error_is_null=True) for form in forms))
    return pc.divide(pc.add(midnight.cast(pa.int64()).cast(pa.float64()), _seconds_on_the_clock(found)), float(_DAY))


year_first = partial(_dates, r"\d{4}[-/.]\d\d?[-/.]\d\d?", "%Y-%m-%d")
day_first = partial(_dates, r"\d\d?[-/.]\d\d?[-/.](?:\d\d)?\d\d", "%d-%m-%Y")
month_first = partial(_dates, r"\d\d?[-/]\d\d?[-/](?:\d\d)?\d\d", "%m-%d-%Y")


def with_named_month(text: Any) -> Any:
    """31 Jan 2026, 31-Jan-26, 31JAN2026, Saturday, January 31st, 2026 and Sat Jan 31 10:00:00 2026."""
    text = pc.ascii_lower(text)
    if not pc.any(pc.match_substring_regex(text, rf"\d[- /]?{_MONTH}|{_MONTH}\.? +\d")).as_py():
        return _nothing(text)
    for pattern, replacement in (
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
        (r"(\d)(st|nd|rd|th)\b", r"\1"),
        (r"^([a-z]+)\.? +(\d\d?)\b", r"\2 \1"),
        (r"^(\d\d? [a-z]+) (\d\d:.*) (\d{4})$", r"\1 \3 \2"),
        ("sept([^e])", r"sep\1"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    for number, month in enumerate(_MONTHS, 1):
        text = pc.replace_substring_regex(text, rf"^(\d\d?)[- /]?({month}|{month[:3]})[-.,/ ]*", rf"\1/{number}/")
    return day_first(text)


def year_and_month(text: Any) -> Any:
    """2026-01, 01/2026, January 2026 and Jan-26, as the first day of the month."""
    text, year = pc.ascii_lower(text), r"(?:19|20)\d\d"
    shapes = rf"^({year}[-/]\d\d|\d\d?/{year}|{_MONTH}[- ]{year}|{_MONTH}-\d\d)$"
    text = pc.if_else(pc.match_substring_regex(text, shapes), text, pa.scalar(None, pa.string()))
    if text.null_count == len(text):
        return _nothing(text)
    day_before = pc.binary_join_element_wise("1", text, "-")
    day_after = pc.binary_join_element_wise(text, "1", "-")
    return pc.coalesce(year_first(day_after), day_first(day_before), with_named_month(day_before))


def time_of_day(text: Any) -> Any:
    found = pc.extract_regex(pc.ascii_lower(text), f"^{_CLOCK}$")
    return _nothing(text) if found.null_count == len(found) else pc.divide(_seconds_on_the_clock(found), 3600.0)


def in_utc(days: Any, text: Any) -> Any:
    """Less the offset that the text gives, if any. Parquet and ORC store zoned times that way."""
    found = pc.extract_regex(text, _OFFSET)
    if found.null_count == len(found):
        return days
    minutes = pc.add(pc.multiply(_digits(found, "hour"), 60), _digits(found, "minute"))
    offset = pc.multiply(minutes, pc.if_else(pc.equal(pc.struct_field(found, "sign"), "-"), -60.0, 60.0))
    return pc.divide(pc.subtract(pc.round(pc.multiply(days, _DAY)), offset.fill_null(0)), float(_DAY))


def typed_days(moments: Any) -> Any:
    seconds = moments.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).cast(pa.float64())
    return pc.divide(seconds, float(_DAY))


def typed_hours(times: Any) -> Any:
    return pc.divide(times.cast(pa.time32("s"), safe=False).cast(pa.int32()).cast(pa.float64()), 3600.0)


def part(name: str, days: Numbers) -> Numbers:
    """The hour with its fraction, the weekday from Monday as 0, or the month from 1."""
    is_known = np.isfinite(days)
    whole_days, seconds = np.divmod(np.round(np.where(is_known, days, 0) * _DAY).astype(np.int64), _DAY)
    if name == "hour":
        return np.where(is_known, seconds / 3600, np.nan)
    if name == "weekday":
        return np.where(is_known, (whole_days + 3) % 7, np.nan)  # 1970 began on a Thursday
    return np.where(is_known, whole_days.astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1, np.nan)


def as_text(days: float) -> str:
    return str(np.datetime64(round(days * _DAY), "s")).replace("T", " ").removesuffix(" 00:00:00")
