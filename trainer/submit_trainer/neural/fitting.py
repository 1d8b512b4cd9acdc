"""The training loop that the Keras models share: prefetch, report, checkpoint, resume."""

import math
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from submit_trainer.neural.checkpoints import Checkpoints
from submit_trainer.neural.examples import Examples, Rows
from submit_trainer.runtime.errors import Terminated, TrainerError
from submit_trainer.training.flags import Options
from submit_trainer.training.outputs import Outputs
from submit_trainer.training.reporting import Metric, Pace, tag_for

MODEL_FILE = "model.keras"


def _dataset(examples: Examples, batches: list[Rows], *, ragged: bool) -> Any:
    def generate() -> Iterator[tuple[Any, Any]]:
        return ((examples.inputs(rows), examples.labels[rows]) for rows in batches)

    def spec(array: Any) -> Any:
        return tf.TensorSpec([None] * array.ndim if ragged else [None, *array.shape[1:]], array.dtype)

    dataset = tf.data.Dataset.from_generator(generate, output_signature=tf.nest.map_structure(spec, next(generate())))
    return dataset.apply(tf.data.experimental.assert_cardinality(len(batches))).prefetch(tf.data.AUTOTUNE)


class Fitting:
    """Made before the model is, so that a bad output path or metric tag fails first."""

    def __init__(self, options: Options, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch
        self._outputs = Outputs(options)
        self._metric = Metric(tag_for(options, "accuracy"))
        self._step = 0
        self._terminating = False

    def total_steps(self, train: Examples) -> int:
        steps: int = self._options.epochs * math.ceil(len(train.labels) / self._options.hpo_batch_size)
        return min(steps, self._options.max_steps or steps)

    def _terminate(self, _number: int, _frame: object) -> None:
        self._terminating = True

    def _callback(self, checkpoints: Checkpoints, total: int) -> Any:
        pace, saved_at = Pace(total), time.monotonic()

        def after_batch(_batch: int, logs: Mapping[str, Any]) -> None:
            nonlocal saved_at
            self._step += 1
            pace.done(self._step)
            if self._terminating or time.monotonic() - saved_at >= self._options.checkpoint_seconds:
                checkpoints.save(self._step)
                saved_at = time.monotonic()
            if self._terminating:
                raise Terminated(f"stopped by SIGTERM at step {self._step}.")

        return keras.callbacks.LambdaCallback(on_train_batch_end=after_batch)

    def fit(self, model: Any, train: Examples, test: Examples, *, ragged: bool, facts: Mapping[str, object]) -> None:
        options, total = self._options, self.total_steps(train)
        model.optimizer.build(model.trainable_variables)
        checkpoints = Checkpoints(self._outputs.checkpoints, model, options, train.labels.tobytes(), self._scratch)
        self._step = checkpoints.restore()
        signal.signal(signal.SIGTERM, self._terminate)
        callback = self._callback(checkpoints, total)
        per_epoch = math.ceil(len(train.labels) / options.hpo_batch_size)
        test_batches = test.order(max(options.hpo_batch_size, 32 if ragged else 1024), np.random.default_rng(0))
        test_set = _dataset(test, test_batches, ragged=ragged)
        test_labels = test.labels[np.concatenate(test_batches)]
        while True:
            epoch, done = divmod(self._step, per_epoch)
            # The order depends on the seed and the epoch alone, so a resumed run sees the batches it missed.
            order = train.order(options.hpo_batch_size, np.random.default_rng([options.seed, epoch]))
            if batches := order[done : done + total - self._step]:
                model.fit(_dataset(train, batches, ragged=ragged), callbacks=[callback], shuffle=False, verbose=0)
            logits = model.predict(test_set, verbose=0)
            if not np.isfinite(logits).all():
                raise TrainerError(f"training diverged by step {self._step}. Lower --hpo-lr.")
            accuracy = float((logits.argmax(axis=1) == test_labels).mean())
            # Epochs, not batches, so that trials with different batch sizes compare.
            self._metric.report(math.ceil(self._step / per_epoch), accuracy)
            if self._step >= total or self._metric.meets_target(accuracy):
                break
        folder = self._scratch / "model"
        folder.mkdir(exist_ok=True)
        model.optimizer, model.compiled = None, False  # the optimizer's state would triple the file
        model.save(folder / MODEL_FILE)
        self._outputs.save(folder, {"file": MODEL_FILE, "metric": self._metric.tag, "score": accuracy, **facts})
        checkpoints.clear()
