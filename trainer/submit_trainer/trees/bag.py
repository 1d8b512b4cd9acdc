"""One model, or several that grow side by side and are averaged."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from submit_trainer.tables.dataset import Chunk, Division, Floats, Split
from submit_trainer.trees.learner import Assignment, Learner
from submit_trainer.trees.scores import Outcome, Rule

_Result = TypeVar("_Result")


def share_held_out_rows(divisions: Sequence[Division]) -> bool:
    """If the models do, their average is judged. Otherwise each row is judged by the one model that never saw it."""
    return all(division.judging == divisions[0].judging for division in divisions)


def held_out(chunks: Sequence[Chunk], divisions: Sequence[Division]) -> tuple[Floats, Floats | None]:
    """The labels and weights, in the order in which `combined` gives the outputs."""
    judged = divisions[:1] if share_held_out_rows(divisions) else divisions
    splits = [Split(chunks, division.judging) for division in judged]
    weights = [part for split in splits if (part := split.weights()) is not None]
    return np.concatenate([split.labels() for split in splits]), np.concatenate(weights) if weights else None


def average(outputs: Sequence[Floats]) -> Floats:
    return outputs[0] if len(outputs) == 1 else np.asarray(np.mean(outputs, axis=0), np.float32)


def combined(outputs: Sequence[Floats], divisions: Sequence[Division]) -> Floats:
    return average(outputs) if share_held_out_rows(divisions) else np.concatenate(outputs)


class Bag:
    def __init__(
        self,
        make: Callable[[Assignment], Learner],
        work: Assignment,
        divisions: Sequence[Division],
        *,
        may_use_threads: bool,
    ) -> None:
        """`work` is for all the rows. Small tables gain more from a core for each model than from sharing them all."""
        chunks = work.training.chunks
        self._divisions = divisions
        self._labels, self._weights = held_out(chunks, divisions)
        at_once = min(len(divisions), work.threads) if may_use_threads else 1
        self._threads = [ThreadPoolExecutor(1) for _ in range(at_once)] if at_once > 1 else []
        self._learners: list[Learner] = []
        judging = work.judging
        for number, division in enumerate(divisions):
            if not number or not share_held_out_rows(divisions):
                judging = Split(chunks, division.judging).features()
            own = dataclasses.replace(
                work,
                training=Split(chunks, division.training),
                judging=judging,
                seed=(work.seed + number) % 2**31,
                threads=work.threads // at_once,
            )
            self._learners.append(make(own))

    def _each(self, work: Callable[[Learner], _Result]) -> list[_Result]:
        """A model stays on one thread: on any other, XGBoost would predict its training rows all over again."""
        if not self._threads:
            return list(map(work, self._learners))
        pairs = zip(itertools.cycle(self._threads), self._learners)
        return [future.result() for future in [thread.submit(work, learner) for thread, learner in pairs]]

    def grow(self, steps: int) -> Iterator[int]:
        """Yields the steps that every model has made."""
        if self._threads:
            self._each(lambda learner: list(learner.grow(steps)))
            yield steps
        else:
            yield from map(min, zip(*(learner.grow(steps) for learner in self._learners), strict=True))

    def outcome(self, rule: Rule) -> Outcome:
        """For this machine's held-out rows."""
        output = combined(self._each(lambda learner: learner.predict()), self._divisions)
        return Outcome(output, self._labels, self._weights, rule)

    def importance(self, titles: list[str]) -> dict[str, float]:
        """Each feature's share of the gain, the largest first."""
        gains = [each for learner in self._learners if (each := learner.importance()) is not None]
        if not gains or not np.sum(gains):
            return {}
        shares = np.sum(gains, axis=0) / np.sum(gains)
        return {titles[place]: round(float(shares[place]), 6) for place in np.argsort(-shares, kind="stable")}

    def save(self, folder: Path, steps: int, feature_names: list[str]) -> list[str]:
        stems = ["model", *(f"model-{number}" for number in range(2, len(self._learners) + 1))]
        pairs = zip(self._learners, stems, strict=True)
        return [learner.save(folder, stem, steps, feature_names) for learner, stem in pairs]
