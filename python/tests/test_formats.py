"""Protobuf, a registry's framings and references, a sink's `encode`, and the mapping of schema ids."""

import io
import json
import shutil
import struct
import subprocess
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pytest
import table_writers
from clusters import copy, unique
from confluent_kafka.schema_registry import Schema, header_schema_id_serializer, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from formats import (
    ADDRESS,
    BY_TOPIC,
    PROTOS,
    avro_judge,
    avro_order,
    avro_serializer,
    framed,
    judged,
    messages,
    proto_judge,
    proto_order,
    proto_serializer,
)
from project import archive, files
from shop import START_MILLIS, until
from subjects import subjects

FRAMINGS = {
    "prefix": {},
    "header": {"schema.id.serializer": header_schema_id_serializer},
    "guid": {"schema.id.serializer": lambda payload, _, schema_id: schema_id.guid_to_bytes() + payload},
}
FORMATS = {
    "avro": (avro_serializer, avro_order, avro_judge),
    "protobuf": (proto_serializer, proto_order, proto_judge),
}


@pytest.fixture
def old_registry():
    with subjects(1) as registry:
        yield registry


@pytest.fixture
def new_registry():
    with subjects(500) as registry:
        yield registry


def plain(values):
    return [(None, value, [], START_MILLIS) for value in values]


def with_schema(project):
    shutil.copytree(PROTOS, project.path("protos"))
    return {"schema": "protos/shop/order.proto", "message": "shop.Order"}


def test_protobuf_becomes_columns_from_a_file_and_from_a_registry(old, old_registry, project):
    unframed, with_ids = old.create(unique("proto"), 1), old.create(unique("proto"), 1)
    orders = [proto_order(0), proto_order(5), proto_order(2)]
    old.send(unframed, plain([order.SerializeToString() for order in orders] + [None]))
    old.send(with_ids, framed(with_ids, proto_serializer(old_registry), [*orders, None]))
    blank = dict.fromkeys(["note", "address", "at", "card", "voucher", "category"])
    first = {**blank, "id": 0, "status": "NEW", "lines": [], "labels": {}, "seal": "AA==", "total": 0, "gift": False}
    first["weight"] = Decimal("0.1")
    second = {
        **first,
        "id": -5,
        "note": "",
        "status": "2",
        "address": {"city": "", "floor": -5},
        "seal": "BQ==",
        "gift": True,
        "lines": [{"item": "é", "sizes": [0, 2**32 - 1]}],
        "labels": {"-1": "", "2": "b"},
        "voucher": 2**64 - 1,
        "at": "2026-01-01T00:00:00.000005Z",
        "total": Decimal(repr(5 / 3)),
        "category": {"name": "", "parent": {"name": "top"}},
    }
    third = {**first, "id": -2, "status": "2", "card": "", "seal": "Ag==", "total": Decimal(repr(2 / 3))}
    assert project.run(old.source(unframed), value=with_schema(project)).values() == [first, second, third, None]
    value = {"format": "protobuf", "registry": {"url": old_registry.url}}
    assert project.run(old.source(with_ids), value=value).values() == [first, second, third, None]


def test_each_framed_message_names_its_own_type(old, old_registry, project):
    topic = old.create(unique("proto"), 1)
    for message in [messages().Ping(id=7), messages().Order.Line(item="a"), messages().Ping()]:
        old.send(topic, framed(topic, proto_serializer(old_registry, type(message)), [message]))
    value = {"format": "protobuf", "registry": {"url": old_registry.url}}
    assert project.run(old.source(topic), value=value).values() == [
        {"id": 7, "item": None, "sizes": None},
        {"id": None, "item": "a", "sizes": []},
        {"id": 0, "item": None, "sizes": None},
    ]


