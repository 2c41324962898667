"""`run` under asyncio."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, wait
from typing import TypeAlias

import pyarrow as pa

from ._job import Job
from ._reader import _TICK_SECONDS
from ._run import Summary, Transform, run
from ._switch import Switch

_AsyncTransform: TypeAlias = Callable[[pa.RecordBatch], Awaitable[pa.RecordBatch | pa.Table]]


class _Stop(threading.Event):
    """It is also set when the caller's own event is."""

    def __init__(self, own: asyncio.Event | threading.Event | None) -> None:
        super().__init__()
        self._own = own

    def is_set(self) -> bool:
        return super().is_set() or (self._own is not None and self._own.is_set())


async def run_async(
    job: Job,
    *,
    transform: Transform | _AsyncTransform | None = None,
    stop: asyncio.Event | threading.Event | None = None,
    from_checkpoint: int | None = None,
    switch: Switch | None = None,
) -> Summary:
    """As `run`, on a thread of its own. A `transform` that is a coroutine function runs in the caller's loop.

    Cancelling commits what has been read, and then raises `CancelledError`. A second cancel does not wait for that.
    """
    if stop is not None and not hasattr(stop, "is_set"):
        raise TypeError(f"`stop` is an Event, not {type(stop).__name__}; where Kafka stops is a key of the job")
    stopping, outcome = _Stop(stop), Future[Summary]()
    leaving = threading.Event()
    change = _in_this_loop(transform, leaving) if callable(transform) else transform

    def work() -> None:
        try:
            outcome.set_result(
                run(job, transform=change, stop=stopping, from_checkpoint=from_checkpoint, switch=switch)
            )
        except BaseException as error:  # noqa: BLE001
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    running = asyncio.wrap_future(outcome)
    threading.Thread(target=work, name="hybrid-source", daemon=True).start()
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        stopping.set()
        try:
            await running
        finally:
            leaving.set()
        raise


def _in_this_loop(transform: Transform | _AsyncTransform, leaving: threading.Event) -> Transform:
    loop = asyncio.get_running_loop()

    async def result_of(pending: Awaitable[pa.RecordBatch | pa.Table]) -> pa.RecordBatch | pa.Table:
        return await pending

    def attempt(batch: pa.RecordBatch) -> pa.RecordBatch | pa.Table:
        # Like Ctrl-C, this is no `Exception`, and so no fault of the batch.
        if leaving.is_set():
            raise asyncio.CancelledError
        changed = transform(batch)
        if not inspect.isawaitable(changed):
            return changed
        changing = asyncio.run_coroutine_threadsafe(result_of(changed), loop)
        while not leaving.is_set():
            if wait([changing], _TICK_SECONDS).done or changing.cancelled():
                return changing.result()
        changing.cancel()
        raise asyncio.CancelledError

    def change(batch: pa.RecordBatch) -> pa.RecordBatch | pa.Table:
        try:
            return attempt(batch)
        except CancelledError:
            # A loop that shuts down cancels every task once, and the last commit needs this batch.
            return attempt(batch)

    return change
