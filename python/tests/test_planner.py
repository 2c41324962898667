"""The data source as Spark calls it, but with no JVM, and with a new driver for every step."""

import json
import os
import pickle
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from pyspark.sql.datasource import CaseInsensitiveDict
from shop import Shop, command_error, found_in, order, orders, time_of, until

import hybrid_source
from hybrid_source.spark import _HybridDataSource

GOLDEN = Path(__file__).parent / "golden/spark-offset-1.json"


class Query:
    def __init__(self, shop, job=None, **options):
        self.shop, self.options, self.batches, self.steps = shop, options, [], []
        self.restart(job or shop.job(stop="never"))
        self.offset = self.reader.initialOffset()

    def restart(self, job=None):
        self.job = job or self.job
        options = {key: str(value) for key, value in self.options.items()}
        self.source = _HybridDataSource(CaseInsensitiveDict({"job": self.shop.job_file(self.job), **options}))
        self.schema = self.source.schema()
        self.reader = pickle.loads(pickle.dumps(self.source)).streamReader(self.schema)

    def plan(self):
        return json.loads(json.dumps(self.reader.latestOffset(self.offset, self.reader.getDefaultReadLimit())))

    def read(self, end):
        executor = pickle.loads(pickle.dumps(self.source.streamReader(self.schema)))
        return [list(executor.read(partition)) for partition in self.reader.partitions(self.offset, end)]

    def run(self, most_steps=1000):
        while most_steps and (end := self.plan()) != self.offset:
            self.restart()
            batches = [batch for task in self.read(end) for batch in task]
            self.reader.commit(end)
            self.batches, self.offset, most_steps = self.batches + batches, end, most_steps - 1
            self.steps.append(sum(map(len, batches)))
        return found_in(self.batches)

    def whole(self):
        reader = self.source.reader(self.schema)
        return found_in(batch for partition in reader.partitions() for batch in reader.read(partition))


def kafka_only(shop, **keys):
    return {"source": [shop.job(stop="never")["source"][1] | keys]}


@pytest.mark.parametrize("layout", ["columns", "confluent"])
def test_steps_keep_to_the_limit_and_give_each_record_once(shop, layout):
    shop.history(layout)
    query = Query(shop, shop.job(layout, stop="never"), maxOffsetsPerTrigger=100, maxRecordsPerPartition=30)
    assert query.run() == orders(300, 300)
    assert query.steps == [100] * 6
    assert query.reader.partitions(query.offset, query.offset) == []
    shop.add_partition()
    shop.produce(5)
    assert query.run() == query.whole() == orders(305, 305, 5)


def test_plain_files_with_offsets_are_read_as_an_archive(shop):
    shop.history()
    shop.archive(30, 90, rows=60)
    job = shop.job()
    job["source"][0] = {"type": "files", "url": shop.lake}
    assert Query(shop, job, maxPartitionBytes=1).whole() == orders(300, 300)


@pytest.mark.parametrize("layout", ["columns", "confluent"])
def test_a_replay_has_the_same_tasks_and_rows_after_kafka_has_expired_them(shop, layout):
    shop.history(layout)
    query = Query(shop, shop.job(layout, stop="never"), maxPartitionBytes=1, maxRecordsPerPartition=40)
    end = query.plan()
    first = [found_in(task) for task in query.read(end)]
    shop.produce(100)
    shop.archive(200, 400, layout=layout)
    shop.expire(400)
    query.options = {}
    query.restart()
    assert [found_in(task) for task in query.read(end)] == first
    assert len(first) > 8 and sorted(place for task in first for place in task) == orders(300, 300)


@pytest.mark.parametrize("layout", ["columns", "confluent"])
@pytest.mark.parametrize("steps", [1, 5])
def test_the_archive_gives_what_expires_during_a_backfill_or_an_outage(shop, layout, steps):
    shop.history(layout)
    query = Query(shop, shop.job(layout, stop="never"), maxOffsetsPerTrigger=90)
    query.run(steps)
    shop.produce(200)
    shop.archive(200, 450, layout=layout)
    shop.expire(420)
    assert query.run() == orders(500, 500)


def test_kafka_fills_a_hole_in_the_archive(shop):
    shop.produce(300)
    shop.archive(20, 100)
    shop.archive(150, 250)
    assert Query(shop, maxPartitionBytes=1).run() == orders(300, 300)


