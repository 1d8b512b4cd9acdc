"""Adds our loop to the image of a packed job. No other image carries it."""

from pathlib import Path

from submitter.images.user_layers import Files
from submitter.job.model import Job

SETUP_FILES = ("install-loop.sh", "loop.txt")
INSTALL = "sh /opt/submit/setup/install-loop.sh"
_NOT_NEEDED = ("advice", "bundled", "cli", "images", "projects")


def is_wanted(job: Job) -> bool:
    return job.packed and job.may_use_vertex


def code() -> Files:
    package = Path(__file__).parents[1]
    names = (path.relative_to(package) for path in package.rglob("*.py"))
    needed = (name for name in names if name.parts[0] not in _NOT_NEEDED)
    return {f"loop/submitter/{name.as_posix()}": (package / name).read_bytes() for name in needed}


def code_steps(context: str = ".") -> list[str]:
    compiling = '["/opt/submit-wrapper/bin/python", "-I", "-m", "compileall", "-q", "/opt/submit/loop"]'
    return [f"COPY {context}/loop /opt/submit/loop", f"RUN {compiling}"]


def steps() -> str:
    """For our own Dockerfile. They come before the user's, so that an edit does not repeat them."""
    setup = " ".join(f"containers/{name}" for name in SETUP_FILES)
    return "".join(f"{step}\n" for step in (f"COPY {setup} /opt/submit/setup/", f"RUN {INSTALL}", *code_steps()))
