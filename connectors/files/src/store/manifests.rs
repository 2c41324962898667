//! The files in which an export lists its data files. They are known by both their names and their content.

use hybrid_source::Result;
use serde_json::Value;

use super::{Entry, Store};

/// Enough for some 100,000 files.
const MOST_BYTES: u64 = 32 << 20;

pub(super) fn leave_out(store: &Store, entries: &mut Vec<Entry>) -> Result<()> {
    let mut kept = Vec::with_capacity(entries.len());
    for entry in entries.drain(..) {
        if is_manifest(store, &entry)? {
            tracing::debug!("{} is an export's manifest, and not data", store.name(&entry.path));
        } else {
            kept.push(entry);
        }
    }
    *entries = kept;
    Ok(())
}

fn is_manifest(store: &Store, entry: &Entry) -> Result<bool> {
    const ENDINGS: [&str; 5] =
        ["manifest", "manifest.json", "-manifest.csv", "manifest-summary.json", "manifest-files.json"];
    const CHECKSUMS: [&str; 3] = ["manifest.checksum", "manifest-summary.md5", "manifest-files.md5"];
    let is_named = |endings: &[&str]| endings.iter().any(|ending| entry.path.ends_with(ending));
    if entry.size > MOST_BYTES || !is_named(&ENDINGS) {
        return Ok(is_named(&CHECKSUMS) && entry.size <= 64);
    }
    let content = store.object(entry)?.read(0..entry.size)?;
    let first = serde_json::Deserializer::from_slice(&content).into_iter::<Value>().next();
    Ok(match first {
        Some(Ok(object)) => {
            let is_redshift =
                object["entries"].as_array().is_some_and(|all| all.iter().all(|own| own["url"].is_string()));
            let is_inventory = object["destinationBucket"].is_string() && object["files"].is_array();
            let is_dynamodb = object["dataFileS3Key"].is_string() || object["manifestFilesS3Key"].is_string();
            is_redshift || is_inventory || is_dynamodb
        }
        // Athena's has one URL on each line.
        _ => content
            .trim_ascii()
            .split(|&byte| byte == b'\n')
            .all(|line| line.starts_with(b"s3://") && !line.contains(&b',')),
    })
}