def test_a_message_that_does_not_fit_its_schema_is_named(old, old_registry, project):
    topic, value = old.create(unique("proto"), 1), with_schema(project)
    good = proto_order(1).SerializeToString()
    old.send(topic, plain([good] * 30 + [good + b"\xf8\x07\x01", good[:-1], good]))
    project.run(old.source(topic), value=value).expect(1, f"{topic}/0 offset 30", "field number 127")
    assert len(project.run(old.source(topic), value=value | {"on_error": "skip"}).values()) == 31
    declared = value | {"fields": {"id": "int64"}}
    project.run(old.source(topic), value=declared).expect(1, "offset 31", "not a valid `shop.Order`")

    project.run(old.source(topic), value={"schema": value["schema"]}).expect(2, "shop.Ping, shop.Order")
    project.write("bad.proto", 'syntax = "proto3";\nmessage A {\n  int64 id 1;\n}')
    project.run(old.source(topic), value={"schema": "bad.proto"}).expect(2, "bad.proto:3")
    project.write("deep.proto", "message A {" * 100_000)
    project.run(old.source(topic), value={"schema": "deep.proto"}).expect(2, "limit of 64 levels")

    with_ids = old.create(unique("proto"), 1)
    old.send(with_ids, framed(with_ids, proto_serializer(old_registry), [proto_order(1)]))
    project.run(old.source(with_ids), value=value).expect(1, "set value.registry")
    as_avro = {"registry": {"url": old_registry.url}}
    project.run(old.source(with_ids), value=as_avro).expect(2, 'set value.format = "protobuf"')


@pytest.mark.parametrize("framing", ["prefix", "header"])
def test_json_with_a_registrys_id_is_decoded_and_mapped(old, new, old_registry, new_registry, project, framing):
    topic, values = old.create(unique("json"), 1), [{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}]
    schema = json.dumps({"title": "Row", "type": "object", "properties": {"id": {"type": "integer"}}})
    old.send(
        topic, framed(topic, JSONSerializer(schema, old_registry.client(), conf=BY_TOPIC | FRAMINGS[framing]), values)
    )
    registry = {"url": old_registry.url}
    assert project.run(old.source(topic), value={"format": "json", "registry": registry}).values() == values
    sink = new.sink(registry={"url": new_registry.url})
    copy(project, old.source(topic), sink=sink, value={"format": "bytes", "registry": registry}).expect(0)
    judge = JSONDeserializer(None, schema_registry_client=new_registry.client(), conf=BY_TOPIC)
    assert judged(topic, new.contents(topic)[0], judge) == values


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_an_archive_of_columns_is_restored_in_its_topics_format(
    old, new, old_registry, new_registry, project, name, framing
):
    (serializer, order, judge), topic = FORMATS[name], old.create(unique(name), 1)
    orders = [None if number % 10 == 9 else order(number) for number in range(60)]
    records = framed(topic, serializer(old_registry, **FRAMINGS[framing]), orders)
    value = {"format": name, "registry": {"url": old_registry.url}}
    old.send(topic, records[:40])
    lake = {
        "type": "files",
        "url": "lake",
        "format": "jsonl" if framing == "guid" and name == "protobuf" else "parquet",
    }
    project.run(old.source(topic), value=value, sink=lake, checkpoint={"url": "archived"}).expect(0)
    project.hybrid("verify job.toml").expect(0)
    old.send(topic, records[40:])
    old.expire(topic, 0, 30)

    sink = new.sink(
        encode=name, registry={"url": new_registry.url}, **({"message": "Order"} if name == "protobuf" else {})
    )
    copy(project, archive(), old.source(topic), sink=sink, value=value, verb="check").expect(0)
    assert (new_registry.subjects, new.partitions(topic)) == ({}, 0)
    copy(project, archive(), old.source(topic), sink=sink, value=value).expect(0)
    [restored] = new.contents(topic)
    assert judged(topic, restored, judge(new_registry)) == orders
    assert [(key, headers, time) for key, _, headers, time in restored] == [
        (key, [], time) for key, _, _, time in records
    ]
    if (name, framing) == ("avro", "prefix"):
        assert [value and value[5:] for _, value, _, _ in restored] == [
            value and value[5:] for _, value, _, _ in records
        ]
    project.hybrid("verify job.toml").expect(0)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_ids_are_mapped_and_the_payload_stays(old, new, old_registry, new_registry, project, name, framing):
    (serializer, order, judge), topic = FORMATS[name], old.create(unique(name), 1)
    orders = [order(1), None, order(2)]
    records = framed(topic, serializer(old_registry, **FRAMINGS[framing]), orders)
    old.send(topic, records)
    value = {"format": "bytes", "registry": {"url": old_registry.url}}
    copy(
        project, old.source(topic), sink=new.sink("eu.{topic}", registry={"url": new_registry.url}), value=value
    ).expect(0)
    [copied] = new.contents(f"eu.{topic}")
    assert judged(f"eu.{topic}", copied, judge(new_registry)) == orders
    prefix = {"prefix": 5, "header": 0, "guid": 17}[framing]
    assert copied != records and copied[0][1][prefix:] == records[0][1][prefix:]
    assert f"eu.{topic}-value" in new_registry.subjects and f"{topic}-value" not in new_registry.subjects
    project.hybrid("verify job.toml").expect(0)


