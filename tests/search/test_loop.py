"""The loop and its plans, on a scripted runner."""

import pytest

from submitter import SubmitError, clock
from submitter.search.runner import Blocked, Busy, Refused, Unconfirmed
from tests.search.scripted import Killed, Script, ScriptedRunner, Supervisor, after_rounds, kill, states, supervisor

pytestmark = pytest.mark.usefixtures("instant_waits")


def test_a_search_runs_its_count_within_its_parallelism_and_records_what_it_returns():
    job = supervisor(lambda trial, attempt, point: Script([point["x"]] * trial), max_trials=7, parallel_trials=3)
    run = job.run()
    assert (run.state, states(run), job.runner.most_at_once) == ("succeeded", ["succeeded"] * 7, 3)
    assert run.best.value == max(trial.parameters["x"] for trial in run.trials)
    assert job.recorded() == run


def test_a_single_run_needs_no_metric_and_fails_with_its_trial():
    assert Supervisor(ScriptedRunner(lambda *_: Script([]))).run().state == "succeeded"
    run = Supervisor(ScriptedRunner(lambda *_: Script([], "crashes"))).run()
    assert (run.state, run.reason) == ("failed", "crashes.")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (Script(end="crashes"), "crashes"),
        (Script([]), "never reported 'score'"),
        (Script(tag="loss"), "it reported 'loss'"),
        (Script([1, float("nan")]), "NaN"),
    ],
)
def test_failures_up_to_the_limit_fail_the_job_and_stop_the_rest(script, words):
    job = supervisor(lambda trial, *_: script if trial > 1 else Script(end="hangs"), max_trials=6, parallel_trials=2)
    run = job.run()
    assert (run.state, states(run)) == ("failed", ["stopped", "failed", "failed", "failed"])
    assert words in run.reason


def test_a_preempted_trial_starts_afresh_and_every_attempt_is_billed():
    def script(trial, attempt, point):
        return Script([9, 9], "is preempted") if trial == 2 or attempt == 1 else Script([1])

    retried, given_up = supervisor(script, max_trials=2, max_failed_trials=2).run().trials
    assert (retried.state, retried.attempt, retried.billed_seconds) == ("succeeded", 2, 60)
    assert retried.measurements == [(1, 1)]
    assert (given_up.state, given_up.attempt, given_up.billed_seconds) == ("failed", 4, 120)


def test_a_busy_runner_is_asked_again_later_for_the_same_attempt():
    free_at = clock.now() + 100
    job = supervisor(lambda *_: Script(refusal=Busy("no quota") if clock.now() < free_at else None), max_trials=2)
    run = job.run()
    assert (run.state, run.reason, job.runner.started) == ("succeeded", None, [(1, 1), (2, 1)])


def test_a_search_goes_on_after_a_start_that_was_unconfirmed_and_soon_over():
    job = supervisor(lambda *_: Script(), max_trials=3)
    start = job.runner.start

    def start_and_lose_the_reply(task):
        start(task)
        raise Unconfirmed("no answer")

    job.runner.start = start_and_lose_the_reply
    assert (states(job.run()), job.runner.started) == (["succeeded"] * 3, [(1, 1), (2, 1), (3, 1)])


def test_a_refusal_fails_the_job_at_once():
    run = supervisor(lambda *_: Script(refusal=Refused("no such machine")), parallel_trials=2).run()
    assert (run.state, run.reason, states(run)) == ("failed", "no such machine", ["failed"])


def test_cancel_stops_what_runs_and_keeps_what_finished():
    job = supervisor(lambda trial, *_: Script(end="hangs" if trial > 1 else "succeeds"), parallel_trials=2)
    job.runner.each_round = after_rounds(5, job.cancel)
    run = job.run()
    assert (run.state, states(run), run.best.id) == ("cancelled", ["succeeded", "stopped", "stopped"], 1)


