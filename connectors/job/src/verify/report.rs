//! What a comparison has found. Scripts depend on its names in JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hybrid_source::Error;
use hybrid_source_files::DamagedFile;
use hybrid_source_records::TopicPartition;
use hybrid_source_records::time::show_millis;
use serde_json::{Value, json};

use super::entry::{Entry, LaneId, NO_OFFSET};
use super::pairing::{Finding, Verdicts};
use super::plan::Plan;
use super::tally::{Lane, Tally};
use crate::report::error_json;

const MOST_DIFFERENCES: usize = 100;
const MOST_IN_THE_ERROR: usize = 5;

/// What [`Job::verify`](crate::Job::verify) found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The job's name.
    pub job: String,
    /// When the comparison ended, in milliseconds since 1970.
    pub time: i64,
    /// The checkpoint that it went by.
    pub checkpoint: u64,
    /// The source's partitions. The number is -1 for records that have none.
    pub partitions: BTreeMap<TopicPartition, VerifiedPartition>,
    /// The first ones.
    pub differences: Vec<Difference>,
    /// What was not compared.
    pub notes: Vec<String>,
    /// Set if the two sides differ.
    pub error: Option<Error>,
}

/// One partition of a [`VerifyReport`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct VerifiedPartition {
    /// Whether the sink has just the source's records.
    pub is_same: bool,
    /// How many the source has, up to the commit.
    pub records: u64,
    /// How many the sink has.
    pub sink_records: u64,
    /// The source's first and last offsets, if it has any.
    pub offsets: Option<(i64, i64)>,
    /// How many offsets Kafka has given out after the commit, whether or not it still has them.
    pub behind: i64,
    /// The records that compaction has removed from one side.
    pub compacted: u64,
    /// Those in the sink that the source no longer has, and that were not compared.
    pub expired: u64,
    /// Whether their order was compared.
    pub is_ordered: bool,
}

/// A record that the two sides do not have alike.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Difference {
    /// `changed`, `missing`, `extra` or `order`.
    pub kind: &'static str,
    /// Which of `key`, `value`, `headers` and `timestamp` have changed.
    pub parts: Vec<&'static str>,
    /// The source's partition, and the record's offset there if it has one.
    pub source: Option<(TopicPartition, Option<i64>)>,
    /// Its place in a Kafka sink.
    pub target: Option<(TopicPartition, i64)>,
    /// How many of the partition's records come before it, where only that is known.
    pub number: Option<i64>,
    /// A file of the sink that is gone or has other bytes. The record is its first in the partition.
    pub file: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.as_ref().map(|(partition, offset)| format!("{partition} at offset {offset}"));
        match (&self.source, self.number) {
            (Some((partition, Some(offset))), _) => write!(f, "{partition} at offset {offset}")?,
            (Some((partition, None)), Some(number)) => write!(f, "record {} of {partition}", number + 1)?,
            (Some((partition, None)), None) if partition.partition() >= 0 => write!(f, "a record of {partition}")?,
            (Some(_), _) => write!(f, "a record")?,
            (None, _) => {
                return write!(f, "the sink has a record that the job did not copy: {}", target.unwrap_or_default());
            }
        }
        if let Some(file) = &self.file {
            let fate = if self.kind == "missing" { "is gone" } else { "has changed" };
            return write!(f, " was written to {file}, which {fate}");
        }
        match self.kind {
            "changed" => write!(f, " differs in its {}", self.parts.join(" and "))?,
            "missing" => write!(f, " is missing from the sink")?,
            "extra" => write!(f, " is an extra record in the sink")?,
            _ => write!(f, " is out of order in the sink")?,
        }
        target.map_or(Ok(()), |target| write!(f, " ({target})"))
    }
}

/// Turns entries into places.
struct Places<'a> {
    tally: &'a Tally,
    is_a_topic: bool,
}

