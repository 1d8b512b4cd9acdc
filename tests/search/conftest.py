import time

import pytest

from submitter import clock


@pytest.fixture
def instant_waits(monkeypatch):
    moment = [time.time()]
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    monkeypatch.setattr(clock, "sleep", lambda seconds: moment.__setitem__(0, moment[0] + seconds))
