//! All that a sliced job remembers. Its engine keeps it as JSON, which later releases must still read.

use std::collections::BTreeMap;

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_files::Span;
use hybrid_source_handoff::{Landmark, Landmarks};
use hybrid_source_records::{RecordSchema, TopicPartition};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 2;

/// Where a step ended, and the slices that led there. The default is before the first step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub(super) step: u64,
    pub(super) job: String,
    pub(super) format: String,
    pub(super) fields: BTreeMap<String, String>,
    /// The setting from which the stops came.
    pub(super) stop_rule: Option<String>,
    /// In hexadecimal: not every reader of JSON keeps so long a number.
    pub(super) topic_ids: BTreeMap<String, String>,
    pub(super) partitions: Vec<Place>,
    /// Kept so that a step is divided in the same way when it is run again.
    pub(super) slices: Vec<Slice>,
}

/// How far one partition has been planned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    #[serde(flatten)]
    pub(super) partition: TopicPartition,
    pub(super) next: i64,
    /// Below it the archive is asked first, and from it on Kafka.
    pub(super) cut: i64,
    pub(super) stop: Option<i64>,
    pub(super) oldest_file: Option<i64>,
    pub(super) newest_file: Option<i64>,
    /// A record near the end of what has been planned of Kafka. Version 1 has none.
    #[serde(default)]
    pub(super) landmark: Option<Landmark>,
}

/// The work of one task, by the source that is asked first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Slice {
    Archive(Vec<Span>),
    Kafka(Span),
}

impl Slice {
    pub(super) fn spans(&self) -> &[Span] {
        match self {
            Self::Archive(spans) => spans,
            Self::Kafka(span) => std::slice::from_ref(span),
        }
    }
}

impl Place {
    pub(super) fn at(partition: TopicPartition, next: i64) -> Self {
        Self { partition, next, cut: next, stop: None, oldest_file: None, newest_file: None, landmark: None }
    }

    pub(super) fn span_to(&self, to: i64) -> Span {
        let Self { partition, next, oldest_file, newest_file, .. } = self.clone();
        Span { partition, from: next, to, oldest_file, newest_file }
    }

    /// The first offset that is still Kafka's to give.
    pub(super) fn live_from(&self) -> i64 {
        self.next.max(self.cut)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u64,
    #[serde(flatten)]
    position: T,
}

pub(super) fn refusal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Checkpoint, message)
}

impl Position {
    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self> {
        let damaged = |error| refusal(format!("the checkpoint is damaged, or another source wrote it: {error}"));
        match serde_json::from_str::<Stored<serde::de::IgnoredAny>>(text).map_err(damaged)?.version {
            1 | VERSION => serde_json::from_str(text).map_err(damaged),
            other => Err(refusal(format!(
                "the checkpoint has format version {other}, and this program reads version {VERSION}"
            ))),
        }
    }

    /// An object.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&Stored { version: VERSION, position: self }).expect("strings and numbers always encode")
    }

    pub(super) fn topic_ids(&self) -> Result<BTreeMap<String, u128>> {
        let parse = |(topic, id): (&String, &String)| Some((topic.clone(), u128::from_str_radix(id, 16).ok()?));
        let ids = self.topic_ids.iter().map(parse).collect::<Option<_>>();
        ids.ok_or_else(|| refusal("the checkpoint is damaged: a topic's id is not a number"))
    }

    pub(super) fn add_topic_ids(&mut self, ids: &BTreeMap<String, u128>) {
        let known = ids.iter().filter(|(_, id)| **id != 0);
        self.topic_ids.extend(known.map(|(topic, id)| (topic.clone(), format!("{id:x}"))));
    }

    /// The engine fixes the columns before it opens its checkpoint, so they can only be compared.
    pub(super) fn check(&self, job: &str, schema: &RecordSchema) -> Result<()> {
        if self.job != job {
            let made_by = &self.job;
            return Err(refusal(format!(
                "the checkpoint belongs to another job\nit was made by: {made_by}\nthis job reads: {job}"
            ))
            .with_help("undo the change to what it reads, or give this job a checkpoint folder of its own"));
        }
        if self.format != schema.format().to_string() {
            let format = &self.format;
            return Err(refusal(format!(
                "the checkpoint was made with value.format = \"{format}\", which cannot change"
            ))
            .with_help("set that, or start with a new checkpoint"));
        }
        let fields = BTreeMap::from_iter(schema.fields());
        let is_changed = |(name, kind): &(&String, &String)| fields.get(*name) != Some(kind) && !schema.declares(name);
        match self.fields.iter().find(is_changed) {
            Some((name, kind)) => Err(refusal(format!(
                "the checkpoint was made with the field `{name}` as {kind}, and the data no longer shows that"
            ))
            .with_help("declare it in value.fields (with value.infer = true to keep the others)")),
            None => Ok(()),
        }
    }

    pub(super) fn landmarks(&self, is_wanted: impl Fn(&TopicPartition) -> bool) -> Landmarks {
        let wanted = self.partitions.iter().filter(|place| is_wanted(&place.partition));
        wanted.filter_map(|place| Some((place.partition.clone(), place.landmark?))).collect()
    }

    /// Moves past `slices`.
    pub(super) fn pass(&mut self, slices: Vec<Slice>) {
        let mut ends = BTreeMap::<_, i64>::new();
        for span in slices.iter().flat_map(Slice::spans) {
            ends.entry(&span.partition).and_modify(|end| *end = span.to.max(*end)).or_insert(span.to);
        }
        for place in &mut self.partitions {
            if let Some(&end) = ends.get(&place.partition) {
                (place.next, place.oldest_file) = (end, None);
            }
        }
        self.slices.extend(slices);
    }
}
