import pytest
from google.api_core.exceptions import Forbidden, RetryError

from submit_trainer.runtime import environment, storage
from submit_trainer.runtime.errors import TrainerError

OUTAGE = RetryError("Timeout of 120.0s exceeded", ConnectionError())  # what the client raises once it gives up


def failing(*errors):
    left = list(errors)

    def call():
        if left:
            raise left.pop(0)
        return "stored"

    return call


def test_an_outage_is_waited_out_only_where_that_is_asked_for_and_a_refusal_never(monkeypatch):
    monkeypatch.setattr(storage, "_PAUSE_SECONDS", 0)
    with pytest.raises(TrainerError, match="cannot save: Timeout"):
        storage._explained("save", failing(OUTAGE))
    monkeypatch.setenv(environment.STORAGE_PATIENCE, "600")
    assert storage._explained("save", failing(OUTAGE, OUTAGE)) == "stored"
    with pytest.raises(TrainerError, match="no access"):
        storage._explained("save", failing(Forbidden("no access")))
