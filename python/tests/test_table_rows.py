"""A table's rows, beside what deltalake, pyiceberg and Spark read of it."""

import json
import shutil
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakes import DeltaLake, IcebergLake, assert_same_rows, rows_of
from project import files
from pyiceberg.transforms import BucketTransform, DayTransform, HourTransform, IdentityTransform
from pyiceberg.types import LongType, StringType
from shop import ROOT, START_MILLIS, found, orders

TEXTS = ["plain", "a b/c=d%20#?é", None, "null", "__HIVE_DEFAULT_PARTITION__x"]


def varied(start, count=40):
    numbers = range(start, start + count)

    def some(make, kind=None):
        return pa.array([None if number % 7 == 3 else make(number) for number in numbers], kind)

    return pa.table(
        {
            "id": pa.array([number // 2 for number in numbers], pa.int32()),
            "text": [TEXTS[number % len(TEXTS)] for number in numbers],
            "day": some(lambda number: date(1969 + number % 2, 12, 31)),
            "at": some(lambda number: datetime(2026, 1, 1 + number % 2, 3, 4, 5, 6, UTC), pa.timestamp("us", "UTC")),
            "price": some(lambda number: Decimal(number % 2) + Decimal("0.25"), pa.decimal128(9, 2)),
            "flag": some(lambda number: number % 2 == 0),
            "ratio": some(lambda number: number / 4, pa.float32()),
            "raw": some(lambda number: bytes([number % 256, 255])),
            "inner": some(lambda number: {"a": number, "b": [f"b{number}", None]}),
            "items": some(lambda number: [{"n": number, "s": "x"}] * (number % 3)),
            "tags": some(lambda number: [("k", number), ("l", None)], pa.map_(pa.string(), pa.int64())),
        }
    )


@pytest.mark.parametrize("partitions", [[], ["text", "flag"], ["day", "at", "price"]])
def test_deltalake(tmp_path, partitions):
    lake = DeltaLake(tmp_path)
    for start in (0, 40):
        lake.append(varied(start), partition_by=partitions)
    first = lake.read()
    lake.delete("id % 5 = 1")
    lake.table().create_checkpoint()
    lake.append(varied(80).append_column("added", pa.array(range(40))), schema_mode="merge")
    assert_same_rows(lake.source("files"), lake.read())
    assert_same_rows(lake.source("files", version=1), first)
    lake.table().optimize.compact()
    lake.expire()
    rows = lake.read()
    assert_same_rows(files(shutil.move(lake.folder, tmp_path / "a b%20#é")), rows)


def test_the_manuals_first_command(project):
    lake = DeltaLake(project.folder)
    lake.append(rows_of(range(3)))
    shutil.move(lake.folder, project.path("lake/db/orders"))
    command = (ROOT / "docs/tables.md").read_text().split("```sh\nhybrid ")[1].split("\n")[0]
    assert found(project.hybrid(command).values()) == orders(3)


def test_pyiceberg(tmp_path):
    lake = IcebergLake(tmp_path)
    lake.append(varied(0))
    first, first_version = lake.read(), lake.version()
    with lake.changing() as table, table.update_spec() as spec:
        spec.add_field("text", IdentityTransform()).add_field("at", DayTransform(), "at day")
    lake.append(varied(40))
    with lake.changing() as table, table.update_spec() as spec:
        spec.remove_field("text").add_field("inner.a", BucketTransform(2)).add_field("price", IdentityTransform())
    lake.append(varied(80))
    lake.delete("id > 10 and id < 25")
    with lake.changing() as table:
        table.update_schema().update_column("id", LongType()).rename_column("inner.b", "c").commit()
        table.update_schema().rename_column("flag", "spare").delete_column("raw").rename_column("items.n", "m").commit()
        table.update_schema().rename_column("ratio", "flag").add_column("raw", StringType()).commit()
        table.update_schema().add_column(("inner", "b"), StringType()).move_first("tags").commit()
    assert_same_rows(lake.source("files"), lake.read())
    assert_same_rows(files(lake.table().metadata_location), lake.read())
    assert_same_rows(lake.source("files", version=first_version), first)
    then = datetime.fromtimestamp(lake.table().snapshot_by_id(first_version).timestamp_ms / 1000, UTC)
    assert_same_rows(lake.source("files", version=then.isoformat()), first)
    rows = lake.read()
    assert_same_rows(files(shutil.move(lake.folder, tmp_path / "moved")), rows)


@pytest.mark.parametrize("version", ["1", "2"])
def test_files_that_were_added_to_an_iceberg_table_match_by_name(tmp_path, version):
    lake = IcebergLake(tmp_path)
    rows = pa.table({"id": [1, 2], "inner": [{"a": 1}, None], "time": [time(1, 2, 3, 4)] * 2})
    rows = rows.append_column("uuid", pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()))
    lake.create(rows.schema, properties={"format-version": version})
    pq.write_table(rows, tmp_path / "outside.parquet")
    with lake.changing() as table:
        table.add_files([f"file://{tmp_path}/outside.parquet"])
        table.append(rows)
        table.update_schema().rename_column("id", "number").rename_column("inner.a", "b").commit()
    assert_same_rows(lake.source("files"), lake.read())


ROWS = """SELECT cast(id AS int) AS id, concat('t ', id % 3) AS text, cast(id / 4 AS float) AS ratio,
    cast(id AS decimal(6, 1)) AS price, date '2026-01-01' + cast(id % 2 AS int) AS day,
    timestamp '2026-01-01 10:00:00.5' AS at, cast(id % 2 AS decimal(4, 1)) AS size, named_struct('a', cast(id AS int), 'b', array('x')) AS nested,
    array(named_struct('n', id)) AS items, map('k', named_struct('v', id)) AS tags FROM range({}, {}, 1, 1)"""


def assert_as_in_spark(writers, name, folder, tmp_path):
    writers.export(f"SELECT * FROM {name}", tmp_path / "theirs")
    # Small parts, so that deleted rows are found from the middle of a file.
    for size in (64 << 20, 2000):
        assert_same_rows(files(folder, split_size=size), tmp_path / "theirs")


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_delta_with_deletion_vectors_renamed_columns_and_wider_types(writers, tmp_path, mapping):
    folder = tmp_path / "table"
    name = f"delta.`{folder}`"
    settings = f"""'delta.columnMapping.mode' = '{mapping}', 'delta.enableDeletionVectors' = 'true',
        'delta.enableTypeWidening' = 'true', 'delta.checkpointInterval' = '4',
        'delta.feature.timestampNtz' = 'supported',
        'delta.checkpointPolicy' = '{"v2" if mapping == "id" else "classic"}'"""
    writers.sql(
        f"CREATE TABLE {name} USING delta PARTITIONED BY (text, at, size) TBLPROPERTIES ({settings}) AS {ROWS.format(0, 30000)}",
        f"DELETE FROM {name} WHERE id % 11 = 2 OR id BETWEEN 100 AND 26000",
        f"INSERT INTO {name} {ROWS.format(30000, 30100)}",
        f"DELETE FROM {name} WHERE id % 13 = 0",
        f"ALTER TABLE {name} RENAME COLUMN text TO label",
        f"ALTER TABLE {name} RENAME COLUMN nested.a TO c",
        f"ALTER TABLE {name} DROP COLUMN ratio",
        f"ALTER TABLE {name} ADD COLUMNS (ratio string, nested.a string)",
        f"ALTER TABLE {name} ALTER COLUMN id TYPE bigint",
        f"ALTER TABLE {name} ALTER COLUMN price TYPE decimal(12, 3)",
        f"ALTER TABLE {name} ALTER COLUMN size TYPE decimal(8, 3)",
        f"ALTER TABLE {name} ALTER COLUMN day TYPE timestamp_ntz",
        f"ALTER TABLE {name} ALTER COLUMN nested.c TYPE double",
    )
    assert list(folder.rglob("deletion_vector_*.bin"))
    assert_as_in_spark(writers, name, folder, tmp_path)
    writers.sql(f"CREATE TABLE delta.`{tmp_path}/clone` SHALLOW CLONE {name}")
    assert_same_rows(files(tmp_path / "clone"), tmp_path / "theirs")


@pytest.mark.parametrize(("version", "granularity"), [(2, "file"), (2, "partition"), (3, "file")])
def test_iceberg_with_deletes_renamed_columns_and_evolved_partitions(writers, tmp_path, version, granularity):
    table = f"evolved_{version}_{granularity}"
    name, folder = f"ice.db.{table}", writers.warehouse / "db" / table
    settings = f"""'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read',
        'write.delete.granularity' = '{granularity}', 'write.parquet.row-group-size-bytes' = '20000',
        'write.metadata.compression-codec' = '{"gzip" if version == 3 else "none"}'"""
    writers.sql(
        f"CREATE TABLE {name} PARTITIONED BY (text) TBLPROPERTIES ({settings}) AS {ROWS.format(0, 30000)}",
        f"INSERT INTO {name} {ROWS.format(29990, 30100)}",
        f"DELETE FROM {name} WHERE id % 11 = 2 OR id BETWEEN 100 AND 26000",
        f"ALTER TABLE {name} ADD PARTITION FIELD bucket(2, nested.a)",
        f"ALTER TABLE {name} ADD PARTITION FIELD hours(at)",
        f"ALTER TABLE {name} DROP PARTITION FIELD text",
        f"INSERT INTO {name} {ROWS.format(30100, 30200)}",
        f"DELETE FROM {name} WHERE id % 13 = 0",
        f"ALTER TABLE {name} RENAME COLUMN text TO label",
        f"ALTER TABLE {name} RENAME COLUMN items.element.n TO m",
        f"ALTER TABLE {name} DROP COLUMN day",
        f"ALTER TABLE {name} ADD COLUMNS (day string, tags.value.w int)",
        f"ALTER TABLE {name} ALTER COLUMN id TYPE bigint",
        f"ALTER TABLE {name} ALTER COLUMN price TYPE decimal(12, 1)",
        f"CALL ice.system.rewrite_manifests('db.{table}')",
    )
    assert list(folder.rglob("*-deletes.puffin" if version == 3 else "*-deletes.parquet"))
    assert_as_in_spark(writers, name, folder, tmp_path)


def test_a_partitions_value_stands_for_a_column_that_an_imported_file_lacks(writers, tmp_path):
    """Avro has other spellings for these names."""
    rows = f"SELECT *, text AS `sales-région` FROM ({ROWS})"
    partitions = "PARTITIONED BY (day, price, `sales-région`)"
    writers.sql(
        f"CREATE TABLE hive USING parquet {partitions} LOCATION '{tmp_path}/hive' AS {rows.format(0, 6)}",
        f"CREATE TABLE ice.db.imported {partitions} AS {rows.format(0, 5)}",
        f"CALL ice.system.add_files('db.imported', '`parquet`.`{tmp_path}/hive`')",
    )
    assert_as_in_spark(writers, "ice.db.imported", writers.warehouse / "db/imported", tmp_path)


def test_an_iceberg_table_that_began_in_version_1(writers, tmp_path):
    name, folder = "ice.db.old", writers.warehouse / "db/old"
    writers.sql(
        f"CREATE TABLE {name} PARTITIONED BY (text) TBLPROPERTIES ('format-version' = '1') AS {ROWS.format(0, 9)}",
        f"ALTER TABLE {name} DROP PARTITION FIELD text",
        f"INSERT INTO {name} {ROWS.format(9, 20)}",
        f"ALTER TABLE {name} CREATE BRANCH audit",
        f"DELETE FROM {name}.branch_audit WHERE id = 12",
        f"INSERT INTO {name}.branch_audit {ROWS.format(20, 25)}",
    )
    assert_as_in_spark(writers, name, folder, tmp_path)
    writers.sql(
        "CALL ice.system.fast_forward('db.old', 'main', 'audit')",
        f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = '3', 'write.delete.mode' = 'merge-on-read')",
        f"DELETE FROM {name} WHERE id % 4 = 1",
    )
    assert_as_in_spark(writers, name, folder, tmp_path)


