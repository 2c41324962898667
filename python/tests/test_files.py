"""Files as their writers lay them out, and bytes that are not text."""

import base64
import gzip
import json

import pytest
from project import archive, files

MILLIS = 1_767_607_200_123
TIME = "2026-01-05T10:00:00.123Z"
PATTERN = {"pattern": r"(?P<topic>[^/]+)/(?P<partition>\d+)-(?P<first>\d+)\.jsonl$"}


def raw_values(outcome):
    def raw(row):
        return base64.b64decode(row["value_base64"]) if "value_base64" in row else row["value"].encode()

    return [raw(row) for row in outcome.rows()]


def write_bin(project, topic, first, values):
    project.write(f"lake/partition=0/{topic}+0+{first:010}.bin", b"".join(value + b"\n" for value in values))


def record(offset, key, value, headers=()):
    headers = [{"key": name, "value": text} for name, text in headers]
    place = {"topic": "t", "partition": 0, "offset": offset, "timestamp": TIME}
    return {**place, "key": key, "value": value, "headers": headers}


@pytest.mark.parametrize("first", [b"\x08\r", b"\xff\xfea\x00", b"\xef\xbb\xbfa", b"\x1f\x8b\x08", b"", b" "])
def test_binary_values_keep_every_byte(project, topic, first):
    values = [first, b"\r", b"\x08\x01", b"last"]
    topic.send(*values)
    write_bin(project, topic.topic, 0, values[:3])
    write_bin(project, topic.topic, 3, values[3:])
    topic.expire(3)
    assert raw_values(project.run(archive("confluent"), topic.live()).expect(0)) == values


@pytest.mark.parametrize("job", [{}, {"handoff": {"verify": False}}])
def test_a_newline_in_a_binary_value_never_splits_a_record(project, topic, job):
    values = [b"one\ntwo", b"three", b"four\nfive", *(b"live %d" % number for number in range(4))]
    topic.send(*values)
    write_bin(project, topic.topic, 0, values[:3])
    assert raw_values(project.run(archive("confluent"), topic.live(), **job).expect(0)) == values

    topic.expire(3)
    assert project.run(archive("confluent"), topic.live(), **job).expect(3, "newline").rows() == []
    assert project.run(archive("confluent")).expect(3, "newline").rows() == []
    assert project.run(files()).expect(1, "newline").rows() == []


def test_a_value_that_is_a_json_array_is_one_record(project):
    project.write("lake/t+0+0000000000+0000000001.json", '[{"id":1},{"id":2}]\n[{"id":3}]\n')
    values = project.run(archive("confluent")).values()
    assert [json.loads(value) for value in values] == [[{"id": 1}, {"id": 2}], [{"id": 3}]]


def test_lenses_csv_loses_no_row_to_a_header(project):
    project.write("lake/t/0/000000000001_5_6.csv", '"ann","oslo"\n"bob","rome"\n')
    assert project.run(archive("lenses")).expect(2, "header = ").rows() == []
    values = project.run(archive("lenses", header=["name", "city"])).values()
    assert values == [{"name": "ann", "city": "oslo"}, {"name": "bob", "city": "rome"}]


def lenses_metadata(offset):
    return {"timestamp": MILLIS, "topic": "t", "partition": 0, "offset": offset}


@pytest.mark.parametrize("name", ["000000000000_5_6.json", "000000000000_5_6.gz", "000000000000_5_6-eu.json"])
def test_a_lenses_envelope_of_bytes_gives_the_whole_record(project, name):
    row = {"key": "azA=", "keyIsArray": True, "value": "djA=", "valueIsArray": True, "headers": {"trace": "a"}}
    text = json.dumps({**row, "metadata": lenses_metadata(0)}).encode()
    project.write(f"lake/t/0/{name}", gzip.compress(text) if name.endswith(".gz") else text)
    assert project.run(archive("lenses")).expect(0).rows() == [record(0, "k0", "v0", [("trace", "a")])]


