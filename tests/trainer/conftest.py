import json
import os
from pathlib import Path

import numpy as np
import pytest

from submit_trainer.predict import SavedModel
from submit_trainer.training import flags
from submit_trainer.trees import task


@pytest.fixture
def grow(tmp_path, monkeypatch):
    """Trains trees in this process, and returns the saved model."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def grow(data, *more):
        options = [f"--data-input-path={data}", f"--job-dir={tmp_path}/model", "--label=Sold", "--max-steps=12", *more]
        task.train(flags.parse(options))
        return SavedModel(tmp_path / "model")

    return grow


@pytest.fixture
def reports():
    """Those of the metric itself, which is the first to be reported."""

    def reports():
        entries = list(map(json.loads, Path(os.environ["CLOUD_ML_HP_METRIC_FILE"]).read_text().splitlines()))
        return [entry for entry in entries if entry.keys() == entries[0].keys()]

    return reports


@pytest.fixture
def houses():
    """Rows of text: a size, a price, a town, a date, and whether it sold."""
    random, rows = np.random.default_rng(0), [["Size m2", "Price", "Town", "Listed", "Sold"]]
    for _ in range(300):
        size, town = random.uniform(20, 200), random.choice(["Zürich", "Köln", "Le Mans"])
        sold = (size > 100) != (town == "Köln")
        price = "" if random.random() < 0.1 else f"{size * 1000:.1f}"
        rows.append([f"{size:.2f}", price, str(town), f"2026-03-{random.integers(1, 29):02}", str(int(sold))])
    return rows
