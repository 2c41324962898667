//! Writer schemas from a schema registry, each fetched once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use hybrid_source::{Error, Result};

use crate::Registry;

#[derive(Debug, Default)]
pub(crate) struct SchemaCache(Mutex<HashMap<u32, Option<Arc<str>>>>);

impl SchemaCache {
    /// `None` if the registry has no such schema. Blocks.
    pub(super) fn get(&self, registry: &Registry, id: u32) -> Result<Option<Arc<str>>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(schema) = known.get(&id) {
            return Ok(schema.clone());
        }
        // A connector may call this from a runtime's thread, where no other runtime can be waited for.
        let fetched = std::thread::scope(|scope| scope.spawn(|| fetch(registry, id)).join());
        let fetched = fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let schema = fetched.map_err(|error| error.context(format!("schema registry, schema {id}")))?;
        Ok(known.entry(id).or_insert(schema).clone())
    }
}

#[cfg(not(feature = "registry"))]
fn fetch(_: &Registry, _: u32) -> Result<Option<Arc<str>>> {
    Err(Error::config("this build has no schema registry client").with_help("build with the `registry` feature"))
}

#[cfg(feature = "registry")]
fn fetch(registry: &Registry, id: u32) -> Result<Option<Arc<str>>> {
    const NO_SUCH_SCHEMA: u32 = 40403;
    // The URL may hold a password.
    let failed = |error: reqwest::Error| match error.is_builder() {
        true => Error::config("value.registry.url is not an HTTP URL"),
        false => Error::unavailable(crate::store::with_causes(&error.without_url())),
    };
    let (status, body) = crate::store::block_on(async {
        let client = reqwest::Client::builder().timeout(std::time::Duration::from_secs(10)).build()?;
        let mut request = client.get(format!("{}/schemas/ids/{id}", registry.url.trim_end_matches('/')));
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
        (429 | 500.., ..) => Err(Error::unavailable(format!("it answered {status}"))),
        _ => Err(Error::failed(format!("it answered {status}, with no schema")).with_help("check value.registry")),
    }
}
