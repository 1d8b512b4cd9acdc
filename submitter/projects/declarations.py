"""Which file declares a project's dependencies. Its own tool reads it, while the image is built."""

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


def table(path: Path, *keys: str) -> dict[str, Any]:
    """One table of a TOML file, or an empty one."""
    try:
        found: Any = tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in MANIFESTS[:2])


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
    poetrys = str(table(pyproject, "tool", "poetry", "dependencies").get("python", ""))
    poetrys = re.sub(r"^~? *(\d+\.\d+)[.\d*]*$", r"==\1.*", poetrys).replace("^", ">=")
    try:
        wanted = SpecifierSet(str(table(pyproject, "project").get("requires-python", poetrys)) if job.source else "")
    except InvalidSpecifier:
        return list(PYTHONS)
    return [python for python in PYTHONS if any(f"{python}.{patch}" in wanted for patch in range(30))]


def other_python(job: Job) -> str | None:
    """The version for the base image, if the project rules out the default one."""
    return next((python for python in allowed_pythons(job)[:1] if python != PYTHONS[0]), None)


def checked_table(path: Path) -> dict[str, Any]:
    """For a build, which must not take a broken file for an empty one."""
    try:
        return tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"cannot read the requirements in {path}: {error}") from error
