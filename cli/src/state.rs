//! Shows a checkpoint.

use std::io::{self, Write};
use std::ops::Range;

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_connectors::job::{Connectors, Job, JobState, checkpoints_at, cut_json};
use hybrid_source_connectors::{Cut, FileSplit, KafkaSplit};
use hybrid_source_shell::exit::Exit;
use indicatif::HumanBytes;
use serde_json::{Value, json};

const MOST_FILES_SHOWN: usize = 20;

pub(crate) async fn run(url: &str, connectors: Connectors, as_json: bool) -> Result<Exit> {
    let store = match url.ends_with(".toml") {
        true => Job::load_with(url, connectors)?
            .checkpoints()
            .cloned()
            .ok_or_else(|| Error::config(format!("{url} has no [checkpoint]")))?,
        false => checkpoints_at(url)?,
    };
    let (number, checkpoint) = store
        .latest()
        .await
        .map_err(Error::from)?
        .ok_or_else(|| Error::failed(format!("{store} holds no checkpoint")))?;
    let state = JobState::of(&checkpoint)?
        .ok_or_else(|| Error::failed(format!("the run that made {store} ended before it had any state")))?;
    if state.is_opaque {
        let error = Error::failed(format!("checkpoint {number} is a SQL query's in an older format"));
        return Err(error.with_help("resume the query once with this release of hybrid-sql").into());
    }
    let mut out = io::BufWriter::new(io::stdout());
    if as_json { writeln!(out, "{}", to_json(number, &state)) } else { write_text(number, &state, &mut out) }?;
    out.flush()?;
    Ok(Exit::Done)
}

fn to_json(number: u64, state: &JobState) -> Value {
    if state.tables.is_empty() {
        return positions_json(json!({"checkpoint": number}), state);
    }
    let tables: Vec<_> = state.tables.iter().map(|(name, own)| positions_json(json!({"table": name}), own)).collect();
    let steps: Vec<_> = state.steps.iter().map(|(step, bytes)| json!({"step": step, "bytes": bytes})).collect();
    json!({"checkpoint": number, "job": state.identity, "tables": tables, "state": steps})
}

/// Adds to the members of `head`.
fn positions_json(mut head: Value, state: &JobState) -> Value {
    let file = |split: &FileSplit| {
        let offsets = split.offsets().map(|range| {
            json!({"topic": range.partition.topic(), "partition": range.partition.partition(), "first": range.first, "last": range.last, "count": range.count})
        });
        json!({"path": split.path(), "rows": split.rows(), "offsets": offsets.collect::<Vec<_>>()})
    };
    let in_kafka = |split: &KafkaSplit| json!({"topic": split.partition().topic(), "partition": split.partition().partition(), "offset": split.offset(), "stop": split.stop()});
    let in_archive = |(cut, finished): &(Cut, bool)| json!({"topic": cut.partition().topic(), "partition": cut.partition().partition(), "offset": cut.offset(), "finished": finished});
    let members = json!({
        "job": state.identity,
        "source": state.source_index + 1,
        "switches": state.switches,
        "positions": state.archive.iter().map(in_archive).chain(state.kafka.iter().map(in_kafka)).collect::<Vec<_>>(),
        "files": state.files.iter().map(file).collect::<Vec<_>>(),
        "finished_files": state.finished_files.iter().map(file).collect::<Vec<_>>(),
        "handoff": state.handoff.iter().map(cut_json).collect::<Vec<_>>(),
    });
    for (name, member) in members.as_object().into_iter().flatten() {
        head[name] = member.clone();
    }
    head
}

fn write_text(number: u64, state: &JobState, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "checkpoint {number} of: {}", state.identity)?;
    if state.tables.is_empty() {
        return write_positions(state, out);
    }
    for (name, own) in &state.tables {
        writeln!(out, "\ntable {name}: {}", own.identity)?;
        write_positions(own, out)?;
    }
    writeln!(out)?;
    let steps = state.steps.iter().map(|(step, bytes)| vec![HumanBytes(*bytes).to_string(), step.clone()]);
    write_table(out, &["state", "step"], steps.collect())
}

fn write_positions(state: &JobState, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "reading source {}; switches so far: {}", state.source_index + 1, state.switches)?;
    if !state.files.is_empty() || !state.finished_files.is_empty() {
        writeln!(out, "file splits: {} finished, {} to go", state.finished_files.len(), state.files.len())?;
    }
    let begun = state.files.iter().filter(|split| split.rows() > 0).map(|split| (split, "begun"));
    let files = begun.chain(state.finished_files.iter().rev().map(|split| (split, "finished"))).take(MOST_FILES_SHOWN);
    write_table(
        out,
        &["file", "rows read", ""],
        files.map(|(split, word)| vec![split.path().into(), split.rows().to_string(), word.into()]).collect(),
    )?;
    let in_archive = |(cut, finished): &(Cut, bool)| {
        vec![
            cut.partition().to_string(),
            cut.offset().to_string(),
            cut.records().to_string(),
            if *finished { "finished" } else { "" }.into(),
        ]
    };
    write_table(out, &["partition", "next offset", "records", ""], state.archive.iter().map(in_archive).collect())?;
    let in_kafka = |split: &KafkaSplit| {
        let cut = state.handoff.iter().find(|cut| cut.partition() == split.partition()).map(Cut::offset);
        let number = |offset: Option<i64>| offset.map_or("-".into(), |offset| offset.to_string());
        vec![split.partition().to_string(), split.offset().to_string(), number(split.stop()), number(cut)]
    };
    write_table(out, &["partition", "next offset", "stop", "handoff at"], state.kafka.iter().map(in_kafka).collect())
}

pub(crate) fn offsets_text(offsets: Option<Range<i64>>) -> String {
    offsets
        .filter(|offsets| !offsets.is_empty())
        .map_or("-".into(), |offsets| format!("{}..={}", offsets.start, offsets.end - 1))
}

/// Writes nothing if there are no rows.
pub(crate) fn write_table(out: &mut impl Write, header: &[&str], mut rows: Vec<Vec<String>>) -> io::Result<()> {
    if !rows.is_empty() {
        rows.insert(0, header.iter().map(|&title| title.into()).collect());
    }
    let widths: Vec<_> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())
    })
}
