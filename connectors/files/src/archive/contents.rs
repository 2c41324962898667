//! Answers the walk's questions about value-only files, from memory where they fit.

use std::collections::HashMap;

use arrow::array::make_comparator;
use hybrid_source::{Error, Result};
use hybrid_source_records::cell::View;
use hybrid_source_records::digest::{Digest, Digests};
use hybrid_source_records::fingerprint::Fingerprint;
use hybrid_source_records::{RecordSchema, Records, arrow_bug};

use super::catalog::FileId;
use super::counted::{Contents, Unit};
use super::loader::{Files, Loader};
use super::pieces::{Piece, Pieces};
use crate::format::{FileReader, Kind, Request, Want};

pub(super) struct LoadedContents {
    pub(super) loader: Loader,
    /// How to read the files in search of a record, if the loader leaves out fields that the user has named.
    with_ignored: Option<Files>,
    counts: HashMap<FileId, u64>,
    /// Files that a question has opened. They are closed once the walk is past them.
    pub(super) touched: Vec<FileId>,
}

/// How much of each row a question needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Count,
    /// Enough to find a record that may be the same.
    NamedFields,
    /// Enough to drop a row as a repeat.
    EveryField,
}

impl LoadedContents {
    pub(super) fn new(loader: Loader) -> Self {
        let with_ignored = loader.files.schema.with_ignored().map(|schema| Files { schema, ..loader.files.clone() });
        Self { loader, with_ignored, counts: HashMap::new(), touched: Vec::new() }
    }

