"""The commands that installing a project would add."""

import contextlib
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from submitter.projects.declarations import MANIFESTS, table, text_of

_BUILD_SECONDS = 300
_LARGEST_COPIED = 2**20


def declared(source: Path) -> dict[str, str]:
    """Each command's name and its `module:function`, as pyproject.toml lists them."""
    pyproject = source / "pyproject.toml"
    listed = table(pyproject, "tool", "poetry", "scripts") | table(pyproject, "project", "scripts")
    targets = {
        name: each.get("reference") or each.get("callable") if isinstance(each, dict) else each
        for name, each in listed.items()
    }
    return {name: target for name, target in targets.items() if isinstance(target, str) and ":" in target}


def may_have_some(source: Path) -> bool:
    return any(word in text_of(source / name) for name in MANIFESTS for word in ("scripts", "entry_points"))


def _not_needed_to_build(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    is_data = len(names) > 1000 or "pyvenv.cfg" in names
    return [path.name for path in paths if is_data or path.name == ".git" or path.lstat().st_size > _LARGEST_COPIED]


def built(source: Path) -> dict[str, str]:
    """The commands of a setup.py, which only running it can tell. pip runs it on a copy, as it leaves files behind."""
    if not may_have_some(source):
        return {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(OSError, subprocess.SubprocessError):
        copy, target = Path(scratch, "project"), Path(scratch, "installed")
        shutil.copytree(source, copy, symlinks=True, ignore=_not_needed_to_build)
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-requires-python", "--target"]
        subprocess.run([*install, target, copy], capture_output=True, timeout=_BUILD_SECONDS, check=True)
        found = importlib.metadata.distributions(path=[str(target)])
        return {
            point.name: point.value for each in found for point in each.entry_points.select(group="console_scripts")
        }
    return {}


def launcher(name: str, target: str) -> str:
    """Python code that does what the installed command would."""
    point = f"EntryPoint({name!r}, {target!r}, 'console_scripts')"
    return f"import sys; from importlib.metadata import EntryPoint; sys.argv[0] = {name!r}; sys.exit({point}.load()())"
