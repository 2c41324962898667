"""`run(transform=...)` changes records, and keeps the sink's promise."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from project import archive, files
from shop import Shop, found, order, orders, until

import hybrid_source

JSON = {"format": "json"}


def with_column(batch, name, column):
    return batch.set_column(batch.schema.get_field_index(name), name, column)


def hide_users(batch):
    """Values are bytes, and become strings."""
    values = [json.dumps({**json.loads(value), "user": "hidden"}) for value in batch["value"].to_pylist()]
    return with_column(batch, "value", pa.array(values))


def to_files(shop, **settings):
    return shop.job(sink=files(shop.folder / "out", **settings), checkpoint={"url": shop.folder / "state"}, value=JSON)


def written(project):
    return project.run(files("out"), value=JSON).values()


MIGRATION = """
import json, sys
import hybrid_source, pyarrow as pa

def hide_users(batch):
    print(flush=True)
    values = [json.dumps({**json.loads(value), "user": "hidden"}) for value in batch["value"].to_pylist()]
    return batch.set_column(5, "value", pa.array(values))

hybrid_source.run(sys.argv[1], transform=hide_users)
"""


def await_checkpoints(folder, count):
    def newest():
        return max(int(path.stem) for path in folder.glob("*.checkpoint"))

    goal = newest() + count
    until(lambda: newest() >= goal)


def test_a_migration_that_rewrites_a_field_is_killed_50_times_and_writes_each_record_once(brokers, shop):
    target, chance = Shop(brokers, shop.folder), random.Random(1)
    shop.produce(1500)
    shop.archive(0, 1000, rows=10)
    shop.expire(600)
    checkpoint = {"url": shop.folder / "state", "interval": "50ms"}
    job = shop.job(stop="never", sink=target.sink(), checkpoint=checkpoint, rate="200 records/s")
    command = [sys.executable, "-c", MIGRATION, shop.job_file(job)]
    for round in range(50):
        shop.produce(3)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline(), "it ended before its first batch"
            if round % 2:
                # A second checkpoint begins only after the first one's commit.
                await_checkpoints(shop.folder / "state", 2)
            time.sleep(chance.uniform(0, 0.2))
            process.kill()
    assert 0 < len(target.messages()) <= sum(shop.ends)

    assert hybrid_source.run(shop.job(sink=target.sink(), checkpoint=checkpoint), transform=hide_users).finished
    until(lambda: len(target.messages()) >= sum(shop.ends))
    for partition, end in enumerate(shop.ends):
        own = [json.loads(message.value()) for message in target.messages() if message.partition() == partition]
        assert own == [{"p": partition, "o": offset, "user": "hidden"} for offset in range(end)]


@pytest.mark.parametrize("settings", [{}, {"format": "jsonl"}, {"flatten": True}, {"values_only": True}])
def test_fields_are_dropped_added_and_retyped_on_the_way_to_files(shop, project, settings):
    def change(batch):
        p, o, _ = batch["value"].flatten()
        threads.add(threading.current_thread())
        value = pa.StructArray.from_arrays([p, o.cast(pa.int16()), pc.multiply(o, 0.5)], ["p", "o", "half"])
        return with_column(batch, "value", value).filter(pc.not_equal(o, 7))

    shop.history()
    threads = set()
    assert hybrid_source.run(to_files(shop, **settings), transform=change).records == 598
    expected = [{"p": p, "o": o, "half": o / 2} for p, o in orders(300, 300) if o != 7]
    assert sorted(written(project), key=lambda value: (value["p"], value["o"])) == expected
    assert threads == {threading.current_thread()}


def test_a_filtered_archive_does_not_vouch_for_what_was_dropped(shop, project):
    shop.history()
    hybrid_source.run(to_files(shop), transform=lambda batch: batch.filter(pc.not_equal(batch["offset"], 7)))
    project.run(archive(url="out")).expect(3, "would lose offsets")


def test_types_that_are_guessed_for_each_batch_give_the_same_values(shop):
    def guessed(batch):
        rows = batch.to_pylist()
        for row in rows:
            offset = row["offset"]
            row["value"] = {"o": offset, "note": f"n{offset}" if 50 <= offset < 100 else None}
        return pa.Table.from_pylist(rows)

    shop.history()
    hybrid_source.run(to_files(shop), transform=guessed)
    query = f"SELECT value.o, value.note::TEXT FROM read_parquet('{shop.folder}/out/*.parquet', union_by_name = true)"
    expected = [(o, f"n{o}" if 50 <= o < 100 else None) for o in range(300) for _ in range(2)]
    assert sorted(duckdb.sql(query).fetchall()) == expected


@pytest.mark.parametrize("settings", [{}, {"flatten": True}])
def test_batches_of_no_rows_or_only_tombstones_need_no_types(shop, project, settings):
    def change(batch):
        rows = [row for row in batch.to_pylist() if not 50 <= row["offset"] < 100]
        return pa.Table.from_pylist([{**row, "value": None} if 100 <= row["offset"] < 150 else row for row in rows])

    shop.history()
    assert hybrid_source.run(to_files(shop, **settings), transform=change).records == 500
    kept = [value for value in written(project) if value is not None and value["o"] is not None]
    assert found(kept) == [(p, o) for p, o in orders(300, 300) if not 50 <= o < 150]


def test_keys_times_headers_and_tombstones_can_be_changed(topic, target):
    def change(batch):
        header = pa.array([[{"key": "via", "value": b"me"}]] * len(batch))
        value = pc.if_else(pc.equal(batch["offset"], 1), None, batch["value"])
        for name, column in [("key", batch["offset"].cast("string")), ("headers", header), ("value", value)]:
            batch = with_column(batch, name, column)
        return with_column(batch, "timestamp", pa.array([now] * len(batch), pa.timestamp("s"))).slice(1)

    now = int(time.time())
    topic.produce(3)
    hybrid_source.run({"source": [topic.live()], "sink": target.sink()}, transform=change)
    given = [(own.key(), own.value(), own.headers(), own.timestamp()[1]) for own in until(target.messages)]
    assert given == [(b"1", None, [("via", b"me")], now * 1000), (b"2", order(0, 2), [("via", b"me")], now * 1000)]


def refuse_one(batch):
    if (1, 130) in zip(batch["partition"].to_pylist(), batch["offset"].to_pylist()):
        raise ValueError("not this one")
    return batch


def test_a_failure_names_its_record_and_the_mended_job_goes_on(shop, project):
    shop.history()
    with pytest.raises(hybrid_source.DataError, match=f"{shop.topic}/1 at offset 130: ValueError: not this") as caught:
        hybrid_source.run(to_files(shop), transform=refuse_one)
    assert isinstance(caught.value.__cause__, ValueError)
    assert not list((shop.folder / "out").glob("part-*"))
    hybrid_source.run(to_files(shop), transform=lambda batch: batch)
    assert found(written(project)) == orders(300, 300)


WRONG = {
    "gave a NoneType": lambda batch: None,
    "gave a list": lambda batch: batch.to_pylist(),
    "`key` is missing": lambda batch: batch.drop_columns(["key"]),
    "no column `extra`": lambda batch: batch.append_column("extra", batch["offset"]),
    "two columns of one name": lambda batch: batch.append_column("offset", batch["offset"]),
    "`value` is Int64": lambda batch: with_column(batch, "value", batch["offset"]),
    "`offset` is Float64": lambda batch: with_column(batch, "offset", batch["offset"].cast("float64")),
    "`partition` is Int64": lambda batch: with_column(batch, "partition", pa.array([2**40] * len(batch))),
    "`offset` has -1": lambda batch: with_column(batch, "offset", pa.array([-1] * len(batch))),
    "`partition` has -1": lambda batch: with_column(batch, "partition", pa.array([-1] * len(batch))),
    "two fields named `a`": lambda batch: with_column(
        batch, "value", pa.StructArray.from_arrays([batch["offset"]] * 2, ["a", "a"])
    ),
    "a header with no key": lambda batch: with_column(batch, "headers", pa.array([[None]] * len(batch))),
    "finer than milliseconds": lambda batch: with_column(
        batch, "timestamp", pa.array([1] * len(batch), pa.timestamp("us"))
    ),
    "`headers` is List": lambda batch: with_column(batch, "headers", pa.array([[{"name": "a"}]] * len(batch))),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_shape_is_refused_with_its_place(shop, message):
    shop.history()
    with pytest.raises(hybrid_source.DataError, match=f"the transform failed on .* at offset 0: .*{message}"):
        hybrid_source.run(to_files(shop), transform=WRONG[message])
    assert not list((shop.folder / "out").glob("part-*"))


def test_a_kafka_sink_takes_decoded_values_only_once_they_are_encoded(topic, target):
    def encode(batch):
        return with_column(batch, "value", pa.array(map(json.dumps, batch["value"].to_pylist())))

    topic.produce(3)
    job = {"source": [topic.live()], "sink": target.sink(), "value": JSON}
    with pytest.raises(hybrid_source.ConfigError, match="the transform gives decoded values"):
        hybrid_source.run(job, transform=lambda batch: batch)
    hybrid_source.run(job, transform=encode)
    assert found(message.value() for message in until(target.messages)) == orders(3)


def test_standard_output_gets_changed_records_and_loses_none_at_a_failure(shop, capfd):
    shop.history()
    job = shop.job(checkpoint={"url": shop.folder / "state"})
    with pytest.raises(hybrid_source.DataError, match="offset 130"):
        hybrid_source.run(job, transform=lambda batch: hide_users(refuse_one(batch)))
    hybrid_source.run(job, transform=hide_users)
    values = [json.loads(json.loads(line)["value"]) for line in capfd.readouterr().out.splitlines()]
    assert set(found(values)) == set(orders(300, 300)) and {value["user"] for value in values} == {"hidden"}


def test_ctrl_c_inside_a_transform_commits_that_batch_too(shop, project):
    def interrupted(batch):
        calls.append(len(batch))
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(5)
        return batch

    shop.history()
    calls = []
    with pytest.raises(KeyboardInterrupt):
        hybrid_source.run(to_files(shop), transform=interrupted)
    assert len(written(project)) == sum(calls) - calls[2]
    hybrid_source.run(to_files(shop), transform=lambda batch: batch)
    assert found(written(project)) == orders(300, 300)