def test_a_lenses_header_of_bytes_stays_bytes(project):
    def struct(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": own, "type": fields[own]} for own in fields]}

    metadata = struct("metadata", timestamp="long", topic="string", partition="int", offset="long")
    fields = {"key": "bytes", "value": "bytes", "headers": struct("headers", trace="bytes"), "metadata": metadata}
    row = {"key": b"k0", "value": b"v0", "headers": {"trace": b"abc0"}, "metadata": lenses_metadata(0)}
    project.write_avro("lake/t/0/000000000000_5_6.avro", fields, [row])
    assert project.run(archive("lenses")).expect(0).rows() == [record(0, "k0", "v0", [("trace", "abc0")])]


def test_a_lenses_file_of_bytes_is_one_value(project):
    values = [b"one\ntwo\n", b"PAR1\x15"]
    for offset, value in enumerate(values):
        project.write(f"lake/t/0/{offset:012}_5_6.bytes", value)
    assert raw_values(project.run(archive("lenses")).expect(0)) == values


def test_aivens_envelopes_under_other_names_are_records(project):
    rows = [record(offset, f"k{offset}", {"id": offset}, [("h", "x")]) for offset in range(2)]
    written = [{name: row[name] for name in ["key", "value", "offset", "timestamp", "headers"]} for row in rows]
    project.write_lines("lake/t/0000000000-00000000000000000000.jsonl", written)
    assert project.run(archive(PATTERN)).expect(0).rows() == rows


@pytest.mark.parametrize("name", ["part-4f0c1d2e-0", "export.json", "export.csv"])
def test_a_formats_first_bytes_count_whatever_the_name(project, name):
    project.write_parquet(f"lake/a/{name}", {"id": [1]})
    project.write_avro(f"lake/b/{name}", {"id": "long"}, [{"id": 2}])
    project.write("lake/c/clicks-1-2026-01-05", '{"id":3}{"id":4}')
    project.write("lake/d/clicks-1-2026-01-05.gz", gzip.compress(b'{"id":5}\n'))
    assert project.run(files()).values() == [{"id": number} for number in range(1, 6)]


@pytest.mark.parametrize("settings", [{}, {"format": "json"}])
def test_an_exports_manifest_is_not_data(project, settings):
    project.write("lake/manifest", json.dumps({"entries": [{"url": "s3://b/0000_part_00.json"}]}, indent=2))
    project.write_lines("lake/0000_part_00.json", [{"id": 1}])
    project.write_lines("lake/ship-manifest.json", [{"id": 2}])
    assert project.run(files(**settings)).values() == [{"id": 1}, {"id": 2}]


def test_a_pattern_may_give_only_the_partition(project, topic):
    values = [b"a", b"b", b"c"]
    topic.send(*values)
    topic.expire(1)
    rows = [{"SequenceNumber": offset, "Offset": str(offset * 512), "Body": values[offset]} for offset in range(2)]
    fields = {"SequenceNumber": "long", "Offset": "string", "Body": ["null", "bytes"]}
    project.write_avro(f"lake/ns/{topic.topic}/0/2026/01/05/10/00/00.avro", fields, rows)
    layout = {"pattern": r"(?P<topic>[^/]+)/(?P<partition>\d+)/\d{4}/"}
    history = archive(layout, columns={"offset": "SequenceNumber", "value": "Body"})
    assert raw_values(project.run(history, topic.live()).expect(0)) == values


def console_line(offset, *cells):
    return "\t".join([f"CreateTime:{MILLIS}", "Partition:0", f"Offset:{offset}", *cells]) + "\n"


def test_the_console_consumers_lines_are_records(project):
    lines = console_line(0, "a:1,b:null", "k", "one") + console_line(1, "NO_HEADERS", "null", "null")
    project.write("lake/dump.txt", lines)
    rows = project.run(archive("console", topics=["t"])).expect(0).rows()
    expected = [record(0, "k", "one", [("a", "1"), ("b", None)]), record(1, None, None)]
    assert [{**row, "topic": "t"} for row in rows] == expected


@pytest.mark.parametrize(("value", "cause"), [("two\nlines", "newline"), ("two\tcells", "tabs")])
def test_a_console_dump_that_cannot_be_split_is_refused_whole(project, value, cause):
    project.write("lake/dump.txt", "".join(console_line(n, "k", "v" if n < 20_000 else value) for n in range(20_001)))
    assert project.run(files()).expect(1, cause).rows() == []


def test_rows_that_a_checksum_puts_in_doubt_are_never_committed(project):
    ids = list(range(1_000_000, 1_400_000))
    good = gzip.compress("".join(f'{{"id":{number}}}\n' for number in ids).encode(), compresslevel=0)
    project.write("lake/a.jsonl.gz", good.replace(b"1000007", b"1000006"))
    job = {"sink": files("out", format="jsonl"), "checkpoint": {"url": "state", "interval": "10ms"}}
    project.run(files(), **job).expect(1, "a.jsonl.gz")
    assert list((project.folder / "out").glob("*.jsonl")) == []

    project.write("lake/a.jsonl.gz", good)
    project.run(files(), **job).expect(0)
    assert [value["id"] for value in project.run(files("out")).values()] == ids
