//! Findings as JSON. Scripts depend on these names.

use hybrid_source_handoff::{Cut, Gap};
use hybrid_source_records::TopicPartition;
use serde_json::{Value, json};

use crate::{CheckReport, PartitionReport};

impl CheckReport {
    fn gaps(&self) -> &[Gap] {
        self.error.as_ref().and_then(|error| error.payload::<Vec<Gap>>()).map_or(&[], Vec::as_slice)
    }

    /// One word for how the partition's handoff stands.
    pub fn status(&self, partition: &TopicPartition) -> &'static str {
        let names_it = |error: &hybrid_source::Error| error.payload() == Some(partition);
        match self.partitions.get(partition).and_then(|found| found.cut.as_ref()) {
            _ if self.gaps().iter().any(|gap| gap.partition() == partition) => "gap",
            _ if self.error.as_ref().is_some_and(names_it) => "refused",
            _ if self.error.is_some() || self.skips_a_handoff => "unchecked",
            Some(cut) if cut.has_accepted_risk() => "accepted",
            Some(cut) if cut.log().is_some() && cut.records() > 0 && !cut.is_verified() => "unverified",
            _ => "exact",
        }
    }

    /// What `hybrid check --json` prints.
    pub fn to_json(&self) -> Value {
        let partition = |(partition, found): (&TopicPartition, &PartitionReport)| {
            let mut entry = found
                .cut
                .as_ref()
                .map_or(json!({"topic": partition.topic(), "partition": partition.partition()}), cut_json);
            (entry["log_start"], entry["log_end"]) =
                (json!(found.log.as_ref().map(|log| log.start)), json!(found.log.as_ref().map(|log| log.end)));
            entry["status"] = self.status(partition).into();
            entry
        };
        json!({
            "ok": self.error.is_none(),
            "records": self.records,
            "partitions": self.partitions.iter().map(partition).collect::<Vec<_>>(),
            "lacks": self.lacks,
            "assumptions": self.assumptions,
            "gaps": self.gaps().iter().map(Gap::to_string).collect::<Vec<_>>(),
            "error": error_json(self.error.as_ref()),
        })
    }
}

pub(crate) fn error_json(error: Option<&hybrid_source::Error>) -> Value {
    error.map(|error| json!({"message": error.message(), "help": error.help()})).into()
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
