//! What can befall a real broker's disk.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Broker, Topic, must};

/// A batch begins with its first offset, and then the length of its rest.
const HEAD: usize = 12;

/// A copy of all that a broker had stored, from [`Broker::back_up`].
#[derive(Debug)]
pub struct Backup(TempDir);

/// A bit that [`Broker::flip_bit`] has flipped.
#[derive(Debug)]
pub struct Damage {
    segment: PathBuf,
    position: u64,
    mask: u8,
}

impl Damage {
    /// Flips it back.
    pub fn mend(self) {
        self.flip();
    }

    fn flip(&self) {
        let flip = || {
            let (file, mut byte) = (File::options().read(true).write(true).open(&self.segment)?, [0]);
            file.read_exact_at(&mut byte, self.position)?;
            file.write_all_at(&[byte[0] ^ self.mask], self.position)
        };
        must(format_args!("flip a bit in {}", self.segment.display()), flip());
    }
}

impl Broker {
    /// Copies its disk. It must be stopped.
    pub fn back_up(&self) -> Backup {
        let backup = Backup(must("create a folder for the backup", TempDir::with_prefix("hybrid-kafka-backup-")));
        must("back the broker up", copy_folder(&self.stopped_data(), backup.0.path()));
        backup
    }

    /// Puts a copy in place of its disk. It must be stopped.
    pub fn restore(&self, backup: &Backup) {
        let data = self.stopped_data();
        must("restore the broker", fs::remove_dir_all(&data).and_then(|()| copy_folder(backup.0.path(), &data)));
    }

    /// Flips a bit in its copy of the batch that has `offset`, while it runs. The bit is counted from the
    /// batch's start, highest first: 0 to 63 are those of its first offset, and from 168 on a checksum covers them.
    pub fn flip_bit(&self, topic: &Topic, partition: i32, offset: i64, bit: u64) -> Damage {
        let folder = self.private("damaging a log").data().join(format!("{topic}-{partition}"));
        let files = must(format_args!("list {}", folder.display()), fs::read_dir(&folder)).flatten();
        let segments = files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|kind| kind == "log"));
        let batches =
            segments.flat_map(|segment| batches_of(&segment).into_iter().map(move |batch| (batch, segment.clone())));
        let found = batches.filter(|((first, _), _)| *first <= offset).max().ok_or("there is no such batch");
        let ((_, start), segment) = must(format_args!("find offset {offset} of {topic}/{partition}"), found);
        let damage = Damage { segment, position: start + bit / 8, mask: 0x80 >> (bit % 8) };
        damage.flip();
        damage
    }

    /// Puts these bytes in the place of a partition's first segment. It must have been killed, so that it recovers them.
    pub fn plant_segment(&self, topic: &Topic, partition: i32, batches: &[u8]) {
        let segment = self.stopped_data().join(format!("{topic}-{partition}/{:020}.log", 0));
        must(format_args!("write {}", segment.display()), fs::write(&segment, batches));
    }

    #[track_caller]
    fn stopped_data(&self) -> PathBuf {
        let real = self.private("copying a disk");
        assert!(!real.is_running(), "stop the broker before its disk is copied");
        real.data()
    }
}

/// The first offset and the position of each.
fn batches_of(segment: &Path) -> Vec<(i64, u64)> {
    let bytes = must(format_args!("read {}", segment.display()), fs::read(segment));
    let (mut batches, mut position) = (Vec::new(), 0);
    while let Some(head) = bytes.get(position..position + HEAD) {
        let number = |digits: &[u8]| digits.iter().fold(0, |high, low| high << 8 | u64::from(*low));
        batches.push((number(&head[..8]).cast_signed(), position as u64));
        position += HEAD + number(&head[8..]) as usize;
    }
    batches
}

fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name()))?,
            false => drop(fs::copy(entry.path(), to.join(entry.file_name()))?),
        }
    }
    Ok(())
}
