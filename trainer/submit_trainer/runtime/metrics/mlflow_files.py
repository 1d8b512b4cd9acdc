"""MLflow's file store. Each metric has a file named after it, with a line for each report: time, value and step."""

import re
from pathlib import Path

from submit_trainer.runtime.metrics.keys import Unnamed
from submit_trainer.runtime.metrics.source import as_step

_LINE = re.compile(r"^\d{13} (-?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|nan|inf)) (-?\d+)\b", re.MULTILINE)


def may_be_metric_file(path: Path) -> bool:
    """It is metrics/NAME, or one folder deeper for a name such as val/loss."""
    return "metrics" in path.parts[-3:-1]


def reports_in(text: str) -> list[Unnamed]:
    """Empty for a text in any other format."""
    if not _LINE.match(text):
        return []
    return [Unnamed(as_step(step), float(value)) for value, step in _LINE.findall(text)]
