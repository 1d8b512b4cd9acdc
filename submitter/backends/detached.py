"""The supervisor that `--no-wait` leaves behind. It is given the job's id and its lease's descriptors."""

import signal
import sys

from submitter.backends.registry import backend_for
from submitter.backends.supervised import SupervisedBackend
from submitter.history.home import open_store
from submitter.listener import Listener


def main() -> None:
    run_id, descriptors = sys.argv[1], [int(word) for word in sys.argv[2:]]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = open_store()
    run = store.get(run_id)
    backend = backend_for(run, store, Listener())
    assert isinstance(backend, SupervisedBackend)
    backend.take_over(run, descriptors)


if __name__ == "__main__":
    main()
