"""Reads Zeus's traces: epochs to reach a target, and an epoch's time and power, for each batch size."""

import csv
import itertools
import lzma
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from submit_trainer.text.decoding import encoding_of
from submit_trainer.text.separators import separator_of
from submitter.errors import InputError

GPUS = ("a40", "v100", "p100", "rtx6000")
_Power = dict[int, dict[int, tuple[float, float]]]


class TrainingSetup(NamedTuple):
    network: str
    optimizer: str
    target: float
    epoch_cap: int
    default_size: int


SETUPS = {
    "cifar100": TrainingSetup("shufflenetv2", "adadelta", 0.6, 100, 1024),
    "imagenet": TrainingSetup("resnet50", "adadelta", 0.65, 100, 256),
    "squad": TrainingSetup("bert_base_uncased", "adamw", 84.0, 6, 32),
    "librispeech": TrainingSetup("deepspeech2", "adamw", 40.0, 16, 256),
    "movielens-1m": TrainingSetup("ncf", "adam", 0.41, 100, 1024),
    "sentiment140": TrainingSetup("bert_base_uncased", "adamw", 0.84, 10, 128),
}


@dataclass(frozen=True)
class Workload:
    name: str
    epoch_cap: int
    default_size: int
    max_watts: int
    runs: Mapping[int, list[float]]  # size: the epochs that each repetition needed, infinite if it never got there
    power: Mapping[int, Mapping[int, tuple[float, float]]]  # size, then limit: an epoch's seconds and watts

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted(self.runs))

    @property
    def limits(self) -> tuple[int, ...]:
        return tuple(sorted({limit for limits in self.power.values() for limit in limits}, reverse=True))

    @property
    def recurrences(self) -> int:
        return 2 * len(self.sizes) * len(self.limits)


class TraceJob(NamedTuple):
    start: float
    end: float
    ratio: float


class Group(NamedTuple):
    name: str
    dataset: str
    jobs: list[TraceJob]


def _number(text: str) -> float:
    value = float(text.replace(",", "."))
    if not 0 <= value < math.inf:
        raise ValueError(text)
    return value


def _whole(text: str) -> int:
    return round(_number(text))


def _epochs(text: str) -> float:
    return math.inf if text.lower() in ("", "nan", "na") else _number(text)


_SETUP_COLUMNS: dict[str, Callable[[str], Any]] = {
    "dataset": str.lower,
    "network": str.lower,
    "optimizer": str.lower,
    "batch_size": _whole,
}


def _open(path: Path) -> TextIO:
    opener: Any = lzma.open if path.suffix == ".xz" else open
    with opener(path, "rb") as file:
        encoding = encoding_of([file.read(1 << 20)])  # the rest is numbers
    text: TextIO = opener(path, "rt", encoding=encoding, errors="replace", newline="")
    return text


def _as_heading(text: str) -> str:
    return text.lower().replace(" ", "_")


def _lines_above_header(head: list[str], columns: Collection[str]) -> int:
    """The header is the first of the lines that name the most columns."""
    named = [sum(name in _as_heading(line) for name in columns) for line in head]
    return named.index(max(named))


def _rows(path: Path, columns: Mapping[str, Callable[[str], Any]]) -> Iterator[tuple[int, list[Any]]]:
    """Each row's line number, and the named columns converted."""
    try:
        with _open(path) as file:
            head = [line.removeprefix("\ufeff") for line in itertools.islice(file, 20)] or [""]
            skip = _lines_above_header(head, columns)
            delimiter = separator_of(head[skip:], header=head[skip])
            reader = csv.reader(itertools.chain(head[skip:], file), delimiter=delimiter, skipinitialspace=True)
            header = [_as_heading(name.strip()) for name in next(reader, [])]
            if missing := [name for name in columns if name not in header]:
                raise InputError(f"{path} has no column {missing[0]!r}. It has: {', '.join(header)[:300]}.")
            wanted = [(name, header.index(name), convert) for name, convert in columns.items()]
            for row in filter(lambda row: "".join(row).strip(), reader):
                values = []
                for name, index, convert in wanted:
                    try:
                        values.append(convert(row[index].strip()))
                    except (ValueError, IndexError):
                        raise InputError(
                            f"{path}, line {skip + reader.line_num}: {name} is missing or invalid."
                        ) from None
                yield skip + reader.line_num, values
    except (OSError, EOFError, lzma.LZMAError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _check_known(dataset: str, names: Mapping[str, object], path: Path, line: int) -> None:
    if dataset not in names:
        raise InputError(f"{path}, line {line}: unknown dataset {dataset!r}. Known: {', '.join(names)}.")


def _read_runs(path: Path) -> dict[str, dict[int, list[float]]]:
    """By dataset, as `Workload.runs`."""
    runs: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    columns = _SETUP_COLUMNS | {"target_metric": _number, "target_epoch": _epochs}
    for line, (name, network, optimizer, size, target, epochs) in _rows(path, columns):
        _check_known(name, SETUPS, path, line)
        setup = SETUPS[name]
        if (network, optimizer, target) == (setup.network, setup.optimizer, setup.target):
            runs[name][size].append(epochs)
    return runs


def _read_power(path: Path) -> tuple[dict[str, _Power], int]:
    """By dataset, as `Workload.power`; and the GPU's highest limit."""
    power: dict[str, _Power] = defaultdict(lambda: defaultdict(dict))
    max_watts = 0
    columns = _SETUP_COLUMNS | {"power_limit": _whole, "time_per_epoch": _number, "average_power": _number}
    for line, (name, network, optimizer, size, limit, seconds, watts) in _rows(path, columns):
        _check_known(name, SETUPS, path, line)
        if not seconds or not watts:
            raise InputError(f"{path}, line {line}: time_per_epoch and average_power must be above 0.")
        max_watts = max(max_watts, limit)
        if (network, optimizer) == (SETUPS[name].network, SETUPS[name].optimizer):
            power[name][size][limit] = (seconds, watts)
    return power, max_watts


def read_workloads(folder: Path, gpu: str) -> dict[str, Workload]:
    power_file = folder / f"summary_power_{gpu}.csv"
    runs = _read_runs(folder / "summary_train.csv")
    power, max_watts = _read_power(power_file)
    workloads = {}
    for name, setup in SETUPS.items():
        if sizes := runs[name].keys() & power[name].keys():
            default = max((size for size in sizes if size <= setup.default_size), default=min(sizes))
            workloads[name] = Workload(
                name,
                setup.epoch_cap,
                default,
                max_watts,
                {s: runs[name][s] for s in sizes},
                {s: power[name][s] for s in sizes},
            )
    if not workloads:
        raise InputError(f"no workload has rows in both summary_train.csv and {power_file.name}.")
    return workloads


def read_groups(path: Path, workloads: Mapping[str, Workload]) -> list[Group]:
    """A cluster trace in the Alibaba layout."""
    columns: dict[str, Callable[[str], Any]] = {"group": str, "dataset": str.lower}
    columns |= dict.fromkeys(("start_time", "end_time", "runtime_ratio"), _number)
    groups: dict[str, Group] = {}
    for line, (name, dataset, start, end, ratio) in _rows(path, columns):
        _check_known(dataset, workloads, path, line)
        group = groups.get(name) or groups.setdefault(name, Group(name, dataset, []))
        if end < start or dataset != group.dataset:
            cause = "end_time is before start_time" if end < start else f"group {name} already trains {group.dataset}"
            raise InputError(f"{path}, line {line}: {cause}.")
        group.jobs.append(TraceJob(start, end, ratio))
    if not groups:
        raise InputError(f"{path} has no jobs.")
    return list(groups.values())
