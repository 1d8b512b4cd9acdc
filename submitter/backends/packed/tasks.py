"""The Dask tasks that the primary gives a machine. Their news goes back as events, over the worker's own connection.

So nothing ever connects to a worker, and only the primary's port need be open.
"""

import asyncio
import json
from typing import TYPE_CHECKING, Any, cast

import distributed

from submitter.backends.packed import messages
from submitter.search.runner import Key, Progress, Task

if TYPE_CHECKING:
    from submitter.backends.packed.agent import Agent


class _Channel:
    """One attempt's news, from any thread."""

    def __init__(self, key: Key) -> None:
        self._worker = distributed.get_worker()
        self.agent: Agent = cast(Any, self._worker).agent
        self.has_ended = asyncio.Event()
        self._key, self._loop = key, asyncio.get_running_loop()

    def send(self, progress: Progress | None) -> None:
        text = progress and messages.as_text(progress)
        self._worker.log_event(messages.NEWS, {"address": self._worker.address, "key": self._key, "progress": text})
        if progress is None or progress.exit:
            self._loop.call_soon_threadsafe(self.has_ended.set)


async def run_attempt(text: str) -> None:
    task = Task(**json.loads(text))
    channel = _Channel(task.key)
    channel.agent.start(task, channel.send)
    await channel.has_ended.wait()


async def follow_attempt(trial: int, number: int, reports_known: int) -> None:
    """Of one that was started over an earlier connection."""
    channel = _Channel((trial, number))
    if not channel.agent.follow((trial, number), reports_known, channel.send):
        channel.send(None)
    await channel.has_ended.wait()


async def stop_attempt(trial: int, number: int) -> None:
    _Channel((trial, number)).agent.stop((trial, number))
