"""Twenty topics move from an archive and a log to a second cluster, while producers write and the job is killed."""

import json
import os
import random
import subprocess
import threading
import time

import pytest
from clusters import COMPACTED, content, unique
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.serialization import MessageField, SerializationContext
from formats import avro_judge, avro_order, avro_serializer, judged, proto_judge, proto_order, proto_serializer
from project import archive
from shop import BUILD, START_MILLIS, until
from subjects import subjects

KINDS = ["plain", "transactional", "compacted", "avro", "protobuf"]
JUDGES = {"avro": avro_judge, "protobuf": proto_judge}


class Producers:
    """Writes to all topics, and keeps what was committed to each partition."""

    def __init__(self, cluster, name, registry, rng):
        self.rng, self.count, self.sent = rng, 0, {}
        self.topics = {f"{name}.{kind}{number}": kind for kind in KINDS for number in range(4)}
        for number, (topic, kind) in enumerate(self.topics.items()):
            # Nothing is compacted until the archive has it.
            settings = COMPACTED | {"min.compaction.lag.ms": str(2**62)} if kind == "compacted" else {}
            cluster.create(topic, 1 + number % 3, settings)
            self.sent |= {(topic, partition): [] for partition in range(1 + number % 3)}
        self.plain = cluster.producer(**{"enable.idempotence": True})
        self.transactional = cluster.producer(**{"transactional.id": name})
        self.transactional.init_transactions()
        self.formats = {
            "avro": (avro_serializer(registry), avro_order),
            "protobuf": (proto_serializer(registry), proto_order),
        }

    def record(self, topic):
        rng, kind, self.count = self.rng, self.topics[topic], self.count + 1
        key = b"k%d" % rng.randrange(20) if kind == "compacted" or rng.random() < 0.8 else None
        value = meaning = rng.choice([None, b"", b"same", b"v" + rng.randbytes(rng.randrange(200))])
        if kind in self.formats:
            serialize, order = self.formats[kind]
            meaning = order(self.count % 1000) if value is not None else None
            value = serialize(meaning, SerializationContext(topic, MessageField.VALUE))
        headers = [(rng.choice(["a", "é"]), rng.choice([None, b"", b"h"])) for _ in range(rng.randrange(3))]
        return value, (key, meaning, headers, START_MILLIS + self.count)

    def write(self):
        commits = self.rng.random() < 0.8
        self.transactional.begin_transaction()
        for place in self.rng.sample(list(self.sent), 12):
            is_transactional = self.topics[place[0]] == "transactional"
            producer = self.transactional if is_transactional else self.plain
            for _ in range(self.rng.randrange(1, 12)):
                value, record = self.record(place[0])
                producer.produce(place[0], value, record[0], partition=place[1], headers=record[2], timestamp=record[3])
                self.sent[place] += [record] if commits or not is_transactional else []
        assert self.plain.flush(60) == self.transactional.flush(60) == 0
        self.transactional.commit_transaction() if commits else self.transactional.abort_transaction()


def meanings(cluster, producers, registry, group=None):
    """What each partition holds, with its values as the registry's own deserializers read them."""
    found = {}
    for place, messages in cluster.read(producers.topics, group).items():
        records, judge = list(map(content, messages)), JUDGES.get(producers.topics[place[0]])
        values = judged(place[0], records, judge(registry)) if judge else [record[1] for record in records]
        found[place] = [(key, value, headers, at) for (key, _, headers, at), value in zip(records, values, strict=True)]
    return found


def consume(cluster, group, topics, limit):
    """A real member of the group reads some records, commits and leaves. Gives how many it read of each partition."""
    settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer, counts = Consumer(cluster.settings | settings), {}
    consumer.subscribe(list(topics))
    for _ in range(limit):
        message = consumer.poll(60)
        counts[message.topic(), message.partition()] = counts.get((message.topic(), message.partition()), 0) + 1
    positions = consumer.position(consumer.assignment())
    consumer.commit(
        offsets=[TopicPartition(own.topic, own.partition, max(own.offset, 0)) for own in positions], asynchronous=False
    )
    consumer.close()
    return counts


def newest_checkpoint(project):
    return max((int(path.name[:12]) for path in project.folder.glob("state/[0-9]*")), default=0)


@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_twenty_topics_move_whole_and_their_consumers_see_each_record_once(old, new, project, kills):
    rng, name = random.Random(int(os.environ.get("HYBRID_TEST_SEED", "1"))), unique("shop")
    with subjects(1) as old_registry, subjects(700) as new_registry:
        producers = Producers(old, name, old_registry, rng)
        everything, compacted = (
            old.source(pattern=f"{name}\\..*"),
            [own for own in producers.topics if "compacted" in own],
        )
        for _ in range(100):
            producers.write()
        # These groups stop within what only the archive will have.
        read = {
            f"{name}-{number}": consume(old, f"{name}-{number}", producers.topics, rng.randrange(1, 6000))
            for number in range(3)
        }
        project.run(everything, sink={"type": "files", "url": "lake"}, checkpoint={"url": "archived"}).expect(0)
        archived = {place: old.end(*place) for place in producers.sent if place[0] not in compacted}
        for _ in range(30):
            producers.write()
        read[f"{name}-late"] = consume(
            old, f"{name}-late", producers.topics, sum(map(len, producers.sent.values())) - 900
        )
        for place, end in archived.items():
            old.expire(*place, end - 5)

        def write_job(stop):
            value = {"format": "bytes", "registry": {"url": old_registry.url}}
            sections = {
                "sink": new.sink(registry={"url": new_registry.url}),
                "checkpoint": {"url": "state", "interval": "100ms"},
            }
            project.write_job(
                archive(), everything | {"stop": stop}, value=value, parallelism=2, rate="1500 records/s", **sections
            )

        def keep_writing():
            while not done.wait(0.1):
                producers.write()

        write_job("never")
        done, timing = threading.Event(), random.Random(rng.random())
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            for _ in range(kills):
                # Most runs get past their recovery.
                goal = newest_checkpoint(project) + timing.choice([0, 1, 3, 3, 4, 5])
                with subprocess.Popen([BUILD / "hybrid", "-q", "run", "job.toml"], cwd=project.folder) as job:
                    until(lambda job=job, goal=goal: job.poll() or newest_checkpoint(project) >= goal)
                    time.sleep(timing.random() * 0.15)
                    assert job.poll() is None
                    job.kill()
        finally:
            done.set()
            writer.join()
        write_job("latest")
        project.hybrid("run job.toml").expect(0)

        assert meanings(new, producers, new_registry) == producers.sent
        assert json.loads(project.hybrid("verify job.toml --json").expect(0).stdout)["records"] == sum(
            map(len, producers.sent.values())
        )
        project.hybrid("groups job.toml --apply").expect(0)
        for group, counts in read.items():
            rest = {place: records[counts.get(place, 0) :] for place, records in producers.sent.items()}
            assert meanings(new, producers, new_registry, group) == rest

        # Both clusters compact, each as far as it has come.
        for cluster in [old, new]:
            for topic in compacted:
                cluster.set(topic, "min.compaction.lag.ms", "0")
            until(
                lambda cluster=cluster: all(
                    len(cluster.contents(own)[0]) < len(producers.sent[own, 0]) / 2 for own in compacted
                )
            )
        assert "compaction has removed them" in project.hybrid("verify job.toml").expect(0).stdout
