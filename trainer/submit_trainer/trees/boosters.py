"""Forests and boosted trees on XGBoost, grown a step at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from submit_trainer.tables.dataset import Chunk, Floats, Numbers
from submit_trainer.trees.learner import Assignment


class _Batches(xgboost.DataIter):
    """Feeds XGBoost a chunk at a time, so that the training rows are never copied whole."""

    def __init__(self, work: Assignment) -> None:
        super().__init__()
        self._work = work
        self._rest: Iterator[Chunk] = iter(work.training)

    def reset(self) -> None:
        self._rest = iter(self._work.training)

    def next(self, input_data: Callable[..., None]) -> bool:
        chunk = next(self._rest, None)
        if chunk is not None:
            weights = self._work.weighting.of(chunk.labels, chunk.weights)
            input_data(data=chunk.features, label=chunk.labels, weight=weights, feature_types=self._work.feature_types)
        return chunk is not None


class _Learner:
    def __init__(self, work: Assignment, settings: dict[str, Any]) -> None:
        bins = work.options.hpo_num_bins
        self._train = xgboost.QuantileDMatrix(
            _Batches(work), max_bin=bins, nthread=work.threads, enable_categorical="c" in work.feature_types
        )
        self._judging, self._features = work.judging, len(work.feature_types)
        self._grown = self._scored = 0
        self._margin: Floats | None = None
        shared = {
            "tree_method": "hist",
            "device": "cuda" if work.gpu else "cpu",
            "max_depth": work.options.hpo_max_depth,
            "max_bin": bins,
            # Deep trees would otherwise cache hundreds of megabytes of histograms.
            "max_cached_hist_node": 512,
            "nthread": work.threads,
            "seed": work.seed,
            "verbosity": 0,
        } | ({"num_class": work.classes} if work.classes > 2 else {})
        self._booster = xgboost.Booster(shared | settings, [self._train])

    def _new_margin(self) -> Floats:
        """The held-out margin, reading only the trees grown since the last call."""
        if self._margin is None or self._scored < self._grown:
            self._margin = self._booster.inplace_predict(
                self._judging,
                iteration_range=(self._scored, self._grown),
                predict_type="margin",
                base_margin=self._margin,
            )
        self._scored = self._grown
        return self._margin

    def importance(self) -> Numbers:
        gains = self._booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{place}", 0.0) for place in range(self._features)], np.float64)

    def save(self, folder: Path, stem: str, steps: int, feature_names: list[str]) -> str:
        booster = self._booster if steps == self._grown else self._booster[:steps]
        booster.feature_names = feature_names
        booster.set_param({"device": "cpu"})
        booster.save_model(folder / f"{stem}.ubj")
        return f"{stem}.ubj"


class Boosting(_Learner):
    def __init__(self, work: Assignment) -> None:
        options = work.options
        settings = {
            "objective": {0: "reg:squarederror", 2: "binary:logistic"}.get(work.classes, "multi:softprob"),
            "eta": options.hpo_lr,
            "alpha": options.hpo_alpha,
            "lambda": options.hpo_lambda,
            "gamma": options.hpo_gamma,
            "subsample": options.hpo_subsample,
            "colsample_bylevel": options.hpo_colsample,
            "min_child_weight": options.hpo_min_child_weight,
            # XGBoost's generator belongs to the thread, which several of a bag's models may share.
            "seed_per_iteration": True,
        }
        super().__init__(work, settings)
        self._classes = work.classes

    def grow(self, steps: int) -> Iterator[int]:
        while self._grown < steps:
            self._booster.update(self._train, self._grown)
            self._grown += 1
            yield self._grown

    def predict(self) -> Floats:
        margin = self._new_margin()
        if self._classes > 2:
            odds = np.exp(margin - margin.max(axis=1, keepdims=True))
            return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)
        return np.asarray(1 / (1 + np.exp(-margin.clip(-80))), np.float32) if self._classes else margin


class Forest(_Learner):
    """A true random forest: every tree fits the labels themselves, on its own bootstrap sample.

    Each leaf holds its mean divided by the number of trees, so the saved model's plain sum is the average.
    """

    def __init__(self, work: Assignment) -> None:
        settings = {
            "objective": "reg:squarederror",
            "eta": 1 / work.steps,
            "lambda": 0,
            "base_score": 0,
            "colsample_bynode": work.options.hpo_max_features,
        }
        super().__init__(work, settings)
        labels = work.training.labels()
        weights = work.weighting.of(labels, work.training.weights())
        self._weights = None if weights is None else weights[:, None]
        self._targets = labels[:, None] == np.arange(work.classes) if work.classes > 2 else labels[:, None]
        self._random = np.random.default_rng([work.seed, xgboost.collective.get_rank()])
        # Looking a random byte up here is several times faster than drawing from Poisson(1).
        self._draws = np.repeat(np.arange(6, dtype=np.float32), [94, 94, 47, 16, 4, 1])
        self._steps, self._votes = work.steps, work.classes > 0

    def grow(self, steps: int) -> Iterator[int]:
        while self._grown < steps:
            weights = self._draws[self._random.integers(0, 256, (len(self._targets), 1), np.uint8)]
            if self._weights is not None:
                weights *= self._weights
            hessian = np.broadcast_to(weights, self._targets.shape)
            self._booster.boost(
                self._train, self._grown, grad=-weights * self._targets, hess=np.ascontiguousarray(hessian)
            )
            self._grown += 1
            yield self._grown

    def predict(self) -> Floats:
        total = self._new_margin()
        if self._grown == self._steps:
            return total
        mean = total * np.float32(self._steps / self._grown)
        # Unrounded, a tied vote would fall either way with the planned number of trees.
        return mean.round(5) if self._votes else mean
