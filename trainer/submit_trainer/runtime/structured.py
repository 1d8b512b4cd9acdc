"""Log lines that carry figures. Cloud Logging keeps a one-line JSON object as data and shows its message."""

import json
import os
import sys
from typing import Any

from submit_trainer.runtime.environment import VERTEX_TRIAL

KEY = "submit"


def emit(message: str, **figures: object) -> None:
    record = {
        "severity": "INFO",
        "message": message,
        KEY: {"trial": os.environ.get(VERTEX_TRIAL), **figures},
    }
    sys.stdout.write((message if sys.stdout.isatty() else json.dumps(record)) + "\n")
    sys.stdout.flush()


def note(message: str) -> None:
    """A line that `submit train` shows too, since it bears on the result."""
    emit(message, note=True)


def unpack(payload: str | dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A line's text, and any figures that `emit` put in it."""
    record: Any = payload
    if isinstance(payload, str):
        # A progress bar that has not ended its line can stand in front of ours.
        before, mark, after = payload.partition('{"severity": "INFO", "message": ')
        try:
            record = json.loads(mark + after)
        except (ValueError, RecursionError):
            return payload, {}
        if KEY not in record:
            return payload, {}
        record["message"] = f"{before}{record['message']}"
    figures = record.get(KEY)
    return str(record.get("message", json.dumps(record))), figures if isinstance(figures, dict) else {}
