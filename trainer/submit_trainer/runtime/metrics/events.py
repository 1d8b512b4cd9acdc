"""A metric in TensorBoard's event files.

TensorBoard's own reader does the reading. It is the one that TensorBoard uses without TensorFlow, which its usual
entry points would import wherever that is installed.
"""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2
from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow
from tensorboard.util import tensor_util

from submit_trainer.runtime import file_patterns
from submit_trainer.runtime.file_patterns import Look, looks_of
from submit_trainer.runtime.metrics.source import Places, Source, as_step, nearest_names

_PATTERN = "**/*tfevents*"
_READ_SECONDS = 0.25
pywrap_tensorflow.crc32c = google_crc32c.value  # its own is in Python, and takes minutes over a log with pictures


def _number(value: Any) -> float | None:
    """A 32-bit number is given as it would be printed: 0.9, and not 0.8999999761581421."""
    if value.HasField("simple_value"):
        return float(str(np.float32(value.simple_value)))
    if value.HasField("tensor") and all(axis.size == 1 for axis in value.tensor.tensor_shape.dim):
        array = tensor_util.make_ndarray(value.tensor)
        return float(str(array.flat[0])) if array.dtype.kind in "fiu" else None
    return None


class EventFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reader: Any = None
        self.is_damaged = False

    def scalars(self) -> Iterator[tuple[str, int, float]]:
        """The tag, step and value of each since the last call. A record that is half written comes next time."""
        try:
            self._reader = self._reader or pywrap_tensorflow.PyRecordReader_New(str(self._path))
            while not self.is_damaged:
                self._reader.GetNext()
                event = event_pb2.Event.FromString(self._reader.record())
                for value in event.summary.value:
                    if (number := _number(value)) is not None:
                        yield value.tag, event.step, number
        except errors.DataLossError as error:
            self.is_damaged = "truncated" not in error.message
        except DecodeError:
            self.is_damaged = True
        except (errors.OpError, OSError):  # there is no more, or the file has gone
            return


class Events(Source):
    """The tag may follow the name of its run's folder, as in validation/epoch_loss."""

    def __init__(self, name: str, settings: Mapping[str, str], places: Places) -> None:
        super().__init__(name, settings, places)
        self._tag = settings["tensorboard"]
        self._folders = [places.working, *filter(None, [places.logs])]
        self._seen = self._looks()  # at first, the files of earlier runs
        self._files: dict[Path, tuple[EventFile, Iterator[tuple[str, int, float]]]] = {}
        self._other_tags: set[str] = set()
        self._runs: set[Path] = set()

    def _looks(self) -> dict[Path, Look]:
        paths = (path.resolve() for folder in self._folders for path in file_patterns.matches(folder, _PATTERN))
        return file_patterns.oldest_first(looks_of(paths))

    def _is_wanted(self, path: Path, tag: str) -> bool:
        if tag == self._tag:
            return True
        return self._tag.endswith(f"/{tag}") and f"{path.parent}/{tag}".endswith(f"/{self._tag}")

    def _take_in(self, path: Path, tag: str, step: int, value: float) -> None:
        if self._is_wanted(path, tag):
            self.add([(as_step(step) or None, value)])  # a writer that is given no step writes 0 each time
            self._runs.add(path.parent)
        elif len(self._other_tags) < 1000:
            self._other_tags.add(tag)

    def read(self, *, has_ended_well: bool = False) -> bool:
        deadline = time.monotonic() + _READ_SECONDS
        for path, look in self._looks().items():
            if look == self._seen.get(path):
                continue
            file, scalars = self._files.get(path) or (EventFile(path), iter(()))
            for batch in (scalars, file.scalars()):  # first the rest of one that was cut short
                self._files[path] = file, batch
                for scalar in batch:
                    self._take_in(path, *scalar)
                    if time.monotonic() > deadline:
                        return True
            self._seen[path] = look
            if file.is_damaged:
                self.doubt = f"{path.name} is damaged, so {self.name} may lack its last values."
        if len(self._runs) > 1:
            names = sorted(run.name for run in self._runs)
            self.doubt = (
                f"the tag {self._tag} is in several runs ({', '.join(names[:5])}), so {self.name} mixes them. "
                f"Name one, as in `tensorboard: {names[-1]}/{self._tag}`."
            )
        return False

    def why_silent(self) -> str:
        if not self._files:
            return "the program wrote no TensorBoard event file in its working folder or in {{log_dir}}."
        others = f"They have {nearest_names(self._tag, sorted(self._other_tags))}." if self._other_tags else ""
        return f"the event files have no scalar {self._tag}. {others}".strip()
