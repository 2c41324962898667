//! One reading of a table in a query: a source that decodes only the columns that are used.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use hybrid_source::{Batch, Boundedness, Error, HybridSource, Result, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::{Records, ValueOptions};

use super::changes::{Decoder, Meaning, lacks_tombstones};
use super::keys::{KeyFormat, KeyReader};
use super::needs::{EventTime, Needs, Reading};
use super::options::Options;
use super::{Backing, Table};
use crate::Changes;
use crate::changes::Place;
use crate::syntax::{Column, Origin};

/// How many columns say where a change stands among those of its row.
pub(super) const POSITION_COLUMNS: usize = 3;

pub(crate) struct Scan {
    pub(crate) name: String,
    pub(crate) has_watermarks: bool,
    pub(crate) may_commit: bool,
    /// What would make it bounded, if it is not.
    pub(crate) way_to_end: String,
    decoder: Decoder,
    has_begun: AtomicBool,
    reader: Reader,
}

enum Reader {
    Job(Box<Job>),
    Program(HybridSource<Records>, Option<Watermarks<Records>>),
}

pub(crate) fn schema_of(columns: &[Column], has_positions: bool) -> SchemaRef {
    let fields =
        columns.iter().filter_map(|column| Some(Field::new(&column.name, column.stored_type()?.clone(), true)));
    let positions = ["$partition", "$offset", "$time"].map(|name| Field::new(name, DataType::Int64, true));
    let positions = &positions[..if has_positions { POSITION_COLUMNS } else { 0 }];
    Arc::new(Schema::new(fields.chain(positions.iter().cloned()).collect::<Vec<_>>()))
}

impl Scan {
    /// `used` are places among the table's stored columns, and include its key.
    pub(crate) fn new(
        name: &str,
        table: &Table,
        used: &[usize],
        time: Option<&EventTime>,
        has_watermarks: bool,
    ) -> Result<Self> {
        Self::of(name, table, used, time, has_watermarks).map_err(|error| error.context(format!("table `{name}`")))
    }

    fn of(name: &str, table: &Table, used: &[usize], time: Option<&EventTime>, has_watermarks: bool) -> Result<Self> {
        let (stored, options, meaning) = (table.stored_columns(), table.reading_options()?, table.meaning()?);
        let (columns, options) =
            (used.iter().map(|&place| stored[place].clone()).collect::<Vec<_>>(), options.as_ref());
        let option = |key| options.and_then(|options| options.get(key));
        let is_raw = options.map_or(table.value == ValueOptions::bytes(), Options::is_raw);
        let in_keys = key_fields(table, options, meaning)?;
        let are_keys_apart = options.map_or(Ok(false), Options::are_keys_apart)?;
        let apart = if are_keys_apart { &in_keys[..] } else { &[] };
        let needs = Reading { table, options, meaning, used: &columns, apart, is_raw }.needs(time, has_watermarks)?;

        let has_history = options.is_some_and(Options::has_history) && option("tombstones") != Some("none");
        let needs_keys = meaning == Meaning::Upserts && has_history;
        if let Some(reason) = options.and_then(Options::why_no_tombstones).filter(|_| needs_keys) {
            return Err(lacks_tombstones(reason));
        }
        let place_of = |name: &String| columns.iter().position(|column| column.name == *name);
        let places: Vec<_> = in_keys.iter().zip(0..).filter_map(|(name, own)| Some((place_of(name)?, own))).collect();
        let keys = if places.is_empty() { None } else { Some((key_reader(&stored, &in_keys, options)?, places)) };
        let decoder = Decoder {
            meaning,
            schema: schema_of(&columns, meaning != Meaning::Appends),
            primary_key: table.definition.key.iter().flatten().filter_map(place_of).collect(),
            keys,
            are_keys_apart,
            is_raw,
            skips_tombstones: meaning != Meaning::Upserts && (!needs.fields.is_empty() || has_watermarks),
            needs_keys,
            columns,
        };
        Ok(Self {
            name: name.into(),
            has_watermarks,
            may_commit: options.is_none_or(Options::commits_a_group),
            way_to_end: options.map_or("give its source a stop".into(), Options::way_to_end),
            has_begun: false.into(),
            reader: reader(table, options, &needs, meaning)?,
            decoder,
        })
    }

