"""`hybrid groups`, judged by what real consumers then read."""

import json

import pytest
from clusters import content, copy, numbered, unique
from project import archive, files
from shop import START_MILLIS

import hybrid_source


def plan(project, line, code):
    return json.loads(project.hybrid(f"groups job.toml --json {line}").expect(code).stdout)["groups"]


def statuses(project, line, code):
    return [commit["status"] for group in plan(project, line, code) for commit in group["commits"]]


def unread(cluster, topic, group):
    return [content(message) for messages in cluster.read([topic], group).values() for message in messages]


def test_every_commit_is_translated_exactly_also_into_history(old, new, project):
    topic = old.create(unique("moved"), 1)
    producer = old.producer(**{"transactional.id": topic})
    producer.init_transactions()

    def transact(numbers, commits=True):
        producer.begin_transaction()
        for key, value, headers, time in map(numbered, numbers):
            producer.produce(topic, value, key, headers=headers, timestamp=time)
        producer.flush()
        producer.commit_transaction() if commits else producer.abort_transaction()

    transact(range(100, 102), commits=False)
    transact(range(4))
    transact(range(4, 7))
    project.run(old.source(topic), sink={"type": "files", "url": "lake"}, checkpoint={"url": "archived"}).expect(0)
    transact(range(102, 105), commits=False)
    transact(range(7, 12))
    [messages], end = old.read([topic]).values(), old.end(topic, 0)
    old.expire(topic, 0, 9)
    copy(project, archive(), old.source(topic), sink=new.sink(), rate="10 records/s").expect(0)
    assert new.end(topic, 0) > len(messages) + 1, "it took only one transaction"

    groups = [f"{topic}-at-{offset:02}" for offset in range(end + 1)]
    for offset, group in enumerate(groups):
        old.commit(group, topic, {0: offset}, metadata="clock")
    assert [(group["group"], group["status"]) for group in plan(project, "", 0)] == [
        (group, "ready") for group in groups
    ]
    assert new.commits(groups[5]) == {}
    report = hybrid_source.groups(project.path("job.toml"), apply=True)
    assert {group["status"] for group in report["groups"]} == {"moved"}
    for offset, group in enumerate(groups):
        assert unread(new, topic, group) == [content(message) for message in messages if message.offset() >= offset]
    assert new.commits(groups[5])[topic, 0].metadata == "clock"
    assert set(statuses(project, "--apply", 0)) == {"in_place"}


@pytest.fixture
def copied(old, new, project):
    """A topic of two partitions with ten records each."""
    topic = old.create(unique("copied"), 2)
    for partition in range(2):
        old.fill(topic, range(10), partition)
    copy(project, old.source(topic), sink=new.sink()).expect(0)
    return topic


def test_a_group_goes_neither_backwards_nor_past_what_is_copied(old, new, project, copied):
    old.fill(copied, [10], 1)
    old.commit(f"{copied}-ahead", copied, {0: 3, 1: 11})
    old.commit(f"{copied}-further", copied, {0: 3, 1: 4})
    old.commit(f"{copied}-good", copied, {0: 10})
    new.commit(f"{copied}-further", copied, {0: 7})
    assert statuses(project, "--apply", 3) == ["exact", "not_copied", "further", "exact", "exact"]
    project.hybrid(f"groups job.toml {copied}-ahead --apply --inexact").expect(3, "only up to 10", "run the job")
    assert new.commits(f"{copied}-ahead") == {}
    assert list(new.commits(f"{copied}-good")) == [(copied, 0)]
    project.hybrid(f"groups job.toml {copied}-further --apply --inexact").expect(0)
    assert {place[1]: commit.offset for place, commit in new.commits(f"{copied}-further").items()} == {0: 7, 1: 4}
    with pytest.raises(hybrid_source.HandoffError, match="no commits in the job's topics") as refused:
        hybrid_source.groups(project.path("job.toml"), "mistyped")
    assert refused.value.report["groups"][0]["status"] == "refused"


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_with_members_is_refused(old, new, project, copied, protocol):
    old.commit(copied, copied, {0: 3, 1: 3})
    for cluster, side in [(old, "source"), (new, "target")]:
        with cluster.member(copied, copied, protocol):
            project.hybrid("groups job.toml --apply").expect(3, f"members in the {side}")
    assert new.commits(copied) == {}
    project.hybrid("groups job.toml --apply").expect(0)


def test_records_that_the_job_did_not_copy_are_not_skipped_in_silence(old, new, project):
    topic = old.create(unique("late"), 1)
    old.fill(topic, range(10))
    copy(project, old.source(topic, start={topic: {"0": 6}}), sink=new.sink()).expect(0)
    project.hybrid("verify job.toml").expect(0)
    old.commit(f"{topic}-a", topic, {0: 5})
    old.commit(f"{topic}-b", topic, {0: 6})
    assert statuses(project, "", 3) == ["inexact", "exact"]
    project.hybrid("groups job.toml").expect(3, "the copy begins at 6")
    new.expire(topic, 0, 2)
    project.hybrid(f"groups job.toml {topic}-b").expect(3, "has deleted unread records")
    new.delete(topic)
    new.create(topic, 1)
    project.hybrid("groups job.toml --inexact").expect(3, "is not the one that the job wrote to")


