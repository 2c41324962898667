"""The real writers of tables that run in Java: Spark's own, and Iceberg's Connect sink."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("HYBRID_TESTKIT_CACHE", Path.home() / ".cache/hybrid-source")).absolute()
# Delta and Iceberg have no writers for the Spark that the other tests run.
SPARK = "4.1.4"


def cached(name, make):
    """The folder gets its name only when it is whole."""
    folder, partial = CACHE / name, CACHE / f"{name}.partial"
    if not folder.exists():
        shutil.rmtree(partial, ignore_errors=True)
        make(partial)
        partial.rename(folder)
    return folder


def jars(name):
    def fetch(folder):
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "-f", HERE / f"{name}.xml", *goal], check=True)

    return cached(f"table-writers-{name}", fetch)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Spark:
    """Its catalog `ice` keeps Iceberg tables in `warehouse`. Delta tables are named by their paths."""

    def __init__(self, process, warehouse):
        self.process, self.warehouse = process, warehouse

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["rows"]

    def sql(self, *statements):
        """Gives the rows of the last."""
        return [self.ask(sql=statement) for statement in statements][-1]

    def export(self, query, folder):
        """Writes what Spark reads as plain Parquet."""
        self.ask(sql=query, export=str(folder))


@contextlib.contextmanager
def spark(warehouse):
    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, f"pyspark=={SPARK}"]
        subprocess.run(pip, check=True)

    packages = cached(f"pyspark-{SPARK}", install)
    settings = {
        "PYTHONPATH": str(packages),
        "SPARK_HOME": str(packages / "pyspark"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "TZ": "UTC",
    }
    arguments = [sys.executable, "-B", HERE / "serve_spark.py", jars("spark"), warehouse]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, cwd=warehouse, env=os.environ | settings, **pipes) as process:
        yield Spark(process, warehouse)


@contextlib.contextmanager
def connect_sink(brokers, topic, warehouse, folder, **more):
    """Archives a topic of JSON in the table `db.orders`, and commits every second."""
    worker = {
        "bootstrap.servers": brokers,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "only_scan",
    }
    sink = {
        "name": f"sink-{topic}",
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "topics": topic,
        "iceberg.catalog.type": "hadoop",
        "iceberg.catalog.warehouse": f"file://{warehouse}",
        "iceberg.tables": "db.orders",
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.tables.evolve-schema-enabled": "true",
        "iceberg.control.topic": f"control-{topic}",
        "iceberg.control.commit.interval-ms": 1000,
        "iceberg.control.commit.timeout-ms": 3000,
        "transforms": "place",
        "transforms.place.type": "org.apache.iceberg.connect.transforms.KafkaMetadataTransform",
        **more,
    }
    for name, settings in [("worker", worker), ("sink", sink)]:
        (folder / f"{name}.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "sink.properties"]
    java = ["java", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-cp", jars("connect") / "*"]
    with (folder / "connect.log").open("wb") as log:
        process = subprocess.Popen([*java, *main], cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
