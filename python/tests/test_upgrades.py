"""Jobs that a release stopped, in history or after the switch, go on under this build.

With HYBRID_TESTKIT_BLESS=1 and a release in $HYBRID_TEST_BUILD, a golden folder that is missing is written.
"""

import json
import os
import shutil
import zlib
from pathlib import Path

import pytest
from clusters import Cluster
from confluent_kafka import TopicCollection
from project import files
from shop import Shop, found, orders, until

GOLDEN = Path(__file__).parent / "golden/jobs-1"
CHECKSUM = slice(12, 16)
FILE_TIME = 1_767_225_600


def topic_id(shop):
    """As a checkpoint stores it."""
    described = shop.admin.describe_topics(TopicCollection([shop.topic]))[shop.topic].result().topic_id
    halves = described.get_least_significant_bits(), described.get_most_significant_bits()
    return b"".join(half.to_bytes(8, "little", signed=True) for half in halves)


class Job:
    def __init__(self, brokers, project, history, moment, sink):
        self.project, self.moment, self.name = project, moment, f"{history}-{moment}-{sink}"
        self.shop = Shop(brokers, project.folder, topic=self.name)
        self.target = Shop(brokers, project.folder, topic=f"{self.name}-copy") if sink == "kafka" else None
        self.shop.produce(30)
        for partition in range(2):
            for first in range(0, 20, 5):
                self.write_file(partition, range(first, first + 5))
        self.shop.expire(12)
        self.history = {"type": history, "url": "lake"}
        sinks = {"stdout": {"type": "stdout"}, "files": files("out", format="jsonl")}
        self.sections = {
            "sink": self.target.sink() if self.target else sinks[sink],
            "checkpoint": {"url": "state", "interval": "100ms"},
            "value": {"format": "bytes"},
        }

    def write_file(self, partition, offsets):
        values = (json.dumps({"p": partition, "o": offset, "user": f"u{offset % 7}"}) for offset in offsets)
        name = f"lake/{partition}-{offsets[0]:02}.jsonl"
        rows = [{"partition": partition, "offset": offset, "value": value} for offset, value in zip(offsets, values)]
        self.project.write_lines(name, rows)
        os.utime(self.project.path(name), (FILE_TIME, FILE_TIME))

    def output(self, printed):
        if self.target:
            return [message.value().decode() for message in self.target.messages()]
        lines = printed + "".join(path.read_text() for path in (self.project.folder / "out").glob("part-*"))
        return [json.loads(line)["value"] for line in lines.splitlines()]

    def record(self, golden):
        slow = {"rate": "1B/s"} if self.moment == "history" else {}
        with self.project.running(self.history, self.shop.live(stop="never"), **self.sections, **slow) as process:
            until(lambda: len(self.output(self.project.path("printed").read_text())) >= (1 if slow else 60))
            process.terminate()
            assert process.wait() == 0
        golden.mkdir(parents=True)
        shutil.copy(max((self.project.folder / "state").glob("*.checkpoint")), golden)
        if (self.project.folder / "out").exists():
            shutil.copytree(self.project.folder / "out", golden / "out")
        given = found(self.output(self.project.path("printed").read_text()))
        (golden / "facts.json").write_text(json.dumps({"topic_id": topic_id(self.shop).hex(), "given": given}) + "\n")

    def restore(self, golden):
        """The topic is made anew, so its id is put in place of the old one. Gives what the output lacks of the past."""
        facts, [stored] = json.loads((golden / "facts.json").read_text()), golden.glob("*.checkpoint")
        content = bytearray(stored.read_bytes().replace(bytes.fromhex(facts["topic_id"]), topic_id(self.shop)))
        content[CHECKSUM] = zlib.crc32(content[CHECKSUM.stop :]).to_bytes(4, "little")
        self.project.write(f"state/{stored.name}", bytes(content))
        assert (len(facts["given"]) < 40) == (self.moment == "history") and facts["given"]
        if (golden / "out").exists():
            shutil.copytree(golden / "out", self.project.folder / "out")
            return []
        return [tuple(place) for place in facts["given"]]


@pytest.mark.parametrize("sink", ["stdout", "files", "kafka"])
@pytest.mark.parametrize("moment", ["history", "live"])
@pytest.mark.parametrize("history", ["files", "archive"])
def test_a_job_of_the_first_release_gives_the_rest_once(brokers, project, history, moment, sink):
    job = Job(brokers, project, history, moment, sink)
    if not (GOLDEN / job.name).exists() and os.environ.get("HYBRID_TESTKIT_BLESS"):
        job.record(GOLDEN / job.name)
        pytest.skip("its golden folder has been written")
    earlier = job.restore(GOLDEN / job.name)
    job.shop.produce(10)
    printed = project.run(job.history, job.shop.live(), **job.sections).expect(0).stdout
    until(lambda: len(earlier + job.output(printed)) >= 80, seconds=10)
    assert sorted(earlier + found(job.output(printed))) == orders(40, 40)
    if sink == "files":
        project.hybrid("verify job.toml").expect(0)
    if sink == "kafka":
        cluster = Cluster(brokers)
        cluster.commit(job.name, job.shop.topic, {0: 0, 1: 35})
        project.hybrid(f"groups job.toml {job.name} --inexact").expect(3, "before the job recorded")
        cluster.commit(job.name, job.shop.topic, {0: 39})
        project.hybrid(f"groups job.toml {job.name} --apply").expect(0)
        unread = [message.value() for own in cluster.read([job.target.topic], job.name).values() for message in own]
        assert found(unread) == [(0, 39), *((1, offset) for offset in range(35, 40))]
    # Another test resumes the same checkpoint, which names the topic.
    job.shop.delete()
