"""Runs every Python example of the manual, on a topic and an archive like the ones that it names."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from shop import ROOT, Shop, found, orders

ADDRESS = "127.0.0.1:9092"


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def history(brokers, tmp_path_factory):
    shop = Shop(brokers, tmp_path_factory.mktemp("manual"), topic="orders")
    shop.history()
    return shop


@pytest.fixture
def run(history, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("lake").mkdir()
    Path("lake/orders").symlink_to(history.lake)
    job = examples("README.md", "toml")[0].replace(ADDRESS, history.brokers)
    Path("job.toml").write_text(job.replace('topics = ["orders"]', 'topics = ["orders"]\nstop = "latest"'))

    def run(code):
        # Spark's JVM has a current folder of its own.
        code = re.sub(r'"(job\.toml|spark-\w+)"', lambda name: repr(str(tmp_path / name[1])), code)
        exec(code.replace(ADDRESS, history.brokers), {})  # noqa: S102
        return capfd.readouterr().out

    return run


def total(printed):
    return sum(int(line.split()[0]) for line in printed.splitlines() if line[:1].isdigit())


def test_the_readme(run):
    [code] = examples("README.md", "python")
    assert total(run(code)) == 600


def test_the_python_page(run):
    reading, storing, counting, changing, waiting, checking, switching = examples("docs/python.md", "python")
    assert total(run(waiting)) == 600
    printed = run(reading)
    assert total(printed) == 600 and "u6" in printed
    assert run(checking) == "400 records of history\n"
    assert total(run(switching)) == 600
    shutil.rmtree("out")
    shutil.rmtree("state")
    run(changing)
    changed = [json.loads(value) for value in pq.read_table("out")["value"].to_pylist()]
    assert found(changed) == orders(300, 300) and {value["user"] for value in changed} == {"hidden"}

    sources = Path("job.toml").read_text().split("[sink]")[0]
    Path("job.toml").write_text(f'{sources}[checkpoint]\nurl = "counted"')
    assert [run(counting), run(counting)] == ["600 so far\n"] * 2
    Path("job.toml").write_text(sources)
    for _ in range(2):
        run(storing)
        assert found(value for (value,) in sqlite3.connect("orders.db").execute("SELECT * FROM orders")) == orders(
            300, 300
        )


def test_the_spark_page(run, spark, tmp_path):
    [code] = examples("docs/spark.md", "python")
    assert run(code) == "600\n"
    assert found(row.value for row in spark.read.parquet(str(tmp_path / "spark-out")).collect()) == orders(300, 300)
