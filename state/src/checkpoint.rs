use std::collections::BTreeMap;

use crate::{Encoded, StateError, Versioned, binary};

const MAGIC: &[u8; 8] = b"HYBRIDCK";
const FORMAT_VERSION: u32 = 1;
const HEADER_LENGTH: usize = 16;

/// Tells a run's own write from another's.
pub(crate) type RunId = u128;

/// Named, versioned sections that were saved together.
///
/// As bytes: `HYBRIDCK`, the format version and a CRC-32 of the rest (both little-endian `u32`),
/// then the id of the run that wrote it and the sections, in bincode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Checkpoint {
    sections: BTreeMap<String, Encoded>,
}

impl Checkpoint {
    /// Adds or replaces a section.
    pub fn set<T: Versioned>(&mut self, name: &str, value: &T) -> Result<(), StateError> {
        self.sections.insert(name.to_owned(), Encoded::new(value)?);
        Ok(())
    }

    /// Takes a section out, if there is one of that name.
    pub fn remove(&mut self, name: &str) -> Option<Encoded> {
        self.sections.remove(name)
    }

    /// Decodes a section, if there is one of that name.
    pub fn get<T: Versioned>(&self, name: &str) -> Result<Option<T>, StateError> {
        self.section(name).map(Encoded::decode).transpose()
    }

    /// A section as it is stored.
    pub fn section(&self, name: &str) -> Option<&Encoded> {
        self.sections.get(name)
    }

    /// Whether it has no sections, like the claim of a run that never saved.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// The checkpoint as one self-checking object.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode(0)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) or a store wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, StateError> {
        Self::decode(bytes, "the checkpoint").map(|(_, checkpoint)| checkpoint)
    }

    pub(crate) fn encode(&self, run: RunId) -> Vec<u8> {
        let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &[0; 4]].concat();
        binary::encode_onto(&(run, &self.sections), &mut bytes).expect("strings, integers and bytes always encode");
        let checksum = crc32fast::hash(&bytes[HEADER_LENGTH..]);
        bytes[12..HEADER_LENGTH].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<(RunId, Self), StateError> {
        let Some((header, body)) = bytes.split_first_chunk::<HEADER_LENGTH>() else {
            return Err(StateError::damaged(name, "it is shorter than its header"));
        };
        let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
        if !header.starts_with(MAGIC) {
            return Err(StateError::damaged(name, "it does not begin as a checkpoint does"));
        }
        if word(8) != FORMAT_VERSION {
            return Err(StateError::Incompatible(format!(
                "{name} has format version {}, and this program reads version {FORMAT_VERSION}",
                word(8)
            )));
        }
        if word(12) != crc32fast::hash(body) {
            return Err(StateError::damaged(name, "its checksum does not match"));
        }
        let (run, sections) = binary::decode(body).map_err(|why| StateError::damaged(name, why))?;
        Ok((run, Self { sections }))
    }
}
