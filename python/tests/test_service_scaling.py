"""Autoscaling for real. It needs two cores that nothing else uses."""

import json
import threading
import time

import pytest
from clusters import unique
from service import Service
from shop import toml_of, until

# It takes far longer to read than to write.
VALUE = json.dumps({"id": 1, "rest": [[{"a": 1}]] * 4000})


class Input(threading.Thread):
    def __init__(self, cluster, topic):
        super().__init__()
        self.producer = cluster.producer(**{"compression.type": "lz4", "enable.idempotence": True})
        self.topic, self.rate, self.count, self.is_over = topic, 0, 0, threading.Event()

    def send(self, count):
        for _ in range(count):
            self.count += 1
            self.producer.produce(self.topic, VALUE.replace("1", str(self.count), 1), partition=self.count % 4)
        assert self.producer.flush(60) == 0

    def run(self):
        due, last = 0.0, time.monotonic()
        while not self.is_over.wait(0.2):
            due, last = due % 1 + self.rate * (time.monotonic() - last), time.monotonic()
            self.send(int(due))


@pytest.mark.slow
def test_a_job_follows_a_fourfold_input_up_and_down(old, tmp_path):
    topic = old.create(unique("scaled"), 4)
    live = {"type": "kafka", "brokers": old.brokers, "topics": [topic]}
    sections = {"value": {"fields": {"id": "int64"}}, "sink": {"type": "files", "url": "out"}}
    source = Input(old, topic)
    with Service(tmp_path) as service:

        def progress():
            return service.job("scaled")["progress"] or {"lag": None, "records": 0}

        def readers():
            return (service.job("scaled")["instance"] or {}).get("parallelism")

        source.send(4000)
        autoscale = {"max": 2, "catch_up_seconds": 60, "calm_seconds": 20}
        service.put(
            "scaled", toml_of({"source": [live], "checkpoint": {"interval": "2s"}, **sections}), autoscale=autoscale
        )
        first = until(lambda: (own := progress())["records"] == 4000 and own)
        # So much that four times of it is more than one reader can give.
        low = source.rate = 0.32 * first["records"] / first["busy_seconds"]
        source.start()
        try:
            time.sleep(30)
            assert readers() == 1
            source.rate = 4 * low
            until(lambda: readers() == 2)
            until(lambda: (own := progress())["records"] and own["lag"] is not None and own["lag"] < 4 * low, 240)
            source.rate = low
            until(lambda: readers() == 1)
            time.sleep(30)
        finally:
            source.is_over.set()
            source.join()
        assert 2 <= len(service.events("scaled", "scaled")) <= 4 and readers() == 1
        service.has_written("out", range(1, source.count + 1))
