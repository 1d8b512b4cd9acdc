"""Failures that are explained to the user instead of traced."""

from collections.abc import Iterable
from dataclasses import dataclass


class SubmitError(Exception):
    """A job or a service failed."""

    exit_code = 1


class InputError(SubmitError):
    """What the user gave cannot be used."""

    exit_code = 2


@dataclass(frozen=True)
class Problem:
    message: str
    key: str = ""  # as the user typed it
    source: str = ""  # a file or a flag
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.source}, line {self.line}" if self.line else self.source
        return ": ".join(part for part in (place, self.key, self.message) if part)


class ConfigError(InputError):
    """Everything that is wrong with a config."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)
        shown = [str(problem) for problem in self.problems[:50]]
        if len(self.problems) > len(shown):
            shown.append(f"... and {len(self.problems) - len(shown)} more")
        super().__init__("\n".join(shown))


class Overtaken(SubmitError):
    """Another process has written to a job's record, so this one may write no more."""
