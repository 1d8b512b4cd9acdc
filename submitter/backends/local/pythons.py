"""Which Python a local trial gets, and the project's own commands. Nothing is installed into any environment."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from submitter.job.model import Job
from submitter.projects import console_scripts, declarations

_POETRY_SECONDS = 20
_SCRIPTS = "scripts"  # in the job's folder


def _usual_path() -> str:
    """The active Python environment comes first. With none, ours does, unless it is a tool's private one."""
    path, own = os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)
    active = "VIRTUAL_ENV" in os.environ or "CONDA_PREFIX" in os.environ
    private = any(Path(sys.prefix, name).exists() for name in ("pipx_metadata.json", "uv-receipt.toml"))
    return os.pathsep.join([path, own] if active or private else [own, path])


def _poetrys_environment(source: Path) -> Path | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        asking = ["poetry", "env", "info", "--path"]
        done = subprocess.run(
            asking, cwd=source, env=variables, capture_output=True, timeout=_POETRY_SECONDS, check=True
        )
        return Path(os.fsdecode(done.stdout).strip())
    return None


def _projects_environment(job: Job, source: Path, kind: declarations.Kind) -> Path | None:
    """The one that uv or Poetry keeps for the project, unless the user has chosen another."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    is_chosen = active and os.path.realpath(active) != os.path.realpath(sys.prefix)
    if is_chosen and os.environ.get("CONDA_DEFAULT_ENV") != "base":
        return None
    found = source / ".venv" if kind in ("uv", "poetry") else None
    if kind == "poetry" and not (source / ".venv").is_dir():
        found = _poetrys_environment(source)
    if found is None or not (found / "bin/python").exists():
        return None
    needs_hypertune = job.metric and job.metric not in job.metrics
    return None if needs_hypertune and not any(found.glob("lib/*/site-packages/hypertune")) else found


def _write_scripts(job: Job, source: Path, folder: Path, search_path: str) -> None:
    """A small launcher for each of the project's commands that the job names and this machine lacks."""
    commands = [pool.command for pool in job.replica_pools() if pool.command]
    words = {word for command in commands for text in command for word in text.split()}
    is_missing = any(not shutil.which(command[0], path=search_path) for command in commands)
    is_bare_name = any("/" not in command[0] for command in commands)
    scripts = console_scripts.declared(source)
    if not scripts and is_missing and is_bare_name:
        scripts = console_scripts.built(source)
    for name in words.intersection(scripts):
        if "/" not in name:
            folder.mkdir(parents=True, exist_ok=True)
            code = shlex.quote(console_scripts.launcher(name, scripts[name]))
            (folder / name).write_text(f'#!/bin/sh\nexec "$(command -v python || echo python3)" -c {code} "$@"\n')
            (folder / name).chmod(0o755)


def variables(job: Job, job_folder: Path, note: Callable[[str], None]) -> dict[str, str]:
    """PATH, and what else points a trial at its Python. It may ask Poetry, which is slow, and it writes launchers."""
    found = {"PATH": _usual_path()}
    if not job.source or not any(pool.command for pool in job.replica_pools()):
        return found
    source, declared, scripts = Path(job.source), declarations.read(job), job_folder / _SCRIPTS
    if own := _projects_environment(job, source, declared.kind):
        note(f"Using the project's own environment, {own}.")
        found = {"PATH": os.pathsep.join([str(own / "bin"), found["PATH"]]), "VIRTUAL_ENV": str(own)}
    elif declared.kind in ("uv", "poetry") and declared.file and job.primary.command[:1] != [declared.kind]:
        command = "uv sync" if declared.kind == "uv" else "poetry install"
        note(
            f"The local backend installs nothing, so its packages may differ from {declared.file.name}'s. Run "
            f"`{command}` first, or use --backend docker."
        )
    if declared.kind == "uv":  # or `uv run` would point the environment at a trial's copy of the folder
        found["UV_PROJECT"] = str(source)
    if not scripts.is_dir():
        _write_scripts(job, source, scripts, found["PATH"])
    return found | ({"PATH": os.pathsep.join([found["PATH"], str(scripts)])} if scripts.is_dir() else {})
