//! Writer schemas from a schema registry, each fetched once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};

use crate::Registry;

/// A registry's follower may not have a new schema yet, so it is asked again after each of these pauses.
const PAUSES_MILLIS: [u64; 5] = [100, 400, 1000, 2500, 4000];
/// After all those, a schema counts as missing for so long, or each of its messages would wait again.
const MISSING_FOR: Duration = Duration::from_secs(30);

/// An id means something only within a context, which the registry finds from the topic's subject.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct SchemaId {
    pub(super) topic: Option<String>,
    pub(super) id: u32,
}

#[derive(Debug)]
enum Answer {
    Found(Arc<str>),
    MissingAt(Instant),
}

#[derive(Debug, Default)]
pub(crate) struct SchemaCache(Mutex<HashMap<SchemaId, Answer>>);

impl SchemaCache {
    /// `None` if the registry keeps saying that it has no such schema. Blocks.
    pub(super) fn get(&self, registry: &Registry, wanted: &SchemaId) -> Result<Option<Arc<str>>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match known.get(wanted) {
            Some(Answer::Found(schema)) => return Ok(Some(schema.clone())),
            Some(Answer::MissingAt(when)) if when.elapsed() < MISSING_FOR => return Ok(None),
            _ => {}
        }
        // A connector may call this from a runtime's thread, where no other runtime can be waited for.
        let span = tracing::Span::current();
        let fetch = || span.in_scope(|| fetch_patiently(registry, wanted));
        let fetched = std::thread::scope(|scope| scope.spawn(fetch).join());
        let fetched = fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let schema = fetched.map_err(|error| error.context(format!("schema registry, schema {}", wanted.id)))?;
        known.insert(wanted.clone(), schema.clone().map_or(Answer::MissingAt(Instant::now()), Answer::Found));
        Ok(schema)
    }
}

fn fetch_patiently(registry: &Registry, wanted: &SchemaId) -> Result<Option<Arc<str>>> {
    for pause in PAUSES_MILLIS {
        if let Some(schema) = fetch(registry, wanted)? {
            return Ok(Some(schema));
        }
        std::thread::sleep(Duration::from_millis(pause));
    }
    fetch(registry, wanted)
}

#[cfg(not(feature = "registry"))]
fn fetch(_: &Registry, _: &SchemaId) -> Result<Option<Arc<str>>> {
    Err(Error::config("this build has no schema registry client").with_help("build with the `registry` feature"))
}

#[cfg(feature = "registry")]
fn fetch(registry: &Registry, SchemaId { topic, id }: &SchemaId) -> Result<Option<Arc<str>>> {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    const NO_SUCH_SCHEMA: u32 = 40403;
    // The URL may hold a password.
    let failed = |error: reqwest::Error| match error.is_builder() {
        true => Error::config("value.registry.url is not an HTTP URL"),
        false => Error::unavailable(crate::explain::with_causes(&error.without_url())),
    };
    let (status, body) = crate::blocking::block_on(async {
        let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).build()?;
        let subject = |topic| format!("?subject={}-value", utf8_percent_encode(topic, NON_ALPHANUMERIC));
        let query = topic.as_deref().map(subject).unwrap_or_default();
        let mut request = client.get(format!("{}/schemas/ids/{id}{query}", registry.url.trim_end_matches('/')));
        if let Some((username, password)) = &registry.login {
            request = request.basic_auth(username, Some(password));
        }
        let response = request.send().await?;
        Ok((response.status(), response.bytes().await?))
    })?
    .map_err(failed)?;
    let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    match (status.as_u16(), answer["schema"].as_str(), answer["schemaType"].as_str()) {
        (200, _, Some(kind)) if kind != "AVRO" => {
            Err(Error::config(format!("it is a {kind} schema, and only Avro is supported")))
        }
        (200, Some(_), _) if answer["references"].as_array().is_some_and(|references| !references.is_empty()) => {
            Err(Error::failed("it refers to other schemas, which is not supported"))
        }
        (200, Some(schema), _) => Ok(Some(schema.into())),
        (404, ..) if answer["error_code"] == NO_SUCH_SCHEMA => Ok(None),
        (408 | 429 | 500.., ..) => Err(Error::unavailable(format!("it answered {status}"))),
        _ => Err(Error::failed(format!("it answered {status}, with no schema")).with_help("check value.registry")),
    }
}
