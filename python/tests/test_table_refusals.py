"""Tables that are no log, have what we do not support, or are damaged."""

import json

import pyarrow as pa
import pytest
from lakes import DeltaLake, IcebergLake, rows_of
from project import files
from shop import found, orders


@pytest.fixture(params=[DeltaLake, IcebergLake])
def lake(request, tmp_path):
    lake = request.param(tmp_path)
    lake.append(rows_of(range(5)))
    lake.append(rows_of(range(5, 10)))
    return lake


def test_an_update_is_refused_with_ways_on_that_work(lake, project):
    before = lake.version()
    lake.update()
    lake.append(rows_of(range(10, 12)))
    for kind in ("archive", "files"):
        refused = project.run(lake.source(kind)).expect(2, "updated in place", f"version = {before}", "accept_updates")
        assert not refused.stdout
    assert found(project.run(lake.source(version=before)).values()) == orders(10)
    assert project.run(lake.source(accept_updates=True)).values()[1]["user"] == "changed"
    assert "exact" not in project.run(lake.source(accept_updates=True), verb="check").expect(0).stdout


UPDATES = {
    "update": "UPDATE {} SET note = 'b' WHERE id = 1",
    "merge": "MERGE INTO {} t USING (SELECT id FROM range(8, 12)) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = 'b'",
    "overwrite": "INSERT OVERWRITE {} SELECT id, 'b' FROM range(12)",
    "shorter overwrite": "INSERT OVERWRITE {} SELECT id, 'b' FROM range(9)",
    "replace": "REPLACE TABLE {} {} AS SELECT id, 'b' AS note FROM range(9)",
    "merge anew": """MERGE INTO {} t USING (SELECT id FROM range(1, 4)) s ON t.id = s.id AND s.id > 1
        WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id, note) VALUES (2, 'b')""",
}


@pytest.mark.parametrize(
    "settings",
    [
        "USING delta TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')",
        "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')",
        "TBLPROPERTIES ('write.update.mode' = 'merge-on-read', 'write.merge.mode' = 'merge-on-read')",
    ],
)
@pytest.mark.parametrize("update", UPDATES)
def test_sparks_updates_are_refused_and_its_deletes_are_not(writers, project, settings, update):
    folder = writers.warehouse / "db" / project.folder.name
    name = f"delta.`{folder}`" if "delta" in settings else f"ice.db.{folder.name}"
    writers.sql(f"CREATE TABLE {name} {settings} AS SELECT id, 'a' AS note FROM range(0, 10, 1, 1)")
    if update == "update":
        writers.sql(f"DELETE FROM {name} WHERE id = 5", f"INSERT INTO {name} VALUES (20, 'a')")
    assert {value["note"] for value in project.run(files(folder)).values()} == {"a"}
    writers.sql(UPDATES[update].format(name, settings))
    project.run(files(folder)).expect(2, "updated in place")


def test_equality_deletes_are_refused_under_any_setting(writers, project):
    writers.sql("CREATE TABLE ice.db.upserted AS SELECT id FROM range(3)")
    project.write_parquet("deletes.parquet", {"id": [1]})
    writers.ask(equality_deletes=["ice.db.upserted", str(project.path("deletes.parquet"))])
    project.run(files(writers.warehouse / "db/upserted", accept_updates=True)).expect(2, "equality deletes")


def test_a_folder_with_both_formats_must_say_which_counts(project):
    delta, iceberg = DeltaLake(project.folder), IcebergLake(project.folder)
    iceberg.folder = delta.folder
    delta.append(rows_of(range(3)))
    iceberg.append(rows_of(range(6)))
    project.run(delta.source()).expect(2, "both a Delta and an Iceberg table")
    for log, end in [("_delta_log", 3), ("metadata/", 6)]:
        assert found(project.run(delta.source(url=f"delta/{log}")).values()) == orders(end)


def test_two_columns_that_could_be_the_offset(project):
    lake = DeltaLake(project.folder)
    lake.append(rows_of([7]).append_column("partition", pa.array([1])).append_column("offset", pa.array([2])))
    project.run(lake.source()).expect(2, "could be the record's offset")
    for column, place in [("offset", (1, 2)), ("_kafka_metadata_offset", (0, 7))]:
        [row] = project.run(lake.source(columns={"offset": column})).expect(0).rows()
        assert (row["partition"], row["offset"]) == place


