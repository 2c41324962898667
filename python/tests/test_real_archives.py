"""Reads what Confluent's and Aiven's sinks and Secor really wrote, and then the trimmed topic."""

import base64
import json
from datetime import UTC, datetime

import archivers
import pytest
from project import archive
from registry import registry

ALL = ("offset", "timestamp", "key", "headers")
INSERTED = {"partition": "kafka_partition", "offset": "kafka_offset", "timestamp": "kafka_ts"}
AIVEN_CSV = ["key", "value", "offset", "timestamp"]
# Folder, topic, what the archive keeps beside the value, and the source's settings.
READ = [
    ("confluent/json", "plain", (), {}),
    ("confluent/avro", "avro", (), {}),
    ("confluent/parquet", "avro", (), {}),
    ("confluent/insert-field", "txn", ("offset", "timestamp"), {"columns": INSERTED, "sparse": True}),
    ("confluent/json-envelope", "env", (), {}),
    ("confluent/avro-as-json", "avro2", (), {}),
    ("aiven/default", "plain", (), {}),
    ("aiven/default", "tomb", (), {}),
    ("aiven/csv", "tomb", ("offset", "timestamp", "key"), {"header": AIVEN_CSV}),
    ("aiven/csv", "avro", ("offset", "timestamp", "key"), {"header": AIVEN_CSV}),
    ("aiven/jsonl", "plain", ALL, {}),
    ("aiven/jsonl", "tomb", ALL, {}),
    ("aiven/jsonl", "txn", ALL, {"sparse": True}),
    ("aiven/jsonl-bytes", "tomb", ALL, {"bytes": {"key": "base64", "value": "base64", "headers": "text"}}),
    ("aiven/avro", "avro", ALL, {}),
    ("aiven/rewound", "cr", ALL, {}),
    ("aiven/zstd", "plain", (), {}),
    ("secor/default", "plain", ("offset",), {}),
]


@pytest.fixture(scope="module")
def topics(brokers):
    return archivers.Topics(brokers)


@pytest.fixture(scope="module")
def formats():
    """The `[value]` of each topic whose messages are not plain JSON."""
    with registry(archivers.schemas()) as url:
        avro = {"format": "avro", "registry": {"url": url}}
        yield {"avro": avro, "avro2": {**avro, "decimals": "base64"}, "env": {"format": "connect-json"}}


@pytest.fixture
def read(project, topics, formats):
    def read(folder, topic, start=None, verb="run", value=None, handoff=None, **settings):
        # The two short topics have fewer than 100 records in a partition.
        topics.prepare(topic, {"env": 40, "avro2": 40}.get(topic, 100) if start is None else start)
        history = archive(folder.split("/")[0], str(archivers.folder() / folder), **settings)
        live = {"type": "kafka", "brokers": topics.brokers, "topics": [topic], "stop": "latest"}
        return project.run(history, live, verb=verb, value=value or formats.get(topic, {}), handoff=handoff or {})

    return read


def as_printed(record):
    return {
        "offset": record["offset"],
        "timestamp": datetime.fromtimestamp(record["timestamp"] / 1000, UTC),
        "key": record["key"],
        "headers": [{"key": name, "value": value} for name, value in record["headers"]],
    }


def assert_same_value(topic, row, record):
    if "value_base64" in row:
        assert base64.b64decode(row["value_base64"]) == record["value"]
    elif isinstance(row["value"], str):
        assert row["value"].encode() == record["value"]
    else:
        value = row["value"]
        if topic.startswith("avro"):
            value["at"] = datetime.fromisoformat(value["at"])
        assert value == archivers.decoded(topic, record["value"], "2" if topic == "avro" else None)


def assert_same(topic, rows, records, keeps):
    """Each partition's records, in order. What the archive does not keep is null until Kafka takes over."""
    assert len(rows) == len(records)
    for partition in archivers.PARTITIONS:
        own = [row for row in rows if row["partition"] == partition]
        for row, record in zip(own, [r for r in records if r["partition"] == partition], strict=True):
            assert row["topic"] == topic
            assert_same_value(topic, row, record)
            row["timestamp"] = row["timestamp"] and datetime.fromisoformat(row["timestamp"])
            is_live = any(row[column] for column in ALL if column not in keeps)
            for column, expected in as_printed(record).items():
                if column in keeps or is_live or row[column] not in (None, []):
                    assert row[column] == expected, (column, row)


def committed(topic):
    return [record for record in archivers.listed(topic) if not record["aborted"]]


