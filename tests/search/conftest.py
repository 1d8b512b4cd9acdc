import time

import pytest
import requests

from submitter import clock
from submitter.backends.vertex import steered
from submitter.history import bucket_record


@pytest.fixture
def instant_waits(monkeypatch):
    moment = [time.time()]
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    monkeypatch.setattr(clock, "sleep", lambda seconds: moment.__setitem__(0, moment[0] + seconds))


@pytest.fixture
def install_world(monkeypatch):
    """Call it with a world, which then is the clock and the network."""
    current = []
    monkeypatch.setattr(clock, "now", lambda: current[-1].now + current[-1].skew)
    monkeypatch.setattr(clock, "sleep", lambda seconds: current[-1].sleep(seconds))
    monkeypatch.setattr(requests.Session, "send", lambda session, request, **_: current[-1].send(request))
    monkeypatch.setattr(requests.Session, "merge_environment_settings", lambda *_: {})  # a third of the time
    monkeypatch.setattr(steered, "_CANCELS_AT_ONCE", 1)  # so that a history can be played again
    monkeypatch.setattr(bucket_record, "_READS_AT_ONCE", 1)
    monkeypatch.setattr("random.uniform", lambda low, high: low)  # the retries' jitter, likewise
    monkeypatch.setenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")  # it would ask from a thread

    def install(world):
        current[:] = [world]
        return world

    return install
