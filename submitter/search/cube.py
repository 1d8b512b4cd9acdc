"""A search space as a unit cube, in which a model can measure distances."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from submitter.job.space import Parameter, Point, Value, as_text
from submitter.search.gaussian import Array

_NO_CATEGORY = -1.0  # equally far from every choice
_FAR_OUTSIDE = (-1.0, 2.0)


class _Axis:
    """One parameter as a coordinate: from 0 to 1, or a category's index. Listed numbers are evenly spaced."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter, self._choices = parameter, parameter.choices
        self.is_categorical = not parameter.is_ordered
        self.blank = _NO_CATEGORY if self.is_categorical else 0.5
        self._is_whole = bool(self._choices) or parameter.type == "integer"
        self._limits = (0, len(self._choices) - 1) if self._choices else parameter.bounds
        self._scale = None if self._choices else parameter.scale
        self.value_count = self._limits[1] - self._limits[0] + 1 if self._is_whole else math.inf
        half = 0.5 if self._is_whole else 0.0  # so that the end values are as likely as the others
        self._low, high = self._warp(np.array([self._limits[0] - half, self._limits[1] + half]))
        self._span = (high - self._low) or 1.0

    def _warp(self, numbers: Array) -> Array:
        if self._scale == "reverse_log":  # a log scale, seen from the other end
            return -np.log(np.maximum(sum(self._limits) - numbers, 1e-300))
        return np.log(np.maximum(numbers, 1e-300)) if self._scale == "log" else numbers / 2  # halved: no overflow

    def _numbers(self, coordinates: Array) -> Array:
        warped = self._low + np.clip(coordinates, 0, 1) * self._span
        if self._scale == "reverse_log":
            numbers = sum(self._limits) - np.exp(-warped)
        else:
            numbers = np.exp(warped) if self._scale == "log" else warped * 2
        return np.asarray(np.clip(np.round(numbers) if self._is_whole else numbers, *self._limits))

    def _place_among_choices(self, number: float) -> float:
        """Beyond either end, the nearest gap is repeated."""
        values = np.array(self._choices, float)
        if len(values) == 1:
            return float(np.sign(number - values[0]))
        below = int(np.clip(np.searchsorted(values, number) - 1, 0, len(values) - 2))
        return below + float((number - values[below]) / (values[below + 1] - values[below]))

    def encode(self, value: Value | None) -> float:
        """A value that the range has since been narrowed past lies outside the cube."""
        if self.is_categorical:
            texts = list(map(as_text, self._choices))
            return texts.index(as_text(value)) if value is not None and as_text(value) in texts else self.blank
        if not isinstance(value, int | float):
            return self.blank
        number = self._place_among_choices(value) if self._choices else value
        return float(np.clip((self._warp(np.array(number, float)) - self._low) / self._span, *_FAR_OUTSIDE))

    def decode(self, coordinate: float) -> Value:
        number = coordinate if self.is_categorical else float(self._numbers(np.array(coordinate)))
        if self._choices:
            return self._choices[int(number)]
        return self.parameter.restore(number)

    def snap(self, coordinates: Array) -> Array:
        """To the nearest values that it takes."""
        if self.is_categorical:
            return np.maximum(coordinates, 0)
        return np.asarray((self._warp(self._numbers(coordinates)) - self._low) / self._span)

    def from_shares(self, shares: Array) -> Array:
        count = len(self._choices)
        return np.minimum(np.floor(shares * count), count - 1) if self.is_categorical else shares


@dataclass(frozen=True)
class _Dimension:
    name: str  # two branches may share one
    axis: _Axis
    parent: int | None  # of a conditional parameter
    when: list[float]  # the parent's coordinates at which it exists


class Cube:
    """A point is a row. A parameter that does not exist there has a blank coordinate."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._dimensions: list[_Dimension] = []
        self._add(parameters, None, [])
        self.width = len(self._dimensions)
        self.categorical = np.array([each.axis.is_categorical for each in self._dimensions])
        self.category_counts = [
            len(each.axis.parameter.choices) * each.axis.is_categorical for each in self._dimensions
        ]  # 0 for an ordered parameter
        self.value_counts = np.array([each.axis.value_count for each in self._dimensions], float)

    def _add(self, parameters: Mapping[str, Parameter], parent: int | None, when: list[float]) -> None:
        for name, parameter in parameters.items():
            axis, column = _Axis(parameter), len(self._dimensions)
            self._dimensions.append(_Dimension(name, axis, parent, when))
            for condition in parameter.conditional:
                self._add(condition.parameters, column, [axis.encode(value) for value in condition.when])

    def _columns(self, rows: Array) -> Iterator[tuple[int, _Dimension, NDArray[np.bool_]]]:
        """Each with the rows in which it exists, going by the earlier columns as they are by then."""
        exists = np.ones(rows.shape, bool)
        for column, each in enumerate(self._dimensions):
            if each.parent is not None:
                is_met = (np.abs(rows[:, [each.parent]] - each.when) < 1e-12).any(axis=1)
                exists[:, column] = exists[:, each.parent] & is_met
            yield column, each, exists[:, column]

    def encode(self, points: Sequence[Point]) -> Array:
        listed = [[each.axis.encode(point.get(each.name)) for each in self._dimensions] for point in points]
        rows = np.array(listed, float).reshape(len(points), self.width)
        for column, each, exists in self._columns(rows):
            rows[~exists, column] = each.axis.blank
        return rows

    def decode(self, row: Array) -> Point:
        columns = self._columns(row[None])
        return {each.name: each.axis.decode(row[column]) for column, each, exists in columns if exists[0]}

    def snapped(self, rows: Array) -> Array:
        """The nearest points that can be tried."""
        rows = rows.copy()
        for column, each, exists in self._columns(rows):
            rows[:, column] = np.where(exists, each.axis.snap(rows[:, column]), each.axis.blank)
        return rows

    def from_shares(self, shares: Array) -> Array:
        """Rows, not yet snapped, that are spread over the values as these are spread from 0 to 1."""
        columns = [each.axis.from_shares(column) for each, column in zip(self._dimensions, shares.T, strict=True)]
        return np.column_stack(columns)
