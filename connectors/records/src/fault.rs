//! Records that cannot be decoded, and what to advise for them.
//!
//! One bad record among good ones is the record's fault, and may be skipped. Where nearly all are
//! bad, a setting is at fault, and skipping would end in success with the data gone.

use hybrid_source::{Error, Result};

use crate::types::Field;
use crate::{OnError, RecordSchema, Records};

/// The tally is scaled down to this many records, so that it follows a change of format.
const REMEMBERED: u64 = 1000;
/// So many bad records with no good one are more than chance.
const MANY_ALONE: u64 = 3;
const MANY_AMONG_GOOD: u64 = 20;

const SKIP: &str = "set value.on_error = \"skip\" to go on without such records";
const DECLARE: &str = "declare the field's type in value.fields (with value.infer = true to keep the others)";

/// A row that could not be decoded. It keeps its place in the batch, so that counts stay right.
#[derive(Debug, Clone)]
pub struct Fault {
    /// Its place in the batch.
    pub row: usize,
    /// What is wrong with it.
    pub reason: String,
    /// Stands in place of the advice to skip.
    advice: Option<String>,
    /// Stands in place of the advice to declare the field.
    mend: Option<String>,
    severity: Severity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Severity {
    Skippable,
    Unskippable,
    /// The record is good, and the run's schema may not grow to hold it.
    Outgrown,
}

impl Fault {
    /// A bad record, which `on_error` may skip.
    pub fn new(row: usize, reason: impl Into<String>) -> Self {
        Self { row, reason: reason.into(), advice: None, mend: None, severity: Severity::Skippable }
    }

    /// The setting that would read this record, in case most are like it.
    pub fn suggesting(self, advice: Option<&str>) -> Self {
        Self { advice: advice.map(str::to_owned), ..self }
    }

    /// The setting that would read this record's field, however many are like it.
    pub fn mended_by(self, mend: Option<String>) -> Self {
        Self { mend, ..self }
    }

    /// A record that stops the job whatever `on_error` says. `advice` is the way on.
    pub fn unskippable(row: usize, reason: impl Into<String>, advice: &str) -> Self {
        Self { row, reason: reason.into(), advice: Some(advice.into()), mend: None, severity: Severity::Unskippable }
    }

    /// The record needs the fields `wider`, and the run keeps `fields`.
    pub fn outgrown(row: usize, fields: &[Field], wider: &[Field]) -> Self {
        let changed = wider.iter().enumerate().filter(|(place, field)| fields.get(*place) != Some(field));
        let declare = |(_, field): (usize, &Field)| format!("{:?} = {:?}", field.name, field.kind.to_string());
        let declarations = changed.map(declare).collect::<Vec<_>>().join(", ");
        let advice = format!(
            "run again from the checkpoint, which has the wider schema; with no checkpoint, or in Spark, \
             set value.infer = true and add {declarations} to value.fields"
        );
        let reason = "the inferred schema cannot hold it exactly, and may not grow within this run".into();
        Self { row, reason, advice: Some(advice), mend: None, severity: Severity::Outgrown }
    }

    /// The error that stops the job at this record. `place` names the record.
    pub fn error(&self, place: &str) -> Error {
        let message = format!("{place}: {}", self.reason);
        let error = if self.severity == Severity::Outgrown { Error::failed(message) } else { Error::data(message) };
        match &self.advice {
            Some(advice) => error.with_help(advice),
            None => error.with_help(self.mend().map_or(SKIP.into(), |mend| format!("{mend}, or {SKIP}"))),
        }
    }

    fn mend(&self) -> Option<&str> {
        self.mend.as_deref().or(self.reason.starts_with("field ").then_some(DECLARE))
    }

    /// Skips the record if the settings allow that. Otherwise this is the error that names it.
    pub fn skip_or_fail(&self, schema: &RecordSchema, place: &str) -> Result<()> {
        if self.severity != Severity::Skippable || schema.on_error() == OnError::Fail {
            return Err(self.error(place));
        }
        schema.notes().skip(place, &self.reason);
        Ok(())
    }
}

/// How many of a source's recent records were good and bad.
#[derive(Debug, Default)]
pub struct Tally {
    good: u64,
    bad: u64,
    has_seen_good: bool,
}

impl Tally {
    /// Whether any record has been good.
    pub fn has_seen_good(&self) -> bool {
        self.has_seen_good
    }

    /// Good records that are known of from elsewhere, such as an earlier run.
    pub fn credit(&mut self, good: u64) {
        self.good += good.min(REMEMBERED);
        self.has_seen_good |= good > 0;
    }

    /// Counts a batch of `rows` records, and settles the advice for its faults.
    pub fn judge(&mut self, rows: usize, faults: &mut [Fault], policy: OnError) {
        if policy == OnError::SkipAll {
            return;
        }
        let bad = faults.iter().filter(|fault| fault.severity == Severity::Skippable).count();
        (self.good, self.bad) = (self.good + rows.saturating_sub(bad) as u64, self.bad + bad as u64);
        self.has_seen_good |= self.good > 0;
        let are_most_bad = self.bad > 9 * self.good && (self.good == 0 || self.bad >= MANY_AMONG_GOOD);
        for fault in faults.iter_mut().filter(|fault| fault.severity == Severity::Skippable) {
            if !are_most_bad {
                fault.advice = None;
                continue;
            }
            if fault.advice.is_some() || self.bad >= MANY_ALONE {
                fault.severity = Severity::Unskippable;
            }
            fault.advice = Some(self.advice_for_many(fault, policy));
        }
        let total = self.good + self.bad;
        if total > REMEMBERED {
            (self.good, self.bad) = (self.good * REMEMBERED / total, self.bad * REMEMBERED / total);
        }
    }

    fn advice_for_many(&self, fault: &Fault, policy: OnError) -> String {
        let check = fault.mend().unwrap_or("check value.format and the source's settings");
        let advice = fault.advice.as_deref().unwrap_or(check);
        match policy {
            OnError::Fail => advice.into(),
            _ if self.has_seen_good => format!(
                "nearly every recent record is bad: {advice}; if they are all to be given up, \
                 set value.on_error = \"skip_all\""
            ),
            _ => format!("no record is good: {advice}"),
        }
    }
}

/// What is left of a batch after its faults were dealt with.
pub struct Screened {
    /// Those to hand on.
    pub records: Records,
    /// The row at which reading must stop, and why.
    pub stop: Option<(usize, Error)>,
}

/// Leaves out the faulty rows, or ends the batch before one, as the settings say.
pub fn screen(
    schema: &RecordSchema,
    records: Records,
    faults: &[Fault],
    mut place: impl FnMut(usize) -> String,
) -> Result<Screened> {
    if faults.is_empty() {
        return Ok(Screened { records, stop: None });
    }
    let (mut keep, mut stop) = (vec![true; records.len()], None);
    for fault in faults {
        if let Err(error) = fault.skip_or_fail(schema, &place(fault.row)) {
            keep.truncate(fault.row);
            stop = Some((fault.row, error));
            break;
        }
        keep[fault.row] = false;
    }
    Ok(Screened { records: records.slice(0, keep.len()).filter(&keep.into())?, stop })
}