def test_keys_are_mapped_and_a_subjects_versions_keep_their_order(old, new, old_registry, new_registry, project):
    topic, client = old.create(unique("keys"), 1), old_registry.client()
    wider = {**ADDRESS, "fields": [*ADDRESS["fields"], {"name": "zip", "type": "int", "default": 0}]}
    first, second = (AvroSerializer(client, json.dumps(schema), conf=BY_TOPIC) for schema in [ADDRESS, wider])
    context = SerializationContext(topic, MessageField.KEY)
    keys = [first({"city": "a"}, context), second({"city": "b", "zip": 1}, context)]
    old.send(topic, [(key, b"text", [], START_MILLIS) for key in reversed(keys)])
    value = {"format": "bytes", "registry": {"url": old_registry.url}}
    outcome = copy(project, old.source(topic), sink=new.sink(registry={"url": new_registry.url}), value=value)
    outcome.expect(0, "get other schema ids")
    assert judged(topic, new.contents(topic)[0], avro_judge(new_registry), 0) == [
        {"city": "b", "zip": 1},
        {"city": "a"},
    ]
    assert new_registry.subjects == old_registry.subjects


def test_bytes_that_only_look_framed_are_never_changed(old, new, old_registry, new_registry, project):
    topic = old.create(unique("plain"), 1)
    old_registry.client().register_schema("other-value", Schema('"string"', "AVRO"))
    keys = [struct.pack(">q", 5), uuid.UUID(int=12345 << 100).bytes, b"\x01" * 32]
    old.send(topic, [(key, b"text", [], START_MILLIS) for key in keys])
    value, registry = {"format": "bytes", "registry": {"url": old_registry.url}}, {"url": new_registry.url}
    live = old.source(topic, stop="latest")
    copy(project, live, sink=new.sink(registry=registry), value=value).expect(0)
    assert new.contents(topic) == old.contents(topic)

    # This long begins as schema 1 does.
    old.send(topic, [(struct.pack(">q", 1 << 24), b"text", [], START_MILLIS)])
    live = old.source(topic, stop={topic: {"0": 4}})
    copy(project, live, sink=new.sink(registry=registry), value=value).expect(
        1, "offset 3", f'"{topic}-key"', "unframed"
    )
    copy(project, live, sink=new.sink(registry=registry | {"unframed": [f"{topic}-key"]}), value=value).expect(0)
    assert new.contents(topic) == old.contents(topic) and new_registry.subjects == {}


