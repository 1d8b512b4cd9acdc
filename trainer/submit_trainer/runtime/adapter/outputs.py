"""The files that a program saves where it stands, on their way to the model folder."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from submit_trainer.runtime import file_patterns
from submit_trainer.runtime.file_patterns import looks_of


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists() and target.samefile(file):
        return
    target.unlink(missing_ok=True)
    try:
        os.link(file.resolve(), target)  # which takes no time and no room
    except OSError:
        shutil.copyfile(file, target)


class Outputs:
    """Made before the program starts, so that a file from an earlier run is never taken for this trial's."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self._folder = folder
        self._before = {pattern: looks_of(file_patterns.files(folder, pattern)) for pattern in patterns}

    def copy_to(self, model_folder: Path) -> list[str]:
        """Returns a sentence for each pattern that gave nothing."""
        complaints = []
        for pattern, before in self._before.items():
            now = looks_of(file_patterns.files(self._folder, pattern))
            written = [file for file, look in now.items() if look != before.get(file)]
            for file in written:
                _copy(file, model_folder / file.relative_to(self._folder))
            if now and not written:
                complaints.append(f"the output {pattern} was there before, and the program did not write it.")
            elif not written:
                complaints.append(f"the program wrote nothing that matches the output {pattern}.")
        return complaints
