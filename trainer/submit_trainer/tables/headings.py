"""Finds a column by its heading, whatever its case, spaces and punctuation."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable

from submit_trainer.runtime.errors import InputError


@functools.lru_cache(maxsize=100_000)
def key(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def match(names: Collection[str], wanted: str) -> str | None:
    if wanted in names:
        return wanted
    matches = [name for name in names if key(name) == key(wanted)]
    return matches[0] if len(matches) == 1 else None


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def find(names: Collection[str], wanted: str, source: str, flag: str = "") -> str:
    if (found := match(names, wanted)) is not None:
        return found
    by_key = {key(name): name for name in names}
    nearest = difflib.get_close_matches(key(wanted), by_key, 1)
    hint = f" Did you mean {by_key[nearest[0]]!r}?" if nearest else ""
    advice = f" Name one with {flag}." if flag else ""
    raise InputError(f"{source} has no column {wanted!r}.{hint} Its columns are: {listed(names, 60)}.{advice}")
