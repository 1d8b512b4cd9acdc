"""Tables that are easy to misread in silence."""

import uuid

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest

from submit_trainer.runtime.errors import InputError
from tests.trainer.test_tables import read_back, text_of


def test_a_header_one_cell_short_has_row_names(grow, houses, tmp_path):
    (path := tmp_path / "a.csv").write_text(text_of(houses))
    plain = grow(path)
    path.write_text(text_of([houses[0], *([f"r{number}", *row] for number, row in enumerate(houses[1:]))]))
    named = grow(path)
    assert (named.encoding, named.metadata["score"]) == (plain.encoding, plain.metadata["score"])
    assert "taken for row names" in named.metadata["notes"][0]


def test_a_folders_name_is_a_feature(grow, tmp_path):
    for region, sold in (("north", 1), ("south", 0)):
        (folder := tmp_path / f"data/region={region}").mkdir(parents=True)
        pandas.DataFrame({"size": np.arange(100) % 7, "Sold": sold}).to_parquet(folder / "part-0.parquet")
    model = grow(tmp_path / "data")
    assert model.predict({"size": [1, 1], "region": ["south", "north"]}) == [0, 1]
    assert model.predict(tmp_path / "data") == [1] * 100 + [0] * 100


def test_a_column_that_the_first_file_lacks_is_a_feature(grow, tmp_path):
    table = pandas.DataFrame({"size": np.arange(400) % 7, "pool": np.arange(400) % 2, "Sold": np.arange(400) % 2})
    (folder := tmp_path / "data").mkdir()
    table[:20].drop(columns="pool").to_csv(folder / "a.csv", index=False)
    table[20:].to_csv(folder / "b.csv", index=False)
    facts = grow(folder).metadata
    assert facts["score"] > 0.9 and "Taken as missing in the files that lack them: pool." in facts["notes"]


def test_an_unclosed_quote_is_refused_with_its_line_and_a_closed_one_is_read(grow, tmp_path):
    rows = [["size", "Sold", "remark"], *([str(n), str(n % 2), "fine"] for n in range(2000))]
    rows[501][2] = '"needs work'
    (path := tmp_path / "a.csv").write_text(text_of(rows))
    with pytest.raises(InputError, match="line 502 opens a quotation mark"):
        grow(path)
    rows[501][2] = '"needs\nwork"'
    path.write_text(text_of(rows))
    assert grow(path).metadata["held_out"]["rows"] == 400


@pytest.mark.parametrize(
    "codes",
    [["01", "001", "1"], [str(9_000_000_100 + n) for n in range(10)], [*map(str, range(400, 440)), "V45"]],
    ids=["zeros", "long", "letters"],
)
def test_codes_are_kept_apart(tmp_path, codes):
    assert read_back(tmp_path, "code,y", codes * 10) == sorted(codes)


def test_numbers_named_as_categories_are_split_into_sets(grow, tmp_path):
    shops = np.arange(1000) % 20
    pandas.DataFrame({"shop": shops, "Sold": shops % 2}).to_csv(path := tmp_path / "a.csv", index=False)
    stump = ("--model-type=XGBoost", "--hpo-max-depth=1", "--max-steps=2")
    assert grow(path, *stump).metadata["score"] < 0.7
    assert grow(path, *stump, "--categorical-columns=shop").metadata["score"] == 1


@pytest.fixture
def times():
    hours = np.random.default_rng(0).choice(24 * 400, 1500, replace=False)
    return pandas.Series(pandas.Timestamp("2025-01-01") + pandas.to_timedelta(hours, "h"))


@pytest.mark.parametrize("part", ["hour", "weekday", "month"])
def test_a_label_that_follows_the_clock_or_the_calendar_is_learnt(grow, times, tmp_path, part):
    pandas.DataFrame({"when": times, "Sold": getattr(times.dt, part.replace("weekday", "day_of_week")) % 2}).to_csv(
        tmp_path / "a.csv", index=False
    )
    facts = grow(tmp_path / "a.csv", "--model-type=XGBoost", "--hpo-max-depth=8", "--max-steps=30").metadata
    assert facts["score"] > 0.95 and f"when ({part})" in facts["feature_names"]


@pytest.mark.parametrize(
    "form",
    [
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M",
        "%A, %B %d, %Y %H:%M",
        "%c",
        "%FT%TZ",
    ],
)
def test_common_spellings_of_a_time_read_alike(times, tmp_path, form):
    days = (times[:100] - pandas.Timestamp(0)) / pandas.Timedelta(days=1)
    read = read_back(tmp_path, "when,y", [f'"{text}"' for text in times[:100].dt.strftime(form)])
    assert read == pytest.approx(list(days), abs=0.01)


def test_zoned_times_are_the_same_in_parquet_and_csv(grow, times, tmp_path):
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    table = pandas.DataFrame({"when": zoned, "Sold": zoned.dt.hour // 12})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv", index=False)
    model = grow(tmp_path / "a.parquet")
    assert model.probabilities(tmp_path / "a.csv") == model.probabilities(tmp_path / "a.parquet")


def test_ratings_tuned_on_rmse_are_a_regression(grow, tmp_path, monkeypatch, reports):
    pandas.DataFrame({"size": np.arange(200), "Sold": np.arange(200) // 40 + 1.0}).to_csv(tmp_path / "a.csv")
    monkeypatch.setenv("CLOUD_ML_HP_METRIC_TAG", "hpo_rmse")
    assert grow(tmp_path / "a.csv").classes == [] and float(reports()[-1]["hpo_rmse"]) < 0.5


def test_every_parquet_type_is_read_or_left_out_with_a_note(grow, tmp_path):
    sold = [number % 2 for number in range(200)]
    columns = {
        "key": pa.array([uuid.UUID(int=each).bytes for each in sold], pa.uuid()),
        "view": pa.array(map(str, map(bool, sold)), pa.string_view()),
        "words": pa.array([b"ab"[each:] for each in sold], pa.large_binary()),
        "photo": pa.array([b"\xff\xd8"] * 200, pa.large_binary()),
        "tags": pa.array([[1]] * 200),
        "Sold": sold,
    }
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    model = grow(path)
    assert model.metadata["feature_names"] == ["key", "view", "words"] and model.predict(path) == sold
    assert any(
        note.startswith("Leaving out") and "photo" in note and "tags" in note for note in model.metadata["notes"]
    )


def test_unknown_among_yes_and_no_is_named_and_can_be_a_class(grow, tmp_path):
    pandas.DataFrame({"size": [1, 2, 3] * 30, "Sold": ["no", "unknown", "yes"] * 30}).to_csv(path := tmp_path / "a.csv")
    assert any("'unknown' in 'Sold' for no label" in note for note in grow(path).metadata["notes"])
    assert grow(path, "--categorical-columns=Sold").classes == ["no", "unknown", "yes"]
