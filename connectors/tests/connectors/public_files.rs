//! Files that other programs wrote. The expected values are what pyarrow and fastavro read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hybrid_source_connectors::{ArchiveSource, Layout, ReadOptions, Record, ValueOptions};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::encodings::*;
use crate::support::*;

async fn values(name: &str) -> Vec<Value> {
    read_values(files(test_data(name))).await.unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn text(name: &str) -> String {
    std::fs::read_to_string(test_data(name)).unwrap()
}

fn all_types(id: i64, date: &str, time: &str) -> Value {
    json!({
        "id": id, "bool_col": false, "tinyint_col": 1, "smallint_col": 1, "int_col": 1, "bigint_col": 10,
        "float_col": 1.1, "double_col": 10.1, "date_string_col": BASE64.encode(date), "string_col": "MQ==",
        "timestamp_col": time,
    })
}

fn impala() -> Value {
    json!({
        "ID": 8, "Int_Array": [-1], "int_array_array": [[-1, -2], []], "Int_Map": {"k1": -1},
        "int_map_array": [{}, {"k1": 1}, {}, {}],
        "nested_Struct": {"a": -1, "B": [-1], "c": {"D": [[{"e": -1, "f": "nonnullable"}]]}, "G": {}},
    })
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn parquet_files_have_the_right_number_of_rows_also_in_parts() {
    let counts = text("parquet-testing/ROWS.tsv");
    for (name, count) in counts.lines().map(|line| line.split_once('\t').unwrap()) {
        let name = format!("parquet-testing/data/{name}");
        let whole = values(&name).await;
        assert_eq!(whole.len().to_string(), count, "{name}");
        assert!(read_values(files(test_data(&name)).split_size(700)).await.unwrap() == whole, "{name}");
    }
    assert_eq!(counts.lines().count(), 38);
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn parquet_files_end_with_the_right_values() {
    let lz4 = json!({"c0": 1_593_604_801, "c1": "ZGVm", "v11": 7.7});
    let lists = (json!([5, 6, 7, 8]), json!(["five", "six", "seven", "eight"]));
    let last_rows = json!({
        "alltypes_dictionary": all_types(1, "01/01/09", "2009-01-01T00:01:00.000Z"),
        "alltypes_plain.snappy": all_types(7, "04/01/09", "2009-04-01T00:01:00.000Z"),
        "binary": {"foo": "Cw=="},
        "byte_array_decimal": {"value": 24.0},
        "byte_stream_split.zstd": {"f32": 0.370_055_88, "f64": -0.178_589_092_087_329_15},
        "concatenated_gzip_members": {"long_col": 513},
        "data_index_bloom_encoding_stats": {"String": "dog"},
        "datapage_v1-snappy-compressed-checksum": {"a": 16_909_060, "b": -1_684_366_952},
        "datapage_v2_empty_datapage.snappy": {"value": null},
        "delta_length_byte_array": {"FRUIT": "apple_banana_mango998001"},
        "fixed_length_byte_array": {"flba_field": "AAAAAQ=="},
        "fixed_length_decimal_legacy": {"value": 24.0},
        "float16_nonzeros_and_nans": {"x": 2.0},
        "hadoop_lz4_compressed": lz4,
        "int32_with_null_pages": {"int32_field": 303_403_251},
        "int64_decimal": {"value": 24.0},
        "lz4_raw_compressed": lz4,
        "map_no_value": {"my_map": {"7": null, "8": null, "9": null}, "my_map_no_v": [7, 8, 9], "my_list": [7, 8, 9]},
        "nested_lists.snappy": {"a": [[["a", "b"], ["c", "d"], ["e"]], [null, ["f"]]], "b": 1},
        "nested_maps.snappy": {"a": {"f": {"3": true, "4": false, "5": true}}, "b": 1, "c": 1.0},
        "non_hadoop_lz4_compressed": lz4,
        "nonnullable.impala": impala(),
        "nulls.snappy": {"b_struct": {"b_c_int": null}},
        "page_v2_empty_compressed": {"integer_column": null},
        "repeated_primitive_no_list": {
            "Int32_list": lists.0, "String_list": lists.1,
            "group_of_lists": {"Int32_list_in_group": lists.0, "String_list_in_group": lists.1},
        },
        "sort_columns": {"a": 1, "b": "c"},
    });
    for (name, expected) in last_rows.as_object().unwrap() {
        assert_eq!(values(&format!("parquet-testing/data/{name}.parquet")).await.last(), Some(expected), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn delta_encoded_parquet_equals_its_csv() {
    let cells = |rows: Vec<Value>| -> Vec<Vec<String>> {
        let cell = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned);
        rows.iter().map(|row| row.as_object().unwrap().values().map(cell).collect()).collect()
    };
    for name in ["binary_packed", "byte_array", "encoding_optional_column", "encoding_required_column"] {
        let name = format!("parquet-testing/data/delta_{name}");
        let (parquet, csv) = (values(&format!("{name}.parquet")).await, values(&format!("{name}_expect.csv")).await);
        assert_eq!(parquet.len(), csv.len());
        cells(parquet).into_iter().zip(cells(csv)).for_each(|(parquet, csv)| assert_eq!(parquet, csv, "{name}"));
    }
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn sparks_int96_times_do_not_overflow() {
    #[derive(Deserialize)]
    struct Row {
        a: Option<i64>,
    }
    let source = files(test_data("parquet-testing/data/int96_from_spark.parquet")).build().unwrap();
    let rows = batches(source).await[0].records::<Row>().unwrap();
    let expected = json!([
        1_704_141_296_123_456_i64,
        1_704_070_800_000_000_i64,
        253_402_225_200_000_000_i64,
        1_735_599_600_000_000_i64,
        null,
        9_089_380_393_200_000_000_i64
    ]);
    assert_eq!(rows.into_iter().map(|row| row.value.unwrap().a).collect::<Value>(), expected);
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn avro_containers_have_the_right_rows() {
    let first = all_types(1, "01/01/09", "2009-01-01T00:01:00.000Z");
    let phone = |number: i64, kind: Option<&str>| json!({"number": number, "kind": kind});
    let phones = [phone(1_111_111_111, Some("home")), phone(2_222_222_222, None), phone(3_333_333_333, Some("mobile"))];
    let counts_and_last_rows = json!({
        "alltypes_dictionary": [2, first],
        "alltypes_nulls_plain": [1, {
            "string_col": null, "int_col": null, "bool_col": null, "bigint_col": null, "float_col": null,
            "double_col": null, "bytes_col": null,
        }],
        "alltypes_plain.bzip2": [8, first],
        "alltypes_plain.snappy": [8, first],
        "alltypes_plain.zstandard": [8, first],
        "binary": [12, {"foo": "Cw=="}],
        "dict-page-offset-zero": [39, {"l_partkey": 1552}],
        "duration_uuid": [4, {"duration_field": "12 mons 31 days 0.999000000 secs", "uuid_field": "0826cc06-d2e3-4599-b4ad-af5fa6905cdb"}],
        "fixed_length_decimal": [24, {"value": 24.0}],
        "fixed_length_decimal_legacy": [24, {"value": 24.0}],
        "int128_decimal": [24, {"value": 24.0}],
        "int256_decimal": [24, {"value": 24.0}],
        "int64_decimal": [24, {"value": 24.0}],
        "list_columns": [3, {"int64_list": [4], "utf8_list": ["efg", null, "hij", "xyz"]}],
        "nested_records": [2, {
            "f1": {"f1_1": "bbb", "f1_2": 20, "f1_3": {"f1_3_1": 314.0 / 100.0}},
            "f2": [{"f2_1": false, "f2_2": 10.2}], "f3": null, "f4": [null, {"f4_1": 300}],
        }],
        "nonnullable.impala": [1, impala()],
        "nulls.snappy": [8, {"b_struct": {"b_c_int": null}}],
        "repeated_no_annotation": [6, {"id": 6, "phoneNumbers": {"phone": phones}}],
        "simple_fixed": [2, {"f1": "MTIzNDU=", "f2": "MTIzNDU2Nzg5MA==", "f3": null}],
        "single_nan": [1, {"mycol": null}],
        "zero_byte": [3, {"data": "c29tZSBieXRlcw=="}],
    });
    for file in std::fs::read_dir(test_data("arrow-testing/avro")).unwrap() {
        let path = file.unwrap().path();
        let (name, rows) = (path.file_stem().unwrap().to_str().unwrap(), values(&url(&path)).await);
        assert_eq!(json!([rows.len(), rows.last()]), counts_and_last_rows[name], "{name}");
    }
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn the_csv_spectrum_reads_as_its_json() {
    let mut count = 0;
    for file in std::fs::read_dir(test_data("csv-spectrum/csvs")).unwrap() {
        let path = file.unwrap().path();
        let name = format!("csv-spectrum/json/{}.json", path.file_stem().unwrap().display());
        let expected: Vec<Value> = serde_json::from_str(&text(&name)).unwrap();
        let names = expected[0].as_object().unwrap().keys();
        let strings = names.fold(ValueOptions::new().infer(true), |options, name| options.field(name, "string"));
        assert_eq!(read_values(files(&path).value(strings)).await.unwrap(), expected, "{name}");
        assert_eq!(values(&name).await, expected);
        count += 1;
    }
    assert_eq!(count, 11);
}

#[tokio::test]
#[ignore = "needs the public test files"]
async fn the_dumps_of_spark_and_kcat_read_byte_for_byte() {
    let expected: Vec<Value> = text("dumps/expected.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(expected.len(), 30);
    let spelled = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| BASE64.encode(bytes));
    let as_expected = |record: Record<Vec<u8>>| {
        assert_eq!(record.topic.as_deref(), Some("orders.v1-eu"));
        let headers: Vec<_> = record.headers.iter().map(|(name, value)| (name, spelled(value))).collect();
        json!({
            "partition": record.partition, "offset": record.offset, "timestamp": record.timestamp,
            "key": spelled(&record.key), "value": spelled(&record.value), "headers": headers,
        })
    };
    for name in ["spark-parquet", "spark-partitioned", "spark-json", "kcat.json"] {
        let (path, read) = (url(test_data("dumps").join(name)), ReadOptions::new().base64(name == "spark-json"));
        let layout = if name == "kcat.json" { Layout::kcat() } else { Layout::columns() };
        let archive = ArchiveSource::builder(&path, layout).read(read.clone()).sparse(true).build().unwrap();
        for batches in [batches(files(&path).read(read).build().unwrap()).await, batches(archive).await] {
            let mut records: Vec<_> = batches.iter().flat_map(|batch| batch.byte_records().unwrap()).collect();
            records.sort_by_key(|record| record.partition);
            assert_eq!(records.into_iter().map(as_expected).collect::<Vec<_>>(), expected, "{name}");
        }
    }
    assert_says(&read_values(files(test_data("dumps/spark-json"))).await.unwrap_err(), &["Spark"]);
}
