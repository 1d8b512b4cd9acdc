"""Has uv or Poetry turn a lock file into requirement lines."""

import os
import subprocess
import sys
from pathlib import Path

_LIST = Path("/tmp/requirements.txt")  # not the tools' output, which has their messages too


def run(tool: str, *words: str, folder: Path) -> "subprocess.CompletedProcess[str]":
    """With pip's index and certificates, which a base image may have set and these tools do not read."""
    variables = {"UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "1", "POETRY_VIRTUALENVS_CREATE": "false"}
    variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = variables["PDM_BUILD_SCM_VERSION"] = "0"  # .git is left out
    for pips, theirs in (
        ("PIP_CERT", "SSL_CERT_FILE"),
        ("PIP_CERT", "REQUESTS_CA_BUNDLE"),
        ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"),
    ):
        variables |= {theirs: os.environ[pips]} if os.environ.get(pips) else {}
    line = [str(Path(sys.executable).with_name(tool)), *words]
    return subprocess.run(line, cwd=folder, env=variables | dict(os.environ), capture_output=True, text=True)


def _from_uv(folder: Path) -> "subprocess.CompletedProcess[str]":
    is_locked = (folder / "uv.lock").exists()
    if is_locked and "needs to be updated" in run("uv", "lock", "--check", "--offline", folder=folder).stderr:
        print("Warning: uv.lock may be older than pyproject.toml. It is installed as it is; `uv lock` renews it.")
    options = ["--no-dev", "--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links"]
    return run("uv", "export", f"--output-file={_LIST}", *options, *(["--frozen"] if is_locked else []), folder=folder)


def _from_poetry(folder: Path) -> "subprocess.CompletedProcess[str]":
    export_words = ("export", "--no-interaction", f"--output={_LIST}")
    exported = run("poetry", *export_words, folder=folder)
    if exported.returncode and "poetry lock" in exported.stderr:
        print("Warning: poetry.lock is older than pyproject.toml. The image keeps the versions in it that still fit.")
        locked = run("poetry", "lock", "--no-interaction", folder=folder)
        return locked if locked.returncode else run("poetry", *export_words, folder=folder)
    return exported


def export(tool: str, folder: Path) -> str:
    done = _from_uv(folder) if tool == "uv" else _from_poetry(folder)
    if done.returncode:
        sys.exit(f"Error: {tool} cannot export the project's dependencies:\n{done.stderr}{done.stdout}")
    return _LIST.read_text()
