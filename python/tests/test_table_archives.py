"""A table as a topic's history: the cut, the pinned snapshot, and the files that are passed over."""

import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from lakes import DeltaLake, IcebergLake, heavy, read_around, rows_of
from project import Outcome
from shop import START_MILLIS, found, found_in, orders, time_of
from test_planner import Query

import hybrid_source

GOLDEN = Path(__file__).parent / "golden/tables-1"
STATE = {"url": "state"}


@pytest.fixture(params=[DeltaLake, IcebergLake])
def lake(request, tmp_path):
    return request.param(tmp_path)


def fill(lake, start, end, rows=50, partitions=(0, 1), topic=None):
    for first in range(start, end, rows):
        lake.append(rows_of(range(first, min(first + rows, end)), partitions, topic))


def tidy(lake):
    lake.compact()
    lake.expire()
    lake.vacuum()


def offsets(outcome):
    return [row["offset"] for row in outcome.expect(0).rows()]


def stopped_early(project, *sources):
    """Gives the values of a slow run that is stopped, with a checkpoint, soon after it began."""
    with project.running(*sources, checkpoint=STATE, rate="1B/s") as process:
        return project.stop_after_its_first_values(process)


def test_it_hands_off_and_hands_back_to_a_compacted_snapshot(lake, shop, project):
    shop.produce(300)
    fill(lake, 0, 200, topic=shop.topic)
    shop.expire(120)
    sources = lake.source(), shop.live(stop={shop.topic: {0: 300, 1: 300}})
    assert "exact" in project.run(*sources, verb="check").expect(0).stdout
    first = project.run(*sources, checkpoint=STATE).values()
    assert found(first) == orders(300, 300)

    shop.produce(300)
    fill(lake, 200, 500, topic=shop.topic)
    shop.expire(450)
    tidy(lake)
    second = project.run(lake.source(), shop.live(), checkpoint=STATE).values()
    assert found(first + second) == orders(600, 600)
    assert [value["o"] for value in second if value["p"] == 0] == list(range(300, 600))


def test_handing_back_opens_only_the_files_that_it_lacks(lake, shop, project):
    shop.produce(300)
    fill(lake, 0, 200, topic=shop.topic)
    first = project.run(lake.source(), shop.live(stop={shop.topic: {0: 300, 1: 300}}), checkpoint=STATE).values()
    fill(lake, 200, 300, topic=shop.topic)
    for path in lake.data_files():
        path.write_bytes(b"unreadable")
    shop.produce(100)
    fill(lake, 300, 400, topic=shop.topic)
    shop.expire(380)
    assert found(first + project.run(lake.source(), shop.live(), checkpoint=STATE).values()) == orders(400, 400)


@pytest.mark.parametrize("kind", ["archive", "files"])
def test_a_restart_keeps_to_its_snapshot(lake, project, kind):
    fill(lake, 0, 1000, rows=500)
    lake.delete("o = 0")
    source = lake.source(kind)
    first = stopped_early(project, source)
    assert len(first) < 1500
    fill(lake, 1000, 1100)
    lake.compact()
    expected = [place for place in orders(1000, 1000) if place[1]]
    assert found(first + project.run(source, checkpoint=STATE).values()) == expected


@pytest.mark.parametrize("kind", ["archive", "files"])
def test_a_releases_checkpoint_keeps_to_its_snapshot(lake, project, kind):
    """With HYBRID_TESTKIT_BLESS=1, a golden folder that is missing is written."""
    golden, source = GOLDEN / f"{lake.folder.name}-{kind}", lake.source(kind, url=lake.folder.name)
    if not golden.exists() and os.environ.get("HYBRID_TESTKIT_BLESS"):
        fill(lake, 0, 6, rows=3)
        assert len(stopped_early(project, source)) < 12
        fill(lake, 6, 7)
        shutil.copytree(project.folder, golden, ignore=shutil.ignore_patterns("*.db", "*.toml", "*.cache"))
    shutil.copytree(golden, project.folder, dirs_exist_ok=True)
    first = Outcome(0, project.path("printed").read_text(), "").values()
    assert found(first + project.run(source, checkpoint=STATE).values()) == orders(6, 6)


def test_an_archive_goes_on_when_its_snapshot_has_expired(lake, project):
    fill(lake, 0, 1000, rows=250)
    first = stopped_early(project, lake.source())
    assert len(first) < 2000
    tidy(lake)
    assert found(first + project.run(lake.source(), checkpoint=STATE).values()) == orders(1000, 1000)