    /// Stops when `visit` gives true, and says whether it did.
    fn any(&mut self, unit: Unit<'_>, detail: Detail, mut visit: impl FnMut(&Piece) -> Result<bool>) -> Result<bool> {
        let own = self.loader.files.clone();
        let fuller = match detail {
            Detail::Count => None,
            Detail::NamedFields => self.with_ignored.clone(),
            Detail::EveryField => own.schema.may_hide_differences().then(|| own.undeclared()),
        };
        let want = if detail == Detail::Count { Want::Positions } else { Want::Records };
        for segment in unit {
            self.touched.push(segment.file);
            let open = self.loader.file(segment.file)?;
            if fuller.is_none() && open.is_whole() {
                for piece in &open.ready {
                    if visit(piece)? {
                        return Ok(true);
                    }
                }
                continue;
            }
            let mut pieces = Pieces::open(fuller.as_ref().unwrap_or(&own), segment.file, want)?;
            while let Some(piece) = pieces.next()? {
                if detail == Detail::NamedFields {
                    check_ignored(&piece, &own.schema)?;
                }
                if visit(&piece)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Those rows, if they are in memory with every field, and none of the file's is bad.
    fn rows_at_hand(&mut self, unit: Unit<'_>, from: u64, count: u64) -> Result<Option<Records>> {
        let ([segment], schema) = (unit, self.loader.files.schema.clone()) else { return Ok(None) };
        self.touched.push(segment.file);
        let open = self.loader.file(segment.file)?;
        let is_sound = !open.ready.is_empty() && open.ready.iter().all(|piece| piece.faults.is_empty());
        if schema.may_hide_differences() || !open.is_whole() || !is_sound {
            return Ok(None);
        }
        let all = Records::concat(open.ready.iter().map(|piece| piece.records.clone()).collect(), &schema)?;
        Ok((from + count <= all.len() as u64).then(|| all.slice(from as usize, count as usize)))
    }

    /// A bad row has the reason in place of its fields.
    fn digests(&mut self, unit: Unit<'_>, from: u64, count: u64) -> Result<Vec<(Digest, Option<String>)>> {
        let (mut all, mut passed) = (Vec::new(), 0);
        self.any(unit, Detail::EveryField, |Piece { records, faults }| {
            let digests = Digests::of(records);
            let reason = |row: usize| {
                let place = faults.binary_search_by_key(&row, |placed| placed.fault.row).ok()?;
                Some(faults[place].fault.reason.clone())
            };
            let rows = (0..records.len()).filter(|&row| (from..from + count).contains(&(passed + row as u64)));
            all.extend(rows.map(|row| (digests.record(row), reason(row))));
            passed += records.len() as u64;
            Ok(passed >= from + count)
        })?;
        Ok(all)
    }
}

/// A row that is bad only in an ignored field is delivered, but here it is null, and would equal any other.
fn check_ignored(piece: &Piece, schema: &RecordSchema) -> Result<()> {
    let names = |reason: &str, name: &String| {
        let path = reason.split_once("field `").and_then(|(_, rest)| rest.split('`').next());
        path.is_some_and(|path| path.split('.').any(|part| part == name))
    };
    match piece.faults.iter().find(|placed| schema.ignored().any(|name| names(&placed.fault.reason, name))) {
        Some(placed) => Err(Error::data(format!("{}: {}", placed.place, placed.fault.reason))
            .with_help("correct that field's type: the archive needs it to tell this record from another")),
        None => Ok(()),
    }
}

/// Whether any of `records` has the key and the value of `wanted`'s first.
fn has_message(records: &Records, wanted: &Records) -> Result<bool> {
    if records.values().data_type() != wanted.values().data_type() {
        let (digests, wanted) = (Digests::of(records), Digests::of(wanted).message(0));
        return Ok((0..records.len()).any(|row| digests.message(row) == wanted));
    }
    let values = make_comparator(records.values(), wanted.values(), Default::default()).map_err(arrow_bug)?;
    let keys = make_comparator(records.keys(), wanted.keys(), Default::default()).map_err(arrow_bug)?;
    Ok((0..records.len()).any(|row| values(row, 0).is_eq() && keys(row, 0).is_eq()))
}

impl Contents for LoadedContents {
    fn rows(&mut self, unit: Unit<'_>) -> Result<u64> {
        let mut total = 0;
        for segment in unit {
            if !self.counts.contains_key(&segment.file) {
                let mut rows = 0;
                self.any(std::slice::from_ref(segment), Detail::Count, |piece| {
                    rows += piece.records.len() as u64;
                    Ok(false)
                })?;
                self.counts.insert(segment.file, rows);
            }
            total += self.counts[&segment.file];
        }
        Ok(total)
    }

    fn same(&mut self, a: Unit<'_>, a_from: u64, b: Unit<'_>, b_from: u64, count: u64) -> Result<bool> {
        if let Some((a, b)) = self.rows_at_hand(a, a_from, count)?.zip(self.rows_at_hand(b, b_from, count)?)
            && a.has_identical_messages(&b)
        {
            return Ok(true);
        }
        Ok(self.digests(a, a_from, count)? == self.digests(b, b_from, count)?)
    }

    fn holds_first_row_of(&mut self, unit: Unit<'_>, other: Unit<'_>) -> Result<bool> {
        let mut first = None;
        self.any(other, Detail::NamedFields, |piece| Ok(first.insert(piece.records.slice(0, 1)).len() == 1))?;
        let Some(first) = first else { return Ok(false) };
        self.any(unit, Detail::NamedFields, |piece| has_message(&piece.records, &first))
    }

    fn holds(&mut self, unit: Unit<'_>, live: &Records) -> Result<bool> {
        let wanted = Fingerprint::of(live, 0);
        self.any(unit, Detail::NamedFields, |Piece { records, .. }| {
            let values = View::of(records.values());
            Ok((0..records.len()).any(|row| Fingerprint::with(records, &values, row).matches(&wanted)))
        })
    }

    fn fingerprints(&mut self, unit: Unit<'_>) -> Result<Vec<Fingerprint>> {
        let mut all = Vec::new();
        self.any(unit, Detail::NamedFields, |Piece { records, .. }| {
            let values = View::of(records.values());
            all.extend((0..records.len()).map(|row| Fingerprint::with(records, &values, row)));
            Ok(false)
        })?;
        Ok(all)
    }

    fn bad_rows(&mut self, unit: Unit<'_>) -> Result<Vec<usize>> {
        let (mut all, mut passed) = (Vec::new(), 0);
        self.any(unit, Detail::NamedFields, |Piece { records, faults }| {
            all.extend(faults.iter().map(|placed| passed + placed.fault.row));
            passed += records.len();
            Ok(false)
        })?;
        Ok(all)
    }

    fn close(&mut self, unit: Unit<'_>) {
        for segment in unit {
            self.loader.close(segment.file);
        }
    }

    fn splits_surely(&self, unit: Unit<'_>) -> Result<bool> {
        let Files { archive, catalog, schema, owner, .. } = &self.loader.files;
        let request = Request { want: Want::Positions, owner: owner.as_ref(), ..Request::whole(&archive.read, schema) };
        for entry in unit.iter().map(|segment| &catalog.files[segment.file as usize]) {
            let may_be_lines = matches!(Kind::of_name(&entry.path), None | Some(Kind::Text | Kind::Binary));
            if may_be_lines && !FileReader::open(&archive.store, entry, &request)?.splits_surely()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn name(&self, unit: Unit<'_>) -> String {
        unit.first().map(|segment| self.loader.files.name(segment.file)).unwrap_or_default()
    }
}
