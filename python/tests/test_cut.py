"""Holes that Kafka can fill are filled, and the others are refused."""

import base64
import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from project import archive, files, ids
from shop import START_MILLIS, Shop, found, order, orders, time_of, until

JSON = {"format": "json"}


def rows(offsets, partition=0):
    return [{"partition": partition, "offset": own, "value": order(partition, own).decode()} for own in offsets]


def without(end, *holes):
    return [offset for offset in range(end) if offset not in holes]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("then_archive", [False, True])
def test_every_hole_inside_a_plain_file_is_put_to_kafka(project, topic, sparse, then_archive):
    """The widest hole has expired, and a narrow one has not."""
    topic.produce(60)
    topic.expire(20)
    project.write_lines("lake/a.jsonl", rows(without(40, *range(5, 15), 30)))
    project.write_lines("newer/a.jsonl", rows(range(40, 50)))
    history = [files(sparse=sparse), *([archive(url="newer")] if then_archive else [])]
    help = project.run(*history, topic.live(), value=JSON).expect(3, "inside a.jsonl").help()
    assert f'"{topic.topic}/0:30-30"' in help and (f'"{topic.topic}/0:5-14"' in help) != sparse
    accept = {"accept": [f"{topic.topic}/0:5-14", f"{topic.topic}/0:30-30"]}
    given = found(project.run(*history, topic.live(), value=JSON, handoff=accept).values())
    assert given == [(0, offset) for offset in without(60, *range(5, 15), 30)]


@pytest.mark.parametrize("folder", ["t/partition=0", "t/schema_name=A/partition=0"])
def test_kafka_fills_a_hole_inside_a_file_that_looks_unbroken(project, topic, folder):
    topic.produce(12)
    lines = [{"p": 0, "o": offset, "user": f"u{offset % 7}", "at": offset} for offset in without(10, 3, 4, 7)]
    project.write_lines(f"lake/{folder}/{topic.topic}+0+0000000000.json", lines)
    history = archive("confluent", columns={"offset": "at"})
    assert found(project.run(history, topic.live(), value=JSON).values()) == orders(12)


@pytest.mark.parametrize("history", [files, archive])
def test_a_partitions_missing_first_file_is_refused(project, shop, history):
    shop.produce(30)
    shop.expire(20)
    project.write_lines("lake/a.jsonl", rows(range(25)))
    project.write_lines("lake/b.jsonl", rows(range(10, 25), partition=1))
    project.run(history(), shop.live(), value=JSON).expect(3, f"{shop.topic}/1:0-9", "other partitions begin at 0")
    rest = project.run(archive(start="earliest"), shop.live(), value=JSON)
    assert found(rest.values()) == [place for place in orders(30, 30) if place >= (1, 10) or place[0] == 0]


def test_plain_files_with_an_aborted_record_are_refused(project, topic):
    topic.transact(0, 1)
    topic.transact(3, 4, commits=False)
    topic.transact(6, 7)
    project.write_lines("lake/a.jsonl", rows([0, 1, 3, 4, 6, 7]))
    project.run(files(), topic.live(), value=JSON).expect(3, "offset 3", "aborted")
    assert [offset for _, offset in found(project.run(archive(), topic.live(), value=JSON).values())] == [0, 1, 6, 7]


def begin(topic, *values):
    producer = Producer({"bootstrap.servers": topic.brokers, "transactional.id": f"{topic.topic}-open"})
    producer.init_transactions()
    producer.begin_transaction()
    for value in values:
        producer.produce(topic.topic, value, key="k")
    assert producer.flush(60) == 0
    topic.ends[0] += len(values)
    return producer


@pytest.mark.parametrize("history", [files, archive])
def test_aborted_records_whose_marker_lies_past_the_cut_are_refused(project, topic, history):
    producer = begin(topic, order(0, 0), order(0, 1))
    topic.produce(3)
    producer.abort_transaction()
    project.write_lines("lake/a.jsonl", rows(range(5)))
    for _ in range(2):
        project.run(history(), topic.live(), value=JSON, checkpoint={"url": "state"}).expect(3, "aborted")


