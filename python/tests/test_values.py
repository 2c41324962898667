"""Every value comes out as it went in."""

import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import archive, files, present

BIG = 2**53


def write_around(project, middle, usual, name="lake/{}.jsonl"):
    """Three files, of which inference passes over the middle one."""
    for number, text in enumerate([usual, middle, usual]):
        project.write(name.format(number), text)


def parquet_values(project, folder="out"):
    tables = [pq.read_table(path) for path in sorted((project.folder / folder).glob("*.parquet"))]
    return [value for table in tables for value in table["value"].to_pylist()]


def test_a_field_that_only_a_middle_file_has_is_kept(project):
    write_around(project, '{"id":2,"late":"x","user":{"name":"b","city":"c"}}\n', '{"id":1,"user":{"name":"a"}}\n')
    usual = {"id": 1, "user": {"name": "a"}}
    expected = [usual, {"id": 2, "late": "x", "user": {"name": "b", "city": "c"}}, usual]
    assert present(project.run(files()).values()) == expected

    project.run(files(), sink=files("out")).expect(0)
    assert present(parquet_values(project)) == expected


def test_a_field_that_only_kafka_has_is_kept(project, topic):
    topic.send({"id": 0}, {"id": 1}, {"id": 2, "late": [1.5]})
    project.write_parquet("lake/a.parquet", {"partition": [0, 0], "offset": [0, 1], "id": [0, 1]})
    assert present(project.run(archive(), topic.live()).values()) == [{"id": 0}, {"id": 1}, {"id": 2, "late": [1.5]}]


def test_a_fixed_schema_stops_before_the_record_and_the_next_run_is_wider(project):
    write_around(project, '{"id":2}\n{"id":3,"late":true}\n', '{"id":1}\n')
    job = {"value": {"grow": False}, "checkpoint": {"url": "state"}}
    stopped = project.run(files(), **job).expect(1, "1.jsonl, line 2", '"late" = "bool"')
    assert [row["value"] for row in stopped.rows()] == [{"id": 1}, {"id": 2}]
    assert project.run(files(), **job).values() == [{"id": 3, "late": True}, {"id": 1, "late": None}]


NUMBERS = [
    ("1.5", str(BIG + 1)),
    ("1.5", "12345678901234567.89"),
    ("1.5", "0.123456789012345678901"),
    ("1.5", "99999999999999.99"),
    ("1.5", "0.12345678901234567"),
    ("7", "2.75"),
    ("7", "1" + "0" * 40 + "1"),
    (str(BIG + 1), "0.5"),
]


@pytest.mark.parametrize(("usual", "other"), NUMBERS)
@pytest.mark.parametrize("is_sampled", [True, False])
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_no_number_is_rounded(project, usual, other, is_sampled, kind):
    def text(*numbers):
        return "n\n" + "\n".join(numbers) if kind == "csv" else "".join(f'{{"n":{number}}}\n' for number in numbers)

    if is_sampled:
        project.write(f"lake/a.{kind}", text(usual, other, usual))
    else:
        write_around(project, text(other), text(usual), "lake/{}." + kind)
    found = [Decimal(value["n"]) for value in project.run(files()).values()]
    assert found == [Decimal(usual), Decimal(other), Decimal(usual)]


def test_a_code_among_csv_numbers_keeps_its_zeros(project):
    write_around(project, "code\n007\n", "code\n12\n", "lake/{}.csv")
    assert [str(value["code"]) for value in project.run(files()).values()] == ["12", "007", "12"]


MOMENT = datetime(2026, 1, 5, 10, 0, 0, 123456, UTC)


@pytest.mark.parametrize(
    ("usual", "other", "expected"),
    [
        (pa.array([0], pa.timestamp("ms", "UTC")), pa.array([MOMENT]), "2026-01-05T10:00:00.123456Z"),
        (pa.array([1.5], pa.float32()), pa.array([1234567.891]), Decimal("1234567.891")),
        (pa.array([1.5]), pa.array([BIG + 1]), BIG + 1),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("1000.125")]), Decimal("1000.125")),
        (pa.array([1], pa.int32()), pa.array([2**63], pa.uint64()), 2**63),
    ],
)
def test_a_parquet_column_that_changes_type_is_not_narrowed(project, usual, other, expected):
    for number, column in enumerate([usual, other, usual]):
        project.write_parquet(f"lake/{number}.parquet", {"x": column})
    assert project.run(files()).values()[1] == {"x": expected}


