//! Sorts more entries than memory holds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hybrid_source::{Error, Result};

pub(super) type Words = [u64; 9];

const BYTES: usize = size_of::<Words>();
/// So many are in memory while they are added, and about as many while they are merged.
const AT_ONCE: usize = 400_000;

pub(super) struct Sorter {
    most: usize,
    open: Vec<Words>,
    file: File,
    /// The bytes of each sorted stretch.
    stretches: Vec<Range<u64>>,
}

/// Gives them in order.
pub(super) struct Sorted {
    file: File,
    /// What is left of each stretch: on disk, and in memory with the last one first.
    stretches: Vec<(Range<u64>, Vec<Words>)>,
    page: u64,
    heads: BinaryHeap<Reverse<(Words, usize)>>,
}

fn failed(error: std::io::Error) -> Error {
    Error::failed(format!("cannot use a temporary file: {error}")).with_help("free some space, or set TMPDIR")
}

impl Sorter {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { most: AT_ONCE, open: Vec::new(), file: tempfile::tempfile().map_err(failed)?, stretches: Vec::new() })
    }

    pub(super) fn push(&mut self, words: Words) -> Result<()> {
        self.open.push(words);
        if self.open.len() >= self.most { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        self.open.sort_unstable();
        let start = self.stretches.last().map_or(0, |last| last.end);
        let mut end = start;
        for page in self.open.chunks(4096) {
            let bytes = Vec::from_iter(page.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
            self.file.write_all_at(&bytes, end).map_err(failed)?;
            end += bytes.len() as u64;
        }
        self.open.clear();
        self.stretches.push(start..end);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Sorted> {
        self.spill()?;
        let page = ((self.most / self.stretches.len()).clamp(2, 4096) * BYTES) as u64;
        let stretches = Vec::from_iter(self.stretches.into_iter().map(|stretch| (stretch, Vec::new())));
        let mut sorted = Sorted { file: self.file, stretches, page, heads: BinaryHeap::new() };
        (0..sorted.stretches.len()).try_for_each(|stretch| sorted.advance(stretch))?;
        Ok(sorted)
    }
}

impl Sorted {
    fn advance(&mut self, stretch: usize) -> Result<()> {
        let (unread, read) = &mut self.stretches[stretch];
        if read.is_empty() {
            let mut bytes = vec![0; self.page.min(unread.end - unread.start) as usize];
            self.file.read_exact_at(&mut bytes, unread.start).map_err(failed)?;
            unread.start += bytes.len() as u64;
            let words = |entry: &[u8; BYTES]| std::array::from_fn(|word| u64::from_le_bytes(entry.as_chunks().0[word]));
            read.extend(bytes.as_chunks().0.iter().rev().map(words));
        }
        self.heads.extend(read.pop().map(|words| Reverse((words, stretch))));
        Ok(())
    }

    /// The next one, if `is_wanted` says so.
    pub(super) fn next_if(&mut self, is_wanted: impl FnOnce(&Words) -> bool) -> Result<Option<Words>> {
        let Some(&Reverse((words, stretch))) = self.heads.peek().filter(|head| is_wanted(&head.0.0)) else {
            return Ok(None);
        };
        self.heads.pop();
        self.advance(stretch).map(|()| Some(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_gone_to_disk_comes_back_in_order() {
        for count in [0, 1, 7, 8, 1000] {
            let mut all = Vec::from_iter(
                (0..count).map(|number: u64| std::array::from_fn(|word| number * 7919 % (word as u64 * 50 + 3))),
            );
            let mut sorter = Sorter { most: 7, ..Sorter::new().unwrap() };
            all.iter().for_each(|words| sorter.push(*words).unwrap());
            let mut sorted = sorter.finish().unwrap();
            all.sort_unstable();
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.next_if(|_| true).unwrap())), all);
        }
    }
}
