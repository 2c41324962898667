//! What is read of each side, and how its records find their counterparts. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_files::{ArchiveSource, FileSource};
use hybrid_source_kafka::{CopiedTopic, KafkaSource, Origins};
use hybrid_source_records::TopicPartition;
use toml::{Table, Value};

use super::tally::{Rules, Tally};
use crate::committed::Committed;
use crate::job::Recipe;
use crate::source::Role;
use crate::{Job, JobSource};

type Offsets = BTreeMap<TopicPartition, i64>;

pub(super) struct Plan {
    pub(super) committed: Committed,
    /// The job's sources, from their start to about the commit.
    pub(super) sources: Job,
    /// Each partition's records from here on came after the commit.
    positions: Offsets,
    /// The chain ends with history, whose checkpoint forgets what is finished.
    pub(super) ends_in_history: bool,
    /// Where the commit lies in the first pass over an archive, how many records each partition had given.
    pub(super) counts: Option<BTreeMap<TopicPartition, u64>>,
    /// Where Kafka is the only source, the offsets from which it still has what the job read.
    pub(super) starts: Option<Offsets>,
    /// Where Kafka took over from history.
    cuts: Offsets,
    pub(super) logs: BTreeMap<TopicPartition, Range<i64>>,
    compacted: BTreeSet<String>,
    /// Each partition's records come in one order, however often they are read.
    pub(super) is_ordered: bool,
    /// The job's settings that let it go on without some records.
    pub(super) allowances: Vec<&'static str>,
    /// For a Kafka sink.
    pub(super) topics: Vec<CopiedTopic>,
    pub(super) origins: Option<Origins>,
}

impl Plan {
    pub(super) fn new(
        recipe: &Recipe,
        sources: &[JobSource],
        committed: Committed,
        has_transform: bool,
    ) -> Result<Self> {
        let (state, copy) = (&committed.state, committed.copy.as_ref());
        if copy.is_some_and(|copy| copy.has_transform()) && !has_transform {
            return Err(Error::config("the job ran with a transform")
                .with_help("verify it from its program, with the same one"));
        }
        let current =
            sources.get(state.source_index).ok_or_else(|| Error::config("the checkpoint is of a longer chain"))?;
        let is_at_files = current.get::<FileSource>().is_some();
        if !is_at_files && current.get::<ArchiveSource>().is_none() && current.get::<KafkaSource>().is_none() {
            return Err(Error::config("a job can be verified only while it reads files, an archive or Kafka"));
        }
        if is_at_files && (!state.files.is_empty() || state.source_index + 1 < sources.len()) {
            return Err(Error::failed("the job is still reading plain files, whose records have no order to stop in")
                .with_help("verify it once it has read them all"));
        }
        let live = sources[state.source_index..]
            .iter()
            .enumerate()
            .find_map(|(after, source)| Some((state.source_index + after, source.get::<KafkaSource>()?)));
        live.map(|(_, live)| live.require_topics_of(&state.kafka)).transpose()?;
        let logs = live.map(|(_, live)| live.logs()).transpose()?.unwrap_or_default();
        let compacted_ends = live.map(|(_, live)| live.compacted_ends()).transpose()?.unwrap_or_default();
        let is_first_pass = !state.archive.is_empty() && state.switches == 0;

        let (mut recipe, positions, mut starts) = (recipe.clone(), committed.positions(), None);
        let tables = &mut recipe.spec.sources;
        tables.iter_mut().for_each(|table| drop(table.remove("watch")));
        if let Some((index, _)) = live {
            tables.truncate(index + 1);
            let is_mapped = copy.is_none_or(|copy| !copy.is_partial());
            let own_starts = (index == 0 || sources[index].0.has_own_start())
                .then(|| first_offsets(&tables[index], &committed, &logs));
            if let Some(own) = own_starts.as_ref().filter(|own| is_mapped && !own.is_empty() && !state.kafka.is_empty())
            {
                tables[index].insert("start".into(), table_of(own));
            } else if own_starts.is_none() && !is_first_pass && sources[index - 1].get::<ArchiveSource>().is_some() {
                stop_archive_as_before(&mut tables[index - 1], &committed, &logs);
            }
            // A record after the commit may be why compaction has removed one before it.
            let stop = |(partition, log): (&TopicPartition, &Range<i64>)| {
                let stops = [
                    positions.get(partition),
                    compacted_ends.get(partition),
                    own_starts.as_ref().and_then(|own| own.get(partition)),
                ];
                (partition.clone(), stops.into_iter().flatten().max().copied().unwrap_or(log.start))
            };
            tables[index].insert("stop".into(), table_of(&logs.iter().map(stop).collect()));
            starts = own_starts.filter(|_| index == 0);
        }
        let counts = state.archive.iter().map(|(cut, _)| (cut.partition.clone(), cut.records()));
        Ok(Self {
            allowances: allowances(&recipe),
            sources: recipe.without_sink().build()?,
            positions,
            ends_in_history: live.is_none(),
            counts: is_first_pass.then(|| counts.collect()),
            starts,
            cuts: state.handoff.iter().map(|cut| (cut.partition.clone(), cut.offset)).collect(),
            logs,
            compacted: compacted_ends.keys().map(|partition| partition.topic().to_owned()).collect(),
            is_ordered: sources.iter().all(|source| matches!(source.0.role(), Role::Resumable | Role::Live)),
            topics: copy.map(|copy| copy.topics()).transpose()?.unwrap_or_default(),
            origins: copy.map(|copy| copy.origins()).transpose()?,
            committed,
        })
    }