def test_subjects_that_are_named_after_records_are_mapped_when_the_user_says_so(
    old, new, old_registry, new_registry, project
):
    topic = old.create(unique("named"), 1)
    settings = {"subject.name.strategy": record_subject_name_strategy}
    old.send(
        topic, framed(topic, AvroSerializer(old_registry.client(), json.dumps(ADDRESS), conf=settings), [{"city": "a"}])
    )
    value, registry = {"format": "bytes", "registry": {"url": old_registry.url}}, {"url": new_registry.url}
    copy(project, old.source(topic), sink=new.sink(registry=registry), value=value).expect(1, "registry.framed")
    copy(
        project, old.source(topic), sink=new.sink(registry=registry | {"framed": [f"{topic}-value"]}), value=value
    ).expect(0)
    assert judged(topic, new.contents(topic)[0], avro_judge(new_registry)) == [{"city": "a"}]
    assert list(new_registry.subjects) == ["geo.Address"]


def test_a_schema_that_the_target_rejects_or_the_source_lacks_stops_the_job(
    old, new, old_registry, new_registry, project
):
    topic = old.create(unique("rejected"), 1)
    records = framed(topic, avro_serializer(old_registry), [avro_order(1)])
    old.send(topic, [*records, (None, b"\0\0\0\0\x63rest", [], START_MILLIS)])
    value, sink = (
        {"format": "bytes", "registry": {"url": old_registry.url}},
        new.sink(registry={"url": new_registry.url}),
    )
    copy(project, old.source(topic), sink=sink).expect(2, "does not say which one its ids are from")
    new_registry.closed.add(f"{topic}-value")
    copy(project, old.source(topic), sink=sink, value=value).expect(1, f"subject `{topic}-value`", "incompatible")
    new_registry.closed.clear()
    copy(project, old.source(topic), sink=sink, value=value).expect(1, "offset 1", "schema 99")
    assert new.contents(topic) == [[]]


TABLE = {
    "id": [1, None],
    "price": pa.array([Decimal("-1.50"), Decimal("128.00")], pa.decimal128(9, 2)),
    "at": pa.array([datetime(2026, 1, 1, 0, 0, 0, 1000, UTC), None], pa.timestamp("us", "UTC")),
    "day": [date(1969, 12, 31), date(2026, 1, 1)],
    "seal": [b"\xff", b""],
    "lines": [[{"item": "a", "sizes": [1.5]}], []],
    "labels": pa.array([[("a", True)], None], pa.map_(pa.string(), pa.bool_())),
}


def test_columns_with_no_schema_get_one_in_the_registry(new, new_registry, project):
    project.write_parquet("lake/a.parquet", TABLE)
    topic = unique("derived")
    copy(project, files(), sink=new.sink(topic, encode="avro")).expect(2, "give the sink a `schema`")
    copy(project, files(), sink=new.sink(topic, encode="avro", registry={"url": new_registry.url})).expect(0)
    assert judged(topic, new.contents(topic)[0], avro_judge(new_registry)) == pa.table(TABLE).to_pylist(
        maps_as_pydicts="strict"
    )
    project.hybrid("verify job.toml").expect(0)


def test_connects_own_converter_reads_connect_json(new, project):
    project.write_parquet("lake/a.parquet", TABLE)
    topic = unique("connect")
    copy(project, files(), sink=new.sink(topic, encode="connect-json")).expect(0)
    lines = b"\n".join(value for _, value, _, _ in new.contents(topic)[0])
    judge = [
        "java",
        "-Duser.timezone=UTC",
        "-cp",
        table_writers.jars("connect") / "*",
        Path(__file__).with_name("ReadConnect.java"),
    ]
    assert subprocess.run(judge, input=lines, capture_output=True, check=True).stdout.decode().splitlines() == [
        (
            "{id=1, price=-1.50, at=2026-01-01T00:00:00.001Z, day=1969-12-31T00:00:00Z, seal=[-1], "
            "lines=[{item=a, sizes=[1.5]}], labels={a=true}}"
        ),
        "{id=null, price=128.00, at=null, day=2026-01-01T00:00:00Z, seal=[], lines=[], labels=null}",
    ]


