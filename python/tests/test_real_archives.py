"""Reads what Confluent's and Aiven's sinks and Secor really wrote, and then the trimmed topic."""

import base64
import json
import re
from collections import Counter
from datetime import UTC, datetime

import archivers
import pytest
import tomllib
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


# For each folder: a topic, what it keeps, the start of Kafka's log, and the flags that `inspect` must ask for in turn.
INSPECTED = [
    ("confluent/json", "plain", (), 100, []),
    ("confluent/json", "txn", None, 100, ["--on-aborted"]),
    ("confluent/avro", "avro", (), 100, ["--registry"]),
    ("confluent/parquet", "avro", (), 100, ["--registry"]),
    ("confluent/avro-as-json", "avro2", (), 40, ["--registry"]),
    ("confluent/insert-field", "txn", ("offset", "timestamp"), 100, []),
    ("confluent/json-envelope", "env", (), 40, []),
    ("confluent/by-field", "avro", None, 100, ["--registry", "--unordered"]),
    ("confluent/keys-and-headers", "tomb", None, 100, ["--unordered"]),
    ("confluent/binary-bytes", "avro", None, 100, ["Avro or Parquet"]),
    ("aiven/default", "plain", (), 100, []),
    ("aiven/default", "tomb", (), 100, []),
    ("aiven/default", "txn", None, 100, ["--on-aborted"]),
    ("aiven/csv", "tomb", ("offset", "timestamp", "key"), 100, []),
    ("aiven/csv", "avro", ("offset", "timestamp", "key"), 100, []),
    ("aiven/jsonl", "plain", ALL, 100, []),
    ("aiven/jsonl", "tomb", ALL, 100, []),
    ("aiven/jsonl", "txn", ALL, 100, []),
    ("aiven/jsonl-bytes", "tomb", ALL, 100, []),
    ("aiven/avro", "avro", ALL, 100, ["--registry"]),
    ("aiven/rewound", "cr", ALL, 100, []),
    ("aiven/zstd", "plain", (), 100, []),
    ("aiven/read-uncommitted", "txn", None, 100, ["--on-aborted"]),
    ("secor/default", "plain", ("offset",), 100, []),
    ("secor/text", "plain", None, 100, ["--unordered"]),
    ("confluent/read-committed", "txn", (), 130, []),
]


def inspect_line(folder, source=""):
    return f"inspect {archivers.folder() / folder}.json {archivers.folder() / folder} {source} --job"


@pytest.mark.parametrize(
    ("folder", "topic", "keeps", "start", "asked"), INSPECTED, ids=[f"{r[0]}:{r[1]}" for r in INSPECTED]
)
def test_inspect_gives_a_job_that_reads_it_or_names_what_it_needs(
    project, topics, formats, folder, topic, keeps, start, asked
):
    topics.prepare(topic, start)
    line = inspect_line(folder, f"kafka://{topics.brokers}/{topic} --stop latest")
    answers = {"--registry": formats["avro"]["registry"]["url"], "--on-aborted": "keep", "--unordered": ""}
    for question in asked:
        outcome = project.hybrid(line)
        assert outcome.code in (2, 3) and question in outcome.help() and "not ready" in outcome.stdout
        if question not in answers:
            return
        line += f" {question} {answers[question]}"
    project.write("job.toml", project.hybrid(line).expect(0).stdout)
    rows = project.hybrid("run job.toml").expect(0).rows()
    if keeps is not None:
        assert_same(topic, rows, committed(topic), keeps)
        return

    def place(partition, value):
        fields = json.loads(value) if isinstance(value, str) else value
        return partition, fields["id"] if fields else -1

    def places(records):
        return Counter(place(r["partition"], archivers.decoded(topic, r["value"])) for r in records)

    # Only `on_aborted` can put anything between the two.
    given = Counter(place(row["partition"], row["value"]) for row in rows)
    assert places(committed(topic)) <= given <= places(archivers.listed(topic))


def test_inspect_sets_sparse_for_a_topic_whose_tombstones_the_connector_dropped(project, topics):
    topics.prepare("compact", 100)
    line = inspect_line("confluent/json-compacted", f"kafka://{topics.brokers} --stop latest")
    project.write("job.toml", project.hybrid(line).expect(0).stdout)
    assert tomllib.loads(project.path("job.toml").read_text())["source"][0]["sparse"]
    held = json.loads((archivers.folder() / "topics/compact-held-when-archived.json").read_text())
    given = Counter(value["id"] for value in project.hybrid("run job.toml").values() if value)
    records = [record for record in committed("compact") if record["value"]]
    left = Counter(record["id"] for record in records if [record["partition"], record["offset"]] in held)
    assert left <= given <= Counter(record["id"] for record in records)


def test_with_no_kafka_inspect_gives_a_job_only_where_the_files_can_vouch_for_it(project):
    folders = sorted(
        path for kind in ("confluent", "aiven", "secor") for path in (archivers.folder() / kind).glob("*/")
    )
    assert len({row[0] for row in INSPECTED}) + 1 == len(folders)
    for folder in folders:
        outcome = project.hybrid(inspect_line(folder))
        if outcome.code:
            assert outcome.code == 3 and re.search("--sparse|--unordered|Avro or Parquet", outcome.help()), folder
            continue
        project.write("job.toml", outcome.stdout)
        rows = project.hybrid("run job.toml").expect(0).rows()
        for topic, partition in {(row["topic"], row["partition"]) for row in rows}:
            own = [row for row in rows if (row["topic"], row["partition"]) == (topic, partition)]
            records = [record for record in committed(topic) if record["partition"] == partition]
            for row, record in zip(own, records[: len(own)], strict=True):
                if folder.name == "avro-as-json":
                    assert row["value"]["id"] == record["id"] and "decimals may be base64" in outcome.stdout
                    continue
                if folder.name == "parquet" and "region" not in archivers.decoded(topic, record["value"]):
                    # Only the topic's schema has the default of a field that came later.
                    assert row["value"]["region"] is None
                    row["value"]["region"] = "eu"
                assert_same_value(topic, row, record)
