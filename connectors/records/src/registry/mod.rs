//! Schema registries that speak Confluent's HTTP API, and the ids by which messages name their schemas.

mod cache;
mod client;
pub mod framing;

use std::fmt;
use std::sync::Arc;

pub(crate) use cache::SchemaCache;
pub(crate) use client::Registered;

/// A schema registry that speaks Confluent's HTTP API.
///
/// ```
/// use hybrid_source_connectors::{Registry, ValueOptions};
///
/// let value = ValueOptions::avro_registry(Registry::new("http://127.0.0.1:8081").login("backfill", "secret"));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Registry {
    url: String,
    login: Option<(String, String)>,
}

impl Registry {
    /// The registry at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), login: None }
    }

    /// Uses basic authentication.
    #[must_use]
    pub fn login(mut self, username: impl Into<String>, password: impl Into<String>) -> Self {
        self.login = Some((username.into(), password.into()));
        self
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    Avro,
    Protobuf,
    Json,
}

impl Language {
    /// As a registry spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }
}

/// A schema's text, with all that it refers to.
#[derive(Debug, PartialEq)]
pub(crate) struct Schema {
    pub(crate) language: Language,
    pub(crate) text: String,
    pub(crate) references: Vec<Reference>,
    /// A registry's `metadata` and `ruleSet`, which are part of what an id stands for.
    pub(crate) contract: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Reference {
    /// What the text calls it: a type's name, or an import's.
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) schema: Arc<Schema>,
}

impl Schema {
    pub(crate) fn new(language: Language, text: impl Into<String>) -> Self {
        Self { language, text: text.into(), references: Vec::new(), contract: serde_json::Map::new() }
    }

    /// Each schema that it needs, once, and after those that that one needs.
    pub(crate) fn dependencies(&self) -> Vec<&Reference> {
        fn visit<'a>(schema: &'a Schema, found: &mut Vec<&'a Reference>) {
            for reference in &schema.references {
                if !found
                    .iter()
                    .any(|known| known.name == reference.name && Arc::ptr_eq(&known.schema, &reference.schema))
                {
                    visit(&reference.schema, found);
                    found.push(reference);
                }
            }
        }
        let mut found = Vec::new();
        visit(self, &mut found);
        found
    }
}

/// The most schemas that one may refer to, directly or not.
pub(crate) const MOST_REFERENCES: usize = 500;
