//! Runs, and the files that hold them.
//!
//! A file is a list of runs in the order of the target's partitions and offsets, and then a checksum. Each run is
//! some varints, which count from the end of the run before, so most take three bytes.

use hybrid_source::{Error, ErrorKind, Result};
use twox_hash::XxHash64;

use crate::batch::varint;

/// In the place of a partition or an offset that a record does not have.
pub(crate) const NONE: i64 = -1;

/// A partition, whose topic is a place in one of the state's lists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lane {
    pub(crate) topic: u32,
    pub(crate) partition: i32,
}

/// Records that have consecutive offsets on both sides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Run {
    pub(crate) target: Lane,
    pub(crate) target_offset: i64,
    pub(crate) source: Lane,
    pub(crate) source_offset: i64,
    pub(crate) length: i64,
}

impl Run {
    pub(crate) fn has_offsets(&self) -> bool {
        self.source_offset != NONE
    }

    pub(crate) fn target_end(&self) -> i64 {
        self.target_offset.wrapping_add(self.length)
    }

    pub(crate) fn source_end(&self) -> i64 {
        if self.has_offsets() { self.source_offset.wrapping_add(self.length) } else { NONE }
    }
}

/// Lengthens the last run, if this one goes on from it.
pub(crate) fn append(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last)
            if (last.target, last.target_end(), last.source, last.source_end())
                == (run.target, run.target_offset, run.source, run.source_offset) =>
        {
            last.length += run.length;
        }
        _ => runs.push(run),
    }
}

pub(crate) fn encode(mut unsorted: Vec<Run>) -> Vec<u8> {
    unsorted.sort();
    let (mut runs, mut bytes, mut last) = (Vec::new(), Vec::new(), Run::default());
    unsorted.into_iter().for_each(|run| append(&mut runs, run));
    for run in runs {
        let has_other_lanes = (run.target, run.source) != (last.target, last.source);
        write(2 * run.length + i64::from(has_other_lanes), &mut bytes);
        for lane in [run.target, run.source].into_iter().filter(|_| has_other_lanes) {
            write(lane.topic.into(), &mut bytes);
            write(lane.partition.into(), &mut bytes);
        }
        write(run.target_offset.wrapping_sub(last.target_end()), &mut bytes);
        write(run.source_offset.wrapping_sub(last.source_end()), &mut bytes);
        last = run;
    }
    bytes.extend(XxHash64::oneshot(0, &bytes).to_le_bytes());
    bytes
}

/// `name` is the file's.
pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<Vec<Run>> {
    let read_all = || {
        let (mut rest, checksum) = bytes.split_last_chunk()?;
        if XxHash64::oneshot(0, rest) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let mut runs = Vec::new();
        while !rest.is_empty() {
            runs.push(read(&mut rest, runs.last().copied().unwrap_or_default())?);
        }
        Some(runs)
    };
    read_all().ok_or_else(|| {
        Error::new(ErrorKind::Checkpoint, format!("{name} is damaged")).with_help("restore the checkpoint folder")
    })
}

fn read(rest: &mut &[u8], last: Run) -> Option<Run> {
    let (head, mut run) = (varint(rest)?, last);
    for lane in [&mut run.target, &mut run.source].into_iter().filter(|_| head % 2 == 1) {
        *lane = Lane { topic: varint(rest)?.try_into().ok()?, partition: varint(rest)?.try_into().ok()? };
    }
    run.length = head / 2;
    run.target_offset = last.target_end().wrapping_add(varint(rest)?);
    run.source_offset = last.source_end().wrapping_add(varint(rest)?);
    Some(run)
}

fn write(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
