"""Cloud stores that fail in the ways that real ones do."""

import json
import threading
import time

import pytest
from cloud import bucket, error
from project import archive, files, ids, numbered

ROWS = numbered(range(5))


def copy_to(project, store, checkpoint=None, **options):
    project.write_lines("lake/a.jsonl", ROWS)
    sink = {"type": "files", "format": "jsonl", **store.place("out", **options)}
    return project.run(files(), sink=sink, checkpoint=checkpoint or {"url": "state"}, retry_for="20s")


def visible(store):
    shown = [content for key, content in sorted(store.objects.items()) if key.startswith("out/part-")]
    return [json.loads(line)["value"] for content in shown for line in content.splitlines()]


def once(*answers):
    left = iter(answers)
    return lambda: next(left, None)


def test_a_copy_that_fails_with_the_status_200_is_made_again(project):
    with bucket("s3") as store:
        failure = once(error(200, "AccessDenied"))
        store.interfere = lambda verb, key, source: source and failure()
        copy_to(project, store).expect(0, "not whole")
        assert visible(store) == ROWS and not [key for key in store.objects if "inprogress" in key]


def test_the_original_stays_until_a_pending_copy_is_whole(project):
    with bucket("az") as store:

        def finish(key, source):
            store.objects[key] = store.objects.get(source, b"")

        def begin(verb, key, source):
            if source:
                store.objects[key] = b""
                threading.Timer(1, finish, [key, source]).start()
                return 202, b""

        store.interfere = begin
        copy_to(project, store).expect(0)
        assert visible(store) == ROWS


def test_a_copy_may_outlast_the_timeout_of_other_requests(project):
    with bucket("s3") as store:

        def give_up_with_the_client(verb, key, source):
            if source:
                copies.append(key)
                time.sleep(3)

        copies, store.interfere = [], give_up_with_the_client
        copy_to(project, store, timeout="2s").expect(0)
        assert visible(store) == ROWS and len(copies) == 1


@pytest.mark.parametrize("name", ["inprogress", "000000000003.checkpoint"])
@pytest.mark.parametrize("failure", [error(400, "RequestTimeout"), error(409, "ConditionalRequestConflict")])
def test_a_write_that_may_pass_is_made_again(project, name, failure):
    with bucket("s3") as store:
        failures = once(failure)
        store.interfere = lambda verb, key, source: verb == "PUT" and key.endswith(name) and failures()
        copy_to(project, store, store.place("state")).expect(0)
        assert visible(store) == ROWS and failures() is None


@pytest.mark.parametrize("has_sink", [True, False])
def test_a_checkpoint_store_that_throttles_for_a_while_is_waited_for(project, has_sink):
    with bucket("s3") as store:
        failures = once(*[error(503, "SlowDown")] * 12)
        store.interfere = lambda verb, key, source: verb == "PUT" and key.endswith("3.checkpoint") and failures()
        project.write_lines("lake/a.jsonl", ROWS)
        sink = {"sink": files("out")} if has_sink else {}
        printed = project.run(files(), checkpoint=store.place("state"), **sink).expect(0, "trying again").values()
        assert (project.run(files("out")).values() if has_sink else printed) == ROWS


def test_a_checkpoint_store_that_refuses_is_not_waited_for(project):
    with bucket("s3") as store:
        refusal = error(403, "AccessDenied")
        store.interfere = lambda verb, key, source: verb == "PUT" and key.endswith("3.checkpoint") and refusal
        assert "trying again" not in copy_to(project, store, store.place("state")).expect(1, "AccessDenied").stderr


@pytest.mark.parametrize("scheme", ["s3", "az"])
def test_the_marker_of_an_empty_folder_is_no_file(project, scheme):
    with bucket(scheme) as store:
        store.objects.update({"out/": b"", "out/old/": b"", "in/": b"", "in/partition=1/": b""})
        copy_to(project, store).expect(0)
        assert visible(store) == ROWS

        store.objects["in/partition=0/t+0+0000000000+0000000000.json"] = b'{"id":0}\n'
        assert ids(project.run({**archive("confluent"), **store.place("in")})) == [0]


@pytest.mark.parametrize("scheme", ["s3", "az"])
@pytest.mark.parametrize("key", ["in/tmp//x.jsonl", "in/tmp/../x.jsonl"])
def test_a_key_that_is_no_path_is_refused_only_where_the_job_would_read_it(project, scheme, key):
    with bucket(scheme) as store:
        store.objects.update({"in/a.jsonl": b'{"id":0}\n', key: b'{"id":1}\n'})
        assert ids(project.run({**files(), **store.place("in/*.jsonl")})) == [0]
        project.run({**files(), **store.place("in")}).expect(1, "in/tmp/", "x.jsonl cannot be read")
