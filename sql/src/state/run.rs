//! A run: keys in order with their values, in a file that never changes.
//!
//! The file is blocks, then an index, then the index's length in 8 bytes. A block and the index each end in their
//! CRC-32. An entry of a block is its key, a [`Fragment`] and its value. The index has the number of keys, the
//! last key, a Bloom filter, and each block's length and first key.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use hybrid_source::{Error, ErrorKind, Result, StateFile};
use twox_hash::XxHash64;

use super::cells::Packed;
use super::codec::{Reader, damaged, put_bytes, put_count};

const BLOCK_BYTES: usize = 4 << 10;
const WRITE_BYTES: usize = 1 << 20;
const BLOCKS_PER_READ: usize = 16;
/// At 16 bits for each key, about one absent key in 200 passes the filter.
const KEYS_PER_WORD: usize = 4;

/// What an entry says of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fragment {
    /// This is its value.
    Whole,
    /// Its value is the one in older runs, followed by these bytes.
    Added,
    Deleted,
}

/// The folder in which runs are kept while a query runs. They have no names, so a crash leaves none behind.
#[derive(Clone, Default)]
pub(crate) struct Scratch(pub(crate) Arc<PathBuf>);

impl Scratch {
    fn failed(&self, error: std::io::Error) -> Error {
        Error::failed(format!("cannot write the query's state in {}: {error}", self.0.display())).with_help(
            "make room there, or SET 'table.exec.state.dir' to another folder, and resume from the checkpoint",
        )
    }
}

pub(super) fn hash_of(key: &[u8]) -> u64 {
    XxHash64::oneshot(0, key)
}

/// A key's word of a filter, and its bits in that.
fn filter_bits(hash: u64, words: usize) -> (usize, u64) {
    let bits = (0..5).fold(0, |bits, part| bits | 1 << (hash >> (6 * part) & 63));
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

fn seal(bytes: &mut Vec<u8>, start: usize) {
    let checksum = crc32fast::hash(&bytes[start..]);
    bytes.extend(checksum.to_le_bytes());
}

/// Entries as blocks, which any thread can make.
#[derive(Default)]
pub(super) struct Blocks {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    first_keys: Packed,
    last_key: Range<usize>,
    hashes: Vec<u64>,
}

impl Blocks {
    pub(super) fn push(&mut self, key: &[u8], fragment: Fragment, value: &[u8]) {
        if self.starts.last().is_none_or(|start| self.bytes.len() - start >= BLOCK_BYTES) {
            self.end_block();
            self.starts.push(self.bytes.len());
            self.first_keys.push(key);
        }
        put_bytes(&mut self.bytes, key);
        self.last_key = self.bytes.len() - key.len()..self.bytes.len();
        self.bytes.push(fragment as u8);
        put_bytes(&mut self.bytes, value);
        self.hashes.push(hash_of(key));
    }

    fn end_block(&mut self) {
        if let Some(&start) = self.starts.last() {
            seal(&mut self.bytes, start);
        }
    }
}

#[derive(Default)]
struct Index {
    keys: usize,
    last_key: Vec<u8>,
    filter: Vec<u64>,
    /// Where each block ends.
    ends: Vec<u64>,
    first_keys: Packed,
}

pub(super) struct RunWriter<'a> {
    scratch: &'a Scratch,
    index: Index,
    open: Blocks,
    unwritten: Vec<u8>,
    file: Option<File>,
    length: u64,
}

impl<'a> RunWriter<'a> {
    /// The filter is made for `keys`. With none, the run can only be scanned quickly.
    pub(super) fn new(scratch: &'a Scratch, keys: usize) -> Self {
        let index = Index { filter: vec![0; keys.div_ceil(KEYS_PER_WORD).max(1)], ..Index::default() };
        Self { scratch, index, open: Blocks::default(), unwritten: Vec::new(), file: None, length: 0 }
    }

