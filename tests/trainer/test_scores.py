"""The trainer's metrics, against scikit-learn's."""

import json
import os
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from submit_trainer.predict import SavedModel
from submit_trainer.runtime.errors import InputError
from submit_trainer.training import flags
from submit_trainer.trees.scores import Outcome, Rule, probabilities
from submitter import Job, api


def of_classes(truth, shares, answers, positive=1, weights=None):
    classes, weighted = shares.shape[1], {"sample_weight": weights}
    sought = [positive] if classes == 2 else range(classes)
    f1 = {"pos_label": positive} if classes == 2 else {"average": "macro"}
    return {
        "accuracy": metrics.accuracy_score(truth, answers, **weighted),
        "auc": np.mean([metrics.roc_auc_score(truth == c, shares[:, c], **weighted) for c in sought]),
        "average_precision": np.mean(
            [metrics.average_precision_score(truth == c, shares[:, c], **weighted) for c in sought]
        ),
        "f1": metrics.f1_score(truth, answers, zero_division=0, **f1, **weighted),
        "log_loss": -np.average(np.log(shares[np.arange(len(truth)), truth].clip(2**-52)), weights=weights),
    }


def of_numbers(truth, answers, weights=None):
    measures = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    return {name: measure(truth, answers, sample_weight=weights) for name, measure in measures.items()}


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 4), st.booleans(), st.integers(0, 1), st.sampled_from([0.5, 0.25]))
def test_class_metrics_agree_through_ties_and_weights(seed, classes, is_weighted, positive, threshold):
    random = np.random.default_rng(seed)
    truth = np.append(np.arange(classes), random.integers(classes, size=40))
    votes = random.integers(1, 4, (len(truth), classes))
    output = (votes / votes.sum(axis=1, keepdims=True)).astype(np.float32)
    weights = random.integers(1, 9, len(truth)).astype(np.float32) if is_weighted else None
    rule = Rule(classes, positive, threshold)
    found = Outcome(output, truth.astype(np.float32), weights, rule).scores()
    shares = probabilities(output)
    assert found == pytest.approx(of_classes(truth, shares, rule.answers(output).astype(int), positive, weights))
    exact = shares / shares.sum(axis=1, keepdims=True)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, exact, sample_weight=weights), abs=1e-5)


@settings(max_examples=30)
@given(st.integers(0, 999), st.booleans())
def test_regression_metrics_and_their_constant_guesses_agree(seed, is_weighted):
    truth, answers, weights = np.random.default_rng(seed).lognormal(size=(3, 31)).astype(np.float32)
    weights = weights if is_weighted else None
    outcome = Outcome(answers, truth, weights, Rule(0))
    assert outcome.scores() == pytest.approx(of_numbers(truth, answers, weights), rel=1e-4)
    constants = [of_numbers(truth, np.full(31, each), weights) for each in (*truth, np.average(truth, weights=weights))]
    best = {name: min(scores[name] for scores in constants) for name in ("rmse", "mae")}
    assert outcome.baselines() == pytest.approx(best | {"r2": 0}, rel=1e-4)


def test_the_constant_guess_at_classes_scores_as_one_would():
    truth = np.array([0] * 17 + [1] * 3)
    shares = np.tile([0.85, 0.15], (20, 1))
    always = [of_classes(truth, shares, np.full(20, answer)) for answer in (0, 1)]
    found = Outcome(shares.astype(np.float32), truth.astype(np.float32), None, Rule(2)).baselines()
    assert found == pytest.approx({name: max(scores[name] for scores in always) for name in always[0]})


@pytest.fixture
def loans(tmp_path):
    """One in twelve goes bad. The files are for training and for validation."""
    random = np.random.default_rng(1)
    table = pandas.DataFrame({"debt": random.normal(size=2400), "age": random.normal(size=2400)})
    table["Sold"] = np.where(table.debt + random.normal(size=2400) > 2, "bad", "good")
    table["amount"] = random.integers(1, 20, 2400)
    table[:1600].to_csv(tmp_path / "loans.csv", index=False)
    table[1600:].to_csv(tmp_path / "later.csv", index=False)
    return tmp_path / "loans.csv", tmp_path / "later.csv"