@pytest.mark.parametrize(
    ("kind", "column", "reason"),
    [
        ("int", [2**31], "it holds 2147483648, which does not fit an int"),
        ("long", [1.5], "it holds 1.5"),
        ("long", pa.array([None], pa.int64()), "it holds null"),
        ("float", [0.123456789012], "does not fit a float"),
        ("double", [2**53 + 1], "does not fit a double"),
        ("bytes", ["YQ=="], "it holds text"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, ["B"], "an enum of A"),
        ({"type": "long", "logicalType": "timestamp-millis"}, pa.array([1], pa.timestamp("us")), "timestamp-millis"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1}, [Decimal("1.25")], "decimal(3,1)"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1}, [Decimal(100)], "decimal(3,1)"),
        (["float", "double"], pa.array(["0.1"], pa.json_()), "two branches"),
        (["string", "double"], pa.array(['"NaN"'], pa.json_()), "two branches"),
        (["string", {"type": "map", "values": "string"}], pa.array(['{"string":"x"}'], pa.json_()), "two branches"),
        ({"type": "record", "name": "R", "fields": []}, [{"lost": 1}], "a field `lost`, which `R` lacks"),
    ],
)
def test_a_value_that_encoding_would_change_is_refused(new, project, kind, column, reason):
    project.write_parquet("lake/a.parquet", {"x": column})
    project.write("row.avsc", json.dumps({"type": "record", "name": "Row", "fields": [{"name": "x", "type": kind}]}))
    topic = unique("unfit")
    copy(project, files(), sink=new.sink(topic, encode="avro", schema="row.avsc")).expect(1, "field `x`", reason)
    assert new.contents(topic) == [[]]


