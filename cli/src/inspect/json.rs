//! What `hybrid inspect --json` prints. Scripts depend on these names.

use serde_json::{Value, json};

use super::values::Values;
use super::{Findings, Sides, is_compacted};
use crate::ad_hoc::history;

pub(super) fn of(findings: &Findings) -> Value {
    let history = findings.history.as_ref().map(|(overview, values)| {
        json!({
            "files": overview.files,
            "bytes": overview.bytes,
            "table": overview.table,
            "layout": history::layout(overview),
            "formats": overview.formats,
            "topics": history::topics(overview),
            "keeps": overview.keeps,
            "values": values.form.map(|form| form.name()),
            "fields": fields(values),
            "indexed": overview.is_indexed,
            "missing_files": overview.missing_files,
            "unread_files": overview.unread_files,
        })
    });
    let topics = findings.topics.iter().map(|(name, (topic, values))| {
        json!({
            "topic": name,
            "compacted": is_compacted(topic),
            "retention_ms": topic.settings.get("retention.ms").and_then(|millis| millis.parse::<i64>().ok()),
            "has_holes": topic.has_holes,
            "values": values.form.map(|form| form.name()),
            "fields": fields(values),
        })
    });
    let partitions = findings.partitions().into_iter().map(|(partition, Sides { archive, log })| {
        json!({
            "topic": partition.topic(),
            "partition": partition.partition(),
            "files": archive.map(|own| own.files),
            "first": archive.and_then(|own| own.first),
            "last": archive.and_then(|own| own.last),
            "last_is_exact": archive.map(|own| own.is_last_exact),
            "first_time": archive.and_then(|own| own.first_time),
            "last_time": archive.and_then(|own| own.last_time),
            "log_start": log.map(|own| own.offsets.start),
            "log_end": log.map(|own| own.offsets.end),
            "log_first_time": log.and_then(|own| own.first_time),
            "log_last_time": log.and_then(|own| own.last_time),
        })
    });
    json!({
        "ok": findings.error.is_none(),
        "history": history,
        "kafka": topics.collect::<Vec<_>>(),
        "partitions": partitions.collect::<Vec<_>>(),
        "notes": findings.notes(),
        "error": findings.error.as_ref().map(|error| json!({"message": error.message(), "help": error.help()})),
    })
}

fn fields(values: &Values) -> Value {
    values.fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect()
}