def test_a_coarse_time_in_the_archive_does_not_cut_live_ones(project, topic):
    topic.send({"at": "2026-01-05T10:00:00Z"}, {"at": "2026-01-05T10:00:00.123456Z"})
    at = pa.array([MOMENT.replace(microsecond=0)], pa.timestamp("ms", "UTC"))
    project.write_parquet("lake/a.parquet", {"partition": [0], "offset": [0], "at": at})
    assert project.run(archive(), topic.live()).values()[1] == {"at": "2026-01-05T10:00:00.123456Z"}


def test_a_name_in_another_case_is_another_field(project):
    write_around(project, '{"id":2,"T":300}\n', '{"id":1,"t":20}\n')
    assert present(project.run(files()).values())[1] == {"id": 2, "T": 300}


def test_a_declared_field_takes_another_case_only_where_the_file_never_has_its_own(project):
    project.write_lines("lake/both.jsonl", [{"id": 1, "T": 300}, {"id": 2, "t": 20}])
    project.write_lines("lake/capitals.jsonl", [{"ID": 3, "T": 21}])
    values = project.run(files(), value={"fields": {"id": "int64", "t": "int64"}}).values()
    assert values == [{"id": 1, "t": None}, {"id": 2, "t": 20}, {"id": 3, "t": 21}]


def test_a_declared_number_takes_a_quoted_one(project, topic):
    topic.send({"id": BIG}, {"id": BIG + 1})
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "id": str(BIG)}])
    values = project.run(files(), topic.live(), value={"fields": {"id": "int64"}}).values()
    assert values == [{"id": BIG}, {"id": BIG + 1}]


@pytest.mark.parametrize(("marker", "settings"), [("\\N", {}), ("NA", {"null": "NA"})])
def test_a_bare_marker_is_null_and_a_quoted_one_is_text(project, marker, settings):
    project.write("lake/a.csv", f'count,note\n5,{marker}\n{marker},"{marker}"\n')
    assert project.run(files(**settings)).values() == [{"count": 5, "note": None}, {"count": None, "note": marker}]


def test_dates_in_sparks_old_calendar_are_the_ones_it_wrote(project):
    marks = {"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyDateTime": ""}
    days = pa.array([-719164, -141428, -141427, 20458], pa.date32())
    project.write_parquet("lake/a.parquet", pa.table({"day": days}).replace_schema_metadata(marks))
    found = [date.fromisoformat(value["day"]) for value in project.run(files()).values()]
    assert found == [date(1, 1, 1), date(1582, 10, 4), date(1582, 10, 15), date(2026, 1, 5)]


def write_inserted(project, topic, fields):
    """As Confluent's sink writes a message after `InsertField`."""
    topic.send({"id": 0, **fields}, {"id": 1, **fields}, key="k")
    row = {"id": 0, **fields, "partition": 0, "offset": 0}
    project.write_lines(f"lake/partition=0/{topic.topic}+0+0000000000+0000000000.json", [row])


@pytest.mark.parametrize("fields", [{"key": "room"}, {"timestamp": "2020-01-01T00:00:00Z"}, {"value": 20.5}])
def test_a_messages_own_field_is_not_taken_for_kafkas(project, topic, fields):
    write_inserted(project, topic, fields)
    rows = project.run(archive("confluent"), topic.live()).expect(0).rows()
    assert [row["value"] for row in rows] == [{"id": 0, **fields}, {"id": 1, **fields}]
    assert [(row["offset"], row["key"]) for row in rows] == [(0, None), (1, "k")]
    assert rows[0]["timestamp"] is None


