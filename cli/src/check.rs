//! Shows what `hybrid check` found.

use std::io::{Stdout, Write};

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_connectors::TopicPartition;
use hybrid_source_connectors::job::{CheckReport, Job, PartitionReport};
use hybrid_source_shell::exit::Exit;

use crate::report::{self, Report};
use crate::state::{offsets_text, write_table};

pub(crate) async fn run(job: &Job, as_json: bool) -> Result<Exit> {
    report::show(job.check().await, as_json, |error| {
        let mut report = CheckReport::default();
        report.error = Some(error);
        report
    })
}

impl Report for CheckReport {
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

fn write_text(report: &CheckReport, out: &mut impl Write) -> std::io::Result<()> {
    let row = |(partition, found): (&TopicPartition, &PartitionReport)| {
        let cut = found.cut.as_ref();
        vec![
            partition.to_string(),
            offsets_text(cut.and_then(|cut| Some(cut.first()?..cut.offset()))),
            cut.map_or(0, |cut| cut.records()).to_string(),
            offsets_text(found.log.clone()),
            cut.map_or("-".into(), |cut| cut.offset().to_string()),
            report.status(partition).into(),
        ]
    };
    write_table(
        out,
        &["partition", "history", "records", "kafka holds", "cut", "status"],
        report.partitions.iter().map(row).collect(),
    )?;
    for (partition, found) in &report.partitions {
        if let Some(doubt) = found.cut.as_ref().and_then(|cut| cut.doubt()) {
            writeln!(out, "{partition}: Kafka takes over early, because {doubt}")?;
        }
    }
    if report.partitions.keys().any(|partition| report.status(partition) == "unverified") {
        writeln!(out, "unverified: the offsets fit, but history's last record was not compared with Kafka's")?;
    }
    writeln!(out, "history has {} records left to give", report.records)?;
    if !report.lacks.is_empty() {
        writeln!(out, "history has no {}", report.lacks.join(", no "))?;
    }
    report.assumptions.iter().try_for_each(|assumption| writeln!(out, "note: {assumption}"))
}
