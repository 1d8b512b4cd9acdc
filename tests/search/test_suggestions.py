import math
import statistics

import pytest
from hypothesis import given, settings

from submitter import Trial
from submitter.job.space import Search, active
from submitter.search import sampler, stopping
from submitter.search.suggestions import Suggestions
from tests.formats.test_properties import parameters

BOWL = {
    "rate": {"type": "double", "min": 1e-5, "max": 1, "scale": "log"},
    "depth": {"type": "integer", "min": 1, "max": 20},
    "kind": {"type": "categorical", "values": ["a", "b", "c"]},
}


def bowl(point):
    return -((math.log10(point["rate"]) + 2) ** 2) - ((point["depth"] - 14) / 4) ** 2 - (point["kind"] != "b")


def results(trials, seed, earlier=(), space=BOWL, score=bowl, **more):
    suggestions = Suggestions(Search(metric="m", max_trials=trials, seed=seed, parameters=space, **more), earlier)
    found = []
    for number in range(1, trials + 1):
        point = suggestions.ask(number)
        found.append((point, score(point)))
        suggestions.tell(number, found[-1][1])
    return found


def median_best(runs):
    return statistics.median(max(score for _, score in run) for run in runs)


def test_it_beats_random_search_and_a_warm_start_beats_a_cold_one():
    cold = [results(20, seed) for seed in range(5)]
    assert median_best(cold) > median_best(results(20, seed, algorithm="random") for seed in range(5)) / 5
    moved = BOWL | {
        "depth": {"type": "discrete", "values": [2, 8, 13, 30]},
        "new": {"type": "double", "min": 0, "max": 1},
    }
    assert median_best(results(5, seed, cold[seed], moved) for seed in range(5)) > median_best(run[:10] for run in cold)


def test_it_does_not_polish_one_parameter_while_another_is_far_off():
    assert min(max(score for _, score in results(30, seed)) for seed in range(8)) > -0.1


def test_it_keeps_away_from_failures():
    found = results(30, 1, score=lambda point: None if point["depth"] > 10 else bowl(point))
    assert sum(score is None for _, score in found[15:]) <= 5


def test_parallel_trials_differ_and_a_resumed_search_does_not_repeat_itself():
    search = Search(
        metric="m", max_trials=16, seed=1, parameters={name: {"type": "integer", "min": 1, "max": 4} for name in "ab"}
    )
    first, resumed = Suggestions(search), Suggestions(search)
    points = [first.ask(number) for number in range(1, 7)]
    for number, point in enumerate(points, 1):
        resumed.recall(number, point)
        resumed.tell(number, point["a"])
    points += [resumed.ask(number) for number in range(7, 17)]
    assert len({tuple(point.values()) for point in points}) == 16


def test_long_searches_pass_to_tpe(monkeypatch):
    monkeypatch.setattr(sampler, "_MOST_TRIALS", 8)
    calls, choose = [], sampler.RankGPSampler._choose
    monkeypatch.setattr(sampler.RankGPSampler, "_choose", lambda *arguments: calls.append(1) or choose(*arguments))
    assert (len(results(25, 1)), len(calls)) == (25, 8)


@pytest.mark.parametrize(("scale", "low", "high"), [("log", 1, 100), ("linear", 400, 600), ("reverse_log", 900, 1000)])
def test_scales(scale, low, high):
    space = {"x": {"type": "double", "min": 1, "max": 1000, "scale": scale}}
    found = results(100, 1, space=space, score=lambda point: 0, algorithm="random")
    assert low < statistics.median(point["x"] for point, _ in found) < high


@settings(max_examples=25)
@given(space=parameters())
def test_every_suggestion_lies_in_its_space(space):
    known = Search(metric="m", max_trials=1, parameters=space).parameters
    for point, _ in results(7, 1, space=space, score=lambda point: len(str(point))):
        assert all(parameter.allows(point[name]) for name, parameter in active(known, point))
        assert point.keys() == {name for name, _ in active(known, point)} >= known.keys()


