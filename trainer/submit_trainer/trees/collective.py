"""The machines that train one model together, on XGBoost's collective."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from xgboost import collective
from xgboost.core import XGBoostError

from submit_trainer.runtime.errors import TrainerError
from submit_trainer.training.cluster import Cluster
from submit_trainer.trees import rendezvous

_SIGN_OFF_SECONDS = 30


class Workers:
    def __init__(self, size: int = 1, rank: int = 0) -> None:
        self.size = size
        self.rank = rank
        self.last_heard = time.monotonic()

    def gather(self, value: Any) -> list[Any]:
        """Every machine's value, in rank order."""
        if self.size == 1:
            return [value]
        # In a tuple, since XGBoost refuses to send None.
        values = [collective.broadcast((value,), rank)[0] for rank in range(self.size)]
        self.last_heard = time.monotonic()
        return values

    def check_in(self) -> None:
        """Hears from every machine, so that `_watch` knows that they are alive."""
        self.gather(None)

    def total(self, *numbers: float) -> list[float]:
        return [float(total) for total in np.sum(self.gather(numbers), axis=0)]


def _watch(workers: Workers, timeout: int, done: threading.Event) -> None:
    """A frozen peer keeps its socket open and blocks us in native code, where only exiting helps."""
    while not done.wait(0.5):
        if time.monotonic() - workers.last_heard > timeout:
            print(
                f"submit-trainer: no word from the other machines for {timeout} s: one is absent, frozen or "
                "dead. If a step really takes that long, raise --worker-timeout.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(1)


@contextlib.contextmanager
def join(cluster: Cluster, timeout: int) -> Iterator[Workers]:
    workers = Workers(cluster.size, cluster.rank or 0)
    if cluster.size == 1:
        yield workers
        return
    done = threading.Event()
    threading.Thread(target=_watch, args=(workers, timeout, done), daemon=True).start()
    try:
        tracker, address = (
            (None, rendezvous.find_tracker(cluster)) if workers.rank else rendezvous.host_tracker(cluster, timeout)
        )
        collective.init(
            dmlc_tracker_uri=address,
            dmlc_tracker_port=cluster.port,
            dmlc_retry=5,
            dmlc_task_id=f"{workers.rank:05}",
            dmlc_timeout=timeout,
        )
        workers.last_heard = time.monotonic()
        yield workers
        collective.finalize()
        if tracker:  # a slower worker fails if the tracker is gone when it signs off
            with contextlib.suppress(XGBoostError):  # the model is saved by now
                tracker.wait_for(_SIGN_OFF_SECONDS)
    except (XGBoostError, TrainerError, OSError) as error:
        cause = str(error).partition("Stack trace")[0].strip()
        lost = "lost another machine of the pool: " if isinstance(error, XGBoostError) else ""
        print(f"submit-trainer: {lost}{cause}", file=sys.stderr, flush=True)
        os._exit(getattr(error, "exit_code", 1))  # an orderly shutdown would wait for the others
    finally:
        done.set()
