//! What a checkpoint of these connectors says.

use hybrid_source::{
    Checkpoint, Encoded, HybridSourceSplit, HybridSourceState, Result, Split, StoredSource, Versioned,
};
use hybrid_source_files::{ArchiveSplit, ArchiveState, FileSplit, FileState};
use hybrid_source_handoff::Cut;
use hybrid_source_kafka::{KafkaSplit, KafkaState};
use hybrid_source_records::TopicPartition;

use crate::StoredQuery;

/// A checkpoint, read for showing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct JobState {
    /// The sources that made it.
    pub identity: String,
    /// The current source's place in the chain, from 0.
    pub source_index: usize,
    /// How many switches there have been.
    pub switches: u64,
    /// File splits that are unfinished, begun or not.
    pub files: Vec<FileSplit>,
    /// File splits that are finished. They are kept only until the switch.
    pub finished_files: Vec<FileSplit>,
    /// How far each partition of an archive has been read, and whether that is its end.
    pub archive: Vec<(Cut, bool)>,
    /// Where those ended that are finished. No cut is kept for them unless a source follows.
    pub(crate) archive_ends: Vec<(TopicPartition, i64)>,
    /// Kafka's positions.
    pub kafka: Vec<KafkaSplit>,
    /// Where Kafka last took over.
    pub handoff: Vec<Cut>,
    /// Of a SQL query: each table that it reads, and how far.
    pub tables: Vec<(String, JobState)>,
    /// Of a SQL query: each step that keeps state, and the size of that in bytes.
    pub steps: Vec<(String, u64)>,
    /// It is a SQL query's in the first format, whose positions only `hybrid-sql` can read.
    pub is_opaque: bool,
}

impl JobState {
    /// `None` if the checkpoint's run ended before it had any state.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let Some(stored) = StoredSource::of(checkpoint)? else { return Ok(None) };
        let mut state = Self { identity: stored.identity().into(), ..Self::default() };
        stored.splits().iter().try_for_each(|split| state.add_split(split, false))?;
        state.add_enumerator(stored.enumerator())?;
        state.kafka.sort_by(|a, b| (a.partition(), b.offset()).cmp(&(b.partition(), a.offset())));
        state.kafka.dedup_by(|a, b| a.partition() == b.partition());
        state.archive.sort_by(|a, b| a.0.partition.cmp(&b.0.partition));
        Ok(Some(state))
    }

    fn add_split(&mut self, split: &Encoded, is_finished: bool) -> Result<()> {
        if split.is::<HybridSourceSplit>() {
            let outer: HybridSourceSplit = split.decode()?;
            outer.wrapped().iter().try_for_each(|inner| self.add_split(inner, outer.is_finished()))?;
        } else if split.is::<FileSplit>() {
            if is_finished { &mut self.finished_files } else { &mut self.files }.push(split.decode()?);
        } else if split.is::<ArchiveSplit>() {
            self.archive.extend(split.decode::<ArchiveSplit>()?.cuts().map(|cut| (cut.clone(), is_finished)));
        } else if split.is::<KafkaSplit>() {
            self.kafka.push(split.decode()?);
        }
        Ok(())
    }

    fn add_enumerator(&mut self, state: &Encoded) -> Result<()> {
        if state.is::<HybridSourceState>() {
            let chain: HybridSourceState = state.decode()?;
            self.add_enumerator(chain.enumerator())?;
            (self.source_index, self.switches) = (chain.source_index(), chain.switch_count());
        } else if state.is::<FileState>() {
            self.files.extend(state.decode::<FileState>()?.waiting()?);
        } else if state.is::<ArchiveState>() {
            let archive: ArchiveState = state.decode()?;
            self.archive.extend(archive.waiting()?.iter().flat_map(ArchiveSplit::cuts).map(|cut| (cut.clone(), false)));
            self.archive_ends.extend(archive.finished_ends());
            self.archive.extend(archive.cuts(&[]).into_iter().map(|cut| (cut, true)));
        } else if state.is::<KafkaState>() {
            let kafka: KafkaState = state.decode()?;
            self.kafka.extend(kafka.unassigned().cloned());
            self.handoff = kafka.cuts().to_vec();
        } else if state.is::<StoredQuery>() && state.version() < StoredQuery::VERSION {
            self.is_opaque = true;
        } else if state.is::<StoredQuery>() {
            let query: StoredQuery = state.decode()?;
            for (name, position) in query.tables {
                self.tables.push((name, Self::of(&Checkpoint::from_bytes(&position)?)?.unwrap_or_default()));
            }
            self.steps = query.steps;
        }
        Ok(())
    }
}
