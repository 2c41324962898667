"""Tables that deltalake and pyiceberg write, behind one interface."""

import contextlib
import json
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from shop import START_MILLIS

import hybrid_source


def rows_of(offsets, partitions=(0,), topic=None):
    """As Iceberg's Connect sink writes the shop's orders."""
    places = [(partition, offset) for offset in offsets for partition in partitions]
    columns = {
        "p": [partition for partition, _ in places],
        "o": [offset for _, offset in places],
        "user": [f"u{offset % 7}" for _, offset in places],
        "_kafka_metadata_partition": pa.array([partition for partition, _ in places], pa.int32()),
        "_kafka_metadata_offset": [offset for _, offset in places],
        "_kafka_metadata_timestamp": [START_MILLIS + offset for _, offset in places],
    }
    return pa.table(columns | ({"_kafka_metadata_topic": [topic] * len(places)} if topic else {}))


def heavy(rows):
    """With a kilobyte more in each, so that a job cannot read them all ahead."""
    return rows.append_column("filler", pa.repeat("x" * 1000, len(rows)))


def read_around(source, interruption):
    """The places of an archive's orders, of which it has given one batch when it is interrupted."""
    with hybrid_source.read({"source": [source]}) as reader:
        batches = iter(reader)
        places = [next(batches).select(["partition", "offset"])]
        interruption()
        places += [batch.select(["partition", "offset"]) for batch in batches]
    return sorted((row["partition"], row["offset"]) for batch in places for row in batch.to_pylist())


class Lake:
    def source(self, kind="archive", **settings):
        return {"type": kind, "url": str(self.folder), **settings}

    def data_files(self):
        return sorted(path for path in self.folder.rglob("*.parquet") if "_delta_log" not in path.parts)

    def vacuum(self):
        """Removes the files that the newest snapshot does without."""
        for path in set(self.data_files()) - set(self.live_files()):
            path.unlink()


class DeltaLake(Lake):
    def __init__(self, folder):
        self.folder = folder / "delta"

    def table(self):
        return deltalake.DeltaTable(self.folder)

    def append(self, rows, **options):
        deltalake.write_deltalake(self.folder, rows, mode="append", **options)

    def delete(self, condition):
        self.table().delete(condition)

    def update(self):
        self.table().update({"user": "'changed'"}, predicate="o = 1")

    def compact(self):
        """Leaves the rows in the order of their users."""
        self.table().optimize.z_order(["user"])

    def expire(self):
        self.table().create_checkpoint()
        for commit in (self.folder / "_delta_log").glob("*.json"):
            if int(commit.stem) < self.version():
                commit.unlink()

    def version(self):
        return self.table().version()

    def live_files(self):
        return [Path(path) for path in self.table().file_uris()]

    def read(self):
        return pa.table(self.table().scan())


class IcebergLake(Lake):
    """Its folder has a version hint, which pyiceberg itself would not write."""

    def __init__(self, folder):
        self.folder = folder / "iceberg"
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        self.catalog.create_namespace_if_not_exists("db")

    def table(self):
        return self.catalog.load_table("db.orders")

    def create(self, schema, **options):
        self.catalog.create_table_if_not_exists("db.orders", schema, location=f"file://{self.folder}", **options)

    @contextlib.contextmanager
    def changing(self):
        table = self.table()
        yield table
        (self.folder / "metadata/version-hint.text").write_text(table.metadata_location.rsplit("/", 1)[1])

    def append(self, rows):
        self.create(rows.schema)
        with self.changing() as table:
            table.append(rows)

    def delete(self, condition):
        with self.changing() as table:
            table.delete(condition)

    def update(self):
        changed = self.read().filter(pa.compute.field("o") == 1).set_column(2, "user", pa.array(["changed"]))
        with self.changing() as table:
            table.overwrite(changed, overwrite_filter="o = 1")

    def compact(self):
        """pyiceberg cannot compact, so the rows are deleted, and then appended in the order of their users."""
        rows = self.read().sort_by("user")
        self.delete("true")
        self.append(rows)

    def expire(self):
        with self.changing() as table:
            old = [own.snapshot_id for own in table.snapshots() if own.snapshot_id != self.version()]
            table.maintenance.expire_snapshots().by_ids(old).commit()

    def version(self):
        return self.table().current_snapshot().snapshot_id

    def live_files(self):
        return [Path(task.file.file_path.removeprefix("file://")) for task in self.table().scan().plan_files()]

    def read(self):
        return self.table().scan().to_arrow()


def plain(value):
    """Times lose their zone, which is UTC or none, and UUIDs become text."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.replace(tzinfo=None) if getattr(value, "tzinfo", None) else value


def in_any_order(rows):
    return sorted(json.dumps(plain(row), default=str, sort_keys=True) for row in rows)


def assert_same_rows(source, theirs):
    """`theirs` is what a peer reads, or a folder to which it has exported that."""
    theirs = theirs if isinstance(theirs, pa.Table) else pq.read_table(theirs)
    with hybrid_source.read({"source": [source]}) as reader:
        ours = [value for batch in reader for value in batch["value"].to_pylist()]
    assert theirs.num_rows > 0
    assert in_any_order(ours) == in_any_order(theirs.to_pylist())
