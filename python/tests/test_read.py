import logging
import pickle
import random
import subprocess
import sys
import threading
from datetime import datetime, timedelta, timezone

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from shop import START_MILLIS, command, command_error, found, found_in, orders, until

import hybrid_source


@pytest.mark.parametrize("layout", ["columns", "confluent"])
def test_a_file_and_a_dict_give_each_record_once(shop, layout):
    shop.history(layout)
    for job in shop.job(layout), shop.job_file(shop.job(layout)):
        reader = hybrid_source.read(job)
        batches = list(reader)
        assert found_in(batches) == orders(300, 300)
        assert reader.finished and list(reader) == []
        for batch in batches:
            batch.validate(full=True)
            assert batch.schema == reader.schema


def test_batches_are_not_copied_and_outlive_the_reader(shop):
    shop.history()
    before = pa.total_allocated_bytes()
    with hybrid_source.read(shop.job(value={"format": "json"})) as reader:
        batches = list(reader)
    assert pa.total_allocated_bytes() - before < sum(batch.nbytes for batch in batches) / 2
    offsets = pl.from_arrow(batches[0])["offset"].to_arrow()
    assert offsets.buffers()[1].address == batches[0]["offset"].buffers()[1].address
    assert found_in(batches) == orders(300, 300)


def test_pyarrow_polars_and_duckdb_take_the_reader(shop):
    shop.history()
    job = shop.job(value={"format": "json"})
    assert found(pa.table(hybrid_source.read(job))["value"].to_pylist()) == orders(300, 300)
    assert found(pl.DataFrame(hybrid_source.read(job))["value"]) == orders(300, 300)
    records = hybrid_source.read(job)
    assert duckdb.sql("SELECT value.p, value.o FROM records ORDER BY ALL").fetchall() == orders(300, 300)
    with pytest.raises(hybrid_source.ConfigError, match="read to its end"):
        pa.table(records)


def test_only_a_checkpoint_moves_the_start(shop):
    shop.history()
    job = shop.job(checkpoint={"url": shop.folder / "state", "interval": timedelta(milliseconds=1)})
    assert found_in(hybrid_source.read(job)) == orders(300, 300)
    kept = []
    while True:
        with hybrid_source.read(job) as reader:
            if (batch := reader.poll()) is None:
                break
            kept.append(batch)
            reader.checkpoint()
            reader.poll()
    assert len(kept) > 4
    assert found_in(kept) == orders(300, 300)


def test_a_checkpoint_follows_each_flush_that_returns(shop):
    shop.history()
    job = shop.job(checkpoint={"url": shop.folder / "state", "interval": "1h"})
    durable, held = [], []

    def fail():
        if held:
            raise OSError("the disk is full")

    reader = hybrid_source.read(job, flush=fail)
    for _ in range(2):
        with pytest.raises(OSError, match="disk is full"):
            held.extend(reader)
    held.clear()
    held.extend(hybrid_source.read(job, flush=lambda: (durable.extend(held), held.clear())))
    assert found_in(durable) == orders(300, 300)
    assert list(hybrid_source.read(job)) == []


def test_a_snapshot_resumes_with_no_store(shop):
    shop.history()
    kept, snapshot = [], None
    while (batch := (reader := hybrid_source.read(shop.job(), restore=snapshot)).poll()) is not None:
        kept, snapshot = [*kept, batch], reader.snapshot()
    assert found_in(kept) == orders(300, 300)
    with pytest.raises(hybrid_source.CheckpointError, match=r"(?s)`restore`.*checksum.*whole and unchanged"):
        hybrid_source.read(shop.job(), restore=snapshot[:-1])
    with pytest.raises(hybrid_source.ConfigError, match=r"needs a job with a \[checkpoint\]"):
        reader.checkpoint()


def test_the_command_resumes_from_a_script_and_fences_it(shop):
    shop.history()
    job = shop.job_file(shop.job(checkpoint={"url": "state"}))
    reader = hybrid_source.read(job)
    first = next(reader)
    reader.checkpoint()
    assert len(command("run", job).stdout.splitlines()) == 600 - len(first)
    with pytest.raises(hybrid_source.FencedError):
        reader.checkpoint()


def test_reading_leaves_a_sinks_checkpoint_alone(shop):
    shop.history()
    job = shop.job_file(shop.job(sink={"type": "files", "url": "out"}, checkpoint={"url": "state"}))
    assert found_in(hybrid_source.read(job)) == orders(300, 300)
    assert not (shop.folder / "state").exists()
    assert hybrid_source.run(job).records == 600
    assert found_in(hybrid_source.read(job)) == orders(300, 300)


