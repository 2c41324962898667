"""DuckDB over the JSON-lines archive. Arguments: folder, threads."""

import json
import sys
import time
from pathlib import Path

import duckdb

START_MILLIS = 1_767_225_600_000
TEXTS = ["user", "sku", "country", "status", "session"]
NUMBERS = {"id": "BIGINT", "at": "BIGINT", "quantity": "BIGINT", "price": "DOUBLE", "gift": "BOOLEAN"}


def main(folder: str, threads: int) -> None:
    connection = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    numbers = f'id + "at" - {START_MILLIS} + quantity + (price * 100)::BIGINT + gift::BIGINT'
    texts = " + ".join(f'strlen("{name}") * ascii("{name}")' for name in TEXTS)
    query = f"""SELECT count(*), sum({numbers} + {texts})
        FROM read_json(?, format = 'newline_delimited', columns = ?, hive_partitioning = false)"""
    files = [str(path) for path in Path(folder).rglob("*.json")]
    started = time.perf_counter()
    [(records, checksum)] = connection.execute(query, [files, NUMBERS | dict.fromkeys(TEXTS, "VARCHAR")]).fetchall()
    rate = records / (time.perf_counter() - started)
    [peak] = [line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line]
    print(json.dumps({"records": records, "checksum": checksum, "steady_rate": rate, "peak_kilobytes": int(peak)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
