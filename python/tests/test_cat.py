"""`hybrid cat` with no flags, its keys, tails and times, and kcat's file of settings."""

import json
import random
import subprocess
import time
from datetime import UTC, datetime

import archivers
import pytest
from confluent_kafka import Producer
from project import archive, files, ids, numbered
from shop import BUILD, START_MILLIS, found, orders, time_of, until

HOUR = 3_600_000


def address(shop):
    return f"kafka://{shop.brokers}/{shop.topic}"


@pytest.mark.parametrize(
    "name", ["t/partition=0/t+0+{first:010}.json", "t-0-{first}.json", "t/0/{last:012}_5_6.json", "t/0/{last}.json"]
)
def test_a_known_archive_needs_no_flags_and_is_judged(project, name):
    def write(first, last):
        project.write_lines("lake/" + name.format(first=first, last=last), numbered(range(first, last + 1)))

    write(0, 2)
    write(3, 5)
    rows = project.hybrid("cat lake").expect(0).rows()
    assert [(row["topic"], row["partition"], row["value"]["id"]) for row in rows] == [("t", 0, n) for n in range(6)]
    write(9, 11)
    project.hybrid("cat lake").expect(3, "would lose")
    assert sorted(ids(project.hybrid("cat lake --layout none"))) == [*range(6), 9, 10, 11]


@pytest.mark.parametrize(
    ("names", "warns"),
    [
        (["logs-2026-01-05.json", "logs-2026-01-07.json"], False),
        (["events/2026/01.json", "events/2026/03.json"], False),
        (["part-0-0.json", "part-0-1.json"], True),
        (["05/1767571200000.json", "05/1767571260000.json"], False),
        (["a-1-2.json", "other.json"], False),
    ],
)
def test_plain_files_whose_names_fit_by_chance_stay_plain(project, names, warns):
    for index, name in enumerate(names):
        project.write_lines(f"lake/{name}", numbered([2 * index, 2 * index + 1]))
    outcome = project.hybrid("cat lake --set parallelism=1")
    assert outcome.values() == numbered(range(4)) and {row["partition"] for row in outcome.rows()} == {None}
    assert ("--layout aiven" in outcome.stderr) == warns


def test_rows_that_look_like_aivens_do_not_make_an_archive(project):
    rows = [{"timestamp": 5, "value": 1.5}, {"timestamp": 6, "value": 2.5}]
    project.write_lines("lake/sensor-7-20260105.json", rows)
    assert project.hybrid("cat lake").values() == rows
    project.write_lines("aiven/t-0-0.json", [{"key": "a", "value": {"id": 0}}])
    [row] = project.hybrid("cat aiven --layout aiven").expect(0).rows()
    assert (row["key"], row["value"]) == ("a", {"id": 0})


def test_a_file_of_keys_alone_is_read_as_it_is(project):
    project.write_lines("t+0+0.keys.json", numbered([0, 1]))
    assert project.hybrid("cat t+0+0.keys.json").values() == numbered([0, 1])


def test_keys_and_tails_are_those_that_librdkafka_reads(project, shop):
    chance = random.Random(7)
    producer = Producer({"bootstrap.servers": shop.brokers, "transactional.id": shop.topic})
    producer.init_transactions()
    for number in range(40):
        producer.begin_transaction()
        for _ in range(chance.randrange(1, 12)):
            key = b"rare" if number == 1 else chance.choice([b"a", b"ab", b"", b"\xff", None])
            value = chance.choice([None, b"same", str(chance.random()).encode()])
            producer.produce(shop.topic, value, key, partition=chance.randrange(2))
        producer.flush(60)
        producer.commit_transaction() if number % 3 or number == 39 else producer.abort_transaction()
        if number == 25:
            project.run(shop.live(), sink=files("archive"), checkpoint={"url": "state"}).expect(0)
    messages = sorted(shop.messages(), key=lambda message: (message.partition(), message.offset()))
    shop.expire(40)

    def given(flags):
        rows = project.hybrid(f"cat archive {address(shop)} {flags}").expect(0).rows()
        return sorted((row["partition"], row["offset"], row["value"] and row["value"].encode()) for row in rows)

    def expected(key=..., last=1000):
        own = [[m for m in messages if m.partition() == number and key in (..., m.key())] for number in range(2)]
        return [(m.partition(), m.offset(), m.value()) for part in own for m in part[-last:]]

    for count in [1, 7, 60, 1000]:
        assert given(f"--tail {count}") == expected(last=count)
    for key, flag in [(b"a", "--key a"), (b"", "--key ''"), (b"\xff", "--key-base64 /w=="), (b"rare", "--key rare")]:
        assert given(f"{flag} --stop latest") == expected(key) != []
        assert given(f"{flag} --tail 2") == expected(key, 2)
    assert len(given("--key a -n 3")) == 3


