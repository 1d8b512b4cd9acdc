"""A table once it is encoded: float32 chunks, each row in a fold. It needs no Arrow, which is slow to import."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from submit_trainer.tables.locations import AIRLINE_SAMPLE as AIRLINE_SAMPLE

Floats = NDArray[np.float32]
Numbers = NDArray[np.float64]
Folds = NDArray[np.uint8]
HELD_OUT = 255  # the fold of the rows that a validation file or a time split sets apart


class Peers(Protocol):
    """The machines that share a table."""

    size: int
    rank: int

    def gather(self, value: Any) -> list[Any]:
        """Every machine's value, in rank order."""


class Alone:
    size, rank = 1, 0

    def gather(self, value: Any) -> list[Any]:
        return [value]


class Chunk(NamedTuple):
    features: Floats
    labels: Floats
    folds: Folds
    weights: Floats | None = None


@dataclass(frozen=True)
class Split:
    """A view of some folds; a copy of more than one chunk is made only on request."""

    chunks: Sequence[Chunk]
    folds: Collection[int]

    def _masks(self) -> Iterator[tuple[Chunk, NDArray[np.bool_]]]:
        is_wanted = np.isin(np.arange(HELD_OUT + 1), list(self.folds))
        for chunk in self.chunks:
            if (mask := is_wanted[chunk.folds]).any():
                yield chunk, mask

    def __iter__(self) -> Iterator[Chunk]:
        for chunk, mask in self._masks():
            weights = None if chunk.weights is None else chunk.weights[mask]
            yield Chunk(chunk.features[mask], chunk.labels[mask], chunk.folds[mask], weights)

    def without_features(self) -> Iterator[Chunk]:
        return iter(Split([chunk._replace(features=chunk.features[:, :0]) for chunk in self.chunks], self.folds))

    def __len__(self) -> int:
        return sum(int(mask.sum()) for _, mask in self._masks())

    def _joined(self, field: str) -> Floats:
        nothing = getattr(self.chunks[0], field)[:0]
        return np.concatenate([nothing, *(getattr(chunk, field)[mask] for chunk, mask in self._masks())])

    def labels(self) -> Floats:
        return self._joined("labels")

    def features(self) -> Floats:
        return self._joined("features")

    def weights(self) -> Floats | None:
        return None if self.chunks[0].weights is None else self._joined("weights")


class Division(NamedTuple):
    """The folds that one model learns from, and those that judge it."""

    training: list[int]
    judging: list[int]


@dataclass
class Table:
    """This machine's rows, and what all the machines know of the whole."""

    chunks: list[Chunk]
    encoding: dict[str, Any]  # as it is saved with the model
    titles: list[str]  # of the features
    class_names: list[Any]  # none for regression
    runs: list[list[Division]]  # a run for each fold of a cross-validation, and a division for each model of a bag
    held_out: str  # which rows, in words
    held_out_files: int
    fingerprint: str
    notes: list[str]
    trends: list[int]  # with a split by time, the places of the features that follow the time

    @property
    def rows(self) -> int:
        """On this machine."""
        return sum(len(chunk.labels) for chunk in self.chunks)