def test_plain_files_go_on_only_while_a_snapshot_has_them(lake, project):
    fill(lake, 0, 1000, rows=250)
    source = lake.source("files")
    first = stopped_early(project, source)
    shutil.copytree(project.path("state"), project.path("copy"))
    fill(lake, 1000, 1010)
    lake.expire()
    assert found(first + project.run(source, checkpoint=STATE).values()) == orders(1000, 1000)
    tidy(lake)
    project.run(source, checkpoint={"url": "copy"}).expect(1, "snapshot has expired", 'type = "archive"')


def test_a_running_archive_outlives_a_vacuum(lake, caplog):
    for start in range(0, 100_000, 5000):
        lake.append(heavy(rows_of(range(start, start + 5000), [0, 1])))
    assert read_around(lake.source(), lambda: tidy(lake)) == orders(100_000, 100_000)
    assert "was vacuumed" in caplog.text


@pytest.mark.parametrize("count", [180_000, pytest.param(1_200_000, marks=pytest.mark.slow)])
def test_rows_in_no_order_are_sorted_in_little_memory(project, count):
    lake, rng = DeltaLake(project.folder), random.Random(0)
    numbers = rng.sample(range(count), count)
    for start in range(0, count, count // 3):
        own = numbers[start : start + count // 3]
        columns = {"partition": [number % 2 for number in own], "offset": [number // 2 for number in own], "id": own}
        lake.append(heavy(pa.table(columns)))
    with hybrid_source.read({"source": [lake.source()]}) as reader:
        given = [[], []]
        for batch in reader:
            for number in batch["value"].field("id").to_pylist():
                given[number % 2].append(number)
    assert given == [list(range(0, count, 2)), list(range(1, count, 2))]


def test_a_version_that_the_user_chose_has_no_stand_in(lake, project):
    fill(lake, 0, 1000, rows=250)
    source = lake.source(version=lake.version())
    stopped_early(project, source)
    fill(lake, 1000, 1010)
    tidy(lake)
    project.run(source, checkpoint=STATE).expect(1, f"version {source['version']}")
    project.run(lake.source(), checkpoint=STATE).expect(1, "another job")


def test_another_table_in_its_place_is_refused(lake, project, tmp_path_factory):
    fill(lake, 0, 1000, rows=500)
    stopped_early(project, lake.source())
    other = type(lake)(tmp_path_factory.mktemp("other"))
    fill(other, 0, 1000, rows=500)
    shutil.rmtree(lake.folder)
    shutil.move(other.folder, lake.folder)
    project.run(lake.source(), checkpoint=STATE).expect(1, "the job was reading the table")


def test_deleted_rows_are_holes(lake, topic, project):
    topic.produce(100)
    fill(lake, 0, 100, partitions=[0])
    lake.delete("o >= 60 and o < 70")
    assert offsets(project.run(lake.source(), topic.live())) == list(range(100))
    topic.expire(90)
    project.run(lake.source(), topic.live()).expect(3, "60", "69", "sparse")
    assert offsets(project.run(lake.source(sparse=True), topic.live())) == [*range(60), *range(70, 100)]


def test_statistics_spare_files_but_hide_no_hole(lake, project):
    for start in (0, 10, 20, 30, 40, 50, 70, 80, 90, 100):
        before = set(lake.data_files())
        fill(lake, start, start + 10, partitions=[0], topic="t")
        # The oldest file and the newest are sampled.
        if start in (10, 90):
            (set(lake.data_files()) - before).pop().write_bytes(b"unreadable")
    by_offset = {"start": {"t": {0: 35}}, "stop": {"t": {0: 55}}}
    assert offsets(project.run(lake.source(**by_offset))) == list(range(35, 55))
    assert offsets(project.run(lake.source(start=time_of(35), stop=time_of(55)))) == list(range(35, 55))
    project.run(lake.source(start=time_of(35), stop={"t": {0: 65}})).expect(3, "60", "64")
    project.run(lake.source(start=time_of(65), stop=time_of(75))).expect(3, "60", "69")
    project.run(lake.source(start=time_of(35), stop={"t": {0: 55}, "gone": {0: 1}})).expect(0)
    project.run(lake.source(topics=["other"])).expect(3, "holds the topic `t`")


@pytest.mark.parametrize("seed", range(4))
def test_statistics_change_no_result(project, seed):
    """The same files in a plain folder are all scanned."""
    rng, lake = random.Random(seed), DeltaLake(project.folder)
    places = [(topic, partition, offset) for offset in range(60) for topic in "ab" for partition in range(3)]
    places = [place for place in places if (place[1] < 2 or place[2] < 15) and (seed % 2 or rng.random() > 0.01)]
    while places:
        batch, places = places[: (count := rng.randint(1, 30))], places[count:]
        for group in {(topic, partition if seed < 2 else 0) for topic, partition, _ in batch}:
            own = [place for place in batch if (place[0], place[1] if seed < 2 else 0) == group]
            columns = dict(zip(["topic", "partition", "offset"], zip(*own, strict=True), strict=True))
            times = [1000 * (START_MILLIS + 10 * offset + rng.randint(-60, 60)) for *_, offset in own]
            lake.append(
                pa.table(
                    columns | {"timestamp": pa.array(times, pa.timestamp("us", "UTC")), "value": [b"v"] * len(own)}
                )
            )
    for path in lake.data_files():
        shutil.copy(path, project.path(f"plain/{path.name}"))

    def position():
        by_offset = {topic: {own: rng.randint(0, 65) for own in range(3) if rng.random() < 0.9} for topic in "ab"}
        return rng.choice([by_offset, time_of(rng.randint(-50, 700))])

    for _ in range(12):
        settings = {key: position() for key in ("start", "stop") if rng.random() < 0.8}
        settings |= {"topics": ["a"]} if rng.random() < 0.3 else {}
        ours, plain = (project.run(lake.source(**settings) | {"url": url}) for url in ("delta", "plain"))
        assert ours.code == plain.code, (settings, ours.stderr, plain.stderr)
        assert ours.code or sorted(ours.stdout.split()) == sorted(plain.stdout.split()), settings


def test_a_job_that_begins_on_an_empty_table_has_its_fields(lake, topic, project):
    lake.append(rows_of([0]))
    lake.delete("o = 0")
    topic.produce(5)
    first = project.run(lake.source(), topic.live(), checkpoint=STATE).values()
    topic.produce(5)
    fill(lake, 0, 10, partitions=[0])
    topic.expire(8)
    second = project.run(lake.source(), topic.live(stop={topic.topic: {0: 10}}), checkpoint=STATE).values()
    assert [value["o"] for value in first + second] == list(range(10))


def test_a_table_with_no_offsets_hands_off_by_time(lake, topic, project):
    topic.send(*({"id": number, "at": START_MILLIS + number} for number in range(20)), timestamp=START_MILLIS + 15)
    lake.append(pa.table({"id": range(12), "at": [START_MILLIS + number for number in range(12)]}))
    project.run(lake.source(), topic.live()).expect(2, 'type = "files"')
    outcome = project.run(
        lake.source("files"), topic.live(), value={"timestamp_field": "at"}, handoff={"at": time_of(10)}
    )
    assert [value["id"] for value in outcome.values()] == list(range(20))


def test_in_cat_sql_and_python(lake, shop, project):
    shop.produce(300)
    fill(lake, 0, 200)
    lake.delete("o = 150")
    shop.expire(120)
    printed = project.hybrid(f"cat {lake.folder} kafka://{shop.brokers}/{shop.topic} --stop latest")
    assert found(printed.values()) == orders(300, 300)
    with hybrid_source.read({"source": [lake.source(), shop.live()]}) as reader:
        assert found_in(reader) == orders(300, 300)
    table = f"CREATE TABLE t (p INT, o BIGINT) WITH ('type' = 'files', 'url' = '{lake.folder}', 'version' = '{lake.version()}');"
    changes = project.sql(f"{table} SELECT p, o FROM t WHERE o < 100;").expect(0).rows()
    assert found(change["row"] for change in changes) == orders(100, 100)


def test_sparks_steps_outlive_a_compaction_and_hand_back(lake, shop):
    shop.produce(300)
    fill(lake, 0, 200)
    shop.expire(120)
    query = Query(
        shop, {"source": [lake.source(), shop.live(stop="never")]}, maxOffsetsPerTrigger=100, maxPartitionBytes=1
    )
    query.run(most_steps=1)
    # The tasks are planned on files that are gone when they run.
    end = query.plan()
    tasks = query.reader.partitions(query.offset, end)
    tidy(lake)
    query.batches += [batch for task in tasks for batch in query.reader.read(task)]
    query.offset = end
    assert query.run() == orders(300, 300)
    shop.produce(200)
    fill(lake, 200, 450)
    shop.expire(400)
    assert query.run() == orders(500, 500)


def test_in_spark(spark, shop):
    lake = DeltaLake(shop.folder)
    shop.produce(300)
    lake.append(rows_of(range(200), [0, 1]), partition_by=["_kafka_metadata_partition", "user"])
    shop.expire(120)
    job = shop.job_file({"source": [lake.source(), shop.live()]})
    values = [row.value.asDict() for row in spark.read.format("hybrid").options(job=job).load().collect()]
    assert found(values) == orders(300, 300) and all(value["user"] == f"u{value['o'] % 7}" for value in values)