    /// The partition in which the records of one of the source's are compared, and how. Its number is -1 for records
    /// that have none.
    pub(super) fn lane_of(&self, source: &TopicPartition) -> Result<(TopicPartition, Rules)> {
        let is_source_compacted = self.compacted.contains(source.topic());
        let mut rules = Rules { has_offsets: true, is_source_compacted, ..Rules::default() };
        let (Some(copy), Some(origins)) = (&self.committed.copy, &self.origins) else {
            return Ok((source.clone(), rules));
        };
        let name = copy.target_of(source.topic())?;
        let Some(target) = self.topics.iter().find(|topic| topic.name == name) else {
            return Ok((source.clone(), rules));
        };
        if !target.is_mapped {
            return Ok(self.lane_without_map(target, source.partition()));
        }
        rules.is_sink_compacted = target.is_compacted;
        // Offsets cannot pair records that have none, and those may be other ones by now, as an archive grows.
        let is_whole = self.is_ordered && target.keeps_partitions && !is_source_compacted && !target.is_compacted;
        rules.is_counted = is_whole && !origins.without_offsets().is_empty();
        rules.bare_from = origins.without_offsets().get(source).copied().unwrap_or(0);
        Ok((source.clone(), rules))
    }

    /// For a topic that was written by an earlier release, or made anew.
    pub(super) fn lane_without_map(&self, target: &CopiedTopic, partition: i32) -> (TopicPartition, Rules) {
        let feeds = |topic: &&str| {
            self.committed.copy.iter().any(|copy| copy.target_of(topic).is_ok_and(|own| own == target.name))
        };
        let sources = BTreeSet::from_iter(self.positions.keys().map(TopicPartition::topic).filter(feeds));
        let is_alike = self.is_ordered && target.keeps_partitions && sources.len() == 1;
        let rules = Rules {
            is_counted: is_alike && !target.is_compacted,
            is_sink_compacted: target.is_compacted,
            bare_from: u64::MAX,
            ..Rules::default()
        };
        match sources.first().filter(|_| is_alike) {
            Some(source) => (TopicPartition::new(*source, partition), rules),
            None => (TopicPartition::new(&*target.name, -1), rules),
        }
    }

    /// The partition's records from this offset on came after the commit.
    pub(super) fn position_of(&self, partition: &TopicPartition) -> i64 {
        self.positions.get(partition).copied().unwrap_or(if self.ends_in_history { i64::MAX } else { 0 })
    }

    /// From this offset on, the job may have read Kafka, and so have more of a record than history does.
    pub(super) fn first_from_kafka(&self, partition: &TopicPartition) -> i64 {
        if self.committed.state.switches > 1 { 0 } else { self.cuts.get(partition).copied().unwrap_or(i64::MAX) }
    }

    /// The source has no records below this offset any more.
    pub(super) fn start_of(&self, partition: &TopicPartition) -> i64 {
        self.starts.as_ref().map_or(0, |starts| starts.get(partition).copied().unwrap_or(i64::MAX))
    }

    /// A folder does not say which commit a record with no offset is of.
    pub(super) fn require_bounds(&self, tally: &Tally, is_at_rest: bool) -> Result<()> {
        let is_in_history = self.committed.state.kafka.is_empty();
        if self.origins.is_none() && is_in_history && !is_at_rest && tally.has_sink_records_without_offsets {
            return Err(Error::failed("the job is still writing records that have no offsets")
                .with_help("verify it once it has come to Kafka, or after a clean stop"));
        }
        Ok(())
    }
}

fn allowances(recipe: &Recipe) -> Vec<&'static str> {
    let has = |section: &str, key: &str| {
        let is_set =
            |value: &Value| value.as_str() != Some("fail") && value.as_array().is_none_or(|list| !list.is_empty());
        recipe.spec.settings.get(section).and_then(|table| table.get(key)).is_some_and(is_set)
    };
    let settings = [
        (has("handoff", "on_gap"), "handoff.on_gap"),
        (has("handoff", "accept"), "handoff.accept"),
        (has("value", "on_error"), "value.on_error"),
    ];
    settings.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
}

/// A `start` such as `latest` would lead elsewhere now, and retention may have passed it.
fn first_offsets(table: &Table, committed: &Committed, logs: &BTreeMap<TopicPartition, Range<i64>>) -> Offsets {
    let is_earliest =
        table.get("start").is_none_or(|start| start.as_str().is_some_and(|word| word.eq_ignore_ascii_case("earliest")));
    let mut starts = Offsets::from_iter(logs.iter().map(|(partition, log)| (partition.clone(), log.start)));
    for split in committed.state.kafka.iter().filter(|_| !is_earliest) {
        starts.entry(split.partition().clone()).and_modify(|start| *start = split.whole_from().max(*start));
    }
    starts
}

/// What the job took from Kafka is read from there again, as far as it is still there. An archive may have less of it.
fn stop_archive_as_before(table: &mut Table, committed: &Committed, logs: &BTreeMap<TopicPartition, Range<i64>>) {
    let mut stops = committed.positions();
    for (partition, cut) in committed.history_ends() {
        if logs.get(&partition).is_some_and(|log| log.start <= cut) {
            stops.insert(partition, cut);
        }
    }
    if !stops.is_empty() {
        table.insert("stop".into(), table_of(&stops));
    }
}

fn table_of(offsets: &Offsets) -> Value {
    let mut topics = BTreeMap::<&str, Table>::new();
    for (partition, offset) in offsets {
        topics.entry(partition.topic()).or_default().insert(partition.partition().to_string(), (*offset).into());
    }
    Value::Table(topics.into_iter().map(|(topic, partitions)| (topic.to_owned(), partitions.into())).collect())
}
