"""Asks a real Flink for the values of the generated expressions, and keeps them in answers.jsonl.

With --check it asks for all of them again, and fails if one differs. It needs Java 17 and Maven.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from expressions import generate

HERE = Path(__file__).resolve().parent
ANSWERS = HERE / "answers.jsonl"
CACHE = Path(os.environ.get("HYBRID_TESTKIT_CACHE", Path.home() / ".cache/hybrid-source"))


def ask_flink(expressions: list[str]) -> dict[str, Any]:
    jars = CACHE / "flink-peer/jars"
    if not jars.is_dir():
        pom = HERE.parents[2] / "bench/flink/pom.xml"
        maven = ["mvn", "--batch-mode", "--quiet", "-f", str(pom), "dependency:copy-dependencies"]
        subprocess.run([*maven, f"-DoutputDirectory={jars}"], check=True)
    options = ["-Dfile.encoding=UTF-8", "-Duser.timezone=UTC", "-Duser.language=en", "-Duser.country=US"]
    options += ["-Djava.net.preferIPv4Stack=true", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    files = [str(HERE / name) for name in ("FlinkValues.java", "columns.sql", "rows.jsonl")]
    command = ["java", *options, "-cp", f"{jars}/*", *files]
    done = subprocess.run(command, input="\n".join(expressions), stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return by_expression(done.stdout)


def by_expression(lines: str) -> dict[str, Any]:
    answers = [json.loads(line) for line in lines.split("\n") if line.startswith("{")]
    return {answer["expression"]: answer for answer in answers}


def main() -> None:
    expressions = generate()
    kept = by_expression(ANSWERS.read_text("utf-8")) if ANSWERS.exists() else {}
    if "--check" in sys.argv:
        fresh = ask_flink(expressions)
        differing = [expression for expression in expressions if fresh[expression] != kept.get(expression)]
        if differing:
            sys.exit(f"Flink now gives other values for {differing}")
        return
    kept |= ask_flink([expression for expression in expressions if expression not in kept])
    lines = [json.dumps(kept[expression], ensure_ascii=False, sort_keys=True) for expression in expressions]
    ANSWERS.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
