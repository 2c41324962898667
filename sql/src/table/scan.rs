//! One use of a table in a query: a source that decodes only the columns that are used.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch};
use arrow::compute::is_not_null;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::sql::sqlparser::ast::{Expr, Value};
use hybrid_source::{Boundedness, Error, HybridSource, Result, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::{Records, ValueOptions};

use super::options::Needs;
use super::{Backing, Table};
use crate::columns::batch;
use crate::error::{bug, in_rows};
use crate::rewrite::call;
use crate::syntax::{Column, Metadata, Origin};

pub(crate) struct Scan {
    pub(crate) name: String,
    pub(crate) schema: SchemaRef,
    pub(crate) has_watermarks: bool,
    pub(crate) may_commit: bool,
    /// What would make it bounded, if it is not.
    pub(crate) way_to_end: String,
    columns: Vec<Column>,
    /// The one column is the whole value.
    is_raw: bool,
    has_fields: bool,
    has_begun: AtomicBool,
    reader: Reader,
}

enum Reader {
    Job(Box<Job>),
    Program(HybridSource<Records>, Option<Watermarks<Records>>),
}

impl Scan {
    /// `used` are places in the table's stored schema.
    pub(crate) fn new(name: &str, table: &Table, used: &[usize], has_watermarks: bool) -> Result<Self> {
        Self::of(name, table, used, has_watermarks).map_err(|error| error.context(format!("table `{name}`")))
    }

    fn of(name: &str, table: &Table, used: &[usize], has_watermarks: bool) -> Result<Self> {
        if table.definition.key.is_some() {
            return Err(Error::config(
                "a table with a PRIMARY KEY can be written, but not read: its rows would not replace each other",
            )
            .with_help("to read every version of each row, declare it again without the key"));
        }
        let stored: Vec<_> = table.definition.columns.iter().filter(|column| column.stored_type().is_some()).collect();
        let columns: Vec<_> = used.iter().map(|&place| stored[place].clone()).collect();
        let is_raw = match &table.backing {
            Backing::Options(options) => options.is_raw(),
            Backing::Program(_) => table.value == ValueOptions::bytes(),
        };
        let needs = needs(table, &columns, is_raw, has_watermarks)?;
        let (reader, may_commit) = match &table.backing {
            Backing::Options(options) => (Reader::Job(Box::new(options.job(&needs)?)), options.commits_a_group()),
            Backing::Program(make) => {
                let value =
                    needs.fields.iter().fold(table.value.clone(), |value, (name, kind)| value.field(name, kind));
                let value = needs.ignored.iter().fold(value, |value, (name, kind)| value.ignore(name, kind));
                let source = make(needs.timestamp_field.iter().fold(value, ValueOptions::timestamp_field))?;
                (Reader::Program(source, needs.delay.map(|delay| (table.tune)(Watermarks::bounded_delay(delay)))), true)
            }
        };
        let schema = Arc::new(table.stored_schema().project(used).map_err(bug)?);
        let has_fields = !needs.fields.is_empty();
        Ok(Self {
            name: name.into(),
            schema,
            has_watermarks,
            may_commit,
            way_to_end: match &table.backing {
                Backing::Options(options) => options.way_to_end(),
                Backing::Program(_) => "give its source a stop".into(),
            },
            columns,
            is_raw,
            has_fields,
            has_begun: false.into(),
            reader,
        })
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

    /// A tombstone has no fields and no time, and so is no row of a table that has either.
    pub(crate) fn rows(&self, records: &Records) -> Result<RecordBatch> {
        if records.values().null_count() > 0 && self.has_fields | self.has_watermarks {
            return self.rows(&records.filter(&is_not_null(records.values()).map_err(in_rows)?)?);
        }
        let column = |column: &Column| match &column.origin {
            Origin::Metadata { part: Metadata::Headers, kind: DataType::Map(..), .. } => headers_as_map(records),
            Origin::Metadata { part, .. } => Ok(records.as_arrow().column(*part as usize).clone()),
            _ if self.is_raw => Ok(records.values().clone()),
            _ => {
                let field = records.values().as_struct_opt().and_then(|fields| fields.column_by_name(&column.name));
                field.cloned().ok_or_else(|| {
                    Error::config(format!("its source gives no field `{}`", column.name))
                        .with_help("give the source the table's value options, and leave out `encode`")
                })
            }
        };
        let columns: Vec<_> = self.columns.iter().map(column).collect::<Result<_>>()?;
        if records.len() > 1 && !self.has_begun.swap(true, Ordering::Relaxed) {
            let fields = self.columns.iter().zip(&columns).filter(|(own, _)| matches!(own.origin, Origin::Field(_)));
            for (own, _) in fields.filter(|(_, values)| values.null_count() == values.len()) {
                tracing::warn!(
                    "table `{}`: `{}` is null in all of the first {} rows; is that its name?",
                    self.name,
                    own.name,
                    records.len()
                );
            }
        }
        batch(&self.schema, &columns, records.len())
    }

    /// For an error that one of these records has caused.
    pub(crate) fn place(&self, records: &Records) -> String {
        let (offsets, last) = (records.offsets(), records.len().saturating_sub(1));
        if records.is_empty() || offsets.null_count() + records.partitions().null_count() > 0 {
            return format!("table `{}`", self.name);
        }
        let spell = |row| {
            format!("{}/{} offset {}", records.topics().value(row), records.partitions().value(row), offsets.value(row))
        };
        format!("table `{}`, from {} to {}", self.name, spell(0), spell(last))
    }
}

fn headers_as_map(records: &Records) -> Result<ArrayRef> {
    let (_, ends, entries, nulls) = records.headers().clone().into_parts();
    let pair = vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Binary, true)];
    let entries = arrow::array::StructArray::try_new(pair.clone().into(), entries.as_struct().columns().to_vec(), None);
    let map = entries.and_then(|entries| {
        MapArray::try_new(Field::new_struct("entries", pair, false).into(), ends, entries, nulls, false)
    });
    Ok(Arc::new(map.map_err(in_rows)?))
}

