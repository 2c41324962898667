"""Runs the commands in a folder of their own, and reads what they print with no rounding."""

import contextlib
import json
import resource
import shlex
import subprocess
from dataclasses import dataclass
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from shop import BUILD, toml_of, until


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    def expect(self, code, *messages):
        assert self.code == code and all(message in self.stderr for message in messages), self.stderr
        return self

    def rows(self):
        return [json.loads(line, parse_float=Decimal) for line in self.stdout.split("\n") if line]

    def values(self):
        """Those of a run that succeeded."""
        return [row["value"] for row in self.expect(0).rows()]

    def help(self):
        return self.stderr.split("help: ")[-1]


class Project:
    def __init__(self, folder):
        self.folder = folder

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, content):
        self.path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def write_lines(self, name, rows):
        self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def write_parquet(self, name, table, **options):
        pq.write_table(pa.table(table), self.path(name), **options)

    def write_avro(self, name, fields, rows, **options):
        fields = [{"name": field, "type": kind} for field, kind in fields.items()]
        with self.path(name).open("wb") as file:
            fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows, **options)

    def hybrid(self, line, program="hybrid", most_memory=None, seconds=120):
        def cap():
            if most_memory:
                resource.setrlimit(resource.RLIMIT_DATA, (most_memory, most_memory))

        arguments = [BUILD / program, *shlex.split(line)]
        done = subprocess.run(
            arguments, cwd=self.folder, capture_output=True, timeout=seconds, preexec_fn=cap, check=False
        )
        return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())

    def write_job(self, *sources, **sections):
        """With one reader, so that files come in order."""
        self.write("job.toml", toml_of({"parallelism": 1, "source": list(sources), **sections}))

    def run(self, *sources, verb="run", **sections):
        self.write_job(*sources, **sections)
        return self.hybrid(f"{verb} job.toml")

    @contextlib.contextmanager
    def running(self, *sources, **sections):
        """Its standard output is the file `printed`. It is killed at the end, unless it has ended."""
        self.write_job(*sources, **sections)
        with self.path("printed").open("wb") as printed:
            process = subprocess.Popen([BUILD / "hybrid", "run", "job.toml"], cwd=self.folder, stdout=printed)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def stop_after_its_first_values(self, process):
        """Gives those that a job which is `running` has printed by then."""
        until(lambda: self.path("printed").stat().st_size)
        process.terminate()
        process.wait()
        return Outcome(0, self.path("printed").read_text(), "").values()

    def sql(self, script):
        self.write("query.sql", script)
        return self.hybrid("query.sql", program="hybrid-sql")


def files(url="lake", **settings):
    return {"type": "files", "url": url, **settings}


def archive(layout="columns", url="lake", **settings):
    return {"type": "archive", "url": url, "layout": layout, **settings}


def present(value):
    """Without the fields that are null, which a wider schema adds."""
    if isinstance(value, dict):
        return {name: present(item) for name, item in value.items() if item is not None}
    return [present(item) for item in value] if isinstance(value, list) else value


def numbered(numbers):
    return [{"id": number} for number in numbers]


def ids(outcome):
    return [value["id"] for value in outcome.values()]
