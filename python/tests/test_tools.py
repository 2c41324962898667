"""The command that the Python package installs, the commands that `hybrid` runs, its completions and its schema."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import tomllib
from shop import BUILD, ROOT, command, found, orders, toml_of

INSTALLED = Path(sys.executable).with_name("hybrid")
LIVE = {"type": "kafka", "brokers": "127.0.0.1:1", "topics": ["t"]}


def test_the_packages_command_runs_a_job_and_has_the_same_exits(shop):
    shop.history()
    done = subprocess.run([INSTALLED, "run", shop.job_file()], capture_output=True, text=True, check=True)
    assert found(json.loads(line)["value"] for line in done.stdout.splitlines()) == orders(300, 300)
    assert "then Kafka from offset 200" in done.stderr
    wrong = subprocess.run([INSTALLED, "run", "none.toml"], capture_output=True, text=True, check=False)
    assert wrong.returncode == 2 and "error: none.toml" in wrong.stderr


def test_the_packages_command_stops_cleanly_at_ctrl_c(shop):
    shop.history()
    job = shop.job_file(shop.job(stop="never", checkpoint={"url": "state", "interval": "1h"}))
    with subprocess.Popen(
        [INSTALLED, "run", job], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert all(process.stdout.readline() for _ in range(600))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0 and "Traceback" not in process.stderr.read()
    assert command("run", shop.job_file(shop.job(checkpoint={"url": "state"}))).stdout == ""


def test_sql_and_serve_run_the_other_commands_where_they_are_installed(project):
    project.write_lines("lake/a.jsonl", [{"id": 7}])
    project.write("sql", "CREATE TABLE t (id INT) WITH ('type' = 'files', 'url' = 'lake'); SELECT id FROM t")
    assert project.hybrid("-q sql sql --changelog append").expect(0).rows() == [{"op": "+I", "row": {"id": 7}}]
    project.hybrid("sql none.sql").expect(2, "none.sql")
    assert "--store" in project.hybrid("serve --help").expect(0).stdout

    alone = shutil.copy(BUILD / "hybrid", project.folder)
    for path, code in [("", 2), (str(BUILD), 0)]:
        done = subprocess.run(
            [alone, "sql", "--version"], env={"PATH": path}, capture_output=True, text=True, check=False
        )
        assert done.returncode == code and "hybrid-sql" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("hybrid ins", "inspect"),
        ("hybrid cat --tai", "--tail"),
        ("hybrid cat --layout co", "confluent columns console"),
    ],
)
def test_bash_completes(project, words, expected):
    project.write("hybrid.bash", project.hybrid("completions bash").expect(0).stdout)
    *_, previous, last = words.split()
    ask = f"COMP_WORDS=({words}); COMP_CWORD={len(words.split()) - 1}; _hybrid hybrid {last} {previous}"
    script = f'source hybrid.bash; {ask}; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], cwd=project.folder, text=True) == f"{expected}\n"


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return schema


def test_the_schema_takes_every_job_of_the_manual(schema):
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    blocks = [block for page in pages for block in re.findall("```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    jobs = [json.loads(json.dumps(tomllib.loads(block), default=str)) for block in blocks if "[[source]]" in block]
    assert len(jobs) > 20
    for job in jobs:
        jsonschema.validate(job, schema)


@pytest.mark.parametrize(
    "job",
    [
        {},
        {"source": [{**LIVE, "topic": "t"}]},
        {"source": [{"type": "files", "url": "a", "layout": "aiven"}]},
        {"source": [{"type": "archive", "url": "a", "sparse": "yes"}]},
        {"source": [LIVE], "sink": {"type": "files"}},
        {"source": [LIVE], "value": {"format": "xml"}},
        {"source": [LIVE], "checkpoint": {"url": "a", "interval": 10}},
    ],
)
def test_the_schema_refuses_what_the_command_does(project, schema, job):
    assert not jsonschema.Draft7Validator(schema).is_valid(job)
    project.write("job.toml", toml_of(job))
    project.hybrid("check job.toml").expect(2)


def examples_of(schema):
    """A value for each of its choices. A table has its required keys, and then one other."""
    if choices := schema.get("oneOf"):
        return [value for choice in choices for value in examples_of(choice)]
    if choices := schema.get("anyOf"):
        return [value for choice in choices if choice.get("pattern") != r"\$\{" for value in examples_of(choice)]
    if keys := schema.get("properties"):
        least = {key: examples_of(keys[key])[0] for key in [*schema.get("required", []), "type", "url"] if key in keys}
        return [least, *({**least, key: value} for key, own in keys.items() for value in examples_of(own))]
    if schema.get("type") == "array":
        return [[value] for value in examples_of(schema["items"])]
    by_type = {"boolean": True, "integer": 1, "object": {}, "string": "1s" if "pattern" in schema else "x"}
    return schema.get("enum") or [by_type.get(str(schema["type"]), ["x"])]


def test_the_parser_takes_each_key_and_type_that_the_schema_has(project, schema):
    jobs = examples_of(schema)
    assert len(jobs) > 200
    for job in jobs:
        # A last source of no type ends the check before it reads or connects.
        project.write("job.toml", toml_of({**job, "source": [*job["source"], {"type": "last"}]}))
        message = project.hybrid("check job.toml").expect(2).stderr
        assert not re.search(r"not a known key|must be (\"|true|a string|a whole|a list|a table)", message) or (
            'type is "last"' in message
        ), (job, message)