    pub(super) fn push(&mut self, key: &[u8], fragment: Fragment, value: &[u8]) -> Result<()> {
        self.open.push(key, fragment, value);
        if self.open.bytes.len() < WRITE_BYTES {
            return Ok(());
        }
        let full = std::mem::take(&mut self.open);
        self.append(full)
    }

    pub(super) fn append(&mut self, mut blocks: Blocks) -> Result<()> {
        if blocks.starts.is_empty() {
            return Ok(());
        }
        blocks.end_block();
        let index = &mut self.index;
        for &hash in &blocks.hashes {
            let (word, bits) = filter_bits(hash, index.filter.len());
            index.filter[word] |= bits;
        }
        index.keys += blocks.hashes.len();
        index.last_key = blocks.bytes[blocks.last_key].to_vec();
        blocks.first_keys.iter().for_each(|key| index.first_keys.push(key));
        let ends = blocks.starts[1..].iter().copied().chain([blocks.bytes.len()]);
        index.ends.extend(ends.map(|end| self.length + end as u64));
        self.write(&blocks.bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        if self.length <= StateFile::SMALL as u64 {
            self.unwritten.extend_from_slice(bytes);
            return Ok(());
        }
        let failed = |error| self.scratch.failed(error);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&*self.scratch.0).map_err(failed)?),
        };
        file.write_all(&std::mem::take(&mut self.unwritten)).and_then(|()| file.write_all(bytes)).map_err(failed)
    }

    /// `None` if it has no keys.
    pub(super) fn finish(mut self) -> Result<Option<Run>> {
        let rest = std::mem::take(&mut self.open);
        self.append(rest)?;
        if self.index.keys == 0 {
            return Ok(None);
        }
        let mut bytes = self.index.encode();
        bytes.extend((bytes.len() as u64).to_le_bytes());
        self.write(&bytes)?;
        let file = match self.file {
            Some(file) => StateFile::of_file(file, self.length),
            None => StateFile::of_bytes(self.unwritten.into()),
        };
        Ok(Some(Run { file, index: self.index }))
    }
}

impl Index {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_count(&mut bytes, self.keys);
        put_bytes(&mut bytes, &self.last_key);
        put_count(&mut bytes, self.filter.len());
        self.filter.iter().for_each(|word| bytes.extend(word.to_le_bytes()));
        let mut start = 0;
        for (end, key) in self.ends.iter().zip(self.first_keys.iter()) {
            put_count(&mut bytes, (end - std::mem::replace(&mut start, *end)) as usize);
            put_bytes(&mut bytes, key);
        }
        seal(&mut bytes, 0);
        bytes
    }

    fn decode(mut reader: Reader<'_>) -> Result<Self> {
        let mut index = Self { keys: reader.count()?, last_key: reader.bytes()?.to_vec(), ..Self::default() };
        for _ in 0..reader.count()? {
            index.filter.push(u64::from_le_bytes(reader.word()?));
        }
        while !reader.is_empty() {
            index.ends.push(index.ends.last().unwrap_or(&0) + reader.count()? as u64);
            index.first_keys.push(reader.bytes()?);
        }
        if index.filter.is_empty() || index.ends.is_empty() { Err(damaged()) } else { Ok(index) }
    }
}

pub(super) struct Run {
    pub(super) file: StateFile,
    index: Index,
}

impl Run {
    pub(super) fn open(file: StateFile) -> Result<Self> {
        let mut run = Self { file, index: Index::default() };
        let end = run.file.size().saturating_sub(8);
        let length = u64::from_le_bytes(Reader(&run.file.read(end..run.file.size())?).word()?);
        let bytes = run.file.read(end.saturating_sub(length)..end)?;
        run.index = Index::decode(Reader(run.checked(&bytes)?))?;
        Ok(run)
    }

    pub(super) fn keys(&self) -> usize {
        self.index.keys
    }

    pub(super) fn last_key(&self) -> &[u8] {
        &self.index.last_key
    }

