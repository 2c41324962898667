"""deltalake and pyiceberg, which make a table of some files or count its rows. The argument is the task, as JSON."""

import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable


def make_table(side: str, files: Path, folder: Path) -> str:
    """Gives its url."""
    table = folder / side
    data = table / "data" if side == "Pyiceberg" else table
    data.mkdir(parents=True)
    for file in files.iterdir():
        (data / file.name).hardlink_to(file)
    if side == "Deltalake":
        deltalake.convert_to_deltalake(table)
        deltalake.DeltaTable(table).create_checkpoint()
        return str(table)
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    made = catalog.create_table("db.orders", pq.read_schema(next(data.iterdir())), location=f"file://{table}")
    made.add_files([f"file://{file}" for file in data.iterdir()], check_duplicate_files=False)
    return made.metadata_location


def batches(side: str, url: str) -> Iterable[Any]:
    if side == "Deltalake":
        return pa.RecordBatchReader.from_stream(deltalake.DeltaTable(url).scan())
    if side == "DeltalakeByPyarrow":
        return deltalake.DeltaTable(url).to_pyarrow_dataset().to_batches()
    return StaticTable.from_metadata(url).scan().to_arrow_batch_reader()


def main(task: dict[str, Any]) -> None:
    if task["work"] == "Convert":
        print(make_table(task["side"], Path(task["url"]), Path(task["output"])))
        return
    started = time.perf_counter()
    records = sum(batch.num_rows for batch in batches(task["side"], task["url"]))
    rate = records / (time.perf_counter() - started)
    [peak] = [line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line]
    print(json.dumps({"records": records, "steady_rate": rate, "peak_kilobytes": int(peak)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
