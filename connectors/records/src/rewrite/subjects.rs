//! Puts the source registry's schemas into the target's. Every call blocks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Result};

use super::Purpose;
use crate::Registry;
use crate::registry::{Registered, Schema};

pub(super) struct Subjects {
    pub(super) source: Option<Registry>,
    target: Registry,
    purpose: Purpose,
    /// By subject, text and the versions of references.
    placed: HashMap<(String, String, Vec<i64>), Registered>,
    copied: HashSet<String>,
}

pub(super) fn in_source(error: Error) -> Error {
    error.context("the source's schema registry")
}

impl Subjects {
    pub(super) fn new(source: Option<Registry>, target: Registry, purpose: Purpose) -> Self {
        Self { source, target, purpose, placed: HashMap::new(), copied: HashSet::new() }
    }

    /// Gives the subject `to` each version of `from`, oldest first, so that its latest is the same one.
    pub(super) fn copy(&mut self, from: &str, to: &str) -> Result<()> {
        let Some(source) = self.source.clone().filter(|_| self.purpose == Purpose::Write) else { return Ok(()) };
        if self.copied.contains(to) {
            return Ok(());
        }
        for version in source.versions(from, false).map_err(in_source)?.unwrap_or_default() {
            self.place(to, source.version(from, version).map_err(in_source)?.as_ref())?;
        }
        self.copied.insert(to.into());
        Ok(())
    }

    /// The same again, for a subject that has gained a version.
    pub(super) fn catch_up(&mut self, from: &str, to: &str) -> Result<()> {
        self.copied.remove(to);
        self.copy(from, to)
    }

    pub(super) fn has_placed(&self, subject: &str, schema: &Schema) -> bool {
        self.placed.keys().any(|(own, text, _)| own == subject && text.starts_with(&schema.text))
    }

    /// Where the target has the schema. It is registered if need be, after those that it refers to.
    pub(super) fn place(&mut self, subject: &str, schema: &Schema) -> Result<Registered> {
        let mut versions = HashMap::new();
        for reference in schema.dependencies() {
            let place = self.place_one(&reference.subject, &reference.schema, &versions)?;
            versions.insert(Arc::as_ptr(&reference.schema), place.version);
        }
        self.place_one(subject, schema, &versions)
    }

    fn place_one(&mut self, subject: &str, schema: &Schema, known: &HashMap<*const Schema, i64>) -> Result<Registered> {
        let versions = Vec::from_iter(schema.references.iter().map(|own| known[&Arc::as_ptr(&own.schema)]));
        let key = (subject.to_owned(), format!("{}{:?}", schema.text, schema.contract), versions);
        if let Some(place) = self.placed.get(&key) {
            return Ok(*place);
        }
        let place = match self.purpose {
            // Asking shows a wrong address or password.
            Purpose::Check => {
                self.target.versions(subject, false).map(|_| Registered { id: 0, guid: None, version: 0 })
            }
            _ => self.target.look_up(subject, schema, &key.2).and_then(|found| match found {
                Some(place) => Ok(place),
                None if self.purpose == Purpose::Write => self.target.register(subject, schema, &key.2),
                None => Err(Error::handoff("it lacks a schema that the records need")
                    .with_help("check the sink's `registry`; if the schema was deleted there, register it again")),
            }),
        };
        let place = place.map_err(in_target(subject))?;
        self.placed.insert(key, place);
        Ok(place)
    }

    /// The version of the source's subject in which a run encodes. For a comparison, that is the last run's.
    pub(super) fn version_to_encode(&mut self, source: &Registry, from: &str, to: &str) -> Result<Option<Arc<Schema>>> {
        if self.purpose == Purpose::Compare {
            for version in source.versions(from, false).map_err(in_source)?.unwrap_or_default().into_iter().rev() {
                let schema = source.version(from, version).map_err(in_source)?;
                match self.place(to, &schema) {
                    Err(error) if error.kind() == ErrorKind::Handoff => {}
                    placed => return placed.map(|_| Some(schema)),
                }
            }
        }
        latest(source, from).map_err(in_source)
    }

    pub(super) fn latest_in_target(&self, subject: &str) -> Result<Option<Arc<Schema>>> {
        latest(&self.target, subject).map_err(in_target(subject))
    }
}

fn in_target(subject: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("the sink's schema registry, subject `{}`", subject.escape_debug()))
}

pub(super) fn latest(registry: &Registry, subject: &str) -> Result<Option<Arc<Schema>>> {
    let newest = registry.versions(subject, false)?.and_then(|mut versions| versions.pop());
    newest.map(|version| registry.version(subject, version)).transpose()
}
