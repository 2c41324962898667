"""Times, registries and headers on a real broker."""

import ctypes
import json
import time

import pytest
from confluent_kafka import Producer, cimpl
from project import archive, ids, numbered
from registry import registry
from shop import START_MILLIS, Shop, found, order, time_of

JSON = {"format": "json"}


def numbers(outcome):
    return [offset for _, offset in found(outcome.values())]


@pytest.fixture
def replayed(topic):
    """Old records in transactions, as a Kafka sink writes them, and among them a late one that was aborted."""
    topic.transact(*range(10))
    topic.transact(99, commits=False)
    for first in range(10, 40, 10):
        topic.transact(*range(first, first + 10))
    return topic


def test_real_messages_decide_a_start_and_a_stop_by_time(project, replayed):
    assert numbers(project.run(replayed.live(stop=time_of(25)), value=JSON)) == list(range(25))
    assert numbers(project.run(replayed.live(start=time_of(25)), value=JSON)) == list(range(25, 40))
    assert numbers(project.run(replayed.live(stop=time_of(50)), value=JSON)) == list(range(40))
    assert numbers(project.run(replayed.live(start=time_of(50)), value=JSON)) == []


def test_a_start_by_time_waits_for_a_transaction_that_hides_its_record(project, topic):
    producer = Producer({"bootstrap.servers": topic.brokers, "transactional.id": f"{topic.topic}-open"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic.topic, order(0, 99), timestamp=START_MILLIS + 99)
    assert producer.flush(60) == 0
    for number in range(10):
        topic.send(order(0, number), timestamp=START_MILLIS + number)
    with project.running(topic.live(start=time_of(5))) as process:
        time.sleep(3)
        producer.abort_transaction()
        assert process.wait() == 0
    printed = project.path("printed").read_text().splitlines()
    assert [json.loads(json.loads(line)["value"])["o"] for line in printed] == list(range(5, 10))


def test_they_decide_an_archives_start_that_lies_past_its_files(project, replayed):
    replayed.archive(0, 5)
    assert numbers(project.run(archive(start=time_of(25)), replayed.live(), value=JSON)) == list(range(25, 40))


def schema(*names):
    return {"type": "record", "name": "Row", "fields": [{"name": name, "type": "long"} for name in names]}


def framed(*numbers, schema_id=1):
    return bytes([0, 0, 0, 0, schema_id, *(2 * number for number in numbers)])


def avro(url, **settings):
    return {"format": "avro", "registry": {"url": url}, **settings}


@pytest.mark.parametrize("settings", [{}, {"fields": {"id": "int64"}}])
def test_a_schema_that_the_registry_lacks_for_a_moment_is_asked_for_again(project, topic, settings):
    topic.send(*[framed(number) for number in range(30)], framed(30, schema_id=2))
    answers = iter([None, None])
    with registry({"1": schema("id"), "2": lambda _: next(answers, schema("id"))}) as url:
        assert ids(project.run(topic.live(), value=avro(url, on_error="skip", **settings))) == list(range(31))


def test_a_schema_that_stays_missing_is_no_bad_record(project, topic):
    topic.send(framed(0), framed(1, schema_id=2), framed(2))
    with registry({"1": schema("id")}) as url:
        outcome = project.run(topic.live(), value=avro(url, on_error="skip"))
        assert 'on_error = "skip_all"' in outcome.expect(1, "offset 1", "no schema 2").help()
        assert project.run(topic.live(), value=avro(url, on_error="skip_all")).values() == numbered([0, 2])


def test_one_id_may_name_another_schema_in_each_topics_context(project, topic, target):
    topic.send(framed(1, 2))
    target.send(framed(1, 2))
    by_subject = {f"{target.topic}-value": schema("b", "a")}
    with registry({"1": lambda subject: by_subject.get(subject, schema("a", "b"))}) as url:
        rows = project.run(topic.live(topics=[topic.topic, target.topic]), value=avro(url)).expect(0).rows()
    assert {row["topic"]: row["value"] for row in rows} == {
        topic.topic: {"a": 1, "b": 2},
        target.topic: {"a": 2, "b": 1},
    }


def test_a_timestamp_of_0_does_not_become_the_present(project, target):
    project.write_lines(
        "lake/a.jsonl", [{"partition": 0, "offset": 0, "timestamp": "1970-01-01T00:00:00Z", "value": "a"}]
    )
    assert 'timestamp = "now"' in project.run(archive(), sink=target.sink()).expect(1, "timestamp is 0").help()
    assert target.messages() == []
    project.run(archive(), sink=target.sink(timestamp="now")).expect(0)


def test_a_topic_that_would_replace_timestamps_is_refused(project, topic):
    topic.send(b"a")
    target = Shop(topic.brokers, project.folder, 1, settings={"message.timestamp.type": "LogAppendTime"})
    project.run(topic.live(), sink=target.sink()).expect(2, "replace each record's timestamp")
    project.run(topic.live(), sink=target.sink(timestamp="now")).expect(0)


def test_a_zero_byte_in_a_headers_name_goes_through_a_topic(project, target):
    headers = [{"key": "a\0b", "value": "1"}]
    project.write_lines("lake/a.jsonl", [{"partition": 0, "offset": 0, "value": "a", "headers": headers}])
    project.run(archive(), sink=target.sink()).expect(0)
    assert project.run(target.live()).expect(0).rows()[0]["headers"] == headers


def send_with_header(topic, name):
    """The Python client takes a header's name only as text, so this calls the C library below it."""
    library, pointer = ctypes.CDLL(cimpl.__file__), ctypes.c_void_p
    library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = pointer
    settings = pointer(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"bootstrap.servers", topic.brokers.encode(), None, 0)
    producer = pointer(library.rd_kafka_new(0, settings, None, 0))
    end, topic_name, header = 0, 1, 9
    value = (b"1", ctypes.c_ssize_t(1))
    assert library.rd_kafka_producev(producer, topic_name, topic.topic.encode(), header, name, *value, end) == 0
    assert library.rd_kafka_flush(producer, 60_000) == 0
    library.rd_kafka_destroy(producer)


def test_a_headers_name_that_is_not_text_is_refused(project, topic):
    topic.send(b"a")
    send_with_header(topic, b"\xff")
    assert len(project.run(topic.live()).expect(1, "offset 1", "not UTF-8").rows()) == 1
