"""Measures the job service: python measure.py FOLDER_OF_THE_COMMANDS [JOBS]."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TOKEN = "benchmark"
KILLS = 7
LISTINGS = 50
IDLE_SECONDS = 30


class Api:
    def __init__(self, url: str) -> None:
        self.url = url
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(self, method: str, path: str, body: object = None) -> bytes:
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        with self.opener.open(urllib.request.Request(f"{self.url}/v1/{path}", data, headers, method=method)) as answer:
            return bytes(answer.read())

    def await_job(self, is_ready: Callable[[Any], object]) -> Any:
        deadline = time.monotonic() + 60
        while not is_ready(job := json.loads(self.send("GET", "jobs/orders"))):
            assert time.monotonic() < deadline, job
            time.sleep(0.01)
        return job


def seconds_to_read_again(api: Api) -> float:
    """Until the API shows that a new instance has read records, which it learns up to a second late."""
    before = api.await_job(lambda job: job["progress"] and job["progress"]["committed"] > 0)["instance"]
    time.sleep(1.3)
    killed = time.monotonic()
    os.kill(before["pid"], signal.SIGKILL)
    api.await_job(
        lambda job: job["progress"] and job["progress"]["records"] > 0 and job["instance"]["id"] != before["id"]
    )
    return time.monotonic() - killed


def seconds_to_list(api: Api, jobs: int) -> float:
    began = time.monotonic()
    answer = api.send("GET", "jobs")
    seconds = time.monotonic() - began
    assert len(json.loads(answer)["jobs"]) == jobs
    return seconds


def busy_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def service(folder: Path, awaited: str, *arguments: str) -> Iterator[tuple[Api, int]]:
    command = [str(Path(sys.argv[1]).resolve() / "hybrid-service"), *arguments, "--listen", "127.0.0.1:0"]
    log = folder / "log"
    with log.open("w") as out:
        process = subprocess.Popen(command, cwd=folder, env={"HYBRID_SERVICE_TOKEN": TOKEN}, stdout=out, stderr=out)
    try:
        while awaited not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        yield Api(re.findall(r"http://[\d.:]+", log.read_text())[0]), process.pid
    finally:
        process.terminate()
        process.wait()


def measure_restarts(folder: Path) -> None:
    with service(folder, "A backfill is running", "demo", "--no-browser") as (api, _):
        restarts = [seconds_to_read_again(api) for _ in range(KILLS)]
    print(f"A killed instance reads again: {statistics.median(restarts):.2f} s, at most {max(restarts):.2f} s")


def measure_many_jobs(folder: Path, jobs: int) -> None:
    """Each has run to its end."""
    (folder / "files").mkdir()
    (folder / "files/a.jsonl").write_text('{"id":1}\n')
    text = "[[source]]\ntype = 'files'\nurl = 'a.jsonl'\n[sink]\ntype = 'files'\nurl = 'out/{}'"
    with service(folder, "this service leads", "--store", "store", "--files", "files") as (api, pid):
        for number in range(jobs):
            api.send("PUT", f"jobs/job{number}", {"kind": "job", "text": text.format(number)})
        while states := {job["state"] for job in json.loads(api.send("GET", "jobs"))["jobs"]} - {"finished"}:
            assert "failed" not in states
            time.sleep(0.5)
        listings = [1000 * seconds_to_list(api, jobs) for _ in range(LISTINGS)]
        print(f"The list of {jobs} jobs: {statistics.median(listings):.1f} ms, at most {max(listings):.1f} ms")
        before = busy_seconds(pid)
        time.sleep(IDLE_SECONDS)
        print(f"Idle with those: {(busy_seconds(pid) - before) / IDLE_SECONDS:.2%} of a core")


with tempfile.TemporaryDirectory() as scratch:
    measure_restarts(Path(scratch))
    measure_many_jobs(Path(scratch), int(sys.argv[2]) if len(sys.argv) > 2 else 1000)
