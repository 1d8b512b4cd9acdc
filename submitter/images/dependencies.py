"""What an image must install for a job: lists for pip, a lock file, and projects that are on this machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from submitter.job.model import Job
from submitter.projects import console_scripts, declarations
from submitter.projects.declarations import LOCKS, MANIFESTS, Declared, table, text_of
from submitter.projects.requirement_files import LocalProject, RequirementFiles

_FROM_GIT = re.compile(r"""git\+\w+://|git\+git@|\bgit *= *["']""")


@dataclass(frozen=True)
class Lock:
    tool: str
    folder: Path


@dataclass(frozen=True)
class Dependencies:
    files: dict[str, Path | bytes]  # the lists and all that they point at, by their place in the build's context
    projects: list[LocalProject]
    lock: Lock | None
    need_git: bool

    @property
    def need_a_stage(self) -> bool:
        """Whether a tool has to look at the code before they are known."""
        return bool(self.projects or self.lock)


def _names_its_own_command(source: Path, commands: list[list[str]]) -> bool:
    manifests = "".join(text_of(source / name) for name in MANIFESTS)
    words = {word for command in commands for text in command for word in text.split() if not word.startswith("python")}
    # As in `learn = "package:main"`, or in setup.py's `scripts=["bin/learn"]`.
    is_named = (re.search(rf"""{re.escape(word)}["']? *=|/{re.escape(word)}["']""", manifests) for word in words)
    return console_scripts.may_have_some(source) and any(is_named)


def _is_a_package(source: Path) -> bool:
    pyproject = source / "pyproject.toml"
    poetry, uv = table(pyproject, "tool", "poetry"), table(pyproject, "tool", "uv")
    if poetry.get("package-mode") is False or uv.get("package") is False:
        return False
    return bool(poetry or table(pyproject, "build-system") or console_scripts.may_have_some(source))


def _wants_installing(source: Path, declared: Declared, commands: list[list[str]]) -> bool:
    """Whether to install the source as a package. Beside a requirements file, only a command of its own needs that."""
    if not commands or not declarations.is_project(source):
        return False
    is_listed_apart = declared.kind in ("requirements", "none")
    return _names_its_own_command(source, commands) if is_listed_apart else _is_a_package(source)


def _add_project(requirements: RequirementFiles, file: Path) -> None:
    """A list that pyproject.toml spells out needs no build to be known."""
    project = declarations.checked_table(file).get("project", {}) if file.suffix == ".toml" else {}
    if project and "dependencies" not in project.get("dynamic", []):
        requirements.add_lines(project.get("dependencies", []), file)
    else:
        requirements.projects.append(LocalProject(file.parent))


def of(job: Job, commands: list[list[str]]) -> Dependencies:
    """`commands` are the user's own that will run in the image."""
    declared, requirements = declarations.read(job), RequirementFiles(job.source)
    source = Path(job.source) if job.source else None
    projects, lock = requirements.projects, None
    if declared.file and declared.kind == "requirements":
        requirements.add_file(declared.file)
    elif declared.file and declared.kind == "project":
        _add_project(requirements, declared.file)
    elif declared.file:
        lock = Lock(declared.kind, declared.file.parent)
    elif source:  # a broken pyproject.toml must not pass for one that lists nothing
        declarations.checked_table(source / "pyproject.toml")
    if source and _wants_installing(source, declared, commands) and all(each.folder != source for each in projects):
        projects.append(LocalProject(source, extras=None, is_needed=False))
    folders = [each.folder for each in (*projects, lock) if each]
    texts = [text.decode() for text in requirements.files.values() if isinstance(text, bytes)]
    texts += [text_of(folder / name) for folder in folders for name in (*MANIFESTS, *LOCKS)]
    return Dependencies(requirements.files, projects, lock, need_git=any(map(_FROM_GIT.search, texts)))
