//! Findings as JSON. Scripts depend on these names.

use hybrid_source_handoff::{Cut, Gap};
use hybrid_source_records::TopicPartition;
use serde_json::{Value, json};

use crate::{CheckReport, PartitionReport};

fn gaps(report: &CheckReport) -> &[Gap] {
    report.error.as_ref().and_then(|error| error.payload::<Vec<Gap>>()).map_or(&[], Vec::as_slice)
}

/// One word for how the partition's handoff stands.
pub fn partition_status(report: &CheckReport, partition: &TopicPartition, found: &PartitionReport) -> &'static str {
    let names_it = |error: &hybrid_source::Error| error.message().starts_with(&format!("{partition} "));
    match &found.cut {
        _ if gaps(report).iter().any(|gap| gap.partition() == partition) => "gap",
        _ if report.error.as_ref().is_some_and(names_it) => "refused",
        _ if report.error.is_some() || report.skips_a_handoff => "unchecked",
        Some(cut) if cut.has_accepted_risk() => "accepted",
        Some(cut) if cut.log().is_some() && cut.records() > 0 && !cut.is_verified() => "unverified",
        _ => "exact",
    }
}

/// What `hybrid check --json` prints.
pub fn check_json(report: &CheckReport) -> Value {
    let partition = |(partition, found): (&TopicPartition, &PartitionReport)| {
        let mut entry = found
            .cut
            .as_ref()
            .map_or(json!({"topic": partition.topic(), "partition": partition.partition()}), cut_json);
        (entry["log_start"], entry["log_end"]) =
            (json!(found.log.as_ref().map(|log| log.start)), json!(found.log.as_ref().map(|log| log.end)));
        entry["status"] = partition_status(report, partition, found).into();
        entry
    };
    json!({
        "ok": report.error.is_none(),
        "records": report.records,
        "partitions": report.partitions.iter().map(partition).collect::<Vec<_>>(),
        "lacks": report.lacks,
        "assumptions": report.assumptions,
        "gaps": gaps(report).iter().map(Gap::to_string).collect::<Vec<_>>(),
        "error": report.error.as_ref().map(|error| json!({"message": error.message(), "help": error.help()})),
    })
}

/// A cut, as `check` and `state` show it.
pub fn cut_json(cut: &Cut) -> Value {
    json!({
        "topic": cut.partition().topic(),
        "partition": cut.partition().partition(),
        "first": cut.first(),
        "records": cut.records(),
        "cut": cut.offset(),
        "verified": cut.is_verified(),
        "doubt": cut.doubt(),
    })
}
