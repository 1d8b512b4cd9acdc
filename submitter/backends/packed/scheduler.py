"""Dask's scheduler and a client of it, on a thread of the primary. The loop sees only tasks and a queue of events."""

import asyncio
import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import distributed
from distributed import Client, Scheduler, SchedulerPlugin

from submitter.backends.packed import dask_settings, messages
from submitter.backends.packed.peers import PRIMARY, Peers, worker_name
from submitter.backends.packed.site import Site
from submitter.search.runner import Key


@dataclass(frozen=True)
class Joined:
    address: str  # new for each connection
    rank: int
    holds: set[Key]


@dataclass(frozen=True)
class Left:
    address: str


@dataclass(frozen=True)
class News:
    address: str
    key: Key
    progress: str | None  # None if the machine no longer holds the attempt


Event = Joined | Left | News | Exception


class _Events(SchedulerPlugin):
    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.ranks: dict[str, int] = {}  # of the connected workers, by address
        self.tasks: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == messages.JOINED:
            self.ranks[msg["address"]] = msg["rank"]
            self.queue.put(Joined(msg["address"], msg["rank"], set(map(tuple, msg["holds"]))))
        elif topic == messages.NEWS:
            self.queue.put(News(msg["address"], tuple(msg["key"]), msg["progress"]))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        for task in self.tasks.pop(worker, ()):  # whether an attempt runs again is the loop's to say
            task.cancel()
        if self.ranks.pop(worker, None) is not None:
            self.queue.put(Left(worker))


class SchedulerThread:
    def __init__(self, site: Site) -> None:
        dask_settings.apply()
        self._cluster, self._peers, self._plugin = site.cluster, Peers(site, PRIMARY), _Events()
        self.events = self._plugin.queue
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self._peers.look_out_for(self._missing)
        self._peers.introduce(port)

    def _missing(self) -> list[str]:
        connected = list(self._plugin.ranks.values())
        return [worker_name(rank) for rank in range(self._cluster.size) if rank not in connected]

    async def _start(self) -> int:
        self._scheduler = await Scheduler(
            protocol="tls",
            host=self._cluster.listening_address,
            port=self._cluster.port,
            security=self._peers,
            plugins=[self._plugin],
            dashboard=False,
            dashboard_address=dask_settings.UNUSED_WEB_SERVER,
        )
        address = f"tls://127.0.0.1:{self._scheduler.port}"
        self._client = await Client(address, security=self._peers, asynchronous=True, timeout=60)
        return int(self._scheduler.port)

    async def _see_to(self, address: str, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        future = self._client.submit(function, *arguments, workers=[address], pure=False)
        try:
            await distributed.wait(future)
            if future.status == "error":
                self.events.put(await future.exception())
        finally:
            future.release()

    def submit(self, address: str, function: Callable[..., Any], *arguments: object) -> None:
        """If the worker has left, nothing happens, and an event says so."""

        def begin() -> None:
            if address in self._plugin.ranks:
                task = asyncio.create_task(self._see_to(address, function, arguments))
                tasks = self._plugin.tasks[address]
                tasks.add(task)
                task.add_done_callback(tasks.discard)

        self._loop.call_soon_threadsafe(begin)
