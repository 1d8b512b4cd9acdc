"""One line of a preflight or a diagnosis."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
