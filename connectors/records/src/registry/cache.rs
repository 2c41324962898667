//! Writer schemas from a schema registry, each fetched once.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hybrid_source::Result;

use super::framing::SchemaId;
use super::{Registry, Schema};

/// A registry's follower may not have a new schema yet, so it is asked again after each of these pauses.
const PAUSES_MILLIS: [u64; 5] = [100, 400, 1000, 2500, 4000];
/// After all those, a schema counts as missing for so long, or each of its messages would wait again.
const MISSING_FOR: Duration = Duration::from_secs(30);

#[derive(Debug)]
enum Answer {
    Found(Arc<Schema>),
    MissingAt(Instant),
}

#[derive(Debug, Default)]
pub(crate) struct SchemaCache {
    answers: Mutex<HashMap<(SchemaId, Option<String>), Answer>>,
    /// For each subject, the types of Protobuf message that have been read. Their columns do not show that.
    messages: Mutex<HashMap<String, BTreeSet<String>>>,
}

impl SchemaCache {
    pub(crate) fn note_message(&self, subject: &str, name: &str) {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        messages.entry(subject.into()).or_default().insert(name.into());
    }

    pub(crate) fn messages_of(&self, subject: &str) -> BTreeSet<String> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner).get(subject).cloned().unwrap_or_default()
    }

    /// `None` if the registry keeps saying that it has no such schema. Blocks.
    pub(crate) fn get(&self, registry: &Registry, id: SchemaId, subject: Option<&str>) -> Result<Option<Arc<Schema>>> {
        let (mut known, key) =
            (self.answers.lock().unwrap_or_else(PoisonError::into_inner), (id, subject.map(str::to_owned)));
        match known.get(&key) {
            Some(Answer::Found(schema)) => return Ok(Some(schema.clone())),
            Some(Answer::MissingAt(when)) if when.elapsed() < MISSING_FOR => return Ok(None),
            _ => {}
        }
        let fetched = fetch_patiently(registry, id, subject);
        let schema = fetched.map_err(|error| error.context(format!("schema registry, schema {id}")))?;
        known.insert(key, schema.clone().map_or(Answer::MissingAt(Instant::now()), Answer::Found));
        Ok(schema)
    }
}

fn fetch_patiently(registry: &Registry, id: SchemaId, subject: Option<&str>) -> Result<Option<Arc<Schema>>> {
    for pause in PAUSES_MILLIS {
        if let Some(schema) = registry.schema(id, subject)? {
            return Ok(Some(schema));
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    registry.schema(id, subject)
}
