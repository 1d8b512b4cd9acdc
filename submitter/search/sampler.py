"""An Optuna sampler: a Gaussian process over ranks, which can learn from an earlier search."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from submitter.search.gaussian import Array, Points, Process, expected_improvement, normal_scores

_RANDOM_TRIALS = 5
_EARLIER_WINNERS = 3
_MOST_TRIALS = 150  # the fit grows with the cube of this; TPE takes over beyond it
_MOST_EARLIER = 80
_CANDIDATES = 400
_FEW_VALUES = 10
# Ranks make the tiniest gain look large, so a search could polish one point for ever. Every other trial
# therefore keeps this share of some range away from all earlier ones.
_BERTH = 0.04


class _Axis:
    """One parameter as a coordinate: from 0 to 1, or a category's index."""

    def __init__(self, space: BaseDistribution) -> None:
        self._space = space
        self.choices = len(space.choices) if isinstance(space, CategoricalDistribution) else 0
        self.is_coarse = True
        if isinstance(space, IntDistribution | FloatDistribution):
            self.is_coarse = bool(space.step and (space.high - space.low) / space.step < _FEW_VALUES)
            self._step, self._limits, self._log = space.step, (space.low, space.high), space.log
            half = (space.step or 0) / 2  # so that the end values are as likely as the others
            self._low, high = self._warp(np.array([space.low - half, space.high + half]))
            self._span = (high - self._low) or 1.0

    def _warp(self, values: Array) -> Array:
        return np.log(values) if self._log else values

    def _values(self, coordinates: Array) -> Array:
        values = self._low + np.clip(coordinates, 0, 1) * self._span
        values = np.exp(values) if self._log else values
        if self._step:
            values = self._limits[0] + np.round((values - self._limits[0]) / self._step) * self._step
        return np.asarray(np.clip(values, *self._limits))

    def encode(self, value: Any) -> float:
        if value is None:  # the earlier search did not tune it: equally far from every choice, or mid-range
            return -1.0 if self.choices else 0.5
        internal = self._space.to_internal_repr(value)
        return internal if self.choices else float((self._warp(np.array(internal)) - self._low) / self._span)

    def decode(self, coordinate: float) -> Any:
        return self._space.to_external_repr(coordinate if self.choices else float(self._values(np.array(coordinate))))

    def snap(self, coordinates: Array) -> Array:
        return coordinates if self.choices else (self._warp(self._values(coordinates)) - self._low) / self._span

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return random.integers(self.choices, size=count).astype(float) if self.choices else random.random(count)


