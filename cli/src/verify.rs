//! Shows what `hybrid verify` found.

use std::io::{Stdout, Write};

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_connectors::TopicPartition;
use hybrid_source_connectors::job::{Job, VerifiedPartition, VerifyReport};
use hybrid_source_shell::exit::Exit;
use indicatif::HumanCount;

use crate::report::{self, Report};
use crate::state::{offsets_text, write_table};

pub(crate) async fn run(job: &Job, as_json: bool) -> Result<Exit> {
    report::show(job.verify().await, as_json, |error| {
        let mut report = VerifyReport::default();
        (report.job, report.time, report.error) =
            (job.name().into(), chrono::Utc::now().timestamp_millis(), Some(error));
        report
    })
}

impl Report for VerifyReport {
    fn json(&self) -> serde_json::Value {
        self.to_json()
    }

    fn write_text(&self, out: &mut Stdout) -> std::io::Result<()> {
        write_text(self, out)
    }

    fn into_error(self) -> Option<Error> {
        self.error
    }
}

fn write_text(report: &VerifyReport, out: &mut impl Write) -> std::io::Result<()> {
    let row = |(partition, own): (&TopicPartition, &VerifiedPartition)| {
        let name = match (partition.topic(), partition.partition()) {
            ("", ..0) => "-".into(),
            (topic, ..0) => topic.into(),
            _ => partition.to_string(),
        };
        let offsets = offsets_text(own.offsets.map(|(first, last)| first..last + 1));
        let status = if own.is_same { "same" } else { "different" };
        vec![
            name,
            offsets,
            own.records.to_string(),
            own.sink_records.to_string(),
            own.behind.to_string(),
            status.into(),
        ]
    };
    write_table(
        out,
        &["partition", "offsets", "source", "sink", "behind", "status"],
        report.partitions.iter().map(row).collect(),
    )?;
    report.differences.iter().try_for_each(|difference| writeln!(out, "{difference}"))?;
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
    let verdict = if report.error.is_none() { "the sink has the same" } else { "the sink differs" };
    let (time, records) =
        (chrono::DateTime::from_timestamp_millis(report.time).unwrap_or_default(), HumanCount(report.records()));
    let is_behind = report.partitions.values().any(|own| own.behind > 0);
    let rest = if is_behind { "; Kafka has more, which the job has yet to copy" } else { "" };
    writeln!(
        out,
        "{}, checkpoint {}, {time:.0?}: the source has {records} records up to the job's last commit, and {verdict}{rest}",
        report.job, report.checkpoint
    )
}
