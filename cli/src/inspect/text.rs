//! What `hybrid inspect` prints for people.

use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use hybrid_source_files::Overview;
use hybrid_source_kafka::TopicOverview;
use indicatif::{HumanBytes, HumanCount, HumanDuration};

use super::values::Values;
use super::{Findings, Sides, is_compacted};
use crate::ad_hoc::{history, strings};
use crate::state::write_table;

const BAR_WIDTH: i128 = 24;
const MOST_PARTITIONS: usize = 64;
const MOST_FIELDS: usize = 60;

pub(super) fn write(findings: &Findings, out: &mut impl Write) -> io::Result<()> {
    if let Some(((overview, values), source)) = findings.history.as_ref().zip(findings.files()) {
        writeln!(out, "{}", printable(&strings(source, "url").concat()))?;
        write_history(overview, out)?;
        write_values(values, out)?;
        writeln!(out)?;
    }
    for (name, (topic, values)) in &findings.topics {
        writeln!(out, "{name}, in Kafka")?;
        line(out, "log", &describe_log(topic))?;
        write_values(values, out)?;
        writeln!(out)?;
    }
    write_partitions(findings, out)?;
    findings.notes().iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))
}

/// A name from a file must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().map(|own| if own.is_control() { own.escape_default().to_string() } else { own.into() }).collect()
}

fn line(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "  {label:8}{}", printable(text))
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

pub(super) fn describe_layout(layout: &str) -> &'static str {
    match layout {
        "confluent" => "named as Confluent's sinks do",
        "aiven" => "named as Aiven's sinks do",
        "lenses" => "named as the Lenses sink does",
        "secor" => "named as Secor does",
        "kcat" => "the output of kcat -J",
        "columns" | "console" => "each row has its partition and offset",
        _ => "a pattern of your own",
    }
}

fn write_history(overview: &Overview, out: &mut impl Write) -> io::Result<()> {
    if let Some(table) = &overview.table {
        line(out, "table", table)?;
    }
    let formats = Vec::from_iter(overview.formats.keys().map(String::as_str)).join(" and ");
    let parts = [HumanCount(overview.files as u64).to_string(), formats, HumanBytes(overview.bytes).to_string()];
    line(out, "files", &Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", "))?;
    match history::layout(overview) {
        Some(_) if overview.is_indexed => line(out, "layout", "columns: written by a files sink, with its index")?,
        Some(layout) => line(out, "layout", &format!("{layout}: {}", describe_layout(&layout)))?,
        None if overview.sample.is_empty() => {}
        None => line(out, "layout", "none: plain rows, with no offsets")?,
    }
    let topics = history::topics(overview);
    if !topics.is_empty() {
        line(out, "topics", &topics.join(", "))?;
    }
    if !overview.sample.is_empty() && history::layout(overview).is_some() {
        line(out, "keeps", &describe_keeps(overview))?;
    }
    Ok(())
}

pub(super) fn describe_keeps(overview: &Overview) -> String {
    let (kept, lacking): (Vec<_>, Vec<_>) =
        ["offsets", "timestamps", "keys", "headers"].into_iter().partition(|part| overview.keeps.contains(part));
    let kept = [vec!["values"], kept].concat().join(", ");
    if lacking.is_empty() { kept } else { format!("{kept}; no {}", lacking.join(", no ")) }
}

fn write_values(values: &Values, out: &mut impl Write) -> io::Result<()> {
    let Some(form) = values.form else { return Ok(()) };
    line(out, "values", &format!("{}{}", if values.is_mixed { "mostly " } else { "" }, form.description()))?;
    let shown = &values.fields[..values.fields.len().min(MOST_FIELDS)];
    let width = shown.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(40);
    for (name, kind) in shown {
        line(out, "", &format!("{name:width$}  {kind}"))?;
    }
    match values.fields.len() - shown.len() {
        0 => Ok(()),
        more => line(out, "", &format!("and {more} more, which --json has")),
    }
}

