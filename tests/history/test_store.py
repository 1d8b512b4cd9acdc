"""The contract of a store, for each one that there is."""

import dataclasses
import math

import pytest

from submit_trainer.runtime.reports import Report
from submitter import InputError, Job, Run, SubmitError, Trial
from submitter.history.record import Record
from submitter.job.state import Attempt, Ending, Placement, Provenance
from tests.fakes.store import MemoryStore, in_the_bucket
from tests.helpers import search

# A new store is one more line here: what makes it from a home folder, and the fixtures that it needs.
HOME_STORES = {"Record": (Record, [])}
STORES = HOME_STORES | {"MemoryStore": (MemoryStore, []), "BucketRecord": (in_the_bucket, ["google"])}


def made(request, tmp_path):
    make, fixtures = STORES[request.param]
    for fixture in fixtures:
        request.getfixturevalue(fixture)
    return make(tmp_path / "home")


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    return made(request, tmp_path)


@pytest.fixture(params=HOME_STORES)
def home_store(request, tmp_path):
    return made(request, tmp_path)


def run_of(name, created=0.0, **keys):
    return Run(f"{name}-{created:g}", Job(name=name, **keys), "local", "running", created)


def test_a_run_comes_back_whole_and_as_a_copy(store):
    run = run_of("é", search=search(), timeout="90s", accelerator="T4", env={"A": "1"})
    run.provenance, run.earlier = Provenance("1", code="abc", inputs={"--data": None}), [({"x": 1}, 0.5)]
    attempts = [
        Attempt(1, "preempted", Placement.of(run.job), 0.5, 90, "jobs/7", 1, 2, 30, reason="gone"),
        Attempt(2, "stopping", ending=Ending("stopped", "weak")),
    ]
    point = {"whole": 2, "float": 2.0, "text": "2"}
    run.trials = [Trial(1, point, measurements=[(1, 1e308)], attempts=attempts, metrics={"loss": None}), Trial(2, {})]
    store.save(run, *run.trials)
    read = store.get(run.id)
    assert read == run and list(map(type, read.trials[0].parameters.values())) == [int, float, str]
    read.trials[0].attempts.clear()
    assert store.get(run.id) == run


def test_only_the_given_trials_are_written(store):
    run = run_of("a")
    run.trials = [Trial(1, {}), Trial(2, {})]
    store.save(run, *run.trials)
    store.save(run, dataclasses.replace(run.trials[1], state="failed"))
    assert [trial.state for trial in store.get(run.id).trials] == ["running", "failed"]


def test_reports_are_appended_to_the_latest_attempt(store):
    run, trial = run_of("a"), Trial(1, {})
    first, second = [Report("b", 2, 1.0, 5.0), Report("a", 1, math.inf)], [Report("b", 2, 1.0, 5.0)]
    for reports in (first, [], second):
        store.save(run, trial, reports={1: reports})
    trial.attempts.append(Attempt(2))
    store.save(run, trial, reports={1: second})
    assert [store.reports(run.id, 1, attempt) for attempt in (1, 2, 3)] == [first + second, second, []]


def test_runs_are_listed_newest_first(store):
    for name, created in (("a", 2), ("b", 3), ("a", 1)):
        store.save(run_of(name, created))
    assert [run.id for run in store.newest()] == ["b-3", "a-2", "a-1"]
    assert [[run.id for run in runs] for runs in (store.newest(1), store.named("a", 1))] == [["b-3"], ["a-2"]]
    with pytest.raises(SubmitError, match="no job c-1"):
        store.get("c-1")


def test_a_forgotten_run_is_gone_with_its_trials_and_others_stay(store):
    gone, kept = run_of("a"), run_of("b")
    store.save(gone, Trial(1, {}))
    store.save(kept)
    store.forget(gone.id)
    assert (store.look_for(gone.id), store.look_for(kept.id), store.newest()) == (None, kept, [kept])
    store.save(gone)
    assert store.get(gone.id).trials == []


def test_each_job_has_a_folder_of_its_own_in_the_home(store):
    assert store.folder("a").is_relative_to(store.home) and store.folder("a") != store.folder("b")


def test_a_lease_has_one_holder_at_a_time(store):
    assert not store.is_leased("a")
    lease = store.acquire("a")
    assert store.is_leased("a") and store.acquire("a") is None and not store.is_leased("b")
    lease.release()
    assert not store.is_leased("a")
    store.acquire("a").release()


def test_anyone_may_ask_for_a_cancel_and_it_stays(store):
    lease = store.acquire("a")
    store.request_cancel("a")
    lease.release()
    assert store.is_cancel_requested("a") and not store.is_cancel_requested("b")


def test_a_cancel_can_be_cleared_whether_or_not_there_is_one(store):
    store.request_cancel("a")
    store.clear_cancel("a")
    store.clear_cancel("b")
    assert not store.is_cancel_requested("a")


def test_a_home_store_knows_every_runs_resource_and_local_folder(home_store, tmp_path):
    inside, outside, remote = run_of("a"), run_of("b"), run_of("c")
    inside.output, outside.output = str(home_store.folder(inside.id) / "output"), str(tmp_path / "elsewhere")
    remote.output, remote.resource = "gs://bucket/c", "projects/1/locations/r/customJobs/77"
    for run in (inside, outside, remote):
        home_store.save(run)
    assert home_store.resources() == {"a-0": None, "b-0": None, "c-0": remote.resource}
    assert home_store.local_folders() == [home_store.home, tmp_path / "elsewhere"]


def test_a_home_store_finds_the_run_that_a_word_means(home_store):
    old, new, profile = run_of("a", 10), run_of("a", 21), run_of("a", 22)
    old.resource, profile.kind = "projects/1/locations/r/customJobs/77", "profile"
    for run in (old, new, profile):
        home_store.save(run)
    meanings = {"a-22": profile, "77": old, "customJobs/77": old, "a": new, "a-1": old, "7": None, "": None}
    assert {word: home_store.find(word) for word in meanings} == meanings
    with pytest.raises(InputError, match="any of: a-21, a-22"):
        home_store.find("a-2")
