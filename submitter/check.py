"""One line of a preflight, a diagnosis, or the checks before a job is submitted."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str

    def describe(self) -> str:
        """Further lines are indented, to tell them from the next check.

        Lines to paste, after an empty one, are not.
        """
        told, _, to_paste = self.detail.partition("\n\n")
        first, *more = told.split("\n")
        heading = f"{self.result:<8}{self.name}" + (f": {first}" if first else "")
        lines = [heading, *(line if line.startswith(" ") else f"{'':8}{line}" for line in more)]
        return "\n".join([*lines, *(["", to_paste, ""] if to_paste else [])])
