//! Replaces the source registry's schema ids with the target's. Every call blocks.
//!
//! Bytes do not show whether they begin with an id: the key 2^24, as a long, begins as schema 1 does. So the source
//! registry decides, for the keys and for the values of each topic:
//!
//! | It has the subject, such as `orders-key` | Bytes that look framed | Result |
//! |---|---|---|
//! | Yes | | Mapped. An id that it lacks is an error. |
//! | No | A key whose id it lacks | Left as they are |
//! | No | Any other | An error, until `framed` or `unframed` names the subject |
//!
//! An id in a header is always mapped.

use std::collections::HashMap;

use hybrid_source::{Error, Result};

use super::Rewrite;
use super::subjects::{Subjects, in_source};
use crate::Registry;
use crate::registry::SchemaCache;
use crate::registry::framing::{KEY_HEADER, SchemaId, VALUE_HEADER};

/// Keys that name so many unknown schemas are random bytes, and the registry is spared the rest.
const MOST_STRANGERS: usize = 200;

/// The keys or the values of one topic.
pub(super) struct Ids {
    topics: (String, String),
    /// `key` or `value`.
    part: &'static str,
    source: Registry,
    has_subject: bool,
    is_declared_framed: bool,
    is_unframed: bool,
    /// Each id's prefix in the target. `None` is for bytes that only look like one.
    prefixes: HashMap<SchemaId, Option<Vec<u8>>>,
    strangers: usize,
    /// Whether the registry has been asked for the subject since this batch was read.
    is_fresh: bool,
}

impl Ids {
    pub(super) fn new(topic: &str, target: &str, part: &'static str, source: Registry, settings: &Rewrite) -> Self {
        let names = |list: &[String]| list.contains(&format!("{topic}-{part}"));
        Self {
            topics: (topic.into(), target.into()),
            part,
            source,
            has_subject: false,
            is_declared_framed: names(&settings.framed),
            is_unframed: names(&settings.unframed),
            prefixes: HashMap::new(),
            strangers: 0,
            is_fresh: false,
        }
    }

    pub(super) fn header(&self) -> &'static str {
        if self.part == "key" { KEY_HEADER } else { VALUE_HEADER }
    }

    /// In the source, and in the target.
    fn subjects(&self) -> (String, String) {
        (format!("{}-{}", self.topics.0, self.part), format!("{}-{}", self.topics.1, self.part))
    }

    pub(super) fn begin_batch(&mut self) {
        self.is_fresh = false;
    }

    /// Copies the topic's subject, if it has one by now.
    pub(super) fn copy_subject(&mut self, subjects: &mut Subjects) -> Result<()> {
        let (from, to) = self.subjects();
        if !self.has_subject && !std::mem::replace(&mut self.is_fresh, true) {
            self.has_subject = self.source.versions(&from, true).map_err(in_source)?.is_some();
            if self.has_subject {
                self.prefixes.retain(|_, prefix| prefix.is_some());
            }
        }
        if self.has_subject { subjects.copy(&from, &to) } else { Ok(()) }
    }

    /// The bytes with the target's id, if they begin with one of the source's.
    pub(super) fn map(&mut self, bytes: &[u8], is_header: bool, subjects: &mut Subjects) -> Result<Option<Vec<u8>>> {
        let Some((id, rest)) = SchemaId::split(bytes).filter(|_| is_header || !self.is_unframed) else {
            return Ok(None);
        };
        // No schema has the id 0, and all small numbers begin as if one had.
        if !self.has_subject
            && !self.is_fresh
            && id != SchemaId::Number(0)
            && !matches!(self.prefixes.get(&id), Some(Some(_)))
        {
            self.copy_subject(subjects)?;
        }
        if !self.prefixes.get(&id).is_some_and(|prefix| prefix.is_some() || !is_header) {
            let prefix = self.prefix_for(id, is_header, subjects)?;
            if prefix.is_some() || self.strangers <= MOST_STRANGERS {
                self.prefixes.insert(id, prefix);
            }
        }
        Ok(self.prefixes.get(&id).and_then(Option::as_deref).map(|prefix| [prefix, rest].concat()))
    }

    fn prefix_for(&mut self, id: SchemaId, is_header: bool, subjects: &mut Subjects) -> Result<Option<Vec<u8>>> {
        let ((from, to), is_sure) = (self.subjects(), is_header || self.is_declared_framed);
        if !is_sure && !self.has_subject && self.strangers > MOST_STRANGERS {
            return Ok(None);
        }
        self.copy_subject(subjects)?;
        if !is_sure && !self.has_subject {
            let is_known =
                id != SchemaId::Number(0) && self.source.schema(id, Some(&from)).map_err(in_source)?.is_some();
            if self.part == "key" && !is_known {
                self.strangers += 1;
                return Ok(None);
            }
            return Err(self.doubt(id, &from));
        }
        let schema = SchemaCache::default().get(&self.source, id, Some(&from))?.ok_or_else(|| {
            Error::data(format!("its {} names schema {id}, which the source's registry does not have", self.part))
                .with_help(format!(
                    "check value.registry; or add \"{from}\" to the sink's registry.unframed, which leaves all its ids unmapped"
                ))
        })?;
        if self.has_subject && !subjects.has_placed(&to, &schema) {
            subjects.catch_up(&from, &to)?;
        }
        let mut place = None;
        for subject in if self.has_subject { vec![to] } else { self.other_subjects(id, to)? } {
            place = Some(subjects.place(&subject, &schema)?);
        }
        Ok(place.map(|place| match (id, place.guid) {
            (SchemaId::Guid(_), Some(guid)) => SchemaId::Guid(guid).prefix(),
            _ => SchemaId::Number(place.id).prefix(),
        }))
    }

    /// For a topic whose subjects are named after its records, with or without the topic's name in front.
    fn other_subjects(&self, id: SchemaId, fallback: String) -> Result<Vec<String>> {
        let ((topic, target), from) = (&self.topics, self.subjects().0);
        let renamed = |subject: String| match subject.strip_prefix(&format!("{topic}-")) {
            Some(record) if !record.contains('-') => Some(format!("{target}-{record}")),
            _ => (!subject.contains('-')).then_some(subject),
        };
        let own =
            Vec::from_iter(self.source.subjects_of(id, &from).map_err(in_source)?.into_iter().filter_map(renamed));
        Ok(if own.is_empty() { vec![fallback] } else { own })
    }

    fn doubt(&self, id: SchemaId, subject: &str) -> Error {
        let part = self.part;
        Error::data(format!(
            "its {part} begins as schema {id} would, but the source's registry has no subject `{subject}`"
        ))
        .with_help(format!(
            "check value.registry; then add \"{subject}\" to the sink's registry.framed if the topic's {part}s have \
             schema ids, or to registry.unframed if they are plain bytes"
        ))
    }
}
