//! The checks at the switch, for every partition of the live topics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_records::fingerprint::Fingerprint;
use hybrid_source_records::json::connect::are_envelopes;
use hybrid_source_records::likeness::{self, Likeness};
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::files_check::FilesCheck;
use crate::judge::Finding;
use crate::{Cut, Gap, Handoff, Handover, Inquiry, Isolation, LastRecords, LiveLog, Next, Wanted};

/// How many partitions' records the log is asked for at once.
const PREFETCHED: usize = 64;

struct Check<'a> {
    live: &'a dyn LiveLog,
    policy: &'a Handoff,
    schema: &'a RecordSchema,
    handover: &'a Handover,
    logs: &'a BTreeMap<TopicPartition, Range<i64>>,
    /// Read when the first comparison needs them.
    last_records: Option<LastRecords>,
}

/// Gives a cut for each partition in `logs`, whose bounds must have been read after the listing.
pub fn check_switch(
    handover: &Handover,
    logs: &BTreeMap<TopicPartition, Range<i64>>,
    live: &Arc<dyn LiveLog>,
    policy: &Handoff,
    schema: &RecordSchema,
) -> Result<Vec<Cut>> {
    check_names(&handover.cuts, logs, live.name())?;
    let known: BTreeMap<_, _> = handover.cuts.iter().map(|cut| (&cut.partition, cut)).collect();
    let mut check = Check { live: &**live, policy, schema, handover, logs, last_records: None };
    let mut files = FilesCheck::new(handover, policy, schema);
    let (mut cuts, mut gaps) = (Vec::new(), Vec::new());
    for (place, (partition, log)) in logs.iter().enumerate() {
        if place % PREFETCHED == 0 {
            let coming = logs.range(partition..).take(PREFETCHED);
            let first_asked = |(partition, log): (&TopicPartition, &Range<i64>)| {
                let asked = last_offsets(known.get(partition)?).filter(|asked| log.contains(&(asked.end - 1)))?;
                Some((partition.clone(), asked.start.max(log.start)))
            };
            live.prefetch(&coming.filter_map(first_asked).collect())?;
        }
        let mut cut =
            known.get(partition).map_or_else(|| Cut::at_start(partition.clone(), handover.seeking), |&cut| cut.clone());
        if cut.offset > log.end {
            return Err(beyond_the_log(live.name(), partition, cut.offset - 1, cut.given.file.as_deref(), Some(log)));
        }
        if let Some((last, _)) = cut.given.last.as_ref().filter(|(last, _)| *last >= cut.offset) {
            let message = format!("{partition} was delivered up to offset {last}, but its cut is {}", cut.offset);
            return Err(Error::new(ErrorKind::Bug, message));
        }
        if check.starts_in_the_log(&cut, log)? {
            cut.offset = log.start;
        }
        if let Some(empty) = handover.empty_ends.get(partition)
            && empty.contains(&cut.offset)
        {
            cut.offset = cut.offset.max(empty.end.min(log.start));
        }
        let mut inquiry = files.inquiry(&cut, Some((live.clone(), log.clone())))?;
        cut.proof.verified = check.compare_last(&cut, log)?;
        check_end_is_committed(&cut, &mut inquiry)?;
        files.judge(&mut cut, &mut inquiry, &mut gaps)?;

        let missing = cut.offset..handover.stops.get(partition).map_or(log.start, |&stop| stop.min(log.start));
        let may_have_more = handover.can_go_back && cut.bounds.returned_from.is_none_or(|from| from < cut.offset);
        if !missing.is_empty() && !may_have_more {
            match &cut.given.file {
                Some(file) => {
                    _ = inquiry.decide_among(&Finding::EndsEarly(missing.clone()), &|| file.clone(), &mut gaps)?
                }
                None => {
                    gaps.extend(policy.refused_among(vec![gap_with_no_files(&cut, missing.clone(), log, live.name())]))
                }
            }
            (cut.offset, cut.bounds.within, cut.proof.accepted_risk) = (missing.end, None, true);
        }
        cut.proof.accepted_risk |= inquiry.judge().has_accepted_risk();
        cut.proof.log = Some(log.clone());
        cuts.push(cut);
    }
    Gap::refuse(gaps).map(|()| cuts)
}

