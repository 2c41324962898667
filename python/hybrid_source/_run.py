"""`hybrid run` as a function."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from . import _native
from ._job import Job, job_text
from ._reader import report_counts
from ._switch import Switch, plain_switch
from .errors import DataError, HandoffError

Transform: TypeAlias = Callable[[pa.RecordBatch], pa.RecordBatch | pa.Table]
"""Takes a batch of records, and gives the records to write in its place."""

_STANDARD_OUTPUT = 1
_STOP_SECONDS = 0.05


@dataclass(frozen=True)
class Summary:
    """What one call of `run` did."""

    finished: bool
    """False if `stop` came before the job's end."""
    records: int
    skipped: int
    late: int


def run(
    job: Job,
    *,
    transform: Transform | None = None,
    stop: threading.Event | None = None,
    from_checkpoint: int | None = None,
    switch: Switch | None = None,
) -> Summary:
    """Runs a job into its sink, or resumes it. With no sink, it writes JSON lines to standard output.

    Ctrl-C commits what has been written to a sink, and then raises `KeyboardInterrupt`.

    Args:
        transform: Changes each batch on its way. It is called on this thread, and may see a record more than once.
        stop: Once it is set, the job commits and returns.
        from_checkpoint: The number of a checkpoint to resume from, in place of the newest.
        switch: Says where Kafka starts, in place of the checked handoff.
    """
    if stop is not None and not hasattr(stop, "is_set"):
        raise TypeError(
            f"`stop` is a threading.Event, not {type(stop).__name__}; where Kafka stops is a key of the job"
        )
    should_stop = (stop or threading.Event()).is_set
    change = checked_transform(transform)
    outcome = _native.run(job_text(job), plain_switch(switch), from_checkpoint, change, should_stop)
    job_name: str | None
    if isinstance(outcome, tuple):
        job_name, counts = outcome
        summary = Summary(*counts)
    else:
        with closing(outcome) as reader:
            job_name = reader.job_name
            summary = Summary(_print(reader, should_stop), reader.records, reader.skipped, reader.late)
    report_counts(job_name, summary.skipped, summary.late)
    return summary


def checked_transform(transform: Transform | None) -> Callable[[pa.RecordBatch], pa.RecordBatch] | None:
    """One that always gives a batch."""
    if transform is None:
        return None
    if not callable(transform):
        raise TypeError(f"`transform` is a function, not {type(transform).__name__}")

    def change(batch: pa.RecordBatch) -> pa.RecordBatch:
        changed = transform(batch)
        if isinstance(changed, pa.Table | pa.RecordBatch) and changed.shape == (0, 0):
            # An empty list of rows has no columns to go by.
            return batch.slice(0, 0)
        if isinstance(changed, pa.Table):
            columns = [column.combine_chunks() for column in changed.columns]
            return pa.RecordBatch.from_arrays(columns, schema=changed.schema)
        if not isinstance(changed, pa.RecordBatch):
            raise TypeError(f"it must give a pyarrow.RecordBatch or a Table, and gave a {type(changed).__name__}")
        return changed

    return change


def _print(reader: _native.Reader[bytes], should_stop: Callable[[], bool]) -> bool:
    """An interrupt may fall inside a write, so it saves nothing, and the records since the last save come again."""
    sys.stdout.flush()
    target = _native.StandardOutput()
    with open(_STANDARD_OUTPUT, "wb", closefd=False) as output:
        try:
            while not reader.has_ended and not should_stop():
                reader.wait(_STOP_SECONDS)
                if reader.batch is not None:
                    output.write(reader.batch)
                    output.flush()
                elif reader.is_due:
                    _save(reader, target)
                reader.batch, reader.is_due = None, False
        except (DataError, HandoffError):
            # A transform's failure closes it, since its position is past that batch.
            if reader.is_open:
                _save(reader, target)
            raise
    _save(reader, target)
    reader.commit_group(reader.snapshot())
    return reader.has_ended


def _save(reader: _native.Reader[bytes], target: _native.StandardOutput) -> None:
    while reader.keeps_its_place and not target.settle():
        pass
    if reader.has_store:
        reader.checkpoint()
