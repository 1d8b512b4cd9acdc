"""Finds a key's values in a record. A dot goes one level down, unless a name has the dot in it."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from submit_trainer.runtime.metrics.source import Sample, as_number, as_step

_STEP_KEYS = ("step", "global_step", "_step", "iteration", "iter", "epoch")
_DEEPEST = 8
_ITEMS_LOOKED_AT = 50


class Unparsed(str):
    """A whole line that is not JSON."""


class Unnamed(NamedTuple):
    """A report from a file that holds one metric alone, so that it answers to any key."""

    step: int | None
    value: float


def _number(value: Any) -> float | None:
    """None for an empty cell, which a row has where it holds other metrics."""
    if isinstance(value, str):
        return as_number(value) if value else None
    is_number = isinstance(value, float) or (type(value) is int and value.bit_length() < 1000)
    return float(value) if is_number else None


def _step_of(record: dict[str, Any]) -> int | None:
    for key in _STEP_KEYS:
        for spelling in (key, key.title()):
            if spelling in record and (step := as_step(record[spelling])) is not None:
                return step
    return None


def _split_key(key: str, record: dict[str, Any]) -> tuple[str, str | None] | None:
    """The longest start of the key that is a name in the record, and what follows the next dot."""
    end = len(key)
    while end >= 0:
        if key[:end] in record:
            return key[:end], key[end + 1 :] or None
        end = key.rfind(".", 0, end)
    return None


def samples(node: Any, key: str | None, step: int | None = None, depth: int = 0) -> Iterator[Sample | str]:
    """The values under a key, each with its step. One that is not a number is yielded as text.

    Each item of a list is a report, unless the key picks one by its index. `key` is None once all of it is followed.
    """
    if depth > _DEEPEST:
        return
    if isinstance(node, Unnamed):
        yield node.step, node.value
    elif isinstance(node, Unparsed):
        last_name = (key or "").rpartition(".")[2]
        if last_name in node:  # the broken line was probably a report of this metric
            yield str(node)
    elif isinstance(node, list):
        index, dot, rest = (key or "").partition(".")
        if index.removeprefix("-").isdecimal() and -len(node) <= int(index) < len(node):
            yield from samples(node[int(index)], rest if dot else None, step, depth + 1)
            return
        for item in node:
            yield from samples(item, key, None, depth + 1)
    elif isinstance(node, dict) and key is not None:
        if found := _split_key(key, node):
            name, deeper_key = found
            own_step = _step_of(node)
            yield from samples(node[name], deeper_key, step if own_step is None else own_step, depth + 1)
    elif (key is None or not depth) and (number := _number(node)) is not None:  # a file may hold a bare number
        yield step, number
    elif key is None and node != "":
        yield json.dumps(node)[:1000]


def numeric_keys(node: Any, prefix: str = "", depth: int = 0) -> dict[str, float]:
    """Each key that leads to a number, with its last value."""
    if isinstance(node, dict | list) and depth < _DEEPEST:
        if isinstance(node, dict):
            inner = [
                (f"{prefix}.{name}" if prefix else name, item) for name, item in itertools.islice(node.items(), 500)
            ]
        else:
            inner = [(prefix, item) for item in (*node[:_ITEMS_LOOKED_AT], *node[-_ITEMS_LOOKED_AT:])]
        return {key: value for name, item in inner for key, value in numeric_keys(item, name, depth + 1).items()}
    number = _number(node)
    return {} if number is None or not prefix else {prefix: number}
