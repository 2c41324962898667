"""`hybrid verify` finds each kind of change, at its offset, and no change where there is none."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from clusters import COMPACTED, copy, numbered, unique
from project import archive, files
from shop import START_MILLIS, until

import hybrid_source


def verify(project, code):
    return json.loads(project.hybrid("verify job.toml --json").expect(code).stdout)


def found(project):
    return [(own["kind"], own["parts"], own["offset"]) for own in verify(project, 3)["differences"]]


def with_part(records, place, part, value):
    record = list(records[place])
    record[part] = value
    return [*records[:place], tuple(record), *records[place + 1 :]]


def test_each_change_in_a_topic_is_found_at_its_offset(old, new, project):
    topic = old.create(unique("changed"), 2)
    old.fill(topic, range(20))
    old.fill(topic, range(300), 1)
    copy(project, old.source(topic), sink=new.sink()).expect(0)
    report = verify(project, 0)
    assert [(own["records"], own["last"], own["status"], own["ordered"]) for own in report["partitions"]] == [
        (20, 19, "same", True),
        (300, 299, "same", True),
    ]
    first, records = new.contents(topic)
    new.fill(topic, [5], 1)
    assert [(own["kind"], own["target_offset"]) for own in verify(project, 3)["differences"]] == [
        ("extra", new.end(topic, 1) - 1)
    ]

    for changed, expected in [
        (with_part(records, 150, 1, b"v151"), ("changed", ["value"], 150)),
        (with_part(records, 150, 1, None), ("changed", ["value"], 150)),
        (with_part(records, 0, 0, b""), ("changed", ["key"], 0)),
        (with_part(records, 150, 2, [("n", b"150"), ("n", b"")]), ("changed", ["headers"], 150)),
        (with_part(records, 150, 2, [("n", None), ("n", b"150")]), ("changed", ["headers"], 150)),
        (with_part(records, 299, 3, START_MILLIS), ("changed", ["timestamp"], 299)),
        (records[:70] + records[71:], ("missing", [], 70)),
        (records[:-1], ("missing", [], 299)),
        (records[:71] + records[70:], ("extra", [], None)),
        ([*records[:70], records[71], records[70], *records[72:]], ("order", [], 70)),
    ]:
        new.delete(topic)
        new.create(topic, 2)
        new.send(topic, first)
        new.send(topic, changed, 1)
        assert found(project) == [expected]
    project.hybrid("verify job.toml").expect(3, f"{topic}/1 at offset 70 is out of order")


def rewrite(path, change):
    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), table.schema), path)


@pytest.mark.parametrize("partition_by", [None, "hour"])
def test_each_change_in_a_folder_is_found_at_its_offset(old, project, partition_by):
    topic = old.create(unique("folder"), 1)
    old.fill(topic, range(100))
    copy(
        project,
        old.source(topic),
        sink={"type": "files", "url": "out", **({"partition_by": "hour"} if partition_by else {})},
    ).expect(0)
    old.fill(topic, range(100, 105))
    old.expire(topic, 0, 10)
    [partition] = verify(project, 0)["partitions"]
    assert [partition[key] for key in ["records", "expired", "behind"]] == [90, 10, 5]
    [path] = project.path("out").rglob("*.parquet")
    whole = path.read_bytes()
    for change, expected in [
        (
            lambda rows: [row | {"value": b"x"} if row["offset"] in (40, 60) else row for row in rows],
            [("changed", ["value"], 40), ("changed", ["value"], 60)],
        ),
        (
            lambda rows: [row | {"headers": []} if row["offset"] == 33 else row for row in rows],
            [("changed", ["headers"], 33)],
        ),
        (lambda rows: rows[:50] + rows[51:], [("missing", [], 50)]),
        (lambda rows: rows + rows[50:51], [("extra", [], 50)]),
        (lambda rows: [*rows, rows[0] | {"offset": 102}], [("extra", [], 102)]),
    ]:
        rewrite(path, change)
        assert found(project) == expected
        path.write_bytes(whole)
    path.unlink()
    assert found(project)[0] == ("missing", [], 10)


@pytest.mark.parametrize("columns", [{}, {"flatten": True}, {"values_only": True}])
@pytest.mark.parametrize("sink", [{"format": "jsonl"}, {"partition_by": "date"}])
def test_decoded_values_are_compared_by_what_they_hold(old, project, sink, columns):
    topic = old.create(unique("decoded"), 1)
    values = [
        {"id": 1, "deep": {"a": [1]}},
        None,
        {"id": 2.5, "deep": {"a": []}},
        {"id": 2.5, "new": "x"},
        {"id": 2.5, "new": "x"},
    ]
    old.send(topic, [(b"k", value and json.dumps(value), [], START_MILLIS) for value in values])
    copy(
        project, old.source(topic), sink={"type": "files", "url": "out", **sink, **columns}, value={"format": "json"}
    ).expect(0)
    assert verify(project, 0)["records"] == 5
    if "format" in sink:
        [path] = project.path("out").glob("*.jsonl")
        path.write_text(path.read_text().replace('"a":[1]', '"a":[2]'))
        assert 0 in [offset for _, _, offset in found(project)]


def test_a_change_in_history_is_found_although_its_offsets_have_holes(old, new, project):
    topic = old.create(unique("history"), 1)
    rows = [
        {"topic": topic, "partition": 0, "offset": 2 * number, "key": "k", "value": f"v{number}"}
        for number in range(50)
    ]
    project.write_lines("lake/a.jsonl", rows)
    copy(project, archive(sparse=True), sink=new.sink()).expect(0)
    assert "50 records have no timestamp" in verify(project, 0)["notes"][0]
    project.write_lines("lake/a.jsonl", [*rows[:10], rows[10] | {"value": "v1O"}, *rows[11:20], *rows[21:]])
    assert found(project) == [("changed", ["value"], 20), ("extra", [], 40)]


def compact(cluster, topic, most):
    """Only closed segments are compacted, and a record that is later by its own time closes one."""
    until(lambda: len(cluster.contents(topic)[0]) <= most)


def test_compaction_on_either_side_is_no_difference_and_a_loss_still_is(old, new, project):
    topic = old.create(unique("compacted"), 1, {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01"})
    old.fill(topic, range(100))
    old.send(topic, [(b"k1", None, [], START_MILLIS + 100), (b"only", b"v", [], START_MILLIS + 101)])
    copy(project, old.source(topic), sink=new.sink(topic_settings=COMPACTED | {"delete.retention.ms": "0"})).expect(0)
    old.fill(topic, [1000])
    copy(project, old.source(topic, stop={topic: {"0": 103}}), sink=new.sink()).expect(0)
    compact(new, topic, 9)
    assert verify(project, 0)["partitions"][0]["compacted"] > 90

    # The source's newest records come after the job's last commit.
    old.fill(topic, range(2000, 2007))
    old.fill(topic, [10**9])
    compact(old, topic, 9)
    assert verify(project, 0)["partitions"][0]["compacted"] >= 6
    [messages] = new.read([topic]).values()
    new.set(topic, "cleanup.policy", "compact,delete")
    new.expire(topic, 0, next(message.offset() for message in messages if message.key() == b"only") + 1)
    assert found(project) == [("missing", [], 101)]
    # A later record of its key, which only the source has, did not remove it from the sink.
    old.send(topic, [(b"only", b"again", [], START_MILLIS + 10**9)])
    assert found(project) == [("missing", [], 101)]


def test_it_runs_beside_the_job_in_history_and_in_the_log(old, new, project):
    topic = old.create(unique("beside"), 2)
    for partition in range(2):
        old.fill(topic, range(600), partition)
    project.run(old.source(topic), sink={"type": "files", "url": "lake"}, checkpoint={"url": "archived"}).expect(0)
    for partition in range(2):
        old.fill(topic, range(600, 900), partition)
        old.expire(topic, partition, 500)
    for name, sink in {"topic": new.sink(), "folder": {"type": "files", "url": "out"}}.items():
        state, counts = {"url": f"state-{name}", "interval": "100ms"}, []
        with project.running(
            archive(), old.source(topic, stop="never"), sink=sink, checkpoint=state, rate="300 records/s"
        ):
            until(lambda: "committed nothing" not in project.hybrid("verify job.toml").stderr)
            while 1800 not in counts:
                counts.append(verify(project, 0)["records"])
        assert any(0 < count < 1200 for count in counts), counts
        assert verify(project, 0)["records"] == 1800


def test_an_archive_of_values_is_compared_in_what_it_has_also_once_it_has_grown(old, new, project):
    topic = old.create(unique("values"), 1)
    records = [(b"k", b'{"id":%d}' % (number // 2), [("h", b"")], START_MILLIS) for number in range(40)]
    old.send(topic, records)

    def archived(start, changed=None):
        lines = [changed if changed and place == 14 else records[place][1] for place in range(start, start + 10)]
        project.write(f"lake/{topic}/partition=0/{topic}+0+{start:010}.json", b"\n".join([*lines, b""]))

    archived(0)
    archived(10)
    history = archive("confluent")
    copy(project, history, old.source(topic), sink=new.sink(), value={"format": "bytes"}).expect(0)
    archived(20)
    archived(30)
    assert verify(project, 0)["notes"] == ["10 records have no timestamp in the source, so the sink's was not compared"]
    old.expire(topic, 0, 25)
    assert "20 records that the job read from Kafka are now only in history" in verify(project, 0)["notes"][1]
    archived(10, b"{}")
    assert verify(project, 3)["differences"][0]["message"].startswith(f"record 15 of {topic}/0 differs in its value")


def test_plain_files_are_compared_in_any_order_with_their_repeats(new, project):
    topic, rows = unique("plain"), [{"key": "k", "value": f"v{number % 3}"} for number in range(9)]
    for name in "abc":
        project.write_lines(f"lake/{name}.jsonl", rows)
    copy(project, files(), sink=new.sink(topic), parallelism=3, value={"format": "bytes"}).expect(0)
    assert [(own["records"], own["ordered"]) for own in verify(project, 0)["partitions"]] == [(27, False)]
    project.write_lines("lake/b.jsonl", [rows[1], *rows[1:]])
    assert sorted(kind for kind, _, _ in found(project)) == ["extra", "missing"]


def test_python_verifies_a_job_with_its_transform(old, new, project):
    topic = old.create(unique("python"), 1)
    old.fill(topic, range(10))
    job = {
        "source": [old.source(topic)],
        "sink": new.sink(offset_header="from"),
        "checkpoint": {"url": project.path("state")},
    }
    with pytest.raises(hybrid_source.Error, match="committed nothing"):
        hybrid_source.verify(job)

    def below(limit):
        return lambda batch: batch.filter(pc.field("offset") < limit)

    hybrid_source.run(job, transform=below(7))
    assert hybrid_source.verify(job, transform=below(7))["records"] == 7
    with pytest.raises(hybrid_source.ConfigError, match="ran with a transform"):
        hybrid_source.verify(job)
    with pytest.raises(hybrid_source.HandoffError, match="offset 7 is missing") as differs:
        hybrid_source.verify(job, transform=below(8))
    assert differs.value.report["differences"][0]["offset"] == 7
    assert new.contents(topic)[0][6][:2] == numbered(6)[:2]


def test_what_was_never_copied_shows_even_once_it_has_expired(old, new, project):
    topic = old.create(unique("behind"), 1)
    old.fill(topic, range(3))
    copy(project, old.source(topic), sink=new.sink(), handoff={"on_gap": "skip"}).expect(0)
    old.fill(topic, range(3, 8))
    old.expire(topic, 0, 8)
    report = verify(project, 0)
    assert report["partitions"][0]["behind"] == 5 and "handoff.on_gap" in report["notes"][-1]
    assert "yet to copy" in project.hybrid("verify job.toml").stdout

    old.delete(topic)
    old.fill(old.create(topic, 1), range(10))
    old.expire(topic, 0, 9)
    project.hybrid("verify job.toml").expect(3, "deleted and made again")


def test_a_folders_files_are_checked_once_kafka_has_expired_their_records(old, project):
    topic = old.create(unique("aged"), 1)
    old.fill(topic, range(30))
    for stop in 10, 20, 30:
        copy(project, old.source(topic, stop={topic: {"0": stop}}), sink={"type": "files", "url": "out"}).expect(0)
    old.expire(topic, 0, 30)
    verify(project, 0)
    oldest, middle, _ = sorted(project.path("out").glob("part-*"))
    whole = middle.read_bytes()

    rewrite(middle, lambda rows: [row | {"value": b"x"} for row in rows])
    assert found(project) == [("changed", [], 10)]
    middle.unlink()
    assert found(project) == [("missing", [], 10)]
    project.hybrid("verify job.toml").expect(3, f"{middle.name}, which is gone")
    middle.write_bytes(whole)

    oldest.unlink()
    project.hybrid("verify job.toml").expect(3, f"{oldest.name}, which is gone", "hybrid reindex")
    project.hybrid("reindex out").expect(0)
    assert verify(project, 0)["partitions"][0]["expired"] == 20


def test_a_running_job_is_verified_up_to_its_newest_files(project, shop):
    shop.history()
    sources = shop.job(stop="never")["source"]
    with project.running(*sources, sink={"type": "files", "url": "out"}, checkpoint={"url": "state"}):
        until(lambda: json.loads(project.hybrid("verify job.toml --json").stdout)["records"] == 400, seconds=60)
        project.hybrid("verify job.toml").expect(0)


def test_a_topic_that_came_after_the_stop_is_not_passed_over_in_silence(old, new, project):
    prefix = unique("late")
    old.fill(old.create(f"{prefix}.a", 1), range(3))
    copy(project, old.source(pattern=f"{prefix}[.].*"), sink=new.sink()).expect(0)
    old.fill(old.create(f"{prefix}.b", 1), range(4))
    project.hybrid("run job.toml").expect(0, "4 newer offsets past the job's stop")