def judged(model, path, weight=None):
    table, code = pandas.read_csv(path), model.classes.index
    shares, answers = np.array(model.probabilities(path)), list(map(code, model.predict(path)))
    return of_classes(table.Sold.map(code).to_numpy(), shares, answers, code("bad"), table[weight] if weight else None)


@pytest.mark.parametrize("model", ["RandomForest", "XGBoost"])
def test_a_trial_records_every_metric_beside_a_constant_guess(grow, loans, model):
    saved = grow(
        loans[0], f"--model-type={model}", f"--validation-path={loans[1]}", "--metric=auc", "--hpo-max-depth=3"
    )
    reported = {}
    for line in Path(os.environ["CLOUD_ML_HP_METRIC_FILE"]).read_text().splitlines():
        reported |= json.loads(line)
    expected = judged(saved, loans[1])
    assert {name: float(reported[name]) for name in expected} == pytest.approx(expected, abs=1e-4)
    assert float(reported["baseline_auc"]) == 0.5
    assert saved.score(loans[1]) == pytest.approx(expected)


def test_a_tag_that_names_a_metric_gets_that_metric(grow, loans, reports):
    saved = grow(loans[0], f"--validation-path={loans[1]}", "--metric-tag=auc")
    assert float(reports()[-1]["auc"]) == pytest.approx(judged(saved, loans[1])["auc"], abs=1e-4)
    with pytest.raises(InputError, match="--metric-tag=auc would misname f1"):
        flags.parse(["--data-name=a", "--metric=f1", "--metric-tag=auc"])


def test_several_workers_score_all_the_rows_together(loans):
    args = [f"--data-input-path={loans[0]}", f"--validation-path={loans[1]}", "--label=Sold", "--weight-column=amount"]
    boosting = ["--metric=average_precision", "--bag-folds=2", "--patience=5", "--hpo-max-depth=2"]
    run = api.submit(Job(args=[*args, *boosting], workers=1), wait=True)
    expected = judged(SavedModel(run.best.output), loans[1], "amount")
    assert {name: run.best.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert run.best.value == run.best.metrics["average_precision"]


def test_the_threshold_is_the_best_for_f1_and_is_saved(grow, loans):
    shared = (f"--validation-path={loans[1]}", "--model-type=XGBoost", "--hpo-max-depth=2")
    even, chosen = grow(loans[0], *shared), grow(loans[0], *shared, "--metric=average_precision")
    is_bad, risk = pandas.read_csv(loans[1]).Sold == "bad", np.array(chosen.probabilities(loans[1]))[:, 0]
    best = max(metrics.f1_score(is_bad, risk >= cut) for cut in np.unique(risk))
    assert judged(chosen, loans[1])["f1"] == pytest.approx(best) and best > judged(even, loans[1])["f1"]
    assert even.metadata["threshold"] == 0.5 > chosen.metadata["threshold"]
    given = grow(loans[0], *shared, "--threshold=0.99", "--positive-class=good")
    assert given.predict(loans[1]).count("bad") > chosen.predict(loans[1]).count("bad")


@pytest.mark.parametrize("model", ["RandomForest", "XGBoost"])
def test_weights_move_the_model(grow, loans, tmp_path, model):
    table = pandas.read_csv(loans[0])
    table.assign(amount=np.where(table.Sold == "bad", 12, 1)).to_csv(tmp_path / "weighted.csv", index=False)

    def flagged(*more):
        saved = grow(tmp_path / "weighted.csv", f"--model-type={model}", "--hpo-max-depth=2", *more)
        assert "amount" not in saved.metadata["feature_names"]
        return saved.predict(loans[1]).count("bad")

    plain = flagged("--ignore-columns=amount")
    assert flagged("--ignore-columns=amount", "--class-weight=balanced") > 3 * plain
    assert flagged("--weight-column=amount") > 3 * plain


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--metric=rmse"], "rmse needs numbers, but 'Sold' has"),
        (["--label=debt", "--metric=auc"], "auc judges classes"),
        (["--weight-column=debt"], "a weight is a number from 0 up"),
        (["--positive-class=ugly"], "the classes are 'bad' and 'good'"),
        (["--label=debt", "--class-weight=balanced"], "--class-weight is for classes"),
        (["--split=time:when"], "has no column 'when'"),
    ],
)
def test_what_does_not_fit_the_label_is_refused(grow, loans, more, cause):
    with pytest.raises(InputError, match=cause):
        grow(loans[0], *more)
