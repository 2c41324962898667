//! CSV as people and spreadsheets save it.

use hybrid_source_connectors::ReadOptions;
use serde_json::json;
use tempfile::tempdir;

use crate::encodings::*;
use crate::support::*;
use crate::warnings::Warnings;

#[tokio::test]
async fn other_delimiters_titles_and_padding_read_as_the_clean_file() {
    let saved = [
        "id,name,price\n1,Ann,1.5\n2,Bo,20\n",
        "id;name;price\r\n1;Ann;1,5\r\n2;Bo;20\r\n",
        "id\tname\tprice\n1\tAnn\t1.5\n2\tBo\t20\n",
        "id|name|price\n1|Ann|1.5\n2|Bo|20\n",
        "sep=;\nid;name;price\n1;Ann;1.5\n2;Bo;20\n",
        "id, name, price\n1, Ann, 1.5\n2, Bo, 20\n",
        "\"id\",\"name\",\"price\"\n\"1\",\"Ann\",\"1.5\"\n\"2\",\"Bo\",\"20\"\n",
        "id,name,price,,\n1,Ann,1.5,,\n,,,,\n2,Bo,20,,\n,,,,\n",
        "Sales of January,,\n,,\nid,name,price\n1,Ann,1.5\n2,Bo,20\n",
        "Sales of January\n\nid;name;price\n1;Ann;1,5\n2;Bo;20\n",
        "# exported today, by hand\nid,name,price\n1,Ann,1.5\n2,Bo,20\n",
    ];
    let expected = json!([{"id": 1, "name": "Ann", "price": 1.5}, {"id": 2, "name": "Bo", "price": 20.0}]);
    for content in saved {
        for name in ["a.csv", "a.tsv"] {
            let values = file_values(name, content).await;
            assert_eq!(values.as_ref().ok(), Some(&expected), "{name} {content:?}: {values:?}");
        }
    }
}

#[tokio::test]
async fn cells_keep_their_text() {
    let cases = [
        ("a,b\n007,1\n12,x\n", json!([{"a": "007", "b": "1"}, {"a": "12", "b": "x"}])),
        ("a,b,c\n,\"\",1\nx,y,\n", json!([{"a": null, "b": "", "c": 1}, {"a": "x", "b": "y", "c": null}])),
        ("a,b\n\"1\n\n\"\"2\"\"\",5\" nail\n", json!([{"a": "1\n\n\"2\"", "b": "5\" nail"}])),
        ("a,b\nTRUE,x;y;z\nfalse, u|v\n", json!([{"a": true, "b": "x;y;z"}, {"a": false, "b": " u|v"}])),
        (",a\n0,x\n", json!([{"column_1": 0, "a": "x"}])),
        ("a\nx\n\"\"\ny\n", json!([{"a": "x"}, {"a": ""}, {"a": "y"}])),
        ("a,b\n\u{feff}x,1\n", json!([{"a": "\u{feff}x", "b": 1}])),
    ];
    for (content, expected) in cases {
        assert_eq!(file_values("a.csv", content).await.unwrap(), expected, "{content:?}");
    }
}

#[tokio::test]
async fn what_is_wrong_or_ambiguous_is_named() {
    let cases: [(&[u8], &[&str]); 8] = [
        (b"a,b\n1,2\n\n3\n", &["line 4:", "1 cells"]),
        (b"a,b\r\n\"1\r\n\",2\r\n3,4\r\n5,6,7\r\n", &["line 5:", "3 cells"]),
        (b"a,b\n1,2\n3,\"x\n4,y\n", &["line 3", "never closed"]),
        (b"a,b\n1,\"x\n2,\"y\n3,z\n", &["line 2:", "closing quote"]),
        (b"a,b\n1,caf\xe9\n", &["line 2:", "UTF-8"]),
        (b"a,caf\xe9\n1,2\n", &["header", "UTF-8"]),
        (b"a,a\n1,2\n", &["`a` twice"]),
        (b"tags\nred|green\nblue|green\n", &["`tags`", "delimiter"]),
    ];
    for (content, parts) in cases {
        let outcome = file_values("a.csv", content).await;
        assert_says(&outcome.expect_err(&content.escape_ascii().to_string()), &[&["a.csv"], parts].concat());
    }
    assert_says(&file_values("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR").await.unwrap_err(), &["a.csv", "UTF-8"]);
    assert_says(&file_values("a.csv", b"\x7fELF\x02\x01\x01\0\0\0").await.unwrap_err(), &["a.csv", "not text"]);
}

#[tokio::test]
async fn the_header_and_the_delimiter_can_be_given() {
    let read = async |content, options| values_of(read_file("a.csv", content, |s| s.read(options)).await.unwrap());
    let named = ReadOptions::new().header(["id", "name"]);
    for content in ["0,né 0\n1,né 1", "\u{feff}0;né 0\n1;né 1", "ID,name\n0,né 0\n1,né 1"] {
        assert_eq!(read(content, named.clone()).await, [row(0), row(1)], "{content:?}");
    }
    assert_eq!(read("id^name\n0^né 0", ReadOptions::new().delimiter(b'^')).await, [row(0)]);
    assert_eq!(
        read("tags\na|b\nc|d", ReadOptions::new().delimiter(b',')).await,
        [json!({"tags": "a|b"}), json!({"tags": "c|d"})]
    );
}

#[tokio::test]
async fn a_title_is_reported_and_a_first_row_that_looks_like_data_is_refused() {
    let folder = tempdir().unwrap();
    let warnings = Warnings::about(url(&folder));
    assert_eq!(read_values(files(write(folder.path(), "a.csv", "Sales,,\nid,a,b\n1,2,3\n"))).await.unwrap().len(), 1);
    warnings.assert_are(&["for a title"]);

    assert_says(&file_values("a.csv", "1,Ann\n2,Bo\n").await.unwrap_err(), &["may have no header", "`header`"]);
    let by_year = ReadOptions::new().header(["name", "2025"]);
    let rows = read_file("a.csv", "name,2025\nAnn,7\n", |source| source.read(by_year)).await.unwrap();
    assert_eq!(values_of(rows), [json!({"name": "Ann", "2025": 7})]);
}
