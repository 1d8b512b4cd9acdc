"""Deals this machine's GPUs out to the replicas that run at once."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from submit_trainer.runtime import gpus

VISIBLE = "CUDA_VISIBLE_DEVICES"


class Card(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES takes it. Some libraries read only numbers there
    uuid: str


def cards() -> list[Card]:
    """Those that this shell may use."""
    handles = gpus.handles() if gpus.attached() else []
    names = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else map(str, range(len(handles)))
    return [Card(name.strip(), gpus.uuid(handle)) for name, handle in zip(names, handles, strict=False)]


def least_used(available: list[Card], in_use: Iterable[Card], count: int) -> list[Card]:
    users = Counter(in_use)
    chosen = sorted(available, key=lambda card: users[card])[:count]
    return [card for card in available if card in chosen]


def variables(share: list[Card]) -> dict[str, str]:
    """CUDA numbers the fastest card first, unless it is told to count as NVML does."""
    order = {} if VISIBLE in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return {VISIBLE: ",".join(card.name for card in share)} | order if share else {}
