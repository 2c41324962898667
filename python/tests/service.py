"""`hybrid-service` as a process, and its API."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import requests
from clusters import unique
from shop import BUILD, START_MILLIS, toml_of, until

TOKEN = "the-tests-token"


class Service:
    """Its folder has `files`, `secrets` and, unless the flags name another, `store`."""

    def __init__(self, folder, *flags, secrets=None, environment=None, token=TOKEN):
        self.folder, self.flags, self.token, self.process = folder, flags, token, None
        self.environment = {"PATH": os.environ["PATH"], **(environment or {})}
        self.files = folder / "files"
        for name in ["files", "secrets"]:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name, value in (secrets or {}).items():
            (folder / "secrets" / name).write_text(value + "\n")

    def start(self, leads=True):
        self.log = self.folder / unique("log")
        flags = [] if "--store" in self.flags else ["--store", "store"]
        flags += ["--files", "files", "--secrets", "secrets", "--listen", "127.0.0.1:0", *self.flags]
        environment = self.environment | ({"HYBRID_SERVICE_TOKEN": self.token} if self.token else {})
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [BUILD / "hybrid-service", *flags], cwd=self.folder, env=environment, stderr=log
            )
        until(lambda: self.process.poll() is not None or "the console is at" in self.log.read_text())
        assert self.process.poll() is None, self.log.read_text()
        self.url = re.search(r"the console is at (\S+)", self.log.read_text())[1]
        until(lambda: not leads or self.leads())
        return self

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()
        for pid in self.local_pids():
            kill(pid)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def leads(self):
        return requests.get(f"{self.url}/readyz", timeout=10).ok

    def local_pids(self):
        """Of the commands that its local clusters run."""
        found = []
        for file in self.folder.glob("*/instances/*/*/pid"):
            with contextlib.suppress(OSError):
                pid = int(file.read_text())
                if Path(f"/proc/{pid}/cwd").readlink() == self.files.resolve():
                    found.append(pid)
        return found

    def call(self, method, path, status=200, body=None, **headers):
        headers = {"Authorization": f"Bearer {self.token}"} | {
            key.replace("_", "-"): own for key, own in headers.items()
        }
        answer = requests.request(method, f"{self.url}/v1/{path}", json=body, headers=headers, timeout=90)
        assert answer.status_code == status, answer.text
        return answer.json() if answer.content else None

    def get(self, path):
        return self.call("GET", path)

    def job(self, name):
        return self.get(f"jobs/{name}")

    def put(self, name, text, status=201, kind="job", **rest):
        return self.call("PUT", f"jobs/{name}", status, {"kind": kind, "text": text, **rest})

    def refusal(self, name, text, **rest):
        return " ".join(filter(None, self.put(name, text, 422, **rest)["error"].values()))

    def events(self, name, kind=None):
        return [own["message"] for own in self.get(f"jobs/{name}/events")["events"] if kind in (None, own["kind"])]

    def reaches(self, name, state, restarts=None):
        def reached():
            job = self.job(name)
            assert job["state"] != "failed" or state == "failed", job["error"]
            return job["state"] == state and restarts in (None, job["restarts"]) and job

        return until(reached)

    def written(self, folder, column="value"):
        """What a files sink has committed, sorted."""
        paths = [
            own
            for own in (self.files / folder).rglob("*.parquet")
            if not re.search(r"/[_.]", str(own.relative_to(self.files)))
        ]
        values = [value for path in paths for value in pq.read_table(path, partitioning=None)[column].to_pylist()]
        return sorted(value["id"] if isinstance(value, dict) else value for value in values)

    def has_written(self, folder, ids, column="value"):
        until(lambda: len(self.written(folder, column)) >= len(ids), 240)
        assert self.written(folder, column) == sorted(ids)


def kill(pid, number=signal.SIGKILL):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Orders:
    """A topic of two partitions whose first orders only its archive has. Ids repeat."""

    def __init__(self, cluster, files, archived=200):
        self.cluster, self.topic, self.ids = cluster, cluster.create(unique("service"), 2), []
        self.sell(archived)
        (files / "lake").mkdir(exist_ok=True)
        for partition in range(2):
            row = '{{"topic":"{}","partition":{},"offset":{},"value":{{"id":{}}}}}\n'
            ids = self.ids[partition::2]
            lines = [row.format(self.topic, partition, offset, own) for offset, own in enumerate(ids)]
            (files / "lake" / f"{partition}.jsonl").write_text("".join(lines))
            cluster.expire(self.topic, partition, len(ids) * 2 // 3)

    def sell(self, count):
        ids = [number - number % 3 % 2 for number in range(len(self.ids), len(self.ids) + count)]
        self.ids += ids
        for partition in range(2):
            self.cluster.send(
                self.topic, [(None, b'{"id":%d}' % own, [], START_MILLIS) for own in ids[partition::2]], partition
            )

    def job(self, out, stop="never", **settings):
        live = {"type": "kafka", "brokers": self.cluster.brokers, "topics": [self.topic], "stop": stop}
        sections = {"sink": {"type": "files", "url": out}, "checkpoint": {"interval": "500ms"}}
        return toml_of({"source": [{"type": "archive", "url": "lake"}, live], **sections, **settings})

    def query(self, out, where="TRUE"):
        return f"""SET 'execution.checkpointing.interval' = '500ms';
CREATE TABLE orders (id BIGINT) WITH ('sources' = 'history, live', 'history.type' = 'archive', 'history.url' = 'lake',
  'live.type' = 'kafka', 'live.brokers' = '{self.cluster.brokers}', 'live.topics' = '{self.topic}');
CREATE TABLE copied (id BIGINT) WITH ('type' = 'files', 'url' = '{out}');
INSERT INTO copied SELECT id FROM orders WHERE {where};"""
