"""The tests need a real broker and the `hybrid` command, which cargo builds into $HYBRID_TEST_BUILD."""

import os
import sys
from pathlib import Path

import pytest
import table_writers
from clusters import Cluster, broker
from project import Project
from shop import Shop


@pytest.fixture(scope="session")
def brokers():
    with broker() as [address]:
        yield address


@pytest.fixture(scope="session")
def old(brokers):
    """The cluster that a migration leaves."""
    return Cluster(brokers)


@pytest.fixture(scope="session")
def new():
    """A second one, with Kafka's usual retention."""
    with broker("log.retention.ms=604800000") as [address]:
        yield Cluster(address)


@pytest.fixture
def shop(brokers, tmp_path):
    return Shop(brokers, tmp_path)


@pytest.fixture
def topic(brokers, tmp_path):
    """One partition, for a test to fill."""
    return Shop(brokers, tmp_path, partitions=1)


@pytest.fixture
def target(brokers, tmp_path):
    return Shop(brokers, tmp_path, partitions=1)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def writers(tmp_path_factory):
    """A Spark that writes Delta and Iceberg tables."""
    with table_writers.spark(tmp_path_factory.mktemp("tables")) as spark:
        yield spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executors, each a process of its own."""
    import pyspark

    import hybrid_source

    os.environ.update(
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
        SPARK_WORKER_DIR=str(tmp_path_factory.mktemp("workers")),
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.task.maxFailures": "2",
    }
    session = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    hybrid_source.spark.register(session)
    yield session
    session.stop()
