"""A Kafka sink with many topics, between two real clusters."""

import pytest
from clusters import COMPACTED, copy, numbered, unique
from project import archive, files
from shop import until

STATE = {"url": "state", "interval": "200ms"}


def test_topics_are_made_with_their_sources_partitions_and_settings_and_keep_history(old, new, project):
    name = unique("made")
    settings = {"retention.ms": "3153600000000", "retention.bytes": "1000000", "max.message.bytes": "5000"}
    first = old.create(f"{name}.a", 3, settings | {"min.insync.replicas": "1", "compression.type": "zstd"})
    second = old.create(f"{name}.b", 1, {"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"})
    old.create(f"{name}.empty", 4)
    old.fill(first, range(900), 2)
    old.fill(second, range(5))
    sink = new.sink("eu.{topic}", topic_settings={"segment.bytes": "2000000"})
    copy(project, old.source(pattern=f"{name}\\..*"), sink=sink).expect(0, "LogAppendTime after the move")
    for topic in [first, second, f"{name}.empty"]:
        assert new.contents(f"eu.{topic}") == old.contents(topic)
    made = [new.settings_of(f"eu.{topic}") for topic in [first, second]]
    keys = ["retention.ms", "retention.bytes", "max.message.bytes", "compression.type", "segment.bytes"]
    assert [made[0][key] for key in keys] == ["-1", "-1", "5000", "zstd", "2000000"]
    assert [made[1]["cleanup.policy"], made[1]["message.timestamp.type"]] == ["compact", "CreateTime"]


def test_it_follows_new_topics_and_partitions(old, new, project):
    name = unique("grown")
    first = old.create(f"{name}.a", 1)
    old.fill(first, range(3))
    live = old.source(pattern=f"{name}\\..*", stop="never", discover="100ms")
    with project.running(live, sink=new.sink(), checkpoint=STATE) as job:
        until(lambda: new.partitions(first))
        old.grow(first, 3)
        old.fill(first, range(10), 1)
        # Its batches must be smaller than those that the producer was made for.
        second = old.create(f"{name}.b", 2, {"max.message.bytes": "2000"})
        for start in range(0, 1000, 20):
            old.fill(second, range(start, start + 20), 1)
        old.create(f"{name}.empty", 2)
        for topic in [first, second, f"{name}.empty"]:
            until(lambda topic=topic: job.poll() or new.contents(topic) == old.contents(topic))
        project.hybrid("verify job.toml").expect(0)
        assert job.poll() is None


def test_a_target_with_records_is_refused_and_one_with_only_aborted_ones_is_not(old, new, project):
    topic = old.create(unique("taken"), 2)
    old.fill(topic, range(3))
    new.create(topic, 2)
    producer = new.producer(**{"transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"aborted", partition=0)
    producer.flush()
    producer.abort_transaction()
    new.fill(topic, [9], 1)
    for creates in [True, False]:
        copy(project, old.source(topic), sink=new.sink(create_topics=creates)).expect(
            3, "has records already", f"{topic}/1"
        )
    new.expire(topic, 1, 1)
    copy(project, old.source(topic), sink=new.sink()).expect(0)
    assert new.contents(topic) == old.contents(topic)

    new.delete(topic)
    copy(project, old.source(topic), sink=new.sink()).expect(3, "was deleted, with what the job had copied")
    assert new.partitions(topic) == 0


def test_a_template_that_cannot_be_right_is_refused_before_anything_is_made(old, new, project):
    name = unique("two")
    topics = [old.create(f"{name}.a"), old.create(f"{name}.b")]
    for topic, message in [
        (name, "would send both"),
        ("{Topic}", "only {topic} in braces"),
        ("x" * 245 + "{topic}", "at most 249"),
    ]:
        copy(project, old.source(*topics), sink=new.sink(topic)).expect(2, message)
    copy(project, old.source(*topics), sink=new.sink(create_topics=False)).expect(1, "no topic", "create_topics = true")
    for template in ["{topic}", "{topic}.copy"]:
        copy(project, old.source(pattern=f"{name}.*"), sink=old.sink(template)).expect(2, "its own output")
    project.write_lines("lake/a.jsonl", [{"value": "v"}])
    copy(project, files(), sink=new.sink(), value={"format": "bytes"}).expect(2, "knows of no topic")
    assert not [topic for topic in new.admin.list_topics().topics if name in topic]


@pytest.mark.parametrize("name", ["../x", "{topic}", "a b"])
def test_a_topic_in_an_archive_that_is_no_name_stays_text(new, project, name):
    project.write_lines("lake/a.jsonl", [{"topic": name, "partition": 0, "offset": 0, "value": "v"}])
    copy(project, archive(), sink=new.sink()).expect(2, f"`{name}` is not a topic name")


def test_several_topics_still_go_to_one_that_the_user_has_made(old, new, project):
    topics, merged = [old.create(unique("merged"), 1) for _ in range(2)], new.create(unique("merged"), 1)
    old.fill(topics[0], range(5))
    old.fill(topics[1], range(5, 9))
    copy(project, old.source(*topics), sink=new.sink(merged, create_topics=False)).expect(0)
    assert sorted(new.contents(merged)[0], key=lambda record: record[3]) == list(map(numbered, range(9)))
    project.hybrid("verify job.toml").expect(0)


def test_the_checkpoint_does_not_grow_with_the_targets_offsets(old, new, project):
    topic = old.create(unique("holes"), 1, COMPACTED | {"segment.ms": "86400000"})
    rows = [
        {"topic": topic, "partition": 0, "offset": 3 * number, "key": "k", "value": "v"} for number in range(60_000)
    ]
    project.write_lines("lake/a.jsonl", rows)
    copy(project, archive(sparse=True), sink=new.sink(), rate="60000 records/s").expect(0)
    sizes = {path.name: path.stat().st_size for path in project.path("state").iterdir() if path.is_file()}
    checkpoints = [size for name, size in sizes.items() if "-" not in name]
    assert max(checkpoints) < 70_000 < sum(sizes.values()) - sum(checkpoints), sizes
    project.hybrid("verify job.toml").expect(0)
