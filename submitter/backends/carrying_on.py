"""Steps that a supervised job and a packed one both take before they are resumed or extended."""

from collections.abc import Callable

from submitter import clock
from submitter.errors import InputError, SubmitError
from submitter.history.store import Lease
from submitter.job.state import Run


def check_keys_are_known(run: Run) -> None:
    if run.unknown_keys:
        raise InputError(f"{run.id} uses {run.unknown_keys[0]}, which a later version of submit added. Upgrade.")


def await_lease(acquire: Callable[[], Lease | None], *, seconds: float, pause: float, refusal: str) -> Lease:
    """Try for a lease until it is free. `refusal` is the error's text if it is still held after `seconds`."""
    deadline = clock.now() + seconds
    while (lease := acquire()) is None:
        if clock.now() > deadline:
            raise SubmitError(refusal)
        clock.sleep(pause)
    return lease
