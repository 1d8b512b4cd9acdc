"""Trials that our sampler needs to match what Optuna's default reaches in 50.

Needs `simple-hpo-bench`. The sampler was tuned on its HPOLib tasks only; HPOBench is the check.
"""

import argparse
import itertools
import statistics
from concurrent.futures import ProcessPoolExecutor

import hpo_benchmarks
import optuna

from submitter.job.space import Search
from submitter.search.suggestions import Suggestions

BUDGET = 50
SUITES = {"hpolib": hpo_benchmarks.HPOLib, "hpobench": hpo_benchmarks.HPOBench}


def objective(suite, dataset, seed):
    task = SUITES[suite](dataset, seed=seed)
    ((metric, direction),) = task.directions.items()
    return lambda point: task(point)[metric] * (1 if direction == "maximize" else -1)


def default_search(suite, dataset, seed):
    """Ordered values are given by position, which serves TPE better than categories do."""
    score = objective(suite, dataset, seed)

    def pick(trial, name, values):
        if isinstance(values[0], str):
            return trial.suggest_categorical(name, values)
        return values[trial.suggest_int(name, 0, len(values) - 1)]

    space = SUITES[suite].search_space
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(lambda trial: score({name: pick(trial, name, v) for name, v in space.items()}), BUDGET)
    return study.best_value


def our_search(suite, dataset, seed, earlier=()):
    parameters = {
        name: {"type": "categorical" if isinstance(values[0], str) else "discrete", "values": values}
        for name, values in SUITES[suite].search_space.items()
    }
    score = objective(suite, dataset, seed)
    suggestions = Suggestions(Search(metric="m", max_trials=BUDGET, seed=seed, parameters=parameters), earlier)
    for number in range(1, BUDGET + 1):
        point = suggestions.ask(number)
        value = score(point)
        suggestions.tell(number, value)
        yield point, value


def trials_to(target, results):
    return next((number for number, (_, value) in enumerate(results, 1) if value >= target), BUDGET + 1)


def measure(suite, seeds, pool):
    """The target of a task is the median over seeds of the default's best after 50 trials."""
    names = SUITES[suite].available_dataset_names
    cases = [(suite, name, seed) for name in names for seed in seeds]
    bests = dict(zip(cases, pool.map(default_search, *zip(*cases, strict=True)), strict=True))
    targets = {name: statistics.median(bests[suite, name, seed] for seed in seeds) for name in names}
    cold = dict(zip(cases, pool.map(whole_search, cases), strict=True))
    needed = {"cold": [trials_to(targets[case[1]], cold[case]) for case in cases]}
    for label, shift in (("another dataset", 1), ("same dataset", 0)):
        # The earlier search is another seed's, so it shares no random draw with this one.
        sources = [
            cold[suite, names[(names.index(name) + shift * (1 + seed % (len(names) - 1))) % len(names)], other]
            for name in names
            for seed, other in zip(seeds, [*seeds[1:], seeds[0]], strict=True)
        ]
        needed[label] = list(pool.map(warm_search, cases, sources, (targets[case[1]] for case in cases)))
    for label, counts in needed.items():
        by_task = [statistics.median(part) for part in zip(*[iter(counts)] * len(seeds), strict=True)]
        print(f"{suite}, {label}: pooled median {statistics.median(counts):g} trials; by task {by_task}", flush=True)


def whole_search(case):
    return list(our_search(*case))


def warm_search(case, earlier, target):
    return trials_to(target, our_search(*case, earlier))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1)
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as executor:
        for name in arguments.suites:
            measure(name, list(itertools.islice(itertools.count(arguments.first_seed), arguments.seeds)), executor)
