"""The example's search on 100,000 flights, against Optuna's default with pandas and scikit-learn."""

import argparse
import time

import numpy as np
import optuna
import pandas
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import ROOT, SCRATCH, flights, submit_json
from submit_trainer.tables import loading
from submit_trainer.tables.dataset import Alone
from submit_trainer.tables.locations import Locations
from submit_trainer.tables.settings import TableSettings


def by_hand(path, seed: int) -> tuple[float, float]:
    """On the same held-out rows as our trainer, so that the accuracies compare."""
    chunks = loading.load(Locations([str(path)], []), TableSettings("ArrDelayBinary"), Alone(), SCRATCH).chunks
    held = np.concatenate([chunk.folds == 0 for chunk in chunks])
    start, table = time.perf_counter(), pandas.read_parquet(path)
    labels = table.pop("ArrDelayBinary")

    def accuracy(trial: optuna.Trial) -> float:
        forest = RandomForestClassifier(
            trial.suggest_int("trees", 100, 200),
            max_depth=trial.suggest_int("depth", 9, 17),
            max_features=trial.suggest_float("features", 0.2, 0.6),
            n_jobs=-1,
        )
        return forest.fit(table[~held], labels[~held]).score(table[held], labels[held])

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(accuracy, 20)
    return time.perf_counter() - start, study.best_value


def ours(path, seed: int) -> tuple[float, float]:
    settings = ("--set", f"args=[--model-type=RandomForest, --data-input-path={path}]", "--set", f"search.seed={seed}")
    seconds, job = submit_json("train", "--config", ROOT / "job_configs/example.json", *settings)
    return seconds, job["best"]["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="there are 327,346 in all")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path, runs = flights(parser.parse_args().rows), {ours: [], by_hand: []}
    for seed in (1, 2, 3):
        for side, results in runs.items():
            results.append(side(path, seed))
            print(f"{side.__name__}, seed {seed}: {results[-1][0]:.0f} s, accuracy {results[-1][1]:.4f}", flush=True)
    (seconds, best), (their_seconds, their_best) = np.median(list(runs.values()), axis=1)
    print(f"medians: {their_seconds / seconds:.1f} times faster, accuracy {best - their_best:+.4f}")


if __name__ == "__main__":
    main()
