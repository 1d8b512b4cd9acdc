"""A small Gaussian process: a Matérn 5/2 kernel over the unit cube, shared with one earlier search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

Array = NDArray[np.float64]
_ROOT5 = np.sqrt(5.0)
# Log-normal priors, as centre and width. The last is on the logit of the two searches' correlation.
_SIGNAL, _NOISE, _LIKENESS = (0.0, 1.0), (-3.5, 1.2), (1.0, 1.0)
# On length scales. An axis of a few values cannot show fine detail; a continuous one often has some.
_COARSE_LENGTH, _FINE_LENGTH = (0.5, 0.5), (-0.5, 0.8)
_FEW_VALUES, _MANY_VALUES = 6, 10  # between these, an axis is partly of each kind
# Far from every trial a poor score is expected, or the many corners of the cube would each be tried.
_UNTRIED_SCORE = -1.5
_OFFSET = 0.1  # the variance of each search's own level
# Theta holds the settings that are fitted, as logarithms or a logit: a length scale for each axis, then three more.
_LENGTHS_AT, _SIGNAL_AT, _NOISE_AT, _LIKENESS_AT = slice(-3), -3, -2, -1


def normal_scores(values: Array) -> Array:
    """Ranks as normal quantiles, so that the metric's scale and outliers do not matter. Ties share a rank."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return np.asarray(special.ndtri(ranks / len(values)))


def warped(scores: Array) -> Array:
    """Scores with a mean of 0 and a deviation of 1, in which neither failures nor outliers hide the rest.

    The worse half keep only their ranks. The better half are midway between their ranks and their true sizes:
    sizes find the top of a smooth hill, and ranks tell apart results that are nearly level.
    """
    ranks = normal_scores(scores)
    middle = np.sort(scores)[(len(scores) - 1) // 2]
    if not np.isfinite(middle):  # most have failed
        middle = scores[np.isfinite(scores)].min(initial=np.inf)
    is_better = scores > middle
    if not is_better.any():
        return ranks
    gains = scores[is_better] / 2 - middle / 2  # halved: no overflow
    gains /= gains.max() or 1.0
    level = ranks[scores == middle][0]
    sizes = level + gains * np.linalg.norm(ranks[is_better] - level) / (np.linalg.norm(gains) or 1.0)
    ranks[is_better] = (ranks[is_better] + sizes) / 2
    return np.asarray((ranks - ranks.mean()) / ranks.std())


@dataclass(frozen=True)
class Points:
    coordinates: Array  # a categorical value is its index
    is_earlier: NDArray[np.bool_]


class Process:
    def __init__(self, categorical: NDArray[np.bool_], value_counts: Array) -> None:
        self._categorical = categorical
        fineness = np.where(categorical, 0, np.interp(value_counts, (_FEW_VALUES, _MANY_VALUES), (0, 1)))
        lengths = np.outer(1 - fineness, _COARSE_LENGTH) + np.outer(fineness, _FINE_LENGTH)
        priors = np.vstack([lengths, _SIGNAL, _NOISE, _LIKENESS])
        self._centre, self._width = priors[:, 0], priors[:, 1]
        self._theta = self._centre.copy()

    def _gaps(self, a: Points, b: Points) -> Array:
        """Squared distances along each axis: axis, a, b."""
        gaps = np.square(a.coordinates.T[:, :, None] - b.coordinates.T[:, None, :])
        gaps[self._categorical] = np.minimum(gaps[self._categorical], 1.0)
        return gaps

    @staticmethod
    def _kernel(theta: Array, squared_distance: Array, same: NDArray[np.bool_]) -> tuple[Array, Array]:
        """The covariance without offsets, and the factor that its derivatives by length share."""
        distance = _ROOT5 * np.sqrt(squared_distance)
        decay = np.exp(theta[_SIGNAL_AT] - distance) * np.where(same, 1.0, special.expit(theta[_LIKENESS_AT]))
        return decay * (1 + distance + distance**2 / 3), decay * (1 + distance) * 5 / 3

    def fit(self, points: Points, scores: Array) -> None:
        """A few steps towards the most probable settings, from where the last fit ended."""
        gaps, same = self._gaps(points, points), points.is_earlier[:, None] == points.is_earlier
        identity, scores = np.eye(len(scores)), scores - _UNTRIED_SCORE

        def loss(theta: Array) -> tuple[float, Array]:
            kernel, slope = self._kernel(theta, np.tensordot(np.exp(-2 * theta[_LENGTHS_AT]), gaps, 1), same)
            factor = linalg.cho_factor(
                kernel + _OFFSET * same + np.exp(theta[_NOISE_AT]) * identity, check_finite=False
            )
            inverse = linalg.cho_solve(factor, identity, check_finite=False)
            weights = inverse @ scores
            pull = (inverse - np.outer(weights, weights)) / 2
            by_length = np.tensordot(gaps, pull * slope, 2) * np.exp(-2 * theta[_LENGTHS_AT])
            by_likeness = (pull * kernel)[~same].sum() * special.expit(-theta[_LIKENESS_AT])
            by_signal, by_noise = (pull * kernel).sum(), np.trace(pull) * np.exp(theta[_NOISE_AT])
            gradient = np.append(by_length, [by_signal, by_noise, by_likeness])
            surprise = (theta - self._centre) / self._width
            value = scores @ weights / 2 + np.log(np.diag(factor[0])).sum() + surprise @ surprise / 2
            return float(value), gradient + surprise / self._width

        bounds = list(zip(self._centre - 4 * self._width, self._centre + 4 * self._width, strict=True))
        options = {"maxfun": 15, "ftol": 1e-4}
        fitted = optimize.minimize(loss, self._theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self._theta = fitted.x

    def _covariance(self, a: Points, b: Points) -> Array:
        same = a.is_earlier[:, None] == b.is_earlier
        weights, squared = np.exp(-2 * self._theta[_LENGTHS_AT]), np.zeros(same.shape)
        for columns, measure in ((~self._categorical, "sqeuclidean"), (self._categorical, "hamming")):
            if columns.any():
                total = weights[columns].sum() if measure == "hamming" else 1.0  # which takes their weighted mean
                ours, theirs = a.coordinates[:, columns], b.coordinates[:, columns]
                squared += total * cdist(ours, theirs, measure, w=weights[columns])
        return np.asarray(self._kernel(self._theta, squared, same)[0] + _OFFSET * same)

    def given(self, points: Points, scores: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A function from rows to their means and standard deviations, in the present search."""
        noise = np.exp(self._theta[_NOISE_AT]) * np.eye(len(scores))
        factor = linalg.cholesky(self._covariance(points, points) + noise, lower=True, check_finite=False)
        whitened = linalg.solve_triangular(factor, scores - _UNTRIED_SCORE, lower=True, check_finite=False)

        def predict(rows: Array) -> tuple[Array, Array]:
            across = self._covariance(points, Points(rows, np.zeros(len(rows), bool)))
            reach = linalg.solve_triangular(factor, across, lower=True, check_finite=False)
            variance = np.exp(self._theta[_SIGNAL_AT]) + _OFFSET - np.square(reach).sum(axis=0)
            return _UNTRIED_SCORE + reach.T @ whitened, np.sqrt(np.maximum(variance, 1e-12))

        return predict
