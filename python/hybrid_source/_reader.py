"""A job's records as Arrow batches."""

from __future__ import annotations

import inspect
import logging
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, final

import pyarrow as pa

from . import _native
from ._job import Job, job_text
from ._switch import Switch, plain_switch
from ._times import from_millis
from .errors import ConfigError

log = logging.getLogger("hybrid_source")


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


def _require_done(flushed: object) -> None:
    if inspect.isawaitable(flushed) or inspect.isgenerator(flushed) or inspect.isasyncgen(flushed):
        raise TypeError(f"`flush` must finish its work before it returns, and gave a {type(flushed).__name__}")


def report_counts(skipped: int, late: int) -> None:
    if skipped:
        log.warning("skipped %s bad records, as value.on_error allows", f"{skipped:,}")
    if late:
        log.warning("%s records were older than the watermark, and were handed on all the same", f"{late:,}")


@final
class Reader:
    """An iterator of `pyarrow.RecordBatch`, and an Arrow stream for pyarrow, Polars and DuckDB. `read` makes it.

    One thread may use it at a time. After an error it raises that error again, and never seems to have ended.
    """

    def __init__(self, native: _native.Reader[pa.RecordBatch], flush: Callable[[], object] | None) -> None:
        self._native = native
        self._flush = flush
        self._has_saved = False
        self._has_stream = False
        self._is_finished = False

    @property
    def schema(self) -> pa.Schema:
        """The schema of every batch."""
        return self._native.schema

    @property
    def finished(self) -> bool:
        """Whether the job has come to its end."""
        return self._is_finished

    @property
    def skipped(self) -> int:
        """How many bad records `value.on_error` has left out."""
        return self._native.skipped

    @property
    def watermark(self) -> datetime | None:
        """No record that is still to come should be older. It needs `[event_time]` in the job."""
        millis = self._native.watermark
        return None if millis is None else from_millis(millis)

    def poll(self, timeout: float | None = None) -> pa.RecordBatch | None:
        """The next batch. `None` if there is none within `timeout` seconds, or if the job has `finished`."""
        self._wait(timeout)
        # Python handles signals only around calls and in loops, so none can fall between these two lines.
        batch, self._native.batch = self._native.batch, None
        return batch

    def checkpoint(self) -> int:
        """Saves the position after the last batch, and gives the checkpoint's number.

        Those batches never come again, so first make durable what was done with them.
        """
        if not self._native.has_store:
            raise _no_store("`checkpoint()`")
        number = self._native.checkpoint()
        self._has_saved = True
        return number

    def snapshot(self) -> bytes:
        """The position after the last batch, to keep in a transaction of your own and give to `read(restore=...)`."""
        return self._native.snapshot()

    def close(self) -> None:
        """Stops reading. It saves no checkpoint."""
        self._native.close()

    def _wait(self, timeout: float | None) -> None:
        native, deadline = self._native, None if timeout is None else time.monotonic() + timeout
        while not self._is_finished and native.wait(None if deadline is None else deadline - time.monotonic()):
            if native.batch is not None:
                return
            if native.is_due and self._flush is not None:
                _require_done(self._flush())
                self.checkpoint()
            native.is_due = False
            if native.has_ended:
                self._end()

    def _end(self) -> None:
        self._is_finished = True
        report_counts(self._native.skipped, self._native.late)
        if self._native.has_store and self._native.records and not self._has_saved:
            log.info("no checkpoint has been saved: call `checkpoint()`, or give `read` a `flush`")

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> pa.RecordBatch:
        try:
            self._wait(None)
        except StopIteration as error:
            raise RuntimeError("`switch` or `flush` raised StopIteration, and the job has not ended") from error
        batch, self._native.batch = self._native.batch, None
        if batch is None:
            raise StopIteration
        return batch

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
            log.warning("this job never ends, so a query that needs all of it waits for ever; give Kafka a `stop`")
        while (batch := self.poll()) is not None:
            yield batch