def test_a_file_gives_the_schema_with_or_without_a_registry(new, new_registry, project):
    project.write_lines(
        "lake/a.jsonl", [{"ID": 3, "address": {"city": "a"}, "at": "2026-01-01T00:00:00.5Z", "labels": {"4": "d"}}]
    )
    expected = messages().Order(
        id=3, address={"city": "a"}, at={"seconds": START_MILLIS // 1000, "nanos": 500_000_000}, labels={4: "d"}
    )
    unframed, with_ids, settings = unique("file"), unique("file"), with_schema(project)
    project.run(files(), sink=new.sink(unframed, encode="protobuf", **settings)).expect(0)
    assert [value for _, value, _, _ in new.contents(unframed)[0]] == [expected.SerializeToString()]
    project.run(
        files(), sink=new.sink(with_ids, encode="protobuf", registry={"url": new_registry.url}, **settings)
    ).expect(0)
    assert judged(with_ids, new.contents(with_ids)[0], proto_judge(new_registry)) == [expected]

    fields = [{"name": "ID", "type": "int"}, {"name": "seal", "type": "bytes", "default": "\xff"}]
    schema, topic = {"type": "record", "name": "Row", "fields": fields}, unique("file")
    project.write("row.avsc", json.dumps(schema))
    project.run(
        files(), sink=new.sink(topic, encode="avro", schema="row.avsc"), value={"fields": {"ID": "int64"}}
    ).expect(0)
    assert fastavro.schemaless_reader(io.BytesIO(new.contents(topic)[0][0][1]), schema) == {"ID": 3, "seal": b"\xff"}


def record(name="Row", **fields):
    """Each field is its type, or a tuple of that and its default."""
    listed = [own if isinstance(own, tuple) else (own,) for own in fields.values()]
    members = [
        dict(zip(["name", "type", "default"], [key, *own], strict=False))
        for key, own in zip(fields, listed, strict=True)
    ]
    return {"type": "record", "name": name, "fields": members}


def datum(schema, value):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def values_of(cluster, topic):
    return [value for _, value, _, _ in cluster.contents(topic)[0]]


def test_avro_unions_keep_their_branches(old, new, project):
    millis, day = {"type": "long", "logicalType": "timestamp-millis"}, {"type": "int", "logicalType": "date"}
    schema = record(a=["string", millis], b=["null", "string", day], c=[record("A", n="int"), record("B", n="int")])
    rows = [{"a": 5, "b": date(2026, 1, 1), "c": ("B", {"n": 1})}, {"a": "x", "b": "2026-01-01", "c": ("A", {"n": 1})}]
    topic = old.create(unique("unions"), 1)
    old.send(topic, plain(datum(schema, row) for row in rows))
    project.write("row.avsc", json.dumps(schema))
    copy(
        project, old.source(topic), sink=new.sink(encode="avro"), value={"format": "avro", "schema": "row.avsc"}
    ).expect(0)
    assert new.contents(topic) == old.contents(topic)


def test_a_default_is_for_a_missing_column_and_never_for_a_null(new, project):
    schema = record(id="long", currency=(["string", "null"], "EUR"), inner=(record("Inner", b="bytes"), {"b": "abcd"}))
    project.write("row.avsc", json.dumps(schema))
    project.write_parquet("lake/a.parquet", {"id": [1, 2], "currency": ["USD", None]})
    project.write_parquet("lake/b.parquet", {"id": [3]})
    sink = new.sink(topic := unique("defaults"), encode="avro", schema="row.avsc")
    project.run(files(), sink=sink).expect(1, "field `currency`", "value.schema")
    project.run(files(), sink=sink, value={"format": "avro", "schema": "row.avsc"}).expect(0)
    rows = [fastavro.schemaless_reader(io.BytesIO(value), schema) for value in values_of(new, topic)]
    assert {row["id"]: row["currency"] for row in rows} == {1: "USD", 2: None, 3: "EUR"}
    assert [row["inner"] for row in rows] == [{"b": b"abcd"}] * 3

    del schema["fields"][1]
    project.write("row.avsc", json.dumps(schema))
    sink = new.sink(topic := unique("defaults"), encode="avro", schema="row.avsc")
    project.run(files(), sink=sink, value={"fields": {"id": "int64"}}).expect(0)
    assert {value[1:] for value in values_of(new, topic)} == {b"\x08abcd"}


def test_protobuf_keeps_null_values_and_takes_dates(old, new, project):
    project.write(
        "m.proto",
        'syntax = "proto3"; import "google/protobuf/struct.proto"; import "google/type/date.proto"; // old\r'
        "message M { google.protobuf.Value v = 1; M inner = 2; oneof o { google.protobuf.NullValue n = 3; } }"
        "message D { google.type.Date day = 1; string text = 2; }",
    )
    topic, null = old.create(unique("nulls"), 1), b"\x0a\x02\x08\x00"
    old.send(topic, plain([null, b"\x12\x04" + null, b"\x12\x02\x18\x00", b""]))
    value = {"format": "protobuf", "schema": "m.proto", "message": "M"}
    copy(project, old.source(topic), sink=new.sink(encode="protobuf"), value=value).expect(0)
    assert new.contents(topic) == old.contents(topic)
    project.hybrid("verify job.toml").expect(0)

    project.write_parquet("lake/a.parquet", {"day": [date(100, 2, 3)], "text": [date(2026, 2, 3)]})
    sink = new.sink(topic := unique("dates"), encode="protobuf", schema="m.proto", message="D")
    project.run(files(), sink=sink).expect(0)
    assert values_of(new, topic) == [b"\x0a\x06\x08\x64\x10\x02\x18\x03\x12\x0a2026-02-03"]


def test_encoding_never_changes_a_messages_type(old, new, old_registry, new_registry, project):
    topic = old.create(unique("types"), 1)
    text = 'syntax = "proto3"; message Created { int64 id = 1; } message Deleted { int64 id = 1; }'
    prefix = b"\0" + struct.pack(
        ">I", old_registry.client().register_schema(f"{topic}-value", Schema(text, "PROTOBUF"))
    )
    old.send(topic, plain([prefix + b"\x00\x08\x01", prefix + b"\x02\x02\x08\x01"]))
    sink = new.sink(encode="protobuf", message="Created", registry={"url": new_registry.url})
    value = {"format": "protobuf", "registry": {"url": old_registry.url}}
    copy(project, old.source(topic), sink=sink, value=value).expect(1, "`Deleted`", "would turn into `Created`")
    assert new.contents(topic) == [[]]


@pytest.mark.parametrize("encode", ["json", "connect-json", "avro"])
def test_encoded_values_are_verified_although_the_columns_grew(old, new, new_registry, project, encode):
    topic = old.create(unique("growing"), 1)
    sink = new.sink(encode=encode, **({"registry": {"url": new_registry.url}} if encode == "avro" else {}))
    for stop, value in enumerate([b'{"id":1}', b'{"note":"a","id":2}'], 1):
        old.send(topic, plain([value]))
        copy(project, old.source(topic, stop={topic: {"0": stop}}), sink=sink, value={"format": "json"}).expect(0)
    project.hybrid("verify job.toml").expect(0)
    first, second = values_of(new, topic)
    for changed in [second.replace(b"a", b"b"), second[:-1], second + b"x"]:
        new.delete(topic)
        new.send(new.create(topic, 1), plain([first, changed]))
        project.hybrid("verify job.toml").expect(3, "at offset 1 differs in its value")


def test_encoded_values_are_verified_although_the_subject_gained_versions(
    old, new, old_registry, new_registry, project
):
    topic, schemas = old.create(unique("versions"), 1), [record(id="long"), record(id="long", n=("int", 7))]
    sink, value = (
        new.sink(encode="avro", registry={"url": new_registry.url}),
        {"format": "avro", "registry": {"url": old_registry.url}},
    )
    for stop, schema in enumerate(schemas, 1):
        number = old_registry.client().register_schema(f"{topic}-value", Schema(json.dumps(schema), "AVRO"))
        if stop > 1:
            project.hybrid("verify job.toml").expect(0)
        old.send(topic, plain([b"\0" + struct.pack(">I", number) + datum(schema, {"id": stop, "n": 1})]))
        copy(project, old.source(topic, stop={topic: {"0": stop}}), sink=sink, value=value).expect(0)
    project.hybrid("verify job.toml").expect(0)


def test_a_registry_that_is_forgotten_late_or_wrong_is_refused(old, new, old_registry, new_registry, project):
    topic = old.create(unique("forgotten"), 1)
    old.send(topic, framed(topic, avro_serializer(old_registry), [avro_order(1)]))
    live, value = old.source(topic), {"format": "bytes", "registry": {"url": old_registry.url}}
    copy(project, live, sink=new.sink(), value=value).expect(2, "the sink has none")
    wrong = new.sink(registry={"url": f"{new_registry.url}/api"})
    copy(project, live, sink=wrong, value=value, verb="check").expect(1, "the sink's schema registry")
    copy(project, live, sink=new.sink()).expect(0)
    copy(project, live, sink=new.sink(registry={"url": new_registry.url}), value=value).expect(
        2, "without a `registry`"
    )


def test_a_key_is_mapped_after_many_that_only_looked_framed(old, new, old_registry, new_registry, project):
    topic = old.create(unique("strangers"), 1)
    old.send(topic, [(b"\0" + struct.pack(">I", 1000 + number), b"v", [], START_MILLIS) for number in range(210)])
    value, sink = (
        {"format": "bytes", "registry": {"url": old_registry.url}},
        new.sink(registry={"url": new_registry.url}),
    )
    with project.running(
        old.source(topic, stop="never"), sink=sink, value=value, checkpoint={"url": "state", "interval": "200ms"}
    ):
        until(lambda: new.partitions(topic) and new.end(topic, 0) > 210)
        number = old_registry.client().register_schema(f"{topic}-key", Schema('"string"', "AVRO"))
        old.send(topic, [(b"\0" + struct.pack(">I", number) + b"\x02a", b"v", [], START_MILLIS)])
        until(lambda: new.end(topic, 0) > 212)
    assert judged(topic, new.contents(topic)[0][-1:], avro_judge(new_registry), part=0) == ["a"]