impl Places<'_> {
    fn difference(&self, kind: &'static str, source: Option<&Entry>, sink: Option<&Entry>) -> Difference {
        let home = |entry: &Entry| self.tally.homes[entry.home as usize].clone();
        let lane = source.or(sink).map(|entry| (entry, &self.tally.lanes[entry.lane as usize]));
        let offset = |offset: i64| (offset > NO_OFFSET).then_some(offset);
        let place = match (source, lane) {
            (Some(entry), _) => Some((home(entry), offset(entry.offset))),
            (None, Some((entry, lane))) if lane.rules.has_offsets && !lane.rules.is_counted => {
                Some((lane.partition.clone(), offset(entry.position)))
            }
            _ => None,
        };
        Difference {
            kind,
            parts: Vec::new(),
            source: place,
            target: sink.filter(|_| self.is_a_topic).map(|entry| (home(entry), entry.offset)),
            number: lane.filter(|(_, lane)| lane.rules.is_counted).map(|(entry, _)| entry.position),
            file: None,
        }
    }

    fn of(&self, finding: &Finding) -> Difference {
        match finding {
            Finding::Changed(source, sink, parts) => {
                Difference { parts: parts.clone(), ..self.difference("changed", Some(source), Some(sink)) }
            }
            Finding::Missing(source) => self.difference("missing", Some(source), None),
            Finding::Extra(sink) => self.difference("extra", None, Some(sink)),
            Finding::Swapped(source, sink) => self.difference("order", Some(source), Some(sink)),
        }
    }

    /// A record in the sink that is none of the job's.
    fn stranger(&self, home: LaneId, offset: i64) -> Difference {
        let partition = self.tally.homes[home as usize].clone();
        let (source, target) =
            if self.is_a_topic { (None, Some((partition, offset))) } else { (Some((partition, Some(offset))), None) };
        Difference { kind: "extra", parts: Vec::new(), source, target, number: None, file: None }
    }
}

impl VerifyReport {
    pub(super) fn new(
        job: String,
        plan: &Plan,
        tally: Tally,
        verdicts: Verdicts,
        damaged: &[DamagedFile],
        is_at_rest: bool,
    ) -> Self {
        let (time, checkpoint) = (chrono::Utc::now().timestamp_millis(), plan.committed.number);
        let mut report = Self { job, time, checkpoint, ..Self::default() };
        let places = Places { tally: &tally, is_a_topic: plan.origins.is_some() };
        let mut lanes = Vec::from_iter((0..).zip(&tally.lanes));
        lanes.sort_by_key(|(_, lane)| &lane.partition);
        for (id, lane) in lanes {
            let (verdict, before) = (verdicts.get(&id), report.differences.len());
            report.differences.extend(verdict.iter().flat_map(|own| &own.findings).map(|finding| places.of(finding)));
            let disordered = tally.disordered.values().filter(|entry| entry.lane == id);
            report.differences.extend(disordered.map(|entry| places.difference("order", None, Some(entry))));
            let verified = VerifiedPartition {
                is_same: (lane.agrees() || verdict.is_some()) && report.differences.len() == before,
                records: lane.source.records,
                sink_records: lane.sink.records,
                offsets: lane.offsets,
                behind: 0,
                compacted: verdict.map_or(0, |verdict| verdict.compacted),
                expired: lane.expired,
                is_ordered: !lane.has_records_by_content && (plan.is_ordered || !places.is_a_topic),
            };
            report.partitions.insert(lane.partition.clone(), verified);
        }
        for (partition, log) in &plan.logs {
            let next = plan.position_of(partition);
            let empty = || VerifiedPartition { is_same: true, is_ordered: true, ..VerifiedPartition::default() };
            report.partitions.entry(partition.clone()).or_insert_with(empty).behind = (log.end - next).max(0);
        }
        let strangers = BTreeMap::from_iter(tally.later.iter().filter(|_| is_at_rest).chain(&tally.foreign));
        report.differences.extend(strangers.into_iter().map(|(home, offset)| places.stranger(*home, *offset)));
        report.add_damage(damaged);
        report.differences.truncate(MOST_DIFFERENCES);
        report.notes = report.notes_on(plan, &tally.lanes);
        report.error = report.verdict();
        report
    }

    /// A partition whose records differ has a more exact account already.
    fn add_damage(&mut self, damaged: &[DamagedFile]) {
        let differing = BTreeSet::from_iter(self.differences.iter().filter_map(|own| Some(own.source.clone()?.0)));
        for file in damaged {
            for (partition, offset) in file.first_offsets.iter().filter(|(own, _)| !differing.contains(own)) {
                self.partitions.entry(partition.clone()).or_default().is_same = false;
                self.differences.push(Difference {
                    kind: if file.is_gone { "missing" } else { "changed" },
                    parts: Vec::new(),
                    source: Some((partition.clone(), Some(*offset))),
                    target: None,
                    number: None,
                    file: Some(file.name.clone()),
                });
            }
        }
    }

