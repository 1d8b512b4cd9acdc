"""Reads a job's Python program, to tell what its image will lack: the program itself, or what it imports."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from submitter import paths
from submitter.job.fields import suggestion
from submitter.job.model import Job
from submitter.projects.declarations import text_of

_MOST_FILES = 50
_LONGEST_FILE = 256 * 1024  # a longer one is slow to parse, and was not written by hand
# Modules whose name is no word of their package's.
_PACKAGE_OF = {
    "PIL": "pillow", "cv2": "opencv-python-headless", "dateutil": "python-dateutil", "pynvml": "nvidia-ml-py",
    "skimage": "scikit-image", "sklearn": "scikit-learn", "yaml": "pyyaml",
}  # fmt: skip
_IN_EVERY_IMAGE = {"submit_trainer", "pip", "setuptools", "pkg_resources"}


def _file_of(module: str, folders: list[Path]) -> Path | None:
    stem = module.replace(".", "/")
    candidates = (folder / f"{stem}{end}" for folder in folders for end in (".py", "/__main__.py", "/__init__.py"))
    return next((path for path in candidates if path.is_file()), None)


def _entry_point(job: Job, source: Path) -> Path | None:
    words = [*job.primary.command, *job.primary.args]
    for before, word in zip(["", *words], words, strict=False):
        if (
            before == "-m"
            and re.fullmatch(r"\w[\w.]{,200}", word)
            and (own := _file_of(word, [source, source / "src"]))
        ):
            return own
        if re.fullmatch(r"[^\s=]{,200}\.py", word) and (source / word).is_file():
            return source / word
    return None


def missing_script(job: Job) -> str | None:
    """What is wrong, if the command is `python FILE` or `python -m MODULE` and the source folder lacks that."""
    source, words = Path(job.source or ""), [*job.primary.command, *job.primary.args]
    found = re.match(r"python[\d.]* (?:-u )?(?:-m (?P<module>\w[\w.]*)|(?P<file>\w[-\w./]*\.py))( |$)", " ".join(words))
    if found is None or len(found[0]) > 200:
        return None
    if file := found["file"]:
        if (source / file).exists():
            return None
        if (source.parent / file).exists():
            return f"{file} is not in {source}, but in the folder above it. Set `source` to that."
        return f"{file} is not in {source}.{suggestion(file, [path.name for path in source.glob('*.py')])}"
    module, folders = found["module"], [source, source / "src"]
    is_the_projects = any((folder / module.partition(".")[0]).is_dir() for folder in folders)
    return f"{source} has no module {module}." if is_the_projects and not _file_of(module, folders) else None


def _imported_by(file: Path) -> Iterator[str]:
    """At its top level. An import in a function or under a condition may never be needed."""
    code = text_of(file)
    try:
        with warnings.catch_warnings(action="ignore"):  # the program's own Python will give those
            statements = ast.parse(code).body if len(code) <= _LONGEST_FILE else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module


def _is_installed(module: str, packages: list[str]) -> bool:
    wanted = _PACKAGE_OF.get(module, module).lower().replace("_", "-").replace("grpc", "grpcio")
    return any(f"-{wanted}-" in f"-{package}-" or package == f"{wanted}-cuda12x" for package in packages)


def missing_packages(job: Job) -> list[str]:
    """For the primary's program, and for the modules of the source folder that it imports."""
    source = Path(job.source or "")
    entry = _entry_point(job, source)
    pins = text_of(paths.bundled("containers") / f"{job.primary.image}.txt")
    if entry is None or not pins:
        return []
    packages = re.findall(r"^[\w.-]+(?===)", pins.lower().replace("_", "-"), re.MULTILINE)
    folders, files, missing = [entry.parent, source, source / "src"], [entry], set()
    for file in files:  # which grows as the project's own modules are found
        for module in _imported_by(file):
            top = module.partition(".")[0]
            if top in sys.stdlib_module_names or top in _IN_EVERY_IMAGE or _is_installed(top, packages):
                continue
            if own := _file_of(module, folders):
                if own not in files and len(files) < _MOST_FILES:
                    files.append(own)
            elif not any((folder / top).is_dir() for folder in folders):
                missing.add(_PACKAGE_OF.get(top, top))
    return sorted(missing)
