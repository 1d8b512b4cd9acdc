"""A trial's model, checkpoint and log folders, as paths that `open()` takes."""

import os
import re
from pathlib import Path

from submit_trainer.runtime import environment, objects, storage
from submit_trainer.runtime.adapter.templates import FOLDER_VARIABLES
from submit_trainer.runtime.structured import note

_PLAIN_PATH = re.compile(r"[-\w./]+", re.ASCII)


def _mounted(location: str) -> Path | None:
    """Vertex mounts buckets under /gcs/, but not those that span regions."""
    if not objects.is_uri(location):
        return Path(location).absolute() if location else None
    bucket, name = objects.split(location)
    return Path("/gcs", bucket, name) if os.path.isdir(f"/gcs/{bucket}") else None


class TrialFolders:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._locations = {name: os.environ.get(variable, "") for name, variable in FOLDER_VARIABLES.items()}
        self._made: dict[str, Path] = {}
        self._to_upload: dict[Path, str] = {}

    def _stand_in(self, name: str) -> Path:
        """A local folder, which is uploaded at the end."""
        folder, location = self._scratch / name, self._locations[name]
        folder.mkdir()
        if not location:
            note(f"Warning: {FOLDER_VARIABLES[name]} is not set, so what goes into {{{{{name}}}}} is not kept.")
        elif environment.REHEARSAL not in os.environ:
            self._to_upload[folder] = location
            if name == "checkpoint_dir":
                storage.copy_down(location, folder)
        return folder

    def _make(self, name: str) -> Path:
        folder = _mounted(self._locations[name])
        if folder is None:
            return self._stand_in(name)
        folder.mkdir(parents=True, exist_ok=True)
        if _PLAIN_PATH.fullmatch(str(folder)):
            return folder
        # Hydra and many scripts cannot take a comma, a space or an accent in a path.
        (self._scratch / name).symlink_to(folder.parent)
        return self._scratch / name / folder.name

    def path(self, name: str) -> Path:
        """The folder exists from now on."""
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def visible(self, name: str) -> Path | None:
        """Where to look for what the program writes there, without making anything."""
        return self._made.get(name) or _mounted(self._locations[name])

    def upload(self) -> None:
        for folder, uri in self._to_upload.items():
            for file in map(Path, storage.walk(str(folder))):
                storage.put(file, storage.join(uri, file.relative_to(folder).as_posix()))
