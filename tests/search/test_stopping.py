"""The stopping rule, on curves whose ends are known."""

import json
import math
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

from submitter import Job, Trial
from submitter.search.stopping import StoppingRule
from tests.helpers import ROOT, search


def reason(trial, trials, *, is_replaced=False, **tuning):
    return StoppingRule(Job(search=search(**tuning))).reason_to_stop(trial, trials, is_replaced=is_replaced)


def step_of_the_stop(point, values, done, **options):
    """None if it runs to its end."""
    trial = Trial(99, point)
    for step, value in enumerate(values[:-1], 1):
        trial.measurements.append((step, value))
        if reason(trial, [*done, trial], **options):
            return step
    return None


def finished(number, point, values, **more):
    return Trial(number, point, "succeeded", values[-1], list(enumerate(values, 1)), **more)


def test_a_longer_run_whose_schedule_stretches_is_judged_against_its_own_length():
    def curve(epochs, top):
        return [top * (1 - math.cos(math.pi * step / epochs)) / 2 for step in range(1, epochs + 1)]

    done = [finished(n, {"epochs": 10}, curve(10, 0.8 + n / 100)) for n in (1, 2, 3)]
    assert step_of_the_stop({"epochs": 30}, curve(30, 0.9), done) is None
    assert step_of_the_stop({"epochs": 30}, curve(30, 0.2), done) < 24


def test_a_short_first_run_does_not_stop_a_long_one_with_a_slower_rate():
    def curve(rounds, rate, top):
        return [top - 0.3 * (1 - rate) ** step for step in range(1, rounds + 1)]

    done = [finished(1, {"n": 52}, curve(52, 0.2, 0.78))]
    assert step_of_the_stop({"n": 193}, curve(193, 0.03, 0.79), done) is None


def test_under_measurement_best_a_trial_is_set_against_the_others_peaks():
    overfitting = [0.5, 0.8, 0.9, *[0.3] * 17]
    done, steady = [finished(1, {}, overfitting)], [0.4 + step / 1000 for step in range(20)]
    assert step_of_the_stop({}, steady, done) is None
    assert step_of_the_stop({}, steady, done, measurement="best") < 8


def test_it_is_bolder_where_a_new_trial_replaces_the_stopped_one_unless_start_up_is_dear():
    def stop(start_up, is_replaced):
        timing = {"started": 0, "ended": start_up + 50, "seconds_per_step": 1}
        done = [finished(n, {}, [n - 1 / step for step in range(1, 51)], **timing) for n in (5, 6, 7)]
        return step_of_the_stop({}, [1 - 1 / step for step in range(1, 51)], done, is_replaced=is_replaced)

    assert stop(0, is_replaced=True) < stop(0, is_replaced=False) == stop(50, is_replaced=True)


def test_the_benchmark_replays_whichever_sets_are_there(tmp_path):
    curves = [[(n * 37 % 61) + 10 / step for step in range(1, 21)] for n in range(60)]
    rows = [{"task": "t", "config": n, "lr": n / 60, "curve": curve} for n, curve in enumerate([*curves, [math.nan]])]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "taskset.parquet")
    line = [sys.executable, "-m", "benchmarks.curves", tmp_path, "--json", "--seeds=2"]
    figures = json.loads(subprocess.run(line, cwd=ROOT, capture_output=True, check=True).stdout)
    assert {name: list(rules) for name, rules in figures.items()} == {
        "taskset": ["none", "ours", "median", "asha", "hyperband"]
    }
    none, ours = figures["taskset"]["none"], figures["taskset"]["ours"]
    assert (none["steps_share"], none["best_stopped"], ours["best_stopped"]) == (1, 0, 0)
    assert ours["steps_share"] < 0.5 and ours["regret_equal_budget"] < none["regret_equal_budget"]


@pytest.mark.parametrize("sign", [1, -1])
def test_only_a_trial_that_is_behind_is_stopped_and_never_at_its_start_or_end(sign):
    def trial(number, level, steps, state="running"):
        return Trial(number, {}, state, measurements=[(step, sign * level * step) for step in range(1, steps + 1)])

    goal = "maximize" if sign > 0 else "minimize"
    done = [trial(number, number, 100, "succeeded") for number in (1, 2, 3)]
    stops = [
        bool(reason(trial(9, level, steps), done, goal=goal))
        for level, steps in ((0.5, 20), (4, 20), (0.5, 2), (0.5, 95))
    ]
    assert stops == [True, False, False, False]
    assert reason(trial(9, 0.5, 20), [], goal=goal) is None


def test_a_slow_starter_that_is_still_climbing_is_spared():
    best = [Trial(1, {}, "succeeded", measurements=[(10, 0.77), (20, 0.78), (100, 0.78)])]
    climbing, flat = (Trial(2, {}, measurements=[(5, 0.68), (10, then), (20, 0.76)]) for then in (0.72, 0.758))
    assert [bool(reason(trial, best)) for trial in (climbing, flat)] == [False, True]


def test_a_repeat_is_stopped_unless_it_may_go_further_than_its_twins():
    def trial(trees, reached, state="running", late=0.0):
        curve = [(step, 0.8 - 0.1 / step + late * (step > 50)) for step in range(10, reached + 1, 10)]
        return Trial(trees + reached, {"trees": trees}, state, measurements=curve)

    twins = [trial(100, 100, "succeeded"), trial(150, 150, "succeeded")]
    assert "repeating" in reason(trial(120, 30), twins)
    assert reason(trial(200, 30), twins) is None
    assert reason(trial(120, 20), twins) is None
    assert reason(trial(120, 30), twins[1:]) is None
    parted = [trial(100, 100, "succeeded", late=0.01), twins[1]]
    assert reason(trial(120, 30), parted) is None


def test_a_repeat_is_stopped_where_it_could_win_only_by_luck_or_its_twins_were_stopped():
    def trial(trees, reached, state="running", wobble=0.002):
        curve = [(step, 0.8 - 0.1 / step + wobble * (step % 20 == 0)) for step in range(10, reached + 1, 10)]
        return Trial(trees + reached, {"trees": trees}, state, curve[-1][1], curve)

    twins = [trial(110, 110, "succeeded"), trial(150, 150, "succeeded")]
    assert "repeating" in reason(trial(140, 30), twins)
    assert "repeating" in reason(trial(200, 30), twins)
    winner = Trial(1, {"trees": 100}, "succeeded", 0.81, [(10, 0.7), (15, 0.71), (30, 0.72), (100, 0.81)])
    stopped = [trial(200, 70, "stopped", wobble=0)] * 2
    assert reason(trial(190, 30, wobble=0), [winner, stopped[0]]) is None
    assert "repeating" in reason(trial(190, 30, wobble=0), [winner, *stopped])


def test_an_early_lead_that_is_fading_is_stopped_but_a_metric_that_gains_late_is_waited_for():
    def is_stopped(best, curve):
        return bool(reason(Trial(2, {}, measurements=curve), [Trial(1, {}, "succeeded", 0, best)]))

    assert is_stopped([(20, 0.76), (40, 0.775), (100, 0.785)], [(20, 0.782), (40, 0.774)])
    assert not is_stopped([(20, 0.5), (40, 0.5), (100, 0.9)], [(20, 0.5), (40, 0.5)])


def test_a_trial_whose_peak_leads_is_never_stopped():
    best = [Trial(1, {}, "succeeded", 0.785, [(20, 0.76), (40, 0.775), (100, 0.785)])]
    assert reason(Trial(2, {}, "running", 0.79, [(20, 0.79), (40, 0.77)]), best, measurement="best") is None
