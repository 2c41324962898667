"""Runs the README's first screen and the guides as they stand, with a test's broker and folders in place of theirs."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import archivers
import duckdb
import pytest
from confluent_kafka import Producer
from lakes import DeltaLake, rows_of
from project import numbered
from shop import BUILD, ROOT, START_MILLIS, Shop, found, order, orders, until
from table_writers import free_port

ADDRESS = "127.0.0.1:9092"
USERS = sorted(Counter(f"u{offset % 7}" for _, offset in orders(300, 300)).items())


class Page:
    """Its topic `orders` is the shop's."""

    def __init__(self, name, shop):
        self.shop, text = shop, (ROOT / name).read_text().replace(ADDRESS, shop.brokers)
        self.text = re.sub(
            rf"""({shop.brokers}/|topics = \["|topics' = '|"topics": ")orders""", rf"\g<1>{shop.topic}", text
        )
        self.environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}

    def blocks(self, language):
        return re.findall(f"```{language}\n(.*?)```", self.text, re.DOTALL)

    def save(self, name, text):
        (self.shop.folder / name).write_text(text)

    def run(self, script):
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=self.shop.folder, env=self.environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run_until(self, line, is_done):
        """Then presses Ctrl-C. `is_done` is given what it has printed."""
        printed = self.shop.folder / "printed"
        with printed.open("wb") as out:
            process = subprocess.Popen(
                f"exec {line}", shell=True, cwd=self.shop.folder, env=self.environment, stdout=out
            )
        try:
            until(lambda: process.poll() is not None or is_done(printed.read_text()))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_the_readmes_run(shop):
    producer = Producer({"bootstrap.servers": shop.brokers, "enable.idempotence": True})
    for partition, offset in orders(3000, 3000):
        value = json.dumps({"id": 2 * offset + partition, "user": f"u{offset % 7}"})
        producer.produce(shop.topic, value, partition=partition, timestamp=START_MILLIS + offset * 60_000)
        if offset < 2000:
            path = shop.lake / f"orders/partition={partition}/{shop.topic}+{partition}+{offset // 500 * 500:010}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                print(value, file=file)
    assert producer.flush(60) == 0
    shop.expire(1200)
    page = Page("README.md", shop)
    [session] = page.blocks("console")
    for step in session.split("$ ")[1:]:
        line, shown = step.split("\n", 1)
        printed = page.run(line).replace(shop.topic, "orders")
        assert printed.split() == shown.split(), printed


def test_the_demos_folder_and_what_it_suggests(shop):
    page = Page("README.md", shop)

    def try_its_commands(printed):
        commands = re.findall("^  (hybrid .*)", printed, re.MULTILINE)
        if len(commands) < 4:
            return False
        _, last, _, checked = map(page.run, commands)
        assert [json.loads(line)["value"]["user"] for line in last.splitlines()] == ["u7"] * 3
        assert checked.count("exact") == 4
        return True

    page.run_until("hybrid demo lake/orders", try_its_commands)
    assert "not empty" in page.run("! hybrid demo lake/orders 2>&1")


def test_installing(shop):
    page = Page("docs/install.md", shop)
    assert "_hybrid" in page.run(page.blocks("sh")[0] + "source hybrid.bash; complete -p hybrid")
    assert "source" in json.loads((shop.folder / "job.schema.json").read_text())["properties"]


def test_rebuilding_state(topic):
    records = [("a", {"id": 0}), ("b", {"id": 1}), ("c", {"id": 2}), ("a", None), ("b", {"id": 4})]
    for key, value in records:
        topic.send(value, key=key)
    rows = [{"key": key, "value": value, "offset": offset} for offset, (key, value) in enumerate(records[:4])]
    (topic.lake / f"{topic.topic}-0-0").write_text("\n".join(map(json.dumps, rows)))
    topic.expire(4)
    page = Page("docs/guides/rebuild.md", topic)
    page.save("connector.json", page.blocks("json")[1])
    assert "history has 4 records" in page.run("".join(page.blocks("sh")))
    printed = [json.loads(line) for line in (topic.folder / "orders.jsonl").read_text().splitlines()]
    assert [(row["key"], row["value"]) for row in printed] == records
    page.save("state.py", page.blocks("python")[0] + "print(state)")
    assert page.run(f"{sys.executable} state.py") == "2 keys\n{b'b': {'id': 4}, b'c': {'id': 2}}\n"


