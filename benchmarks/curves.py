"""Replays our stopping rule and Optuna's pruners on published learning curves.

FOLDER holds any of taskset.parquet, lcbench_yahpo.parquet and nmtlc.parquet: a row for each config, with its `task`,
its parameters and its `curve`. docs/benchmarks.md gives the method.
"""

import argparse
import json
import math
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import pyarrow.parquet

from submitter import Job, Trial
from submitter.search.stopping import StoppingRule

# Each set's goal, and which of a run's values counts.
SETS = {"taskset": ("minimize", "last"), "lcbench_yahpo": ("maximize", "last"), "nmtlc": ("minimize", "best")}
NOT_PARAMETERS = ("task", "config", "curve", "final_test", "seconds_per_epoch")
TRIALS, BUDGET_IN_TRIALS = 50, 20
PRUNERS = {
    "median": optuna.pruners.MedianPruner,
    "asha": lambda: optuna.pruners.SuccessiveHalvingPruner(min_resource=1),
    "hyperband": lambda: optuna.pruners.HyperbandPruner(min_resource=1),
}
optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass(frozen=True)
class Task:
    goal: str
    measurement: str
    points: list[dict]
    curves: list[list[float]]
    start_up: float  # what starting a trial costs, as a share of a mean one

    @property
    def sign(self) -> int:
        return 1 if self.goal == "maximize" else -1

    def value(self, curve: list[float]) -> float:
        return curve[-1] if self.measurement == "last" else max(curve, key=lambda value: self.sign * value)


class Unstopped:
    def run(self, point: dict, curve: list[float]) -> int:
        """Returns the steps that the trial took. A rule is shown one value at a time, and never the length."""
        return len(curve)


class Ours:
    def __init__(self, task: Task, start_up_steps: float, is_time_the_limit: bool) -> None:
        search = {"metric": "score", "goal": task.goal, "measurement": task.measurement, "max_trials": TRIALS}
        self._rule = StoppingRule(Job(search=search | {"parameters": {"unused": {"type": "switch"}}}))
        self._task, self._start_up, self._is_replaced, self._trials = task, start_up_steps, is_time_the_limit, []

    def run(self, point: dict, curve: list[float]) -> int:
        trial = Trial(len(self._trials) + 1, point, started=0, seconds_per_step=1)
        self._trials.append(trial)
        for step, value in enumerate(curve, 1):
            trial.measurements.append((step, value))
            if step < len(curve) and self._rule.reason_to_stop(trial, self._trials, is_replaced=self._is_replaced):
                break
        trial.state, trial.ended = "succeeded" if step == len(curve) else "stopped", self._start_up + step
        trial.value = self._task.value(curve[:step])
        return step


class Pruned:
    def __init__(self, task: Task, pruner: optuna.pruners.BasePruner, seed: int) -> None:
        self._task = task
        sampler, name = optuna.samplers.RandomSampler(), f"seed-{seed}"  # Hyperband deals out brackets by the name
        self._study = optuna.create_study(direction=task.goal, sampler=sampler, pruner=pruner, study_name=name)

    def run(self, point: dict, curve: list[float]) -> int:
        trial = self._study.ask()
        for step, value in enumerate(curve, 1):
            trial.report(value, step)
            if step < len(curve) and trial.should_prune():
                self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return step
        self._study.tell(trial, self._task.value(curve))
        return len(curve)


def replay(task: Task, rule_name: str, seed: int) -> dict[str, float]:
    order = np.random.default_rng(seed).permutation(len(task.curves)).tolist()
    scores = [task.sign * task.value(curve) for curve in task.curves]
    mean_length = statistics.fmean(map(len, task.curves))
    start_up = task.start_up * mean_length

    def search(is_time_the_limit: bool):
        """Each trial's config, its steps, and whether it ran to its end."""
        if rule_name in PRUNERS:
            rule = Pruned(task, PRUNERS[rule_name](), seed)
        else:
            rule = Ours(task, start_up, is_time_the_limit) if rule_name == "ours" else Unstopped()
        for config in order if is_time_the_limit else order[:TRIALS]:
            steps = rule.run(task.points[config], task.curves[config])
            yield config, steps, steps == len(task.curves[config])

    counted = list(search(is_time_the_limit=False))
    winner = max(scores[config] for config, _, is_whole in counted if is_whole)
    left, best_in_time = BUDGET_IN_TRIALS * (mean_length + start_up), -math.inf
    for config, steps, is_whole in search(is_time_the_limit=True):
        if (left := left - start_up - steps) < 0:
            break
        best_in_time = max(best_in_time, scores[config]) if is_whole else best_in_time
    top, middle = max(scores), statistics.median(scores)
    return {
        "steps_share": sum(steps for _, steps, _ in counted) / sum(len(task.curves[c]) for c in order[:TRIALS]),
        "best_stopped": float(winner < max(scores[config] for config in order[:TRIALS])),
        "regret_equal_budget": (top - max(best_in_time, min(scores))) / (top - middle) if top > middle else 0.0,
    }


def replay_seeds(task: Task, rule_name: str, seeds: range) -> list[dict[str, float]]:
    return [replay(task, rule_name, seed) for seed in seeds]


def read_tasks(path: Path, start_up: float) -> list[Task]:
    """Without the runs that diverged."""
    tasks: dict[str, Task] = {}
    for row in pyarrow.parquet.read_table(path).to_pylist():
        if row["curve"] and all(value is not None and math.isfinite(value) for value in row["curve"]):
            task = tasks.setdefault(row["task"], Task(*SETS[path.stem], [], [], start_up))
            known = {name: value for name, value in row.items() if value is not None and value == value}
            task.points.append({name: value for name, value in known.items() if name not in NOT_PARAMETERS})
            task.curves.append(row["curve"])
    return list(tasks.values())


def main() -> None:
    rules = ["none", "ours", *PRUNERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--json", action="store_true", help="print {set: {rule: {figure: share}}}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rules", nargs="+", choices=rules, default=rules)
    parser.add_argument("--start-up", type=float, default=0.0, help="each trial's, as a share of a mean trial")
    options = parser.parse_args()
    paths = [path for name in SETS if (path := options.folder / f"{name}.parquet").is_file()]
    if not paths:
        sys.exit(f"{options.folder} holds none of: {', '.join(f'{name}.parquet' for name in SETS)}")
    results = {}
    with ProcessPoolExecutor() as pool:
        for path in paths:
            tasks, results[path.stem] = read_tasks(path, options.start_up), {}
            work = {r: [pool.submit(replay_seeds, t, r, range(options.seeds)) for t in tasks] for r in options.rules}
            for rule, parts in work.items():
                runs = [run for part in parts for run in part.result()]
                means = results[path.stem][rule] = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
                if not options.json:
                    figures = ", ".join(f"{key} {value:.3f}" for key, value in means.items())
                    print(f"{path.stem:<14} {rule:<10} {figures}", flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
