"""All of a job's listed metrics together, handed on as hypertune's entries."""

import functools
import pkgutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

import hypertune

from submit_trainer.runtime.hypertune_format import Entry
from submit_trainer.runtime.metrics.lines import Batch, Lines
from submit_trainer.runtime.metrics.registry import SOURCES
from submit_trainer.runtime.metrics.source import Places, Source

_SHORTEST_PAUSE = 0.2
_PAUSE_FOR_EACH_SECOND = 10  # so that looking through a large folder takes a tenth of a core at most


class _Reporter(hypertune.HyperTune):  # type: ignore[misc]
    """Has cloudml-hypertune format each entry, but not write it: the wrapper is the only writer of that file."""

    def __init__(self, trial: str) -> None:
        self.trial_id = trial
        self.metrics_queue: list[Entry] = []

    def _dump_metrics_to_file(self) -> None:
        return


def _guarded(source: Source, work: Callable[[], bool | None]) -> bool:
    """Runs a source's work, and records any error as that source's failure.

    An error that ended the thread would leave the program blocked on its output, on a machine that is paid for.
    """
    try:
        return not source.failure and bool(work())
    except Exception as error:
        source.failure = f"{source.name} could not be read: {type(error).__name__}: {error}"
        return False


class MetricListener:
    def __init__(self, metrics: Mapping[str, Mapping[str, str]], places: Places, trial: str) -> None:
        self.sources: list[Source] = []
        self.hears_output = False
        for name, settings in metrics.items():
            source_type = next(SOURCES[key] for key in SOURCES if key in settings)
            source_class = pkgutil.resolve_name(f"{__package__}.{source_type.implementation}")
            self.sources.append(source_class(name, settings, places))
            self.hears_output |= source_type.hears_output
        self._trial = trial
        self._hearing = threading.Lock()
        self._streams: list[Lines] = []
        self._next_read = 0.0

    def overhear(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Passes one stream of output on unchanged."""
        self._streams.append(lines := Lines())
        for chunk in chunks:
            yield chunk
            self._hear(lines.feed(chunk))

    def _hear(self, batch: Batch) -> None:
        if not batch.lines:
            return
        with self._hearing:
            for source in self.sources:
                _guarded(source, functools.partial(source.hear, batch))

    def read_some(self) -> None:
        started = time.monotonic()
        if started >= self._next_read:
            are_behind = [_guarded(source, source.read) for source in self.sources]
            pause = max(_SHORTEST_PAUSE, _PAUSE_FOR_EACH_SECOND * (time.monotonic() - started))
            self._next_read = 0.0 if any(are_behind) else started + pause

    def read_the_rest(self, has_ended_well: bool, is_out_of_time: Callable[[], bool]) -> None:
        if has_ended_well:  # a program that was cut off may have printed half a number
            for lines in self._streams:
                self._hear(lines.feed(b"", is_last=True))
        for source in self.sources:
            while _guarded(source, functools.partial(source.read, has_ended_well=has_ended_well)):
                if is_out_of_time():
                    source.failure = f"the trial was stopped before all of {source.name} had been read."
                    break

    def take(self) -> list[Entry]:
        reporter = _Reporter(self._trial)
        for source in self.sources:
            for step, value in source.take():
                reporter.report_hyperparameter_tuning_metric(source.name, value, step)
        return reporter.metrics_queue