def test_the_job_for_each_kind_of_archive(project, topic):
    page, real = Page("docs/guides/rebuild.md", topic), archivers.folder()
    *jobs, export = page.blocks("toml")
    envelopes = [
        {"key": None, "value": {"id": n}, "metadata": {"topic": "t", "partition": 0, "offset": n, "timestamp": 5}}
        for n in range(2)
    ]
    project.write_lines("lenses/t/0/000000000001_5_5.json", envelopes)
    table = DeltaLake(project.folder)
    table.append(rows_of(range(3)))
    # Each with its number of records, and whether its topic had transactions.
    folders = [
        (real / "confluent/insert-field", 440, True),
        (real / "aiven/jsonl/plain-*", 600, False),
        (project.folder / "lenses", 2, False),
        (real / "secor/default", 600, False),
        (real.parent / "dumps/spark-parquet", 30, True),
        (table.folder, 3, False),
    ]
    for index, (job, (folder, count, is_sparse)) in enumerate(zip(jobs, folders, strict=True)):
        project.write("job.toml", re.sub('url = ".*"', f'url = "{folder}"\nsparse = {str(is_sparse).lower()}', job))
        rows = sorted(map(str, project.hybrid("run job.toml").expect(0).rows()))
        assert len(rows) == count and not any("'offset': None" in row for row in rows)
        for connector in page.blocks("json")[index : index + 1]:
            project.write("connector.json", json.dumps(json.loads(connector) | {"topics": ""}))
            printed = project.hybrid(f"inspect connector.json '{folder}' --job {'--sparse' * is_sparse}").expect(0)
            project.write("job.toml", printed.stdout)
            assert sorted(map(str, project.hybrid("run job.toml").expect(0).rows())) == rows

    days = [{"id": day, "created_at": f"2026-01-0{day}T00:00:00Z"} for day in range(3, 8)]
    for row in days:
        topic.send(row, timestamp=int(datetime(2026, 1, row["id"], tzinfo=UTC).timestamp() * 1000))
    topic.expire(1)
    project.write_lines("export/a.jsonl", days[:3])
    project.write("job.toml", export.replace("[value]", 'stop = "latest"\n[value]'))
    assert [{"id": value["id"]} for value in project.hybrid("run job.toml").values()] == numbered(range(3, 8))


@pytest.mark.parametrize("is_decoded", [False, True])
def test_archiving_a_topic(shop, monkeypatch, is_decoded):
    monkeypatch.chdir(shop.folder)
    shop.produce(300)
    shop.send(None, key=b"\xff")
    page = Page("docs/guides/archive.md", shop)
    start, look, read = page.blocks("sh")
    page.save("archive.toml", page.blocks("toml")[0] + page.blocks("toml,part")[0] * is_decoded)
    port = free_port()

    def has_read_all(_):
        status = subprocess.run(["curl", "-s", f"127.0.0.1:{port}/status"], capture_output=True, check=False).stdout
        return status and json.loads(status)["records"] == 601

    page.run_until(f"{start.strip()} --listen 127.0.0.1:{port}", has_read_all)
    assert "the sink has the same" in page.run(look)
    assert duckdb.sql(page.blocks("sql")[is_decoded]).fetchall() == USERS
    shop.send(order(0, 300))
    shop.expire(200)
    values = [json.loads(line)["value"] for line in page.run(read).splitlines()]
    assert values.count(None) == 1 and found(filter(None, values)) == orders(301, 300)


def test_querying_history_and_live(shop):
    shop.history()
    shop.lake.rename(shop.folder / "orders")
    shop.lake.mkdir()
    (shop.folder / "orders").rename(shop.lake / "orders")
    page, counts = Page("docs/guides/query.md", shop), Shop(shop.brokers, shop.folder, topic="order-counts")
    (look, start), (select, insert) = page.blocks("sh"), page.blocks("sql")
    assert "user" in page.run(look)

    def latest(rows):
        return sorted({row["user"]: row["orders"] for row in rows}.items())

    page.save("orders.sql", select)
    page.run_until(start, lambda printed: latest(json.loads(line)["row"] for line in printed.split("\n")[:-1]) == USERS)
    page.save(
        "orders.sql", select.split("SELECT")[0].replace("'live.type'", "'live.stop' = 'latest', 'live.type'") + insert
    )
    page.run(start.replace("orders-state", "counts-state"))
    [batch] = re.findall("`(SET .*?;)`", page.text)
    page.save("orders.sql", batch + select.replace("'live.type'", "'live.stop' = 'latest', 'live.type'"))
    rows = [json.loads(line)["row"] for line in page.run(start.split("--checkpoint")[0]).splitlines()]
    assert sorted((row["user"], row["orders"]) for row in rows) == USERS
    assert latest(json.loads(message.value()) for message in counts.messages()) == USERS


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]:
        prose = re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)(?:#([^)]*))?\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