@pytest.mark.parametrize(("history", "code"), [(files, 3), (archive, 0)])
def test_history_may_end_in_a_transaction_that_is_still_open(project, topic, history, code):
    topic.produce(3)
    producer = begin(topic, order(0, 3), order(0, 4))
    project.write_lines("lake/a.jsonl", rows(range(5)))
    with project.running(history(), topic.live(), value=JSON) as process:
        time.sleep(3)
        producer.abort_transaction()
        assert process.wait() == code
    assert code or len(project.path("printed").read_text().splitlines()) == 3


def test_an_aborted_tombstone_that_the_archiver_dropped_proves_nothing(project, topic):
    topic.produce(1)
    begin(topic, None, order(0, 2), order(0, 3)).abort_transaction()
    topic.send(order(0, 5))
    project.write_lines("lake/a.jsonl", rows([0, 2, 3, 5]))
    project.run(files(sparse=True), topic.live(stop={topic.topic: {"0": 6}}), value=JSON).expect(
        3, "offset 2", "aborted"
    )


def test_a_hole_between_files_shows_transactions_before_any_row_is_out(project, topic):
    topic.transact(0, 1, commits=False)
    topic.transact(3, 4)
    project.write_lines("lake/a.jsonl", rows([0, 1]))
    project.write_lines("lake/b.jsonl", rows([3, 4]))
    assert found(project.run(archive(), topic.live(), value=JSON).values()) == [(0, 3), (0, 4)]


def test_the_holes_in_an_earlier_sources_files_are_found_too(project, topic):
    for first in range(0, 12, 3):
        topic.transact(first, first + 1)
    project.write_lines("newer/b.jsonl", rows([9, 10]))
    project.write_lines("lake/a.jsonl", rows([0, 1, 3, 4, 6, 7]))
    assert len(project.run(files(), files("newer"), topic.live(), value=JSON).values()) == 8
    project.write_lines("lake/a.jsonl", rows([0, 1, 3, 6, 7]))
    project.run(files(), files("newer", sparse=True), topic.live(), value=JSON).expect(3, f"{topic.topic}/0:4-5")


@pytest.mark.parametrize("start", [4, 5, 7])
def test_a_start_inside_a_flush_of_many_folders_is_refused(project, start):
    for folder, offsets in enumerate([[0, 7], [1], [2], [3], [4], [5, 6]]):
        project.write(f"lake/t/kind={folder}/t+0+{offsets[0]:010}.json", b"\n".join(order(0, own) for own in offsets))
    project.run(archive("confluent", unordered=True, start={"t": {"0": start}})).expect(3, "no count shows")


def test_an_archive_whose_last_transaction_was_aborted_is_refused(project, topic):
    topic.transact(0, 1, commits=False)
    project.write_lines("lake/a.jsonl", rows([0, 1]))
    project.run(archive(), topic.live(), value=JSON).expect(3, "aborted")


@pytest.mark.parametrize("stamped_earlier", [0, 15])
@pytest.mark.parametrize("later_rows", [0, 1])
@pytest.mark.parametrize(("exported", "code"), [(20, 0), (25, 0), (12, 3), (19, 3)])
def test_an_export_must_reach_the_time_of_the_handoff(project, topic, exported, code, later_rows, stamped_earlier):
    events = [{"id": number, "at": START_MILLIS + number} for number in range(30)]
    producer = Producer({"bootstrap.servers": topic.brokers})
    for event in events:
        producer.produce(topic.topic, json.dumps(event), timestamp=event["at"] - stamped_earlier)
    assert producer.flush(60) == 0
    project.write_lines("lake/a.jsonl", events[:exported] + events[30 - later_rows :])
    outcome = project.run(files(), topic.live(), value={"timestamp_field": "at"}, handoff={"at": time_of(20)})
    if code:
        outcome.expect(3, "do not reach handoff.at", f"{topic.topic}/0:{exported}-")
    else:
        assert ids(outcome) == list(range(30))


def send_at(topic, times):
    """Each event is a pair of the time in its field and that of its message."""
    events = [{"id": number, "at": START_MILLIS + own} for number, (own, _) in enumerate(times)]
    for event, (_, stamped) in zip(events, times):
        topic.send(event, timestamp=START_MILLIS + stamped)
    return events


