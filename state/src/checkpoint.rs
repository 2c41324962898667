use std::collections::BTreeMap;

use crate::file::FileList;
use crate::store::Folder;
use crate::{Encoded, StateError, StateFile, Versioned, binary};

const MAGIC: &[u8; 8] = b"HYBRIDCK";
const FORMAT_VERSION: u32 = 1;
const HEADER_LENGTH: usize = 16;
/// The section that lists the files, if there are any.
const FILES: &str = "$files";

/// Tells a run's own write from another's.
pub(crate) type RunId = u128;

/// Named, versioned sections that were saved together, and the files that they name.
///
/// As bytes: `HYBRIDCK`, the format version and a CRC-32 of the rest (both little-endian `u32`),
/// then the id of the run that wrote it and the sections, in bincode.
///
/// ```
/// use hybrid_source_state::{Checkpoint, Versioned};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Count(u64);
///
/// impl Versioned for Count {
///     const KIND: &'static str = "count";
/// }
///
/// let mut checkpoint = Checkpoint::default();
/// checkpoint.set("orders", &Count(41))?;
/// assert!(matches!(Checkpoint::from_bytes(&checkpoint.to_bytes())?.get("orders")?, Some(Count(41))));
/// # Ok::<(), hybrid_source_state::StateError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Checkpoint {
    sections: BTreeMap<String, Encoded>,
    files: BTreeMap<u128, StateFile>,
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

    /// The files that its sections name.
    pub fn files(&self) -> impl Iterator<Item = &StateFile> {
        self.files.values()
    }

    /// Adds files, in place of any with their ids.
    pub fn add_files(&mut self, files: impl IntoIterator<Item = StateFile>) {
        self.files.extend(files.into_iter().map(|file| (file.id(), file)));
    }

    /// Takes all files out.
    pub fn take_files(&mut self) -> Vec<StateFile> {
        std::mem::take(&mut self.files).into_values().collect()
    }

    /// Reads its files into memory, so that [`to_bytes`](Self::to_bytes) holds them.
    pub fn with_files_inside(mut self) -> Result<Self, StateError> {
        for file in self.files.values_mut() {
            *file = file.in_memory()?;
        }
        Ok(self)
    }

    /// The checkpoint as one self-checking object. Files that are not in memory are only named.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode(0, &BTreeMap::new())
    }

    /// Reads what [`to_bytes`](Self::to_bytes) or a store wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, StateError> {
        Self::decode(bytes, "the checkpoint", None).map(|(_, checkpoint)| checkpoint)
    }

    /// `beside` has the names of the files that the store keeps.
    pub(crate) fn encode(&self, run: RunId, beside: &BTreeMap<u128, String>) -> Vec<u8> {
        const PLAIN: &str = "strings, integers and bytes always encode";
        let mut sections = self.sections.clone();
        if !self.files.is_empty() {
            let list = FileList(self.files().map(|file| file.listed(beside.get(&file.id()))).collect());
            sections.insert(FILES.into(), Encoded::unchecked(&list).expect(PLAIN));
        }
        let mut bytes = [MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &[0; 4]].concat();
        binary::encode_onto(&(run, &sections), &mut bytes).expect(PLAIN);
        let checksum = crc32fast::hash(&bytes[HEADER_LENGTH..]);
        bytes[12..HEADER_LENGTH].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8], name: &str, folder: Option<&Folder>) -> Result<(RunId, Self), StateError> {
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
        let mut checkpoint = Self { sections, files: BTreeMap::new() };
        if let Some(list) = checkpoint.remove(FILES) {
            let FileList(listed) = list.decode()?;
            checkpoint.add_files(listed.into_iter().map(|listed| StateFile::of_listed(listed, folder)));
        }
        Ok((run, checkpoint))
    }
}
