import json
import os
import signal
import time
from datetime import date, datetime, timezone
from decimal import Decimal

import pytest
from pyspark.errors import PySparkException
from pyspark.sql.functions import udf
from shop import Shop, command_error, found, orders, toml_of, until


def stream(spark, job, **options):
    return spark.readStream.format("hybrid").options(job=job, **options).load()


def to_parquet(records, shop):
    return records.writeStream.format("parquet").options(
        path=str(shop.folder / "out"), checkpointLocation=str(shop.folder / "state")
    )


def written(spark, shop):
    return found(row.value for row in spark.read.parquet(str(shop.folder / "out")).collect())


def test_each_record_is_written_once_through_a_killed_executor_and_a_restart(spark, shop):
    shop.history()
    job, traps = shop.job_file(shop.job(stop="never")), shop.folder

    @udf("long")
    def trap(partition, offset):
        """Holds a task in mid-range, and says which executor has it."""
        name = traps / f"trap-{partition}-{offset}"
        if name.exists() and not name.read_text():
            with open(f"/proc/{os.getppid()}/stat") as daemon:
                name.write_text(daemon.read().rsplit(")")[-1].split()[1])
            while name.exists():
                time.sleep(0.05)
        return offset

    def start(**trigger):
        records = stream(spark, job, maxOffsetsPerTrigger=200, maxPartitionBytes=1)
        return to_parquet(records.withColumn("offset", trap("partition", "offset")), shop).trigger(**trigger).start()

    in_history, in_kafka = traps / "trap-0-130", traps / "trap-1-260"
    in_history.touch()
    in_kafka.touch()
    query = start(processingTime="0 seconds")
    executor = int(until(in_history.read_text))
    with open(f"/proc/{executor}/cmdline") as command:
        assert "CoarseGrainedExecutorBackend" in command.read()
    os.kill(executor, signal.SIGKILL)
    in_history.unlink()

    # The restart finds a batch that is logged and not committed, and whose offsets have left Kafka.
    until(in_kafka.read_text)
    query.stop()
    in_kafka.unlink()
    assert written(spark, shop) == orders(200, 200)
    shop.produce(100)
    shop.archive(200, 350)
    shop.expire(330)
    assert start(availableNow=True).awaitTermination(300)
    assert written(spark, shop) == orders(400, 400)


def test_a_batch_read_gives_history_and_what_kafka_has_now(spark, shop):
    shop.history("confluent")
    job = shop.job_file(shop.job("confluent", stop="never"))
    records = spark.read.format("hybrid").load(job)
    assert found(row.value.asDict() for row in records.collect()) == orders(300, 300)


def test_an_empty_job_has_no_rows(spark, shop):
    assert spark.read.format("hybrid").option("job", shop.job_file()).load().count() == 0


def test_every_type_arrives(spark, shop):
    fields = {
        "flag": ("bool", True, True),
        "small": ("int32", -1, -1),
        "large": ("uint64", 2**64 - 1, Decimal(2**64 - 1)),
        "ratio": ("float32", 0.5, 0.5),
        "total": ("decimal(12,2)", "1.25", Decimal("1.25")),
        "blob": ("bytes", "AAE=", b"\0\1"),
        "extra": ("json", {"a": 1}, '{"a": 1}'),
        "day": ("date", "2026-01-05", date(2026, 1, 5)),
        "clock": ("time", "10:00:00.12", "10:00:00.120000"),
        "at": (
            "timestamp(ns)",
            1_000_000_000,
            datetime.fromtimestamp(1, timezone.utc).astimezone().replace(tzinfo=None),
        ),
        "lines": ("list<struct<sku: string, note: json>>", [{"sku": "a", "note": 1}], [{"sku": "a", "note": "1"}]),
        "counts": ("map<string,uint64>", {"a": 1}, {"a": Decimal(1)}),
    }
    value = {name: given for name, (_, given, _) in fields.items()}
    rows = [{"value": None}, {"value": value, "headers": [{"key": "h", "value": "1"}]}, {"value": {"flag": None}}]
    lines = [json.dumps({"topic": "t", "partition": 0, "offset": offset, **row}) for offset, row in enumerate(rows)]
    (shop.lake / "a.jsonl").write_text("\n".join(lines))
    job = {"source": shop.job()["source"][:1], "value": {"fields": {name: kind for name, (kind, *_) in fields.items()}}}
    records = spark.read.format("hybrid").load(shop.job_file(job))
    tombstone, full, empty = (row.asDict(recursive=True) for row in records.orderBy("offset").collect())
    assert full["value"] == {name: expected for name, (*_, expected) in fields.items()}
    assert full["headers"] == [{"key": "h", "value": b"1"}]
    assert (tombstone["value"], empty["value"]) == (None, dict.fromkeys(fields))


@pytest.mark.parametrize("is_at_the_end", [True, False])
def test_a_gap_fails_the_query_with_the_commands_text(spark, shop, is_at_the_end):
    shop = Shop(shop.brokers, shop.folder, partitions=1)
    shop.history()
    if is_at_the_end:
        shop.expire(210)
    else:
        (shop.lake / "part-00050.parquet").unlink()
    job = shop.job_file()
    with pytest.raises(PySparkException) as caught:
        to_parquet(stream(spark, job), shop).trigger(availableNow=True).start().awaitTermination(300)
    assert f"GapError: {command_error('run', job)}" in str(caught.value)


def test_a_schema_of_sparks_own_is_refused(spark, shop):
    with pytest.raises(PySparkException, match="takes no schema"):
        spark.read.format("hybrid").schema("id long").load(shop.job_file()).collect()


def test_a_field_that_the_schema_lacks_stops_the_query_until_it_is_declared(spark, project):
    for offset, fields in enumerate([{}, {"late": True}, {}]):
        project.write_lines(f"lake/{offset}.jsonl", [{"partition": 0, "offset": offset, "id": offset, **fields}])

    def collect(**value):
        history = {"type": "archive", "url": project.folder / "lake", "layout": "columns"}
        project.write("job.toml", toml_of({"source": [history], "value": value}))
        rows = spark.read.format("hybrid").option("job", str(project.folder / "job.toml")).load().orderBy("offset")
        return [row.value.asDict() for row in rows.collect()]

    with pytest.raises(Exception, match='"late" = "bool"'):
        collect()
    assert [value["late"] for value in collect(fields={"late": "bool"}, infer=True)] == [None, True, None]
