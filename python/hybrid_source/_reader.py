"""A job's records as Arrow batches."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, final

import pyarrow as pa

from . import _native, _state
from ._job import Job, job_text
from ._switch import Switch, plain_switch
from ._times import from_millis
from .errors import ConfigError

# How long a close from another thread may wait.
_TICK_SECONDS = 0.05


def read(
    job: Job,
    *,
    flush: Callable[[], object] | None = None,
    restore: bytes | bytearray | memoryview | None = None,
    from_checkpoint: int | None = None,
    switch: Switch | None = None,
) -> Reader:
    """Starts a job, or resumes it. A job with a `[sink]` is read from its start, and its checkpoints are left alone.

    Args:
        flush: Makes all batches so far durable. It is called at the job's checkpoint interval, after a switch and at
            the end, and a checkpoint is saved when it returns. Without it, only `Reader.checkpoint` saves one.
            Under `async for` it may be a coroutine function.
        restore: A `Reader.snapshot` to resume from, for a job with no `[checkpoint]`.
        from_checkpoint: The number of a checkpoint to resume from, in place of the newest.
        switch: Says where Kafka starts, in place of the checked handoff.
    """
    if flush is not None and not callable(flush):
        raise TypeError(f"`flush` is a function, not {type(flush).__name__}")
    if not isinstance(restore, bytes | bytearray | memoryview | None):
        raise TypeError(f"`restore` is the bytes of a snapshot, not {type(restore).__name__}")
    snapshot = None if restore is None else bytes(restore)
    native = _native.read(job_text(job), plain_switch(switch), snapshot, from_checkpoint)
    if flush is not None and not native.has_store:
        native.close()
        raise _no_store("`flush`")
    return Reader(native, flush)


def _no_store(what: str) -> ConfigError:
    return ConfigError(f"{what} needs a job with a [checkpoint] and no [sink]; or keep `snapshot()` yourself")


def _closed() -> ConfigError:
    return ConfigError("the reader is closed")


def _require_done(flushed: object) -> None:
    if inspect.isawaitable(flushed) or inspect.isgenerator(flushed) or inspect.isasyncgen(flushed):
        raise TypeError(f"`flush` must finish its work before it returns, and gave a {type(flushed).__name__}")


def log_of(job_name: str | None) -> logging.LoggerAdapter[logging.Logger]:
    return logging.LoggerAdapter(logging.getLogger("hybrid_source"), {"job": job_name})


def report_counts(job_name: str | None, skipped: int, late: int) -> None:
    log = log_of(job_name)
    if skipped:
        log.warning("skipped %s bad records, as value.on_error allows", f"{skipped:,}")
    if late:
        log.warning("%s records were older than the watermark, and were handed on all the same", f"{late:,}")


@final
class Reader:
    """An iterator of `pyarrow.RecordBatch`, sync or async, and an Arrow stream. `read` makes it.

    One thread or task may use it at a time, and any may close it. After an error it raises that error again, and
    never seems to have ended.
    """

    def __init__(self, native: _native.Reader[pa.RecordBatch], flush: Callable[[], object] | None) -> None:
        self._native = native
        self._schema = native.schema
        self._wakeup = native.wakeup
        self._job_name = native.job_name
        self._log = log_of(native.job_name)
        self._flush = flush
        self._lock = threading.RLock()
        self._has_saved = False
        self._has_stream = False
        self._is_finished = False
        self._is_closed = False
        self._is_awaited = False
        self._saving: asyncio.Task[None] | None = None

    @property
    def schema(self) -> pa.Schema:
        """The schema of every batch."""
        return self._schema

    @property
    def finished(self) -> bool:
        """Whether the job has come to its end."""
        return self._is_finished

    @property
    def skipped(self) -> int:
        """How many bad records `value.on_error` has left out."""
        with self._lock:
            return self._native.skipped

    @property
    def watermark(self) -> datetime | None:
        """No record that is still to come should be older. It needs `[event_time]` in the job."""
        with self._lock:
            millis = self._native.watermark
        return None if millis is None else from_millis(millis)

    def poll(self, timeout: float | None = None) -> pa.RecordBatch | None:
        """The next batch. `None` if there is none within `timeout` seconds, or if the job has `finished`."""
        self._wait(timeout)
        # Python handles signals only around calls and in loops, so none can fall between these two lines.
        batch, self._native.batch = self._native.batch, None
        return batch

    async def next_batch(self) -> pa.RecordBatch | None:
        """The next batch, or `None` once the job has `finished`. A call that is cancelled has taken nothing."""
        await self._wait_async()
        batch, self._native.batch = self._native.batch, None
        if batch is None and not self._is_finished:
            raise _closed()
        return batch

    def checkpoint(self) -> int:
        """Saves the position after the last batch, and gives the checkpoint's number.

        Those batches never come again, so first make durable what was done with them.
        """
        with self._lock:
            self._require_store()
            number = self._native.checkpoint()
        self._has_saved = True
        return number

    async def checkpoint_async(self) -> int:
        """The same, without blocking the loop. Once it has begun, the save goes on even if it is cancelled."""
        with self._lock:
            self._require_store()
            saving = self._native.begin_checkpoint()
        while (number := saving.number()) is None:
            self._require_open()
            await asyncio.to_thread(saving.wait)
        self._has_saved = True
        return number

    def snapshot(self) -> bytes:
        """The position after the last batch, to keep in a transaction of your own and give to `read(restore=...)`."""
        with self._lock:
            return self._native.snapshot()

    def attach(self, name: str, state: object) -> None:
        """Keeps a copy of `state` in every later checkpoint and snapshot: bytes, or what JSON holds exactly."""
        is_json, stored = _state.encode(state)
        with self._lock:
            self._native.attach(name, is_json, stored)

    def attached(self, name: str, default: object = None) -> Any:
        """What was last attached under `name`, in this run or before its checkpoint."""
        with self._lock:
            stored = self._native.attached(name)
        return default if stored is None else _state.decode(*stored)

    def close(self) -> None:
        """Stops reading, and saves no checkpoint. Whoever is waiting for a batch gets a `ConfigError`."""
        self._is_closed = True
        # A signal handler finds it in use by its own thread, which then closes it.
        with self._lock, suppress(RuntimeError):
            self._native.close()

    def _require_store(self) -> None:
        if not self._native.has_store:
            raise _no_store("`checkpoint()`")

    def _require_open(self) -> None:
        if self._is_closed:
            self.close()
            raise _closed()

    def _wait(self, timeout: float | None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        if self._saving is not None:
            raise ConfigError("an asynchronous `flush` has been left unfinished; go on with `next_batch`")
        while not self._is_finished:
            self._require_open()
            with self._lock:
                has_news = self._native.wait(min(deadline - time.monotonic(), _TICK_SECONDS))
                if self._native.batch is not None:
                    return
                is_due = self._native.is_due
            if is_due and self._flush is not None:
                _require_done(self._flush())
                self.checkpoint()
            if has_news:
                self._pass_news()
            elif time.monotonic() >= deadline:
                return

    async def _wait_async(self) -> None:
        """The job is polled only here, and nothing is awaited once it has given a batch."""
        if self._is_awaited:
            raise ConfigError("another task is waiting for this reader's next batch")
        self._is_awaited = True
        try:
            # Other tasks get their turn, however fast batches come.
            await asyncio.sleep(0)
            while not self._is_finished:
                self._require_open()
                with self._lock:
                    has_news = self._native.try_now()
                    if self._native.batch is not None:
                        return
                    is_due = self._native.is_due
                if is_due and self._flush is not None:
                    await self._save_async(self._flush)
                if has_news:
                    self._pass_news()
                else:
                    await asyncio.to_thread(self._wakeup.wait)
        finally:
            self._is_awaited = False

    async def _save_async(self, flush: Callable[[], object]) -> None:
        """A flush that is cut short may have dropped its records, so it goes on when its caller is cancelled."""

        async def save() -> None:
            flushed = flush()
            _require_done(await flushed if inspect.isawaitable(flushed) else flushed)
            await self.checkpoint_async()

        if self._saving is None:
            self._saving = asyncio.create_task(save())
        if not self._saving.done():
            await asyncio.wait([self._saving])
        if self._saving.cancelled():
            raise ConfigError("`flush` was cancelled halfway; call `read` again, to go on from the last checkpoint")
        saved, self._saving = self._saving, None
        saved.result()

    def _pass_news(self) -> None:
        with self._lock:
            self._native.is_due = False
            if self._native.has_ended:
                self._end()

    def _end(self) -> None:
        self._is_finished = True
        report_counts(self._job_name, self._native.skipped, self._native.late)
        if self._native.has_store and self._native.records and not self._has_saved:
            self._log.info("no checkpoint has been saved: call `checkpoint()`, or give `read` a `flush`")

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> pa.RecordBatch:
        try:
            self._wait(None)
        except StopIteration as error:
            raise RuntimeError("`switch` or `flush` raised StopIteration, and the job has not ended") from error
        batch, self._native.batch = self._native.batch, None
        if batch is None:
            raise StopIteration if self._is_finished else _closed()
        return batch

    def __aiter__(self) -> Reader:
        return self

    async def __anext__(self) -> pa.RecordBatch:
        try:
            batch = await self.next_batch()
        except StopAsyncIteration as error:
            raise RuntimeError("`switch` or `flush` raised StopAsyncIteration, and the job has not ended") from error
        if batch is None:
            raise StopAsyncIteration
        return batch

    async def __aenter__(self) -> Reader:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            if self._saving is not None:
                await asyncio.wait([self._saving])
        finally:
            await asyncio.to_thread(self.close)

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The batches that are left. They can be read once."""
        if self._flush is not None:
            raise ConfigError("an Arrow stream's consumer holds batches that `flush` cannot reach; iterate instead")
        if self._is_finished:
            raise ConfigError("the reader has been read to its end; call `read` again")
        stream: Any = pa.RecordBatchReader.from_batches(self.schema, self._streamed())
        return stream.__arrow_c_stream__(requested_schema)

    def _streamed(self) -> Iterator[pa.RecordBatch]:
        """A stream counts from its first batch, since DuckDB also asks for one to learn the schema."""
        if self._has_stream:
            raise ConfigError("an earlier query has taken batches from this reader; call `read` again")
        self._has_stream = True
        if not self._native.is_bounded:
            self._log.warning("this job never ends, so a query that needs all of it never does; give Kafka a `stop`")
        yield from self
