"""Chooses the next point to try with a Gaussian process, which can also learn from an earlier search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from submitter.job.space import Point, Search
from submitter.search import gaussian
from submitter.search.cube import Cube
from submitter.search.gaussian import Array, Points, Process

Result = tuple[Point, float]  # the score is better when higher, and minus infinity for a failure
_OPENING_TRIALS = 5
_EARLIER_WINNERS = 3
_MOST_EARLIER = 80
_CANDIDATES = 400
_LEADERS = 5  # the best trials, around which candidates are drawn
_OPTIMISM = 1.8  # a candidate is worth its mean and this many deviations
# A berth is the distance in the cube that a new trial keeps from all before it. Trials take turns with two of them.
_BERTH, _WIDE_BERTH = 0.04, 0.25
_HAIR = 0.005  # a trial any nearer to another only repeats it
_SETTLED = 3  # trials that came after the best one, lay within the wide berth of it, and did not beat it


def _unseen(rows: Array, seen: Array, berth: float = 0.0) -> Array:
    """The rows further than `berth` from all that were seen; failing that, as far as there is room for."""
    gaps = cdist(rows, seen, "chebyshev").min(axis=1, initial=np.inf)
    furthest = gaps.max()
    is_clear = gaps > berth + 1e-9 if furthest > berth + 1e-9 else gaps >= furthest / 2
    return np.asarray(rows[is_clear])


def _berths(tried: Array, scores: Array) -> tuple[float, float]:
    """For even trials and for odd ones. Both widen once the search has settled around its best trial."""
    best = int(np.argmax(scores))
    in_vain = np.count_nonzero(np.abs(tried[best + 1 :] - tried[best]).max(axis=1) <= _WIDE_BERTH)
    return (_BERTH, _WIDE_BERTH) if in_vain >= _SETTLED else (_HAIR, _BERTH)


def _thinned(count: int) -> NDArray[np.int_]:
    """Which of this many ranked results are kept: at most `_MOST_EARLIER`, and more of the best than of the worst."""
    if count <= _MOST_EARLIER:
        return np.arange(count)
    return np.unique(np.round(np.linspace(0, 1, _MOST_EARLIER) ** 2 * (count - 1)).astype(int))


class Sampler:
    def __init__(self, search: Search, seed: int, earlier: Sequence[Result] = ()) -> None:
        """`earlier` is from a search that may have differed in anything."""
        self._cube, self._seed = Cube(search.parameters), seed
        self._random = np.random.default_rng(seed)
        self._process = Process(self._cube.categorical, self._cube.value_counts)
        self._threads = ThreadpoolController()
        ranked = sorted(earlier, key=lambda result: -result[1])
        kept, scores = _thinned(len(ranked)), np.array([score for _, score in ranked])
        self._earlier = self._cube.encode([ranked[index][0] for index in kept])
        self._earlier_scores = gaussian.warped(scores)[kept] if ranked else np.zeros(0)

    def _drawn(self, count: int) -> Array:
        return self._cube.from_shares(self._random.random((count, self._cube.width)))

    def _anywhere(self) -> Array:
        return self._cube.snapped(self._drawn(_CANDIDATES))

    def _near(self, centres: Array, count: int) -> Array:
        """Copies of the centres with about two coordinates moved."""
        rows, categorical = centres[self._random.integers(len(centres), size=count)], self._cube.categorical
        shifted = rows + self._random.normal(size=rows.shape) * self._random.choice([0.05, 0.2, 0.4], (count, 1))
        moved = (self._random.random(rows.shape) < 2 / max(2, rows.shape[1])) | (categorical & (rows < 0))
        return self._cube.snapped(np.where(moved, np.where(categorical, self._drawn(count), shifted), rows))

    def _opening(self) -> Array:
        """The centre, and then a Latin hypercube: one point in each equal part of every axis."""
        random, shape = np.random.default_rng(self._seed), (_OPENING_TRIALS - 1, self._cube.width)
        shares = (np.argsort(random.random(shape), axis=0) + random.random(shape)) / shape[0]
        centre = np.where(self._cube.categorical, random.random(self._cube.width), 0.5)
        return self._cube.snapped(self._cube.from_shares(np.vstack([centre, shares])))

    def _earlier_winners(self) -> Array:
        is_blank = self._cube.categorical & (self._earlier < 0)
        return self._cube.snapped(np.where(is_blank, self._drawn(len(self._earlier)), self._earlier))

    def _most_promising(self, tried: Array, scores: Array, pending: Array) -> Array:
        rows = np.vstack([self._earlier, tried])
        known = np.append(self._earlier_scores, gaussian.warped(scores))
        points = Points(rows, np.arange(len(rows)) < len(self._earlier))
        self._process.fit(points, known)
        seen = np.vstack([tried, pending])
        if len(pending):  # believing the model about running trials sends the next one elsewhere
            known = np.append(known, self._process.given(points, known)(pending)[0])
            points = Points(np.vstack([rows, pending]), np.append(points.is_earlier, np.zeros(len(pending), bool)))
        predict = self._process.given(points, known)
        leaders = np.vstack([tried[np.argsort(-scores)[:_LEADERS]], self._earlier[:_EARLIER_WINNERS]])
        candidates = np.vstack([self._anywhere(), self._near(leaders, _CANDIDATES)])
        berth = _berths(tried, scores)[len(seen) % 2]
        for _ in range(3):  # climb from the best candidates
            candidates = _unseen(candidates, seen, berth)
            mean, deviation = predict(candidates)
            top = candidates[np.argsort(-mean - _OPTIMISM * deviation)[:5]]
            candidates = np.vstack([top, self._near(top, _CANDIDATES // 2)])
        return np.asarray(top[0])

    def choose(self, results: Sequence[Result], running: Sequence[Point]) -> Point:
        tried, pending = self._cube.encode([point for point, _ in results]), self._cube.encode(running)
        seen = np.vstack([tried, pending])
        if len(self._earlier) and len(seen) < _EARLIER_WINNERS:
            row = _unseen(np.vstack([self._earlier_winners(), self._anywhere()]), seen, _BERTH)[0]
        elif len(results) < 2 or (len(seen) < _OPENING_TRIALS and not len(self._earlier)):
            row = _unseen(np.vstack([self._opening(), self._anywhere()]), seen)[0]
        else:
            with self._threads.limit(limits=1):  # the trials have the cores, and small matrices lose by threading
                row = self._most_promising(tried, np.array([score for _, score in results]), pending)
        return self._cube.decode(row)
