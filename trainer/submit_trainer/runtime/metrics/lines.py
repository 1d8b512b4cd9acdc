"""One stream of a program's output, as the plain lines that a person would see."""

import codecs
import functools
import re
from dataclasses import dataclass

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]")
_LONGEST_LINE = 256 * 1024


@dataclass(frozen=True)
class Batch:
    """Whole lines, with no colour codes."""

    text: str
    lines: list[str]
    redrawn: set[int]  # the places among them of each state of a progress bar

    @functools.cached_property
    def names_nan_or_infinity(self) -> bool:
        lowered = self.text.lower()
        return bool(re.search(r"nan\b", lowered) or re.search(r"inf(inity)?\b", lowered))


class Lines:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unended = ""

    def feed(self, chunk: bytes, *, is_last: bool = False) -> Batch:
        text = self._unended + self._decoder.decode(chunk, is_last)
        # A carriage return at the very end may be half of a Windows line break. An earlier one stays with what follows.
        end = len(text) if is_last else max(text.rfind("\n") + 1, text.rfind("\r", 0, -1))
        if len(text) - end > _LONGEST_LINE:
            end = text.rfind(" ", end) + 1 or len(text)
        text, self._unended = text[:end], text[end:]
        if "\x1b" in text or "\x08" in text:
            text = re.sub("\x08+", "\r", _TERMINAL_CODES.sub("", text))  # a bar may go back a letter at a time
        text = text.replace("\r\n", "\n") if "\r" in text else text
        if "\r" not in text:
            return Batch(text, text.removesuffix("\n").split("\n") if text else [], set())
        lines: list[str] = []
        redrawn: set[int] = set()
        for line in text.split("\n"):
            states = line.split("\r")
            redrawn.update(range(len(lines), len(lines) + len(states)) if len(states) > 1 else ())
            lines += states
        return Batch(text.replace("\r", "\n"), lines, redrawn)
