//! Requests to a registry. Every call blocks.

use std::collections::HashMap;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::framing::SchemaId;
use super::{Language, MOST_REFERENCES, Reference, Registry, Schema};

const NO_SUCH_SUBJECT: u32 = 40401;
const NO_SUCH_VERSION: u32 = 40402;
const NO_SUCH_SCHEMA: u32 = 40403;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Where a registry keeps a schema.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Registered {
    pub(crate) id: u32,
    /// Registries before Confluent's 8 have none.
    pub(crate) guid: Option<u128>,
    pub(crate) version: i64,
}

/// The schemas that have been fetched as references, by subject and version.
type Fetched = HashMap<(String, i64), Option<Arc<Schema>>>;

impl Registry {
    /// An id means something only within a context, which the registry finds from the subject.
    pub(crate) fn schema(&self, id: SchemaId, subject: Option<&str>) -> Result<Option<Arc<Schema>>> {
        let path = match id {
            SchemaId::Number(_) => format!("schemas/ids/{id}{}", in_context_of(subject)),
            SchemaId::Guid(_) => format!("schemas/guids/{id}"),
        };
        self.ask(&path, None)?.map(|answer| self.with_references(&answer, &mut Fetched::new())).transpose()
    }

    /// The subjects that have this schema.
    pub(crate) fn subjects_of(&self, id: SchemaId, subject: &str) -> Result<Vec<String>> {
        let SchemaId::Number(_) = id else { return Ok(Vec::new()) };
        let answer = self.ask(&format!("schemas/ids/{id}/versions{}", in_context_of(Some(subject))), None)?;
        Ok(items(&answer.unwrap_or_default()).filter_map(|own| Some(own["subject"].as_str()?.to_owned())).collect())
    }

    /// The numbers of a subject's versions, oldest first. `None` if there is no such subject.
    pub(crate) fn versions(&self, subject: &str, with_deleted: bool) -> Result<Option<Vec<i64>>> {
        let answer = self.ask(&format!("{}/versions?deleted={with_deleted}", path_of(subject)?), None)?;
        let mut versions = answer.map(|answer| Vec::from_iter(items(&answer).filter_map(Value::as_i64)));
        versions.iter_mut().for_each(|versions| versions.sort_unstable());
        Ok(versions)
    }

    pub(crate) fn version(&self, subject: &str, version: i64) -> Result<Arc<Schema>> {
        self.with_references(&self.version_as_json(subject, version)?, &mut Fetched::new())
    }

    fn version_as_json(&self, subject: &str, version: i64) -> Result<Value> {
        let missing =
            || Error::failed(format!("it has no version {version} of the subject `{}`", subject.escape_debug()));
        self.ask(&format!("{}/versions/{version}?deleted=true", path_of(subject)?), None)?.ok_or_else(missing)
    }

    /// Where the subject has this schema, if it does. `versions` are those of its references in this registry.
    pub(crate) fn look_up(&self, subject: &str, schema: &Schema, versions: &[i64]) -> Result<Option<Registered>> {
        self.ask(&path_of(subject)?, Some(body_of(schema, versions)))?.as_ref().map(registered).transpose()
    }

    pub(crate) fn register(&self, subject: &str, schema: &Schema, versions: &[i64]) -> Result<Registered> {
        let answer = self.ask(&format!("{}/versions", path_of(subject)?), Some(body_of(schema, versions)))?;
        // An older registry answers with the id alone.
        let place = match answer.as_ref().and_then(|answer| registered(answer).ok()) {
            Some(place) => Some(place),
            None => self.look_up(subject, schema, versions)?,
        };
        place.ok_or_else(|| Error::unavailable("it does not show the schema that it was given"))
    }

    fn with_references(&self, answer: &Value, fetched: &mut Fetched) -> Result<Arc<Schema>> {
        let text = answer["schema"].as_str().ok_or_else(|| Error::failed("its answer has no schema"))?;
        let name = answer["schemaType"].as_str().unwrap_or("AVRO");
        let language = [Language::Avro, Language::Protobuf, Language::Json].into_iter().find(|own| own.name() == name);
        let unknown = || Error::failed(format!("it has a schema of the unknown type `{}`", name.escape_debug()));
        let mut schema = Schema::new(language.ok_or_else(unknown)?, text);
        for part in ["metadata", "ruleSet"].into_iter().filter(|part| !answer[part].is_null()) {
            schema.contract.insert(part.into(), answer[part].clone());
        }
        for reference in items(&answer["references"]) {
            let (Some(name), Some(subject), Some(version)) =
                (reference["name"].as_str(), reference["subject"].as_str(), reference["version"].as_i64())
            else {
                return Err(Error::failed("a reference in its answer lacks a name, a subject or a version"));
            };
            let referred = self.referred(subject, version, fetched)?;
            schema.references.push(Reference { name: name.into(), subject: subject.into(), schema: referred });
        }
        Ok(Arc::new(schema))
    }