def test_a_gap_has_its_ranges_and_the_commands_text(shop):
    shop.history()
    shop.expire(210, [1])
    reader = hybrid_source.read(shop.job())
    with pytest.raises(hybrid_source.GapError) as caught:
        list(reader)
    gap = pickle.loads(pickle.dumps(caught.value))
    assert gap.gaps == [hybrid_source.Gap(shop.topic, 1, 200, 209)]
    assert str(gap) == command_error("run", shop.job_file())
    assert str(gap).endswith(gap.help)
    with pytest.raises(hybrid_source.GapError):
        next(reader)
    accepted = hybrid_source.read(shop.job(handoff={"accept": [str(each) for each in gap.gaps]}))
    assert set(orders(300, 300)) - set(found_in(accepted)) == {(1, offset) for offset in range(200, 210)}


def test_a_bad_record_is_named_or_skipped_with_a_warning(tmp_path, caplog):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{"id": "x"}\n{"id": 3}\n')
    job = {"source": [{"type": "files", "url": tmp_path}], "value": {"fields": {"id": "int64"}}}
    with pytest.raises(hybrid_source.DataError, match="a.jsonl, line 2"):
        list(hybrid_source.read(job))
    job["value"]["on_error"] = "skip"
    with caplog.at_level(logging.WARNING, "hybrid_source"):
        reader = hybrid_source.read(job)
        assert pa.table(reader)["value"].to_pylist() == [{"id": 1}, {"id": 3}]
    assert reader.skipped == 1
    assert "a.jsonl, line 2" in caplog.text and "skipped 1 bad" in caplog.text
    assert all(str(tmp_path) in record.job for record in caplog.records)


def test_other_threads_run_while_it_waits(shop):
    reader = hybrid_source.read({"source": shop.job(stop="never")["source"][1:], "event_time": {"delay": "0s"}})
    assert reader.poll(0.2) is None and not reader.finished
    producer = threading.Timer(0.2, shop.produce, [3])
    producer.start()
    batches = [reader.poll(60)]
    while sum(map(len, batches)) < 6:
        batches.append(reader.poll(60))
    producer.join()
    assert found_in(batches) == orders(3, 3)
    assert reader.poll(0.5) is None
    assert START_MILLIS <= round(reader.watermark.timestamp() * 1000) <= START_MILLIS + 2


def test_a_switch_function_starts_kafka_from_the_finished_files(shop):
    shop.produce(30)
    for partition, end in enumerate([10, 20]):
        rows = "".join(f'{{"p": {partition}, "o": {offset}}}\n' for offset in range(end))
        (shop.lake / f"{partition}.jsonl").write_text(rows)
    job, threads = shop.job(), []
    job["source"][0] = {"type": "files", "url": shop.lake}

    def by_count(splits):
        threads.append(threading.current_thread())
        return {shop.topic: {int(split.path[0]): split.rows for split in splits}}

    assert found_in(hybrid_source.read(job, switch=by_count)) == orders(30, 30)
    assert threads == [threading.current_thread()]
    with pytest.raises(ZeroDivisionError):
        list(hybrid_source.read(job, switch=lambda splits: 1 / 0))
    for wrong in None, 7, {shop.topic: 5}, {shop.topic: {0: 1.5}}, {shop.topic: {0: -1}}, {"other": {0: 1}}:
        with pytest.raises(hybrid_source.ConfigError):
            list(hybrid_source.read(job, switch=lambda splits, wrong=wrong: wrong))


@pytest.mark.parametrize("kind", ["files", "archive"])
def test_a_switch_function_sees_offsets_and_cannot_start_in_a_gap(shop, kind):
    shop.history()
    job = shop.job()
    job["source"][0] = {"type": kind, "url": shop.lake}

    def after(splits):
        ranges = sorted((offsets for split in splits for offsets in split.offsets), key=lambda offsets: offsets.last)
        return {shop.topic: {offsets.partition: offsets.last + 1 for offsets in ranges}}

    assert found_in(hybrid_source.read(job, switch=after)) == orders(300, 300)
    with pytest.raises(hybrid_source.GapError) as caught:
        list(hybrid_source.read(job, switch=lambda splits: {shop.topic: {0: 200}}))
    assert caught.value.gaps == [hybrid_source.Gap(shop.topic, 1, 0, 119)]
    for wrong in {"other": {0: 200}}, {shop.topic: {0: -1}}, {shop.topic: {0: 999}}:
        with pytest.raises(hybrid_source.Error, match="the switch function"):
            list(hybrid_source.read(job, switch=lambda splits, wrong=wrong: wrong))


def test_a_switch_function_can_give_a_time(shop):
    shop.history()
    job = shop.job()
    job["source"][0] = {"type": "files", "url": shop.lake}
    reader = hybrid_source.read(job, switch=lambda splits: max(s.newest for s in splits) + timedelta(microseconds=1))
    assert found_in(reader) == orders(300, 300)
    job["source"][1]["start"] = datetime.now(timezone.utc)
    with pytest.raises(hybrid_source.ConfigError, match="so does the job"):
        hybrid_source.read(job, switch=lambda splits: {})


