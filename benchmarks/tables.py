"""From `submit init --data`, the test error after 30 s on two cores, against FLAML's and AutoGluon's.

The rivals get an environment of their own, since they pin other versions of our libraries.
"""

import argparse
import csv
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import pandas
from sklearn import metrics

from benchmarks.common import ROOT, SCRATCH, environment_of, submit, submit_json, timed
from submit_trainer.predict import SavedModel

SECONDS = 30
START_UP_SECONDS = 1  # of `train`, which max_time does not count
RIVALS = {"flaml": "flaml[automl]", "autogluon": "autogluon.tabular[lightgbm,catboost,xgboost]"}


def divide(source: Path, seed: int) -> tuple[Path, Path]:
    table = pandas.read_parquet(source).sample(frac=1, random_state=seed).reset_index(drop=True)
    train, test = SCRATCH / source.name, SCRATCH / "untouched.parquet"
    table[: len(table) * 4 // 5].to_parquet(train, index=False)
    table[len(table) * 4 // 5 :].to_parquet(test, index=False)
    return train, test


def error(truth: pandas.Series, classes: list, output: list) -> float:
    """By scikit-learn, for every side."""
    if not classes:
        return metrics.root_mean_squared_error(truth, output)
    codes = truth.astype(str).map({str(name): code for code, name in enumerate(classes)})
    shares = np.array(output) / np.sum(output, axis=1, keepdims=True)
    return metrics.log_loss(codes, shares, labels=range(len(classes)))


def ours(train: Path, test: Path, label: str, metric: str) -> dict:
    """The time runs from before `init`, and the search gets what is left of it."""
    start, config = time.perf_counter(), train.with_suffix(".yaml")
    config.unlink(missing_ok=True)
    submit("init", SCRATCH, "--data", train, "--label", label, "--metric", metric)
    limit = f"search.max_time={SECONDS - START_UP_SECONDS - (time.perf_counter() - start):.1f}"
    job = submit_json("train", "--config", config, "--set", limit)[1]
    seconds = time.perf_counter() - start
    model = SavedModel(job["best"]["output"])
    output = model.probabilities(test) if model.classes else model.predict(test)
    trials = sum(trial["state"] == "succeeded" for trial in job["trials"])
    return {"classes": model.classes, "output": output, "seconds": seconds, "remark": f", {trials} trials"}


def theirs(rival: str, train: Path, test: Path, label: str, metric: str) -> dict:
    script, answer = ROOT / "benchmarks/table_rivals.py", SCRATCH / "answer.json"
    timed(
        environment_of(rival, RIVALS[rival], "pyarrow"),
        "-P",
        script,
        rival,
        train,
        test,
        label,
        metric,
        SECONDS,
        answer,
    )
    return json.loads(answer.read_text()) | {"remark": ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, default=ROOT.parent / "shared/data/tables", help="has an index.tsv")
    parser.add_argument("--sides", default="flaml,submit,autogluon", help="the others are set against the first")
    parser.add_argument("--seed", type=int, default=0, help="of the 80/20 split")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    ratios = {side: [] for side in arguments.sides.split(",")}
    for table in csv.DictReader((arguments.tables / "index.tsv").read_text().splitlines(), delimiter="\t"):
        train, test = divide(arguments.tables / f"{table['name']}.parquet", arguments.seed)
        task = (train, test, table["label"], "rmse" if table["task"] == "regression" else "log_loss")
        errors = []
        for side in ratios:
            result = ours(*task) if side == "submit" else theirs(side, *task)
            errors.append(error(pandas.read_parquet(test)[table["label"]], result["classes"], result["output"]))
            ratios[side].append(errors[-1] / errors[0])
            figures = f"{errors[-1]:.5g} ({ratios[side][-1]:.3f}) in {result['seconds']:.0f} s{result['remark']}"
            print(f"{table['name']}, {side}: {task[-1]} {figures}", flush=True)
    print(
        "geometric means: "
        + ", ".join(f"{side} {statistics.geometric_mean(each):.3f}" for side, each in ratios.items())
    )


if __name__ == "__main__":
    main()
