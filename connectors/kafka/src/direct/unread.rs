//! Batches that have been fetched, and become runs of records. It does no I/O.

use std::collections::VecDeque;

use crate::batch::{Batch, Content, Unpacked, Unreadable};
use crate::fetch::Record;

/// A run is made of more batches only until so much is unpacked.
const RUN_BYTES: usize = 2 << 20;

/// The first offset of a batch, and why it gives no more records.
pub(super) type Obstacle = (i64, Unreadable);

pub(super) struct Unread {
    /// The first batch may begin before the offset that was asked for.
    from: i64,
    most_bytes: usize,
    stored: VecDeque<Batch>,
    unpacked: VecDeque<Unpacked>,
}

impl Unread {
    /// A batch may unpack to `most_bytes`.
    pub(super) fn new(batches: Vec<Batch>, from: i64, most_bytes: usize) -> Self {
        Self { from, most_bytes, stored: batches.into(), unpacked: VecDeque::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.unpacked.iter().all(Unpacked::is_read)
    }

    /// Up to `most` committed records, which may be none. All records before an obstacle come first.
    pub(super) fn next_run(&mut self, most: usize) -> Result<Vec<Record<'_>>, Obstacle> {
        self.unpacked.retain(|batch| !batch.is_read());
        if let Err(obstacle) = self.unpack(most)
            && self.unpacked.is_empty()
        {
            return Err(obstacle);
        }
        let mut run = Vec::with_capacity(most.min(self.unpacked.iter().map(Unpacked::records_left).sum()));
        for batch in &mut self.unpacked {
            let offset = batch.first_offset();
            match batch.read(self.from, most, &mut run) {
                Ok(()) if run.len() < most => {}
                Err(cause) if run.is_empty() => return Err((offset, cause)),
                _ => break,
            }
        }
        Ok(run)
    }

    fn unpack(&mut self, most: usize) -> Result<(), Obstacle> {
        let mut records: usize = self.unpacked.iter().map(Unpacked::records_left).sum();
        let mut bytes: usize = self.unpacked.iter().map(Unpacked::bytes_left).sum();
        while let Some(batch) = self.stored.front()
            && records < most
            && bytes < RUN_BYTES
        {
            let in_place = |cause| (batch.head.offsets.start, cause);
            batch.check().map_err(in_place)?;
            if matches!(batch.head.content, Content::Records | Content::Compacted) {
                let unpacked = batch.unpack(self.most_bytes).map_err(in_place)?;
                (records, bytes) = (records + unpacked.records_left(), bytes + unpacked.bytes_left());
                self.unpacked.push_back(unpacked);
            }
            self.stored.pop_front();
        }
        Ok(())
    }
}
