"""A job that is killed, and left behind by the retention, while a real writer archives its topic in a table."""

import contextlib
import json
import random
import subprocess
import time

import pyarrow.dataset as ds
import pytest
import table_writers
from confluent_kafka.admin import NewTopic
from project import files
from shop import BUILD, START_MILLIS, order, until

ROUNDS = 6


class ConnectSink:
    """Iceberg's sink writes the table, and Spark tidies it."""

    def __init__(self, writers, shop):
        self.writers, self.shop = writers, shop
        self.table = f"soak.{shop.topic.replace('-', '_')}"
        self.name, self.folder = f"ice.{self.table}", writers.warehouse / self.table.replace(".", "/")

    def running(self):
        control = f"control-{self.shop.topic}"
        self.shop.admin.create_topics([NewTopic(control, 1)])[control].result()
        settings = {"iceberg.tables": self.table}
        shop = self.shop
        return table_writers.connect_sink(shop.brokers, shop.topic, self.writers.warehouse, shop.folder, **settings)

    def await_rows(self, condition, has_enough):
        def has_them():
            # The sink commits only while records come.
            self.shop.produce(5)
            time.sleep(0.3)
            return (self.folder / "metadata/version-hint.text").exists() and has_enough(self.writers.sql(condition))

        until(has_them, seconds=300)

    def archive_up_to(self, end):
        query = f"SELECT count(*) AS n FROM {self.name} WHERE o < {end}"
        self.await_rows(query, lambda rows: rows[0]["n"] >= 2 * end)

    def tidy(self):
        options = "map('rewrite-all', 'true')"
        self.writers.sql(
            f"CALL ice.system.rewrite_data_files('{self.table}', 'sort', 'user, o DESC', {options})",
            f"CALL ice.system.expire_snapshots('{self.table}', TIMESTAMP '2100-01-01 00:00:00')",
        )


class SparkDelta:
    """With the columns of Spark's Kafka source, from what a consumer has read."""

    def __init__(self, writers, shop):
        self.writers, self.shop, self.folder, self.written = writers, shop, shop.folder / "delta", set()
        self.name = f"delta.`{self.folder}`"
        columns = "topic string, partition int, offset long, timestamp timestamp, key binary, value binary"
        settings = "'delta.checkpointInterval' = '2', 'delta.logRetentionDuration' = 'interval 0 seconds'"
        settings += ", 'delta.deletedFileRetentionDuration' = 'interval 0 seconds'"
        writers.sql(f"CREATE TABLE {self.name} ({columns}) USING delta TBLPROPERTIES ({settings})")

    def running(self):
        return contextlib.nullcontext()

    def archive_up_to(self, _):
        new = [own for own in self.shop.messages() if (own.partition(), own.offset()) not in self.written]
        self.written |= {(own.partition(), own.offset()) for own in new}
        rows = [
            {"p": own.partition(), "o": own.offset(), "t": own.timestamp()[1], "v": own.value().decode()} for own in new
        ]
        staged = self.shop.folder / f"staged-{len(self.written)}.json"
        staged.write_text("\n".join(map(json.dumps, rows)))
        columns = f"'{self.shop.topic}', p, o, timestamp_millis(t), NULL, cast(v AS binary)"
        self.writers.sql(f"INSERT INTO {self.name} SELECT /*+ REPARTITION(4) */ {columns} FROM json.`{staged}`")

    def tidy(self):
        self.writers.sql(f"OPTIMIZE {self.name} ZORDER BY (value)", f"VACUUM {self.name} RETAIN 0 HOURS")


def delivered(project):
    if not list(project.path("out").glob("*.parquet")):
        return []
    rows = ds.dataset(sorted(project.path("out").glob("*.parquet"))).to_table().to_pylist()
    for row in rows:
        value = row["value"] if isinstance(row["value"], dict) else json.loads(row["value"])
        assert value == json.loads(order(row["partition"], row["offset"]))
        assert round(row["timestamp"].timestamp() * 1000) == START_MILLIS + row["offset"]
    return sorted((row["partition"], row["offset"]) for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("archiver", [ConnectSink, SparkDelta])
def test_every_record_comes_once(writers, shop, project, archiver):
    rng, table, log = random.Random(1), archiver(writers, shop), project.path("log")
    sections = {"sink": files("out"), "checkpoint": {"url": "state", "interval": "100ms"}}
    sources = [{"type": "archive", "url": table.folder}, shop.live(stop="never")]

    def start(**more):
        project.write_job(*sources, **sections, **more)
        with log.open("ab") as file:
            return subprocess.Popen([BUILD / "hybrid", "run", "job.toml"], cwd=project.folder, stderr=file)

    def kill(process):
        assert process.poll() is None, log.read_text()
        process.kill()
        process.wait()

    def leave_behind():
        shop.produce(3000)
        end = shop.ends[0]
        table.archive_up_to(end)
        shop.expire(end - rng.randint(0, 500))

    with table.running():
        leave_behind()
        for number in range(ROUNDS):
            leave_behind()
            for _ in range(4):
                process = start(rate="1500 records/s")
                shop.produce(50)
                time.sleep(rng.uniform(0.1, 1))
                kill(process)
            # The table is tidied under a job that is in mid-backfill, or that is stopped there.
            process = start(rate="100 records/s") if number % 2 else None
            table.tidy()
            if process:
                kill(process)
            if number % 3 != 0:
                process, ends = start(), sum(shop.ends)
                until(lambda: process.poll() is not None or len(delivered(project)) >= ends)  # noqa: B023
                kill(process)
    sources[1] = shop.live()
    assert start().wait(300) == 0, log.read_text()
    assert delivered(project) == [
        (partition, offset) for partition, end in enumerate(shop.ends) for offset in range(end)
    ]
    assert log.read_text().count("going back") >= 2, log.read_text()