def test_sparks_other_formats_and_types_are_refused_by_name(writers, project):
    writers.sql(
        "CREATE TABLE ice.db.orc TBLPROPERTIES ('write.format.default' = 'orc') AS SELECT 1 AS id",
        "CREATE TABLE ice.db.variant TBLPROPERTIES ('format-version' = '3') AS SELECT parse_json('1') AS any",
        f"CREATE TABLE delta.`{project.folder}/variant` USING delta AS SELECT parse_json('1') AS any",
    )
    project.run(files(writers.warehouse / "db/orc")).expect(2, "ORC")
    for folder in (writers.warehouse / "db/variant", "variant"):
        project.run(files(folder)).expect(2, "`any`", "variant")


@pytest.mark.parametrize("feature", ["timeMachine", "catalogManaged"])
def test_a_delta_feature_is_refused_by_name(project, feature):
    lake = DeltaLake(project.folder)
    lake.append(rows_of(range(5)))
    features = {"readerFeatures": [feature], "writerFeatures": [feature, "inCommitTimestamp"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    metadata = next(line for line in next(lake.folder.rglob("*0.json")).open() if "metaData" in line)
    metadata = metadata.replace('"configuration":{}', '"configuration":{"delta.enableInCommitTimestamps":"true"}')
    project.write(f"delta/_delta_log/{1:020}.json", metadata.strip() + "\n" + json.dumps(protocol))
    project.run(lake.source()).expect(2, feature)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [('"format-version":2', '"format-version":9', "version 9"), ('"string"', '"geometry(srid:4326)"', "geometry")],
)
def test_an_iceberg_feature_is_refused_by_name(project, old, new, named):
    lake = IcebergLake(project.folder)
    lake.append(rows_of(range(5)))
    metadata = max(lake.folder.glob("metadata/*.json"))
    metadata.write_text(metadata.read_text().replace(old, new))
    project.run(lake.source()).expect(2, named)


def test_an_iceberg_folder_needs_a_hint_that_is_current(project):
    lake = IcebergLake(project.folder)
    lake.append(rows_of(range(5)))
    lake.table().append(rows_of(range(5, 10)))
    project.run(lake.source()).expect(2, "cannot be known", "later files")
    (lake.folder / "metadata/version-hint.text").unlink()
    newest = lake.table().metadata_location
    project.run(lake.source()).expect(2, "cannot be known", newest.removeprefix("file://"))
    assert found(project.run(lake.source(url=newest)).values()) == orders(10)


def test_settings_that_do_not_apply(lake, project):
    project.run(lake.source("files", watch="1s")).expect(2, "cannot be watched")
    project.run(lake.source(layout="confluent")).expect(2, "can only be")
    project.run(files(f"{lake.folder}/**/*.parquet")).expect(2, "the table's own folder")
    project.run(lake.source(format="csv")).expect(2, "no other `format`")
    project.run(lake.source(start={"orders": {0: 2}})).expect(2, "`orders`", "rows that name no topic")
    assert found(project.run(lake.source(stop={"": {0: 2}})).values()) == orders(2)
    project.run(lake.source(version=-1)).expect(1, "version -1")
    project.run(lake.source(version=99)).expect(1, "version 99", f"version {lake.version()}")
    project.run(lake.source(version="2001-01-01")).expect(1, "2001-01-01")
    project.write_parquet("plain/a.parquet", pa.table({"id": [1]}))
    project.run(files("plain", version=1)).expect(2, "has no `version`")


def test_no_damage_gives_a_wrong_result(lake, project):
    """A Delta log that has lost its last commit is an earlier table, so that one is only cut short."""
    for path in [path for path in lake.folder.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        for damaged in (None, b"", whole[: len(whole) // 2], whole[:-20]):
            if damaged is None and path.name == f"{1:020}.json":
                continue
            path.unlink() if damaged is None else path.write_bytes(damaged)
            outcome = project.run(lake.source("files"))
            assert outcome.code in (1, 2) or found(outcome.values()) == orders(10), (path, damaged)
            path.write_bytes(whole)
