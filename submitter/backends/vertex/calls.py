"""Calls to Google: timeouts, retries for reads, and errors that say what to do."""

import re
from collections.abc import Callable
from typing import TypeVar

from submitter import clock
from submitter.backends.vertex.google import SIGN_IN
from submitter.errors import SubmitError

TIMEOUT = 60
_ATTEMPTS = 8
ROLE_FOR = {
    "aiplatform": "roles/aiplatform.user",
    "storage": "roles/storage.objectAdmin",
    "logging": "roles/logging.viewer",
    "artifactregistry": "roles/artifactregistry.writer",
    "notebooks": "roles/notebooks.admin",
}
T = TypeVar("T")


class ServiceError(SubmitError):
    """`status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None, *, may_have_happened: bool) -> None:
        super().__init__(message)
        self.status = status
        self.may_have_happened = may_have_happened

    @property
    def is_passing(self) -> bool:
        return self.may_have_happened or self.status in (None, 429)


def _advice(status: int, message: str, service: str) -> str:
    if status == 403 and re.search("SERVICE_DISABLED|has not been used|is disabled", message):
        return f" Enable the API: gcloud services enable {service}.googleapis.com"
    if status == 403 and "billing" in message.lower():
        return " Link a billing account to the project."
    if status == 403:
        role = "roles/iam.serviceAccountUser" if re.search("act ?as", message, re.IGNORECASE) else ROLE_FOR[service]
        return f" Check the project's name, and that you have {role} on it."
    return f" {SIGN_IN}" if status == 401 else ""


def once(action: str, service: str, call: Callable[[], T]) -> T:
    """One try, for calls that must never be repeated blindly."""
    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.protobuf.json_format import ParseError
    from requests import RequestException

    try:
        return call()
    except GoogleAPICallError as error:
        status = int(error.code or 500)
        message = re.sub(r"^[A-Z]+ https?://\S+ ", "", str(error.message))[:20_000].rstrip(". ")
        text = f"cannot {action}: {message} (HTTP {status}).{_advice(status, str(error), service)}"
        raise ServiceError(text, status, may_have_happened=status >= 500 or status in (408, 499)) from error
    except (RequestException, TransportError, RetryError, ParseError, ConnectionError) as error:
        never_sent = isinstance(error, TransportError) or bool(
            re.search("NewConnectionError|NameResolutionError|ConnectTimeout", repr(error))
        )
        text = f"cannot {action}: no usable answer from {service} ({type(error).__name__}). Check the network."
        raise ServiceError(text, None, may_have_happened=not never_sent) from error
    except GoogleAuthError as error:
        raise ServiceError(f"cannot {action}: {error}. {SIGN_IN}", 401, may_have_happened=False) from error


def retried(action: str, service: str, call: Callable[[], T]) -> T:
    """For reads, and for writes that do no harm twice."""
    import tenacity

    def is_spent(state: tenacity.RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        unreachable = isinstance(error, ServiceError) and error.status is None and not error.may_have_happened
        return state.attempt_number >= (3 if unreachable else _ATTEMPTS)  # an offline laptop should hear soon

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, ServiceError) and error.is_passing),
        wait=tenacity.wait_exponential_jitter(0.5, 30, jitter=0.5),
        stop=is_spent,
        sleep=clock.sleep,
        reraise=True,
    )
    return retrying(lambda: once(action, service, call))


def if_found(action: str, service: str, call: Callable[[], T]) -> T | None:
    try:
        return retried(action, service, call)
    except ServiceError as error:
        if error.status == 404:
            return None
        raise


def patiently(call: Callable[[], T], say: Callable[[str], None], minutes: int = 30) -> T:
    """For those who watch a long job: an outage longer than the retries is waited out."""
    deadline, said = clock.now() + 60 * minutes, False
    while True:
        try:
            return call()
        except ServiceError as error:
            if not error.is_passing or clock.now() > deadline:
                raise
            if not said:
                say(f"Still trying: {error}")
            said = True
            clock.sleep(30)