fn describe_log(topic: &TopicOverview) -> String {
    let mut parts = vec![counted(topic.partitions.len(), "partition")];
    let deletes = topic.settings.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
    match topic.settings.get("retention.ms").filter(|_| deletes).map(|millis| millis.parse::<u64>()) {
        Some(Ok(millis)) => parts.push(format!("kept for {}", HumanDuration(Duration::from_millis(millis)))),
        Some(Err(_)) => parts.push("kept with no limit of time".into()),
        None => {}
    }
    if is_compacted(topic) == Some(true) {
        parts.push("compacted".into());
    } else if topic.has_holes {
        parts.push("with holes in its offsets, as transactions leave".into());
    }
    parts.join(", ")
}

fn write_partitions(findings: &Findings, out: &mut impl Write) -> io::Result<()> {
    let (partitions, mut rows) = (findings.partitions(), Vec::new());
    for (partition, sides) in partitions.iter().take(MOST_PARTITIONS) {
        let mut name = printable(&partition.to_string());
        for row in rows_of(sides) {
            rows.push([vec![std::mem::take(&mut name)], row].concat());
        }
    }
    let mut header = vec!["partition", "in", "offsets", "", "times (UTC)"];
    if rows.iter().all(|row| row[4].is_empty()) {
        header.pop();
    }
    write_table(out, &header, rows)?;
    if partitions.len() > MOST_PARTITIONS {
        writeln!(out, "and {} more partitions, which --json has", partitions.len() - MOST_PARTITIONS)?;
    }
    if partitions.values().take(MOST_PARTITIONS).any(|sides| sides.archive.is_some_and(|own| !own.is_last_exact)) {
        writeln!(out, "+: or later, since no name or row that was read says where the files end")?;
    }
    Ok(())
}

fn rows_of(sides: &Sides<'_>) -> Vec<Vec<String>> {
    let archived = sides.archive.and_then(|own| Some(own.first.or(own.last)?..own.last? + 1));
    let spans = || archived.iter().chain(sides.log.map(|log| &log.offsets));
    let whole = spans().map(|span| span.start).min().unwrap_or(0)..spans().map(|span| span.end).max().unwrap_or(0);
    let mut rows = Vec::new();
    if let Some((own, span)) = sides.archive.zip(archived.as_ref()) {
        let first = own.first.map_or("?".into(), |first| first.to_string());
        let offsets = format!("{first} to {}{}", span.end - 1, if own.is_last_exact { "" } else { "+" });
        rows.push(vec![
            counted(own.files, "file"),
            offsets,
            bar(span, &whole, '█'),
            times(own.first_time, own.last_time),
        ]);
    }
    if let Some(span) = sides.between() {
        let place = if sides.archive.is_some_and(|own| own.is_last_exact) { "neither" } else { "neither?" };
        rows.push(vec![
            place.into(),
            format!("{} to {}", span.start, span.end - 1),
            bar(&span, &whole, '!'),
            String::new(),
        ]);
    }
    if let Some(log) = sides.log {
        let span = &log.offsets;
        let offsets = if span.is_empty() {
            format!("none, next {}", span.end)
        } else {
            format!("{} to {}", span.start, span.end - 1)
        };
        rows.push(vec!["Kafka".into(), offsets, bar(span, &whole, '▒'), times(log.first_time, log.last_time)]);
    }
    rows
}

fn bar(span: &Range<i64>, whole: &Range<i64>, mark: char) -> String {
    if span.is_empty() {
        return String::new();
    }
    let column =
        |offset: i64| (i128::from(offset - whole.start) * BAR_WIDTH / i128::from(whole.end - whole.start)) as usize;
    let (from, to) = (column(span.start), column(span.end));
    " ".repeat(from) + &String::from(mark).repeat((to - from).max(1))
}

fn times(first: Option<i64>, last: Option<i64>) -> String {
    let [first, last] = [first, last].map(|millis| millis.and_then(chrono::DateTime::from_timestamp_millis));
    let show = |time: Option<chrono::DateTime<_>>| time.map_or("?".into(), |time| time.format("%F %R").to_string());
    match (first, last) {
        (None, None) => String::new(),
        (Some(first), Some(last)) if first.date_naive() == last.date_naive() => {
            format!("{} to {}", first.format("%F %T"), last.format("%T"))
        }
        _ => format!("{} to {}", show(first), show(last)),
    }
}
