//! Cloud stores: SeaweedFS as S3, and stand-ins that speak just enough of each service's protocol.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hybrid_source::{Checkpoint, ErrorKind};
use hybrid_source_connectors::FileSourceBuilder;
use hybrid_source_testkit::s3::Folder;
use percent_encoding::percent_decode_str;

use crate::encodings::*;
use crate::files::{ODD_NAMES, all, read_restoring, resume, sorted};
use crate::http::{Request, response, serve};
use crate::support::*;

const SECRET: &str = "hunter22";
const MODIFIED: &str = "Mon, 05 Jan 2026 10:00:00 GMT";

/// A URL's start, and dummy credentials, so that no client looks for real ones.
const CLOUDS: [(&str, &[(&str, &str)]); 5] = [
    ("s3://lake", &[("access_key_id", "dummy"), ("secret_access_key", SECRET), ("session_token", SECRET)]),
    ("gs://lake", &[("bearer_token", SECRET)]),
    ("az://lake", &[("account_name", "dummy"), ("account_key", SECRET)]),
    ("az://lake", &[("account_name", "dummy"), ("sas_token", "sv=2024&sig=hunter22")]),
    ("abfss://lake@dummy.dfs.core.windows.net", &[("account_key", SECRET)]),
];

fn in_cloud((bucket, keys): (&str, &[(&str, &str)]), endpoint: &str, path: &str) -> FileSourceBuilder {
    let source = files(format!("{bucket}/{path}")).option("endpoint", endpoint);
    keys.iter().fold(source, |source, (key, value)| source.option(*key, *value))
}

fn in_s3(folder: &Folder, path: &str) -> FileSourceBuilder {
    let source = files(format!("{}/{path}", folder.url()));
    folder.options().into_iter().fold(source, |source, (key, value)| source.option(key, value))
}

/// Answers reads and listings of the bucket `lake`, one name to a page.
fn bucket(objects: &[(String, Vec<u8>)], request: &Request) -> Vec<u8> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
    let (path, query) = request.target().split_once('?').unwrap_or((request.target(), ""));
    let parameter = |name: &str| {
        let value = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        value.map(|value| decode(&value.replace('+', " ")))
    };
    if request.header("authorization").is_none() && parameter("sig").is_none() {
        return response(401, "", "");
    }
    if let Some(prefix) = parameter("prefix") {
        let listed: Vec<_> = objects.iter().filter(|(name, _)| name.starts_with(&prefix)).collect();
        let page = parameter("marker").or(parameter("continuation-token")).map_or(0, |page| page.parse().unwrap());
        return response(200, "", listing(&listed, page, parameter("restype").is_some()));
    }
    let Some((_, content)) = objects.iter().find(|(name, _)| decode(path) == format!("/lake/{name}")) else {
        return response(404, "", "");
    };
    let headers = format!("etag: \"1\"\r\nlast-modified: {MODIFIED}\r\n");
    match request.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) {
        Some((first, last)) => {
            let headers = format!("{headers}content-range: bytes {first}-{last}/{}\r\n", content.len());
            response(206, &headers, &content[first.parse().unwrap()..=last.parse().unwrap()])
        }
        None => response(200, &headers, content),
    }
}

fn listing(objects: &[&(String, Vec<u8>)], page: usize, is_azure: bool) -> String {
    let tag = |name: &str, content: &str| format!("<{name}>{content}</{name}>");
    let entry = objects.get(page).map_or(String::new(), |(name, content)| {
        let (name, size) = (name.replace('&', "&amp;"), content.len().to_string());
        if is_azure {
            let known = tag("Last-Modified", MODIFIED) + &tag("Content-Length", &size) + &tag("Etag", "1");
            return tag("Blob", &(tag("Name", &name) + &tag("Properties", &(known + &tag("Content-Type", "")))));
        }
        let known = tag("LastModified", "2026-01-05T10:00:00Z") + &tag("Size", &size) + &tag("ETag", "\"1\"");
        tag("Contents", &(tag("Key", &name) + &known))
    });
    let next = |name| if page + 1 < objects.len() { tag(name, &(page + 1).to_string()) } else { String::new() };
    match is_azure {
        true => tag("EnumerationResults", &(tag("Blobs", &entry) + &next("NextMarker"))),
        false => tag("ListBucketResult", &(entry + &next("NextContinuationToken"))),
    }
}

