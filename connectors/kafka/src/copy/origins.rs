//! Looks up where each of the target's records came from, as the target is read.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;

use super::{CopiedTopic, KafkaCopy};
use crate::ledger::run::{self, Lane, Run};

/// So many runs of a partition are in memory at a time.
const PAGE_RUNS: usize = 512;

/// The ledger, regrouped by the target's partitions in a temporary file.
pub struct Origins {
    file: File,
    partitions: HashMap<TopicPartition, Pages>,
    sources: HashMap<Lane, TopicPartition>,
    /// For each source partition with records that had no offsets, how many of those came before any other.
    without_offsets: BTreeMap<TopicPartition, u64>,
}

/// The runs of one of the target's partitions.
#[derive(Default)]
struct Pages {
    places: Vec<Range<u64>>,
    last: Run,
}

/// Goes through the [`Origins`] once.
pub struct OriginCursor<'a> {
    origins: &'a Origins,
    /// For each partition, its next page, and what is left of the one before, last run first.
    partitions: HashMap<&'a TopicPartition, (usize, Vec<Run>)>,
}

/// Where some consecutive records of the target came from.
pub struct Origin<'a> {
    /// Its number is -1 where the records had none.
    pub partition: &'a TopicPartition,
    /// That of the record that was asked about, if it had one.
    pub offset: Option<i64>,
    /// The target's offset before which this holds.
    pub until: i64,
}

fn scratch_failed(error: std::io::Error) -> Error {
    Error::failed(format!("cannot use a temporary file: {error}")).with_help("free some space, or set TMPDIR")
}

impl KafkaCopy {
    /// Reads the ledger.
    pub fn origins(&self) -> Result<Origins> {
        let file = tempfile::tempfile().map_err(scratch_failed)?;
        let (mut lanes, mut sources, mut length) = (HashMap::<Lane, (Pages, Vec<Run>)>::new(), HashMap::new(), 0);
        let mut counts = HashMap::<Lane, (u64, bool, bool)>::new();
        let mut flush = |pages: &mut Pages, runs: Vec<Run>| {
            let page = run::encode(runs);
            file.write_all_at(&page, length).map_err(scratch_failed)?;
            pages.places.push(length..length + page.len() as u64);
            length += page.len() as u64;
            Ok(())
        };
        self.each_run(|run| {
            let (leading, has_had_offsets, has_lacked_offsets) = counts.entry(run.source).or_default();
            *has_had_offsets |= run.has_offsets();
            *has_lacked_offsets |= !run.has_offsets();
            *leading += if *has_had_offsets { 0 } else { run.length as u64 };
            let (pages, open) = lanes.entry(run.target).or_default();
            pages.last = run;
            open.push(run);
            if open.len() >= PAGE_RUNS { flush(pages, std::mem::take(open)) } else { Ok(()) }
        })?;
        let (mut partitions, mut without_offsets) = (HashMap::new(), BTreeMap::new());
        for (lane, (mut pages, open)) in lanes {
            flush(&mut pages, open)?;
            partitions.insert(self.target_partition(lane)?, pages);
        }
        for (lane, (leading, _, has_lacked_offsets)) in counts {
            let partition = self.source_partition(lane)?;
            if has_lacked_offsets {
                without_offsets.insert(partition.clone(), leading);
            }
            sources.insert(lane, partition);
        }
        Ok(Origins { file, partitions, sources, without_offsets })
    }
}

impl Origins {
    pub(super) fn last_end(&self, partition: &TopicPartition) -> Option<i64> {
        self.partitions.get(partition).map(|pages| pages.last.target_end())
    }

    /// The offset from which this partition of `topic` has nothing of the job's commits, as far as is known.
    pub fn end_of(&self, partition: &TopicPartition, topic: &CopiedTopic) -> i64 {
        let unrecorded = if topic.is_mapped { 0 } else { i64::MAX };
        if topic.is_same { self.last_end(partition).unwrap_or(unrecorded) } else { unrecorded }
    }

    /// Where the job's last record in this partition of the target came from.
    pub fn last_source(&self, partition: &TopicPartition) -> Option<&TopicPartition> {
        self.partitions.get(partition).map(|pages| &self.sources[&pages.last.source])
    }

    /// For each source partition that gave records with no offsets, how many of them came before any other record.
    pub fn without_offsets(&self) -> &BTreeMap<TopicPartition, u64> {
        &self.without_offsets
    }

    /// One at the start of every partition.
    pub fn cursor(&self) -> OriginCursor<'_> {
        OriginCursor { origins: self, partitions: HashMap::new() }
    }
}

impl<'a> OriginCursor<'a> {
    /// `None` if the job did not write that record. Each partition's offsets must be asked in their order.
    pub fn origin_of(&mut self, partition: &TopicPartition, offset: i64) -> Result<Option<Origin<'a>>> {
        let Some((partition, pages)) = self.origins.partitions.get_key_value(partition) else { return Ok(None) };
        let (next_page, runs) = self.partitions.entry(partition).or_default();
        loop {
            while runs.pop_if(|run| run.target_end() <= offset).is_some() {}
            let Some(place) = pages.places.get(*next_page).filter(|_| runs.is_empty()) else { break };
            let mut page = vec![0; (place.end - place.start) as usize];
            self.origins.file.read_exact_at(&mut page, place.start).map_err(scratch_failed)?;
            *runs = run::decode(&page, "a temporary file")?;
            runs.reverse();
            *next_page += 1;
        }
        Ok(runs.last().filter(|run| run.target_offset <= offset).map(|run| Origin {
            partition: &self.origins.sources[&run.source],
            offset: run.has_offsets().then(|| run.source_offset + (offset - run.target_offset)),
            until: run.target_end(),
        }))
    }
}
