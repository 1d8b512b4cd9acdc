import gzip
import math
import re

import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet
import pytest
import xgboost

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import choosing, files
from submit_trainer.tables.column_scan import ColumnScan
from submit_trainer.tables.settings import TableSettings


def text_of(rows, separator=",", ending="\n"):
    return ending.join(separator.join(row) for row in rows) + ending


def changed(rows, column, change):
    return [rows[0], *([*row[:column], change(row[column]), *row[column + 1 :]] for row in rows[1:])]


def german(rows):
    rows = changed(rows, 1, lambda price: price and f"{float(price):,.1f} €".translate(str.maketrans(",.", ".,")))
    rows = changed(rows, 3, lambda date: ".".join(reversed(date.split("-"))))
    return text_of(changed(rows, 0, lambda size: size.replace(".", ",")), ";", "\r\n").encode("cp1252")


VARIANTS = {
    "german excel": german,
    "bom": lambda rows: text_of(rows).encode("utf-8-sig"),
    "unicode text": lambda rows: text_of(rows, "\t", "\r\n").encode("utf-16"),
    "title and blanks": lambda rows: "Sales, 2026\nBy town,,,,\n\n" + text_of([*rows[:9], [""] * 5, [], *rows[9:]]),
    "sep hint": lambda rows: "sep=;\n" + text_of(rows, ";"),
    "headings": lambda rows: text_of([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "spaces": lambda rows: text_of(rows, ", "),
    "yes and no": lambda rows: text_of(changed(rows, 4, {"1": "Yes", "0": "no"}.get)),
    "n/a": lambda rows: text_of(changed(rows, 1, lambda price: price or "N/A")),
    "quoted": lambda rows: text_of([[f'"{cell}"' for cell in row] for row in rows]),
    "trailing separators": lambda rows: text_of([rows[0], *([*row, ""] for row in rows[1:])]),
    "pandas index": lambda rows: text_of([[str(n - 1) if n else "", *row] for n, row in enumerate(rows)]),
    "day and month name": lambda rows: text_of(changed(rows, 3, lambda date: f"{date[8:]}-Mar-26")),
    "month name first": lambda rows: text_of(changed(rows, 3, lambda date: f'"March {int(date[8:])}, 2026"')),
    "old mac": lambda rows: text_of(rows, ending="\r"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_csv_as_people_save_it_trains_the_same_model(grow, houses, tmp_path, variant):
    (path := tmp_path / "a.csv").write_text(text_of(houses))

    def trees():
        booster = xgboost.Booster(model_file=tmp_path / "model/model.ubj")
        booster.feature_names = None
        return booster.save_raw()

    grow(path)
    clean = trees()
    content = VARIANTS[variant](houses)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert grow(path).metadata["score"] > 0.9
    assert trees() == clean


@pytest.mark.parametrize("kind", ["parquet", "orc", "gz", "folder", "bucket"])
def test_every_format_and_place_gives_the_same_score(grow, houses, tmp_path, kind, request):
    (path := tmp_path / "a.csv").write_text(text_of(houses))
    expected, table, other = grow(path).metadata["score"], pyarrow.csv.read_csv(path), tmp_path / f"a.{kind}"
    if kind in ("parquet", "orc"):
        getattr(pyarrow, kind).write_table(table, other)
    elif kind == "gz":
        other.write_bytes(gzip.compress(path.read_bytes()))
    elif kind == "folder":
        other.mkdir()
        (other / "part-0.csv").write_text(text_of(houses[:101]))
        pyarrow.parquet.write_table(table.slice(100).select([4, 3, 2, 1, 0]), other / "part-1.parquet")
        (other / "_SUCCESS").touch()
        (other / "README.md").write_text("not a table")
    else:
        other = "gs://demo-project-submit-us-central1/data/*.csv"
        request.getfixturevalue("google").blob(other.replace("*", "a")).upload_from_filename(path)
    assert grow(other).metadata["score"] == expected


@pytest.mark.parametrize(
    ("mangle", "cause"),
    [
        (
            lambda rows: text_of(rows).replace("Sold", "Gone"),
            "no column 'Sold'. Its columns are: Size m2, Price, Town, Listed, Gone.",
        ),
        (
            lambda rows: text_of([*rows[:5], ["12 sqm", *rows[5][1:]], *rows[6:]]),
            "except for '12 sqm' in data row 5 of a.csv",
        ),
        (lambda rows: text_of([*rows[:5], ["Total", "9"], *rows[6:]]), "line 6 has 2 cells, but the header has 5"),
        (lambda rows: text_of(changed(rows, 3, lambda _: "01/02/2026")), "day-first or month-first"),
        (lambda rows: "Size;Sold\n1,234;1\n2,345;0\n", "could mark decimals or thousands"),
        (lambda rows: text_of(changed(rows, 4, lambda _: "1")), "has 1 distinct value"),
        (lambda rows: text_of(rows).replace("Price", "Town"), "2 columns named 'Town'"),
        (lambda rows: "1,2\n3,4\n", "Add a header row"),
        (lambda rows: text_of(rows[:1]), "no rows"),
        (lambda rows: "Size,Sold\n1,0\n2,1\n3,\n", "too few labelled rows"),
        (lambda rows: "", "is empty"),
        (lambda rows: "PK\x03\x04", "Save the sheet as CSV"),
    ],
    ids=range(12),
)
def test_a_bad_table_names_the_cause(grow, houses, tmp_path, mangle, cause):
    (path := tmp_path / "a.csv").write_text(mangle(houses))
    with pytest.raises(InputError, match=re.escape(cause)):
        grow(path, "--cv-folds=5")


def read_back(tmp_path, header, cells, name="a.csv", separator=","):
    """The first column's numbers or categories, and the label's classes."""
    rows = [f"{cell}{separator}{number % 2}" for number, cell in enumerate(cells)]
    (path := tmp_path / name).write_text("\n".join([header, *rows]))
    (scan := ColumnScan(with_values=["y"])).read(files.TableFile(path))
    encoding = choosing.encoding_of(scan, TableSettings("y"))
    first = encoding.features[0]
    assert encoding.label.values == [0, 1]
    return first.values or [value for batch in files.batches(path) for value in first.read(batch).tolist()]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ('"Weight\n(kg)",y', ["1", "2"], [1, 2]),
        ("# of rooms,y", ["1", "2"], [1, 2]),
        ("a,y", ["1.5", "None", "unknown", "2"], [1.5, math.nan, math.nan, 2]),
        ("a,y", ["mild", "None", "n/a"], ["mild", "None"]),
        ("a,y", ["EU", "NA"], ["EU", "NA"]),
        ("a,y", ["900", '"1,011"'], [900, 1011]),
        ("a,y", ["1970-01-02 12:00:00+00:00", "1970-01-03T00:00:00Z"], [1.5, 2]),
        ("a,y", ["1/13/70 12:00 PM", "1/2/70"], [12.5, 1]),
        ('"a", "b", "y"', ['"1.5", "x"', '"2", "z"'], [1.5, 2]),
    ],
)
def test_cells_mean_what_their_writer_meant(tmp_path, header, cells, expected):
    assert read_back(tmp_path, header, cells) == pytest.approx(expected, nan_ok=True)


def test_a_stray_quote_deep_in_a_tsv_loses_no_row(tmp_path):
    cells = [f"row {number}" for number in range(400)]
    cells[250], cells[390] = '"He said', 'it is 5" long'
    assert len(read_back(tmp_path, "text\ty", [*cells, "row 0"], "a.tsv", "\t")) == 400


def test_prediction_follows_the_new_tables_decimal_mark_and_the_labels_spelling(grow, tmp_path):
    rows = "".join(f"{size},5;C{size};{'T' if size > 50 else 'N'}\n" for size in range(100))
    (path := tmp_path / "a.csv").write_text("Size;Id;Sold\n" + rows)
    model = grow(path, "--ignore-columns=id")
    path.write_text("Size,Other\n2.125,a\n93.375,b\n")
    assert model.predict(path) == ["N", "T"]