@pytest.mark.parametrize(("outlives", "attempts"), [(True, [1, 1, 1]), (False, [1, 2, 1])])
def test_a_resume_adopts_what_still_runs_and_repeats_what_died(outlives, attempts):
    job = supervisor(lambda *_: Script([1, 2, 3]), outlives_supervisor=outlives, max_trials=3)
    job.runner.each_round = after_rounds(5, kill)
    with pytest.raises(Killed):
        job.run()
    before, run = job.recorded(), job.run()
    assert (states(before), states(run)) == (["succeeded", "running"], ["succeeded"] * 3)
    assert [trial.attempt for trial in run.trials] == attempts
    assert run.trials[1].parameters == before.trials[1].parameters


@pytest.mark.parametrize(
    ("goal", "measurement", "values", "best"),
    [
        ("maximize", "last", [4, 6, 5], 2),
        ("minimize", "last", [4, 6, 5], 1),
        ("maximize", "best", [9, 7, 5], 1),
        ("minimize", "best", [4, 3, 1], 3),
    ],
)
def test_the_goal_and_the_measurement_choose_each_value_and_the_best(goal, measurement, values, best):
    curves = {1: [5, 9, 4], 2: [3, 7, 6], 3: [1, 2, 5]}
    run = supervisor(lambda trial, *_: Script(curves[trial]), max_trials=3, goal=goal, measurement=measurement).run()
    assert ([trial.value for trial in run.trials], run.best.id) == (values, best)


@pytest.mark.parametrize("measurement", ["last", "best"])
@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_early_stopping_ends_the_weak_trial_whichever_way_is_better(goal, sign, measurement):
    def script(trial, *_):
        level = {1: 5, 2: 1, 3: 9}[trial]
        return Script([sign * level * step**0.5 for step in range(1, 21)])

    run = supervisor(script, max_trials=3, early_stopping=True, goal=goal, measurement=measurement).run()
    assert (states(run), run.best.id) == (["succeeded", "stopped", "succeeded"], 3)
    assert len(run.trials[1].measurements) < 10


@pytest.mark.parametrize("measurement", ["last", "best"])
def test_the_sampler_heads_for_the_lowest_value_when_minimizing(measurement):
    def script(trial, attempt, point):
        loss = (point["x"] - 7) ** 2
        return Script([loss, 50 - loss] if measurement == "best" else [50 - loss, loss])

    run = supervisor(script, max_trials=16, algorithm="bayesian", goal="minimize", measurement=measurement).run()
    assert run.best.parameters["x"] == pytest.approx(7, abs=0.2)
    assert sum(abs(trial.parameters["x"] - 7) < 1 for trial in run.trials[-6:]) >= 4


@pytest.mark.parametrize(
    ("end", "state"), [("succeeds", "succeeded"), ("crashes", "failed"), ("is preempted", "stopped")]
)
def test_what_a_trial_did_before_the_cancel_reached_it_stands(end, state):
    job = supervisor(lambda *_: Script([1], end), outlives_supervisor=True)
    job.runner.each_round = after_rounds(1, kill)
    with pytest.raises(Killed):
        job.run()
    job.cancel()
    run = job.run()
    assert (run.state, states(run), run.trials[0].value) == ("cancelled", [state], 1)


@pytest.mark.parametrize("fault", [Script(end="finds the disk full"), Script(refusal=Blocked("the disk is full"))])
def test_a_fault_lets_running_trials_finish_and_counts_against_none(fault):
    scripts = {1: Script([1] * 9), 2: fault}
    job = supervisor(lambda trial, *_: scripts.get(trial, Script()), parallel_trials=2, max_failed_trials=1)
    for _ in range(6):
        with pytest.raises(SubmitError, match="disk"):
            job.run()
        scripts[3] = fault
    assert states(job.recorded())[0] == "succeeded" and "failed" not in states(job.recorded())
    scripts.clear()
    assert states(job.run()) == ["succeeded"] * 4


def test_each_attempt_keeps_its_own_state_bill_and_reports():
    job = supervisor(
        lambda trial, attempt, _: Script([attempt], "is preempted" if attempt == 1 else "succeeds"), max_trials=1
    )
    (trial,) = job.run().trials
    assert [(attempt.state, attempt.billed_seconds) for attempt in trial.attempts] == [("preempted", 30), ("ended", 30)]
    assert [[report.value for report in job.record.reports(job.id, 1, n)] for n in (1, 2)] == [[1], [2]]
