"""Real clusters as librdkafka sees them, for migrations."""

import contextlib
import itertools
import subprocess

from confluent_kafka import OFFSET_BEGINNING, Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)
from shop import BUILD, START_MILLIS, until

NUMBERS = itertools.count()
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}


@contextlib.contextmanager
def broker(*arguments):
    """Gives its addresses."""
    command = [BUILD / "examples/broker", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        addresses = process.stdout.readline().decode().split()
        assert addresses, "the broker did not start"
        yield addresses


def unique(prefix):
    return f"{prefix}{next(NUMBERS)}"


def content(message):
    return message.key(), message.value(), message.headers() or [], message.timestamp()[1]


class Cluster:
    def __init__(self, brokers):
        self.brokers, self.settings = brokers, {"bootstrap.servers": brokers}
        self.admin = AdminClient(self.settings)

    def create(self, name, partitions=2, settings=None):
        self.admin.create_topics([NewTopic(name, partitions, config={"retention.ms": "-1", **(settings or {})})])[
            name
        ].result()
        until(lambda: self.partitions(name) == partitions)
        return name

    def delete(self, name):
        self.admin.delete_topics([name])[name].result()
        until(lambda: name not in self.admin.list_topics().topics)

    def grow(self, name, partitions):
        self.admin.create_partitions([NewPartitions(name, partitions)])[name].result()
        until(lambda: self.partitions(name) == partitions)

    def partitions(self, name):
        found = self.admin.list_topics().topics.get(name)
        return len(found.partitions) if found else 0

    def settings_of(self, name):
        answers = self.admin.describe_configs([ConfigResource("topic", name)])
        return {key: entry.value for answer in answers.values() for key, entry in answer.result().items()}

    def producer(self, **settings):
        return Producer({**self.settings, "linger.ms": 1, **settings})

    def send(self, topic, records, partition=0):
        """Each is a key, a value, headers and a time."""
        producer = self.producer(**{"max.in.flight": 1, "retries": 0})
        for key, value, headers, time in records:
            producer.produce(topic, value, key, partition=partition, headers=headers, timestamp=time)
        assert producer.flush(60) == 0

    def fill(self, topic, numbers, partition=0):
        self.send(topic, map(numbered, numbers), partition)

    def end(self, topic, partition):
        answers = self.admin.list_offsets({TopicPartition(topic, partition): OffsetSpec.latest()})
        return next(iter(answers.values())).result().offset

    def expire(self, topic, partition, offset):
        for deleted in self.admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            deleted.result()

    def set(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for altered in self.admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=[entry])]
        ).values():
            altered.result()
        until(lambda: self.settings_of(topic)[name] == value)

    def read(self, topics, group=None):
        """All that is committed, by topic and partition: from the start, or from a group's commits."""
        settings = {"group.id": group or "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer({**self.settings, **settings, "fetch.wait.max.ms": 10, "auto.offset.reset": "error"})
        found = {(topic, number): [] for topic in topics for number in range(self.partitions(topic))}
        consumer.assign(
            [TopicPartition(*place) if group else TopicPartition(*place, OFFSET_BEGINNING) for place in found]
        )
        # A commit returns before the broker has marked it in each partition.
        ends, ended = {place: self.end(*place) for place in found}, set()
        while len(ended) < len(found):
            message = consumer.poll(120)
            place = message.topic(), message.partition()
            if not message.error():
                found[place].append(message)
                continue
            assert message.error().name() == "_PARTITION_EOF", message.error()
            if message.offset() >= ends[place]:
                ended.add(place)
        consumer.close()
        return found

    def contents(self, topic):
        """A list for each partition."""
        return [list(map(content, messages)) for messages in self.read([topic]).values()]

    def commit(self, group, topic, offsets, metadata=None):
        commits = [
            TopicPartition(topic, *commit, **({"metadata": metadata} if metadata else {})) for commit in offsets.items()
        ]
        self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, commits)])[group].result()

    def commits(self, group):
        answer = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        return {(own.topic, own.partition): own for own in answer.topic_partitions}

    @contextlib.contextmanager
    def member(self, group, topic, protocol="classic"):
        consumer = Consumer(
            {**self.settings, "group.id": group, "group.protocol": protocol, "enable.auto.commit": False}
        )
        consumer.subscribe([topic])
        until(lambda: consumer.poll(0.05) or consumer.assignment())
        try:
            yield
        finally:
            consumer.close()

    def source(self, *topics, **settings):
        return {
            "type": "kafka",
            "brokers": self.brokers,
            **({"topics": list(topics)} if topics else {}),
            "stop": "latest",
            **settings,
        }

    def sink(self, topic="{topic}", **settings):
        return {"type": "kafka", "brokers": self.brokers, "topic": topic, "create_topics": True, **settings}


def numbered(number):
    headers = [("n", str(number).encode()), ("n", None)] if number % 3 == 0 else []
    return f"k{number % 7}".encode(), f"v{number}".encode(), headers, START_MILLIS + number


def copy(project, *sources, sink, **sections):
    """Runs a job with a checkpoint, and leaves it as job.toml."""
    return project.run(*sources, sink=sink, checkpoint={"url": "state", "interval": "200ms"}, **sections)
