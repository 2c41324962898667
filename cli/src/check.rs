//! Shows what `hybrid check` found.

use std::io::Write;

use anyhow::Result;
use hybrid_source_connectors::TopicPartition;
use hybrid_source_connectors::job::{CheckReport, Job, PartitionReport};
use hybrid_source_shell::exit::Exit;

use crate::state::{offsets_text, write_table};

pub(crate) async fn run(job: &Job, as_json: bool) -> Result<Exit> {
    let report = match job.check().await {
        Ok(report) => report,
        Err(error) if as_json => {
            let mut report = CheckReport::default();
            report.error = Some(error);
            report
        }
        Err(error) => return Err(error.into()),
    };
    let shown = if as_json {
        writeln!(std::io::stdout(), "{}", report.to_json())
    } else {
        write_text(&report, &mut std::io::stdout())
    };
    report.error.map_or(Ok(()), Err)?;
    Ok(shown.map(|()| Exit::Done)?)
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