def test_a_time_that_could_be_either_is_refused_until_the_job_says(project, topic):
    write_inserted(project, topic, {"timestamp": 1_700_000_000_000})
    assert project.run(archive("confluent"), topic.live()).expect(2, 'columns.timestamp = ""').rows() == []
    values = project.run(archive("confluent", columns={"timestamp": ""}), topic.live()).values()
    assert values == [{"id": number, "timestamp": 1_700_000_000_000} for number in range(2)]


@pytest.mark.parametrize("ignored", [{}, {"ignore": {"email": "string"}}])
def test_a_field_that_is_left_out_does_not_reach_the_target(project, topic, target, ignored):
    people = [{"id": number, "email": f"u{number}@example.com"} for number in range(3)]
    topic.send(*people)
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "value": people[0]}])
    project.write_parquet("lake/b.parquet", pa.Table.from_pylist([{"partition": 0, "offset": 1, **people[1]}]))
    value = {"fields": {"id": "int64"}, **ignored}
    project.run(archive(encode="json"), topic.live(), value=value, sink=target.sink()).expect(0)
    assert [json.loads(message.value()) for message in target.messages()] == [{"id": 0}, {"id": 1}, {"id": 2}]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_a_flattened_tombstone_comes_back_as_one(project, topic, kind):
    topic.send({"id": 1}, None, {"id": None})
    project.run(topic.live(), value={"format": "json"}, sink=files("out", flatten=True, format=kind)).expect(0)
    assert project.run(archive(url="out")).values() == [{"id": 1}, None, {"id": None}]


def test_a_link_to_a_sibling_folder_repeats_nothing(project):
    project.write_lines("lake/2026-01-04/a.jsonl", [{"id": 1}])
    project.write_lines("lake/2026-01-05/a.jsonl", [{"id": 2}])
    project.path("lake/latest").symlink_to("2026-01-05")
    assert project.run(files()).values() == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("selected", ["shop FROM t GROUP BY shop, shop", "shop, shop AS store FROM t GROUP BY 3, 4"])
def test_a_repeated_group_key_does_not_shift_the_aggregates(project, selected):
    project.write_lines("a.jsonl", [{"shop": 7, "amount": 100}, {"shop": 7, "amount": 200}])
    table = "CREATE TABLE t (shop INT, amount INT) WITH ('type' = 'files', 'url' = 'a.jsonl');"
    last = project.sql(f"{table} SELECT SUM(amount) AS total, COUNT(*) AS n, {selected}").expect(0).rows()[-1]["row"]
    assert (last["total"], last["n"], last["shop"]) == (300, 2, 7)


DIFFERENT = [({"x": BIG}, {"x": BIG + 1}), ({"x": None}, {"x": 1}), ({"x": "a"}, {"x": "b"})]


@pytest.mark.parametrize(("first", "second"), DIFFERENT)
@pytest.mark.parametrize("job", [{}, {"handoff": {"verify": False}}, {"value": {"fields": {"id": "int64"}}}])
@pytest.mark.parametrize("second_file", ["a", "b"])
def test_two_rows_at_one_offset_that_differ_in_any_field_are_refused(project, first, second, job, second_file):
    for name, fields in [("a", first), (second_file, second)]:
        with project.path(f"lake/{name}.jsonl").open("a") as file:
            print(json.dumps({"partition": 0, "offset": 0, "id": 1, **fields}), file=file)
    project.run(archive(), **job).expect(3, "different", "offset 0")


def test_a_query_that_does_not_read_the_differing_field_is_refused_too(project):
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "item": item, "count": 2} for item in "ab"])
    table = "CREATE TABLE t (item STRING, `count` INT) WITH ('type' = 'archive', 'url' = 'lake');"
    project.sql(f"{table} SELECT SUM(`count`) FROM t").expect(3, "two different rows")


@pytest.mark.parametrize("value", [{}, {"fields": {"id": "int64"}}])
@pytest.mark.parametrize("live", [None, "paid"])
def test_the_switch_compares_all_that_the_archive_has(project, topic, value, live):
    topic.send({"id": 0, "state": live}, {"id": 1, "state": "new"})
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "id": 0, "state": "new"}])
    for verb in ["check", "run"]:
        outcome = project.run(archive(), topic.live(), verb=verb, value=value)
        assert outcome.code == 3 and "value.state" in outcome.stderr + outcome.stdout, outcome