    fn referred(&self, subject: &str, version: i64, fetched: &mut Fetched) -> Result<Arc<Schema>> {
        let key = (subject.to_owned(), version);
        if let Some(known) = fetched.get(&key) {
            let circle = || Error::failed(format!("the subject `{}` refers to itself", subject.escape_debug()));
            return known.clone().ok_or_else(circle);
        }
        if fetched.len() >= MOST_REFERENCES {
            return Err(Error::failed(format!("a schema refers to more than the limit of {MOST_REFERENCES} others")));
        }
        fetched.insert(key.clone(), None);
        let schema = self.with_references(&self.version_as_json(subject, version)?, fetched)?;
        fetched.insert(key, Some(schema.clone()));
        Ok(schema)
    }

    /// With a body it is a POST. `None` if the registry says that it has no such thing.
    fn ask(&self, path: &str, body: Option<Value>) -> Result<Option<Value>> {
        // A connector may call this from a runtime's thread, where no other runtime can be waited for.
        let exchanged = std::thread::scope(|scope| scope.spawn(|| self.exchange(path, body)).join());
        let (status, answer) = exchanged.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let is_absent =
            [NO_SUCH_SUBJECT, NO_SUCH_VERSION, NO_SUCH_SCHEMA].iter().any(|code| answer["error_code"] == *code);
        match status {
            200 if !answer.is_null() => Ok(Some(answer)),
            404 if is_absent => Ok(None),
            408 | 429 | 500.. => Err(Error::unavailable(format!("it answered {status}"))),
            409 | 422 => {
                let reason: String = answer["message"].as_str().unwrap_or_default().chars().take(500).collect();
                Err(Error::failed(format!("it rejects the schema: {}", reason.replace(char::is_control, " ")))
                    .with_help("relax that subject's compatibility or its mode, or give the sink another `topic`"))
            }
            _ => Err(Error::failed(format!("it answered {status}, with no schema"))
                .with_help("check the registry's url, username and password")),
        }
    }

    #[cfg(not(feature = "registry"))]
    fn exchange(&self, _: &str, _: Option<Value>) -> Result<(u16, Value)> {
        Err(Error::config("this build has no schema registry client").with_help("build with the `registry` feature"))
    }

    #[cfg(feature = "registry")]
    fn exchange(&self, path: &str, body: Option<Value>) -> Result<(u16, Value)> {
        static CLIENT: std::sync::LazyLock<reqwest::Result<reqwest::Client>> =
            std::sync::LazyLock::new(|| reqwest::Client::builder().timeout(std::time::Duration::from_secs(10)).build());
        let client = CLIENT.as_ref().map_err(|error| Error::failed(crate::explain::with_causes(error)))?;
        let url = format!("{}/{path}", self.url.trim_end_matches('/'));
        let mut request = match body {
            Some(body) => client.post(url).header("content-type", "application/json").body(body.to_string()),
            None => client.get(url),
        };
        if let Some((username, password)) = &self.login {
            request = request.basic_auth(username, Some(password));
        }
        let exchanged = crate::blocking::block_on(async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.bytes().await?))
        })?;
        match exchanged {
            Ok((status, answer)) => Ok((status, serde_json::from_slice(&answer).unwrap_or_default())),
            // The URL may hold a password.
            Err(error) if error.is_builder() => Err(Error::config("registry.url is not an HTTP URL")),
            Err(error) => Err(Error::unavailable(crate::explain::with_causes(&error.without_url()))),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn in_context_of(subject: Option<&str>) -> String {
    subject.map(|subject| format!("?subject={}", utf8_percent_encode(subject, RESERVED))).unwrap_or_default()
}

fn path_of(subject: &str) -> Result<String> {
    // However they are spelled, a URL takes these for steps in its path.
    if matches!(subject, "" | "." | "..") {
        return Err(Error::failed(format!("`{subject}` cannot be a subject")));
    }
    Ok(format!("subjects/{}", utf8_percent_encode(subject, RESERVED)))
}

fn body_of(schema: &Schema, versions: &[i64]) -> Value {
    let reference = |(reference, version): (&Reference, &i64)| json!({"name": reference.name, "subject": reference.subject, "version": version});
    let mut body = schema.contract.clone();
    body.insert("schema".into(), schema.text.as_str().into());
    body.insert("schemaType".into(), schema.language.name().into());
    body.insert("references".into(), schema.references.iter().zip(versions).map(reference).collect());
    body.into()
}

fn registered(answer: &Value) -> Result<Registered> {
    let id = answer["id"].as_u64().and_then(|id| u32::try_from(id).ok());
    let guid = answer["guid"].as_str().and_then(|guid| uuid::Uuid::try_parse(guid).ok()).map(|guid| guid.as_u128());
    let place = id.zip(answer["version"].as_i64()).map(|(id, version)| Registered { id, guid, version });
    place.ok_or_else(|| Error::failed("its answer lacks the schema's id or version"))
}
