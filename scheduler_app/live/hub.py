"""The web process's one subscriber to the channel layer. It wakes parked queries, agents and browsers by topic."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from channels.layers import get_channel_layer

from scheduler_app import bus

Watcher: TypeAlias = Callable[[], object]

_REMEMBERED = 256


class Hub:
    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.last_pulse: float | None = None  # On the monotonic clock.
        self.mark = 0  # Counts what has been heard. Take it before a read, and give it to `changed_since` after.
        self._recent: deque[frozenset[str] | None] = deque(maxlen=_REMEMBERED)
        self._watchers: defaultdict[str, set[Watcher]] = defaultdict(set)
        self._handlers: dict[str, Callable[[bus.Message], None]] = {"change": self._on_change, "pulse": self._on_pulse}
        self._heard: set[int] = set()
        self._overdue = range(0)

    async def run(self) -> None:
        self.loop, layer = asyncio.get_running_loop(), get_channel_layer()
        assert layer is not None
        channel = await layer.new_channel()
        await layer.group_add(bus.GROUP, channel)
        while True:
            message = await layer.receive(channel)
            if handler := self._handlers.get(message["type"]):
                handler(message)
            if message["type"] == "pulse":
                await layer.group_add(bus.GROUP, channel)  # Membership expires.

    def on(self, message_type: str, handler: Callable[[bus.Message], None]) -> None:
        self._handlers[message_type] = handler

    @contextmanager
    def watching(self, topics: Collection[str], watcher: Watcher) -> Iterator[None]:
        """Call `watcher`, on the loop, whenever one of the topics may have changed."""
        unique = set(topics)
        for topic in unique:
            self._watchers[topic].add(watcher)
        try:
            yield
        finally:
            for topic in unique:
                self._watchers[topic].discard(watcher)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def changed_since(self, mark: int, topics: Collection[str]) -> bool:
        count = self.mark - mark
        if count > len(self._recent):
            return True
        changes = (self._recent[-back] for back in range(1, count + 1))
        return any(change is None or not change.isdisjoint(topics) for change in changes)

    def _on_change(self, message: bus.Message) -> None:
        if message["index"] is not None:
            self._heard.add(message["index"])
        self._wake(frozenset(message["topics"]))

    def _on_pulse(self, message: bus.Message) -> None:
        """Indexes have no gaps, so one that is still unheard a whole pulse later was lost: wake everyone."""
        if self.last_pulse is None or not self._heard.issuperset(self._overdue):
            self._wake(None)
        settled = message["index"] + 1 if self.last_pulse is None else self._overdue.stop
        self._heard = {index for index in self._heard if index >= settled}
        self._overdue = range(settled, max(settled, message["index"] + 1))
        self.last_pulse = time.monotonic()

    def _wake(self, topics: frozenset[str] | None) -> None:
        self.mark += 1
        self._recent.append(topics)
        watched = self._watchers.keys() if topics is None else self._watchers.keys() & topics
        for watcher in {watcher for topic in watched for watcher in self._watchers[topic]}:
            watcher()


hub = Hub()


async def broadcast(message: bus.Message) -> None:
    """To the hub of every web process."""
    layer = get_channel_layer()
    assert layer is not None
    await layer.group_send(bus.GROUP, message)


def broadcaster() -> Callable[[bus.Message], None]:
    """`broadcast` for other threads. (`async_to_sync` would not wake this loop.)"""
    loop = asyncio.get_running_loop()

    def deliver(message: bus.Message) -> None:
        asyncio.run_coroutine_threadsafe(broadcast(message), loop)

    return deliver