    fn notes_on(&self, plan: &Plan, lanes: &[Lane]) -> Vec<String> {
        let sum = |count: fn(&VerifiedPartition) -> u64| self.partitions.values().map(count).sum::<u64>();
        let (timeless, bare) =
            lanes.iter().fold((0, 0), |(timeless, bare), lane| (timeless + lane.timeless.0, bare + lane.bare));
        let counted = [
            (sum(|own| own.behind as u64), "offsets in Kafka come after the job's last commit, and were not compared"),
            (sum(|own| own.expired), "records in the sink have expired from the source, and were not compared"),
            (sum(|own| own.compacted), "records are on one side only, as compaction has removed them from the other"),
            (
                sum(|own| if own.is_ordered { 0 } else { own.records }),
                "records have no order in the source or no known place in the sink, so their order was not compared",
            ),
            (timeless, "records have no timestamp in the source, so the sink's was not compared"),
            (bare, "records that the job read from Kafka are now only in history, and were compared in what that has"),
        ];
        let mut notes = Vec::from_iter(
            counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, note)| format!("{count} {note}")),
        );
        if plan.committed.copy.iter().any(|copy| !copy.keeps_timestamps()) {
            notes.push("the sink has timestamp = \"now\", so times were not compared".into());
        }
        notes.extend(
            plan.allowances
                .iter()
                .map(|setting| format!("the job has {setting}, and what that leaves out was not compared")),
        );
        let anew = plan.topics.iter().filter(|topic| !topic.is_mapped);
        notes.extend(anew.map(|topic| {
            format!(
                "the job has no record of its offsets in `{}`, which was made anew or written by an earlier release",
                topic.name
            )
        }));
        notes
    }

    fn verdict(&self) -> Option<Error> {
        let differing =
            Vec::from_iter(self.partitions.iter().filter(|(_, own)| !own.is_same).map(|(partition, _)| partition));
        if differing.is_empty() && self.differences.is_empty() {
            return None;
        }
        let mut lines = vec![match differing.len() {
            0 => "the sink has all of the source's records, and others too".to_owned(),
            1 => "the sink differs from the source in one partition".to_owned(),
            count => format!("the sink differs from the source in {count} partitions"),
        }];
        lines.extend(self.differences.iter().take(MOST_IN_THE_ERROR).map(Difference::to_string));
        Some(Error::handoff(lines.join("\n")).with_help(if differing.is_empty() {
            "find what else writes there; a copy can be verified only until its own producers start"
        } else if self.differences.first().is_some_and(|own| own.file.is_some()) {
            "restore the files from a backup; if the oldest were removed on purpose, or files were rewritten, run `hybrid reindex` on the folder"
        } else {
            "find which side has changed since the job ran; to copy again, start over with a new checkpoint and an empty sink"
        }))
    }

    /// How many of the source's records were compared.
    pub fn records(&self) -> u64 {
        self.partitions.values().map(|partition| partition.records).sum()
    }

    /// What `hybrid verify --json` prints.
    pub fn to_json(&self) -> Value {
        let number = |partition: &TopicPartition| Some(partition.partition()).filter(|number| *number >= 0);
        let partition = |(partition, own): (&TopicPartition, &VerifiedPartition)| {
            json!({
                "topic": partition.topic(),
                "partition": number(partition),
                "status": if own.is_same { "same" } else { "different" },
                "records": own.records,
                "sink_records": own.sink_records,
                "first": own.offsets.map(|(first, _)| first),
                "last": own.offsets.map(|(_, last)| last),
                "behind": own.behind,
                "compacted": own.compacted,
                "expired": own.expired,
                "ordered": own.is_ordered,
            })
        };
        let difference = |own: &Difference| {
            let (source, target) = (own.source.as_ref(), own.target.as_ref());
            json!({
                "kind": own.kind,
                "parts": own.parts,
                "topic": source.map(|(partition, _)| partition.topic()),
                "partition": source.and_then(|(partition, _)| number(partition)),
                "offset": source.and_then(|(_, offset)| *offset),
                "target_topic": target.map(|(partition, _)| partition.topic()),
                "target_partition": target.map(|(partition, _)| partition.partition()),
                "target_offset": target.map(|(_, offset)| offset),
                "message": own.to_string(),
            })
        };
        json!({
            "ok": self.error.is_none(),
            "job": self.job,
            "time": show_millis(self.time),
            "checkpoint": self.checkpoint,
            "records": self.records(),
            "partitions": Vec::from_iter(self.partitions.iter().map(partition)),
            "differences": Vec::from_iter(self.differences.iter().map(difference)),
            "notes": self.notes,
            "error": error_json(self.error.as_ref()),
        })
    }
}
