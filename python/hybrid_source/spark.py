"""The Spark data source `format("hybrid")`, for `read` and `readStream`. It needs PySpark 4.2 or later."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

try:
    from pyspark.sql import SparkSession
    from pyspark.sql.datasource import DataSource, DataSourceReader, DataSourceStreamReader, InputPartition
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
    from pyspark.sql.streaming.datasource import ReadAllAvailable, ReadLimit, ReadMaxRows, SupportsTriggerAvailableNow
    from pyspark.sql.types import StructType
except ImportError as error:
    raise ImportError("hybrid_source.spark needs PySpark 4.2 or later: pip install 'pyspark>=4.2' pandas") from error

from ._job import job_text
from ._native import JobText, Planner, SlicedJob
from ._reader import Reader, log_of
from ._spark_types import for_spark
from .errors import ConfigError, DataError, Error

__all__ = ["register"]

_COUNTS = ["maxOffsetsPerTrigger", "maxPartitionBytes", "maxRecordsPerPartition"]


def register(spark: SparkSession) -> None:
    """Makes `format("hybrid")` known to a session."""
    spark.dataSource.register(_HybridDataSource)


def _count(options: Mapping[str, str], name: str, default: int) -> int:
    text = options.get(name, str(default))
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise ConfigError(f"the option {name} is {text!r}, and must be a whole number above 0")
    return int(text)


class _HybridDataSource(DataSource):
    _job: JobText | None = None
    _record_schema = ""

    @classmethod
    def name(cls) -> str:
        return "hybrid"

    def schema(self) -> StructType:
        """Spark sends this object on once it has asked, so every process gets one job and one schema."""
        known = ["job", "path", *_COUNTS]
        for key in self.options:
            if key.lower() not in map(str.lower, known):
                raise ConfigError(f'`{key}` is not an option of format("hybrid"), which takes {", ".join(known)}')
        path = self.options.get("job") or self.options.get("path")
        if not path:
            raise ConfigError('format("hybrid") needs a job file: add .option("job", "job.toml")')
        for name in _COUNTS:
            _count(self.options, name, 1)
        self._job = job_text(path)
        job = SlicedJob(self._job, None)
        self._record_schema = job.schema_json()
        return from_arrow_schema(for_spark(job.arrow_schema()))

    def reader(self, schema: StructType) -> DataSourceReader:
        return _BatchReader(self._slices(schema))

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        has_limit = "maxOffsetsPerTrigger" in self.options
        limit = ReadMaxRows(_count(self.options, "maxOffsetsPerTrigger", 1)) if has_limit else ReadAllAvailable()
        return _StreamReader(self._slices(schema), limit)

    def _slices(self, schema: StructType) -> _Slices:
        if self._job is None:
            raise ConfigError('format("hybrid") takes no schema: declare the fields in the job\'s value.fields')
        sizes = (
            _count(self.options, "maxPartitionBytes", 128 << 20),
            _count(self.options, "maxRecordsPerPartition", 10**6),
        )
        return _Slices(self._job, self._record_schema, schema, sizes)


class _Slices:
    """Plans on the driver and reads on executors. It holds only what can be pickled."""

    def __init__(self, job: JobText, record_schema: str, schema: StructType, sizes: tuple[int, int]) -> None:
        self._job, self._record_schema, self._schema, self._sizes = job, record_schema, schema, sizes

    def planner(self) -> Planner:
        return SlicedJob(self._job, self._record_schema).planner(*self._sizes)

    def read(self, partition: InputPartition | None) -> Iterator[pa.RecordBatch]:
        # Spark makes up a partition where there are none.
        if partition is None or partition.value is None:
            return
        schema = to_arrow_schema(self._schema, timezone="UTC")
        with Reader(SlicedJob(self._job, self._record_schema).read(partition.value), None) as reader:
            for batch in reader:
                yield _cast(batch, schema)


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    try:
        return batch.cast(schema)
    except pa.ArrowInvalid as error:
        [first] = batch.slice(0, 1).select(["topic", "partition", "offset"]).to_pylist()
        raise DataError(
            f"{first['topic']}/{first['partition']}, at or after offset {first['offset']}: Spark cannot hold a value "
            f"({error}); give its field another type in value.fields"
        ) from None


class _BatchReader(DataSourceReader):
    def __init__(self, slices: _Slices) -> None:
        self._slices = slices

    def partitions(self) -> Sequence[InputPartition]:
        return [InputPartition(task) for task in self._slices.planner().whole()]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return self._slices.read(partition)


class _StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, slices: _Slices, limit: ReadLimit) -> None:
        self._slices, self._limit = slices, limit

    @functools.cached_property
    def _planner(self) -> Planner:
        return self._slices.planner()

    def initialOffset(self) -> dict[str, Any]:
        """Spark does not keep this one, so it says nothing, and the first step resolves the start."""
        return dict(json.loads(Planner.first_position()))

    def getDefaultReadLimit(self) -> ReadLimit:
        return self._limit

    def prepareForTriggerAvailableNow(self) -> None:
        self._planner.stop_at_present()

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        end = self._planner.step(json.dumps(start), limit.max_rows if isinstance(limit, ReadMaxRows) else None)
        return start if end is None else dict(json.loads(end))

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        return [InputPartition(task) for task in self._planner.tasks(json.dumps(start), json.dumps(end))]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return self._slices.read(partition)

    def commit(self, end: dict[str, Any]) -> None:
        try:
            self._planner.commit(json.dumps(end))
        except Error as error:
            log_of("spark").warning("%s", error)
