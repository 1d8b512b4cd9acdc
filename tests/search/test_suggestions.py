import math
import operator
import statistics

import pytest
from hypothesis import given, settings

from submitter.job.space import Search, active
from submitter.search import sampler, suggestions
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
    advice = Suggestions(Search(metric="m", max_trials=trials, seed=seed, parameters=space, **more), earlier)
    found = []
    for number in range(1, trials + 1):
        point = advice.ask(number)
        found.append((point, score(point)))
        advice.tell(number, found[-1][1])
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
    warm = median_best(results(5, seed, cold[seed], moved) for seed in range(5))
    assert warm > median_best(results(10, seed, space=moved) for seed in range(5))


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
    monkeypatch.setattr(suggestions, "_MOST_FOR_GAUSSIAN", 8)
    calls, choose = [], sampler.Sampler.choose
    monkeypatch.setattr(sampler.Sampler, "choose", lambda *arguments: calls.append(1) or choose(*arguments))
    scores = [score for _, score in results(60, 1)]
    at_random = [score for _, score in results(60, 1, algorithm="random")]
    assert len(calls) == 8 and statistics.median(scores[40:]) > statistics.median(at_random) / 2


@pytest.mark.parametrize("algorithm", ["bayesian", "random", "grid"])
@pytest.mark.parametrize("seed", range(4))
def test_a_conditional_space_of_six_points_takes_six_trials(algorithm, seed):
    branches = [
        {"when": ["a"], "parameters": {"n": {"type": "integer", "min": 1, "max": 3}}},
        {"when": ["b"], "parameters": {"n": {"type": "discrete", "values": [2, 50]}}},
    ]
    space = {"kind": {"type": "categorical", "values": ["a", "b", "c"], "conditional": branches}}
    found = results(6, seed, space=space, score=lambda point: point.get("n", 0), algorithm=algorithm)
    assert len({str(point) for point, _ in found}) == 6


def test_a_search_that_has_settled_looks_elsewhere():
    space = {
        "depth": {"type": "integer", "min": 5, "max": 17},
        "trees": {"type": "integer", "min": 50, "max": 200},
        "share": {"type": "double", "min": 0.1, "max": 0.6},
    }

    def score(point):
        return -1 / point["depth"] - 1 / point["trees"] - abs(round(point["share"] * 10) - 4) / 500

    for seed in range(5):
        last = [point for point, _ in results(20, seed, space=space, score=score)[10:]]
        assert sum(point["depth"] == 17 and point["trees"] >= 195 for point in last) <= 6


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


@pytest.mark.parametrize("seed", range(3))
def test_a_best_value_at_the_edge_is_not_tried_again_a_hair_away(seed):
    space = {"x": {"type": "double", "min": 0, "max": 1}}
    cold = results(14, seed, space=space, score=lambda point: point["x"])
    tried = sorted(point["x"] for point, _ in cold)
    assert tried[-1] == 1 and min(map(operator.sub, tried[1:], tried)) > 0.004
    warm = sorted(point["x"] for point, _ in results(3, seed, cold, space, lambda point: -point["x"]))
    assert min(map(operator.sub, warm[1:], warm)) > 0.04
