"""The topics that real archivers were run on, written to a broker again at their first offsets."""

import base64
import io
import itertools
import json
import os
from decimal import Decimal
from pathlib import Path

import fastavro
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from shop import until

PARTITIONS = range(3)
IDS_IN_A_TRANSACTION = 25


def folder():
    return Path(os.environ["HYBRID_TEST_DATA"]) / "archivers"


def schemas():
    return json.loads((folder() / "topics/avro-schemas-by-id.json").read_text())


def listed(topic):
    """What was produced, in that order. `value` is bytes, or None for a tombstone."""
    records = [json.loads(line) for line in (folder() / f"topics/{topic}.jsonl").read_text().splitlines()]
    for record in records:
        if record.get("value_base64") is not None:
            record["value"] = base64.b64decode(record["value_base64"])
        elif record.get("value") is not None:
            record["value"] = record["value"].encode()
        else:
            record["value"] = None
    return sorted(records, key=lambda record: record["id"])


def decoded(topic, value, reader_id=None):
    """A message's fields, by a decoder that is not ours. An Avro reader's schema adds its defaults."""
    if value is None:
        return None
    if topic.startswith("avro"):
        schema = schemas()[str(int.from_bytes(value[1:5]))]
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema, schemas().get(reader_id))
    fields = json.loads(value, parse_float=Decimal)
    return fields["payload"] if topic == "env" else fields


class Topics:
    def __init__(self, brokers):
        self.brokers, self.admin = brokers, AdminClient({"bootstrap.servers": brokers})
        self.starts = {}

    def prepare(self, topic, start):
        """Afterwards the topic holds its records from the offset `start` on."""
        if self.starts.get(topic, 0) > start:
            self.admin.delete_topics([topic])[topic].result()
            until(lambda: topic not in self.admin.list_topics().topics)
            del self.starts[topic]
        if topic not in self.starts:
            self.admin.create_topics([NewTopic(topic, 3, config={"retention.ms": "-1"})])[topic].result()
            until(lambda: len(self.admin.list_topics(topic).topics[topic].partitions) == 3)
            self.write(topic)
        cuts = [TopicPartition(topic, partition, start) for partition in PARTITIONS]
        for deleted in self.admin.delete_records(cuts).values():
            deleted.result()
        self.starts[topic] = start

    def write(self, topic):
        if topic != "txn":
            self.produce(
                Producer({"bootstrap.servers": self.brokers, "enable.idempotence": True}), topic, listed(topic)
            )
            return
        producer = Producer({"bootstrap.servers": self.brokers, "transactional.id": topic})
        producer.init_transactions()
        for _, group in itertools.groupby(listed(topic), lambda record: record["id"] // IDS_IN_A_TRANSACTION):
            records = list(group)
            producer.begin_transaction()
            self.produce(producer, topic, records)
            if records[0]["aborted"]:
                producer.abort_transaction()
            else:
                producer.commit_transaction()

    def produce(self, producer, topic, records):
        offsets = {}
        for record in records:
            producer.produce(
                topic,
                record["value"],
                record["key"],
                partition=record["partition"],
                timestamp=record["timestamp"],
                headers=[tuple(header) for header in record["headers"]],
                on_delivery=lambda _, message, number=record["id"]: offsets.update({number: message.offset()}),
            )
        assert producer.flush(60) == 0
        assert offsets == {record["id"]: record["offset"] for record in records}
