"""DuckDB over the JSON-lines archive. Arguments: the task as JSON, and threads."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import duckdb

START_MILLIS = 1_767_225_600_000
TEXTS = ["user", "sku", "country", "status", "session"]
NUMBERS = {"id": "BIGINT", "at": "BIGINT", "quantity": "BIGINT", "price": "DOUBLE", "gift": "BOOLEAN"}
EXTRAS = {"address": "STRUCT(city VARCHAR, zip BIGINT)", "note": "VARCHAR", "coupon": "BIGINT"}


def text_sum(column: str) -> str:
    return f"strlen({column}) * ascii({column})"


def add_up(connection: duckdb.DuckDBPyConnection, files: list[str], is_varied: bool) -> tuple[int, int]:
    terms = [f'id + "at" - {START_MILLIS} + quantity + (price * 100)::BIGINT + gift::BIGINT']
    terms += [text_sum(f'"{name}"') for name in TEXTS]
    columns = NUMBERS | dict.fromkeys(TEXTS, "VARCHAR")
    if is_varied:
        terms += [text_sum("address.city"), "address.zip", f"coalesce({text_sum('note')}, 0)", "coalesce(coupon, 0)"]
        columns |= EXTRAS
    query = f"""SELECT count(*), sum({" + ".join(terms)})
        FROM read_json(?, format = 'newline_delimited', columns = ?, hive_partitioning = false)"""
    [(records, checksum)] = connection.execute(query, [files, columns]).fetchall()
    return records, checksum


def convert(connection: duckdb.DuckDBPyConnection, files: list[str], output: Path) -> int:
    query = "COPY (FROM read_json($files, hive_partitioning = false)) TO $output (FORMAT parquet)"
    [(records,)] = connection.execute(query, {"files": files, "output": str(output / "orders.parquet")}).fetchall()
    return int(records)


def main(task: dict[str, Any], threads: int) -> None:
    connection = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    files = [str(path) for path in Path(task["url"]).rglob("*.json")]
    started = time.perf_counter()
    if task["work"] == "Convert":
        records, checksum = convert(connection, files, Path(task["output"])), 0
    else:
        records, checksum = add_up(connection, files, task["is_varied"])
    rate = records / (time.perf_counter() - started)
    [peak] = [line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line]
    print(json.dumps({"records": records, "checksum": checksum, "steady_rate": rate, "peak_kilobytes": int(peak)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]))
