"""Plain output: results on stdout, notes on stderr, and nobody's text able to drive the terminal."""

import contextlib
import json
import math
import os
import re
import shutil
import stat
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from submitter.safe_text import printable

_LEAD = re.compile(  # what the rest of a folded line hangs under
    r" *\d+ (best|done|stopped|failed) .{,12}? +(?=\S+=)"  # a trial's number, state and value
    r"|[A-Z][a-z ]{,9}: +(?<=.{12})"  # a label in a price
    r"|(ok|failed|warning|skipped) +"  # a check's result
    r"| {4,}"  # more of one of those
)


def _folded(line: str) -> str:
    if line.lstrip().startswith(("submit ", "gcloud ", "https://", "|")):  # to be copied, or a program's own
        return line
    lead = _LEAD.match(line)
    return textwrap.fill(
        line,
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * (lead.end() if lead else 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def fitted(text: str, stream: TextIO) -> str:
    """Folded at spaces for a terminal. A pipe gets whole lines."""
    lines = printable(text).split("\n")
    return "\n".join(map(_folded, lines) if stream.isatty() else lines)


def takes_unicode() -> bool:
    return (sys.stdout.encoding or "").lower().replace("-", "").startswith("utf")


def say(text: str = "") -> None:
    print(fitted(text, sys.stdout), flush=True)


def note(text: str) -> None:
    print(fitted(text, sys.stderr), file=sys.stderr, flush=True)


def error(text: str) -> None:
    note(f"Error: {text}")


def _put_question(question: str, about: str) -> None:
    if sys.stderr.isatty():
        print(question, end=" ", file=sys.stderr, flush=True)
        return
    note(question)
    # Redirected, it may never reach whoever has to answer.
    if stat.S_ISFIFO(os.fstat(sys.stderr.fileno()).st_mode):
        time.sleep(0.3)  # for a `| tee` to show the details first
        about = "submit is waiting for an answer; the details are in its output."
    with contextlib.suppress(OSError), open(os.ttyname(sys.stdin.fileno()), "w") as screen:
        screen.write(f"{fitted(about, screen)}\n{question} ")


def ask(question: str, about: str) -> bool:
    """For when stdin is a terminal. `about` has been noted already."""
    while True:
        _put_question(f"{question} [y/N]:", about)
        if not (line := sys.stdin.readline()):
            raise KeyboardInterrupt
        if (answer := line.strip().lower()) in ("y", "yes", "n", "no", ""):
            return answer.startswith("y")


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.5g}" if isinstance(value, float) else printable(str(value)).replace("\n", " ")


def _column_groups(widths: Sequence[int], gap: int, room: float) -> list[list[int]]:
    """The columns of each part of a table that is too wide. Every part begins with the first column."""
    groups = [[0]]
    for column in range(1, len(widths)):
        taken = sum(widths[each] + gap for each in groups[-1])
        if len(groups[-1]) > 1 and taken + widths[column] > room:
            groups.append([0])
        groups[-1].append(column)
    return groups


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is broken, since ids and numbers are read and copied whole."""
    lines = [list(map(cell, row)) for row in [headings, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    # Narrower gaps are better than a second part.
    gap = " " if sum(widths) + len(widths) - 1 <= room < sum(widths) + 2 * (len(widths) - 1) else "  "
    parts = [
        "\n".join(gap.join(line[column].ljust(widths[column]) for column in group).rstrip() for line in lines)
        for group in _column_groups(widths, len(gap), room)
    ]
    print("\n\n".join(parts))


def sparkline(values: Sequence[float], top: float, width: int = 48) -> str:
    stride = max(1, -(-len(values) // width))
    means = (sum(part) / len(part) for part in (values[n : n + stride] for n in range(0, len(values), stride)))
    return "".join("▁▂▃▄▅▆▇█"[max(0, min(7, int(8 * mean / (top or 1))))] for mean in means)


def span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
