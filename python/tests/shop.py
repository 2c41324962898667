"""A topic of orders, and its archive."""

import itertools
import json
import os
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("HYBRID_TEST_BUILD", ROOT / "target/debug"))
START_MILLIS = 1_767_225_600_000
NUMBERS = itertools.count()


def order(partition, offset):
    return json.dumps({"p": partition, "o": offset, "user": f"u{offset % 7}"}).encode()


def time_of(offset):
    return datetime.fromtimestamp((START_MILLIS + offset) / 1000, UTC).isoformat()


def orders(*ends):
    """What partitions with these ends hold."""
    return [(partition, offset) for partition, end in enumerate(ends) for offset in range(end)]


def found(values):
    decoded = (value if isinstance(value, dict) else json.loads(value) for value in values)
    return sorted((value["p"], value["o"]) for value in decoded)


def found_in(batches):
    return found(value for batch in batches for value in batch["value"].to_pylist())


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return result


class Shop:
    def __init__(self, brokers, folder, partitions=2, topic=None, settings=None):
        self.brokers, self.folder, self.topic = brokers, folder, topic or f"orders-{next(NUMBERS)}"
        self.lake = folder / "lake"
        self.lake.mkdir(exist_ok=True)
        self.admin, self.settings = AdminClient({"bootstrap.servers": brokers}), settings or {}
        self.create(partitions)

    def create(self, partitions):
        self.admin.create_topics([NewTopic(self.topic, partitions, config=self.settings)])[self.topic].result()
        self.ends = [0] * partitions
        self.await_partitions()

    def delete(self):
        self.admin.delete_topics([self.topic])[self.topic].result()
        until(lambda: self.topic not in self.admin.list_topics().topics)

    def add_partition(self):
        self.ends.append(0)
        self.admin.create_partitions([NewPartitions(self.topic, len(self.ends))])[self.topic].result()
        self.await_partitions()

    def await_partitions(self):
        until(lambda: len(self.admin.list_topics(self.topic).topics[self.topic].partitions) == len(self.ends))

    def produce(self, count):
        producer = Producer({"bootstrap.servers": self.brokers, "enable.idempotence": True})
        for partition, start in enumerate(self.ends):
            for offset in range(start, start + count):
                value = order(partition, offset)
                producer.produce(self.topic, value, partition=partition, timestamp=START_MILLIS + offset)
            self.ends[partition] += count
        assert producer.flush(60) == 0

    def send(self, *values, **rest):
        """Writes these values to partition 0."""
        producer = Producer({"bootstrap.servers": self.brokers, "enable.idempotence": True})
        for value in values:
            producer.produce(self.topic, json.dumps(value) if isinstance(value, dict) else value, partition=0, **rest)
        assert producer.flush(60) == 0
        self.ends[0] += len(values)

    def transact(self, *offsets, commits=True):
        """Writes orders to partition 0 in one transaction, each dated by its number. The marker has the present time."""
        producer = Producer({"bootstrap.servers": self.brokers, "transactional.id": self.topic})
        producer.init_transactions()
        producer.begin_transaction()
        for offset in offsets:
            producer.produce(self.topic, order(0, offset), partition=0, timestamp=START_MILLIS + offset)
        assert producer.flush(60) == 0
        producer.commit_transaction() if commits else producer.abort_transaction()
        self.ends[0] += len(offsets) + 1
        latest = {TopicPartition(self.topic, 0): OffsetSpec.latest()}
        until(lambda: next(iter(self.admin.list_offsets(latest).values())).result().offset == self.ends[0])

    def messages(self):
        """All that is committed, as librdkafka reads it."""
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer({"bootstrap.servers": self.brokers, "fetch.wait.max.ms": 10, **settings})
        consumer.assign([TopicPartition(self.topic, number, OFFSET_BEGINNING) for number in range(len(self.ends))])
        messages, ended = [], set()
        while len(ended) < len(self.ends):
            message = consumer.poll(60)
            if message.error():
                ended.add(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages

    def live(self, **settings):
        return {"type": "kafka", "brokers": self.brokers, "topics": [self.topic], "stop": "latest", **settings}

    def sink(self, **settings):
        return {"type": "kafka", "brokers": self.brokers, "topic": self.topic, **settings}

    def expire(self, offset, partitions=None):
        cuts = [TopicPartition(self.topic, number, offset) for number in partitions or range(len(self.ends))]
        for deleted in self.admin.delete_records(cuts).values():
            deleted.result()

    def archive(self, start, end, rows=50, layout="columns"):
        """`columns` files mix all partitions, and `confluent` files have only values."""
        for first in range(start, end, rows):
            offsets, partitions = range(first, min(first + rows, end)), range(len(self.ends))
            if layout == "confluent":
                for partition in partitions:
                    folder = self.lake / f"{self.topic}/partition={partition}"
                    folder.mkdir(parents=True, exist_ok=True)
                    lines = b"".join(order(partition, offset) + b"\n" for offset in offsets)
                    (folder / f"{self.topic}+{partition}+{first:010}.json").write_bytes(lines)
                continue
            places = [(partition, offset) for offset in offsets for partition in partitions]
            table = {
                "partition": pa.array([partition for partition, _ in places], pa.int32()),
                "offset": [offset for _, offset in places],
                "timestamp": pa.array([START_MILLIS + offset for _, offset in places], pa.timestamp("ms", "UTC")),
                "value": [order(*place) for place in places],
            }
            pq.write_table(pa.table(table), self.lake / f"part-{first:05}.parquet")

    def history(self, layout="columns"):
        """300 records a partition: the first 200 are archived, and the first 120 have expired."""
        self.produce(300)
        self.archive(0, 200, layout=layout)
        self.expire(120)

    def job(self, layout="columns", stop="latest", **sections):
        history = {"type": "archive", "url": self.lake, "layout": layout}
        return {"source": [history, self.live(stop=stop)], **sections}

    def job_file(self, job=None):
        path = self.folder / "job.toml"
        path.write_text(toml_of(job or self.job()))
        return str(path)


def toml_of(job):
    def spelled(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {spelled(item)}' for key, item in value.items()) + "}"
        return f"[{', '.join(map(spelled, value))}]" if isinstance(value, list) else json.dumps(value, default=str)

    return "".join(f"{key} = {spelled(value)}\n" for key, value in job.items())


def command(*arguments):
    return subprocess.run([BUILD / "hybrid", *arguments], capture_output=True, text=True, timeout=120, check=False)


def command_error(*arguments):
    return command(*arguments).stderr.split("error: ", 1)[1].rstrip("\n")
