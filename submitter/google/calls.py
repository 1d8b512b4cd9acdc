"""Calls to Google: timeouts, retries for reads, and errors that say what to do."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from submitter import clock
from submitter.errors import SubmitError
from submitter.google.refusals import SIGN_IN, Cause, diagnose

TIMEOUT = 60
ATTEMPTS = 8
_ATTEMPTS_WITHOUT_GOOGLE = 3  # an offline laptop, or one behind a sign-in page, should hear soon
_SAYS_ABSENT = re.compile("not found|not exist|no such", re.IGNORECASE)
T = TypeVar("T")


class ServiceError(SubmitError):
    """`status` is the HTTP status, or None if no answer came from Google."""

    def __init__(
        self, message: str, status: int | None, *, may_have_happened: bool, cause: Cause = Cause.OTHER
    ) -> None:
        super().__init__(message)
        self.status = status
        self.may_have_happened = may_have_happened
        self.cause = cause

    @property
    def is_passing(self) -> bool:
        return self.may_have_happened or self.status in (None, 429)


class ForeignReply(ServiceError):
    """Something answered in Google's place, such as a proxy. That says nothing about what was asked for."""

    def __init__(self, action: str, service: str, what: str) -> None:
        message = f"cannot {action}: the answer is {what}, not one from {service}. A proxy may be in the way."
        super().__init__(message, None, may_have_happened=True)


def _is_web_page(text: str) -> bool:
    return bool(re.search(r"<!doctype html|<html|<body|<head|<title|<h1", text[:2000], re.IGNORECASE))


def _is_googles(error: Any, service: str) -> bool:
    """Google's errors are JSON with a code and a message. Storage's may also be empty, or text for a download."""
    response = error.response
    if response is None:  # an operation that failed, or the client's own complaint
        return True
    try:
        body = response.json()["error"]
        code, message = body["code"], str(body["message"])
    except (AttributeError, ValueError, LookupError, TypeError):
        is_download = "alt=media" in str(response.url) and not _is_web_page(response.text)
        return service == "storage" and (is_download or not response.text.strip())
    # A gateway's "no route" is a 404 too.
    return code != 404 or body.get("status") == "NOT_FOUND" or bool(_SAYS_ABSENT.search(message))


def _refusal(action: str, service: str, error: Any) -> ServiceError:
    status = int(error.code or 500)
    if status == 407:
        return ServiceError(f"cannot {action}: a proxy wants a login (HTTP 407).", None, may_have_happened=False)
    if status < 500 and status not in (416, 429) and not _is_googles(error, service):
        return ForeignReply(action, service, f"an error with HTTP status {status}")
    message = re.sub(r"^[A-Z]+ https?://\S+ ", "", str(error.message))[:20_000].rstrip(". ")
    if _is_web_page(message):
        message = "the answer is an error page"
    diagnosis = diagnose(status, f"{message} {error.details or ''}", service)
    return ServiceError(
        f"cannot {action}: {message} (HTTP {status}). {diagnosis.advice}".rstrip(),
        status,
        may_have_happened=status >= 500 or status in (408, 499),
        cause=diagnosis.cause,
    )


def _without_token(action: str, error: Any) -> ServiceError:
    """Nothing was sent, or what was sent was turned away for its token."""
    if error.retryable or _is_web_page(str(error)):
        text = f"cannot {action}: Google's sign-in service is failing for now. Your credentials were not refused."
        return ServiceError(text, None, may_have_happened=False)
    text = f"cannot {action}: Google refused your credentials: {error.args[0] if error.args else error}. {SIGN_IN}"
    return ServiceError(text, 401, may_have_happened=False, cause=Cause.CREDENTIALS)


def once(action: str, service: str, call: Callable[[], T]) -> T:
    """One try, for calls that must never be repeated blindly."""
    from json import JSONDecodeError

    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.protobuf.json_format import ParseError
    from requests import RequestException

    try:
        return call()
    except GoogleAPICallError as error:
        raise _refusal(action, service, error) from error
    except (ParseError, JSONDecodeError, UnicodeDecodeError) as error:
        raise ForeignReply(action, service, "unreadable") from error
    except (RequestException, TransportError, RetryError, ConnectionError) as error:
        never_sent = isinstance(error, TransportError) or bool(
            re.search("NewConnectionError|NameResolutionError|ConnectTimeout|CERTIFICATE_VERIFY_FAILED", repr(error))
        )
        text = f"cannot {action}: no usable answer from {service} ({type(error).__name__}). Check the network."
        raise ServiceError(text, None, may_have_happened=not never_sent) from error
    except GoogleAuthError as error:
        raise _without_token(action, error) from error


def retried(action: str, service: str, call: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """For reads, and for writes that do no harm twice."""
    import tenacity

    def is_spent(state: tenacity.RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        unreachable = isinstance(error, ServiceError) and error.status is None and not error.may_have_happened
        most = _ATTEMPTS_WITHOUT_GOOGLE if unreachable or isinstance(error, ForeignReply) else attempts
        return state.attempt_number >= min(most, attempts)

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


def patiently(call: Callable[[], T], say: Callable[[str], None], minutes: int = 30, pause: float = 30) -> T:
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
            clock.sleep(pause)
