"""Keeps out optional libraries that would be imported for nothing.

XGBoost imports scikit-learn wherever it is installed, and Arrow does the same with pandas. Together they cost a
short trial over a second and 100 MB.
"""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class _Absent:
    names: tuple[str, ...]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def hide(*names: str) -> None:
    """A None in `sys.modules` would not do: compiled code, such as Arrow's, takes that for the module."""
    sys.meta_path.insert(0, _Absent(names))
