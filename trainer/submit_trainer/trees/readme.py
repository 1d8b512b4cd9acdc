"""The README beside a saved model, with code that predicts without this package."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from submit_trainer.tables.missing import MISSING_WORDS
from submit_trainer.trees import treelite_forest

_NOTE = """\
# A model of {label}

It scored {measure} = {score:.5g} on {rows:,} held-out rows: {which}.{retrained}
`metadata.json` has its other scores, and the name and type of each feature. With `submit` installed, run
`submit-predict THIS_FOLDER TABLE`.

Without it, {library} gives the same answers through the code below. Give it a pandas table with the training table's
headings. Read a CSV with `pd.read_csv(path, dtype=str, keep_default_na=False)`, or pandas would change codes such as 01
and None. Numbers must have no currency signs or decimal commas, and years must have four digits.

```python
{code}```
"""
_FEATURES = """\
import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import {module}

MISSING = {missing}


def folded(cell):
    text = str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
    return unicodedata.normalize("NFC", text.strip()).casefold()


def number(cell):
    return float(cell[:-1]) / 100 if isinstance(cell, str) and cell.endswith("%") else float(cell)


def encode(cells, feature):
    reader, values = feature["reader"], feature["values"]
    if reader == "text":
        return cells.map(folded, na_action="ignore").map({{folded(text): n for n, text in enumerate(values)}})
    cells = cells.mask(cells.map(folded, na_action="ignore").isin(MISSING))
    if reader == "yes/no":
        yes = ["1", "yes", "true", "y", "t", "wahr", "ja", "oui", "vrai"]
        return cells.map(lambda cell: folded(cell) in yes, na_action="ignore")
    if reader == "time of day":
        times = pd.to_datetime(cells.map(str, na_action="ignore"), format="mixed").dt.floor("s")
        return (times - times.dt.normalize()) / pd.Timedelta(hours=1)
    if reader in ("number", "decimal comma"):
        numbers = cells.map(number, na_action="ignore").astype(float).replace([np.inf, -np.inf], np.nan)
        return numbers.map({{value: n for n, value in enumerate(values)}}) if values else numbers - feature["origin"]
    times = pd.to_datetime(cells, format="mixed", dayfirst=reader == "day/month/year", utc=True).dt.floor("s")
    return {{
        None: (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1) - feature["origin"],
        "hour": (times - times.dt.normalize()) / pd.Timedelta(hours=1),
        "weekday": times.dt.day_of_week,
        "month": times.dt.month,
    }}[feature["part"]]


def predict(table, folder="."):
    facts = json.loads(Path(folder, "metadata.json").read_text(encoding="utf-8"))
    columns = [encode(table[feature["name"]], feature).astype(float) for feature in facts["features"]]
    features = np.column_stack(columns).astype(np.float32)
"""
_XGBOOST = """\
    models = [xgboost.Booster(model_file=Path(folder, name)) for name in facts["files"]]
    output = np.mean([model.inplace_predict(features) for model in models], axis=0)
"""
_TREELITE = """\
    model = treelite.Model.deserialize(str(Path(folder, facts["file"])))
    output = treelite.gtil.predict(model, np.nan_to_num(features, nan=-1e30)).reshape(len(features), -1)
"""
_SPREAD = """\
    votes, output = output, np.zeros((len(features), len(facts["label"]["values"])))
    output[:, np.load(Path(folder, "classes.npy"))] = votes
"""
_NUMBER = "    return output.ravel()\n"
_CLASSES = '    classes = np.array(facts["classes"])\n'
_LIKELIEST = "    return classes[output.argmax(axis=1)]\n"
_BY_THRESHOLD = """\
    second = output.reshape(len(features), -1)[:, -1]  # the probability of classes[1]
    if facts["threshold"] == 0.5:
        return classes[(second > 0.5).astype(int)]
    positive = facts["positive"]
    is_flagged = (second if positive else 1 - second) >= facts["threshold"]
    return classes[np.where(is_flagged, positive, 1 - positive)]
"""


def _without_markup(text: str) -> str:
    return " ".join(re.sub(r"[^\w .,:%-]", " ", text).split())


def _code(classes: int, *, is_treelite: bool) -> str:
    parts = [_FEATURES.format(module="treelite" if is_treelite else "xgboost", missing=list(MISSING_WORDS))]
    parts.append(_TREELITE if is_treelite else _XGBOOST)
    if is_treelite and classes:
        parts.append(_SPREAD)
    if classes:
        parts += [_CLASSES, _BY_THRESHOLD if classes == 2 else _LIKELIEST]
    else:
        parts.append(_NUMBER)
    return "".join(parts)


def write(folder: Path, facts: Mapping[str, Any], *, is_retrained: bool) -> None:
    is_treelite = facts["file"] == treelite_forest.MODEL_FILE
    note = _NOTE.format(
        label=_without_markup(facts["label"]["name"]),
        which=_without_markup(facts["held_out"]["which"]),
        retrained=" It was then trained again, on every row." if is_retrained else "",
        measure=facts["measure"],
        score=facts["score"],
        rows=facts["held_out"]["rows"],
        library="Treelite" if is_treelite else "plain XGBoost",
        code=_code(len(facts["classes"]), is_treelite=is_treelite),
    )
    (folder / "README.md").write_text(note, encoding="utf-8")