    pub(super) fn may_have(&self, hash: u64) -> bool {
        let (word, bits) = filter_bits(hash, self.index.filter.len());
        self.index.filter[word] & bits == bits
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<(Fragment, Bytes)>> {
        let block = self.block_of(key);
        let bytes = self.file.read(self.start_of(block)..self.index.ends[block])?;
        let mut reader = Reader(self.checked(&bytes)?);
        while !reader.is_empty() {
            let (own, fragment, value) = entry(&mut reader)?;
            if own == key {
                return Ok(Some((fragment, bytes.slice_ref(value))));
            }
        }
        Ok(None)
    }

    /// The last block that begins at or before the key, or else the first.
    fn block_of(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.index.ends.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.index.first_keys.get(middle) <= key { low = middle } else { high = middle }
        }
        low
    }

    fn start_of(&self, block: usize) -> u64 {
        block.checked_sub(1).map_or(0, |before| self.index.ends[before])
    }

    /// Without their checksum.
    fn checked<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        match bytes.split_last_chunk() {
            Some((content, checksum)) if crc32fast::hash(content).to_le_bytes() == *checksum => Ok(content),
            _ => Err(Error::new(
                ErrorKind::Checkpoint,
                format!("{} is damaged: a checksum does not match", self.file.name()),
            )
            .with_help("restore the checkpoint's folder from a backup, or start over with an empty one")),
        }
    }
}

fn entry<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], Fragment, &'a [u8])> {
    let key = reader.bytes()?;
    let fragments = [Fragment::Whole, Fragment::Added, Fragment::Deleted];
    let fragment = *fragments.get(usize::from(reader.byte()?)).ok_or_else(damaged)?;
    Ok((key, fragment, reader.bytes()?))
}

/// Goes through a run's entries in order.
pub(super) struct Cursor {
    run: Arc<Run>,
    next_block: usize,
    /// The entries of some blocks, without the checksums, and where the next one begins.
    entries: Vec<u8>,
    next: usize,
    /// `None` at the end.
    current: Option<(Range<usize>, Fragment, Range<usize>)>,
}

impl Cursor {
    /// At the first key that is not less than `start`.
    pub(super) fn at(run: Arc<Run>, start: &[u8]) -> Result<Self> {
        let mut cursor = Self { next_block: run.block_of(start), run, entries: Vec::new(), next: 0, current: None };
        cursor.step()?;
        while cursor.entry().is_some_and(|(key, ..)| key < start) {
            cursor.step()?;
        }
        Ok(cursor)
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<(&[u8], Fragment, &[u8])> {
        let (key, fragment, value) = self.current.clone()?;
        Some((&self.entries[key], fragment, &self.entries[value]))
    }

    pub(super) fn step(&mut self) -> Result<()> {
        if self.next == self.entries.len() {
            self.read_blocks()?;
        }
        self.current = None;
        if self.next < self.entries.len() {
            let mut reader = Reader(&self.entries[self.next..]);
            let (key, fragment, value) = entry(&mut reader)?;
            let place = |part: &[u8]| {
                let start = part.as_ptr().addr() - self.entries.as_ptr().addr();
                start..start + part.len()
            };
            self.current = Some((place(key), fragment, place(value)));
            self.next = self.entries.len() - reader.0.len();
        }
        Ok(())
    }

    /// A cursor that is only peeked at reads one block.
    fn read_blocks(&mut self) -> Result<()> {
        let (run, count) = (&*self.run, if self.entries.is_empty() { 1 } else { BLOCKS_PER_READ });
        let blocks = self.next_block..run.index.ends.len().min(self.next_block + count);
        let first = run.start_of(blocks.start);
        let bytes = run.file.read(first..run.start_of(blocks.end))?;
        (self.next_block, self.next) = (blocks.end, 0);
        self.entries.clear();
        for block in blocks {
            let own = (run.start_of(block) - first) as usize..(run.index.ends[block] - first) as usize;
            self.entries.extend_from_slice(run.checked(&bytes[own])?);
        }
        Ok(())
    }
}