    /// That of its changes.
    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.decoder.schema
    }

    pub(crate) fn source(&self) -> &HybridSource<Records> {
        match &self.reader {
            Reader::Job(job) => job.source(),
            Reader::Program(source, _) => source,
        }
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.source().boundedness() == Boundedness::Bounded
    }

    pub(crate) fn stream(&self) -> SourceStreamBuilder<HybridSource<Records>> {
        match &self.reader {
            Reader::Job(job) => job.stream(),
            Reader::Program(source, watermarks) => {
                watermarks.clone().into_iter().fold(source.clone().stream(), SourceStreamBuilder::watermarks)
            }
        }
    }

    pub(crate) fn changes(&self, records: &Records) -> Result<Changes> {
        let place = Place(Some(self.place(records).into()));
        let changes = self.decoder.changes(records).map_err(|error| place.explain(error))?;
        if changes.len() > 1 && changes.ops.is_none() && !self.has_begun.swap(true, Ordering::Relaxed) {
            let fields = self.decoder.columns.iter().zip(changes.rows.columns());
            for (own, values) in fields.filter(|(own, _)| matches!(own.origin, Origin::Field(_))) {
                if values.null_count() == values.len() {
                    let (table, name, rows) = (&self.name, &own.name, values.len());
                    tracing::warn!(
                        "table `{table}`: `{name}` is null in all of the first {rows} rows; is that its name?"
                    );
                }
            }
        }
        Ok(Changes { place, ..changes })
    }

    /// For an error that one of these records has caused.
    fn place(&self, records: &Records) -> String {
        let (offsets, last) = (records.offsets(), records.len().saturating_sub(1));
        if records.is_empty() || !records.is_placed(0) || !records.is_placed(last) {
            return format!("table `{}`", self.name);
        }
        let spell = |row| {
            format!("{}/{} offset {}", records.topics().value(row), records.partitions().value(row), offsets.value(row))
        };
        format!("table `{}`, from {} to {}", self.name, spell(0), spell(last))
    }
}

/// The fields that the records' keys have.
fn key_fields(table: &Table, options: Option<&Options>, meaning: Meaning) -> Result<Vec<String>> {
    let origin = |name: &String| table.definition.columns.iter().find(|own| own.name == *name).map(|own| &own.origin);
    let mut names = table.definition.key.clone().unwrap_or_default();
    if let Some(name) = names.iter().find(|name| matches!(origin(name), Some(Origin::Computed { .. }))) {
        return Err(Error::config(format!("`{name}` is computed, and cannot be part of the PRIMARY KEY")));
    }
    if meaning == Meaning::Appends {
        names = options.map(Options::key_fields).unwrap_or_default();
        if let Some(name) = names.iter().find(|name| !matches!(origin(name), Some(Origin::Field(_)))) {
            return Err(Error::config(format!("'key.fields' has `{name}`, which is no plain column")));
        }
    }
    // Where the value has them too, only a tombstone needs the key.
    let is_needed = meaning == Meaning::Upserts
        || (meaning == Meaning::Appends && options.map_or(Ok(false), Options::are_keys_apart)?);
    names.retain(|name| is_needed && matches!(origin(name), Some(Origin::Field(_))));
    Ok(names)
}

fn key_reader(stored: &[Column], names: &[String], options: Option<&Options>) -> Result<KeyReader> {
    let option = |key| options.and_then(|options| options.get(key));
    let field = |name: &String| {
        let kind = stored.iter().find(|column| column.name == *name)?.stored_type()?;
        Some(Field::new(
            name.strip_prefix(option("key.fields-prefix").unwrap_or_default()).unwrap_or(name),
            kind.clone(),
            true,
        ))
    };
    let schema = Schema::new(names.iter().filter_map(field).collect::<Vec<_>>());
    KeyReader::new(KeyFormat::of(option("key.format"))?, schema, options.map(Options::registry).transpose()?.flatten())
}

fn reader(table: &Table, options: Option<&Options>, needs: &Needs, meaning: Meaning) -> Result<Reader> {
    let (Backing::Program(make), None) = (&table.backing, options) else {
        let options = options.ok_or_else(|| crate::error::bug("a table has no options"))?;
        return Ok(Reader::Job(Box::new(options.job(needs, &table.definition, meaning != Meaning::Appends)?)));
    };
    let value = needs.fields.iter().fold(table.value.clone(), |value, (name, kind)| value.field(name, kind));
    let value = needs.ignored.iter().fold(value, |value, (name, kind)| value.ignore(name, kind));
    let watermarks = needs.delay.map(|delay| (table.tune)(Watermarks::bounded_delay(delay)));
    Ok(Reader::Program(make(needs.with_time(value))?, watermarks))
}