@pytest.mark.parametrize("layout", ["columns", "confluent"])
@pytest.mark.parametrize("missing", [range(50, 100), range(200, 220)])
def test_a_gap_has_the_commands_text_and_can_be_accepted(shop, layout, missing):
    shop = Shop(shop.brokers, shop.folder, partitions=1)
    shop.produce(300)
    shop.archive(0, min(missing.start, 200), layout=layout)
    shop.archive(missing.stop, 200, layout=layout)
    shop.expire(max(missing.stop, 120))
    query = Query(shop, shop.job(layout), maxOffsetsPerTrigger=1)
    with pytest.raises(hybrid_source.GapError) as caught:
        query.run()
    assert str(caught.value) == command_error("run", shop.job_file(shop.job(layout)))
    query.options = {}
    query.restart(shop.job(layout, handoff={"accept": [str(gap) for gap in caught.value.gaps]}))
    [gap] = caught.value.gaps
    assert gap.first <= missing.start and gap.last == missing[-1]
    assert query.run() == [(0, offset) for offset in range(300) if offset not in missing]


def test_what_expires_with_no_archive_is_one_whole_gap(shop):
    shop.produce(100)
    query = Query(shop, kafka_only(shop), maxOffsetsPerTrigger=10, maxRecordsPerPartition=3)
    query.run(1)
    shop.expire(60, [1])
    with pytest.raises(hybrid_source.GapError) as caught:
        query.run()
    assert caught.value.gaps == [hybrid_source.Gap(shop.topic, 1, 5, 59)]


@pytest.mark.parametrize("layout", ["columns", "confluent"])
@pytest.mark.parametrize("first", [0, 150])
def test_a_file_that_is_deleted_after_planning_is_a_gap(shop, layout, first):
    shop.archive(0, 200, layout=layout)
    query = Query(shop, {"source": shop.job(layout)["source"][:1]})
    assert query.whole() == orders(200, 200)
    end = query.plan()
    for path in shop.lake.rglob(f"*{first:05}.*"):
        path.unlink()
    query.restart()
    with pytest.raises(hybrid_source.GapError) as caught:
        query.read(end)
    assert (caught.value.gaps[0].first, caught.value.gaps[0].last) == (first, first + 49)


def test_a_newest_file_inside_an_older_one_does_not_end_history(shop):
    shop.archive(0, 100, rows=100, layout="confluent")
    shop.archive(50, 70, layout="confluent")
    [archive, _] = shop.job("confluent")["source"]
    assert Query(shop, {"source": [archive]}, maxPartitionBytes=1).whole() == orders(100, 100)
    from_inside = {"source": [archive | {"start": {shop.topic: {0: 60}}}]}
    assert found_in(hybrid_source.read(from_inside)) == orders(100, 100)[60:]


@pytest.mark.parametrize("offset_column", ["", "at"])
@pytest.mark.parametrize("task_bytes", [1, 10**9])
@pytest.mark.parametrize(("newer_files", "is_longest"), [(2, True), (6, True), (12, True), (6, False)])
def test_an_old_file_that_outlasts_the_newest_is_read_or_refused(
    shop, offset_column, task_bytes, newer_files, is_longest
):
    def write(first, end):
        lines = [json.dumps({"at": offset, "p": 0, "o": offset}) for offset in range(first, end)]
        (folder / f"t+0+{first:010}.json").write_text("\n".join(lines))

    (folder := shop.lake / "t/partition=0").mkdir(parents=True)
    end, newest_end = 30_000, 10 * newer_files + 10
    write(0, end)
    for first in range(10, newest_end, 10):
        write(first, first + 10 if is_longest else end)
    archive = {"type": "archive", "url": shop.lake, "layout": "confluent", "columns": {"offset": offset_column}}
    assert found_in(hybrid_source.read({"source": [archive]})) == orders(end)
    query = Query(shop, {"source": [archive]}, maxPartitionBytes=task_bytes)
    for read in query.whole, query.run:
        if is_longest and newer_files >= 4:
            with pytest.raises(hybrid_source.HandoffError, match=rf"t/0 .* from {newest_end} on.*t\+0\+0+\.json"):
                read()
        else:
            assert read() == orders(end)
    stopped = {"source": [archive | {"stop": {"t": {"0": 25}}}]}
    assert Query(shop, stopped, maxPartitionBytes=task_bytes).whole() == orders(25)


@pytest.mark.parametrize("task_bytes", [1, 10**9])
def test_an_old_file_whose_name_shows_that_it_outlasts_the_newest_is_read(shop, task_bytes):
    for first, end in (0, 20), (10, 100), (20, 30), (30, 40), (40, 50), (50, 60):
        path = shop.lake / f"t/partition=0/t+0+{first:010}+{end - 1:010}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\n".join(order(0, offset) for offset in range(first, end)))
    job = {"source": shop.job("confluent")["source"][:1]}
    assert found_in(hybrid_source.read(job)) == orders(100)
    assert Query(shop, job, maxPartitionBytes=task_bytes).whole() == orders(100)


