//! One seed's topic and archive, and how they change while a job reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hybrid_source_connectors::object_store::ObjectStoreExt;
use hybrid_source_connectors::object_store::memory::InMemory;
use hybrid_source_connectors::object_store::path::Path;

use super::archiver::{ALL, Archiver, File};
use super::topic::{Partition, Slot, Topic};

/// All that a job could see at one time.
#[derive(Debug, Clone)]
pub(super) struct Moment {
    pub(super) files: BTreeMap<String, File>,
    pub(super) logs: Vec<Partition>,
}

pub(super) struct World {
    pub(super) random: fastrand::Rng,
    pub(super) archiver: Archiver,
    pub(super) has_offsets: bool,
    pub(super) is_transactional: bool,
    pub(super) reads_uncommitted: bool,
    /// How many times as many records there are as usual, so that a file has several batches.
    pub(super) scale: usize,
    restarts: bool,
    loses_files: bool,
    outruns_archiver: bool,
    pub(super) topic: Arc<Topic>,
    pub(super) store: Arc<InMemory>,
    /// The folder that the archiver writes to.
    pub(super) folder: &'static str,
    visible: BTreeMap<String, File>,
    /// The rest of a flush that has only partly appeared.
    appearing: Vec<File>,
    /// Each partition's first offset that the archiver has not written.
    archived: Vec<i64>,
    /// Whether some record that the archiver wrote was missing from a listing, or expired unarchived.
    pub(super) had_missing_files: bool,
    pub(super) had_restarts: bool,
    /// Whether the archiver was rewound into the middle of a file.
    pub(super) was_rewound: bool,
    /// One for each time that has passed.
    pub(super) moments: Vec<Moment>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (archiver, partitions) = (ALL[random.usize(..ALL.len())], random.usize(1..3));
        let topic = Topic {
            partitions: vec![Partition::default(); partitions].into(),
            is_compacted: random.u8(..5) == 0,
            has_equal_values: random.u8(..6) == 0,
            returns: Default::default(),
        };
        let is_transactional = random.u8(..3) == 0;
        Self {
            archiver,
            has_offsets: archiver.needs_offsets() || random.bool(),
            is_transactional,
            reads_uncommitted: is_transactional && random.u8(..3) == 0,
            scale: if seed % 500 == 499 { 3000 } else { 1 },
            restarts: random.u8(..3) == 0,
            loses_files: random.u8(..4) == 0,
            outruns_archiver: random.u8(..8) == 0,
            topic: Arc::new(topic),
            store: Arc::default(),
            folder: "new",
            visible: BTreeMap::new(),
            appearing: Vec::new(),
            archived: vec![0; partitions],
            had_missing_files: false,
            had_restarts: false,
            was_rewound: false,
            moments: Vec::new(),
            random,
        }
    }

    /// Producers write, the archiver flushes, the cleaner runs and retention moves.
    pub(super) fn pass_time(&mut self) {
        let (topic, mut files) = (self.topic.clone(), std::mem::take(&mut self.appearing));
        for (partition, log) in topic.lock().iter_mut().enumerate() {
            log.write(&mut self.random, self.is_transactional, self.scale);
            self.archive(partition, log, &mut files);
        }
        if self.archiver == Archiver::Spark {
            self.mix(&mut files);
        }
        for file in files {
            let content = self.archiver.content(&file, &topic, self.has_offsets);
            futures::executor::block_on(self.store.put(&Path::parse(&file.path).unwrap(), content.into())).unwrap();
            let replaced = self.visible.insert(file.path.clone(), file.clone());
            self.had_missing_files |= replaced.is_some_and(|old| old.rows.iter().any(|row| !file.rows.contains(row)));
        }
        for (partition, log) in topic.lock().iter_mut().enumerate() {
            self.clean(partition, log);
        }
        self.moments.push(Moment { files: self.visible.clone(), logs: topic.lock().clone() });
    }

    fn archive(&mut self, partition: usize, log: &Partition, files: &mut Vec<File>) {
        let is_read = |slot| slot != Slot::Marker && (slot != Slot::Aborted || self.reads_uncommitted);
        let records: Vec<_> = (0..log.end()).filter(|&offset| is_read(log.at(offset))).collect();
        let mut next = records.partition_point(|&offset| offset < self.archived[partition].max(log.start));
        let goal = self.random.usize(next..=records.len()).max(self.random.usize(next..=records.len()));
        let mut last_flush = next;
        while next < goal {
            // It had not committed its last flush, and begins again inside it.
            let restarts = self.restarts && next > last_flush && self.random.u8(..3) == 0;
            let start = if restarts { self.random.usize(last_flush..next) } else { next };
            let end = goal.min(next + self.random.usize(1..6) * self.scale);
            // Or it was rewound after a long flush, which outlasts those that follow.
            let is_long = self.restarts && end < goal && self.random.u8(..8) == 0;
            let last = if is_long { self.random.usize(end..=records.len()) } else { end };
            self.had_restarts |= restarts || is_long;
            self.was_rewound |= is_long;
            for mut file in self.archiver.flush(partition, &records[start..last], &mut self.random) {
                file.path = format!("{}/{}", self.folder, file.path);
                match self.random.u8(..12) {
                    0 if self.loses_files => self.had_missing_files = true,
                    ..5 if end == goal && !self.archiver.is_unbroken() => {
                        self.had_missing_files = true;
                        self.appearing.push(file);
                    }
                    _ => files.push(file),
                }
            }
            (last_flush, next, self.archived[partition]) =
                (if is_long { end } else { start }, end, records[end - 1] + 1);
        }
    }

    fn mix(&mut self, files: &mut Vec<File>) {
        for _ in 0..files.len() / 2 {
            let other = files.swap_remove(self.random.usize(..files.len()));
            let index = self.random.usize(..files.len());
            files[index].rows.extend(other.rows);
            if self.random.bool() {
                self.random.shuffle(&mut files[index].rows);
            } else {
                files[index].rows.sort_by_key(|(_, offset)| *offset);
            }
        }
    }

    fn clean(&mut self, partition: usize, log: &mut Partition) {
        let in_archive = offsets_in(&self.visible, partition);
        let frontier = in_archive.last().map_or(0, |last| last + 1);
        for offset in in_archive {
            if self.topic.is_compacted && log.at(offset) == Slot::Record && self.random.usize(..4 * self.scale) == 0 {
                log.slots[offset as usize] = Slot::Compacted;
            }
        }
        let limit = if self.outruns_archiver { log.end() } else { frontier };
        log.start = log.start.max(match self.random.u8(..4) {
            0 => 0,
            1 => limit,
            _ => self.random.i64(0..=limit),
        });
        self.had_missing_files |= log.start > frontier.min(self.archived[partition]);
    }
}

pub(super) fn offsets_in(files: &BTreeMap<String, File>, partition: usize) -> BTreeSet<i64> {
    let rows = files.values().flat_map(|file| &file.rows);
    rows.filter(|(own, _)| *own == partition).map(|(_, offset)| *offset).collect()
}
