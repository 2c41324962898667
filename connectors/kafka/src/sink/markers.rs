//! Sees to it that a transaction ends the same way in each partition. Every call blocks.
//!
//! A coordinator may skip the marker of a partition that has no leader just then (KAFKA-20734). The records there stay
//! open, and take the marker of the producer's next transaction. So none begins before the last has all its markers,
//! and recovery sends those that are missing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::mark::Mark;
use super::state::KafkaSinkState;
use super::transactions::Standing;
use crate::cluster::Cluster;
use crate::fetch::NeedsLibrdkafka;
use crate::ledger::Files;

/// After that, recovery takes over.
pub(super) const MARKED_WITHIN: Duration = Duration::from_secs(5);
const BEAT: Duration = Duration::from_millis(2);

/// From a transaction's first offset to past its last, in each partition that it wrote.
#[derive(Default)]
pub(super) struct Spans(BTreeMap<TopicPartition, Range<i64>>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Committed,
    Aborted,
    /// The record is gone, or lies behind an open transaction.
    Hidden,
}

impl Spans {
    /// Those of the state's pending transaction.
    pub(super) fn of(state: &KafkaSinkState, files: &Files) -> Result<Self> {
        let mut lanes = BTreeMap::<_, Range<i64>>::new();
        for id in &state.ledger.pending {
            for run in files.read(*id)? {
                let span = lanes.entry(run.target).or_insert(run.target_offset..run.target_end());
                *span = span.start.min(run.target_offset)..span.end.max(run.target_end());
            }
        }
        let named = lanes.into_iter().filter_map(|(lane, span)| {
            Some((TopicPartition::new(&*state.targets.get(lane.topic as usize)?.name, lane.partition), span))
        });
        Ok(Self(named.collect()))
    }

    pub(super) fn await_markers(&self, cluster: &Cluster) -> Result<()> {
        let (began, mut open) = (Instant::now(), self.open_among(cluster, self.partitions())?);
        while let Some(partition) = open.first() {
            if began.elapsed() > MARKED_WITHIN {
                return Err(Error::unavailable(format!("Kafka has not marked the last commit in {partition}")));
            }
            std::thread::sleep(BEAT + began.elapsed() / 8);
            open = self.open_among(cluster, open)?;
        }
        Ok(())
    }

    fn partitions(&self) -> Vec<TopicPartition> {
        self.0.keys().cloned().collect()
    }

    fn open_among(&self, cluster: &Cluster, partitions: Vec<TopicPartition>) -> Result<Vec<TopicPartition>> {
        let (mut open, mut behind_another) = (Vec::new(), Vec::new());
        for (partition, stable_end) in cluster.stable_ends(&partitions)? {
            match stable_end.cmp(&self.0[&partition].start) {
                std::cmp::Ordering::Less => behind_another.push(partition),
                std::cmp::Ordering::Equal => open.push(partition),
                std::cmp::Ordering::Greater => {}
            }
        }
        match cluster.direct.open_transactions(&behind_another) {
            Ok(found) => {
                let is_ours = |(partition, starts): &(_, Vec<i64>)| starts.contains(&self.0[partition].start);
                open.extend(found.into_iter().filter(is_ours).map(|(partition, _)| partition));
            }
            // To wait for another producer's transaction could take a quarter of an hour.
            Err(error) if will_last(cluster, &error) => {
                tracing::debug!("the sink cannot see past another producer's transaction: {}", error.message());
            }
            Err(error) => return Err(error),
        }
        Ok(open)
    }
}

/// What the runs before this one have left in the targets. They have been fenced.
pub(super) struct Remains<'a> {
    cluster: &'a Cluster,
    state: &'a KafkaSinkState,
    spans: Spans,
    /// Of the targets that are still there.
    partitions: Vec<TopicPartition>,
}

impl<'a> Remains<'a> {
    pub(super) fn of(cluster: &'a Cluster, state: &'a KafkaSinkState, files: &Files) -> Result<Self> {
        let mut partitions = Vec::new();
        for target in &state.targets {
            let topic = cluster.topic_for_sure(&target.name)?.filter(|topic| topic.id == target.id);
            partitions.extend(topic.into_iter().flat_map(|topic| topic.partitions));
        }
        let (mut spans, logs) = (Spans::of(state, files)?, cluster.logs(&partitions)?);
        spans.0.retain(|partition, span| logs.get(partition).is_some_and(|log| log.contains(&(span.end - 1))));
        Ok(Self { cluster, state, spans, partitions })
    }