def connect_decimal(unscaled):
    return base64.b64encode(unscaled.to_bytes(3, signed=True)).decode()


def test_connects_envelopes_give_their_payloads_and_decimals(project, topic):
    price = {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    schema = {"type": "struct", "fields": [{**price, "parameters": {"scale": "2"}}]}
    payloads = [{"price": connect_decimal(cents)} for cents in [1999, -5]]
    topic.send(*({"schema": schema, "payload": payload} for payload in payloads))
    project.write_lines(f"lake/{topic.topic}+0+0000000000+0000000000.json", payloads[:1])
    values = project.run(archive("confluent"), topic.live(), value={"format": "connect-json"}).values()
    assert values == [{"price": Decimal("19.99")}, {"price": Decimal("-0.05")}]


def test_a_change_event_gives_its_decimal_and_its_nested_time(project):
    event = {"after": {"price": connect_decimal(1999)}, "source": {"ts_ms": 1_767_607_200_123}}
    project.write_lines("lake/a.jsonl", [event])
    value = {"fields": {"after": "struct<price: decimal(10,2)>"}, "infer": True, "timestamp_field": "source.ts_ms"}
    project.run(files(), value=value).expect(1, 'value.decimals = "base64"')
    [row] = project.run(files(), value={**value, "decimals": "base64"}).expect(0).rows()
    assert (row["value"]["after"], row["timestamp"]) == ({"price": Decimal("19.99")}, "2026-01-05T10:00:00.123Z")


def test_a_float_that_was_printed_to_17_digits_stays_a_float(project):
    project.write("lake/a.jsonl", '{"n":0.10000000000000001}\n{"n":0.30000000000000004}\n')
    project.run(files(), sink=files("out")).expect(0)
    assert parquet_values(project) == [{"n": 0.1}, {"n": 0.1 + 0.2}]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
@pytest.mark.parametrize("flatten", [False, True])
def test_a_folder_does_not_fill_the_nulls_of_a_files_own_column(project, kind, flatten):
    value = {"id": 1, "date": None, "hour": None}
    project.write_lines(
        "lake/a.jsonl", [{"partition": 0, "offset": 0, "timestamp": MOMENT.isoformat(), "value": value}]
    )
    project.run(files(), sink=files("out/date=2026-01-05/hour=10", format=kind, flatten=flatten)).expect(0)
    assert project.run(archive(url="out")).values() == [value]

    by_hour = project.run(files(), sink=files("by-hour", format=kind, flatten=flatten, partition_by="hour"))
    if flatten:
        by_hour.expect(2, "the field `date` has the name of the sink's folders")
    else:
        by_hour.expect(0)
        assert project.run(archive(url="by-hour")).values() == [value]


@pytest.mark.parametrize(
    ("typed", "later"),
    [
        (pa.array([date(2026, 1, 5)]), 260105),
        (pa.array([[(1, 1)]], pa.map_(pa.int32(), pa.int64())), {"007": 1, "7": 2}),
        (pa.array([[(b"k", 1)]], pa.map_(pa.binary(), pa.int64())), {"name": 1}),
    ],
)
def test_json_is_not_forced_into_the_type_of_a_parquet_column(project, typed, later):
    project.write_parquet("lake/a.parquet", {"x": typed})
    project.write_lines("lake/b.jsonl", [{"x": later}])
    assert project.run(files()).values()[1] == {"x": later}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([5], pa.duration("s")), pa.array([5], pa.duration("ms")), [5, Decimal("0.005")]),
        (
            pa.array([[(1, 1)]], pa.map_(pa.int32(), pa.int64())),
            pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
            [{"1": 1}, {"a": 1}],
        ),
        (pa.array([[1001]], pa.list_(pa.time64("ns"))), pa.array(["x"]), [["00:00:00.000001001"], "x"]),
    ],
)
def test_columns_of_two_types_keep_their_units_and_keys(project, first, second, expected):
    project.write_parquet("lake/a.parquet", {"x": first})
    project.write_parquet("lake/b.parquet", {"x": second})
    assert [value["x"] for value in project.run(files()).values()] == expected


