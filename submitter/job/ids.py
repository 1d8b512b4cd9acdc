"""A run's id: readable, and valid as a label's value and a folder's name."""

import hashlib
import re
import secrets
import time


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:32].strip("-") or "job"


def slug_in(run_id: str) -> str:
    return re.sub(r"-(\d{4}|run)-[0-9a-f]{8}$", "", run_id)


def is_whole(text: str) -> bool:
    """Whether it has the form of an id that we make."""
    return bool(re.fullmatch(r"[-a-z0-9]{1,32}-(\d{4}|run)-[0-9a-f]{8}", text))


def new_id(name: str) -> str:
    return f"{slug(name)}-{time.strftime('%m%d')}-{secrets.token_hex(4)}"


def derived_id(name: str, vertex_job: str) -> str:
    """For a run that began as a Vertex job, given that job's name or number. Every machine works out the same."""
    return f"{slug(name)}-run-{hashlib.sha256(vertex_job.rpartition('/')[2].encode()).hexdigest()[:8]}"