def test_a_query_keeps_its_end_when_the_stop_or_the_newest_file_grows(shop):
    shop.archive(0, 95, rows=10, layout="confluent")
    [archive, _] = shop.job("confluent")["source"]
    query = Query(shop, {"source": [archive | {"stop": {shop.topic: {0: 25}}}]}, maxOffsetsPerTrigger=1)
    query.run(most_steps=1)
    shop.archive(90, 100, layout="confluent")
    query.restart({"source": [archive]})
    assert query.run() == orders(25, 95)


@pytest.mark.parametrize("layout", ["columns", "confluent"])
@pytest.mark.parametrize("was_archived", [False, True])
def test_a_replay_does_not_begin_later_than_the_first_attempt(shop, layout, was_archived):
    shop.produce(300)
    shop.archive(0 if was_archived else 50, 200, layout=layout)
    query = Query(shop, shop.job(layout))
    end = query.plan()
    for path in shop.lake.rglob("*00000.*"):
        path.unlink()
    query.restart()
    tasks = query.reader.partitions(query.offset, end)
    assert found_in(batch for task in tasks for batch in query.reader.read(task)) == orders(300, 300)
    shop.expire(60)
    with pytest.raises(hybrid_source.GapError) as caught:
        list(query.reader.read(tasks[0]))
    assert (caught.value.gaps[0].first, caught.value.gaps[0].last) == (0, 49)


def test_a_stop_time_that_has_just_passed_waits_for_messages_on_their_way(shop):
    def planned_within_the_grace():
        stop = datetime.now(timezone.utc)
        query = Query(shop, kafka_only(shop, stop=stop.isoformat(timespec="milliseconds")))
        query.run(1)
        return datetime.now(timezone.utc) - stop < timedelta(seconds=1.9) and query

    query = until(planned_within_the_grace)
    assert [place["stop"] for place in query.offset["partitions"]] == [None, None]
    until(lambda: query.run() == [] and [place["stop"] for place in query.offset["partitions"]] == [0, 0])


def test_starts_and_stops_are_resolved_once_and_a_stop_may_change(shop):
    shop.produce(10)
    query = Query(shop, kafka_only(shop, start="latest", stop="latest"))
    assert query.run() == [] and query.steps == [0]
    shop.produce(10)
    assert query.run() == []
    query.restart(kafka_only(shop, start="latest", stop="2026-01-01T00:00:00.015Z"))
    assert query.run() == [place for place in orders(15, 15) if place[1] >= 10]
    query.restart(kafka_only(shop, start="latest"))
    assert query.run() == [place for place in orders(20, 20) if place[1] >= 10]
    with pytest.raises(hybrid_source.ConfigError, match="has not reached its stop"):
        Query(shop, kafka_only(shop, stop={shop.topic: {0: 21}})).whole()


def test_an_archive_starts_and_stops_at_offsets(shop):
    shop.history()
    job = shop.job()
    job["source"][0] |= {"start": {shop.topic: {0: 70}}, "stop": {shop.topic: {0: 130, 1: 160}}}
    assert Query(shop, job, maxOffsetsPerTrigger=80).run() == orders(300, 300)[70:]


def test_available_now_ends_though_records_keep_coming(shop):
    shop.history()
    query = Query(shop, maxOffsetsPerTrigger=150)
    query.reader.prepareForTriggerAvailableNow()
    while (end := query.plan()) != query.offset:
        query.batches += [batch for task in query.read(end) for batch in task]
        query.offset = end
        shop.produce(10)
    assert found_in(query.batches) == orders(300, 300)


def test_a_step_ends_before_an_open_transaction_and_passes_aborted_records(shop):
    shop.produce(3)
    producer = Producer({"bootstrap.servers": shop.brokers, "transactional.id": shop.topic})
    producer.init_transactions()
    query = Query(shop, kafka_only(shop), maxRecordsPerPartition=1)
    for end, offset in (producer.abort_transaction, 99), (producer.commit_transaction, 3):
        producer.begin_transaction()
        producer.produce(shop.topic, order(0, offset), partition=0)
        producer.flush()
        assert query.run() == orders(3, 3)
        end()
    shop.produce(1)
    assert query.run() == sorted([*orders(4, 4), (0, 3)])


def test_the_group_is_committed_once_history_is_over(shop):
    shop.history()
    job = shop.job(stop="never")
    job["source"][1]["commit_group"] = shop.topic
    consumer = Consumer({"bootstrap.servers": shop.brokers, "group.id": shop.topic})
    query = Query(shop, job, maxOffsetsPerTrigger=300)
    query.run(1)
    assert consumer.committed([TopicPartition(shop.topic, 0)], 60)[0].offset < 0
    query.run()
    assert consumer.committed([TopicPartition(shop.topic, 0)], 60)[0].offset == 300