def test_icebergs_defaults_fill_older_files(tmp_path):
    lake = IcebergLake(tmp_path)
    lake.append(pa.table({"id": [1]}))
    defaults = [("int", 7), ("double", 0.1), ("decimal(9, 2)", "1.50"), ("boolean", True), ("string", "x")]
    defaults += [("date", "2026-01-05"), ("timestamptz", "2026-01-05T10:00:00.123456+00:00"), ("binary", "00FF")]
    path = max(lake.folder.glob("metadata/*.json"))
    metadata = json.loads(path.read_text())
    for number, (kind, value) in enumerate(defaults, 2):
        field = {"id": number, "name": f"c{number}", "type": kind, "required": False, "initial-default": value}
        metadata["schemas"][0]["fields"].append(field)
    path.write_text(json.dumps(metadata))
    assert_same_rows(lake.source("files"), lake.read())


AT = pa.array([START_MILLIS], pa.timestamp("ms", "UTC")).cast(pa.timestamp("us", "UTC"))
PLACE = {"partition": 3, "offset": 7, "timestamp": AT[0].as_py()}
HEADERS = pa.array([[("h", b"1")]], pa.map_(pa.string(), pa.binary()))
FIELDS = {"id": [1], "value": ["a field"], "timestamp": [5]}
MESSAGE = {"id": 1, "value": "a field", "timestamp": 5}


