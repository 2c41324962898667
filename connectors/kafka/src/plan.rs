//! Turns a start and a stop into offsets, for a first read and for a restore. Every call blocks.

use std::collections::BTreeMap;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{
    Cut, Dropped, Gap, Given, Handover, Isolation, Landmarks, LiveLog, Origin, TimeCut, check_switch,
};
use hybrid_source_records::time::show_millis;
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::cluster::{Logs, Offsets};
use crate::cursor::STOP_GRACE_MILLIS;
use crate::position::{Start, Stop};
use crate::refusals::same_topic;
use crate::scan::AtTime;
use crate::split::End;
use crate::{KafkaSplit, KafkaState, Settings};

pub(crate) type Ends = BTreeMap<TopicPartition, End>;

/// Where a start comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Setting,
    Switch,
    /// The reader reports a start that has expired, so that the chain hands back.
    SwitchWithWayBack,
}

impl Cause {
    fn name(self) -> &'static str {
        if self == Self::Setting { "`start`" } else { "the switch function" }
    }
}

impl Settings {
    pub(crate) fn plan(&self, start: &Start, cause: Cause, schema: &RecordSchema) -> Result<KafkaState> {
        self.cluster.direct.forget_pages();
        let described = self.cluster.describe()?;
        let partitions = &described.partitions;
        if partitions.is_empty() {
            tracing::warn!(
                "no topic is found for {}; a pattern is a regular expression, such as `orders-.*`",
                self.identity
            );
        }
        let logs = self.cluster.logs(partitions)?;
        let mut ends = self.ends(&logs)?;
        let mut state = KafkaState::new(described.ids, self.stop.rule());
        state.cluster_id = self.cluster.id();
        let or = |found: Offsets, other: &dyn Fn(&std::ops::Range<i64>) -> i64| -> Offsets {
            logs.iter()
                .map(|(partition, log)| (partition.clone(), found.get(partition).copied().unwrap_or(other(log))))
                .collect()
        };
        let starts = match start {
            Start::Earliest => or(Offsets::new(), &|log| log.start),
            Start::Latest => self.cluster.stable_ends(partitions)?,
            Start::Time(millis) => self.cluster.start_at_time(&logs, *millis)?,
            Start::Committed { group, may_be_new } => {
                self.within_logs(or(self.commits(group, *may_be_new, partitions)?, &|log| log.start), &logs, cause)?
            }
            Start::Offsets(offsets) => {
                require_known(offsets, &logs, cause.name())?;
                let starts = or(offsets.clone(), &|log| if cause == Cause::Setting { log.start } else { 0 });
                self.within_logs(starts, &logs, cause)?
            }
            Start::ByTime(cut) => {
                state.not_before = Some(cut.first_from_log());
                state.cuts = self.cuts_by_time(cut, &logs, schema)?;
                state.cuts.iter().map(|cut| (cut.partition.clone(), cut.offset)).collect()
            }
            Start::Handover(handover) => {
                let mut handover = Handover::clone(handover);
                let is_back = |old: &mut Dropped| state.topic_ids.get(old.partition.topic()) == Some(&old.topic_id);
                let back = handover.dropped.extract_if(.., is_back);
                handover.cuts.extend(back.map(|old| Cut::new(old.partition, old.next)));
                state.deleted = handover.dropped.clone();
                if cause == Cause::SwitchWithWayBack {
                    let is_expired = |cut: &&Cut| logs.get(&cut.partition).is_some_and(|log| cut.offset < log.start);
                    let expired = handover.cuts.iter().filter(is_expired).map(|cut| &cut.partition);
                    self.leave_expired_stops_to_history(expired, &logs, &mut ends)?;
                }
                state.cuts = self.cuts_after(handover, &state.topic_ids, &logs, &mut ends, schema)?;
                state.cuts.iter().map(|cut| (cut.partition.clone(), cut.offset)).collect()
            }
        };
        let mut landmarks = self.landmarks(start, &starts, &logs)?;
        let whole_from = |cut: &Cut| Some((cut.partition.clone(), cut.unbroken_offsets()?.start));
        let whole_from: Offsets = state.cuts.iter().filter_map(whole_from).collect();
        for (partition, next) in starts {
            let whole_from = whole_from.get(&partition).copied().unwrap_or(next);
            let (landmark, log_end) = (landmarks.remove(&partition), logs.get(&partition).map(|log| log.end));
            let end = ends.get(&partition).copied().unwrap_or(End::Offset(next));
            state.add(KafkaSplit { landmark, log_end, whole_from, ..KafkaSplit::new(partition, next, end) });
        }
        Ok(state)
    }

