"""Deals rows into folds, at random, by time or by group, and says which folds each model learns from."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cells
from submit_trainer.tables.dataset import HELD_OUT, Chunk, Division, Folds, Numbers, Peers
from submit_trainer.tables.encoding import folded
from submit_trainer.tables.settings import USUAL_FOLDS, TableSettings

_TREND_ROWS = 5000


def runs(settings: TableSettings, *, has_validation_files: bool) -> list[list[Division]]:
    """A run for each fold of a cross-validation, each with a division for each model of a bag."""
    if settings.time and settings.cv_folds > 1:  # each period judges a model of all those before it
        return [[Division(list(range(period)), [period])] for period in range(1, settings.cv_folds + 1)]
    every = list(range(settings.folds))
    is_set_apart = has_validation_files or settings.time

    def leaving_out(fold: int) -> Division:
        return Division([other for other in every if other != fold], [HELD_OUT if is_set_apart else fold])

    if settings.bag_folds > 1:
        return [[leaving_out(fold) for fold in every]]
    if is_set_apart:
        return [[Division(every, [HELD_OUT])]]
    return [[leaving_out(fold)] for fold in every[: settings.cv_folds]]


def group_keys(column: Any) -> Numbers:
    """A number for each row's group, the same on every machine. Rows with none are one group."""
    coded = cells.as_codes(column).fill_null("").dictionary_encode()
    digests = (hashlib.blake2b(folded(name).encode(), digest_size=6).digest() for name in coded.dictionary.to_pylist())
    keys: Numbers = np.array([int.from_bytes(digest) for digest in digests], np.float64)[coded.indices.to_numpy()]
    return keys


def _census(keys: Sequence[Numbers], peers: Peers) -> tuple[Numbers, Numbers]:
    """Each distinct key on any machine, in order, and its number of rows."""
    own = np.concatenate([np.empty(0), *keys])
    values, counts = zip(*peers.gather(np.unique(own[np.isfinite(own)], return_counts=True)), strict=True)
    distinct, places = np.unique(np.concatenate(values), return_inverse=True)
    return distinct, np.bincount(places, np.concatenate(counts)).astype(np.float64)


def by_group(keys: Sequence[Numbers], settings: TableSettings, peers: Peers) -> list[Folds]:
    """Groups are dealt out largest first, to and fro, which evens out the folds."""
    (groups, sizes), folds = _census(keys, peers), settings.folds
    if len(groups) < folds:
        raise InputError(
            f"--split: {settings.group!r} has {len(groups)} group(s), and {folds} folds need one each. "
            "Name another column, or set --cv-folds to the number of groups."
        )
    random = np.random.default_rng(settings.seed)
    turns = random.permutation(folds).astype(np.uint8)
    fold_of = np.empty(len(groups), np.uint8)
    largest_first = np.lexsort((random.random(len(groups)), -sizes))  # ties fall at random
    to_and_fro = np.append(turns, turns[::-1])
    fold_of[largest_first] = np.resize(to_and_fro, len(groups))
    return [fold_of[np.searchsorted(groups, part)] for part in keys]


def period_starts(times: Sequence[Numbers], settings: TableSettings, peers: Peers) -> Numbers:
    """Where each held-out period begins. Rows of one time stay together."""
    moments, sizes = _census(times, peers)
    periods = settings.cv_folds
    if len(moments) <= periods:
        raise InputError(f"--split: {settings.time!r} has {len(moments)} distinct time(s), too few to hold some out.")
    shares = np.arange(1, periods + 1) / (periods + 1) if periods > 1 else [1 - 1 / USUAL_FOLDS]
    share_before = (np.cumsum(sizes) - sizes) / sizes.sum()
    places = [0]
    for still_to_come, share in zip(range(periods, 0, -1), shares, strict=True):
        nearest = int(np.abs(share_before - share).argmin())
        places.append(min(max(nearest, places[-1] + 1), len(moments) - still_to_come))
    return moments[places[1:]]


def trends(chunks: Sequence[Chunk], times: Sequence[Numbers], peers: Peers) -> list[int]:
    """The places of the features that only rise or only fall with the time, as the time itself does."""
    stride = 1 + sum(map(len, times)) // _TREND_ROWS
    features = np.concatenate([chunk.features[::stride] for chunk in chunks])
    moments = np.concatenate([part[::stride] for part in times])
    own = set()
    for place, column in enumerate(features.T):
        is_known = ~np.isnan(column + moments)
        steps = np.diff(column[is_known][np.argsort(moments[is_known], kind="stable")])
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
            own.add(place)
    return sorted(set.intersection(*peers.gather(own)))


def by_time(times: Numbers, random_folds: Folds, starts: Numbers) -> Folds:
    """Rows with no time count as the earliest."""
    period = np.searchsorted(starts, np.nan_to_num(times, nan=-np.inf), "right")
    return (period if len(starts) > 1 else np.where(period, HELD_OUT, random_folds)).astype(np.uint8)