def tableflow(prefix, dash):
    own = {"topic": ["t"], "partition": [3], "offset": [7], "timestamp": AT, "headers": HEADERS}
    own |= {f"raw{dash}key": [b"k"], f"raw{dash}value": [b"{}"], f"leader{dash}epoch": [0]}
    return {"key": [b"k"], **FIELDS} | {prefix + name: column for name, column in own.items()}


REDPANDA = [PLACE | {"key": b"k", "headers": [{"key": b"h", "value": b"1"}]}]
WRITERS = {
    "connect": ({"_kafka_metadata": [PLACE | {"timestamp": START_MILLIS}], **FIELDS}, MESSAGE, False),
    "tableflow": (tableflow("$$", "-"), MESSAGE, True),
    "tableflow, portable": (tableflow("cflt_metadata_", "_"), MESSAGE, True),
    "redpanda": ({"redpanda": REDPANDA, **FIELDS}, MESSAGE, True),
    "redpanda, bytes": ({"redpanda": REDPANDA, "value": [b"bytes"]}, "bytes", True),
    "automq": (
        {"_kafka_metadata": [PLACE], "_kafka_key": ["k"], "_kafka_header": HEADERS, "_kafka_value": [{"id": 1}]},
        {"id": 1},
        True,
    ),
    "bufstream": (
        {"kafka": [{"partition": 3, "offset": 7, "event_timestamp": AT[0].as_py()}], **FIELDS},
        MESSAGE,
        False,
    ),
    "warpstream": ({"warpstream": [PLACE], **FIELDS}, MESSAGE, False),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_columns_of_known_writers(project, writer):
    columns, value, has_more = WRITERS[writer]
    lake, rows = IcebergLake(project.folder), pa.table(columns)
    lake.create(rows.schema)
    if time_column := {"tableflow": "$$timestamp", "redpanda": "redpanda.timestamp"}.get(writer):
        with lake.changing() as table, table.update_spec() as spec:
            spec.add_field(time_column, HourTransform())
    lake.append(rows)
    [row] = project.run(lake.source()).expect(0).rows()
    assert (row["partition"], row["offset"], row["value"]) == (3, 7, value)
    assert row["timestamp"].startswith("2026-01-01T00:00:00")
    assert (row["key"], bool(row.get("headers"))) == (("k", True) if has_more else (None, False))


def test_a_job_that_knows_a_columns_former_name_gets_its_values(project):
    lake = IcebergLake(project.folder)
    lake.append(rows_of(range(2)))
    with lake.changing() as table:
        table.update_schema().rename_column("user", "customer").commit()
    outcome = project.run(lake.source(), value={"fields": {"o": "int64", "user": "string"}})
    assert outcome.values() == [{"o": 0, "user": "u0"}, {"o": 1, "user": "u1"}]


@pytest.mark.parametrize("renamed", ["key", "timestamp", "value", "value.a", "offset"])
def test_a_job_that_moves_past_a_rename_gives_the_same_records(project, renamed):
    lake = IcebergLake(project.folder)
    for start in (0, 10):
        columns = {"partition": [0] * 10, "offset": range(start, start + 10), "timestamp": [AT[0].as_py()] * 10}
        lake.append(pa.table(columns | {"key": [b"k"] * 10, "value": [{"a": 1, "b": 2}] * 10}))
    whole = project.run(lake.source()).expect(0).stdout
    with project.running(lake.source(), checkpoint={"url": "state"}, rate="1B/s") as process:
        assert len(project.stop_after_its_first_values(process)) < 20
    with lake.changing() as table:
        table.update_schema().rename_column(renamed, "other").commit()
    lake.append(lake.read().slice(0, 0))
    lake.expire()
    rest = project.run(lake.source(), checkpoint={"url": "state"}).expect(0).stdout
    assert project.path("printed").read_text() + rest == whole
