"""Using a saved model: the command, and the note that needs nothing of ours."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas
import pytest
import xgboost

from submit_trainer.predict import SavedModel
from submit_trainer.runtime.errors import InputError
from tests.trainer.test_tables import text_of

FROZEN = Path(__file__).parent / "frozen"


@pytest.fixture
def table(houses, tmp_path):
    (tmp_path / "a.csv").write_text(text_of(houses))
    return tmp_path / "a.csv"


@pytest.fixture
def predict(grow, table, tmp_path):
    grow(table)
    return lambda *words: subprocess.run(["submit-predict", tmp_path / "model", *words], capture_output=True, text=True)


def test_each_row_has_one_answer_beside_what_is_kept(predict, tmp_path):
    rows = (
        "id,Size m2,Price,Town,Listed,Sold\n-5,190,190000,Zürich,2026-03-02,0\n,,,,,\n=1,30,30000,Zürich,2026-03-02,1\n"
    )
    (tmp_path / "b.csv").write_text(rows)
    header, first, empty, last = predict(tmp_path / "b.csv", "--keep=id,Sold").stdout.splitlines()
    assert (header, first, last) == ("id,Sold,predicted Sold", "-5,0,1", "'=1,1,0") and empty in (",,0", ",,1")


def test_a_reader_that_leaves_early_causes_no_noise(predict, houses, tmp_path):
    (tmp_path / "b.csv").write_text(text_of([houses[0], *houses[1:] * 300]))
    line = ["sh", "-c", "submit-predict model b.csv --probabilities | head -1"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Sold,P(0),P(1)\n", "")


def test_a_new_category_is_told_of_once_and_an_empty_cell_is_not(predict, tmp_path):
    for towns, told in (([""], 0), (["Oslo", "Bern"], 1)):
        (tmp_path / "b.csv").write_text("Size m2,Price,Town,Listed\n" + "".join(f"9,9,{town},\n" for town in towns))
        assert predict(tmp_path / "b.csv").stderr.count("training never saw") == told


def test_score_judges_the_whole_file(predict, table, tmp_path):
    rows, scores = pandas.read_csv(table), json.loads(predict(table, "--score").stdout)
    assert list(scores) == ["accuracy", "auc", "average_precision", "f1", "log_loss"]
    assert scores["accuracy"] == pytest.approx((rows.Sold == SavedModel(tmp_path / "model").predict(table)).mean())
    rows.drop(columns="Sold").to_csv(table, index=False)
    refused = predict(table, "--score")
    assert refused.returncode == 2 and "no column 'Sold'" in refused.stderr


def test_a_bag_that_lacks_a_model_is_refused(grow, table, tmp_path):
    grow(table, "--bag-folds=2")
    (tmp_path / "model/model-2.ubj").unlink()
    with pytest.raises(InputError, match=r"lacks model-2\.ubj"):
        SavedModel(tmp_path / "model")


@pytest.mark.parametrize(
    "more",
    [
        ["--model-type=RandomForest"],
        ["--label=Town"],
        ["--label=Price", "--bag-folds=3", "--hpo-category-splits=sets"],
        ["--label=Town", "--bag-folds=2", "--patience=2", "--hpo-max-depth=2"],
        ["--metric=f1", "--positive-class=0", "--hpo-max-depth=1", "--categorical-columns=floor"],
    ],
    ids=" ".join,
)
def test_plain_xgboost_gives_the_same_answers_by_the_note(grow, table, tmp_path, more):
    rows, random = pandas.read_csv(table), np.random.default_rng(0)
    rows["Listed"] = pandas.to_datetime(rows.Listed) + pandas.to_timedelta(random.integers(3000, size=300), "h")
    rows = rows.assign(floor=random.choice([1, 5, 7, np.nan], 300), **{"lift [<9]": random.choice(["Yes", "no"], 300)})
    rows = rows.assign(code=random.choice(["01", "1", "None"], 300), vat=random.choice(["5%", "20%", "n/a"], 300))
    rows.to_csv(table, index=False)
    model, folder, note = grow(table, *more), tmp_path / "model", {}
    (code,) = re.findall(r"```python\n(.*)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "submit" not in code
    exec(code, note)
    answers, ours = (
        note["predict"](pandas.read_csv(table, dtype=str, keep_default_na=False), folder).tolist(),
        model.predict(table),
    )
    assert answers == (ours if model.classes else pytest.approx(ours))
    assert note["predict"](rows, folder).tolist() == answers
    booster = xgboost.Booster(model_file=folder / "model.ubj")
    assert {"Size m2", "Listed (hour)", "lift ( under 9)"} < set(booster.feature_names)
    assert booster.feature_types == model.metadata["feature_types"]


@pytest.mark.parametrize("folder", sorted(FROZEN.glob("*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_model_answers_as_it_did(folder):
    """Each was saved by the version whose format it has. Never rewrite one: add another."""
    model, then = SavedModel(folder), pandas.read_csv(folder / "answers.csv")
    assert model.metadata["format"] == int(folder.parent.name)
    now = model.probabilities(FROZEN / "sales.csv") if model.classes else model.predict(FROZEN / "sales.csv")
    assert np.array(now) == pytest.approx(then.iloc[:, 1:].to_numpy() if model.classes else then.iloc[:, 0].to_numpy())
    assert not model.classes or model.predict(FROZEN / "sales.csv") == then.iloc[:, 0].tolist()
    assert model.held_out_score(FROZEN / "sales.csv") == pytest.approx(model.metadata["score"], rel=1e-5)
