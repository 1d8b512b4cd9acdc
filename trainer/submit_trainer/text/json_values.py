"""JSON values that follow one another in a text, with or without line breaks between them."""

import json
import re
from collections.abc import Iterator
from typing import Any

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")


def values_in(text: str) -> Iterator[Any]:
    """Stops without an error at the first that is broken, since its writer may not have finished it yet."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return
        yield value
