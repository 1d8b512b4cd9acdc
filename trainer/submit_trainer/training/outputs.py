"""Where a trained model goes."""

import contextlib
import json
import os
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from submit_trainer.runtime import environment, objects, storage
from submit_trainer.runtime.errors import TrainerError
from submit_trainer.training.flags import MODELS, Options, grows_trees

METADATA = "metadata.json"
FORMAT_VERSION = 2  # the newest; a Keras model's has not changed since 1


class Outputs:
    """Proves at once that the model can be stored, so that no training is lost to a bad path."""

    def __init__(self, options: Options) -> None:
        self._options = options
        trial = environment.trial()
        home = None
        if options.job_dir:
            home = storage.join(options.job_dir, trial) if trial else options.job_dir
        self.checkpoints = os.environ.get("AIP_CHECKPOINT_DIR") or (home and storage.join(home, "checkpoints"))
        self.folders = [folder] if (folder := os.environ.get("AIP_MODEL_DIR") or home) else []
        if options.data_output_path:
            job = environment.job_id() or time.strftime("%Y%m%d-%H%M%S-") + uuid.uuid4().hex[:4]
            self.folders.append(storage.join(options.data_output_path, job, trial or "1"))
        on_vertex = "CLOUD_ML_PROJECT_ID" in os.environ and environment.REHEARSAL not in os.environ
        if not any(objects.is_in_cloud(folder) or not on_vertex for folder in self.folders):
            print("Warning: the model will not be kept. Give --job-dir; on Vertex, a gs:// one.")
        with tempfile.NamedTemporaryFile() as empty:
            for folder in self.folders:
                probe = storage.join(folder, f".writable-{uuid.uuid4().hex[:8]}")
                storage.put(Path(empty.name), probe)
                with contextlib.suppress(TrainerError):  # a job may be allowed to create but not to delete
                    storage.remove(probe)

    def save(self, model_folder: Path, facts: Mapping[str, object]) -> None:
        options = self._options
        metadata = {
            "format": FORMAT_VERSION if grows_trees(options) else 1,
            "model_type": options.model_type,
            "parameters": {name: getattr(options, name) for name in MODELS[options.model_type].defaults},
            "seed": options.seed,
            "sample": options.sample,
            **facts,
        }
        (model_folder / METADATA).write_text(json.dumps(metadata, indent=2), encoding="utf-8")
        files = [path for path in model_folder.rglob("*") if path.is_file()]
        for folder in self.folders:
            # The metadata goes last: where it is, the model is whole.
            for path in sorted(files, key=lambda path: path == model_folder / METADATA):
                storage.put(path, storage.join(folder, path.relative_to(model_folder).as_posix()))
            print(f"Saved the model to {folder}")
