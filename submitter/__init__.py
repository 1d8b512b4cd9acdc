"""Train and tune a model on a laptop, in Docker or on Vertex AI.

The names in `__all__` are the public API. Everything else is private.
"""

from typing import TYPE_CHECKING, Any

from submitter.errors import ConfigError, InputError, SubmitError

if TYPE_CHECKING:
    from submitter.api import (
        Config,
        Job,
        Listener,
        Run,
        Trial,
        best_trial,
        cancel,
        delete,
        extend,
        fetch,
        find,
        load,
        provenance,
        render,
        status,
        submit,
        wait,
    )

__all__ = [
    "Config", "ConfigError", "InputError", "Job", "Listener", "Run", "SubmitError", "Trial",
    "best_trial", "cancel", "delete", "extend", "fetch", "find", "load", "provenance", "render", "status", "submit",
    "wait",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that `submit --help` does not pay for it."""
        if name not in __all__:
            raise AttributeError(f"module 'submitter' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module("submitter.api"), name)