def test_a_row_that_is_dated_long_after_its_message_is_not_lost(project, topic):
    hour = 3_600_000
    events = send_at(topic, [(1, 1), (30 * hour, 2), (20 * hour, 20 * hour), (25 * hour, 25 * hour)])
    project.write_lines("lake/a.jsonl", events[:3])
    outcome = project.run(files(), topic.live(), value={"timestamp_field": "at"}, handoff={"at": time_of(24 * hour)})
    assert ids(outcome) == [0, 2, 1, 3]


@pytest.mark.parametrize("unit", [1000, 60_000, 86_400_000])
def test_an_export_that_cut_its_times_repeats_no_row(project, topic, unit):
    events = send_at(topic, [(time, time) for time in [unit + 300, 2 * unit + 200, 2 * unit + 700, 3 * unit + 100]])
    project.write_lines("lake/a.jsonl", [event | {"at": event["at"] // unit * unit} for event in events[:3]])

    def run(at):
        return project.run(files(), topic.live(), value={"timestamp_field": "at"}, handoff={"at": at})

    run(time_of(2 * unit + 500)).expect(3, "look cut short")
    advised = run("newest").expect(3, "look cut short").help().split("handoff.at = ")[1].split(",")[0]
    if unit == 1000:
        assert ids(run(advised)) == [0, 1, 2, 3]
    project.write_lines("lake/a.jsonl", events[:3])
    assert ids(run("newest")) == [0, 1, 2, 3]


@pytest.mark.parametrize("unit", [10, 100])
@pytest.mark.parametrize("delay", [0, 10**9])
def test_an_export_that_cut_its_times_to_less_than_a_second_repeats_no_row(project, topic, unit, delay):
    events = [{"id": number, "at": START_MILLIS + 107 + 100 * number} for number in range(1502)]
    send_many(topic, events, lambda event: event["at"] + delay)
    project.write_lines("lake/a.jsonl", [event | {"at": event["at"] // unit * unit} for event in events[:1501]])
    by_time(project, topic, 150_101).expect(3, "look cut short")
    assert ids(by_time(project, topic, 150_100)) == list(range(1502))
    assert ids(by_time(project, topic, 150_200, on_gap="skip")) == list(range(1502))


def by_time(project, topic, at, **handoff):
    return project.run(files(), topic.live(), value={"timestamp_field": "at"}, handoff={"at": time_of(at), **handoff})


def send_many(topic, events, stamped):
    producer = Producer({"bootstrap.servers": topic.brokers, "enable.idempotence": True})
    for event in events:
        producer.produce(topic.topic, json.dumps(event), timestamp=stamped(event))
    assert producer.flush(60) == 0


@pytest.mark.parametrize("lookback", [{}, {"lookback": "0s"}])
@pytest.mark.parametrize("delay", [6000, 10**9])
def test_kafka_gives_what_an_export_that_ended_early_lacks(project, topic, delay, lookback):
    events = [{"id": number, "at": START_MILLIS + 7 + 10 * number} for number in range(4000)]
    send_many(topic, events, lambda event: event["at"] + delay)
    project.write_lines("lake/a.jsonl", events[:2000])
    assert ids(by_time(project, topic, 30_000, **lookback)) == list(range(4000))


def test_a_late_record_that_is_newer_than_all_of_the_export_is_not_lost(project, topic):
    events = send_at(topic, [(1007, 1007), (2007, 2007), (60_007, 60_007), (30_007, 61_000)])
    project.write_lines("lake/a.jsonl", events[:2])
    assert ids(by_time(project, topic, 60_000)) == [0, 1, 2, 3]


def test_messages_that_lack_the_field_are_not_cut_by_their_own_times(project, topic):
    for number in range(10):
        topic.send({"id": number, "At_Time": START_MILLIS + number}, timestamp=START_MILLIS + number + 3)
    project.write_lines("lake/a.jsonl", [{"id": number, "at": START_MILLIS + number + 3} for number in range(7)])
    by_time(project, topic, 8).expect(3, "cannot be cut by `at`", "columns.timestamp")
    outcome = project.run(files(columns={"timestamp": "at"}), topic.live(), value=JSON, handoff={"at": time_of(8)})
    assert ids(outcome) == list(range(10))


def test_an_export_that_rounded_its_times_loses_no_row(project, topic):
    events = send_at(topic, [(time, time) for time in range(7, 20_000, 100)])
    project.write_lines("lake/a.jsonl", [event | {"at": (event["at"] + 500) // 1000 * 1000} for event in events[:150]])
    by_time(project, topic, 10_000).expect(3, "rounded", f"{topic.topic}/0:95-99")
    project.write_lines("lake/a.jsonl", [event | {"at": event["at"] // 1000 * 1000} for event in events[:150]])
    assert ids(by_time(project, topic, 10_000, accept=[f"{topic.topic}/0:95-99"])) == list(range(200))


def test_rounded_seconds_that_are_whole_minutes_by_chance_lose_no_row(project, topic):
    events = send_at(topic, [(time, time) for time in [100, 30_200, 60_100, 60_700, 130_000]])
    project.write_lines("lake/a.jsonl", [event | {"at": (event["at"] + 500) // 1000 * 1000} for event in events])
    by_time(project, topic, 61_000).expect(3, "rounded", f"{topic.topic}/0:3")


@pytest.mark.parametrize("delay", [0, 10**9])
def test_cut_times_are_found_after_a_whole_file_and_wherever_their_messages_are(project, topic, delay):
    times = [*range(7, 10_000, 10), 10_100, 12_000, 10_600]
    events = [{"id": number, "at": START_MILLIS + time} for number, time in enumerate(times)]
    send_many(topic, events, lambda event: event["at"] + delay)
    project.write_lines("lake/a.jsonl", events[:500])
    project.write_lines("lake/b.jsonl", [event | {"at": event["at"] // 1000 * 1000} for event in events[500:]])
    by_time(project, topic, 10_500).expect(3, "look cut short")


def test_keys_in_base64_are_not_mixed_with_kafkas(project, topic):
    for number in range(6):
        topic.send({"id": number}, key="customer-1")
    key = base64.b64encode(b"customer-1").decode()
    lines = [{"key": key, "value": {"id": number}, "offset": number} for number in range(4)]
    project.write_lines(f"lake/{topic.topic}-0-0.jsonl", lines)
    project.run(archive("aiven"), topic.live(), value=JSON).expect(3, "keys in base64")
    line = f"cat lake kafka://{topic.brokers}/{topic.topic} --stop latest --key customer-1"
    project.hybrid(line).expect(2, "the keys in the files")
    assert ids(project.hybrid(f"{line} --bytes key=base64")) == list(range(6))


def test_a_value_that_has_lost_its_envelope_names_the_format(project, topic):
    schema = {"type": "struct", "fields": [{"field": "id", "type": "int64"}]}
    topic.send(*({"schema": schema, "payload": {"id": number}} for number in range(4)))
    project.write_lines(f"lake/{topic.topic}+0+0000000000.json", [{"id": 0}, {"id": 1}, {"id": 2}])
    topic.expire(1)
    project.run(archive("confluent"), topic.live(), value={"format": "bytes"}).expect(3, "connect-json")
    assert ids(project.run(archive("confluent"), topic.live(), value={"format": "connect-json"})) == [0, 1, 2, 3]


def test_too_few_fields_to_tell_an_aborted_record_by_are_named(project, topic):
    topic.transact(0, 1)
    topic.transact(7, commits=False)
    topic.transact(5, 6)
    write_values(project, topic, ("partition=0", [0, 1]), ("partition=0", [5, 6]))
    topic.expire(2)

    def run(**fields):
        return project.run(archive("confluent", sparse=True), topic.live(), value=JSON | {"fields": fields})

    run(user="string").expect(3, "aborted", "declare one that is unique")
    assert [value["o"] for value in run(user="string", o="int64").values()] == [0, 1, 5, 6]


@pytest.mark.parametrize("offset_column", ["", "at"])
def test_a_start_finds_an_old_file_that_outlasts_many_newer_ones(project, offset_column):
    for first, end in [(0, 900), *((first, first + 10) for first in range(10, 70, 10))]:
        lines = [{"p": 0, "o": offset, "at": offset} for offset in range(first, end)]
        project.write_lines(f"lake/t/partition=0/t+0+{first:010}.json", lines)
    history = archive("confluent", columns={"offset": offset_column}, start={"t": {"0": 55}})
    assert found(project.run(history).values()) == orders(900)[55:]


def test_a_newest_flush_that_is_only_partly_visible_repeats_nothing(project, topic):
    topic.produce(9)
    topic.expire(6)
    for folder, start, offset in [(0, 3, 3), (1, 4, 4), (0, 5, 7)]:
        project.write(f"lake/{topic.topic}/dt={folder}/1_0_{start:020}.json", order(0, offset) + b"\n")
    project.run(archive("secor", unordered=True), topic.live(), value=JSON).expect(3, "repeat")


def write_values(project, topic, *runs):
    """Each run is a folder and the offsets of one file."""
    for folder, offsets in runs:
        lines = b"".join(order(0, offset) + b"\n" for offset in offsets)
        project.write(f"lake/t/{folder}/{topic.topic}+0+{offsets[0]:010}.json", lines)


@pytest.mark.parametrize("expired", [0, 1, 3])
def test_a_marker_and_a_restart_that_make_a_count_fit_repeat_nothing(project, topic, expired):
    topic.transact(0)
    topic.produce(5)
    topic.expire(expired)
    write_values(project, topic, ("partition=0", [0, 2, 3, 4]), ("partition=0", [4, 5]))
    outcome = project.run(archive("confluent"), topic.live(), value=JSON)
    if expired:
        assert outcome.expect(3).rows() == []
    else:
        assert found(outcome.values()) == [(0, offset) for offset in without(7, 1)]


def test_a_missing_file_that_makes_another_folders_count_fit_is_refused(project, topic):
    topic.produce(6)
    write_values(project, topic, ("day=1", [0, 3]), ("day=2", [2]), ("day=1", [4, 5]))
    assert project.run(archive("confluent"), topic.live(), value=JSON).expect(3, "a file is missing").rows() == []


def test_a_file_named_for_its_last_offset_may_begin_before_all_others(project):
    for offsets in [range(3, 5), range(7)]:
        lines = [{"value": {"p": 0, "o": own}, "metadata": {"partition": 0, "offset": own}} for own in offsets]
        project.write_lines(f"lake/t/0/{offsets[-1]:012}_1_2.json", lines)
    project.run(archive("lenses")).expect(3, "has offset 0", "interleaved = true")
    assert found(project.run(archive("lenses", interleaved=True)).values()) == orders(7)


@pytest.mark.parametrize("policy", ["compact", "delete"])
def test_the_archive_gives_what_compaction_has_removed_while_the_job_was_down(project, brokers, policy):
    settings = {"cleanup.policy": "compact", "segment.ms": 50, "min.cleanable.dirty.ratio": 0.01}
    topic, state = Shop(brokers, project.folder, 1, settings=settings), {"checkpoint": {"url": "state"}, "value": JSON}

    def send(key):
        topic.send(order(0, topic.ends[0]), key=key)

    def run():
        live = topic.live(stop={topic.topic: {"0": topic.ends[0]}})
        return found(project.run(archive(url="dump"), live, **state).values())

    for number in range(5):
        send(f"own-{number}")
    project.write_lines("dump/a.jsonl", rows(range(3)))
    assert run() == orders(5)
    for _ in range(10):
        send("own-4")
    until(lambda: send("own-4") or 14 not in [message.offset() for message in topic.messages()])
    project.write_lines("dump/b.jsonl", rows(range(3, topic.ends[0])))
    change = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
    [changed] = topic.admin.incremental_alter_configs(
        [ConfigResource("topic", topic.topic, incremental_configs=[change])]
    ).values()
    changed.result()
    assert run() == orders(topic.ends[0])[5:]


def test_a_file_of_many_partitions_and_many_files_of_one_give_each_record_in_order(project):
    project.write_lines("wide/a.jsonl", [row for own in range(30) for p in range(500) for row in rows([own], p)])
    for number in range(500):
        project.write_lines(f"deep/{number}.jsonl", rows(range(number, 5000, 500)))
    for url, expected in [("wide", orders(*[30] * 500)), ("deep", orders(5000))]:
        given = [(row["partition"], row["offset"]) for row in project.run(archive(url=url)).expect(0).rows()]
        assert sorted(given, key=lambda place: place[0]) == expected