def test_the_tail_of_files_with_no_offsets(project, shop):
    shop.history("confluent")
    for line, ends in [("lake", range(125, 200)), (f"lake {address(shop)}", range(225, 300))]:
        assert found(project.hybrid(f"cat {line} --tail 75").values()) == [(p, o) for p in range(2) for o in ends]
    for name in range(3):
        project.write_lines(f"plain/{name}.jsonl", numbered([2 * name, 2 * name + 1]))
    assert project.hybrid("cat plain --tail 3").values() == numbered([3, 4, 5])


def test_a_tail_goes_on_with_no_gap_and_no_repeat(project, topic):
    topic.produce(10)
    with project.path("printed").open("wb") as printed:
        process = subprocess.Popen(
            [BUILD / "hybrid", "cat", address(topic), "--tail", "2", "--stop", "never"], stdout=printed
        )
    try:
        until(lambda: project.path("printed").stat().st_size)
        topic.produce(3)
        until(lambda: '"offset":12' in project.path("printed").read_text())
    finally:
        process.terminate()
    assert process.wait() == 0
    assert [json.loads(line)["offset"] for line in project.path("printed").read_text().splitlines()] == [*range(8, 13)]


def test_a_key_is_not_sought_in_files_that_have_none(project, shop):
    shop.history("confluent")
    project.hybrid(f"cat {archivers.folder() / 'secor/default'} --key u3").expect(2, "no keys")
    project.hybrid(f"cat lake {address(shop)} --key u3").expect(2, "no keys", "--key-field")
    values = project.hybrid("cat lake --key u3 --key-field user").values()
    assert found(values) == [(p, o) for p, o in orders(200, 200) if o % 7 == 3]


@pytest.mark.parametrize("layout", ["columns", "confluent"])
def test_a_stop_ends_history_too(project, shop, layout):
    shop.history(layout)
    line = f"cat lake {address(shop)} --stop"
    assert found(project.hybrid(f"{line} 0:30,1:250").values()) == orders(30, 250)
    for offset in [150, 250]:
        assert found(project.hybrid(f"{line} {time_of(offset)}").values()) == orders(offset, offset)
    expired = project.hybrid(f"{line} {time_of(30)}")
    if layout == "columns":
        assert found(expired.values()) == orders(30, 30)
    else:
        expired.expect(2, "--timestamp-field")


def test_a_job_that_stops_at_a_time_which_kafka_has_expired(project, shop):
    shop.history()
    stop = time_of(30)
    assert found(project.run(archive(stop=stop), shop.live(stop=stop)).values()) == orders(30, 30)


def test_a_stop_that_moves_or_has_expired_is_found_in_history(project, topic):
    times = [*range(5), 900, *range(6, 20)]
    for offset, millis in enumerate(times):
        topic.send({"id": offset}, timestamp=START_MILLIS + millis)
    rows = [{"partition": 0, "offset": n, "timestamp": time_of(times[n]), "value": {"id": n}} for n in range(15)]
    project.write_lines("lake/a.jsonl", rows)
    topic.expire(10)
    assert ids(project.hybrid(f"cat lake {address(topic)} --stop {time_of(500)}")) == [*range(5)]
    for stop, expected in [(2, [0, 1]), (4, [2, 3]), (4, []), (15, [4])]:
        sources = archive(stop=time_of(stop)), topic.live(stop=time_of(stop))
        assert ids(project.run(*sources, checkpoint={"url": "state"})) == expected


def test_a_sinks_folder_shows_that_a_file_has_gone(project, topic):
    for end in [10, 20]:
        topic.produce(10)
        project.run(topic.live(stop={topic.topic: {0: end}}), sink=files("out"), checkpoint={"url": "state"}).expect(0)
    topic.expire(20)
    min(project.path("out").glob("part-*")).unlink()
    assert "lists 1 file that the folder no longer has" in project.hybrid("inspect out").expect(0).stdout
    for line in ["cat out", f"cat out {address(topic)} --stop latest"]:
        project.hybrid(line).expect(3, "--start earliest")
        assert found(project.hybrid(f"{line} --start earliest").values()) == orders(20)[10:]