/// The end of history, among whose offsets the log must have no aborted record.
fn last_offsets(cut: &Cut) -> Option<Range<i64>> {
    const LOOK_BACK: i64 = 1000;
    let (first, &(last, _)) = cut.given.first.zip(cut.given.last.as_ref())?;
    // With no hole, history has a row of every offset.
    let has_every_offset = cut.given.records == last.abs_diff(first) + 1;
    let from = if has_every_offset { first.max(last - LOOK_BACK) } else { last };
    Some(from..last + 1)
}

/// No hole in history shows a transaction whose marker lies past the cut.
fn check_end_is_committed(cut: &Cut, inquiry: &mut Inquiry) -> Result<()> {
    let Some(offsets) = last_offsets(cut) else { return Ok(()) };
    if let Some(Next::NoneBelow(open)) = inquiry.first_in(&(offsets.end - 1..offsets.end))? {
        let partition = &cut.partition;
        let message =
            format!("{partition} has an open transaction at offset {open}, and history has records from after that");
        return Err(Error::unavailable(message)
            .with_help("run again once the transaction has ended")
            .with_payload(partition.clone()));
    }
    if let Some(aborted) = inquiry.first_aborted(&offsets)? {
        inquiry.decide(&Finding::Aborted { offset: aborted.offset(), position: cut.offset }, &|| "history".into())?;
    }
    Ok(())
}

fn gap_with_no_files(cut: &Cut, missing: Range<i64>, log: &Range<i64>, live: &str) -> Gap {
    let history = match cut.offset {
        0 => "no file holds this partition".to_owned(),
        offset => format!("the job is at offset {offset}, no file holds what follows"),
    };
    Gap::new(&cut.partition, missing, format!("{history}, and {live}'s log starts at {}", log.start), Gap::RESTORE)
}

/// The refusal of history that reaches `offset`, where the live log is shorter or missing.
pub fn beyond_the_log(
    live: &str,
    partition: &TopicPartition,
    offset: i64,
    file: Option<&str>,
    log: Option<&Range<i64>>,
) -> Error {
    let end = match log {
        Some(log) => format!("{live}'s log ends before offset {}", log.end),
        None => format!("{live} has no such partition"),
    };
    let file = file.map(|file| format!(" ({file})")).unwrap_or_default();
    Error::handoff(format!("{partition} is not the log that history came from\nhistory reaches offset {offset}{file}, and {end}"))
        .with_help("the topic was made again, or this is another cluster; check the live source's address and topics, or give it a `start`")
        .with_payload(partition.clone())
}

/// A topic under another name would be read from 0, on top of its history.
fn check_names(cuts: &[Cut], logs: &BTreeMap<TopicPartition, Range<i64>>, name: &str) -> Result<()> {
    let live: BTreeSet<_> = logs.keys().map(TopicPartition::topic).collect();
    let archived: BTreeSet<_> = cuts.iter().map(|cut| cut.partition.topic()).collect();
    if archived.contains("") {
        return Err(Error::handoff(format!(
            "the files do not say which topic their rows are from, and {name} has several to read"
        ))
        .with_help("name the column in the source's `columns`, as in { topic = \"kafka_topic\" }"));
    }
    match (archived.difference(&live).next(), live.difference(&archived).next()) {
        (Some(old), Some(new)) => {
            return Err(Error::handoff(format!(
                "the files hold the topic `{old}`, but not `{new}`, which {name} would give from its start"
            ))
            .with_help(
                "correct `topics`; if the topic was renamed and kept its offsets, set columns = { topic = \"\" }",
            ));
        }
        (Some(old), None) if live.is_empty() => {
            return Err(Error::handoff(format!("the files hold the topic `{old}`, and {name} has no partitions"))
                .with_help("check the live source's address and topic"));
        }
        (Some(old), None) => tracing::warn!("the files also hold the topic `{old}`, which {name} does not carry on"),
        (None, _) => {}
    }
    match cuts.iter().find(|cut| live.contains(cut.partition.topic()) && !logs.contains_key(&cut.partition)) {
        Some(cut) => Err(beyond_the_log(name, &cut.partition, cut.offset - 1, cut.given.file.as_deref(), None)),
        None => Ok(()),
    }
}