    /// Say that the log starts at 100 with a record after the stop's time, and history has come to 25. The first
    /// such record may be any of 25 to 100, and only history can tell which.
    fn leave_expired_stops_to_history<'a>(
        &self,
        partitions: impl Iterator<Item = &'a TopicPartition>,
        logs: &Logs,
        ends: &mut Ends,
    ) -> Result<()> {
        let Stop::Time(millis) = self.stop else { return Ok(()) };
        for partition in partitions {
            let (Some(log), Some(&End::Offset(end))) = (logs.get(partition), ends.get(partition)) else { continue };
            if log.start > 0 && !self.cluster.may_have_older(partition, log.start..end, millis)? {
                ends.insert(partition.clone(), End::Time(millis));
            }
        }
        Ok(())
    }

    /// A position that has passed through an archive unchanged keeps its landmark.
    fn landmarks(&self, start: &Start, starts: &Offsets, logs: &Logs) -> Result<Landmarks> {
        let mut kept = Landmarks::new();
        if let Start::Handover(handover) = start {
            let is_unmoved = |cut: &&Cut| starts.get(&cut.partition) == Some(&cut.offset);
            let own = |cut: &Cut| Some((cut.partition.clone(), *handover.landmarks.get(&cut.partition)?));
            kept.extend(handover.cuts.iter().filter(is_unmoved).filter_map(own));
        }
        let mut others = starts.clone();
        others.retain(|partition, _| !kept.contains_key(partition));
        kept.extend(self.cluster.landmarks_before(&others, logs)?);
        Ok(kept)
    }

    /// Gives the new stops, if the setting has changed since the checkpoint.
    pub(crate) fn replan(&self, state: &mut KafkaState, may_reopen: bool, has_history: bool) -> Result<Option<Ends>> {
        let mut described = self.cluster.describe()?;
        // In another cluster every topic has another id, and none was deleted.
        let may_drop = self.drops_deleted_topics && state.cluster_id.is_some() && state.cluster_id == self.cluster.id();
        state.check_ids(&mut described, may_drop)?;
        if state.stop_rule == self.stop.rule() {
            if self.stop == Stop::Never {
                state.discover(described, |_| End::Never);
            } else if self.stop == Stop::Latest && may_reopen && !state.finished.is_empty() {
                report_growth(state, &self.cluster.logs(&described.partitions)?);
            }
            return Ok(None);
        }
        let logs = self.cluster.logs(&described.partitions)?;
        let mut ends = self.ends(&logs)?;
        if has_history {
            self.leave_expired_stops_to_history(logs.keys(), &logs, &mut ends)?;
        }
        state.discover(described, |partition| ends.get(partition).copied().unwrap_or(End::Never));
        state.stop_rule = self.stop.rule();
        if may_reopen {
            state.waiting.append(&mut state.finished);
        }
        state.waiting.iter_mut().for_each(|split| restop(split, &ends));
        Ok(Some(ends))
    }

    pub(crate) fn ends(&self, logs: &Logs) -> Result<Ends> {
        let given = match &self.stop {
            Stop::Time(millis) => return self.ends_at(*millis, logs),
            Stop::Offsets(offsets) => require_known(offsets, logs, "`stop`").map(|()| offsets.clone())?,
            Stop::Never | Stop::Latest => Offsets::new(),
        };
        let end = |partition, log: &std::ops::Range<i64>| match self.stop {
            Stop::Never => End::Never,
            _ => End::Offset(given.get(partition).copied().unwrap_or(log.end)),
        };
        Ok(logs.iter().map(|(partition, log)| (partition.clone(), end(partition, log))).collect())
    }

    /// Where the record that stops a partition may be yet to come, its reader looks for it.
    fn ends_at(&self, millis: i64, logs: &Logs) -> Result<Ends> {
        let is_past = millis <= chrono::Utc::now().timestamp_millis() - STOP_GRACE_MILLIS;
        let end = |(partition, at)| match at {
            AtTime::Record(offset) => (partition, End::Offset(offset)),
            AtTime::NoneBelow(offset) if is_past && offset >= logs[&partition].end => (partition, End::Offset(offset)),
            AtTime::NoneBelow(_) => (partition, End::Time(millis)),
        };
        Ok(self.cluster.find_time(logs, millis)?.into_iter().map(end).collect())
    }

    fn commits(&self, group: &str, may_be_new: bool, partitions: &[TopicPartition]) -> Result<Offsets> {
        let commits = self.cluster.committed(partitions, group)?;
        if commits.is_empty() && may_be_new {
            return Ok(commits);
        }
        if commits.is_empty() {
            return Err(Error::failed(format!("the group `{group}` has committed no offsets of these topics"))
                .with_help("check the group's name, or use start = \"earliest\"; with Flink's options, set 'scan.startup.mode'"));
        }
        for partition in partitions.iter().filter(|partition| !commits.contains_key(partition)) {
            tracing::warn!("the group `{group}` has no commit for {partition}, which starts at its oldest record");
        }
        Ok(commits)
    }

    fn within_logs(&self, mut starts: Offsets, logs: &Logs, cause: Cause) -> Result<Offsets> {
        let mut gaps = Vec::new();
        for ((partition, start), log) in starts.iter_mut().zip(logs.values()) {
            if *start > log.end {
                return Err(Error::handoff(format!(
                    "{partition} cannot start at offset {start}, because its log ends before {}",
                    log.end
                ))
                .with_help(format!("check {}, and that the topic was not made again", cause.name())));
            }
            if *start < log.start && cause != Cause::SwitchWithWayBack {
                let reason = format!("the start is {start}, and Kafka's log starts at {}", log.start);
                gaps.push(Gap::new(partition, *start..log.start, reason, "start later"));
                *start = log.start;
            }
        }
        self.handoff.pass(gaps).map(|()| starts)
    }

    fn cuts_after(
        &self,
        mut handover: Handover,
        ids: &BTreeMap<String, u128>,
        logs: &Logs,
        ends: &mut Ends,
        schema: &RecordSchema,
    ) -> Result<Vec<Cut>> {
        for (topic, known) in &handover.topic_ids {
            same_topic(topic, *known, ids.get(topic).copied().unwrap_or(0))?;
        }
        if handover.stop_rule == Some(self.stop.rule()) && self.stop != Stop::Never {
            let resolved = |cut: &Cut| {
                Some((cut.partition.clone(), cut.bounds.stop.map(End::Offset).or(ends.get(&cut.partition).copied())?))
            };
            *ends = handover.cuts.iter().filter_map(resolved).collect();
        }
        let stop = |(partition, end): (&TopicPartition, &End)| Some((partition.clone(), end.offset()?));
        handover.stops = ends.iter().filter_map(stop).collect();
        let cuts = check_switch(&handover, logs, &(self.cluster.clone() as _), &self.handoff, schema);
        self.cluster.direct.forget_pages();
        let mut cuts = cuts?;
        for cut in &mut cuts {
            self.check_origin(cut, &handover, ids)?;
            if cut.bounds.returned_from == Some(cut.offset) {
                self.archive_tried_to().insert(cut.partition.clone(), logs[&cut.partition].end);
            }
            if let Some(millis) = cut.bounds.seeking.filter(|_| cut.offset >= logs[&cut.partition].start) {
                let log = Logs::from([(cut.partition.clone(), logs[&cut.partition].clone())]);
                (cut.offset, cut.bounds.seeking) = (self.cluster.start_at_time(&log, millis)?[&cut.partition], None);
            }
            report(cut);
        }
        Ok(cuts)
    }

    /// A copy of a topic that kept its offsets has other ids, so they count only where no record could be compared.
    fn check_origin(&self, cut: &Cut, handover: &Handover, ids: &BTreeMap<String, u128>) -> Result<()> {
        let topic = cut.partition.topic();
        let Some(origin) = handover.origins.get(topic) else { return Ok(()) };
        let now = Origin { cluster_id: self.cluster.id(), topic_id: ids.get(topic).copied().unwrap_or(0) };
        // The job has been reading this very topic.
        let is_vouched_for = handover.topic_ids.contains_key(topic) && handover.stop_rule.is_some();
        if !self.handoff.verify || cut.proof.verified || cut.given.records == 0 || is_vouched_for || origin.may_be(&now)
        {
            return Ok(());
        }
        Err(Error::handoff(format!(
            "{} is not the log that history came from\nthe archive's index has the id of another topic",
            cut.partition
        ))
        .with_help(
            "the topic was made again, or this is another cluster; check `brokers`, or, if it is a copy that kept \
             its offsets, set handoff.verify = false",
        )
        .with_payload(cut.partition.clone()))
    }

    fn cuts_by_time(&self, time: &TimeCut, logs: &Logs, schema: &RecordSchema) -> Result<Vec<Cut>> {
        let partitions = Vec::from_iter(logs.keys().cloned());
        let found = self.cluster.offsets_at(&partitions, time.kept_from())?;
        let read_from = self.cluster.offsets_at(&partitions, time.read_from())?;
        let after_history = self.cluster.offsets_at(&partitions, time.newest.map_or(0, |newest| newest + 1))?;
        let from_at = self.cluster.offsets_at(&partitions, time.at)?;
        let (mut cuts, mut gaps) = (Vec::new(), Vec::new());
        for (partition, log) in logs {
            let offset = found.get(partition).copied().unwrap_or(log.end);
            // Only an older record that is still there shows that retention has not reached the time.
            if log.start > 0
                && offset <= self.cluster.next(partition, log.start, Isolation::Uncommitted, schema)?.offset()
            {
                let reason = format!(
                    "Kafka's log starts at {}, and holds nothing from before {}",
                    log.start,
                    show_millis(time.kept_from())
                );
                gaps.push(Gap::new(
                    partition,
                    0..log.start,
                    reason,
                    "export newer files and move handoff.at, or shorten handoff.lookback",
                ));
            }
            let [after_history, at] =
                [&after_history, &from_at].map(|found| found.get(partition).copied().unwrap_or(log.end));
            // A message may be stamped before its own field.
            let before = |offset: i64| offset.saturating_sub(500).max(log.start);
            gaps.extend(time.short_export(&*self.cluster, partition, before(after_history)..at, schema)?);
            let around = before(at)..at.saturating_add(500).min(log.end);
            time.require_the_field(&*self.cluster, partition, around.clone(), schema)?;
            gaps.extend(time.coarse_times(&*self.cluster, partition, [around, log.clone()], &self.handoff, schema)?);
            let start = if time.needs_whole_log(schema) {
                log.start
            } else {
                read_from.get(partition).copied().unwrap_or(log.end)
            };
            cuts.push_mut(Cut::new(partition.clone(), start)).proof.log = Some(log.clone());
        }
        self.handoff.pass(gaps)?;
        for Cut { partition, offset, .. } in &cuts {
            tracing::info!(
                "{partition}: Kafka is read from offset {offset}, and gives the rows from {} on",
                show_millis(time.first_from_log().max(0))
            );
        }
        Ok(cuts)
    }
}

