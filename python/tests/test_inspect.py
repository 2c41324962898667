"""`hybrid inspect` on folders, tables and topics, and the jobs that it prints."""

import base64
import gzip
import json
import os
from pathlib import Path

import archivers
import pytest
import tomllib
from botocore.session import Session
from lakes import DeltaLake, IcebergLake, rows_of
from project import numbered
from seaweed import KEYS, seaweed
from shop import START_MILLIS, found, order, orders

CONFLUENT = {"connector.class": "io.confluent.connect.s3.S3SinkConnector"}
AIVEN = {"connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector"}


def report(project, line, code=0):
    return json.loads(project.hybrid(f"inspect {line} --json").expect(code).stdout)


def spans(report, *keys):
    return [tuple(partition[key] for key in keys) for partition in report["partitions"]]


def job_of(project, line, code=0):
    """Also saves it, in another folder than the command's."""
    outcome = project.hybrid(f"inspect {line} --job").expect(code)
    project.write("jobs/job.toml", outcome.stdout)
    return tomllib.loads(outcome.stdout)


@pytest.mark.parametrize("layout", ["columns", "confluent"])
def test_an_archive_is_shown_beside_its_topic_and_its_job_reads_both(project, shop, layout):
    shop.history(layout)
    line = f"lake kafka://{shop.brokers}/{shop.topic}"
    seen = report(project, line)
    assert seen["history"]["layout"] == layout and seen["kafka"][0]["values"] == "json"
    assert {field["name"]: field["type"] for field in seen["history"]["fields"]} == {
        "p": "int64",
        "o": "int64",
        "user": "string",
    }
    assert spans(seen, "first", "last", "last_is_exact") == [(0, 199, layout == "columns")] * 2
    assert spans(seen, "last_time") == [(START_MILLIS + 199 if layout == "columns" else None,)] * 2
    assert (
        spans(seen, "log_start", "log_end", "log_first_time", "log_last_time")
        == [(120, 300, START_MILLIS + 120, START_MILLIS + 299)] * 2
    )

    assert "sparse" not in job_of(project, f"{line} --stop latest")["source"][0]
    assert found(project.hybrid("run jobs/job.toml").values()) == orders(300, 300)


def test_offsets_that_neither_side_has_are_shown_and_the_job_is_not_ready(project, topic):
    topic.produce(30)
    topic.archive(0, 10)
    topic.expire(20)
    line = f"lake kafka://{topic.brokers}/{topic.topic}"
    assert "neither  10 to 19" in project.hybrid(f"inspect {line}").expect(0).stdout
    outcome = project.hybrid(f"inspect {line} --job").expect(3, f"--accept {topic.topic}/0:10-19")
    assert outcome.stdout.startswith("# This job is not ready") and "handoff" not in tomllib.loads(outcome.stdout)


@pytest.mark.parametrize("kind", [DeltaLake, IcebergLake])
def test_a_table(project, kind):
    lake = kind(project.folder)
    lake.append(rows_of(range(3)))
    lake.append(rows_of(range(3, 5)))
    url = lake.source()["url"]
    seen = report(project, url)
    assert seen["history"]["table"].startswith(kind.__name__.removesuffix("Lake"))
    assert spans(seen, "first", "last") == [(0, 4)]
    job_of(project, url)
    assert found(project.hybrid("run jobs/job.toml").values()) == orders(5)


@pytest.mark.parametrize("name", ["spark-parquet", "spark-partitioned", "spark-json --bytes base64", "kcat.json"])
def test_the_real_dumps(project, name):
    dumps = Path(os.environ["HYBRID_TEST_DATA"]) / "dumps"
    expected = [json.loads(line) for line in (dumps / "expected.jsonl").read_text().splitlines()]
    offsets = [[row["offset"] for row in expected if row["partition"] == number] for number in range(2)]
    assert spans(report(project, f"{dumps}/{name}"), "first", "last") == [(min(own), max(own)) for own in offsets]
    job_of(project, f"{dumps}/{name} --sparse")
    given = project.hybrid("run jobs/job.toml").expect(0).rows()
    assert sorted((row["partition"], row["offset"]) for row in given) == sorted(
        (row["partition"], row["offset"]) for row in expected
    )


def test_only_the_ends_of_an_archive_are_read(project):
    for first in range(0, 50, 10):
        name = f"lake/t/partition=0/t+0+{first:010}.json"
        if first in (0, 40):
            project.write_lines(name, numbered(range(first, first + 10)))
        else:
            project.write(name, b"\xff")
    os.utime(project.path("lake/t/partition=0/t+0+0000000040.json"))
    assert spans(report(project, "lake"), "files", "first", "last") == [(5, 0, 49)]


def test_an_archive_that_is_too_large_to_scan_says_what_is_unknown(project):
    for offset in range(4200):
        project.write_lines(f"lake/{offset}.jsonl", [{"partition": 0, "offset": offset, "id": offset}])
    some, whole = report(project, "lake"), report(project, "lake --all")
    assert some["history"]["unread_files"] > 0 and "--all" in some["notes"][0]
    assert spans(some, "first", "last", "last_is_exact") == [(0, 4199, False)]
    assert spans(whole, "files", "last", "last_is_exact") == [(4200, 4199, True)]
    assert "hybrid check" in project.hybrid("inspect lake --job").expect(0).stdout.splitlines()[0]


