"""Asks many regions the same question, since Google's lists are each of one region."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from submitter.google.calls import ServiceError

_AT_ONCE = 16
Where = TypeVar("Where")
Answer = TypeVar("Answer")


def ask_each(places: Sequence[Where], ask: Callable[[Where], Answer]) -> tuple[list[Answer], dict[Where, ServiceError]]:
    """The answers, in order, and the error of each place that gave none. It raises if none gave one."""

    def outcome(place: Where) -> Answer | ServiceError:
        try:
            return ask(place)
        except ServiceError as error:
            return error

    first = outcome(places[0])  # alone, so that being offline or signed out shows at once
    if isinstance(first, ServiceError) and first.status in (None, 401):
        raise first
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        outcomes = dict(zip(places, [first, *pool.map(outcome, places[1:])], strict=True))
    answers = [each for each in outcomes.values() if not isinstance(each, ServiceError)]
    errors = {place: each for place, each in outcomes.items() if isinstance(each, ServiceError)}
    if not answers:
        raise errors[places[0]]
    return answers, errors
