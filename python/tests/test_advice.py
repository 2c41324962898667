"""Each test follows a help line, and checks that what it gives up is what the line named."""

import re
import shlex

import pytest
from project import archive, files, numbered
from registry import registry

SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}


def framed(number):
    """An Avro message with the registry's prefix, for a number below 64."""
    return b"\0\0\0\0\x01" + bytes([2 * number])


def enveloped(number):
    schema = {"type": "struct", "fields": [{"field": "id", "type": "int64"}]}
    return {"schema": schema, "payload": {"id": number}}


def write_placed(project, name, offsets):
    project.write_lines(f"lake/{name}.jsonl", [{"partition": 0, "offset": offset, "id": offset} for offset in offsets])


def write_values(project, topic, first, numbers):
    project.write_lines(f"lake/partition=0/{topic.topic}+0+{first:010}.json", numbered(numbers))


def test_accepting_a_gap_gives_up_only_its_offsets(project, topic):
    topic.send(*numbered(range(20)))
    topic.expire(15)
    write_placed(project, "a", range(10))
    [gap] = re.findall(r'add "(.*?)" to handoff.accept', project.run(archive(), topic.live()).expect(3).help())
    assert gap == f"{topic.topic}/0:10-14"
    assert project.run(archive(), topic.live(), handoff={"accept": [gap]}).values() == numbered(
        [*range(10), *range(15, 20)]
    )

    topic.expire(16)
    project.run(archive(), topic.live(), handoff={"accept": [gap]}).expect(3, "10..=15")


def test_sparse_gives_up_only_the_holes_that_kafka_cannot_fill(project, topic):
    topic.send(*numbered(range(20)))
    topic.expire(10)
    write_placed(project, "a", range(4))
    write_placed(project, "b", range(6, 12))
    write_placed(project, "c", range(14, 16))
    assert "sparse" in project.run(archive(), topic.live()).expect(3, "4..=5").help()
    assert project.run(archive(sparse=True), topic.live()).values() == numbered([*range(4), *range(6, 20)])


def test_accepting_duplicates_loses_nothing(project, topic):
    topic.send(*numbered(range(12)))
    topic.expire(9)
    write_values(project, topic, 0, [0, 1, 2, 3, 4, 5])
    write_values(project, topic, 3, [3, 5, 4, 6, 7, 8])
    write_values(project, topic, 9, [9])
    assert 'on_overlap = "repeat"' in project.run(archive("confluent"), topic.live()).expect(3).help()
    values = project.run(archive("confluent"), topic.live(), handoff={"on_overlap": "repeat"}).values()
    assert sorted(value["id"] for value in values) == sorted([*range(12), 3, 4, 5])


def test_not_verifying_takes_the_archives_version_and_nothing_else(project, topic):
    topic.send(*({"id": number, "card": "1234"} for number in range(4)))
    masked = [{"id": number, "card": "****"} for number in range(2)]
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": row["id"], **row} for row in masked])
    assert "verify = false" in project.run(archive(), topic.live()).expect(3).help()
    values = project.run(archive(), topic.live(), handoff={"verify": False}).values()
    assert values == masked + [{"id": number, "card": "1234"} for number in [2, 3]]


def test_vouching_for_lines_gives_each_line_as_it_is(project):
    project.write("lake/t+0+0000000000.bin", b"one\r\n\ntwo\n")
    assert 'format = "text"' in project.run(archive("confluent")).expect(3).help()
    assert project.run(archive("confluent", format="text")).values() == ["one\r", "", "two"]


@pytest.mark.parametrize("place", [0, 5])
def test_skipping_gives_up_only_the_bad_record(project, topic, place):
    topic.send(*numbered(range(place)), b"{oops", *numbered(range(place, 9)))
    assert 'on_error = "skip"' in project.run(topic.live(), value={"format": "json"}).expect(1).help()
    assert project.run(topic.live(), value={"format": "json", "on_error": "skip"}).values() == numbered(range(9))


@pytest.mark.parametrize(
    ("message", "setting"),
    [(framed, "value.registry"), (enveloped, '"connect-json"'), (lambda number: bytes([8, number]), '"bytes"')],
)
@pytest.mark.parametrize("policy", ["fail", "skip"])
def test_a_topic_in_another_format_names_the_setting_and_is_never_skipped(project, topic, message, setting, policy):
    topic.send(*map(message, range(10)))
    topic.expire(5)
    write_placed(project, "a", range(5))
    for verb in ["run", "check"]:
        outcome = project.run(archive(), topic.live(), verb=verb, value={"on_error": policy})
        assert setting in outcome.expect(1).help() and "skip" not in outcome.help()


