//! An archive that is a Delta or Iceberg table: which snapshot it reads, and when it moves to a newer one.
//!
//! A cursor is only an offset, so it holds in any snapshot. A job keeps to the one that it began with until Kafka
//! hands back, or until that one's files are vacuumed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_records::{RecordSchema, TopicPartition};
use hybrid_source_tables::{Bounds, Choice, Column, Pin, TableVersion};
use serde::{Deserialize, Serialize};

use super::Archive;
use super::catalog::Catalog;
use super::position::Start;
use crate::format::locate;
use crate::store::{Gone, KEEP_SNAPSHOTS};

/// What a listing is for. A folder's is always of all that it has.
#[derive(Debug, Clone)]
pub(super) struct Scope {
    pub(super) snapshot: Choice,
    pub(super) wanted: Wanted,
}

/// The rows that a job may come to, so that a table's other files need no look.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Wanted {
    pub(super) from_time: Option<i64>,
    pub(super) from_offsets: Vec<(TopicPartition, i64)>,
    /// The partitions that have no offset there are not read.
    pub(super) has_no_others: bool,
    /// The archive's own stop applies.
    pub(super) is_stopped: bool,
}

/// What a checkpoint keeps of a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TableState {
    pub(super) pin: Pin,
    pub(super) wanted: Wanted,
}

/// What a catalog knows of its table.
pub(super) struct TableFiles {
    pub(super) state: TableState,
    pub(super) columns: Arc<[Column]>,
    /// One for each file, until they are scanned.
    pub(super) bounds: Vec<Bounds>,
    /// A column names each row's topic.
    pub(super) has_topics: bool,
    /// The partitions whose last files were passed over.
    pub(super) cut_short: BTreeSet<TopicPartition>,
}

impl Wanted {
    /// Only these partitions, each from its offset to the archive's end.
    pub(super) fn only(from_offsets: Vec<(TopicPartition, i64)>) -> Self {
        Self { from_offsets, has_no_others: true, ..Self::default() }
    }
}

impl TableState {
    pub(super) fn scope(&self) -> Scope {
        Scope { snapshot: Choice::Pinned(self.pin.clone()), wanted: self.wanted.clone() }
    }
}

impl TableFiles {
    pub(super) fn new(state: TableState, columns: Arc<[Column]>) -> Self {
        Self { state, columns, bounds: Vec::new(), has_topics: false, cut_short: BTreeSet::new() }
    }
}

fn offsets(handover: &hybrid_source_handoff::Handover) -> Vec<(TopicPartition, i64)> {
    handover.cuts.iter().map(|cut| (cut.partition.clone(), cut.offset)).collect()
}

impl Archive {
    /// `told` is the start that another source gives, if any.
    pub(super) fn scope_from(&self, told: Option<&Start>) -> Scope {
        let mut wanted = Wanted { is_stopped: true, ..Wanted::default() };
        match (told, self.start.as_ref().map(|own| &own.0)) {
            (Some(Start::Returning(positions)), _) => {
                return Scope { snapshot: self.newest_snapshot(), wanted: Wanted::only(offsets(positions)) };
            }
            (None, Some(Start::Time(millis))) => wanted.from_time = Some(*millis),
            (None, Some(Start::After(given))) if given.beginnings.is_empty() => wanted.from_offsets = offsets(given),
            // After another source, older rows are a finding.
            _ => {}
        }
        Scope { snapshot: self.store.first_snapshot(), wanted }
    }

    /// That of an earlier listing, which has left `table` if it was of one.
    pub(super) fn scope_as_before(&self, table: Option<TableState>) -> Scope {
        table.map_or_else(|| self.scope_from(None), |table| table.scope())
    }

    pub(super) fn table_state(&self) -> Option<TableState> {
        Some(self.listed().current.as_ref()?.table.as_ref()?.state.clone())
    }

    pub(super) fn newest_snapshot(&self) -> Choice {
        self.table_state().map_or(Choice::Version(TableVersion::Newest), |known| Choice::After(known.pin))
    }

    /// `None` if the archive is no table. Blocks.
    pub(super) fn list_table(&self, schema: &RecordSchema, scope: &Scope) -> Result<Option<Catalog>> {
        let has_topics = Cell::new(false);
        let locate = |columns: &[_]| {
            if !self.layout.is_columns() {
                let message = "its files' names say nothing, so its `layout` can only be \"columns\"";
                return Err(Error::config(message).with_help("set layout = \"columns\""));
            }
            self.read.check_for_a_table()?;
            locate(columns, &self.read, schema).inspect(|located| has_topics.set(located.topic.is_some()))
        };
        let Some(listing) = self.store.list_table(&scope.snapshot, locate)? else { return Ok(None) };
        let state = TableState { pin: listing.pin, wanted: scope.wanted.clone() };
        let table = TableFiles {
            bounds: listing.bounds,
            has_topics: has_topics.get(),
            ..TableFiles::new(state, listing.columns)
        };
        Ok(Some(Catalog { files: listing.entries, table: Some(table), ..Catalog::default() }))
    }

    /// What to list instead, where `error` says that a file of `scope` has gone. With no Kafka to follow, a version
    /// that the user chose is where history ends, and no other can stand for it.
    pub(super) fn scope_after(&self, scope: &Scope, error: &Error) -> Option<Scope> {
        error.payload::<Gone>()?;
        let may_move = self.store.table_settings().version == TableVersion::Newest || self.live.is_some();
        let snapshot = match &scope.snapshot {
            Choice::Pinned(pin) | Choice::After(pin) if may_move => Choice::After(pin.clone()),
            Choice::Version(TableVersion::Newest) if self.store.is_known_table() => scope.snapshot.clone(),
            _ => return None,
        };
        Some(Scope { snapshot, wanted: scope.wanted.clone() })
    }

    /// The help of a file that has gone is for plain files.
    pub(super) fn with_help_for_a_table(&self, error: Error) -> Error {
        match error.payload::<Gone>().filter(|_| self.store.is_known_table() && error.help() == Some(KEEP_SNAPSHOTS)) {
            Some(_) => error.with_help("restore it; or, if it was vacuumed, choose a newer `version` or none"),
            None => error,
        }
    }

    /// What a reader's `error` comes to: if a newer snapshot does without the file that has gone, the reader must
    /// only begin again. Blocks.
    pub(super) fn move_past(&self, error: Error, read: &TableState, schema: &RecordSchema) -> Result<Error> {
        let (Some(newer), Some(Gone(name))) = (self.scope_after(&read.scope(), &error), error.payload()) else {
            return Ok(self.with_help_for_a_table(error));
        };
        let is_there = |catalog: &Catalog| {
            catalog.table.as_ref().is_none_or(|own| own.state.pin == read.pin)
                || catalog.files.iter().any(|entry| self.store.name(&entry.path) == *name)
        };
        // Another reader may have moved on already.
        if is_there(&*self.catalog()?) && is_there(&*self.list_with(schema, &newer, None, false)?) {
            return Ok(error.with_help("the table's newest snapshot needs it too, so restore it"));
        }
        Ok(Error::unavailable(format!("{name} was vacuumed, so the job goes on from a newer snapshot")))
    }
}