def test_times_that_count_back(project, topic):
    now = int(time.time() * 1000)
    ages = [72, 49, 47, 3, 0]
    for hours in ages:
        topic.send({"id": hours}, timestamp=now - hours * HOUR)
    project.run(topic.live(), sink=files("archive"), checkpoint={"url": "state"}).expect(0)
    for source in [address(topic), "archive"]:
        for start, stop in [("2d ago", "1h ago"), ("2 Days ago", "1H 30M AGO")]:
            values = project.hybrid(f"cat {source} --start '{start}' --stop '{stop}' --value-format json").values()
            assert values == numbered([47, 3])
    project.hybrid(f"cat {address(topic)} --start '2 ago'").expect(2, "2d ago")

    sections = {"sink": files("recent"), "checkpoint": {"url": "recent-state"}}
    project.run(topic.live(start="2d ago", stop="4h ago"), **sections).expect(0, 'start = "2d ago" stands for')
    project.run(topic.live(start="1h ago", stop="2h ago"), **sections).expect(0)
    assert project.hybrid("cat recent --value-format json --set parallelism=1").values() == numbered([47, 3])
    project.hybrid("verify job.toml").expect(2, "1h ago", "the time itself")
    start = datetime.fromtimestamp(now / 1000 - 48 * 3600, UTC).isoformat()
    project.run(topic.live(start=start, stop="2h ago"), verb="verify", **sections).expect(0)
    project.run(files(), topic.live(), handoff={"at": "1h ago"}).expect(2, "handoff.at")


def test_an_archive_that_has_ended_refuses_another_stop(project, shop):
    shop.archive(0, 100)
    state = {"checkpoint": {"url": "state"}}
    assert found(project.run(archive(stop=time_of(30)), **state).values()) == orders(30, 30)
    assert project.run(archive(stop=time_of(30)), **state).values() == []
    for later in [archive(stop=time_of(60)), archive(stop="1h ago"), archive()]:
        project.run(later, **state).expect(2, "`stop` has changed", "2026-01-01T00:00:00.030Z")
    assert found(project.run(archive(start=time_of(30))).values()) == [(p, o) for p, o in orders(100, 100) if o >= 30]


def test_kcats_file_of_settings(project, topic):
    topic.transact(0, commits=False)
    topic.transact(1)
    lines = ["# mine", "", f" bootstrap.servers = {topic.brokers} ", "auto.offset.reset=latest", "client.dns.lookup=x"]
    text = "\n".join([*lines, "isolation.level=read_uncommitted"])
    line = f"cat kafka:///{topic.topic} --stop latest -F kcat.conf"
    for content in [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]:
        project.write("kcat.conf", content)
        assert found(project.hybrid(line).values()) == orders(2)
    assert found(project.hybrid(f"{line} -X isolation.level=read_committed").values()) == [(0, 1)]

    mistakes = ["sasl.password hunter2", "sasl.password=\\\n  hunter2==", "client.id=a\rsasl.password=hunter2"]
    for wrong, message in [*((own, "line 6") for own in mistakes), ("sasl.passwd=hunter2", "sasl.passwd")]:
        project.write("kcat.conf", "\n".join([*lines, wrong]))
        assert "hunter2" not in project.hybrid(line).expect(2, message).stderr
    project.hybrid(f"cat kafka:///{topic.topic}").expect(2, "names no broker")


@pytest.mark.parametrize("flag", ["--tail 2", f"--stop {time_of(2)}"])
def test_files_that_hand_off_by_time_are_not_limited_by_half(project, topic, flag):
    project.write_lines("lake/a.jsonl", [{"at": START_MILLIS + number} for number in range(5)])
    line = f"cat lake {address(topic)} --timestamp-field at --handoff-at {time_of(5)} {flag}"
    assert project.hybrid(line).expect(2, "hand off by time").stdout == ""


def test_a_mistyped_option_does_not_show_its_secret(project, topic):
    outcome = project.hybrid(f"cat {address(topic)} -X sasl.password:hunter2==").expect(2, "KEY=VALUE")
    assert "hunter2" not in outcome.stderr


@pytest.mark.parametrize(("texts", "code"), [(["YWIw", "YWIx"], 2), (["paid", "sent"], 0)])
def test_short_values_that_decode_to_text_need_a_spelling(project, texts, code):
    project.write_lines("lake/t+0+0000000000.json", texts)
    project.hybrid("cat lake").expect(code)