def test_a_union_of_records_keeps_its_branch(project):
    kinds = [
        {"type": "record", "name": name, "fields": [{"name": "n", "type": "long"}]} for name in ["Credit", "Debit"]
    ]
    rows = [{"event": (name, {"n": 5}), "nothing": None} for name in ["Credit", "Debit"]]
    project.write_avro("lake/a.avro", {"event": kinds, "nothing": "null"}, rows)
    assert present(project.run(files()).values()) == [{"event": {"Credit": {"n": 5}}}, {"event": {"Debit": {"n": 5}}}]


def test_a_decimal_past_its_precision_is_not_stored_cut_short(project):
    kind = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    project.write_avro("lake/a.avro", {"price": kind}, [{"price": (5_000_000_000).to_bytes(5)}])
    project.run(files(), sink=files("out")).expect(1, "50000000.00")


def test_two_columns_of_one_name_are_refused(project):
    project.write_parquet("lake/a.parquet", pa.Table.from_arrays([[1], [2]], ["id", "id"]))
    project.run(files()).expect(1, "two columns named `id`")


def test_only_kcats_files_have_its_columns_left_out(project):
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "tstype": "x", "broker": "y"}])
    assert project.run(files()).values() == [{"tstype": "x", "broker": "y"}]


def test_a_bare_decimal_is_not_given_a_scale_that_it_may_not_have(project, topic):
    def enveloped(unscaled, scale):
        price = {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}
        return {"schema": {"type": "struct", "fields": [price]}, "payload": {"price": connect_decimal(unscaled)}}

    topic.send(enveloped(1234, 2), enveloped(1234, 2))
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "price": connect_decimal(1234)}])
    declared = {"format": "connect-json", "fields": {"price": "decimal(18,4)"}}
    project.run(archive(), topic.live(), value=declared).expect(1, "value.decimals")

    topic.send(enveloped(12340, 3))
    unchecked = project.run(archive(), topic.live(), value={"format": "connect-json"}, handoff={"verify": False})
    prices = [value["price"] for value in unchecked.values()]
    assert prices == [connect_decimal(1234), Decimal("12.34"), Decimal("12.34")]


@pytest.mark.parametrize("value", [{}, {"fields": {"id": "int64"}}])
@pytest.mark.parametrize("odd", [0, 1, 9000, 19_999])
def test_every_row_of_an_overlap_is_compared(project, odd, value):
    def rows(note):
        values = ({"id": offset, "note": note if offset == odd else "same"} for offset in range(20_000))
        return [{"partition": 0, "offset": own["id"], "value": own} for own in values]

    project.write_lines("lake/a.jsonl", rows("one"))
    project.write_lines("lake/b.jsonl", rows("other"))
    project.run(archive(), value=value).expect(3, f"different records for partition 0, offset {odd}\n")


def test_a_dumped_headers_name_that_is_not_text_is_refused(project):
    project.write(
        "lake/a.json", b'{"topic":"t","partition":0,"offset":0,"ts":1,"headers":["\xff","1"],"payload":"a"}\n'
    )
    project.run(archive("kcat")).expect(1, "a.json", "not UTF-8")


@pytest.mark.parametrize(("again", "code"), [("b", 0), ("other", 3)])
def test_an_overlap_is_compared_where_names_give_only_the_last_offset(project, again, code):
    def envelope(offset, note):
        return {"value": {"note": note}, "metadata": {"topic": "t", "partition": 0, "offset": offset}}

    project.write_lines("lake/t/0/000000000001_1_2.json", [envelope(0, "a"), envelope(1, "b")])
    project.write_lines("lake/t/0/000000000002_1_2.json", [envelope(1, again), envelope(2, "c")])
    outcome = project.run(archive("lenses")).expect(code, *(["different records", "offset 1"] if code else []))
    assert [row["value"]["note"] for row in outcome.rows()] == (["a", "b"] if code else ["a", "b", "c"])
