"""The points of a search space: counting, listing and recognising them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from submitter.job.space import Parameter, Point, Value, grid_size, walk

Space = Mapping[str, Parameter]


def key(point: Point) -> frozenset[tuple[str, Value]]:
    return frozenset(point.items())


def count(parameters: Space) -> float:
    """Infinite where a range has no step."""
    ranges = (each for _, each in walk(parameters) if each.type == "double" and not each.step)
    return math.inf if any(each.min != each.max for each in ranges) else grid_size(parameters)


def _values(parameter: Parameter) -> Sequence[Value]:
    if parameter.choices:
        return parameter.choices
    low, high = parameter.bounds
    return [parameter.restore(low)] if low == high else range(int(low), int(high) + 1)


def every(parameters: Space) -> Iterator[Point]:
    """Every point of a space whose `count` is finite."""
    if not parameters:
        yield {}
        return
    (name, parameter), *others = parameters.items()
    for value in _values(parameter):
        for rest in every(parameter.children(value) | dict(others)):
            yield {name: value} | rest


def _size_in(parameters: Space, point: Point) -> float:
    """How many of the point's values these parameters take. Not a number if any refuses its value, or has none."""
    size = 0.0
    for name, parameter in parameters.items():
        if name not in point or not parameter.allows(point[name]):
            return math.nan
        size += 1 + _size_in(parameter.children(point[name]), point)
    return size


def is_in(parameters: Space, point: Point) -> bool:
    return _size_in(parameters, point) == len(point)


def with_first_values(parameters: Space, point: Point) -> Point:
    """The point, but with each parameter's `first` where it has one."""
    changed: Point = {}
    for name, parameter in parameters.items():
        is_usable = name in point and parameter.allows(point[name])
        otherwise = point[name] if is_usable else parameter.restore(parameter.extremes[0])
        changed[name] = otherwise if parameter.first is None else parameter.restore(parameter.first)
        changed |= with_first_values(parameter.children(changed[name]), point)
    return changed