def test_a_run_stops_where_nearly_all_turns_bad_unless_all_is_to_be_skipped(project, topic):
    topic.send(*numbered(range(5)), *[b"{oops"] * 500, *numbered([5]))
    outcome = project.run(topic.live(), value={"format": "json", "on_error": "skip"})
    assert 'on_error = "skip_all"' in outcome.expect(1).help()
    assert project.run(topic.live(), value={"format": "json", "on_error": "skip_all"}).values() == numbered(range(6))


@pytest.mark.parametrize("job", [{}, {"handoff": {"verify": False}}])
def test_an_avro_topic_is_never_restored_as_half_json(project, topic, target, job):
    topic.send(*map(framed, range(4)))
    project.write_avro(f"lake/{topic.topic}+0+0000000000+0000000001.avro", {"id": "long"}, numbered(range(2)))
    project.run(archive("confluent", encode="json"), topic.live(), sink=target.sink(), **job).expect(2, "not that")
    assert target.messages() == []

    with registry({"1": SCHEMA}) as url:
        value = {"format": "avro", "registry": {"url": url}}
        assert "encode =" not in project.run(archive("confluent"), topic.live(), value=value, sink=target.sink()).help()
        assert project.run(archive("confluent"), topic.live(), value=value).values() == numbered(range(4))


def test_check_exits_as_run_where_the_sink_cannot_work(project, topic):
    topic.send(*numbered(range(3)))
    project.write("taken/a.parquet", "")
    project.write("file", "")
    for sink in [topic.sink(topic="missing"), files("taken"), files("file/out")]:
        checked, ran = (project.run(topic.live(), verb=verb, sink=sink) for verb in ["check", "run"])
        assert checked.code == ran.code != 0, (checked, ran)


def test_check_exits_as_run_where_a_late_field_does_not_suit_the_sink(project):
    for number, fields in enumerate([{}, {"key": 1}, {}]):
        project.write_lines(f"lake/{number}.jsonl", [{"id": number, **fields}])
    for verb in ["check", "run"]:
        project.run(files(), verb=verb, sink=files("out", flatten=True)).expect(2, "cannot flatten")


def test_a_word_in_a_decimal_field_is_not_taken_for_base64(project):
    project.write_lines("lake/a.jsonl", [{"price": "1000"}, {"price": "NULL"}])
    assert "base64" not in project.run(files(), value={"fields": {"price": "decimal(10,2)"}}).expect(1).stderr


def test_check_writes_nothing(project, topic, target):
    topic.send(*numbered(range(3)))
    for sink in [target.sink(), files("out")]:
        project.run(topic.live(), verb="check", sink=sink, checkpoint={"url": "state"}).expect(0)
    assert target.messages() == [] and not (project.folder / "out").exists()


@pytest.mark.parametrize(
    ("name", "text", "line", "expected"),
    [
        ("export", "id\n1\n", "cat lake", [{"id": 1}]),
        ("a.jsonl", '{"id":1}\n{oops\n{"id":2}\n', "cat lake", [{"id": 1}, {"id": 2}]),
        ("a.csv", "id\n1\nNULL\n", "cat lake --set 'value.fields.id = \"int64\"'", [{"id": 1}, {"id": None}]),
        ("t/0/000000000000_5_6.csv", "1,a\n", "cat lake --layout lenses", [{"id": 1, "name": "a"}]),
    ],
)
def test_the_advice_of_cat_is_a_flag_that_works(project, name, text, line, expected):
    project.write(f"lake/{name}", text)
    flag = re.search(r"--[a-z-]+ [A-Za-z,]*[A-Za-z]", project.hybrid(line).help()).group()
    assert project.hybrid(f"{line} {shlex.join(shlex.split(flag))}").values() == expected


def test_the_advice_to_end_a_table_names_a_key_that_it_takes(project, topic):
    topic.send(*numbered([0, 1, 2]))
    write_placed(project, "a", range(2))
    history = "'sources' = 'a, b', 'a.type' = 'archive', 'a.url' = 'lake'"
    live = f"'b.type' = 'kafka', 'b.brokers' = '{topic.brokers}', 'b.topics' = '{topic.topic}'"

    def query(options):
        return project.sql(f"CREATE TABLE t (id INT) WITH ({options}); SELECT id FROM t ORDER BY id DESC")

    stop = re.search(r"'\S+' = 'latest'", query(f"{history}, {live}").expect(2).help()).group()
    assert [change["row"] for change in query(f"{history}, {live}, {stop}").expect(0).rows()] == numbered([2, 1, 0])
    assert "remove 'watch'" in query("'type' = 'files', 'url' = 'lake', 'watch' = '1s'").expect(2).help()
