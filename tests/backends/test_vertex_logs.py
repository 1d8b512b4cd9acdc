import random
from collections import Counter

import pytest

from submitter import Job, api, clock
from submitter.google import logs
from submitter.google.clients import Google
from tests.fakes.google import PROJECT, Fault
from tests.helpers import IMAGE


@pytest.fixture
def job(google, stepped_clock):
    google.vertex.runs_jobs = False
    api.submit(Job(image=IMAGE, project=PROJECT))
    return google.vertex.only_job


@pytest.mark.slow
def test_100_000_lines_under_faults_come_once_each_in_bounded_memory(google, job):
    dice, start, count = random.Random(1), clock.now(), 100_000
    for number in range(count):  # 25 a second, in bursts that share a timestamp
        google.logging.add(job.number, str(number), at=start + number // 5 / 5, late=60 * (dice.random() < 0.02))
    end = start + count / 25
    google.chaos = lambda *_: Fault(dice.choice([429, 500, 503, None])) if dice.random() < 0.1 else None
    google.logging.page_limit = lambda: dice.choice([0, 300, 1000, 1000, 1000])
    follower, seen, remembered = logs.Follower(Google(PROJECT, "us-central1"), start, print), Counter(), 0

    def look():
        nonlocal remembered
        remembered = max(remembered, sum(map(len, follower._seen.values())))
        return logs.Sources({job.number: 1}, end if clock.now() > end else None)

    seen.update(line.text for line in follower.lines(look, follow=True))
    assert seen == Counter(map(str, range(count)))
    assert remembered < 10_000
    reads = google.logging.reads
    assert all(later - first > 60 for first, later in zip(reads, reads[40:], strict=False))


@pytest.mark.parametrize("state", ["SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED"])
def test_following_drains_late_lines_and_ends_on_every_final_state(google, job, state):
    google.logging.add(job.number, "first")
    lines = api.logs("job")
    assert next(lines).text == "first"
    google.logging.add(job.number, "late", at=clock.now() - 1, late=60)
    job.end(state)
    assert [line.text for line in lines] == ["late"]


def test_an_old_jobs_lines_are_read_and_made_safe(google, job):
    texts = {
        "\x1b[31mred\x1b[0m \x1b]0;title\x07and\x07 plain": "red and plain",
        '{"message": "structured", "severity": "ERROR"}': "structured",
        '{"loss": 1}': '{"loss": 1}',
        "2026-01-01T00:00:00.1Z stdout F raw": "raw",
    }
    for number, text in enumerate(texts):
        google.logging.add(job.number, text, at=clock.now() + number, severity="ERROR")
    job.end("SUCCEEDED")
    clock.sleep(3 * 86_400)
    assert [line.text for line in api.logs("job")] == list(texts.values())
    assert len(google.logging.reads) == 1
