"""The paths on this machine that a config names: what they are relative to, and whether anything is there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from submit_trainer.runtime import objects
from submitter.formats.nodes import Node
from submitter.job.arguments import flag_value, with_flag
from submitter.job.findings import Finding
from submitter.job.model import Job
from submitter.job.program import DATA_FLAG, TRAINERS_PATHS, Trainer


def made_absolute(job: Job, tree: Node, file: Path, *, only_inherited: bool) -> Job:
    """The job with absolute local paths, so that it means the same from any working directory.

    Each is relative to the file that it was written in, and one from a flag to the config itself.
    `only_inherited` leaves the config's own paths as typed, for a conversion.
    """

    def absolute(path: str | None, *key: str | int) -> str | None:
        written = tree.problem("", key)
        is_inherited = written.line is not None and written.source != tree.source
        if path is None or objects.is_in_cloud(path) or (only_inherited and not is_inherited):
            return path
        folder = (Path(written.source) if is_inherited else file).absolute().parent
        return os.path.normpath(folder / os.path.expanduser(path))

    keys = ("requirements", "dockerfile", "output", "source")
    changes: dict[str, Any] = {key: absolute(getattr(job, key), key) for key in keys}
    changes["inputs"] = {name: absolute(location, "inputs", name) for name, location in job.inputs.items()}
    for flag in TRAINERS_PATHS if isinstance(job.primary.program, Trainer) else (DATA_FLAG,):
        if (data := flag_value(job.args, flag)) and flag in job.primary.program.inputs:
            changes["args"] = with_flag(changes.get("args", job.args), flag, absolute(data, "args", 0) or data)
    if only_inherited:
        return job.model_copy(update=changes)
    for key in ("requirements", "dockerfile"):  # these may be named from the source folder too
        inside = job.source and getattr(job, key) and os.path.join(changes["source"], getattr(job, key))
        if inside and not os.path.exists(changes[key]) and os.path.exists(inside):
            changes[key] = inside
    if not job.source and (job.dockerfile or (job.command and job.primary.program.is_built)):
        changes["source"] = os.path.dirname(changes["dockerfile"]) if job.dockerfile else str(file.absolute().parent)
    return job.model_copy(update=changes)


def missing(job: Job) -> Iterator[Finding]:
    if job.source and not os.path.isdir(job.source):
        yield Finding(("source",), f"there is no folder {job.source}.")
    for key in ("requirements", "dockerfile"):
        if (path := getattr(job, key)) and not os.path.isfile(path):
            yield Finding((key,), f"there is no file {path}.")
    for flag, location in job.primary.program.inputs.items():
        if not objects.is_in_cloud(location) and not os.path.exists(location):
            yield Finding(("inputs", flag[2:]) if job.inputs else ("args",), f"there is nothing at {location}.")
    program = job.primary.program
    data, name = program.inputs.get(DATA_FLAG), program.pattern_within(DATA_FLAG)
    if program.is_trainer and name:
        if not data:
            yield Finding(("args",), f"{name} is not built in. Name its folder with {DATA_FLAG}.")
        elif os.path.isdir(data) and not (Path(data, name).exists() or any(Path(data).glob(name.strip("/") or "*"))):
            yield Finding(("args",), f"nothing in {data} matches --data-name={name}.")