impl Check<'_> {
    /// Whether all that has expired since the cut lies before the job's start time.
    fn starts_in_the_log(&self, cut: &Cut, log: &Range<i64>) -> Result<bool> {
        let Some(start) = cut.bounds.seeking.filter(|_| cut.offset < log.start) else { return Ok(false) };
        let oldest = self.live.next(&cut.partition, log.start, Isolation::Uncommitted, self.schema)?;
        Ok(oldest.time().is_some_and(|time| time < start))
    }

    /// False if there is nothing left to compare with.
    fn compare_last(&mut self, cut: &Cut, log: &Range<i64>) -> Result<bool> {
        let Some((offset, archived)) =
            cut.given.last.as_ref().filter(|(offset, _)| self.policy.verify && log.contains(offset))
        else {
            return Ok(false);
        };
        let mut help = "the topic was made again, or this is another cluster; if you know that the archiver changed the values, set handoff.verify = false to take its version of them";
        let difference = match self.live.next(&cut.partition, *offset, Isolation::Uncommitted, self.schema)? {
            Next::Record(found, None) if found == *offset => return Ok(false),
            Next::Record(found, Some(record)) if found == *offset => {
                if archived.has_key_in_base64(&record) {
                    return Err(Error::handoff(format!("the history of {} has Kafka's keys in base64", cut.partition))
                        .with_help("set bytes = { key = \"base64\" } on the files, and start with a new checkpoint")
                        .with_payload(cut.partition.clone()));
                }
                let live = Fingerprint::of(&record, 0);
                if live.matches_in_full(archived) && !self.schema.may_hide_differences() {
                    return Ok(true);
                }
                if are_envelopes(&record) {
                    help = "Kafka's values are in Connect's envelope, which its sinks take off; set value.format = \"connect-json\", and give a Kafka sink the same as `encode`. If the files do have envelopes, this is another log.";
                }
                match self.compare_every_field(&cut.partition, *offset)? {
                    Likeness::Same => return Ok(true),
                    Likeness::Different(field) => format!("another record (they differ in `{field}`)"),
                    Likeness::Unknown if live.matches(archived) => return Ok(false),
                    Likeness::Unknown => "another record".into(),
                }
            }
            _ if self.live.may_be_compacted(cut.partition.topic())? => return Ok(false),
            _ => "no record".into(),
        };
        let file = cut.given.file.as_deref().unwrap_or("the archive");
        Err(Error::handoff(format!(
            "{} is not the log that history came from\nat offset {offset}, {} has {difference} where {file} has its last",
            cut.partition,
            self.live.name()
        ))
        .with_help(help)
        .with_payload(cut.partition.clone()))
    }

    /// A fingerprint has only the fields that the job reads, and cannot tell a null from a field that was left out.
    fn compare_every_field(&mut self, partition: &TopicPartition, offset: i64) -> Result<Likeness> {
        let Some(recall) = self.handover.recall.as_ref().filter(|_| self.schema.is_decoded()) else {
            return Ok(Likeness::Unknown);
        };
        if self.last_records.is_none() {
            let want = |cut: &Cut| {
                let (offset, _) = cut
                    .given
                    .last
                    .as_ref()
                    .filter(|(offset, _)| self.logs.get(&cut.partition).is_some_and(|log| log.contains(offset)))?;
                Some(Wanted { partition: cut.partition.clone(), offset: *offset, file: cut.given.file.clone()? })
            };
            let mut wanted: Vec<_> = self.handover.cuts.iter().filter_map(want).collect();
            wanted.sort_by(|a, b| a.partition.cmp(&b.partition));
            self.last_records = Some(match recall.read(&wanted, self.schema) {
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                // A file that has been read may be deleted, and its record is then not verified.
                read => read.unwrap_or_default(),
            });
        }
        let Some(archived) = self.last_records.as_ref().and_then(|records| records.get(partition)) else {
            return Ok(Likeness::Unknown);
        };
        Ok(match self.live.next(partition, offset, Isolation::Uncommitted, &self.schema.undeclared())? {
            Next::Record(found, Some(live)) if found == offset => likeness::compare(archived, &live),
            _ => Likeness::Unknown,
        })
    }
}
