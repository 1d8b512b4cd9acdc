import shlex

import pytest

from submitter import Job, Run, Trial
from submitter.advice import edges
from submitter.advice.report import charts
from tests.helpers import search


def widened(space, point, **keys):
    job = Job(
        search=search(parameters=space, metric=keys.pop("metric", "score")), **keys or {"command": ["python", "t.py"]}
    )
    _, command = edges.widening(Run("a", job, "local", "succeeded", 0, trials=[Trial(1, point, "succeeded", 1.0)]))
    return [word.removeprefix("search.parameters.") for word in shlex.split(command)[6::2]]


@pytest.mark.parametrize(
    ("name", "parameter", "best", "expected"),
    [
        ("x", {"type": "double", "min": 0, "max": 1}, 0.5, []),
        ("x", {"type": "double", "min": 0, "max": 1}, 0.99, ["x.max=2"]),
        ("x", {"type": "double", "min": 0, "max": 1}, 0.01, ["x.min=-1"]),
        ("x", {"type": "double", "min": 1, "max": 2}, 5.0, []),
        ("model.lr", {"type": "double", "min": 1e-4, "max": 0.1, "scale": "log"}, 1e-4, ["model.lr.min=1e-05"]),
        ("dropout", {"type": "double", "min": 0, "max": 0.8}, 0.0, []),
        ("dropout", {"type": "double", "min": 0, "max": 0.8}, 0.8, ["dropout.max=0.9"]),
        ("x", {"type": "double", "min": 0.1, "max": 0.3, "step": 0.1}, 0.3, ["x.max=0.5"]),
        ("m", {"type": "double", "min": 0.5, "max": 0.999, "scale": "reverse_log"}, 0.999, ["m.max=0.9995"]),
        ("p", {"type": "double", "min": 0.1, "max": 0.9, "step": 0.1}, 0.9, []),
        ("layers", {"type": "integer", "min": 1, "max": 8}, 1, []),
        ("depth", {"type": "integer", "min": 4, "max": 12}, 4, ["depth.min=2"]),
        ("batch", {"type": "discrete", "values": [16, 32, 64]}, 64, ["batch.values=[16,32,64,128]"]),
        ("batch", {"type": "discrete", "values": [20, 30, 40]}, 20, ["batch.values=[10,20,30,40]"]),
    ],
)
def test_a_range_is_widened_on_its_own_scale_and_within_reason(name, parameter, best, expected):
    assert widened({name: parameter}, {name: best}) == expected


def test_a_conditional_range_is_named_by_its_path():
    below = {"when": ["b"], "parameters": {"n": {"type": "integer", "min": 2, "max": 6}}}
    space = {"kind": {"type": "categorical", "values": ["a", "b"], "conditional": [below]}}
    assert widened(space, {"kind": "b", "n": 6}) == ["kind.conditional.0.parameters.n.max=10"]


def test_nothing_is_advised_that_our_trainer_would_refuse():
    space = {
        "hpo-max-features": {"type": "double", "min": 0.2, "max": 1},
        "hpo-max-depth": {"type": "integer", "min": 5, "max": 9},
    }
    point = {"hpo-max-features": 1.0, "hpo-max-depth": 9}
    assert widened(space, point, metric="hpo_accuracy", args=["--data-name=airline-sample"]) == ["hpo-max-depth.max=13"]


@pytest.mark.parametrize("ends", [(0.03, 0.3), (0.011, 0.99), (1, 10), (1e-5, 1), (1e-300, 1e300), (1e307, 1.7e308)])
def test_a_log_axis_has_ticks_to_read_it_by(ends):
    ticks = [tick for tick, _ in charts.numeric("lr", ends, log=True).ticks]
    assert 3 <= len(ticks) <= 9 and ends[0] <= min(ticks) and max(ticks) <= ends[1]
