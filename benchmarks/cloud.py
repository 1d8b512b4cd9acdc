"""The fake Vertex for benchmarks, on the real clock."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import SCRATCH
from tests.fakes.google import PROJECT, FakeGoogle

PLACE = {"project": PROJECT, "image": f"us-central1-docker.pkg.dev/{PROJECT}/submit/trainer:1"}


@contextlib.contextmanager
def fake_google() -> Iterator[FakeGoogle]:
    """With a home of its own, so that no job learns from another."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    with contextlib.closing(FakeGoogle(folder)) as google:
        google.add_bucket()
        os.environ |= {"SUBMIT_API_ENDPOINT": google.url, "SUBMIT_HOME": str(folder / "home")}
        yield google
