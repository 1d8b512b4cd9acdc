"""Which of the user's files go into an image."""

import fnmatch
import itertools
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from submit_trainer.runtime.file_patterns import is_tooling
from submit_trainer.text.decoding import decode
from submitter.listener import Listener
from submitter.safe_text import some
from submitter.secret_files import is_secret

_JOB_ID = f"*-{'[0-9]' * 4}-{'[0-9a-f]' * 8}"
_CLUTTER = (
    ".git",
    ".hg",
    ".svn",
    "__pycache__",
    "*.pyc",
    ".*_cache",
    ".tox",
    ".ipynb_checkpoints",
    ".DS_Store",
    # What `fetch` and `report` write when given no name.
    f"{_JOB_ID}-trial-[0-9]*",
    f"{_JOB_ID}.html",
)
_HOLD_COPIES = ("build", "dist", "mlruns", "wandb")
LARGE_BYTES = 200 * 2**20


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _lines(path: Path) -> list[str]:
    return decode(path.read_bytes()).splitlines() if path.is_file() else []


def _git_rules(root: Path, folder: Path) -> list[str]:
    """As gcloud does: .gcloudignore where there is one, and otherwise each folder's .gitignore."""
    if not (root / ".gcloudignore").is_file():
        return _lines(folder / ".gitignore")
    rules = []
    for line in _lines(folder / ".gcloudignore"):
        rules += _lines(folder / line.removeprefix("#!include:").strip()) if line.startswith("#!include:") else [line]
    return rules


def _is_ignored(path: Path, specs: list[tuple[Path, Any]]) -> bool:
    for folder, spec in reversed(specs):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")).include
        if verdict is not None:
            return bool(verdict)
    return False


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not any(folder.iterdir())


def _code_in(path: Path) -> list[Path]:
    """The Python files near the top of something that is ignored. Tools keep copies of code in some folders."""
    if path.name.startswith(".") or path.name in _HOLD_COPIES or is_tooling(path):
        return []
    if not path.is_dir() or path.is_symlink():
        return [path] if path.suffix == ".py" else []
    near_the_top = itertools.chain(path.glob("*"), path.glob("*/*"))
    return sorted(file for file in itertools.islice(near_the_top, 2000) if file.suffix == ".py")


def select(root: Path, apart: Iterable[Path], listener: Listener) -> list[Path]:
    """Files, links and empty folders under the root. `apart` are inputs and outputs, which travel another way."""
    from docker.utils.build import PatternMatcher

    rules = [line.strip() for line in _lines(root / ".dockerignore") if line.strip() and not line.startswith("#")]
    docker_ignore: Any = PatternMatcher(rules)
    skipped = set(apart)
    has_exceptions = any(rule.startswith("!") for rule in rules)
    chosen: list[Path] = []
    withheld: list[str] = []
    ignored_code: list[str] = []

    def visit(folder: Path, specs: list[tuple[Path, Any]]) -> None:
        specs = [*specs, (folder, GitIgnoreSpec.from_lines(_git_rules(root, folder)))]
        for path in sorted(folder.iterdir()):
            name, is_folder = path.relative_to(root), path.is_dir() and not path.is_symlink()
            if _matches(path.name, _CLUTTER) or path in skipped:
                continue
            if _is_ignored(path, specs) and not (is_folder and _is_empty(path)):
                ignored_code.extend(str(file.relative_to(root)) for file in _code_in(path))
                continue
            if docker_ignore.matches(name.as_posix()) and not (is_folder and has_exceptions):
                continue
            if is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()):
                continue
            if is_secret(path, root):
                withheld.append(f"{name} (may hold a secret)")
            elif path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
                withheld.append(f"{name} (links outside the folder)")
            elif is_folder:
                before = len(chosen)
                visit(path, specs)
                if len(chosen) == before and not docker_ignore.matches(name.as_posix()):
                    chosen.append(path)  # a program may count on it to save into
            elif path.is_file() or path.is_symlink():
                chosen.append(path)

    visit(root, [])
    if withheld:
        listener.note(f"Left out of the image: {some(withheld, 10)}.")
    if unsaid := [name for name in ignored_code if not docker_ignore.matches(name)]:
        listener.note(
            f"Warning: an ignore file keeps code out of the image: {some(unsaid)}. "
            "If that is not meant, start its rule with a slash, as in /models/. If it is, list it in .dockerignore."
        )
    sizes: Counter[str] = Counter()
    for path in chosen:
        sizes[path.relative_to(root).parts[0]] += path.lstat().st_size
    if sizes.total() > LARGE_BYTES:
        biggest = ", ".join(f"{name} {size / 2**20:,.0f} MiB" for name, size in sizes.most_common(5))
        listener.note(
            f"Warning: the build context is {sizes.total() / 2**20:,.0f} MiB. Biggest: {biggest}. "
            "List what the image does not need in .dockerignore, and pass data through `inputs`."
        )
    return chosen
