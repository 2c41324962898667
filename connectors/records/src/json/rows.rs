//! Decodes rows of JSON into the schema's fields, and widens those where a row needs it.
//!
//! Rows are first read as if nothing had changed, so the usual case costs nothing. Only those that
//! fail are looked at again: if wider fields would hold them, the whole group is read anew.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::Column;
use super::object::{NO_ROOM, UNSURE_CASE, WRONG_CASE};
use super::scan::{Scanned, Scanner};
use super::widen::{Widener, widen_for_object};
use crate::RecordSchema;
use crate::fault::Fault;
use crate::fields::Fields;
use crate::types::Field;
use crate::widen::OtherCase;

const DECLARE_BOTH: &str = "declare both spellings in value.fields, and start over: the earlier rows are wrong";

/// Where the value is in a row.
pub trait Layout: Send {
    /// Which names in another letter case fill a field.
    const CASE: OtherCase;

    /// The column that holds rows of these fields.
    fn column(&self, schema: &RecordSchema, fields: &[Field]) -> Column;

    /// Adds a row, which may be anything.
    fn push(&self, column: &mut Column, row: &[u8]) -> Scanned<()>;

    /// Adds what can be kept of a row that `push` has refused.
    fn salvage(&self, column: &mut Column, row: &[u8]);

    /// The object whose members the fields should grow to hold, if any.
    fn value<'a>(&self, row: &'a [u8], schema: &RecordSchema) -> Option<&'a [u8]>;

    /// Whether a member of that object belongs to the value.
    fn is_field(&self, name: &str) -> bool;

    /// The fault of the row at `index`, which could not be added.
    fn fault(&self, index: usize, row: &[u8], reason: String, schema: &RecordSchema) -> Fault;
}

/// Decodes rows of JSON into one column, and widens the fields where a row needs it.
pub struct RowDecoder<L> {
    /// How a row holds the fields.
    pub layout: L,
    schema: RecordSchema,
    fields: Fields,
    column: Column,
}

/// A row's place in its group, and why it was refused.
type Refusal = (usize, String);

impl<L: Layout> RowDecoder<L> {
    /// A decoder into the fields that `schema` has now.
    pub fn new(layout: L, schema: &RecordSchema) -> Self {
        let fields = schema.value_fields();
        Self { column: layout.column(schema, &fields), layout, schema: schema.clone(), fields }
    }

    /// The fields of the batch so far.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Between batches, takes on the fields that other readers have widened.
    pub fn refresh(&mut self) {
        let fields = self.schema.value_fields();
        if !Arc::ptr_eq(&fields, &self.fields) {
            (self.column, self.fields) = (self.layout.column(&self.schema, &fields), fields);
        }
    }

    /// Adds the rows at `rows` of `text`. If they need wider fields than the rows before them have, it adds
    /// none and gives false: finish the batch, and begin the next with them.
    pub fn push(&mut self, text: &[u8], rows: &[Range<usize>], faults: &mut Vec<Fault>) -> bool {
        let (before, mut has_searched) = (self.column.len(), false);
        loop {
            let refused = self.read(text, rows);
            if refused.is_empty() {
                return true;
            }
            if !has_searched && refused.iter().any(|(_, reason)| reason.ends_with(UNSURE_CASE)) {
                self.column.truncate(before);
                rows.iter().for_each(|row| _ = self.column.note_spellings(&mut Scanner::new(&text[row.clone()])));
                has_searched = true;
                continue;
            }
            let row = |index: usize| &text[rows[index].clone()];
            let wider = self.widen(refused.iter().map(|(index, _)| row(*index)));
            if Arc::ptr_eq(&wider, &self.fields) || self.schema.is_fixed() {
                let mut trial = (wider != self.fields).then(|| self.layout.column(&self.schema, &wider));
                for (index, reason) in refused {
                    let would_fit = trial.as_mut().is_some_and(|trial| self.fits(trial, row(index)));
                    faults.push(match reason {
                        _ if would_fit => Fault::outgrown(before + index, &self.fields, &wider),
                        _ if reason.ends_with(WRONG_CASE) => Fault::unskippable(before + index, reason, DECLARE_BOTH),
                        _ => self.fault(before + index, row(index), reason),
                    });
                }
                return true;
            }
            self.column.truncate(before);
            if before > 0 {
                return false;
            }
            self.refresh();
            has_searched = false;
        }
    }

    fn read(&mut self, text: &[u8], rows: &[Range<usize>]) -> Vec<Refusal> {
        let (layout, mut refused) = (&self.layout, Vec::new());
        self.column.push_rows(text, rows, |column, index| {
            let row = &text[rows[index].clone()];
            if let Err(reason) = layout.push(column, row) {
                refused.push((index, reason));
                layout.salvage(column, row);
            }
        });
        refused
    }

    /// A new field also finds no room where its row is past another limit, which is then the one to name.
    fn fault(&self, index: usize, row: &[u8], reason: String) -> Fault {
        let value = self.layout.value(row, &self.schema).filter(|_| reason.ends_with(NO_ROOM));
        let cause = value.and_then(|value| super::infer(value).err());
        self.layout.fault(index, row, cause.unwrap_or(reason), &self.schema)
    }

    fn fits(&self, trial: &mut Column, row: &[u8]) -> bool {
        trial.truncate(0);
        trial.note_spellings(&mut Scanner::new(row)).is_ok() && self.layout.push(trial, row).is_ok()
    }

    fn widen<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Fields {
        if !self.schema.infers() {
            return self.fields.clone();
        }
        let mut widener = Widener { schema: &self.schema, case: L::CASE, spelled: HashSet::new() };
        self.column.collect_spelled(&mut widener.spelled);
        let values: Vec<_> = rows.filter_map(|row| self.layout.value(row, &self.schema)).collect();
        let is_field = |name: &str| self.layout.is_field(name);
        self.schema.widen(|fields| values.iter().for_each(|value| widen_for_object(fields, value, &is_field, &widener)))
    }

    /// The names of the members that were left out since the last call.
    pub fn take_unknown(&mut self) -> Vec<String> {
        self.column.take_unknown()
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Scanned<ArrayRef> {
        self.column.finish()
    }
}
