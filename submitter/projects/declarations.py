"""Which file declares a project's dependencies. Its own tool reads it, while the image is built."""

import functools
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from submit_trainer.text.decoding import decode
from submitter.errors import InputError
from submitter.job.model import Job

Kind = Literal["requirements", "uv", "poetry", "project", "none"]
MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
LOCKS = ("uv.lock", "poetry.lock")
PYTHONS = ("3.12", "3.11", "3.13")
_LARGEST_MANIFEST = 4 * 2**20


@dataclass(frozen=True)
class Declared:
    kind: Kind
    file: Path | None = None


def text_of(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        with path.open("rb") as file:
            return decode(file.read(_LARGEST_MANIFEST)).replace("\r\n", "\n")
    except OSError:
        return ""


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> dict[str, Any]:
    """Cached by the text and not the path, so an edited file is parsed again. Callers must not change the result."""
    return tomllib.loads(text)


def checked_table(path: Path) -> dict[str, Any]:
    """A whole TOML file. It raises for a broken one, which a build must not take for an empty one."""
    try:
        return _parsed(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"cannot read the requirements in {path}: {error}") from error


def table(path: Path, *keys: str) -> dict[str, Any]:
    """One table of a TOML file. Empty if it is absent, or the file is broken."""
    try:
        found: Any = checked_table(path)
    except InputError:
        return {}
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def has_src_layout(folder: Path) -> bool:
    """Its packages are in src/, which is not itself one."""
    return is_project(folder) and (folder / "src").is_dir() and not (folder / "src/__init__.py").exists()


def of_project(folder: Path) -> Declared:
    pyproject = folder / "pyproject.toml"
    if (folder / "uv.lock").is_file():
        return Declared("uv", folder / "uv.lock")
    if (folder / "poetry.lock").is_file():
        return Declared("poetry", folder / "poetry.lock")
    if table(pyproject, "tool", "poetry").keys() & {"dependencies", "source"}:
        return Declared("poetry", pyproject)
    if table(pyproject, "tool", "uv").keys() & {"sources", "index", "override-dependencies", "constraint-dependencies"}:
        return Declared("uv", pyproject)
    if table(pyproject, "project"):
        return Declared("project", pyproject)
    if (folder / "setup.py").is_file():
        return Declared("project", folder / "setup.py")
    if pyproject.is_file() and "[options]" in text_of(folder / "setup.cfg"):
        return Declared("project", folder / "setup.cfg")
    return Declared("none")


def read(job: Job) -> Declared:
    named = Path(job.requirements) if job.requirements else None
    if named and named.name in LOCKS:
        return Declared("uv" if named.name == "uv.lock" else "poetry", named)
    if named and named.name in MANIFESTS:
        return of_project(named.parent)
    if named:
        return Declared("project" if named.suffix == ".toml" else "requirements", named)
    if not job.source:
        return Declared("none")
    listed = Path(job.source, "requirements.txt")
    return Declared("requirements", listed) if listed.is_file() else of_project(Path(job.source))


def allowed_pythons(job: Job) -> list[str]:
    """Of those that our images take, the default first. A range that we cannot read allows all."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    pyproject = Path(job.source or "", "pyproject.toml")
    poetry_range = str(table(pyproject, "tool", "poetry", "dependencies").get("python", ""))
    # In pip's spelling: 3.11 and ~3.11 are ==3.11.*, and ^3.11 is >=3.11.
    poetry_range = re.sub(r"^~? *(\d+\.\d+)[.\d*]*$", r"==\1.*", poetry_range).replace("^", ">=")
    declared_range = str(table(pyproject, "project").get("requires-python", poetry_range))
    try:
        wanted = SpecifierSet(declared_range if job.source else "")
    except InvalidSpecifier:
        return list(PYTHONS)
    return [python for python in PYTHONS if any(f"{python}.{patch}" in wanted for patch in range(30))]


def other_python(job: Job) -> str | None:
    """The version for the base image, if the project rules out the default one."""
    allowed = allowed_pythons(job)
    return allowed[0] if allowed and allowed[0] != PYTHONS[0] else None
