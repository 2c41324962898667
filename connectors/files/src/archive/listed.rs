//! Makes an archive's listings, and keeps the one that its enumerator and its readers share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Instant;

use hybrid_source::{CheckpointStore, Error, ErrorKind, Result, SourceContext};
use hybrid_source_records::{RecordSchema, Records, TopicPartition};
use hybrid_source_tables::Choice;

use super::catalog::{Catalog, FileId};
use super::position::Start;
use super::scan::Scans;
use super::table::{Scope, TableState};
use super::{Archive, ArchiveStart};

/// A table may be compacted and vacuumed again while its newest snapshot is listed.
const TABLE_TRIES: usize = 4;

#[derive(Default)]
pub(super) struct Listed {
    /// What `prepare` listed, so that a first run lists once.
    pub(super) sampled: Option<Catalog>,
    /// What the enumerator planned from, and readers read from.
    pub(super) current: Option<Arc<Catalog>>,
    /// When that listing had ended.
    pub(super) at: Option<Instant>,
    /// For each partition of value-only files, the last of them that was read to its end, and its last offset.
    pub(super) last_rows: BTreeMap<TopicPartition, (FileId, i64)>,
}

impl Listed {
    pub(super) fn set(&mut self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        self.at = Some(Instant::now());
        self.last_rows.clear();
        self.current.insert(catalog).clone()
    }
}

impl Archive {
    pub(super) fn listed(&self) -> MutexGuard<'_, Listed> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn catalog(&self) -> Result<Arc<Catalog>> {
        self.listed()
            .current
            .clone()
            .ok_or_else(|| Error::new(ErrorKind::Bug, "an archive was read before it was listed"))
    }

    /// Blocks.
    pub(super) fn relist(&self, schema: &RecordSchema) -> Result<Arc<Catalog>> {
        self.list_with(schema, &self.scope_as_before(self.table_state()), None, false)
    }

    /// `needs_ends` also scans the files that a reader could not otherwise pass over. Blocks.
    pub(super) fn list_with(
        &self,
        schema: &RecordSchema,
        scope: &Scope,
        cache: Option<&CheckpointStore>,
        needs_ends: bool,
    ) -> Result<Arc<Catalog>> {
        let (mut scope, mut tries) = (scope.clone(), 1);
        loop {
            match self.list_once(schema, &scope, cache, needs_ends) {
                Err(error)
                    if tries < TABLE_TRIES
                        && let Some(newer) = self.scope_after(&scope, &error) =>
                {
                    scope = newer
                }
                outcome => return outcome.map_err(|error| self.with_help_for_a_table(error)),
            }
            tries += 1;
        }
    }

    fn list_once(
        &self,
        schema: &RecordSchema,
        scope: &Scope,
        cache: Option<&CheckpointStore>,
        needs_ends: bool,
    ) -> Result<Arc<Catalog>> {
        let (sampled, current) = {
            let mut listed = self.listed();
            (listed.sampled.take(), listed.current.clone())
        };
        let is_first = matches!(scope.snapshot, Choice::Version(_));
        let sampled = sampled.filter(|sampled| sampled.table.is_none() || is_first);
        let mut catalog = sampled.map_or_else(|| Catalog::list(self, schema, scope), Ok)?;
        if let Some(table) = &mut catalog.table {
            table.state.wanted = scope.wanted.clone();
        }
        let kept = if current.is_none() { cache.and_then(|cache| Scans::load(self, cache)) } else { None };
        let earlier = current.as_ref().and_then(|current| current.scans.as_ref()).or(kept.as_ref());
        catalog.complete(self, schema, earlier, needs_ends)?;
        if self.window.is_none() && !scope.wanted.has_no_others {
            self.require_named_topics(&catalog)?;
        }
        if let Some((scans, cache)) = catalog.scans.as_ref().zip(cache) {
            scans.save(self, cache);
        }
        Ok(self.listed().set(Arc::new(catalog)))
    }

    /// An index that had every file at the last listing stands for the next. Blocks.
    pub(super) fn list_again(
        &self,
        was_indexed: bool,
        table: Option<TableState>,
        run: &SourceContext<Records>,
    ) -> Result<()> {
        if was_indexed && let Some(catalog) = Catalog::of_index(self, run.schema())? {
            self.listed().set(Arc::new(catalog));
            return Ok(());
        }
        self.list_with(run.schema(), &self.scope_as_before(table), run.cache(), false).map(drop)
    }

    /// Passing over every file would look like an empty history.
    pub(super) fn require_a_topic<'a>(
        &self,
        none_selected: bool,
        mut found: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        match found.next().filter(|_| none_selected) {
            Some(other) => Err(Error::handoff(format!("{} holds the topic `{other}`, but none that the job reads", self.store.name("")))
                .with_help("correct `url` or `topics`; if the topic was renamed and kept its offsets, set columns = { topic = \"\" }")),
            None => Ok(()),
        }
    }

    /// Offsets under a mistyped topic would leave the one that was meant without its start or stop.
    fn require_named_topics(&self, catalog: &Catalog) -> Result<()> {
        let found = catalog.logs.keys().map(TopicPartition::topic);
        let found: BTreeSet<_> = found.chain(catalog.spared_topics.iter().map(String::as_str)).collect();
        let mut starts = BTreeSet::new();
        if let Some(ArchiveStart(Start::After(given))) = &self.start {
            starts.extend(given.cuts.iter().map(|cut| cut.partition.topic()));
        }
        for (key, named) in [("start", starts), ("stop", self.stop.offsets.keys().map(TopicPartition::topic).collect())]
        {
            let is_unknown = |topic: &&&str| !self.live.as_ref().is_some_and(|live| live.reads(topic));
            let (Some(unknown), Some(&unnamed)) =
                (named.difference(&found).find(is_unknown), found.difference(&named).next())
            else {
                continue;
            };
            let (has, help) = match unnamed {
                "" => (
                    "rows that name no topic".into(),
                    "give their offsets under the empty name, as in { \"\" = { 0 = 1200 } } or /0:1200",
                ),
                _ => (format!("`{unnamed}`"), "correct the topic's name, or remove its offsets"),
            };
            let message =
                format!("`{key}` has offsets of `{unknown}`, which {} lacks, and none for {has}", self.store.name(""));
            return Err(Error::config(message).with_help(help));
        }
        Ok(())
    }
}