def test_another_topic_job_or_schema_is_refused(shop):
    shop.history()
    query = Query(shop, shop.job(stop="never", value={"format": "json"}))
    query.run()
    for job, message in [
        (kafka_only(shop), "belongs to another job"),
        (shop.job(), 'value.format = "json"'),
        (shop.job(value={"fields": {"p": "int64"}}), "the field `o` as int64"),
    ]:
        query.restart(job)
        with pytest.raises(hybrid_source.CheckpointError, match=message):
            query.plan()
    shop.delete()
    shop.create(2)
    shop.produce(400)
    query.restart(shop.job(value={"format": "json"}))
    with pytest.raises(hybrid_source.HandoffError, match="deleted and made again"):
        query.plan()


def test_no_secret_reaches_the_checkpoint_or_a_task(shop, monkeypatch):
    shop.history()
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2")
    job = shop.job()
    job["source"][1]["options"] = {"sasl.password": "${SHOP_PASSWORD}"}
    query = Query(shop, job)
    end = query.plan()
    sent = pickle.dumps([end, query.source, query.reader.partitions(query.offset, end)])
    assert b"SHOP_PASSWORD" in sent and b"hunter2" not in sent


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: job["source"][0].update(start="2026-01-01T00:00:00Z"), "starts or stops at a time"),
        (lambda job: job["source"][1].update(start="earliest"), "`start` after history"),
        (lambda job: job["source"].insert(0, job["source"][0]), "this chain"),
        (lambda job: job.update(value={"fields": {"p": "decimal(50,2)"}}), "`value.p` is decimal256"),
    ],
)
def test_a_job_that_cannot_be_sliced_is_refused(shop, change, message):
    job = shop.job()
    change(job)
    with pytest.raises(hybrid_source.ConfigError, match=message):
        Query(shop, job)


@pytest.mark.parametrize(
    "options", [{"maxOffsetPerTrigger": 5}, {"maxOffsetsPerTrigger": 0}, {"maxPartitionBytes": "1m"}]
)
def test_a_wrong_option_is_named(shop, options):
    with pytest.raises(hybrid_source.ConfigError, match=f"(?i){next(iter(options))}"):
        Query(shop, **options)


def test_the_first_format_of_the_offset_still_resumes(brokers, tmp_path):
    shop = Shop(brokers, tmp_path, topic="golden")
    shop.history("confluent")
    job = shop.job("confluent", stop="never")
    job["source"][0]["url"] = "lake"
    query = Query(shop, job)
    stored = json.loads(GOLDEN.read_text())
    with pytest.raises(hybrid_source.HandoffError, match="another cluster"):
        query.read(stored)
    stored["topic_ids"] = query.plan()["topic_ids"]
    query.batches, query.offset = [batch for task in query.read(stored) for batch in task], stored
    assert len(found_in(query.batches)) == 400
    assert query.run() == orders(300, 300)
    query.offset = stored | {"version": 3}
    with pytest.raises(hybrid_source.CheckpointError, match="format version 3"):
        query.plan()


def test_the_second_format_of_the_offset_still_resumes(brokers, tmp_path):
    shop, golden = Shop(brokers, tmp_path, topic="golden-2"), GOLDEN.with_name("spark-offset-2.json")
    shop.produce(10)
    query = Query(shop, {"source": [shop.live(stop="never")]})
    if not golden.exists() and os.environ.get("HYBRID_TESTKIT_BLESS"):
        golden.write_text(json.dumps(query.plan(), indent=1) + "\n")
    query.offset = json.loads(golden.read_text()) | {"topic_ids": query.plan()["topic_ids"]}
    shop.produce(5)
    assert query.run() == sorted(set(orders(15, 15)) - set(orders(10, 10)))


def test_neither_the_driver_nor_a_task_goes_on_in_a_log_that_has_other_records(topic):
    topic.produce(10)
    query = Query(topic, {"source": [topic.live(stop="never")]})
    planned = query.plan()
    topic.delete()
    topic.create(1)
    topic.send(*[b"other"] * 20)
    # With the new id, it is what a restored broker shows: the same topic and epoch, and a log that has grown back.
    planned["topic_ids"] = Query(topic, query.job).plan()["topic_ids"]
    with pytest.raises(hybrid_source.HandoffError, match="lost records"):
        query.read(planned)
    query.offset = planned
    with pytest.raises(hybrid_source.HandoffError, match="lost records"):
        query.plan()


def test_real_messages_decide_a_start_and_a_stop_by_time(topic):
    for first in range(0, 40, 10):
        topic.transact(*range(first, first + 10))
    query = Query(topic, {"source": [topic.live(start=time_of(15), stop=time_of(35))]})
    assert query.run() == [(0, offset) for offset in range(15, 35)]