@pytest.mark.parametrize(("folder", "topic", "keeps", "settings"), READ, ids=[f"{row[0]}:{row[1]}" for row in READ])
def test_the_archive_and_then_its_topic_give_what_was_produced(read, folder, topic, keeps, settings):
    rows = read(folder, topic, **settings).expect(0).rows()
    assert_same(topic, rows, committed(topic), keeps)
    read(folder, topic, verb="check", **settings).expect(0)


def test_a_compacted_topic_gives_all_that_compaction_had_left(read):
    held = json.loads((archivers.folder() / "topics/compact-held-when-archived.json").read_text())
    rows = read("aiven/jsonl", "compact", sparse=True).expect(0).rows()
    given = [[row["partition"], row["offset"]] for row in rows]
    assert [place for place in held if place not in given] == []
    assert_same("compact", rows, [r for r in committed("compact") if [r["partition"], r["offset"]] in given], ALL)


def test_secor_text_gives_each_record_once(read):
    rows = read("secor/text", "plain", unordered=True).expect(0).rows()
    given = sorted((row["partition"], row["value"].encode()) for row in rows)
    assert given == sorted((record["partition"], record["value"]) for record in committed("plain"))


def test_check_says_that_an_empty_value_would_look_like_aivens_tombstones(read):
    assert "empty value" in read("aiven/default", "tomb", verb="check").expect(0).stdout


def test_binary_values_with_newlines_are_refused_before_a_broken_row_is_out(read):
    outcome = read("confluent/binary-bytes", "avro", value={"format": "bytes"}).expect(3, "newline")
    whole = {base64.b64encode(record["value"]).decode() for record in committed("avro")}
    assert {row["value_base64"] for row in outcome.rows()} <= whole
    assert "remove" not in outcome.help() and "verify" not in outcome.help()


@pytest.mark.parametrize(("folder", "topic"), [("confluent/by-field", "avro"), ("confluent/keys-and-headers", "tomb")])
def test_files_that_interleave_give_each_record_once_if_their_order_may_be_lost(read, folder, topic):
    assert "`unordered = true`" in read(folder, topic).expect(3, "cannot be read in order").help()
    rows = read(folder, topic, unordered=True).expect(0).rows()

    def number(value):
        return -1 if value is None else value["id"]

    records = sorted(committed(topic), key=lambda r: (r["partition"], number(archivers.decoded(topic, r["value"]))))
    rows.sort(key=lambda row: (row["partition"], number(row["value"])))
    assert [row["partition"] for row in rows] == [record["partition"] for record in records]
    for row, record in zip(rows, records, strict=True):
        assert_same_value(topic, row, record)


def test_the_newest_file_of_a_topic_with_holes_ends_where_its_rows_match_kafkas(read):
    rows = read("confluent/read-committed", "txn", start=130, sparse=True).expect(0).rows()
    assert_same("txn", rows, committed("txn"), ())


@pytest.mark.parametrize("folder", ["confluent/json", "aiven/default", "secor/text", "aiven/read-uncommitted"])
def test_older_history_of_an_archiver_that_kept_aborted_records_is_refused(read, folder):
    outcome = read(folder, "txn", sparse=True, unordered=True).expect(3)
    assert 'on_aborted = "keep"' in outcome.help() and outcome.rows() == []


def test_kafka_gives_what_it_has_in_place_of_such_an_archive(read):
    assert_same("txn", read("aiven/read-uncommitted", "txn", start=0).expect(0).rows(), committed("txn"), ALL)
    rows = read("aiven/read-uncommitted", "txn", handoff={"on_aborted": "keep"}).expect(0, "aborted").rows()
    kept = [record for record in archivers.listed("txn") if record["offset"] < 100 or not record["aborted"]]
    assert_same("txn", rows, kept, ALL)


def test_keys_and_headers_beside_the_values_belong_to_their_records(project):
    def content(key, value, headers):
        return json.dumps([key, value, headers], sort_keys=True, default=str)

    def listed_below(end):
        records = [record for record in committed("tomb") if record["offset"] < end]
        return {content(r["key"], archivers.decoded("tomb", r["value"]), as_printed(r)["headers"]) for r in records}

    folder = archivers.folder() / "confluent/keys-and-headers/tomb"
    history = archive("confluent", str(folder), sparse=True, interleaved=False)
    rows = project.run(history, handoff={"on_overlap": "repeat"}).expect(0).rows()
    assert listed_below(160) <= {content(row["key"], row["value"], row["headers"]) for row in rows} <= listed_below(999)


def test_aiven_csv_with_no_header_is_refused_with_advice_to_name_the_columns(read):
    outcome = read("aiven/csv", "tomb")
    assert outcome.code != 0 and "header" in outcome.help() and "skip" not in outcome.help()
