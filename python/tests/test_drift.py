"""Files whose fields and types drift, read with nothing declared, give every value back."""

import csv
import io
import json
import os
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from project import files

SEEDS = range(int(os.environ.get("HYBRID_DRIFT_SEEDS", "12")))
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
WORDS = ["", "a", "007", "12", "1.50", "true", "null", " x ", 'say "hi", ok', "två\n行", "2026-01-05T10:00:00+02:00"]


def nullable(kind):
    return ["null", kind]


def decimals(digits, scale):
    avro = {"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": scale}
    return (
        (lambda g: Decimal(f"{g.randrange(-(10**digits) + 1, 10**digits)}e-{scale}")),
        pa.decimal128(digits, scale),
        avro,
    )


def times(unit, step, name):
    def value(generator):
        return EPOCH + timedelta(microseconds=generator.randrange(10**15 // step, 2 * 10**15 // step) * step)

    return value, pa.timestamp(unit, "UTC"), {"type": "long", "logicalType": name}


# A maker of values, and their types in Arrow and in Avro.
SCALARS = [
    (lambda g: g.randrange(-100, 100), pa.int32(), "int"),
    (lambda g: g.choice([2**53 + 1, -(2**63), 2**63 - 1, 2**24 + 1, 5]), pa.int64(), "long"),
    (lambda g: g.randrange(-400, 400) / 4, pa.float32(), "float"),
    (lambda g: g.choice([g.random(), g.uniform(-1e9, 1e9), 1e300, 5e-324, 3.0]), pa.float64(), "double"),
    (lambda g: g.random() < 0.5, pa.bool_(), "boolean"),
    (lambda g: g.choice(WORDS), pa.string(), "string"),
    decimals(5, 2),
    decimals(28, 9),
    times("ms", 1000, "timestamp-millis"),
    times("us", 1, "timestamp-micros"),
    (lambda g: date.fromordinal(g.randrange(700_000, 750_000)), pa.date32(), {"type": "int", "logicalType": "date"}),
]


def draw_fields(generator, names, depth):
    chosen = generator.sample(names, generator.randint(1, len(names)))
    return {name: draw_type(generator, name, depth) for name in chosen}


def draw_type(generator, name, depth):
    """A field's name leans to one shape, so that nested types drift too."""
    shape = name[0] if depth and generator.random() < 0.85 else None
    if shape == "l":
        make, arrow, avro = draw_type(generator, generator.choice("sx"), depth - 1)
        return (lambda g: [draw(g, make) for _ in range(g.randrange(3))]), pa.list_(arrow), array_of(avro)
    if shape == "s":
        fields = draw_fields(generator, ["x", "y", "X", "list"], depth - 1)
        avro = {"type": "record", "name": f"R{generator.getrandbits(64)}", "fields": avro_fields(fields)}
        return (lambda g: draw_row(g, fields)), pa.struct(arrow_fields(fields)), avro
    return generator.choice(SCALARS[:4] if name == "number" else SCALARS)


def array_of(item):
    return {"type": "array", "items": nullable(item)}


def avro_fields(fields):
    return [{"name": name, "type": nullable(avro)} for name, (_, _, avro) in fields.items()]


def arrow_fields(fields):
    return [(name, arrow) for name, (_, arrow, _) in fields.items()]


def draw(generator, make):
    return None if generator.random() < 0.2 else make(generator)


def draw_row(generator, fields):
    return {name: draw(generator, make) for name, (make, _, _) in fields.items()}


def as_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{as_json(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_json, value)) + "]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value, default=lambda time: time.isoformat())


def as_cell(value):
    return value if isinstance(value, str) else as_json(value).strip('"')


class Cell(str):
    """CSV has no types, so a cell may come back as its text or as what that spells."""


def write_csv(project, name, rows):
    cells = [
        {name: Cell(as_cell(value)) if value not in (None, "") else None for name, value in r.items()} for r in rows
    ]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(cells)
    project.write(name, text.getvalue())
    return cells


def write_file(project, generator, kind, number):
    """Gives the rows that it holds."""
    names = ["number", "any", "other"] if kind == "csv" else ["number", "any", "other", "list", "struct"]
    fields = {"id": (None, pa.int64(), "long"), **draw_fields(generator, names, 0 if kind == "csv" else 2)}
    others = {name: field for name, field in fields.items() if name != "id"}
    rows = [{"id": 100 * number + row, **draw_row(generator, others)} for row in range(generator.randint(1, 6))]
    name = f"lake/{number}.{kind}"
    if kind == "csv":
        return write_csv(project, name, rows)
    if kind == "parquet":
        project.write_parquet(name, pa.Table.from_pylist(rows, pa.schema(arrow_fields(fields))), row_group_size=4)
    elif kind == "avro":
        project.write_avro(name, {field["name"]: field["type"] for field in avro_fields(fields)}, rows)
    else:
        texts = [as_json(row) for row in rows]
        project.write(name, "\n".join(texts) if kind == "jsonl" else f"[{','.join(texts)}]")
    return rows


def instant(value):
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def is_same(written, found):
    if written is None or found is None:
        return written is found
    if isinstance(written, dict):
        return isinstance(found, dict) and all(is_same(written.get(n), found.get(n)) for n in {*written, *found})
    if isinstance(written, list):
        return isinstance(found, list) and len(written) == len(found) and all(map(is_same, written, found))
    if isinstance(written, Cell) and written != found:
        is_time = isinstance(found, date | str)
        return is_same(instant(written), found) or written == str(found) if is_time else is_same(parsed(written), found)
    if isinstance(written, datetime):
        return written == instant(found)
    if isinstance(written, date):
        return written.isoformat() == str(found)
    if isinstance(written, str) and isinstance(found, datetime):
        return instant(written) == found
    if isinstance(written, bool | str) or isinstance(found, bool | str):
        return isinstance(written, type(found)) and written == found
    return Decimal(str(written)) == Decimal(str(found))


def parsed(text):
    return json.loads(text, parse_float=Decimal)


def plain(value, kind):
    """A value out of Parquet, with its JSON columns parsed."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: plain(value[field.name], field.type) for field in kind}
    if pa.types.is_list(kind):
        return [plain(item, kind.value_type) for item in value]
    return parsed(value) if isinstance(kind, pa.JsonType) else value


def read_parquet(folder):
    columns = [pq.read_table(path)["value"] for path in folder.glob("*.parquet")]
    return [plain(value, column.type) for column in columns for value in column.to_pylist()]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kinds", ["jsonl", "json", "csv", "parquet", "avro", "jsonl parquet avro"])
def test_every_value_comes_back(project, kinds, seed):
    generator = random.Random(seed)
    written = [row for n in range(7) for row in write_file(project, generator, generator.choice(kinds.split()), n)]
    printed = project.run(files(), parallelism=1 + seed % 3).values()
    project.run(files(), parallelism=1 + seed % 3, sink=files("out")).expect(0)
    for found in [printed, read_parquet(project.folder / "out"), project.run(files("out")).values()]:
        for row, value in zip(written, sorted(found, key=lambda value: value["id"]), strict=True):
            assert is_same(row, value), f"{row}\n{value}"
