//! What shows that a file is still the one that was indexed.

use std::io::BufRead;

use hybrid_source::Result;
use serde::{Deserialize, Serialize};

use crate::store::Object;

const HEAD_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Checksums {
    head: u32,
    whole: u32,
}

/// Takes a file's bytes in order.
#[derive(Default)]
pub(crate) struct Summer {
    head: crc32fast::Hasher,
    whole: crc32fast::Hasher,
    pub(crate) size: u64,
}

impl Summer {
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.head.update(&bytes[..bytes.len().min(HEAD_BYTES.saturating_sub(self.size) as usize)]);
        self.whole.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub(crate) fn finish(self) -> Checksums {
        Checksums { head: self.head.finalize(), whole: self.whole.finalize() }
    }
}

impl Checksums {
    /// Blocks.
    pub(crate) fn of(object: &Object) -> Result<Self> {
        let (mut reader, mut summer) = (object.reader(0), Summer::default());
        while summer.size < object.size() {
            let bytes = reader.fill_buf().map_err(|error| object.io_error(error))?;
            summer.add(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
        Ok(summer.finish())
    }

    /// An object store guards its bytes itself, so there only the first are read, which show another file. Blocks.
    pub(crate) fn are_those_of(self, object: &Object) -> Result<bool> {
        if object.is_remote() {
            return Ok(crc32fast::hash(&object.read(0..object.size().min(HEAD_BYTES))?) == self.head);
        }
        Ok(Self::of(object)? == self)
    }
}