pub(crate) fn restop(split: &mut KafkaSplit, ends: &Ends) {
    split.end = ends.get(&split.partition).copied().unwrap_or(split.end);
}

fn require_known(offsets: &Offsets, logs: &Logs, origin: &str) -> Result<()> {
    match offsets.iter().find(|(partition, offset)| !logs.contains_key(partition) || **offset < 0) {
        Some((partition, offset @ ..0)) => {
            Err(Error::config(format!("{origin} gives {partition} the offset {offset}, which is below 0")))
        }
        Some((partition, _)) => {
            Err(Error::config(format!("{origin} names {partition}, which is not a partition of this source")))
        }
        None => Ok(()),
    }
}

/// "Latest" keeps the meaning that it had at the first start, which a second run may not expect.
fn report_growth(state: &KafkaState, logs: &Logs) {
    let growth = |split: &KafkaSplit| Some((logs.get(&split.partition)?.end - split.stop()?).max(0));
    let added = logs.iter().filter(|(partition, _)| !state.knows(partition)).map(|(_, log)| log.end);
    let offsets: i64 = state.finished.iter().filter_map(growth).chain(added).sum();
    if offsets > 0 {
        tracing::warn!(
            "Kafka has {offsets} newer offsets past the job's stop; to read them, run it with another `stop`, such as \"never\""
        );
    }
}

fn report(cut: &Cut) {
    let Cut { partition, offset, given: Given { records, .. }, .. } = cut;
    let Some(log) = cut.proof.log.as_ref().filter(|log| *offset >= log.start) else { return };
    let proof = if cut.proof.verified { "; both have the same last record" } else { "" };
    let doubt = cut.doubt.as_ref().map(|doubt| format!(", because {doubt}")).unwrap_or_default();
    let held = if log.is_empty() { "none".into() } else { format!("{}..={}", log.start, log.end - 1) };
    tracing::info!(
        "{partition}: {records} records from history, then Kafka from offset {offset}{doubt} (Kafka holds {held}{proof})"
    );
}
