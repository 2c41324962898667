"""Small files that unpack to a great deal, read under a cap on memory and time."""

import io
import json
import random

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MOST_MEMORY = 400 << 20


def cat(project, line="cat lake"):
    return project.hybrid(f"{line} --set parallelism=1", most_memory=MOST_MEMORY, seconds=60)


def write_container(project, kind, datum):
    """An Avro file of one row, whose one field has the type `kind` and the bytes `datum`."""

    def encoded(schema, value):
        fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
        return out.getvalue()

    schema = json.dumps({"type": "record", "name": "Row", "fields": [{"name": "x", "type": kind}]})
    header = encoded({"type": "map", "values": "string"}, {"avro.schema": schema})
    marker = bytes(16)
    project.write("lake/a.avro", b"Obj\x01" + header + marker + encoded("long", 1) + encoded("bytes", datum) + marker)


@pytest.mark.parametrize("has_sizes", [True, False])
def test_long_documents_from_a_dictionary_are_read_a_few_at_a_time(project, has_sizes):
    generator = random.Random(1)
    documents = pa.array([generator.randbytes(15_000).hex() for _ in range(20)])
    picks = [generator.randrange(20) for _ in range(40_000)]
    table = {"pick": picks, "document": pa.DictionaryArray.from_arrays(picks, documents)}
    project.write_parquet("lake/a.parquet", table, store_schema=False, write_statistics=has_sizes)
    values = cat(project, "cat lake -n 1000").values()
    assert values == [{"pick": pick, "document": documents[pick].as_py()} for pick in picks[:1000]]


def test_parquet_nested_500_deep_is_refused(project):
    column = pa.array([1])
    for _ in range(500):
        column = pa.StructArray.from_arrays([column], ["inner"])
    pq.write_table(pa.table({"x": column}), project.path("lake/a.parquet"), store_schema=False)
    cat(project).expect(1, "a.parquet", "limit of 64 levels")


def test_a_null_of_a_huge_fixed_is_refused(project):
    write_container(project, ["null", {"type": "fixed", "name": "Huge", "size": 1 << 30}], b"\x00")
    cat(project).expect(1, "a.avro", "limit of 256 KiB")


def test_a_schema_that_doubles_is_refused(project):
    kind = {"type": "record", "name": "L0", "fields": [{"name": "x", "type": "null"}]}
    for level in range(1, 28):
        fields = [{"name": "left", "type": kind}, {"name": "right", "type": f"L{level - 1}"}]
        kind = {"type": "record", "name": f"L{level}", "fields": fields}
    write_container(project, kind, b"")
    cat(project).expect(1, "a.avro", "limit of 16384 fields")


def test_an_array_of_two_billion_nulls_is_refused(project):
    write_container(project, {"type": "array", "items": "null"}, b"\x80\x80\x80\x80\x10\x00")
    cat(project).expect(1, "a.avro", "limit of 16 million cells")


def test_a_list_of_one_wide_object_and_a_million_empty_ones_is_refused(project):
    huge = {"items": [{f"k{key}": key for key in range(1000)}] + [{}] * 1_000_000}
    project.write_lines("lake/a.jsonl", [huge])
    [text] = cat(project).values()
    assert json.loads(text) == huge

    project.write_lines("lake/a.jsonl", [{"items": [{"k0": 0}]}, huge])
    cat(project).expect(1, "a.jsonl", "limit of 16 million cells")


def test_rows_that_each_have_one_of_many_fields_are_read_a_few_at_a_time(project):
    wide = {f"k{key}": key for key in range(4000)}
    project.write_lines("lake/a.jsonl", [wide] + [{"k1": 1}] * 100_000)
    assert cat(project, "cat lake -n 2").values() == [wide, {**dict.fromkeys(wide), "k1": 1}]
