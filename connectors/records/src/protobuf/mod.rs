//! Protobuf schemas, from `.proto` files and from a registry.

mod columns;
mod imports;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
pub(crate) use columns::{ANY_VALUE, DECIMAL, Decoder, TIMESTAMP};
use hybrid_source::{Error, Result};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver};

use crate::explain::guarded;
use crate::limits::MOST_NESTING;
use crate::registry::{Language, MOST_REFERENCES, Reference, Schema};

/// What the file is called where it has no name.
const MAIN: &str = "the-schema.proto";

/// One message of a `.proto` file.
#[derive(Debug, Clone)]
pub struct ProtobufMessage {
    pub(crate) schema: Arc<Schema>,
    pub(crate) descriptor: MessageDescriptor,
}

impl PartialEq for ProtobufMessage {
    fn eq(&self, other: &Self) -> bool {
        self.schema.text == other.schema.text && self.descriptor.full_name() == other.descriptor.full_name()
    }
}

impl ProtobufMessage {
    /// Reads a file and its imports, which are sought from its folder and from those above that. `message` is a
    /// name such as `shop.Order`, and may be left out where the file has only one.
    pub fn load(path: impl AsRef<Path>, message: Option<&str>) -> Result<Self> {
        let path = std::path::absolute(path).map_err(Error::config)?;
        let folders = Vec::from_iter(path.ancestors().skip(1));
        let schema = read(&path, &folders, &mut HashMap::new()).map_err(Error::config)?;
        Self::of(schema, message).map_err(Error::config)
    }

    pub(crate) fn of(schema: Arc<Schema>, name: Option<&str>) -> Result<Self, String> {
        let file = compile(&schema)?;
        let all = file.parent_pool().all_messages().filter(|own| own.parent_file() == file && !own.is_map_entry());
        let all = Vec::from_iter(all);
        if all.is_empty() {
            return Err("the schema has no message".into());
        }
        let fitting = Vec::from_iter(all.iter().filter(|own| match name.map(|name| name.trim_start_matches('.')) {
            Some(name) => {
                own.full_name() == name
                    || own.full_name().strip_prefix(file.package_name()) == Some(&format!(".{name}"))
            }
            None => own.parent_message().is_none(),
        }));
        let [descriptor] = fitting[..] else {
            let names = Vec::from_iter(all.iter().take(20).map(MessageDescriptor::full_name)).join(", ");
            return Err(format!("`message` must name one of the schema's messages, which are: {names}"));
        };
        Ok(Self { descriptor: descriptor.clone(), schema })
    }

    /// Its place among the file's messages, and then among those inside each.
    pub(crate) fn path(&self) -> Vec<usize> {
        // A descriptor's path has the number of a field in front of each place.
        self.descriptor.path().iter().skip(1).step_by(2).map(|place| *place as usize).collect()
    }
}

pub(crate) fn message_at(schema: &Schema, path: &[usize]) -> Result<MessageDescriptor, String> {
    let mut candidates = Vec::from_iter(compile(schema)?.messages());
    let mut found = None;
    for place in path {
        let message = candidates.get(*place).ok_or("its prefix names a message that the schema does not have")?.clone();
        candidates = message.child_messages().collect();
        found = Some(message);
    }
    found.ok_or_else(|| "its prefix names no message".into())
}

/// `loaded` has `None` for a file that is still being read.
fn read(
    path: &Path,
    folders: &[&Path],
    loaded: &mut HashMap<PathBuf, Option<Arc<Schema>>>,
) -> Result<Arc<Schema>, String> {
    let name = path.file_name().unwrap_or_default().display();
    if let Some(known) = loaded.get(path) {
        return known.clone().ok_or_else(|| format!("{name} imports itself"));
    }
    if loaded.len() > MOST_REFERENCES {
        return Err(format!("it imports more than the limit of {MOST_REFERENCES} files"));
    }
    loaded.insert(path.into(), None);
    let text = crate::text::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // A comment ends only at a line feed.
    let mut schema = Schema::new(Language::Protobuf, text.replace("\r\n", "\n").replace('\r', "\n"));
    for import in &parse(&name.to_string(), &schema.text)?.file_descriptor_proto().dependency {
        if imports::built_in(import).is_ok() {
            continue;
        }
        let found = folders.iter().map(|folder| folder.join(import)).find(|file| file.is_file());
        let found = found.ok_or_else(|| {
            format!("{name} imports {import}, which is not in its folder or above it; put a copy there")
        })?;
        let referred = read(&found, folders, loaded)?;
        schema.references.push(Reference { name: import.clone(), subject: import.clone(), schema: referred });
    }
    let schema = Arc::new(schema);
    loaded.insert(path.into(), Some(schema.clone()));
    Ok(schema)
}

/// A registry gives the text, or the file's descriptor in base64.
fn parse(name: &str, text: &str) -> Result<File, String> {
    if let Ok(bytes) = BASE64.decode(text) {
        let mut descriptor: prost_reflect::prost_types::FileDescriptorProto =
            prost::Message::decode(&bytes[..]).map_err(|error| format!("{name}: {error}"))?;
        descriptor.name = Some(name.into());
        return Ok(File::from_file_descriptor_proto(descriptor));
    }
    let mut depth = 0_usize;
    for byte in text.bytes() {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        if depth > MOST_NESTING {
            return Err(format!("{name} is nested deeper than the limit of {MOST_NESTING} levels"));
        }
    }
    File::from_source(name, text).map_err(|error| match format!("{error:?}") {
        reason if reason.ends_with("found 'edition'") => {
            format!("{name} has an `edition`, and only proto2 and proto3 are read")
        }
        reason => reason,
    })
}

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        // A registry's copy of Protobuf's own files may be in an edition that the compiler lacks.
        let own = self.0.get(name).filter(|_| !name.starts_with("google/protobuf/"));
        own.cloned().map_or_else(|| imports::built_in(name), Ok)
    }
}

fn compile(schema: &Schema) -> Result<FileDescriptor, String> {
    let compile = || {
        let mut files = HashMap::from([(MAIN.to_owned(), parse(MAIN, &schema.text)?)]);
        for Reference { name, schema, .. } in schema.dependencies() {
            files.insert(name.clone(), parse(name, &schema.text)?);
        }
        let mut compiler = protox::Compiler::with_file_resolver(Files(files));
        compiler.open_file(MAIN).map_err(|error| format!("{error:?}"))?;
        compiler.descriptor_pool().get_file_by_name(MAIN).ok_or_else(|| "it is empty".to_owned())
    };
    guarded(compile).map_err(|reason| format!("not a usable Protobuf schema: {}", reason.replace(MAIN, "line")))
}
