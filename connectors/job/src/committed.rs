//! How far a job's sink has committed, read beside any run of it.

use std::collections::BTreeMap;

use hybrid_source::{CheckpointStore, Error, ErrorKind, Result, Sink, SinkCheckpoint};
use hybrid_source_kafka::KafkaCopy;
use hybrid_source_records::TopicPartition;
use hybrid_source_records::blocking::block_on;

use crate::{JobSink, JobState};

/// A run deletes the files of its old checkpoints, so one that is read beside it may go.
const ATTEMPTS: usize = 5;

/// Every call blocks.
pub(crate) struct Committed {
    /// That of the checkpoint.
    pub(crate) number: u64,
    /// The source's positions at the commit.
    pub(crate) state: JobState,
    /// A later commit may or may not show.
    pub(crate) has_one_in_doubt: bool,
    /// For a Kafka sink.
    pub(crate) copy: Option<KafkaCopy>,
}

impl Committed {
    /// Gives `read` the last commit, and a later one if the files of that have gone meanwhile.
    pub(crate) fn with<T>(store: &CheckpointStore, sink: &JobSink, read: impl Fn(Self) -> Result<T>) -> Result<T> {
        let mut attempts = 1;
        loop {
            let committed = Self::of(store, sink)?;
            let number = committed.number;
            match read(committed) {
                Err(_) if attempts < ATTEMPTS && !block_on(store.numbers())??.contains(&number) => attempts += 1,
                outcome => return outcome,
            }
        }
    }

    fn of(store: &CheckpointStore, sink: &JobSink) -> Result<Self> {
        let never = || {
            Error::failed(format!("the job has committed nothing: {store} has no checkpoint")).with_help("run it first")
        };
        let (number, checkpoint) = block_on(store.latest())??.ok_or_else(never)?;
        let identity = match sink {
            JobSink::Files(sink) => sink.identity(),
            JobSink::Kafka(sink) => sink.identity(),
            JobSink::Other(sink) => sink.identity(),
        };
        let saved = SinkCheckpoint::of(&checkpoint, &identity)?.ok_or_else(never)?;
        let copy = if let JobSink::Kafka(sink) = sink { Some(sink.copy_at(&checkpoint, &saved)?) } else { None };
        let base = saved.base.filter(|_| copy.as_ref().is_none_or(|copy| !copy.is_last_committed()));
        let is_shown = match sink {
            JobSink::Files(sink) if base.is_some() => sink.has_shown(&saved.state.decode()?)?,
            _ => false,
        };
        let state = JobState::of(base.as_ref().filter(|_| !is_shown).unwrap_or(&checkpoint))?.ok_or_else(never)?;
        Ok(Self { number, state, has_one_in_doubt: base.is_some(), copy })
    }

    pub(crate) fn require_source(&self, identity: &str) -> Result<()> {
        if self.state.identity == identity {
            return Ok(());
        }
        let message = format!(
            "the checkpoint belongs to another job\nit read: {}\nthis job reads: {identity}",
            self.state.identity
        );
        Err(Error::new(ErrorKind::Checkpoint, message).with_help("undo the change to the sources"))
    }

    /// The next offset of each partition that Kafka or an archive is at.
    pub(crate) fn positions(&self) -> BTreeMap<TopicPartition, i64> {
        let of_archive = self.state.archive.iter().map(|(cut, _)| (cut.partition.clone(), cut.offset));
        let of_kafka = self.state.kafka.iter().map(|split| (split.partition().clone(), split.offset()));
        self.state.archive_ends.iter().cloned().chain(of_archive).chain(of_kafka).collect()
    }

    /// Where history last ended in each partition.
    pub(crate) fn history_ends(&self) -> BTreeMap<TopicPartition, i64> {
        let mut ends = self.positions();
        ends.extend(self.state.kafka.iter().map(|split| (split.partition().clone(), split.whole_from())));
        ends.extend(self.state.handoff.iter().map(|cut| (cut.partition.clone(), cut.offset)));
        ends
    }
}
