"""Fits FLAML or AutoGluon with its defaults, for `benchmarks.tables`. It runs in the rival's own environment."""

import json
import sys
import tempfile
import time
from pathlib import Path

import pandas


def flaml(train: pandas.DataFrame, label: str, metric: str, seconds: int, folder: str):
    from flaml import AutoML

    model, start = AutoML(), time.perf_counter()
    task = "regression" if metric == "rmse" else "classification"
    model.fit(dataframe=train, label=label, task=task, metric=metric, time_budget=seconds, n_jobs=2, verbose=0)
    return model, [] if metric == "rmse" else list(model.classes_), time.perf_counter() - start


def autogluon(train: pandas.DataFrame, label: str, metric: str, seconds: int, folder: str):
    from autogluon.tabular import TabularPredictor

    kind = "regression" if metric == "rmse" else "binary" if train[label].nunique() == 2 else "multiclass"
    model, start = TabularPredictor(label, kind, metric, folder, verbosity=0), time.perf_counter()
    model.fit(train, time_limit=seconds, num_cpus=2)
    return model, [] if metric == "rmse" else model.class_labels, time.perf_counter() - start


def main(rival: str, train: str, test: str, label: str, metric: str, seconds: str, answer: str) -> None:
    rows = pandas.read_parquet(test).drop(columns=label)
    with tempfile.TemporaryDirectory() as folder:
        fit = {"flaml": flaml, "autogluon": autogluon}[rival]
        model, classes, taken = fit(pandas.read_parquet(train), label, metric, int(seconds), folder)
        output = pandas.DataFrame(model.predict_proba(rows) if classes else model.predict(rows)).to_numpy()
    Path(answer).write_text(
        json.dumps({"classes": list(map(str, classes)), "output": output.tolist(), "seconds": taken})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