@pytest.mark.parametrize("verb", ["inspect", "inspect --job", "cat"])
@pytest.mark.parametrize(
    ("names", "account"),
    [
        (["t+0+0.json", "t/dt=1/1_0_00000000000000000000.json"], ["not one archive", "`confluent`", "`secor`"]),
        (
            ["t+0+0.json", "t+0+1.json", "notes.json"],
            ["2 files, such as lake/t+0+0.json", "notes.json: named as in no"],
        ),
        (["t/3/1_3_00000000000000001000.json"], ["several layouts", "--layout secor or --layout lenses"]),
    ],
)
def test_a_folder_of_several_layouts_gets_an_account_and_no_guess(project, verb, names, account):
    for name in names:
        project.write_lines(f"lake/{name}", numbered([1]))
    outcome = project.hybrid(f"{verb} lake").expect(2, *account)
    assert "[[source]]" not in outcome.stdout and '"id"' not in outcome.stdout


def test_a_folder_of_something_else_gets_an_account(project):
    for name in ["a-1-2.png", "b-1-3.png", "README"]:
        project.write(f"lake/{name}", b"\x89PNG\0")
    project.write_lines("lake/rows.jsonl", numbered([1]))
    project.hybrid("inspect lake").expect(2, "2 .png files, such as", "in no known format", "rows.jsonl: read as jsonl")
    project.write("empty/_SUCCESS", "")
    project.hybrid("inspect empty").expect(2, "no data files")
    assert not report(project, "missing", code=1)["ok"]


def test_rows_with_no_offsets_need_a_time_to_hand_off_at(project, topic):
    project.write_lines("lake/export.jsonl", numbered([1]))
    assert job_of(project, "lake")["source"][0]["type"] == "files"
    project.hybrid(f"inspect lake kafka://{topic.brokers}/{topic.topic} --job").expect(2, "--handoff-at")


def test_names_stay_text_in_the_job_and_on_the_terminal(project):
    folder = 'a "b" ${HOME} #\n[sink]\x1b[2J'
    project.write_lines(f"{folder}/t+0+0.json", [{"x\x1b[2J": 1}])
    assert "\x1b" not in project.hybrid(f"inspect '{folder}'").expect(0).stdout
    assert list(job_of(project, f"'{folder}'")) == ["source"]
    assert project.hybrid("run jobs/job.toml").values() == [{"x\x1b[2J": 1}]


def test_a_connectors_bucket_is_read_with_its_keys_which_the_job_does_not_have(project, shop, monkeypatch):
    shop.history("confluent")
    with seaweed(project.path("weed/log").parent) as store:
        keys = {f"aws_{name}": value for name, value in KEYS.items()}
        s3 = Session().create_client("s3", "us-east-1", endpoint_url=store.endpoint, **keys)
        for path in shop.lake.rglob("*.json"):
            s3.put_object(Bucket="plain", Key=f"raw/{path.relative_to(shop.lake)}", Body=path.read_bytes())
        config = CONFLUENT | {
            "topics": shop.topic,
            "s3.bucket.name": "plain",
            "topics.dir": "raw",
            "s3.region": "us-east-1",
            "store.url": store.endpoint,
            "aws.access.key.id": KEYS["access_key_id"],
            "aws.secret.access.key": KEYS["secret_access_key"],
            "consumer.override.bootstrap.servers": shop.brokers,
        }
        project.write("connector.json", json.dumps({"name": "s3", "config": config}))
        outcome = project.hybrid("inspect connector.json --stop latest --job -v").expect(0)
        assert "dummy" not in outcome.stdout + outcome.stderr
        project.write("job.toml", outcome.stdout)
        for name, value in keys.items():
            assert name.upper() in outcome.stdout.split("[[source]]")[0]
            monkeypatch.setenv(name.upper(), value)
        assert found(project.hybrid("run job.toml").values()) == orders(300, 300)


