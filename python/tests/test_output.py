"""The output knows how far it has come, and nothing counts as delivered on trust."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from project import Project, files, ids, numbered
from shop import BUILD, START_MILLIS, Shop, until

CHECKPOINT = {"url": "state"}
JSON = {"format": "json"}


class Copy:
    """A job that copies a topic, to a folder or to another topic."""

    def __init__(self, project, topic, target, kind, **settings):
        self.project, self.topic, self.target, self.kind = project, topic, target, kind
        self.sink = files("out", **settings) if kind == "files" else target.sink(**settings)

    def run_to(self, end, verb="run"):
        self.topic.send(*numbered(range(self.topic.ends[0], end)))
        live = self.topic.live(stop={self.topic.topic: {"0": end}})
        return self.project.run(live, verb=verb, sink=self.sink, checkpoint=CHECKPOINT)

    def output(self):
        return ids(self.project.run(files("out") if self.kind == "files" else self.target.live(), value=JSON))

    def swap_checkpoints(self, old, new):
        os.rename(self.project.folder / "state", self.project.folder / old)
        shutil.copytree(self.project.folder / new, self.project.folder / "state")


@pytest.fixture(params=["files", "kafka"])
def overtaken(request, project, topic, target):
    """Its output has 20 records, and its checkpoints are put back to when it had 10."""
    copy = Copy(project, topic, target, request.param)
    copy.run_to(10).expect(0)
    shutil.copytree(project.folder / "state", project.folder / "backup")
    copy.run_to(20).expect(0)
    copy.swap_checkpoints("newest", "backup")
    return copy


def test_checkpoints_from_a_backup_are_refused_until_the_newest_are_back(overtaken):
    for verb in ["check", "run", "run"]:
        overtaken.run_to(30, verb).expect(3, "ahead of the checkpoint")
    overtaken.swap_checkpoints("refused", "newest")
    overtaken.run_to(30).expect(0)
    assert overtaken.output() == list(range(30))


def test_going_on_from_them_repeats_what_the_help_says_and_overwrites_nothing(overtaken):
    flag = overtaken.run_to(30).expect(3).help().split("`")[1]
    overtaken.run_to(30, f"run {flag}").expect(0, "written again")
    overtaken.run_to(40).expect(0)
    assert overtaken.output() == [*range(20), *range(10, 40)]


@pytest.mark.parametrize("overtaken", ["files"], indirect=True)
def test_a_folder_knows_even_after_its_files_were_taken_away(overtaken):
    for path in (overtaken.project.folder / "out").glob("part-*"):
        path.unlink()
    overtaken.run_to(30).expect(3, "ahead of the checkpoint")


def test_a_reader_may_take_files_away_before_the_next_checkpoint(project, topic):
    topic.send(*numbered(range(10)))
    out, job = project.folder / "out", {"sink": files("out"), "checkpoint": {"url": "state", "interval": "3s"}}
    with project.running(topic.live(stop="never"), **job):
        until(lambda: list(out.glob("part-*")))
        time.sleep(0.5)
    for path in out.glob("part-*"):
        path.rename(project.path(f"taken/{path.name}"))
    topic.send(*numbered(range(10, 20)))
    project.run(topic.live(), **job).expect(0)
    assert ids(project.run(files("taken"), value=JSON)) + ids(project.run(files("out"), value=JSON)) == list(range(20))


def test_jobs_whose_sources_only_have_the_same_name_may_share_a_topic(project, target):
    for number, name in enumerate(["eu", "us"]):
        own = Project(project.folder / name)
        own.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "value": json.dumps({"id": number})}])
        own.run(files(), sink=target.sink(), checkpoint=CHECKPOINT).expect(0)
    assert ids(project.run(target.live(), value=JSON)) == [0, 1]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_topics_job_that_has_lost_its_checkpoints_is_refused(project, topic, target, has_id):
    copy = Copy(project, topic, target, "kafka", **({"transactional_id": target.topic} if has_id else {}))
    copy.run_to(10).expect(0)
    shutil.rmtree(project.folder / "state")
    assert "new `transactional_id`" in copy.run_to(20).expect(3, "ahead of the checkpoint").help()
    assert copy.output() == list(range(10))


def test_a_topics_job_with_no_checkpoint_is_refused_after_a_kill(project, topic, target):
    topic.send(*numbered(range(10)))
    with project.running(topic.live(stop="never"), sink=target.sink()):
        until(target.messages)
    project.run(topic.live(), sink=target.sink()).expect(3, "ahead of the checkpoint")
    assert len(target.messages()) == 10


@pytest.mark.parametrize("way_on", [{"timestamp": "now"}, {"retention": "forever"}])
def test_records_that_the_topic_would_soon_delete_are_refused(project, topic, way_on):
    target = Shop(topic.brokers, project.folder, 1, settings={"retention.ms": 3_600_000})
    topic.send(b"old", timestamp=START_MILLIS)
    topic.send(b"new")
    for verb in ["check", "run"]:
        refused = project.run(topic.live(), sink=target.sink(), verb=verb)
        refused.expect(3, f"{topic.topic}/0:0", "only 1h", "retention.ms")
    assert target.messages() == []
    project.run(topic.live(), sink=target.sink(**way_on)).expect(0)
    assert target.messages()[-1].value() == b"new"


def test_a_compacted_topic_takes_old_records(project, topic):
    target = Shop(topic.brokers, project.folder, 1, settings={"retention.ms": 1000, "cleanup.policy": "compact"})
    topic.send(b"old", key="k", timestamp=START_MILLIS)
    project.run(topic.live(), sink=target.sink()).expect(0)


def test_a_job_never_reads_the_topic_that_it_writes(project, topic):
    topic.send({"id": 1})
    other_name = topic.brokers.replace("127.0.0.1", "localhost")
    by_pattern = {"type": "kafka", "brokers": other_name, "pattern": f"{topic.topic}|other", "stop": "latest"}
    for source in [topic.live(), by_pattern]:
        project.run(source, sink=topic.sink()).expect(2, "its own output")
    table = f"(id INT) WITH ('type' = 'kafka', 'brokers' = '{topic.brokers}'"
    reads = f"CREATE TABLE a {table}, 'topics' = '{topic.topic}', 'stop' = 'latest');"
    writes = f"CREATE TABLE b {table}, 'topic' = '{topic.topic}');"
    project.sql(f"{reads} {writes} INSERT INTO b SELECT id FROM a").expect(2, "its own output")
    assert len(topic.messages()) == 1


@pytest.mark.parametrize(("url", "out"), [("lake", "lake/out"), ("lake/**/*.parquet", "./link/out/"), (".", "out")])
def test_a_job_never_reads_the_folder_that_it_writes(project, url, out):
    project.write_parquet("lake/a.parquet", {"id": [1]})
    project.path("link").symlink_to("lake")
    project.write_job(files(url, watch="100ms"), sink=files(out), value={"fields": {"id": "int64"}})
    project.hybrid("run job.toml", seconds=20).expect(2, "its own output")


@pytest.mark.parametrize("out", ["elsewhere", "new/../lake/out"])
def test_a_job_stops_before_its_output_where_only_a_listing_shows_it(project, out):
    project.write_parquet("lake/a.parquet", {"id": [1]})
    project.path("elsewhere").mkdir()
    project.path("lake/link").symlink_to("../elsewhere")
    project.write_job(files(watch="100ms"), sink=files(out), checkpoint={"url": "state", "interval": "100ms"})
    for _ in range(2):
        project.hybrid("run job.toml", seconds=20).expect(2, "its own output")
    assert ids(project.run(files(out))) == [1]


@pytest.mark.parametrize(("url", "out"), [("lake", "lake-copy"), ("lake", "lake/_out"), ("lake/*.jsonl", "lake/out")])
def test_a_sink_may_lie_where_the_source_does_not_look(project, url, out):
    project.write_lines("lake/a.jsonl", numbered([1]))
    project.run(files(url), sink=files(out)).expect(0)


TABLE = "CREATE TABLE t (id INT) WITH ('type' = 'files', 'url' = 'lake'); SELECT id FROM t"
PRINTERS = {
    "hybrid": [BUILD / "hybrid", "run", "job.toml"],
    "sql": [BUILD / "hybrid-sql", "query.sql", "--checkpoint", "state"],
    "python": [sys.executable, "-c", "import hybrid_source; hybrid_source.run('job.toml')"],
}


@pytest.fixture(params=PRINTERS)
def printer(request, project):
    """Starts a job that prints 300 records, and has a checkpoint."""
    project.write_lines("lake/a.jsonl", numbered(range(300)))
    project.write_job(files(), checkpoint=CHECKPOINT)
    project.write("query.sql", TABLE)
    return lambda stdout: subprocess.Popen(PRINTERS[request.param], cwd=project.folder, stdout=stdout, bufsize=0)


def printed_ids(text):
    lines = [json.loads(line) for line in text.splitlines()]
    return [(line.get("value") or line["row"])["id"] for line in lines]


def test_what_is_still_in_the_pipe_when_it_closes_comes_again(printer):
    with printer(subprocess.PIPE) as first:
        first.stdout.read(100)
        time.sleep(1)
    assert printed_ids(printer(subprocess.PIPE).communicate()[0]) == list(range(300))
    assert printer(subprocess.PIPE).communicate()[0] == b""


@pytest.mark.parametrize(
    ("end", "kept"),
    [(b'{"topic":null,"parti', b""), (b'{"o', b""), (b"a note", b"a note\n"), (b'{"op":1}', b'{"op":1}\n')],
)
def test_a_file_that_a_kill_left_with_half_a_line_gets_whole_ones(project, printer, end, kept):
    project.write("printed", b"earlier\n" + end)
    with project.path("printed").open("ab") as file:
        assert printer(file).wait() == 0
    text = project.path("printed").read_bytes()
    assert printed_ids(text.removeprefix(b"earlier\n" + kept)) == list(range(300))


@pytest.mark.parametrize("change", ["swap", "touch", "remove"])
def test_a_watcher_that_was_down_knows_the_files_that_it_has_forgotten(project, change):
    def put(name, number, age):
        project.write_lines(f"lake/{name}.jsonl", numbered([number]))
        os.utime(project.path(f"lake/{name}.jsonl"), (time.time() - age,) * 2)

    def watch():
        return project.running(files(watch="50ms", forget_after="1h"), checkpoint={**CHECKPOINT, "interval": "50ms"})

    def printed():
        return printed_ids(project.path("printed").read_bytes())

    put("old", 0, age=9000)
    put("new", 1, age=60)
    with watch() as process:
        until(lambda: len(printed()) == 2)
        time.sleep(1)
        process.terminate()
        assert process.wait() == 0
    if change == "touch":
        put("old", 0, age=30)
    else:
        project.path("lake/old.jsonl").unlink()
    if change == "swap":
        put("other", 2, age=9000)
    put("newest", 3, age=10)
    with watch() as process:
        until(lambda: process.poll() is not None or printed())
        assert (process.poll(), printed()) == ((None, [3]) if change == "remove" else (1, []))
