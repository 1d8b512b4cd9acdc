"""What a packed job may spend, and what it is said to cost."""

import re

import pytest

from submitter import InputError, Job, api, clock
from submitter.job import engines
from submitter.job.engines import Lengths
from tests.fakes.google import PROJECT
from tests.fakes.machines import take_away
from tests.fakes.replies import stamp
from tests.helpers import IMAGE, search, until


@pytest.mark.slow
def test_the_budget_holds_across_a_restart_and_the_loop_ends_before_vertex_would(gated, google, speed_up):
    speed_up(6)  # so that the loop's last minute is long enough on a busy machine
    run = gated.submit({"max_trials": 9}, budget_usd=0.06, machine="n1-standard-4")
    gated.let_through(1)
    gated.await_starts(2)
    take_away(gated.machines, replace_after=0)
    job = gated.custom_job
    until(lambda: job.ended, 180)
    run = api.status(run)
    assert job.status["state"] == "JOB_STATE_SUCCEEDED" and job.ended < job.created + job.timeout
    assert (run.state, [trial.state for trial in run.trials]) == ("succeeded", ["succeeded", "stopped"])
    assert "budget of $0.06" in run.reason and run.spend_usd(clock.now()) <= 0.06
    assert "disableRetries" not in job.spec["scheduling"]


@pytest.mark.slow
def test_without_a_budget_the_timeout_leaves_a_job_that_resumes(gated, google, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("submitter.job.packing.needed_seconds", lambda job, trials: 900)
        gated.submit({"max_trials": 2})
    gated.let_through(1)
    until(lambda: gated.custom_job.ended, 180)
    run = api.status("demo")
    assert run.state == "interrupted" and "timeout" in run.reason
    gated.let_through("all")
    gated.assert_whole(api.wait(run), 2)


def test_a_budget_too_small_for_the_machines_is_refused_before_anything_is_made(packed, google):
    with pytest.raises(InputError, match=r"budget_usd is too small.*4 machine"):
        api.submit(api.load(packed(tuning={"parallel_trials": 4}, budget_usd=0.05)))
    assert not google.vertex.jobs


def test_a_budget_that_may_not_cover_one_trial_is_warned_of(cli, packed):
    assert "less than one's timeout" in cli("validate", "--config", packed(budget_usd=0.1, timeout="2h")).stdout
    assert "Warning" not in cli("validate", "--config", packed(budget_usd=1, timeout="2h")).stdout


def test_idle_machines_are_counted(packed, idle):
    run = api.submit(api.load(packed(tuning={"parallel_trials": 4, "trials_per_machine": 2})), wait=False)
    job = idle.vertex.only_job
    assert [pool["replicaCount"] for pool in job.spec["workerPoolSpecs"]] == ["1", "1"]
    job.status |= {"state": "JOB_STATE_RUNNING", "startTime": stamp(clock.now() + 210)}
    clock.sleep(3590)
    job.end("FAILED", "The replica workerpool0-0 exited with a non-zero status of 1.")
    clock.sleep(600)
    run = api.status(run)
    assert not run.trials and run.spend_usd(clock.now()) == pytest.approx(2 * run.hourly_usd)


def _costs(text):
    return {engine: float(usd) for engine, usd in re.findall(r"(managed|steered|packed) +\$([\d.]+)", text)}


def test_the_hint_and_the_prompt_compare_the_engines_once_a_trial_was_timed(cli):
    config = cli.config(search=search(max_trials=3), machine="n1-standard-8", accelerator="T4")
    dry_run = ("train", "--config", config, "--project", PROJECT, "--dry-run", "--set", "search.max_trials=40")
    assert not _costs(cli(*dry_run).stderr)
    for text in (cli("train", "--config", config).stderr, prompt := cli(*dry_run).stderr):
        costs = _costs(text)
        assert costs["packed"] < costs["managed"] / 2 and "--set search.engine=packed" in text
    assert re.search(r"managed .*\(chosen\)", prompt)
    assert "Cheapest" not in cli(*dry_run, "--set", "search.engine=packed").stderr


def test_long_uneven_trials_are_forecast_to_cost_more_packed():
    job, seconds = Job(image=IMAGE, search=search(max_trials=4, parallel_trials=4)), [600, 600, 600, 7200]
    packed, managed = (engines.forecast(job, each, Lengths(seconds, seconds, "")) for each in ("packed", "managed"))
    assert (packed.machine_seconds, managed.machine_seconds) == (4 * (7200 + 210), 9000 + 4 * 210)
    assert packed.idle_share == pytest.approx(1 - 9000 / (4 * 7200))


def test_distributed_trials_are_refused_with_a_pointer_to_steered(cli, packed):
    assert "search.engine: steered" in cli("validate", "--config", packed(workers=1), code=2).stderr