fn needs(table: &Table, used: &[Column], is_raw: bool, has_watermarks: bool) -> Result<Needs> {
    let option = |key| if let Backing::Options(options) = &table.backing { options.get(key) } else { None };
    let watermark = table.definition.watermark.as_ref();
    let mut needs =
        Needs { delay: watermark.filter(|_| has_watermarks).map(|watermark| watermark.delay), ..Needs::default() };
    if let Some(watermark) = watermark.filter(|_| has_watermarks || option("handoff.at").is_some()) {
        needs.timestamp_field = time_field(table, &watermark.column)?;
    }
    if let Some(field) = &needs.timestamp_field {
        let reads_own_time =
            used.iter().any(|column| matches!(column.origin, Origin::Metadata { part: Metadata::Timestamp, .. }));
        if reads_own_time || option("value.timestamp_field").is_some_and(|other| other != field) {
            return Err(Error::config(format!(
                "its WATERMARK makes `{field}` the time of each record, so the query cannot have another"
            ))
            .with_help(
                "leave out the 'timestamp' metadata and 'value.timestamp_field', or put the WATERMARK on that column",
            ));
        }
    }
    let fields = table.definition.columns.iter().filter_map(|column| match &column.origin {
        Origin::Field(kind) => Some((&column.name, kind)),
        _ => None,
    });
    let fields: Vec<_> = fields.collect();
    if is_raw {
        return match fields[..] {
            [] | [(_, DataType::Utf8 | DataType::Binary)] => Ok(needs),
            _ => Err(Error::config("with 'value.format' = 'bytes', the value is one column of BYTES or STRING")),
        };
    }
    let named = [needs.timestamp_field.as_deref(), option("value.timestamp_field"), option("value.key_field")];
    let is_used = |name: &String| used.iter().any(|column| column.name == *name) || named.contains(&Some(name));
    // With no field at all, they would all be inferred.
    let needs_any = !fields.iter().any(|(name, _)| is_used(name));
    for (place, (name, kind)) in fields.into_iter().enumerate() {
        let list = if is_used(name) || (needs_any && place == 0) { &mut needs.fields } else { &mut needs.ignored };
        // With no unit, a number must look like milliseconds, so that seconds are not read as 1970.
        list.push((name.clone(), ValueOptions::type_name(kind).replace("timestamp(ms)", "timestamp")));
    }
    Ok(needs)
}

/// The field from which the source gets the same time as `column`. `None` stands for the record's own.
fn time_field(table: &Table, column: &str) -> Result<Option<String>> {
    let origin = |name: &str| table.definition.columns.iter().find(|own| own.name == name).map(|own| &own.origin);
    let converted = |expr: &Expr| {
        let is_three = |digits: &Expr| matches!(digits, Expr::Value(own) if matches!(&own.value, Value::Number(text, _) if text == "3"));
        let (from, is_number) = match (expr, call(expr)) {
            (Expr::Cast { expr, .. }, _) => ((**expr).clone(), false),
            (_, Some((name, mut own))) if name == "to_timestamp" && own.len() == 1 => (own.pop()?, false),
            (_, Some((name, own))) if name == "to_timestamp_ltz" && own.get(1).is_none_or(is_three) => {
                (own.first()?.clone(), true)
            }
            _ => return None,
        };
        let Expr::Identifier(name) = from else { return None };
        let Origin::Field(kind) = origin(&name.value)? else { return None };
        (*kind == if is_number { DataType::Int64 } else { DataType::Utf8 }).then_some(name.value)
    };
    match origin(column) {
        Some(Origin::Field(_)) => Ok(Some(column.into())),
        Some(Origin::Metadata { part: Metadata::Timestamp, .. }) => Ok(None),
        Some(Origin::Computed { expr, .. }) if let Some(field) = converted(expr) => Ok(Some(field)),
        _ => Err(Error::config(format!("the source cannot work out `{column}`, which has the WATERMARK")).with_help(
            "declare a TIMESTAMP column, with 'value.fields.NAME' = 'timestamp(s)' if it holds seconds, \
             or compute it as TO_TIMESTAMP_LTZ(millis, 3) or TO_TIMESTAMP(text)",
        )),
    }
}
