"""Runs each line's statement in a Spark that has Delta and Iceberg, and answers with a line."""

import json
import os
import sys
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

jars, warehouse = map(Path, sys.argv[1:])
# Java's own output must not come between the answers.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
extensions = [
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
]
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.jars": ",".join(str(jar) for jar in jars.iterdir() if jar.name.startswith(("delta-", "iceberg-", "unity"))),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.extensions": ",".join(extensions),
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.ice.type": "hadoop",
    "spark.sql.catalog.ice.warehouse": f"file://{warehouse}",
    "spark.sql.catalog.ice.cache-enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "2",
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def add_equality_deletes(name, file):
    """No statement does, so this is Iceberg's own library. The file has values of the first column."""
    iceberg = spark._jvm.org.apache.iceberg
    table = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, name)
    columns = spark.sparkContext._gateway.new_array(spark._jvm.int, 1)
    columns[0] = 1
    deletes = iceberg.FileMetadata.deleteFileBuilder(table.spec()).ofEqualityDeletes(columns).withPath(file)
    deletes = deletes.withFileSizeInBytes(os.path.getsize(file)).withRecordCount(1).build()
    table.newRowDelta().addDeletes(deletes).commit()


for line in sys.stdin:
    request = json.loads(line)
    try:
        if "equality_deletes" in request:
            answer = {"rows": add_equality_deletes(*request["equality_deletes"])}
        elif "export" in request:
            answer = {"rows": spark.sql(request["sql"]).write.mode("overwrite").parquet(request["export"])}
        else:
            answer = {"rows": [row.asDict(recursive=True) for row in spark.sql(request["sql"]).collect()]}
    except (PySparkException, Py4JJavaError) as error:
        answer = {"error": str(error)[:2000]}
    print(json.dumps(answer, default=str), file=answers, flush=True)
spark.stop()