def test_a_commit_in_history_with_no_offsets_is_named(old, new, project):
    topic = old.create(unique("values"), 1)
    old.send(topic, [(None, b'{"id":%d}' % number, [], START_MILLIS) for number in range(10)])
    for start, end in [(0, 6), (6, 8)]:
        project.write_lines(
            f"lake/{topic}/partition=0/{topic}+0+{start:010}.json", [{"id": own} for own in range(start, end)]
        )
    copy(project, archive("confluent"), old.source(topic), sink=new.sink(), value={"format": "bytes"}).expect(0)
    for commit in [5, 6, 8]:
        old.commit(f"{topic}-{commit}", topic, {0: commit})
    assert statuses(project, "--apply", 3) == ["inexact", "exact", "exact"]
    project.hybrid("groups job.toml").expect(3, f"{topic}/0 is 5, and history has no offsets, up to 6")
    project.hybrid("groups job.toml --apply --inexact").expect(0)
    assert [len(unread(new, topic, f"{topic}-{commit}")) for commit in [5, 6, 8]] == [10, 4, 2]


def test_after_a_handoff_by_time_a_late_record_in_history_is_not_skipped(old, new, project):
    topic, times = old.create(unique("timed"), 1), [0, 1000, 5000, 6000, 2000, 7000]
    old.send(topic, [(None, b'{"at":%d}' % (START_MILLIS + time), [], START_MILLIS + time) for time in times])
    project.write_lines("lake/a.jsonl", [{"at": START_MILLIS + time} for time in [0, 1000, 2000]])
    sections = {"value": {"timestamp_field": "at"}, "handoff": {"at": "2026-01-01T00:00:02.001Z"}}
    copy(project, files(), old.source(topic), sink=new.sink(encode="json"), **sections).expect(0)
    project.hybrid("verify job.toml").expect(0)
    for commit in [3, 5]:
        old.commit(f"{topic}-{commit}", topic, {0: commit})
    assert statuses(project, "--apply", 3) == ["inexact", "exact"]
    assert [time - START_MILLIS for *_, time in unread(new, topic, f"{topic}-5")] == [7000]


def test_where_records_go_by_their_keys_a_group_is_exact_only_if_they_part_cleanly(old, new, project):
    topic = old.create(unique("keyed"), 2)
    new.create(topic, 3)
    for partition in range(2):
        old.fill(topic, range(50 * partition, 50 * partition + 50), partition)
    copy(project, old.source(topic), sink=new.sink()).expect(0, "placed by their keys")
    project.hybrid("verify job.toml").expect(0)
    for group, commits in {"done": {0: 50, 1: 50}, "half": {0: 25, 1: 25}}.items():
        old.commit(f"{topic}-{group}", topic, commits)
    assert [group["status"] for group in plan(project, "--apply", 3)] == ["moved", "refused"]
    assert unread(new, topic, f"{topic}-done") == []
    project.hybrid("groups job.toml --apply --inexact").expect(0)
    assert all(numbered(number) in unread(new, topic, f"{topic}-half") for number in [25, 49, 75, 99])


def test_records_that_another_job_wrote_are_not_skipped(old, new, project):
    merged, group = new.create(unique("merged"), 1), unique("both")
    for code, topic in [(0, old.create(unique("first"), 1)), (3, old.create(unique("second"), 1))]:
        old.fill(topic, range(3))
        old.commit(group, topic, {0: 1})
        sink = new.sink(merged, create_topics=False)
        project.run(old.source(topic), sink=sink, checkpoint={"url": topic}).expect(0)
        outcome = project.hybrid(f"groups job.toml {group} --apply").expect(code)
    assert "knows nothing of, as at offset 0" in outcome.stderr
    project.hybrid(f"groups job.toml {group} --apply --inexact").expect(0)
    assert new.commits(group)[merged, 0].offset == 1


def test_a_record_between_two_commits_of_the_job_is_not_skipped(old, new, project, copied):
    new.fill(copied, [99], 1)
    old.fill(copied, [10], 1)
    copy(project, old.source(copied, stop={copied: {"0": 10, "1": 11}}), sink=new.sink()).expect(0)
    old.commit(copied, copied, {0: 10, 1: 11})
    assert statuses(project, "", 3) == ["exact", "inexact"]
    project.hybrid("groups job.toml --apply --inexact").expect(0)
    assert unread(new, copied, copied) == [numbered(99), numbered(10)]