@pytest.mark.parametrize("sign", [1, -1])
def test_only_a_trial_that_is_behind_is_stopped_and_never_at_its_start_or_end(sign):
    def trial(number, level, steps, state="running"):
        return Trial(number, {}, state, measurements=[(step, sign * level * step) for step in range(1, steps + 1)])

    done = [trial(number, number, 100, "succeeded") for number in (1, 2, 3)]
    stops = [
        bool(stopping.reason_to_stop(trial(9, level, steps), done, sign))
        for level, steps in ((0.5, 20), (4, 20), (0.5, 2), (0.5, 95))
    ]
    assert stops == [True, False, False, False]
    assert stopping.reason_to_stop(trial(9, 0.5, 20), [], sign) is None


def test_a_slow_starter_that_is_still_climbing_is_spared():
    best = [Trial(1, {}, "succeeded", measurements=[(10, 0.77), (20, 0.78), (100, 0.78)])]
    climbing, flat = (Trial(2, {}, measurements=[(10, start), (20, 0.76)]) for start in (0.72, 0.758))
    assert [bool(stopping.reason_to_stop(trial, best, 1)) for trial in (climbing, flat)] == [False, True]


def test_a_repeat_is_stopped_unless_it_may_go_further_than_its_twins():
    def trial(trees, reached, state="running", late=0.0):
        curve = [(step, 0.8 - 0.1 / step + late * (step > 50)) for step in range(10, reached + 1, 10)]
        return Trial(1, {"trees": trees}, state, measurements=curve)

    twins = [trial(100, 100, "succeeded"), trial(150, 150, "succeeded")]
    assert "repeating" in stopping.reason_to_stop(trial(120, 30), twins, 1)
    assert stopping.reason_to_stop(trial(200, 30), twins, 1) is None
    assert stopping.reason_to_stop(trial(120, 20), twins, 1) is None
    assert stopping.reason_to_stop(trial(120, 30), twins[1:], 1) is None
    parted = [trial(100, 100, "succeeded", late=0.01), twins[1]]
    assert stopping.reason_to_stop(trial(120, 30), parted, 1) is None


def test_a_repeat_is_stopped_where_it_could_win_only_by_luck_or_its_twins_were_stopped():
    def trial(trees, reached, state="running", wobble=0.002):
        curve = [(step, 0.8 - 0.1 / step + wobble * (step % 20 == 0)) for step in range(10, reached + 1, 10)]
        return Trial(1, {"trees": trees}, state, curve[-1][1], curve)

    twins = [trial(110, 110, "succeeded"), trial(150, 150, "succeeded")]
    assert "repeating" in stopping.reason_to_stop(trial(140, 30), twins, 1)
    assert "repeating" in stopping.reason_to_stop(trial(200, 30), twins, 1)
    winner = Trial(1, {"trees": 100}, "succeeded", 0.81, [(10, 0.7), (15, 0.71), (30, 0.72), (100, 0.81)])
    stopped = [trial(200, 70, "stopped", wobble=0)] * 2
    assert stopping.reason_to_stop(trial(190, 30, wobble=0), [winner, stopped[0]], 1) is None
    assert "repeating" in stopping.reason_to_stop(trial(190, 30, wobble=0), [winner, *stopped], 1)


def test_an_early_lead_that_is_fading_is_stopped_but_a_metric_that_gains_late_is_waited_for():
    def is_stopped(best, curve):
        return bool(stopping.reason_to_stop(Trial(2, {}, measurements=curve), [Trial(1, {}, "succeeded", 0, best)], 1))

    assert is_stopped([(20, 0.76), (40, 0.775), (100, 0.785)], [(20, 0.782), (40, 0.778)])
    assert not is_stopped([(20, 0.5), (40, 0.5), (100, 0.9)], [(20, 0.5), (40, 0.5)])


def test_a_trial_whose_peak_leads_is_never_stopped():
    best = [Trial(1, {}, "succeeded", 0.785, [(20, 0.76), (40, 0.775), (100, 0.785)])]
    assert stopping.reason_to_stop(Trial(2, {}, "running", 0.79, [(20, 0.79), (40, 0.77)]), best, 1) is None
