"""Chooses the next point with Optuna's TPE, whose cost grows slowly with the number of trials."""

from collections.abc import Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from submitter.job.space import Point, Search
from submitter.search.cube import Cube
from submitter.search.sampler import Result

optuna.logging.set_verbosity(optuna.logging.ERROR)


class ParzenSampler:
    def __init__(self, search: Search, seed: int) -> None:
        self._cube = Cube(search.parameters)
        self._study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        self._told = 0
        self._axes: dict[str, BaseDistribution] = {
            str(column): CategoricalDistribution(range(count)) if count else FloatDistribution(0, 1)
            for column, count in enumerate(self._cube.category_counts)
        }

    def choose(self, results: Sequence[Result]) -> Point:
        """`results` must begin with those of the last call."""
        news, self._told = results[self._told :], len(results)
        rows = self._cube.snapped(self._cube.encode([point for point, _ in news]))
        for row, (_, score) in zip(rows, news, strict=True):
            place = dict(zip(self._axes, np.maximum(row, 0).tolist(), strict=True))
            self._study.add_trial(optuna.trial.create_trial(params=place, distributions=self._axes, value=score))
        asked = self._study.ask(self._axes)
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # it comes back among the results
        return self._cube.decode(self._cube.snapped(np.array([[asked.params[name] for name in self._axes]], float))[0])
