"""A search space as an Optuna study that lives in memory and is rebuilt from the record."""

import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from submitter.job.space import Parameter, Point, Search, Value, as_text
from submitter.search.sampler import RankGPSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


def _distribution(parameter: Parameter) -> BaseDistribution:
    if not parameter.is_ordered:
        return CategoricalDistribution(parameter.choices)
    if parameter.choices:  # by position, which keeps their order
        return IntDistribution(0, len(parameter.choices) - 1)
    (low, high), log = parameter.bounds, parameter.scale in ("log", "reverse_log")
    return (
        IntDistribution(int(low), int(high), log) if parameter.type == "integer" else FloatDistribution(low, high, log)
    )


def _mirrored(parameter: Parameter, value: Any) -> Value:
    """A reverse-log parameter is a log one, seen from the other end."""
    low, high = parameter.bounds
    return parameter.restore(min(high, max(low, low + high - value if parameter.scale == "reverse_log" else value)))


def _decode(parameter: Parameter, raw: Any) -> Value:
    if parameter.choices:
        return parameter.choices[raw] if parameter.is_ordered else parameter.restore(raw)
    return _mirrored(parameter, raw)


def _encode(parameter: Parameter, value: Value | None) -> Value | None:
    """The nearest thing to this value in the space; None where there is nothing like it."""
    choices = parameter.choices
    if not parameter.is_ordered:
        return next((choice for choice in choices if value is not None and as_text(choice) == as_text(value)), None)
    if not isinstance(value, int | float):
        return None
    if choices:
        return min(range(len(choices)), key=lambda index: abs(float(choices[index]) - value))
    return _mirrored(parameter, round(value) if parameter.type == "integer" else value)


def _walk(parameters: Mapping[str, Parameter], pick: Callable[[str, str, Parameter], Any], prefix: str = "") -> Point:
    """Follows the conditions. Two branches may share a name, so Optuna knows each by its path."""
    point: Point = {}
    for name, parameter in parameters.items():
        raw = pick(prefix + name, name, parameter)
        if raw is None:
            continue
        point[name] = _decode(parameter, raw)
        for index, condition in enumerate(parameter.conditional):
            if point[name] in condition.when:
                point |= _walk(condition.parameters, pick, f"{prefix}{name} {index} ")
    return point


def _suggest(trial: optuna.Trial, key: str, space: BaseDistribution) -> Any:
    if isinstance(space, IntDistribution):
        return trial.suggest_int(key, space.low, space.high, log=space.log)
    if isinstance(space, FloatDistribution):
        return trial.suggest_float(key, space.low, space.high, log=space.log)
    assert isinstance(space, CategoricalDistribution)
    return trial.suggest_categorical(key, space.choices)


class _Grid(optuna.samplers.BruteForceSampler):
    def after_trial(self, *_args: Any, **_kwargs: Any) -> None:
        """The plan counts the grid itself; Optuna's own way to stop works only inside `optimize`."""


class Suggestions:
    """Scores are always maximised."""

    def __init__(self, search: Search, earlier: Sequence[tuple[Point, float]] = ()) -> None:
        self._search = search
        self._seed = secrets.randbelow(2**31) if search.seed is None else search.seed
        self._open: dict[int, optuna.Trial] = {}
        self._tried: set[str] = set()
        ranked = sorted(earlier, key=lambda result: -result[1])
        self._earlier = [(raw, score) for point, score in ranked if (raw := self._raw(point))]
        self._study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler())
        self._has_sampler = False

    def _encoded(self, value_of: Callable[[str, Parameter], Value | None]) -> dict[str, Any]:
        raw: dict[str, Any] = {}
        _walk(self._search.parameters, lambda key, name, p: raw.setdefault(key, _encode(p, value_of(name, p))))
        return {key: value for key, value in raw.items() if value is not None}

    def _raw(self, point: Point) -> dict[str, Any]:
        return self._encoded(lambda name, _: point.get(name))

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        parameters = self._search.parameters
        if self._search.algorithm == "random":
            return optuna.samplers.RandomSampler(seed)
        if self._search.algorithm == "grid":
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                return _Grid(seed)
        if any(parameter.conditional for parameter in parameters.values()):
            for raw, _ in self._earlier[:3]:
                self._study.enqueue_trial(raw, skip_if_exists=True)
            return optuna.samplers.TPESampler(seed=seed)
        space = {name: _distribution(parameter) for name, parameter in parameters.items()}
        return RankGPSampler(space, seed=seed, earlier=self._earlier)

    def _draw(self, number: int) -> Point:
        trial = self._open[number] = self._study.ask()
        return _walk(self._search.parameters, lambda key, _, p: _suggest(trial, key, _distribution(p)))

    def recall(self, number: int, point: Point) -> None:
        """Put back a trial from the record, as running."""
        self._study.enqueue_trial(self._raw(point))
        self._draw(number)
        self._tried.add(repr(point))

    def ask(self, number: int) -> Point:
        if not self._has_sampler:  # seeded by the trial too, or a resumed search would repeat its first draws
            self._study.sampler, self._has_sampler = self._sampler((self._seed * 7919 + number) % 2**32), True
        is_free_to_choose = number == 1 and not self._earlier and self._search.algorithm != "grid"
        if is_free_to_choose and (first := self._encoded(lambda _, parameter: parameter.first)):
            self._study.enqueue_trial(first)
        point = self._draw(number)
        while self._search.algorithm == "grid" and repr(point) in self._tried:
            self.tell(number, None)
            point = self._draw(number)
        self._tried.add(repr(point))
        return point

    def tell(self, number: int, score: float | None) -> None:
        state = TrialState.FAIL if score is None else TrialState.COMPLETE
        self._study.tell(self._open.pop(number), score, state)
