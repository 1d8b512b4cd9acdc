"""Which rows judge a model, and the warnings when they would flatter it."""

import numpy as np
import pandas
import pytest

from submit_trainer.runtime.errors import InputError
from tests.helpers import SHARED, needs_shared

ROWS = 1000


@pytest.fixture
def sales():
    random = np.random.default_rng(0)
    table = pandas.DataFrame({"size": random.normal(size=ROWS), "rooms": random.normal(size=ROWS)})
    return table.assign(Sold=table["size"] + random.normal(size=ROWS) / 2)


@pytest.fixture
def saved_as(tmp_path):
    def saved_as(table, name="a.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        table.to_csv(path, index=False)
        return path

    return saved_as


def test_a_time_split_holds_out_the_latest_rows_whatever_their_order(grow, sales, saved_as):
    table = sales.assign(day=pandas.date_range("2024-01-01", periods=ROWS), Sold=sales.Sold + np.arange(ROWS) / 50)
    path = saved_as(table.sample(frac=1, random_state=0))
    at_random, by_time = grow(path), grow(path, "--split=time:day")
    assert by_time.metadata["score"] == pytest.approx(by_time.score(saved_as(table[800:], "late.csv"))["rmse"])
    assert by_time.metadata["score"] > 2 * at_random.metadata["score"]
    assert by_time.metadata["held_out"]["which"] == "the rows with day from 2026-03-11 on"
    assert min(grow(path, "--split=time:day", "--cv-folds=3").metadata["fold_scores"]) > 2 * at_random.metadata["score"]


def test_ignoring_the_trend_leaves_the_calendar_to_learn_from(grow, sales, saved_as):
    days = pandas.date_range("2024-01-01", periods=ROWS)
    path = saved_as(sales.assign(day=days, left=ROWS - np.arange(ROWS), Sold=sales.Sold + 5 * (days.month > 6)))
    assert {"day", "left"} & {name for name, share in grow(path).metadata["importance"].items() if share}
    model = grow(path, "--split=time:day", "--hpo-trend=ignore")
    shares = model.metadata["importance"]
    assert shares["day"] == shares["left"] == 0 and shares["day (month)"] > 0.5
    assert model.held_out_score(path) == pytest.approx(model.metadata["score"])
    with pytest.raises(InputError, match="needs --split=time"):
        grow(path, "--hpo-trend=ignore")


def test_a_group_split_keeps_each_group_on_one_side(grow, saved_as):
    random = np.random.default_rng(0)
    patients = pandas.DataFrame({"patient": [f"p{n}" for n in range(100)], "height": random.random(100)})
    path = saved_as(pandas.concat([patients.assign(Sold=random.integers(2, size=100))] * 10))
    assert grow(path).metadata["score"] == 1
    by_group = grow(path, "--split=group:patient")
    assert by_group.metadata["score"] < 0.75 and by_group.metadata["held_out"]["rows"] == 200
    assert by_group.held_out_score(path) == by_group.metadata["score"]


def test_a_file_named_val_is_held_out(grow, sales, saved_as, capsys):
    train, val = saved_as(sales[:700], "data/train.csv"), saved_as(sales[700:], "data/val.csv")
    model = grow(train.parent)
    assert "Holding out val.csv" in capsys.readouterr().out
    assert model.metadata["score"] == pytest.approx(model.score(val)["rmse"]) == model.held_out_score(train.parent)
    assert grow(train, f"--validation-path={val}").predict(val) == model.predict(val)


def test_held_out_score_refuses_another_file(grow, sales, saved_as):
    model = grow(saved_as(sales[:500]))
    with pytest.raises(InputError, match="not the files that the model was trained on"):
        model.held_out_score(saved_as(sales[500:], "b.csv"))


def test_a_bag_is_judged_on_every_row_and_beats_one_model(grow, sales, saved_as):
    path, untouched = saved_as(sales[:500]), saved_as(sales[500:], "b.csv")
    alone = grow(path, "--model-type=XGBoost").score(untouched)["rmse"]
    bag = grow(path, "--bag-folds=5")
    assert len(bag.metadata["files"]) == 5 and bag.metadata["held_out"]["rows"] == 500
    assert bag.score(path)["rmse"] < bag.metadata["score"] == pytest.approx(bag.held_out_score(path), rel=1e-4)
    assert bag.score(untouched)["rmse"] < alone


def test_a_bag_is_the_same_on_any_number_of_cores(grow, sales, saved_as, monkeypatch):
    path, sampled = saved_as(sales), ("--bag-folds=3", "--hpo-subsample=0.5", "--hpo-colsample=0.5")
    answers = grow(path, *sampled).predict(path)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert grow(path, *sampled).predict(path) == answers


@pytest.mark.parametrize("flag", ["--hpo-subsample=0.5", "--hpo-colsample=0.5", "--hpo-min-child-weight=20"])
def test_each_way_to_restrain_boosting_restrains_it(grow, sales, saved_as, flag):
    path = saved_as(sales)
    assert grow(path, flag).score(path)["rmse"] > grow(path, "--model-type=XGBoost").score(path)["rmse"]


def test_patience_keeps_the_best_round(grow, sales, saved_as, reports):
    path, long = saved_as(sales), ("--hpo-num-boost-round=300", "--max-steps=300")
    model = grow(path, *long, "--patience=10")
    values = [float(report["hpo_rmse"]) for report in reports()]
    assert values == sorted(values, reverse=True) and model.metadata["steps"] < int(reports()[-1]["global_step"]) < 60
    assert model.held_out_score(path) == pytest.approx(values[-1], rel=1e-5)
    assert values[-1] < grow(path, *long).metadata["score"]


def test_all_rows_keeps_the_honest_score_and_learns_the_rest(grow, sales, saved_as):
    path = saved_as(sales)
    part, whole = grow(path), grow(path, "--all-rows")
    assert whole.metadata["score"] == part.metadata["score"]
    assert whole.score(path)["rmse"] < 0.9 * part.score(path)["rmse"]
    with pytest.raises(InputError, match="trained on every row"):
        whole.held_out_score(path)


FLAWS = {
    "'tax' alone gives the label away": lambda table: table.assign(tax=table.Sold * 0.2),
    "'customer_id' looks like an id": lambda table: table.assign(customer_id=np.arange(ROWS) * 37 % 1009),
    "are duplicates of training rows": lambda table: pandas.concat([table, table[:300]]),
    "the last row holds the sum": lambda table: pandas.concat([table, table.sum().to_frame().T]),
    "--split=group:shop_id": lambda table: table.assign(
        shop_id=(shop := np.arange(ROWS) * 7 % 50), Sold=table.Sold + shop * 11 % 17
    ),
    "in time order by 'd'": lambda table: table.assign(
        d=pandas.date_range("2024-01-01", periods=ROWS).strftime("%Y%m%d")
    ),
    "in time order by 'Year'": lambda table: table.assign(Year=2000 + np.arange(ROWS) // 100),
    "no better than a constant guess": lambda table: table.assign(Sold=table.Sold.to_numpy()[::-1]),
    "in time order by 'day'": lambda table: table.assign(day=pandas.date_range("2024-01-01", periods=ROWS)),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_what_makes_a_score_false_is_told_and_nothing_else(grow, sales, saved_as, capsys, flaw):
    assert grow(saved_as(sales.assign(paid=np.arange(ROWS) * 7919 % 99991))).metadata["warnings"] == []
    (warning,) = grow(saved_as(FLAWS[flaw](sales))).metadata["warnings"]
    assert flaw in warning and flaw in capsys.readouterr().out


def test_a_model_is_judged_on_all_its_folds_and_a_trend_is_no_leak(grow, sales, saved_as):
    drift = 20 * (np.arange(ROWS).clip(max=700) // 100)
    path = saved_as(sales.assign(day=pandas.date_range("2024-01-01", periods=ROWS), Sold=sales.Sold + drift))
    facts = grow(path, "--split=time:day", "--cv-folds=4").metadata
    (warning,) = facts["warnings"]
    assert "on the held-out rows of 4 folds" in warning and "the last of 4 folds" in facts["held_out"]["which"]


def test_a_file_with_no_label_among_others_is_named(grow, sales, saved_as):
    saved_as(sales.drop(columns="Sold"), "data/test.csv")
    with pytest.raises(InputError, match=r"test\.csv has no column 'Sold', though other files do"):
        grow(saved_as(sales, "data/train.csv").parent)


def test_the_trials_of_a_search_share_a_table_until_it_changes(grow, sales, saved_as, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SUBMIT_SHARED_FOLDER", str(tmp_path))
    path = saved_as(sales.assign(tax=sales.Sold))
    first, second = grow(path), grow(path)
    assert capsys.readouterr().out.count("as an earlier trial encoded it") == 1
    assert second.predict(path) == first.predict(path) and second.metadata["warnings"] == first.metadata["warnings"]
    assert grow(path, "--seed=1").metadata["score"] != first.metadata["score"]
    assert grow(saved_as(sales)).metadata["feature_names"] == ["size", "rooms"]


@needs_shared
def test_a_time_split_of_real_hotel_rates_foretells_the_later_months(grow, saved_as):
    table = pandas.read_parquet(SHARED / "data/tables/hotel_rates.parquet")
    cut, more = len(table) * 4 // 5, ("--label=avg_price_per_room", "--hpo-max-depth=6", "--hpo-lr=0.1")
    model = grow(saved_as(table[:cut]), *more, "--max-steps=100", "--split=time:arrival_date")
    at_random = grow(saved_as(table[:cut]), *more, "--max-steps=100")
    later = model.score(saved_as(table[cut:], "later.csv"))["rmse"]
    assert abs(model.metadata["score"] - later) < abs(at_random.metadata["score"] - later)
    assert any("in time order by 'arrival_date'" in warning for warning in at_random.metadata["warnings"])