class RankGPSampler(BaseSampler):
    """`earlier` holds parameters and scores, higher being better, from a search that may have differed."""

    def __init__(
        self,
        space: Mapping[str, BaseDistribution],
        *,
        seed: int | None = None,
        earlier: Sequence[tuple[Mapping[str, Any], float]] = (),
    ) -> None:
        self._space = dict(space)
        self._axes = {name: _Axis(distribution) for name, distribution in space.items()}
        self._random = np.random.default_rng(seed)
        self._fallback = TPESampler(seed=seed)
        self._categorical = np.array([axis.choices > 0 for axis in self._axes.values()])
        self._process = Process(self._categorical, [axis.is_coarse for axis in self._axes.values()])
        self._threads = ThreadpoolController()
        ranked = sorted(earlier, key=lambda result: -result[1])
        kept = np.unique(np.round(np.linspace(0, 1, _MOST_EARLIER) ** 2 * (len(ranked) - 1)).astype(int))
        kept = kept if len(ranked) > _MOST_EARLIER else np.arange(len(ranked))
        self._earlier = self._encode([ranked[index][0] for index in kept])
        self._earlier_scores = normal_scores(np.array([score for _, score in ranked]))[kept]

    def _encode(self, points: Sequence[Mapping[str, Any]]) -> Array:
        rows = [[axis.encode(point.get(name)) for name, axis in self._axes.items()] for point in points]
        return np.array(rows, float).reshape(len(points), len(self._axes))

    def _snapped(self, rows: Array) -> Array:
        return np.column_stack([axis.snap(column) for axis, column in zip(self._axes.values(), rows.T, strict=True)])

    def _anywhere(self, count: int) -> Array:
        return self._snapped(np.column_stack([axis.draw(self._random, count) for axis in self._axes.values()]))

    def _near(self, centres: Array, count: int) -> Array:
        """Copies of the centres with about two coordinates moved."""
        rows = centres[self._random.integers(len(centres), size=count)]
        shifted = rows + self._random.normal(size=rows.shape) * self._random.choice([0.05, 0.2, 0.4], (count, 1))
        moved = (self._random.random(rows.shape) < 2 / max(2, rows.shape[1])) | (rows < 0)
        return self._snapped(np.where(moved, np.where(self._categorical, self._anywhere(count), shifted), rows))

    @staticmethod
    def _unseen(rows: Array, seen: Array, berth: float = 0.0) -> Array:
        """The rows further than `berth` from all that were seen; failing that the new ones, or else all."""
        gaps = cdist(rows, seen, "chebyshev").min(axis=1, initial=np.inf)
        return next((fresh for least in (berth, 0) if len(fresh := rows[gaps > least + 1e-9])), rows)

    @staticmethod
    def _score(trial: FrozenTrial, sign: int) -> float:
        """A failed trial ranks last; a pruned one by its last report."""
        value = (
            trial.value
            if trial.last_step is None or trial.value is not None
            else trial.intermediate_values[trial.last_step]
        )
        return -np.inf if value is None or np.isnan(value) or trial.state == TrialState.FAIL else sign * value

    def _most_promising(self, tried: Array, scores: Array, pending: Array) -> Array:
        rows = np.vstack([self._earlier, tried])
        known = np.append(self._earlier_scores, normal_scores(scores))
        points = Points(rows, np.arange(len(rows)) < len(self._earlier))
        self._process.fit(points, known)
        seen = np.vstack([tried, pending])
        expected = self._process.predict(points, known, seen)[0]
        if len(pending):  # believing the model about running trials sends the next one elsewhere
            known = np.append(known, expected[len(tried) :])
            points = Points(np.vstack([rows, pending]), np.append(points.is_earlier, np.zeros(len(pending), bool)))
        leaders = np.vstack([tried[np.argsort(-scores)[:5]], self._earlier[:_EARLIER_WINNERS]])
        candidates = np.vstack([self._anywhere(_CANDIDATES), self._near(leaders, _CANDIDATES)])
        for _ in range(3):  # climb from the best candidates
            candidates = self._unseen(candidates, seen, _BERTH * (len(seen) % 2))
            gain = expected_improvement(*self._process.predict(points, known, candidates), expected.max())
            top = candidates[np.argsort(-gain)[:5]]
            candidates = np.vstack([top, self._near(top, _CANDIDATES // 2)])
        return np.asarray(top[0])

    def _choose(self, study: Study, others: list[FrozenTrial]) -> Array:
        done = [trial for trial in others if trial.state.is_finished()]
        tried = self._encode([trial.params for trial in done])
        pending = self._encode([trial.params for trial in others if trial.state == TrialState.RUNNING])
        seen = np.vstack([tried, pending])
        if len(self._earlier) and len(seen) < _EARLIER_WINNERS:
            winners = self._snapped(np.where(self._earlier < 0, self._anywhere(len(self._earlier)), self._earlier))
            return np.asarray(self._unseen(np.vstack([winners, self._anywhere(_CANDIDATES)]), seen)[0])
        if len(done) < 2 or (len(seen) < _RANDOM_TRIALS and not len(self._earlier)):
            return np.asarray(self._unseen(self._anywhere(_CANDIDATES), seen)[0])
        sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
        # The trials have the cores, and matrices this small only lose by threading.
        with self._threads.limit(limits=1):
            return self._most_promising(tried, np.array([self._score(trial, sign) for trial in done]), pending)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {name: space for name, space in self._space.items() if not space.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        others = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number and other.params]
        if len(others) >= _MOST_TRIALS:
            return self._fallback.sample_relative(study, trial, search_space)
        row = self._choose(study, others)
        return {
            name: axis.decode(x)
            for (name, axis), x in zip(self._axes.items(), row, strict=True)
            if name in search_space
        }

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._fallback.sample_independent(study, trial, param_name, param_distribution)