@pytest.mark.parametrize(
    "login",
    [
        {"value.converter.schema.registry.url": "http://ann:hunter2@127.0.0.1:1"},
        {"value.converter.schema.registry.url": "http://127.0.0.1:1/?key=hunter2"},
        {
            "value.converter.schema.registry.url": "http://127.0.0.1:1",
            "value.converter.basic.auth.user.info": "a:hunter2",
        },
        {"consumer.override.sasl.jaas.config": 'a.PlainLoginModule required username="ann" password="hunter2";'},
        {"consumer.override.sasl.jaas.config": "a.OAuthBearerLoginModule required clientSecret='hunter2';"},
    ],
)
def test_no_other_credential_is_printed(project, topic, login):
    project.write_lines(f"lake/{topic.topic}+0+0.json", numbered([1]))
    converter = {"value.converter": "io.confluent.connect.avro.AvroConverter"}
    project.write("connector.json", json.dumps(CONFLUENT | converter | login))
    for flag in ["--job", "--json", ""]:
        outcome = project.hybrid(
            f"inspect connector.json lake kafka://{topic.brokers} -X ssl.key.password=hunter2 {flag}"
        )
        assert outcome.stdout and "hunter2" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"connector.class": "hunter2', "not JSON"),
        ("connector.class=S3SinkConnector\npassword=hunter2", "not JSON"),
        ('["hunter2"]', "not one JSON object"),
        ('{"connector.class": "io.debezium.PostgresConnector", "password": "hunter2"}', "none of the sinks"),
        (json.dumps(CONFLUENT | {"s3.bucket.name": "${file:hunter2:bucket}"}), "where its files are"),
        (json.dumps(AIVEN | {"file.name.template": "{{key}}"}), "snapshot"),
        (json.dumps(AIVEN | {"format.output.fields": "key"}), "no `value`"),
        (json.dumps(AIVEN | {"format.output.fields.value.encoding": "${env:hunter2}"}), "value.encoding"),
    ],
)
def test_a_configuration_that_says_too_little(project, text, message):
    project.write("connector.json", text)
    assert "hunter2" not in project.hybrid("inspect --connector connector.json --job").expect(2, message).stderr


def test_aivens_files_under_a_template_of_the_users_own(project):
    values = [order(0, 0), None, b"\xff\n", order(0, 3)]
    for first in (0, 2):
        lines = b"\n".join(base64.b64encode(value or b"") for value in values[first : first + 2])
        project.write(f"lake/a.b/0/{first:020}.gz", gzip.compress(lines))
    template = "{{topic}}/{{partition}}/{{start_offset:padding=true}}.gz"
    project.write("connector.json", json.dumps(AIVEN | {"file.name.template": template}))
    job_of(project, "connector.json lake")
    rows = project.hybrid("run jobs/job.toml").expect(0).rows()
    assert {row["topic"] for row in rows} == {"a.b"}
    assert [row.get("value_base64", row.get("value")) for row in rows] == [
        values[0].decode(),
        None,
        "/wo=",
        values[3].decode(),
    ]


def test_only_the_connectors_topics_are_read_and_rows_with_no_envelope_are_values(project):
    rows = [{"key": "colour", "value": "red", "timestamp": 5, "offset": 9}]
    for name in ["t", "u"]:
        project.write_lines(f"lake/{name}-0-0", rows)
    config = AIVEN | {"format.output.type": "jsonl", "format.output.envelope": "false"}
    project.write("connector.json", json.dumps(config | {"topics": "t"}))
    job_of(project, "connector.json lake")
    [row] = project.hybrid("run jobs/job.toml").expect(0).rows()
    assert (row["topic"], row["key"], row["offset"], row["value"]) == ("t", None, None, rows[0])
    project.write("connector.json", json.dumps(config | {"topics": "v"}))
    project.hybrid("inspect connector.json lake --job").expect(2, "and not `v`")
    assert project.hybrid("inspect lake --job --set 'password = \"hunter2\"'").expect(2, "password").stdout == ""


def test_an_older_file_may_reach_further_than_the_newest(project):
    for first, end in [(0, 15), (10, 12)]:
        project.write_lines(f"lake/t-0-{first}", [{"offset": n, "value": {"id": n}} for n in range(first, end)])
    assert spans(report(project, "lake"), "first", "last") == [(0, 14)]


def test_confluents_files_with_another_delimiter(project):
    for first in (0, 2):
        project.write_lines(f"lake/t/partition=0/t_0_{first:010}.json", numbered([first, first + 1]))
    project.write("connector.json", json.dumps(CONFLUENT | {"file.delim": "_"}))
    job_of(project, "connector.json lake")
    assert project.hybrid("run jobs/job.toml").values() == numbered(range(4))
    project.write_lines("lake/t/partition=0/t_0_0000000002.keys.json", ["a", "b"])
    project.hybrid("inspect connector.json lake --job").expect(2, "keys.json does not fit")


def test_a_configuration_as_editors_save_it(project):
    text = (archivers.folder() / "aiven/csv.json").read_text()
    jobs = []
    for content in [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]:
        project.write("connector.json", content)
        jobs.append(job_of(project, f"connector.json {archivers.folder() / 'aiven/csv'}"))
    assert jobs[0]["source"][0]["header"] == ["key", "value", "offset", "timestamp"] and jobs == jobs[:1] * 3


@pytest.mark.parametrize(("separator", "code"), [("|", 2), (" ", 2), ("\r\n", 2), ("\n", 0), ("\\n", 0)])
def test_values_between_other_separators_are_not_taken_for_lines(project, separator, code):
    project.write("lake/t+0+0000000000.bin", b"v0\n")
    config = CONFLUENT | {"format.class": "a.ByteArrayFormat", "format.bytearray.separator": separator, "topics": "t"}
    project.write("connector.json", json.dumps(config))
    project.hybrid("inspect connector.json lake --job").expect(code, *(["separator"] if code else []))