    /// Sends the markers that are missing. If it gives true, it may have fenced this run's producer too.
    pub(super) fn end(&self, standing: Standing) -> Result<bool> {
        let open = self.spans.open_among(self.cluster, self.spans.partitions())?;
        let logs = self.cluster.logs(&self.partitions)?;
        let mut held = self.cluster.stable_ends(&self.partitions)?;
        held.retain(|partition, stable_end| *stable_end < logs[partition].end);
        let is_ours = standing.is_held || !open.is_empty();
        if !is_ours && held.is_empty() {
            return Ok(false);
        }
        // Whatever is open, and is not of the checkpoint's transaction, is of one that was never saved.
        let commits = match standing.mark.map(|mark| mark.token) {
            Some(token) if token == self.state.pending => !open.is_empty(),
            Some(token) if token == self.state.base && standing.is_held => self.is_committed_elsewhere(&open)?,
            _ => false,
        };
        let partitions = if commits { open } else { held.into_keys().collect() };
        match self.cluster.direct.end_again(&self.state.transactional_id, &partitions, commits) {
            Err(error) if !is_ours && will_last(self.cluster, &error) => {
                tracing::debug!("the open transactions are taken for other producers': {}", error.message());
            }
            outcome => outcome?,
        }
        if is_ours {
            let ending = if commits { "committed" } else { "aborted" };
            tracing::warn!("Kafka had left a part of the sink's last transaction open; it is {ending} now");
        }
        Ok(true)
    }

    fn is_committed_elsewhere(&self, open: &[TopicPartition]) -> Result<bool> {
        let mut hidden = None;
        for partition in self.spans.0.keys().filter(|partition| !open.contains(partition)) {
            match self.fate(partition)? {
                Fate::Hidden => hidden = Some(partition),
                fate => return Ok(fate == Fate::Committed),
            }
        }
        let Some(partition) = hidden else { return Ok(false) };
        Err(Error::unavailable(format!("cannot tell whether the last transaction was committed in {partition}"))
            .with_help("run again once other producers' transactions there have ended"))
    }

    /// Refuses a checkpoint whose transaction has ended one way in the group, and another in a partition.
    pub(super) fn require_whole(&self, mark: Option<Mark>) -> Result<()> {
        self.spans.await_markers(self.cluster)?;
        let (wrong, account) = match mark.map(|mark| mark.token) {
            Some(token) if token == self.state.pending => (Fate::Aborted, "committed, and has aborted"),
            Some(token) if token == self.state.base => (Fate::Committed, "aborted, and has committed"),
            _ => return Ok(()),
        };
        for (partition, span) in &self.spans.0 {
            if self.fate(partition)? == wrong {
                let (first, last) = (span.start, span.end - 1);
                return Err(Error::failed(format!(
                    "Kafka has the sink's last transaction as {account} its offsets {first}..={last} of {partition}"
                ))
                .with_help(
                    "start over with a new checkpoint and empty topics; or give --from-checkpoint one from before \
                     that transaction, which repeats the records since",
                ));
            }
        }
        Ok(())
    }

    /// That of the transaction's last record, which compaction is the least likely to have removed.
    fn fate(&self, partition: &TopicPartition) -> Result<Fate> {
        let last = self.spans.0[partition].end - 1;
        let next = |isolation| self.cluster.next(partition, last, isolation, &RecordSchema::default());
        let is_last = |next: &Next| matches!(next, Next::Record(offset, _) if *offset == last);
        let committed = next(Isolation::Committed)?;
        Ok(if is_last(&committed) {
            Fate::Committed
        } else if committed.offset() > last && is_last(&next(Isolation::Uncommitted)?) {
            Fate::Aborted
        } else {
            Fate::Hidden
        })
    }
}

/// Our own connections may not suit the cluster, or it lacks or forbids the request.
fn will_last(cluster: &Cluster, error: &Error) -> bool {
    !cluster.is_direct() || error.payload::<NeedsLibrdkafka>().is_some() || error.kind() != ErrorKind::Unavailable
}
