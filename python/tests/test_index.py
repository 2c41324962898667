"""The files sink's folder proves itself as an archive, and other archives are scanned only once."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from cloud import bucket
from project import archive, files
from shop import Shop, found, order, orders
from test_cut import JSON, rows
from test_planner import Query
from test_upgrades import GOLDEN, Job

import hybrid_source

GOLDEN_FOLDER = Path(__file__).parent / "golden/archive-index-1"
SLOW = {"rate": "1B/s"}


def run_archiver(project, topic, sink=None):
    live = topic.live(stop={topic.topic: {"0": topic.ends[0]}})
    project.run(live, sink=sink or files(format="jsonl"), checkpoint={"url": "archiver"}).expect(0)


def archive_transactions(project, topic, commits, sink=None):
    """Each commit has two records of an aborted transaction, and then two of a committed one. Gives the latter."""
    committed = []
    for _ in range(commits):
        topic.transact(topic.ends[0], topic.ends[0] + 1, commits=False)
        committed += [(0, topic.ends[0]), (0, topic.ends[0] + 1)]
        topic.transact(topic.ends[0], topic.ends[0] + 1)
        run_archiver(project, topic, sink)
    return committed


def parts(project):
    return sorted(project.path("lake").glob("part-*"))


def index_objects(project):
    return sorted(project.path("lake/_hybrid_index").iterdir())


def test_an_archive_of_transactions_is_whole_with_no_setting_once_kafka_has_expired_it(project, topic):
    committed = archive_transactions(project, topic, 3)
    topic.expire(topic.ends[0])
    topic.produce(2)
    whole = [*committed, (0, 18), (0, 19)]
    assert found(project.run(archive(), topic.live(), value=JSON).values()) == whole
    assert found(project.run(archive(), value=JSON).values()) == committed
    report = json.loads(project.run(archive(), topic.live(), verb="check --json").expect(0).stdout)
    assert [partition["status"] for partition in report["partitions"]] == ["unverified"]
    assert Query(topic, maxOffsetsPerTrigger=4).run() == whole


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("place", "gap"), [(0, "3-4"), (1, "9-10"), (2, "15-16")])
def test_a_deleted_file_comes_from_kafka_or_is_a_gap(project, topic, sparse, place, gap):
    committed = archive_transactions(project, topic, 3)
    parts(project)[place].unlink()
    assert found(project.run(archive(sparse=sparse), topic.live(), value=JSON).values()) == committed
    topic.expire(topic.ends[0])
    for live in [[], [topic.live()]]:
        project.run(archive(sparse=sparse), *live).expect(3, f"{topic.topic}/0:{gap}", "the index lists")


def test_history_may_begin_after_files_that_were_removed_on_purpose(project, topic):
    committed = archive_transactions(project, topic, 3)
    parts(project)[0].unlink()
    assert found(project.run(archive(start="earliest"), value=JSON).values()) == committed[2:]
    project.hybrid("reindex lake").expect(0, "indexed 2 files")
    assert found(project.run(archive(), value=JSON).values()) == committed[2:]


def test_a_new_index_still_misses_a_file_that_is_gone_from_the_middle(project, topic):
    committed, middle = archive_transactions(project, topic, 3), parts(project)[1]
    content = middle.read_bytes()
    middle.unlink()
    project.hybrid("reindex lake").expect(0, middle.name, "stays listed")
    project.run(archive(sparse=True)).expect(3, middle.name)
    project.write(f"lake/{middle.name}", content)
    assert found(project.run(archive(), value=JSON).values()) == committed


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGES = {
    "a flipped bit": lambda objects: flip(objects[1]),
    "cut short": lambda objects: os.truncate(objects[1], 20),
    "emptied": lambda objects: os.truncate(objects[1], 0),
    "another's content": lambda objects: shutil.copy(objects[0], objects[1]),
    "deleted": lambda objects: objects[1].unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_is_named_and_can_be_rebuilt(project, topic, damage):
    for _ in range(3):
        topic.produce(4)
        run_archiver(project, topic)
    DAMAGES[damage](index_objects(project))
    advice = project.run(archive()).expect(1, "_hybrid_index", "is damaged").help()
    project.hybrid(advice.split("`hybrid ")[1].split("`")[0]).expect(0, "indexed 3 files")
    topic.produce(4)
    run_archiver(project, topic)
    assert found(project.run(archive(), value=JSON).values()) == orders(16)


def test_a_file_that_was_edited_is_named(project, topic):
    topic.produce(4)
    run_archiver(project, topic)
    [part] = parts(project)
    part.write_text("".join(part.read_text().splitlines(keepends=True)[::3]))
    project.run(archive()).expect(1, part.name, "when it was indexed", "hybrid reindex")
    project.hybrid("reindex lake").expect(0)
    project.run(archive()).expect(3, f"{topic.topic}/0:1-2")


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_file_with_other_bytes_of_the_same_size_is_named(project, topic, format):
    for _ in range(2):
        topic.produce(4)
        run_archiver(project, topic, files(format=format))
    part = parts(project)[1]
    if format == "parquet":
        flip(part)
    else:
        part.write_text(part.read_text().replace("u5", "u6"))
    project.run(archive(), value={"format": "bytes"}).expect(1, part.name)
    with pytest.raises(hybrid_source.Error, match=part.name):
        Query(topic).run()


def test_an_object_that_another_has_replaced_is_named(project, topic):
    with bucket("s3") as store:
        for _ in range(3):
            topic.produce(3)
            run_archiver(project, topic, {"type": "files", "format": "jsonl", **store.place("out")})
        _, second, third = sorted(key for key in store.objects if key.startswith("out/part-"))
        assert len(store.objects[second]) == len(store.objects[third])
        store.objects[second] = store.objects[third]
        project.run({"type": "archive", **store.place("out")}).expect(1, second, "does not have the bytes")


def test_a_record_that_the_archiver_skipped_is_a_gap(project, topic):
    topic.send(order(0, 0), b"no JSON", order(0, 2))
    project.run(topic.live(), sink=files(), value={**JSON, "on_error": "skip"}).expect(0, "skipped 1")
    project.run(archive()).expect(3, f"{topic.topic}/0:1-1")


def test_a_partition_that_gets_its_first_records_while_the_reader_is_down_loses_none(project, brokers):
    shop = Shop(brokers, project.folder)

    def archive_to(*ends):
        stop = {shop.topic: {str(number): end for number, end in enumerate(ends)}}
        project.run(shop.live(stop=stop), sink=files(roll=1), checkpoint={"url": "archiver"}).expect(0)

    shop.produce(9)
    archive_to(0, 3)
    archive_to(0, 6)
    state = {"checkpoint": {"url": "state"}, "value": JSON}
    with project.running(archive(), shop.live(), **state, **SLOW) as process:
        given = project.stop_after_its_first_values(process)
    shop.transact(9, 10)
    archive_to(12, 6)
    shop.expire(12, [0])
    assert found(given + project.run(archive(), shop.live(), **state).values()) == orders(11, 9)


def test_two_folders_that_meet_at_a_marker_are_whole_and_an_accepted_gap_is_only_itself(project, topic):
    for url, first in [("old", 0), ("new", 3)]:
        topic.transact(first, first + 1)
        project.run(topic.live(start={topic.topic: {"0": first}}), sink=files(url)).expect(0)
    given = project.run(archive(url="old"), archive(url="new"), value=JSON).values()
    assert found(given) == [(0, 0), (0, 1), (0, 3), (0, 4)]

    run_archiver(project, topic)
    topic.produce(4)
    topic.expire(8)
    live, accept = topic.live(stop={topic.topic: {"0": 10}}), {"accept": [f"{topic.topic}/0:6-7"]}
    project.run(live, sink=files(format="jsonl"), checkpoint={"url": "archiver"}, handoff=accept).expect(0)
    project.run(archive()).expect(3, f'"{topic.topic}/0:6-7"')
    assert len(project.run(archive(), handoff=accept).values()) == 6


@pytest.mark.parametrize(("old", "new"), itertools.permutations("ab"))
def test_a_gap_between_two_folders_is_seen_whatever_their_names(project, shop, old, new):
    shop.produce(10)
    project.run(shop.live(stop={shop.topic: {"0": 5, "1": 0}}), sink=files(f"lake/{old}")).expect(0)
    shop.expire(5)
    project.run(shop.live(), sink=files(f"lake/{new}")).expect(0)
    project.run(archive()).expect(3, f"{shop.topic}/1:0-4")


def test_a_quiet_partition_whose_files_have_all_expired_begins_in_kafka(project, shop):
    shop.produce(3)
    for end in [3, 6]:
        shop.send(*(order(0, offset) for offset in range(shop.ends[0], end)))
        live = shop.live(stop={shop.topic: {"0": end, "1": 3}})
        project.run(live, sink=files(), checkpoint={"url": "archiver"}).expect(0)
    parts(project)[0].unlink()
    shop.expire(3)
    assert found(project.run(archive(start="earliest"), shop.live(), value=JSON).values()) == orders(6)[3:]


def test_a_reader_beside_the_archiver_waits_for_a_commits_entry(project, topic):
    with bucket("s3") as store:
        committed = archive_transactions(project, topic, 2, {"type": "files", "format": "jsonl", **store.place("out")})
        newest, listing, asked = max(key for key in store.objects if "_hybrid_index" in key), store.listing, []
        entry = store.objects.pop(newest)

        def list_and_then_index(prefix):
            asked.append(prefix)
            if len(asked) == 4:
                store.objects[newest] = entry
            return listing(prefix)

        store.listing = list_and_then_index
        assert found(project.run({"type": "archive", **store.place("out")}, value=JSON).values()) == committed


def test_a_job_does_not_go_on_in_a_folder_that_was_deleted(project, topic):
    topic.produce(3)
    run_archiver(project, topic)
    shutil.rmtree(project.folder / "lake")
    topic.produce(3)
    job = topic.live(), {"sink": files(format="jsonl"), "checkpoint": {"url": "archiver"}}
    project.run(job[0], verb="check", **job[1]).expect(3, "has no _hybrid_job")
    project.write("lake/_hybrid_job", project.run(job[0], **job[1]).expect(3).help().split("`")[1])
    run_archiver(project, topic)
    assert found(project.run(files(), value=JSON).values()) == orders(6)[3:]


def test_only_a_sinks_folder_is_indexed(project):
    project.write_lines("lake/a.jsonl", rows(range(3)))
    project.hybrid("reindex lake").expect(2, "not the folder of a files sink")
    project.hybrid("reindex nowhere").expect(1, "no folder")


def test_many_commits_leave_few_objects(project, topic):
    for _ in range(18):
        topic.produce(1)
        run_archiver(project, topic)
    assert len(index_objects(project)) <= 4
    assert found(project.run(archive(), value=JSON).values()) == orders(18)


def test_a_topic_that_was_made_again_is_refused_though_no_record_can_be_compared(project, topic):
    topic.produce(4)
    run_archiver(project, topic)
    topic.delete()
    topic.create(1)
    topic.produce(8)
    topic.expire(4)
    project.run(archive(), topic.live()).expect(3, "handoff.verify")
    assert found(project.run(archive(), topic.live(), value=JSON, handoff={"verify": False}).values()) == orders(8)


def test_a_restart_lists_only_the_index(project, topic):
    with bucket("s3") as store:
        sink = {"type": "files", "format": "jsonl", **store.place("out")}
        committed = archive_transactions(project, topic, 3, sink)
        history, state = {"type": "archive", **store.place("out")}, {"checkpoint": {"url": "state"}, "value": JSON}
        with project.running(history, **state, **SLOW) as process:
            given = project.stop_after_its_first_values(process)
        listing, prefixes = store.listing, []
        store.listing = lambda prefix: prefixes.append(prefix) or listing(prefix)
        assert found(given + project.run(history, **state).values()) == committed
        assert len(given) < len(committed) and set(prefixes) == {"out/_hybrid_index/"}


def test_a_restart_on_another_archive_scans_only_new_and_changed_files(project):
    for first in range(0, 40, 10):
        project.write_lines(f"lake/{first}.jsonl", rows(range(first, first + 10)))
    state = {"checkpoint": {"url": "state"}, "value": JSON}
    with project.running(archive(), **state, **SLOW) as process:
        given = project.stop_after_its_first_values(process)
    project.write_lines("lake/30.jsonl", rows(range(30, 45)))
    project.write_lines("lake/45.jsonl", rows(range(45, 50)))
    shutil.copytree(project.path("state"), project.path("kept"))
    rest = project.run(archive(), verb="run -v", **state).expect(0, "scanning 2 files")
    assert found(given + rest.values()) == orders(50)

    [cache] = project.path("kept").glob("*.cache")
    flip(cache)
    rest = project.run(archive(), verb="run -v", checkpoint={"url": "kept"}, value=JSON).expect(0, "scanning 5 files")
    assert found(given + rest.values()) == orders(50)


def test_the_first_releases_folder_is_indexed_from_where_its_job_resumes(brokers, project):
    job = Job(brokers, project, "archive", "live", "files")
    job.restore(GOLDEN / job.name)
    job.shop.transact(30, 31)
    job.shop.transact(33, 34)
    project.run(job.history, job.shop.live(), **job.sections).expect(0)
    whole = sorted([*orders(30, 30), (0, 30), (0, 31), (0, 33), (0, 34)])
    assert found(project.run(archive(url="out"), value=JSON).values()) == whole
    job.shop.delete()


def test_the_first_format_of_the_index_still_vouches_for_its_holes(project):
    """`archive_transactions` wrote it, with 17 commits, so it has a joined object and a single one."""
    shutil.copytree(GOLDEN_FOLDER, project.folder / "lake")
    committed = [(0, offset) for offset in range(17 * 6) if offset % 6 in (3, 4)]
    assert found(project.run(archive(), value=JSON).values()) == committed
    shutil.rmtree(project.path("lake/_hybrid_index"))
    project.run(archive()).expect(3, "sparse")
