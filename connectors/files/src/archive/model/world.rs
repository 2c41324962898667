//! One seed's topic and archive, and how they change while a job reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use super::archiver::{ALL, Archiver, File};
use super::topic::{Partition, Slot, Topic};

pub(super) struct World {
    pub(super) random: fastrand::Rng,
    pub(super) archiver: Archiver,
    pub(super) has_offsets: bool,
    pub(super) is_transactional: bool,
    restarts: bool,
    loses_files: bool,
    outruns_archiver: bool,
    pub(super) topic: Arc<Topic>,
    pub(super) store: Arc<InMemory>,
    pub(super) visible: BTreeMap<String, Vec<(usize, i64)>>,
    /// The rest of a flush that has only partly appeared.
    appearing: Vec<File>,
    /// Each partition's first offset that the archiver has not written.
    archived: Vec<i64>,
    /// Whether some record that the archiver wrote was missing from a listing, or expired unarchived.
    pub(super) had_missing_files: bool,
    pub(super) had_restarts: bool,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (archiver, partitions) = (ALL[random.usize(..ALL.len())], random.usize(1..3));
        let logs = (0..partitions).map(|_| Partition::default()).collect::<Vec<_>>().into();
        Self {
            archiver,
            has_offsets: archiver.needs_offsets() || random.bool(),
            is_transactional: random.u8(..3) == 0,
            restarts: random.u8(..3) == 0,
            loses_files: random.u8(..4) == 0,
            outruns_archiver: random.u8(..8) == 0,
            topic: Arc::new(Topic { partitions: logs, is_compacted: random.u8(..5) == 0 }),
            store: Arc::default(),
            visible: BTreeMap::new(),
            appearing: Vec::new(),
            archived: vec![0; partitions],
            had_missing_files: false,
            had_restarts: false,
            random,
        }
    }

    pub(super) fn in_archive(&self, partition: usize) -> BTreeSet<i64> {
        self.visible.values().flatten().filter(|(own, _)| *own == partition).map(|(_, offset)| *offset).collect()
    }

    /// Producers write, the archiver flushes, the cleaner runs and retention moves.
    pub(super) async fn pass_time(&mut self) {
        let (topic, mut files) = (self.topic.clone(), std::mem::take(&mut self.appearing));
        for (partition, log) in topic.lock().iter_mut().enumerate() {
            log.write(&mut self.random, self.is_transactional);
            self.archive(partition, log, &mut files);
        }
        if self.archiver == Archiver::Spark {
            self.mix(&mut files);
        }
        for file in files {
            let content = self.archiver.content(&file, self.has_offsets);
            self.store.put(&object_store::path::Path::parse(&file.path).unwrap(), content.into()).await.unwrap();
            self.visible.insert(file.path, file.rows);
        }
        for (partition, log) in topic.lock().iter_mut().enumerate() {
            self.clean(partition, log);
        }
    }

    fn archive(&mut self, partition: usize, log: &Partition, files: &mut Vec<File>) {
        let committed = log.committed();
        let mut next = committed.partition_point(|&offset| offset < self.archived[partition].max(log.start));
        let goal = self.random.usize(next..=committed.len()).max(self.random.usize(next..=committed.len()));
        let mut last_flush = next;
        while next < goal {
            let end = goal.min(next + self.random.usize(1..6));
            // It had not committed its last flush, and begins again inside it.
            let restarts = self.restarts && next > last_flush && self.random.u8(..3) == 0;
            let start = if restarts { self.random.usize(last_flush..next) } else { next };
            self.had_restarts |= restarts;
            for file in self.archiver.flush(partition, &committed[start..end], &mut self.random) {
                match self.random.u8(..12) {
                    0 if self.loses_files => self.had_missing_files = true,
                    ..5 if end == goal && !self.archiver.is_unbroken() => {
                        self.had_missing_files = true;
                        self.appearing.push(file);
                    }
                    _ => files.push(file),
                }
            }
            (last_flush, next, self.archived[partition]) = (start, end, committed[end - 1] + 1);
        }
    }

    fn mix(&mut self, files: &mut Vec<File>) {
        for _ in 0..files.len() / 2 {
            let other = files.swap_remove(self.random.usize(..files.len()));
            let index = self.random.usize(..files.len());
            files[index].rows.extend(other.rows);
            match self.random.bool() {
                true => self.random.shuffle(&mut files[index].rows),
                false => files[index].rows.sort_by_key(|(_, offset)| *offset),
            }
        }
    }

    fn clean(&mut self, partition: usize, log: &mut Partition) {
        let in_archive = self.in_archive(partition);
        let frontier = in_archive.last().map_or(0, |last| last + 1);
        for offset in in_archive.into_iter().filter(|_| self.topic.is_compacted && self.random.u8(..4) == 0) {
            log.slots[offset as usize] = Slot::Compacted;
        }
        let limit = if self.outruns_archiver { log.end() } else { frontier };
        log.start = log.start.max(match self.random.u8(..4) {
            0 => 0,
            1 => limit,
            _ => self.random.i64(0..=limit),
        });
        self.had_missing_files |= log.start > frontier;
    }
}
