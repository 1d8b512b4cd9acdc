"""Which file declares a project's dependencies. Its own tool reads it, while the image is built."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from submit_trainer.text.decoding import decode
from submitter.errors import InputError
from submitter.job.findings import Finding, warning
from submitter.job.model import Job

Kind = Literal["requirements", "uv", "poetry", "project", "none"]
MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_PYTHONS = ("3.12", "3.11", "3.13")
_LARGEST_MANIFEST = 4 * 2**20
# What we do not install from, and how to get a file that we do.
_NOT_FOLLOWED = {
    "environment.yml": "List its packages in requirements.txt, or give a conda image as `base_image`.",
    "environment.yaml": "List its packages in requirements.txt, or give a conda image as `base_image`.",
    "conda.yml": "List its packages in requirements.txt, or give a conda image as `base_image`.",
    "conda.yaml": "List its packages in requirements.txt, or give a conda image as `base_image`.",
    "python_env.yaml": "List its packages in requirements.txt.",
    "Pipfile": "Run `pipenv requirements > requirements.txt`.",
    "Pipfile.lock": "Run `pipenv requirements > requirements.txt`.",
    "pdm.lock": "Run `pdm export -o requirements.txt`.",
    "pixi.toml": "List its packages in requirements.txt, or use a `dockerfile`.",
    "pylock.toml": "Export a requirements.txt from the tool that wrote it.",
    "apt.txt": "List its packages under `system_packages`.",
    "packages.txt": "List its packages under `system_packages`.",
}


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


def _of_project(folder: Path) -> Declared:
    pyproject = folder / "pyproject.toml"
    if (folder / "uv.lock").is_file():
        return Declared("uv", folder / "uv.lock")
    if (folder / "poetry.lock").is_file():
        return Declared("poetry", folder / "poetry.lock")
    if table(pyproject, "tool", "poetry", "dependencies"):
        return Declared("poetry", pyproject)
    if table(pyproject, "tool", "uv", "sources"):
        return Declared("uv", pyproject)
    if table(pyproject, "project"):
        return Declared("project", pyproject)
    is_setuptools = (folder / "setup.py").is_file() or (
        pyproject.is_file() and "[options]" in text_of(folder / "setup.cfg")
    )
    return (
        Declared("project", folder / ("setup.py" if (folder / "setup.py").is_file() else "setup.cfg"))
        if is_setuptools
        else Declared("none")
    )


def read(job: Job) -> Declared:
    named = Path(job.requirements) if job.requirements else None
    if named and named.name in ("uv.lock", "poetry.lock"):
        return Declared("uv" if named.name == "uv.lock" else "poetry", named)
    if named and named.name in MANIFESTS:
        return _of_project(named.parent)
    if named:
        return Declared("project" if named.suffix == ".toml" else "requirements", named)
    if not job.source:
        return Declared("none")
    listed = Path(job.source, "requirements.txt")
    return Declared("requirements", listed) if listed.is_file() else _of_project(Path(job.source))


def _allowed_pythons(job: Job) -> list[str]:
    """Of those that our images take, the default first. A range that we cannot read allows all."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    pyproject = Path(job.source or "", "pyproject.toml")
    poetrys = str(table(pyproject, "tool", "poetry", "dependencies").get("python", ""))
    poetrys = re.sub(r"^~? *(\d+\.\d+)[.\d*]*$", r"==\1.*", poetrys).replace("^", ">=")
    try:
        wanted = SpecifierSet(str(table(pyproject, "project").get("requires-python", poetrys)) if job.source else "")
    except InvalidSpecifier:
        return list(_PYTHONS)
    return [python for python in _PYTHONS if any(f"{python}.{patch}" in wanted for patch in range(30))]


def other_python(job: Job) -> str | None:
    """The version for the base image, if the project rules out the default one."""
    return next((python for python in _allowed_pythons(job)[:1] if python != _PYTHONS[0]), None)