fn odd_objects() -> Vec<(String, Vec<u8>)> {
    let odd = (0..).zip(ODD_NAMES).map(|(id, name)| (name, encode("jsonl", id..id + 1)));
    let others = [("a.parquet", encode("parquet", 6..9)), ("b.csv.gz", encode("csv.gz", 9..12)), ("_SUCCESS", vec![1])];
    let inside = odd.chain(others).map(|(name, content)| (format!("in 100%/{name}"), content));
    inside.chain([("in 100% too/a.jsonl".into(), encode("jsonl", 99..100))]).collect()
}

async fn assert_reads_odd_objects(source: impl Fn(&str) -> FileSourceBuilder) {
    let numbers = |values: Vec<serde_json::Value>| sorted(values.iter().map(|v| v["id"].as_i64().unwrap()).collect());
    assert_eq!(numbers(values_of(read_restoring(|| source("in 100%")).await.0)), all(0..12));
    for (path, expected) in [("in 100%/*.parquet", 6..9), ("in 100%/it's #2.jsonl", 5..6), ("nothing", 0..0)] {
        assert_eq!(numbers(read_values(source(path)).await.unwrap()), all(expected), "{path}");
    }
}

#[tokio::test]
async fn each_cloud_lists_in_pages_and_reads_any_name() {
    let objects = odd_objects();
    let endpoint = serve(move |request| bucket(&objects, request));
    for cloud in CLOUDS {
        assert_reads_odd_objects(|path| in_cloud(cloud, &endpoint, path)).await;
    }
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn s3_reads_any_name() {
    let folder = Folder::new();
    odd_objects().into_iter().for_each(|(name, content)| folder.put(&name, content));
    assert_reads_odd_objects(|path| in_s3(&folder, path)).await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn an_unread_object_may_not_be_rewritten_or_deleted() {
    let (folder, mut checkpoint) = (Folder::new(), Checkpoint::default());
    (0..2).for_each(|id| folder.put(&format!("{id}.jsonl"), encode("jsonl", id..id + 1)));
    resume(in_s3(&folder, ""), &mut checkpoint, &mut Vec::new(), 1).await.unwrap();
    let read_on = async || resume(in_s3(&folder, ""), &mut checkpoint.clone(), &mut Vec::new(), usize::MAX).await;
    for content in [encode("jsonl", 7..8), encode("jsonl", 1..3), Vec::new()] {
        folder.put("1.jsonl", content);
        assert_says(&read_on().await.unwrap_err(), &["1.jsonl", "has changed"]);
    }
    folder.delete("1.jsonl");
    assert_says(&read_on().await.unwrap_err(), &["1.jsonl", "deleted"]);
}

/// Spoils every other answer, and counts those. No request suffers over twice, or retries could fall in step for ever.
fn unreliable(mut answer: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> (String, Arc<AtomicUsize>) {
    let (spoiled, mut is_due) = (Arc::new(AtomicUsize::new(0)), false);
    let (count, mut suffered) = (spoiled.clone(), std::collections::HashMap::new());
    let endpoint = serve(move |request| {
        let whole = answer(request);
        let times =
            suffered.entry((request.target().to_owned(), request.header("range").map(str::to_owned))).or_insert(0);
        is_due = !is_due && *times < 2;
        *times += u8::from(is_due);
        match is_due.then(|| count.fetch_add(1, Ordering::Relaxed) % 5) {
            None => whole,
            Some(0) => response(503, "", "<Error><Code>SlowDown</Code></Error>"),
            Some(1) => response(429, "", ""),
            Some(2) => Vec::new(),
            Some(3) => whole[..whole.len() / 2].to_vec(),
            Some(_) => whole[..whole.len() - 1].to_vec(),
        }
    });
    (endpoint, spoiled)
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn an_s3_read_survives_throttling_and_broken_connections() {
    let folder = Folder::new();
    for (part, extension) in (0..).zip(["jsonl", "parquet", "csv.gz", "avro"]) {
        folder.put(&format!("{part}.{extension}"), encode(extension, part * 60_000..(part + 1) * 60_000));
    }
    let server = folder.endpoint().replace("http://", "");
    let (proxy, spoiled) = unreliable(move |request| {
        let (mut connection, mut answer) = (std::net::TcpStream::connect(&server).unwrap(), Vec::new());
        write!(connection, "{}connection: close\r\n\r\n", request.head).unwrap();
        connection.read_to_end(&mut answer).unwrap();
        answer
    });
    let source = in_s3(&folder, "").option("endpoint", proxy).split_size(1_500_000);
    assert!(sorted(ids(&read_all(source.build().unwrap()).await.unwrap())) == all(0..240_000));
    assert!(spoiled.load(Ordering::Relaxed) >= 10);
}

#[tokio::test]
async fn each_cloud_survives_throttling_and_broken_connections() {
    for cloud in &CLOUDS[..3] {
        let objects = [("in/a.jsonl".to_owned(), encode("jsonl", 0..3)), ("in/b.pq".into(), encode("parquet", 3..6))];
        let (endpoint, spoiled) = unreliable(move |request| bucket(&objects, request));
        assert_eq!(ids(&read_all(in_cloud(*cloud, &endpoint, "in").build().unwrap()).await.unwrap()), all(0..6));
        assert!(spoiled.load(Ordering::Relaxed) >= 5);
    }
}

#[tokio::test]
async fn a_broken_listing_is_tried_again() {
    for cloud in &CLOUDS[..3] {
        let (objects, mut is_first) = ([("in/a.jsonl".to_owned(), encode("jsonl", 0..3))], true);
        let endpoint = serve(move |request| {
            let whole = bucket(&objects, request);
            whole[..whole.len() - usize::from(std::mem::take(&mut is_first))].to_vec()
        });
        assert_eq!(ids(&read_all(in_cloud(*cloud, &endpoint, "in").build().unwrap()).await.unwrap()), all(0..3));
    }
}

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn s3_refuses_a_wrong_key_at_once() {
    let error = read_values(in_s3(&Folder::new(), "").option("secret_access_key", SECRET)).await.unwrap_err();
    assert_says(&error, &["403", "SignatureDoesNotMatch"]);
    assert!(error.kind() == ErrorKind::Failed && !format!("{error:?}").contains(SECRET), "{error:?}");
}

#[tokio::test]
async fn a_refusal_that_quotes_the_request_shows_no_secret() {
    for body in ["<?xml version=\"1.0\"?><Error><Code>Denied</Code>HEAD</Error>", "<html>HEAD</html>", "HEAD"] {
        let endpoint = serve(move |request| response(403, "", body.replace("HEAD", &request.head)));
        for cloud in CLOUDS {
            let error = read_values(in_cloud(cloud, &endpoint, "in")).await.unwrap_err();
            assert_says(&error, &[cloud.0, "403"]);
            assert!(error.kind() == ErrorKind::Failed && !format!("{error:?}").contains(SECRET), "{error:?}");
        }
    }
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_shows_no_secret() {
    let (endpoint, [s3, gcs, azure, ..]) = (serve(|_| response(403, "", "")), CLOUDS);
    let with_login = endpoint.replace("//", "//ann:hunter22@");
    let cases = [
        (s3, "secret_key", SECRET, "`secret_key` is not an option"),
        (s3, "session_token", "hunter22\nx", "`session_token`"),
        (s3, "endpoint", &with_login, "`endpoint`"),
        (s3, "endpoint", &endpoint.replace("http://", ""), "`endpoint`"),
        (gcs, "service_account", r#"{"private_key":"hunter22"}"#, "service account"),
        (gcs, "service_account_key", "\"hunter22\"", "service account"),
        (azure, "account_key", "hunter22!", "az://lake"),
    ];
    for (cloud, key, value, reason) in cases {
        let error = in_cloud(cloud, &endpoint, "in").option(key, value).build().err().expect(key);
        assert_says(&error, &[reason]);
        assert!(error.kind() == ErrorKind::Config && !format!("{error:?}").contains(SECRET), "{error:?}");
    }
    for bucket in ["s3://ann:hunter22@lake", "s3://ann:a/hunter22@lake", "az://lake/in?sv=1&sig=hunter22"] {
        let error = in_cloud((bucket, s3.1), &endpoint, "in").build().err().expect(bucket);
        assert!(
            error.to_string().contains("password or a query") && !format!("{error:?}").contains(SECRET),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_holds_no_secret() {
    let objects = odd_objects();
    let endpoint = serve(move |request| bucket(&objects, request));
    for cloud in CLOUDS {
        let mut checkpoint = Checkpoint::default();
        resume(in_cloud(cloud, &endpoint, "in 100%"), &mut checkpoint, &mut Vec::new(), 1).await.unwrap();
        let saved = checkpoint.to_bytes().escape_ascii().to_string();
        assert!(saved.contains("a.parquet") && !saved.contains(SECRET));
    }
}