def test_an_interrupt_anywhere_in_the_reader_loses_nothing(shop):
    shop.archive(0, 200, rows=2)
    job = {"source": shop.job()["source"][:1], "checkpoint": {"url": shop.folder / "state", "interval": "5ms"}}
    durable, held, refusals = [], [], 0
    reader = hybrid_source.read(job, flush=lambda: (durable.extend(held), held.clear()))

    def interrupt(frame, event, _):
        """Python handles signals at these events."""
        if event in ("call", "c_return") and "hybrid_source" in frame.f_code.co_filename and chance.random() < 0.1:
            raise KeyboardInterrupt

    chance = random.Random(1)
    while not reader.finished:
        sys.setprofile(interrupt)
        try:
            held.extend(filter(None, [next(reader, None) if chance.random() < 0.5 else reader.poll()]))
        except KeyboardInterrupt:
            try:
                reader.snapshot()
            except hybrid_source.ConfigError:
                refusals += 1
        finally:
            sys.setprofile(None)
    assert refusals > 0
    assert found_in(durable) == orders(200, 200)


def test_stop_iteration_from_a_switch_function_is_no_end(shop):
    shop.history()
    for consume in list, pa.table:
        with pytest.raises((RuntimeError, pa.ArrowException), match="StopIteration"):
            consume(hybrid_source.read(shop.job(), switch=lambda splits: next(iter([]))))


def test_a_second_query_is_not_given_what_the_first_left(shop):
    shop.history()
    reader = hybrid_source.read(shop.job())
    first, second = pa.RecordBatchReader.from_stream(reader), pa.RecordBatchReader.from_stream(reader)
    assert len(first.read_next_batch()) > 0
    with pytest.raises(pa.ArrowException, match="an earlier query"):
        second.read_all()


def test_a_switch_function_is_not_given_a_guessed_offset(shop):
    shop.history("confluent")
    job = shop.job("confluent")
    job["source"][0]["sparse"] = True
    with pytest.raises(hybrid_source.HandoffError, match="no count shows its last offset"):
        list(hybrid_source.read(job, switch=lambda splits: {}))


def test_a_reader_refuses_to_go_on_after_a_fork(shop):
    shop.history()
    code = """if True:
        import hybrid_source, os, sys
        reader = hybrid_source.read(sys.argv[1])
        if os.fork():
            os.wait()
        print(sum(map(len, reader)))"""
    done = subprocess.run([sys.executable, "-c", code, shop.job_file()], capture_output=True, timeout=60, check=True)
    assert done.stdout == b"600\n" and b"does not survive a fork" in done.stderr


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_flush_that_has_not_run_saves_nothing(shop):
    async def coroutine():
        pass

    def generator():
        yield

    shop.history()
    job = shop.job(checkpoint={"url": shop.folder / "state"})
    for flush in coroutine, generator:
        with pytest.raises(TypeError, match="must finish its work"), hybrid_source.read(job, flush=flush) as reader:
            list(reader)
    assert found_in(hybrid_source.read(job)) == orders(300, 300)


def test_a_snapshot_may_come_back_as_a_memoryview(shop):
    shop.history()
    with hybrid_source.read(shop.job()) as reader:
        first, snapshot = next(reader), reader.snapshot()
    assert found_in([first, *hybrid_source.read(shop.job(), restore=memoryview(snapshot))]) == orders(300, 300)


@pytest.mark.parametrize("stop", ["latest", "never"])
def test_a_stream_that_never_ends_is_warned_of(shop, caplog, stop):
    shop.history()
    with hybrid_source.read(shop.job(stop=stop)) as reader:
        pa.RecordBatchReader.from_stream(reader).read_next_batch()
    assert ("never ends" in caplog.text) == (stop == "never")


def write_with_a_late_field(project):
    for number, rows in enumerate([[{"id": 1}], [{"id": 2}, {"id": 3, "late": True}], [{"id": 4}]]):
        project.write_lines(f"lake/{number}.jsonl", rows)
    return {"parallelism": 1, "source": [{"type": "files", "url": project.folder / "lake"}]}


def test_a_reader_stops_before_a_record_that_needs_a_wider_schema_and_the_next_has_it(project):
    job = {**write_with_a_late_field(project), "checkpoint": {"url": project.folder / "state"}}
    values = []
    with hybrid_source.read(job) as reader:
        with pytest.raises(hybrid_source.Error, match='"late" = "bool"'):
            for batch in reader:
                values += batch["value"].to_pylist()
        reader.checkpoint()
    assert values == [{"id": 1}, {"id": 2}]
    assert pa.table(hybrid_source.read(job))["value"].to_pylist() == [{"id": 3, "late": True}, {"id": 4, "late": None}]


def test_a_finished_read_leaves_no_kafka_client_behind(shop):
    def closing():
        names = subprocess.run("cat /proc/$PPID/task/*/comm", shell=True, capture_output=True, check=False)
        return names.stdout.count(b"hybrid-kafka-cl")

    shop.produce(10)
    before = closing()
    for _ in range(20):
        assert found_in(hybrid_source.read({"parallelism": 2, "source": [shop.live()]})) == orders(10, 10)
    until(lambda: closing() <= before, seconds=60)