def _declares_dependencies(declared: Declared) -> bool:
    if declared.kind != "project" or declared.file is None:
        return declared.kind != "none"
    texts = (text_of(declared.file.parent / name) for name in MANIFESTS)
    return any(re.search(r"install_requires|^dependencies *= *\[\s*[^\s\]]", text, re.MULTILINE) for text in texts)


def _passed_over(job: Job, source: Path, declared: Declared) -> Iterator[str]:
    for name, way in _NOT_FOLLOWED.items():
        is_said = job.system_packages if name.endswith(".txt") else job.requirements or job.base_image
        if (source / name).is_file() and not is_said and not (name == "Pipfile" and (source / "Pipfile.lock").exists()):
            yield f"{name} is not installed in the image. {way}"
    if job.requirements:  # the user has chosen
        return
    other = _of_project(source)
    installs_itself = declared.file and re.search(
        r"(?m)^(-e |--editable[ =])? *\./?(\[.*\])?\s*$", text_of(declared.file)
    )
    if declared.kind == "requirements" and other.file and _declares_dependencies(other) and not installs_itself:
        yield f"the image installs requirements.txt, and not {other.file.name}. Set `requirements` to choose."
    if declared.kind == "uv" and (source / "poetry.lock").is_file():
        yield "the image installs uv.lock, and not poetry.lock. Set `requirements` to choose."
    lists = sorted(
        [*source.glob("*requirements*.txt"), *source.glob("requirements*.in"), *source.glob("requirements/*.txt")]
    )
    if lists and not _declares_dependencies(declared):
        yield f"{lists[0].relative_to(source)} is not installed in the image. Name it as `requirements` to do so."
    pyproject = source / "pyproject.toml"
    tables = (
        ("project", "optional-dependencies"),
        ("dependency-groups",),
        ("tool", "poetry", "extras"),
        ("tool", "poetry", "group"),
    )
    optional = [
        name for keys in tables for name in table(pyproject, *keys) if not re.match("dev|test|doc|lint|typ", name)
    ]
    if optional and declared.kind != "requirements":
        yield (
            f"pyproject.toml's extras and groups ({', '.join(optional[:5])}) are not installed in the image. If the "
            "program needs one, export it to a requirements file, and name that as `requirements`."
        )
    scripts = (source / word for word in job.primary.command if word.endswith(".py") and "\n" not in word)
    for script in (script for script in scripts if re.search(r"(?m)^# /// script$", text_of(script))):
        yield (
            f"the dependencies inside {script.name} are not installed in the image. "
            f"Run `uv export --script {script.name} -o requirements.txt`."
        )


def _unusable(declared: Declared) -> str | None:
    file = declared.file
    if file is None:
        return None
    if file.name in _NOT_FOLLOWED or file.suffix in (".yml", ".yaml"):
        return f"we do not install from {file.name}. {_NOT_FOLLOWED.get(file.name, _NOT_FOLLOWED['conda.yml'])}"
    if declared.kind in ("uv", "poetry") and not (file.parent / "pyproject.toml").is_file():
        return f"{file.name} needs its pyproject.toml beside it."
    return None


def findings(job: Job) -> Iterator[Finding]:
    if job.dockerfile or not job.built_images():
        return
    declared = read(job)
    if problem := _unusable(declared):
        yield Finding(("requirements",), problem, fatal=bool(job.requirements))
    if declared.kind in ("uv", "poetry") and not job.base_image and not _allowed_pythons(job):
        yield warning(("source",), f"pyproject.toml rules out Python {', '.join(sorted(_PYTHONS))}, which images have.")
    for message in _passed_over(job, Path(job.source), declared) if job.source and os.path.isdir(job.source) else ():
        yield warning(("source",), message)


def checked_table(path: Path) -> dict[str, Any]:
    """For a build, which must not take a broken file for an empty one."""
    try:
        return tomllib.loads(text_of(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"cannot read the requirements in {path}: {error}") from error
