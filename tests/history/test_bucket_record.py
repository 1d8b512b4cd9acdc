"""What a store in a bucket must withstand, beyond the contract: rivals, lost replies and long histories."""

import random
import threading

import pytest
from google.api_core.exceptions import PreconditionFailed, TooManyRequests

from submit_trainer.runtime.reports import Report
from submitter import Job, Run, SubmitError, Trial, clock
from submitter.errors import Overtaken
from submitter.history import bucket_lease
from tests.fakes.google import BUCKET
from tests.fakes.store import in_the_bucket

RECORD = f"gs://{BUCKET}/jobs/a/record"


@pytest.fixture
def run():
    return Run("a", Job(), "vertex", "running", 0)


def test_the_fake_enforces_preconditions_and_the_rate(google, stepped_clock):
    blob = google.blob(f"{RECORD}/x")
    blob.upload_from_string("1", if_generation_match=0)
    for stale in (0, blob.generation - 1):
        with pytest.raises(PreconditionFailed):
            blob.upload_from_string("2", if_generation_match=stale)
    with pytest.raises(TooManyRequests):
        blob.upload_from_string("2", if_generation_match=blob.generation, retry=None)
    clock.sleep(1)
    blob.upload_from_string("2", if_generation_match=blob.generation)
    with pytest.raises(PreconditionFailed):
        blob.delete(if_generation_match=1)


def test_a_long_history_by_several_writers_is_read_whole_in_four_requests(google, tmp_path, run):
    dice, values, follower = random.Random(1), {}, in_the_bucket(tmp_path)
    for change in range(300):
        if change % 70 == 0:
            writer = in_the_bucket(tmp_path)
        number = dice.randint(1, 90)
        values[number] = change
        writer.save(run, Trial(number, {}, value=change))
        if dice.random() < 0.1:
            assert {trial.id: trial.value for trial in follower.get("a").trials} == values
    google.requests.clear()
    assert {trial.id: trial.value for trial in in_the_bucket(tmp_path).get("a").trials} == values
    assert google.count("GET", "/o") == 4 and not google.storage_rules.too_fast


def test_a_holder_that_comes_back_after_its_lease_was_taken_writes_nothing(google, tmp_path, run, monkeypatch):
    monkeypatch.setattr(bucket_lease.BucketLease, "_keep_renewing", lambda self: None)  # as if it were suspended
    old, new = in_the_bucket(tmp_path), in_the_bucket(tmp_path)
    old_lease = old.acquire("a")
    old.save(run)
    clock.sleep(bucket_lease.SECONDS + 1)
    assert new.acquire("a")
    old.get("a")
    for _ in range(2):
        with pytest.raises(Overtaken):
            old.save(run, Trial(1, {}))
    old_lease.release()
    assert new.is_leased("a") and new.get("a").trials == []


def test_of_those_who_ask_at_once_one_gets_the_lease_and_keeps_it(google, tmp_path, speed_up):
    speed_up(15)
    stores, leases = [in_the_bucket(tmp_path) for _ in range(6)], []
    threads = [threading.Thread(target=lambda s=store: leases.append(s.acquire("a"))) for store in stores]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    (lease,) = filter(None, leases)
    clock.sleep(bucket_lease.SECONDS + 5)
    assert not any(store.acquire("a") for store in stores)
    in_the_bucket(tmp_path).take_over("a", lease.descriptors).release()
    lease.release()


def test_a_lease_from_a_clock_that_is_far_ahead_still_runs_out(google, tmp_path):
    google.blob(f"{RECORD}/lease").upload_from_string('{"holder": 1, "until": 9e9}')
    store = in_the_bucket(tmp_path)
    assert store.acquire("a") is None
    clock.sleep(bucket_lease.SECONDS + 1)
    store.acquire("a").release()


def test_a_write_whose_reply_is_lost_counts_once(google, tmp_path, run):
    google.fail("POST", "^/upload", None, after=True)
    lease = in_the_bucket(tmp_path).acquire("a")
    store, trial, reports = in_the_bucket(tmp_path, attempts=1), Trial(1, {}), [Report("a", 1, 1.0)]
    for second_try in ({"reports": {1: reports}}, {}):
        google.fail("POST", "^/upload", None, after=True)
        with pytest.raises(SubmitError):
            store.save(run, trial, reports={1: reports})
        store.save(run, trial if second_try else Trial(2, {}), **second_try)
    reader = in_the_bucket(tmp_path)
    assert reader.reports("a", 1, 1) == 2 * reports and [trial.id for trial in reader.get("a").trials] == [1, 2]
    lease.release()


@pytest.mark.parametrize("content", [b"", b"\x1f\x8b\x08 cut", b"{}"])
def test_a_damaged_entry_is_named(google, tmp_path, content):
    google.blob(f"{RECORD}/journal/999999998.json.gz").upload_from_string(content)
    with pytest.raises(SubmitError, match=r"999999998\.json\.gz is no entry"):
        in_the_bucket(tmp_path).get("a")


def test_a_lease_that_was_just_written_is_released_within_the_rate(google, stepped_clock, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_lease.BucketLease, "_keep_renewing", lambda self: None)
    store = in_the_bucket(tmp_path)
    store.acquire("a").release()
    assert not store.is_leased("a") and not google.storage_rules.too_fast
