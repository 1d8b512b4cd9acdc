"""What ends a search besides its count, on a scripted runner. A report takes a second."""

import pytest

from submitter import clock
from tests.search.scripted import Killed, Script, after_rounds, kill, states, supervisor

pytestmark = pytest.mark.usefixtures("instant_waits")


def rising(level, steps):
    return Script([level * (1 - 1 / (step + 1)) for step in range(1, steps + 1)])


def test_time_ends_a_search_and_nothing_starts_that_cannot_finish():
    run = supervisor(lambda *_: rising(1, 9), max_trials=None, max_time=45).run()
    assert (run.state, states(run), run.search_seconds) == ("succeeded", ["succeeded"] * 4, 40)
    assert "search.max_time" in run.reason


def test_near_the_end_a_short_trial_is_chosen_over_a_long_one():
    space = {"x": {"type": "double", "min": 0, "max": 1}, "epochs": {"type": "discrete", "values": [4, 40]}}
    for seed in range(5):
        job = supervisor(
            lambda *task: rising(1, task[2]["epochs"]), max_trials=None, max_time=120, parameters=space, seed=seed
        )
        run = job.run()
        assert set(states(run)) == {"succeeded"} and 90 < run.search_seconds <= 120


def test_a_trial_that_outlasts_the_time_is_stopped():
    run = supervisor(lambda trial, *_: Script(end="hangs" if trial > 1 else "succeeds"), max_time=20).run()
    assert (run.state, states(run), run.best.id) == ("succeeded", ["succeeded", "stopped"], 1)
    assert run.search_seconds <= 22
    run = supervisor(lambda *_: Script(end="hangs"), max_time=20).run()
    assert run.state == "failed" and "no trial has finished" in run.reason and "max_time" in run.reason


def test_time_spent_interrupted_or_asleep_does_not_count():
    job = supervisor(lambda *_: rising(1, 9), max_trials=None, max_time=200)
    job.runner.each_round = after_rounds(24, kill)
    with pytest.raises(Killed):
        job.run()
    assert 22 <= job.recorded().search_seconds <= 25
    clock.sleep(86_400)
    job.runner.each_round = after_rounds(5, lambda: clock.sleep(86_400))
    assert 12 <= states(job.run()).count("succeeded") <= 14


def test_what_stopping_saves_goes_into_more_trials():
    def trials(**more):
        return len(
            supervisor(lambda *task: rising(task[2]["x"], 30), max_trials=None, max_time=300, **more).run().trials
        )

    assert trials(early_stopping=True) > 3 * trials()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_target_ends_the_other_trials(sign):
    def script(trial, *_):
        return Script([sign * 9], "hangs") if trial == 1 else Script([sign * trial])

    goal = "maximize" if sign > 0 else "minimize"
    run = supervisor(script, max_trials=20, parallel_trials=2, target=sign * 4, goal=goal).run()
    assert (run.state, states(run), run.best.id) == ("succeeded", ["stopped", *["succeeded"] * 3], 4)
    assert "target" in run.reason


def test_patience_counts_from_the_last_gain_and_a_tie_is_none():
    values = [1, 0, 0, 2, 2, 1, 0, 9]
    run = supervisor(lambda trial, *_: Script([values[trial - 1]]), max_trials=8, patience=3).run()
    assert (run.state, len(run.trials), run.best.id) == ("succeeded", 7, 4) and "patience" in run.reason


def test_with_no_count_a_broken_program_fails_the_job_but_some_bad_points_do_not():
    run = supervisor(lambda *_: Script(end="crashes"), max_trials=None, max_time="1h").run()
    assert (run.state, len(run.trials)) == ("failed", 10)
    run = supervisor(
        lambda trial, *_: Script(end="succeeds" if trial % 3 else "crashes"), max_trials=None, max_time=120
    ).run()
    assert run.state == "succeeded" and states(run).count("failed") > 10


@pytest.mark.parametrize("algorithm", ["bayesian", "random", "grid"])
def test_with_no_count_it_ends_when_every_point_has_been_tried(algorithm):
    space = {"a": {"type": "integer", "min": 1, "max": 3}, "b": {"type": "switch"}}
    run = supervisor(lambda *_: Script(), max_trials=None, max_time="1h", parameters=space, algorithm=algorithm).run()
    assert (run.state, len(run.trials), len({str(trial.parameters) for trial in run.trials})) == ("succeeded", 6, 6)
