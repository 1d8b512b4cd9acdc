"""Which point a search tries next. It lives in memory and is rebuilt from the record."""

import functools
import itertools
import math
import secrets
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from submitter.job import points
from submitter.job.space import Point, Search
from submitter.search.cube import Cube

if TYPE_CHECKING:
    from submitter.search.parzen import ParzenSampler
    from submitter.search.sampler import Result, Sampler

_MOST_FOR_GAUSSIAN = 150  # trials. Its fit grows with the cube of them, so TPE takes over
_DRAWS = 20  # at random, before the points that are left are looked for one by one


class Suggestions:
    """Scores are always maximised. A point is repeated only when every other has been tried."""

    def __init__(self, search: Search, earlier: Sequence["Result"] = (), *, is_earlier_alike: bool = False) -> None:
        """`earlier` is a warm start's. If that search had the same code and data, its results count as our own."""
        self._search, self._cube = search, Cube(search.parameters)
        self._search_seed = secrets.randbelow(2**31) if search.seed is None else search.seed
        self._is_warm = bool(earlier)
        self._earlier = () if is_earlier_alike else earlier
        self._results: list[Result] = list(earlier) if is_earlier_alike else []
        self._running: dict[int, Point] = {}
        self._abandoned: list[Point] = []
        self._tried = {points.key(point) for point, _ in self._results if points.is_in(search.parameters, point)}

    @functools.cached_property
    def _seed(self) -> int:
        """From the trials so far too, or a resumed search would repeat its first draws."""
        return (self._search_seed * 7919 + len(self._results) + len(self._running) + len(self._abandoned)) % 2**32

    @functools.cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, 1])

    @functools.cached_property
    def _gaussian(self) -> "Sampler":
        from submitter.search.sampler import Sampler

        return Sampler(self._search, self._seed, self._earlier)

    @functools.cached_property
    def _parzen(self) -> "ParzenSampler":
        from submitter.search.parzen import ParzenSampler

        return ParzenSampler(self._search, self._seed)

    @property
    def has_untried(self) -> bool:
        return len(self._tried) < points.count(self._search.parameters)

    def _at_random(self) -> Point:
        shares = self._random.random((1, self._cube.width))
        return self._cube.decode(self._cube.snapped(self._cube.from_shares(shares))[0])

    def _advised(self) -> Point:
        if self._search.algorithm != "bayesian":
            return self._at_random()
        if len(self._results) + len(self._running) >= _MOST_FOR_GAUSSIAN:
            return self._parzen.choose(self._results)
        return self._gaussian.choose(self._results, [*self._running.values(), *self._abandoned])

    def _candidates(self, number: int) -> Iterator[Point]:
        """In order of preference."""
        parameters, advised = self._search.parameters, self._advised()
        if number == 1 and not self._is_warm and self._search.algorithm != "grid":
            yield points.with_first_values(parameters, advised)
        yield advised
        yield from (self._at_random() for _ in range(_DRAWS))
        if self.has_untried and math.isfinite(points.count(parameters)):
            yield from points.every(parameters)

    def _is_untried(self, point: Point) -> bool:
        return points.key(point) not in self._tried

    def _choose(self, number: int) -> Point:
        """A new point; failing that, one that was abandoned; failing that, the first choice, which is a repeat."""
        abandoned = {points.key(point) for point in self._abandoned}
        candidates = self._candidates(number)
        first_choice = next(candidates)
        for point in itertools.chain([first_choice], candidates):
            if self._is_untried(point) and points.key(point) not in abandoned:
                return point
        for point in self._abandoned:
            if points.is_in(self._search.parameters, point) and self._is_untried(point):
                return point
        return first_choice

    def ask(self, number: int) -> Point:
        point = self._choose(number)
        self.recall(number, point)
        return point

    def recall(self, number: int, point: Point) -> None:
        """Put back a trial from the record, as running."""
        self._running[number] = point
        if points.is_in(self._search.parameters, point):  # its range may have been narrowed since
            self._tried.add(points.key(point))

    def tell(self, number: int, score: float | None) -> None:
        """None stands for a failure."""
        self._results.append((self._running.pop(number), -math.inf if score is None else score))

    def abandon(self, number: int) -> None:
        """It ended, or never started, for a reason that says nothing of its point. That is now tried last."""
        point = self._running.pop(number)
        self._abandoned.append(point)
        finished = (other for other, _ in self._results)
        if point not in (*self._running.values(), *finished):
            self._tried.discard(points.key(point))
