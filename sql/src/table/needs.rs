//! What a query asks of a table's source: the fields to decode, and where the records' times come from.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::StructArray;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::sql::sqlparser::ast::Expr;
use hybrid_source::{Error, Result};
use hybrid_source_connectors::ValueOptions;

use super::Table;
use super::changes::Meaning;
use super::fields::{debezium, field_of};
use super::options::Options;
use crate::columns::{batch, field_type_name};
use crate::operators::evaluate;
use crate::rewrite::call;
use crate::syntax::{Column, Metadata, Origin};

/// The expression of the column with the `WATERMARK`.
#[derive(Clone)]
pub(crate) struct EventTime {
    pub(crate) expression: PhysicalExprRef,
    /// What it reads, and their schema.
    pub(crate) columns: Vec<Column>,
    pub(crate) schema: SchemaRef,
}

#[derive(Clone, Default)]
pub(super) struct Needs {
    pub(super) fields: Vec<(String, String)>,
    pub(super) ignored: Vec<(String, String)>,
    pub(super) delay: Option<Duration>,
    /// The field with the time, or else what the expression for it is called.
    time: Option<(String, Option<EventTime>)>,
    is_debezium: bool,
}

/// One use of a table.
pub(super) struct Reading<'a> {
    pub(super) table: &'a Table,
    pub(super) options: Option<&'a Options>,
    pub(super) meaning: Meaning,
    pub(super) used: &'a [Column],
    /// The columns that only the records' keys have.
    pub(super) apart: &'a [String],
    pub(super) is_raw: bool,
}

impl Reading<'_> {
    fn option(&self, key: &str) -> Option<&str> {
        self.options?.get(key)
    }

    pub(super) fn needs(&self, event_time: Option<&EventTime>, has_watermarks: bool) -> Result<Needs> {
        let watermark = self.table.definition.watermark.as_ref();
        let delay = watermark.filter(|_| has_watermarks).map(|watermark| watermark.delay);
        let mut needs = Needs { delay, is_debezium: self.meaning == Meaning::Debezium, ..Needs::default() };
        if let Some((watermark, time)) =
            watermark.zip(event_time).filter(|_| has_watermarks || self.option("handoff.at").is_some())
        {
            needs.time = self.time(&watermark.column, time)?;
        }
        let for_time = event_time.filter(|_| needs.time.is_some()).map_or(&[][..], |time| &time.columns);
        let wanted: Vec<_> = self.used.iter().chain(for_time).collect();
        let part = |column: &&Column| if let Origin::Metadata { part, .. } = column.origin { Some(part) } else { None };
        let metadata: Vec<_> = wanted.iter().filter_map(part).collect();
        if !needs.is_debezium && metadata.iter().any(|part| *part as usize > Metadata::DeletedAt as usize) {
            return Err(Error::config("only a table in one of Debezium's formats has that metadata"));
        }

        let fields = self.table.definition.columns.iter().filter(|column| !self.apart.contains(&column.name));
        let field = |column: &Column| {
            if let Origin::Field(kind) = &column.origin {
                Some(Field::new(&column.name, kind.clone(), true))
            } else {
                None
            }
        };
        let fields: Vec<_> = fields.filter_map(field).collect();
        if self.is_raw {
            let is_one = fields.len() <= 1
                && fields.iter().all(|own| matches!(own.data_type(), DataType::Utf8 | DataType::Binary));
            return if is_one {
                Ok(needs)
            } else {
                Err(Error::config("with 'value.format' = 'bytes', the value is one column of BYTES or STRING"))
            };
        }
        let named = [self.option("value.timestamp_field"), self.option("value.key_field")];
        let is_used = |field: &Field| {
            wanted.iter().any(|column| column.name == *field.name()) || named.contains(&Some(field.name()))
        };
        let (mut used, mut ignored): (Vec<_>, Vec<_>) = fields.into_iter().partition(is_used);
        // With no field at all, they would all be inferred.
        if used.is_empty() && !ignored.is_empty() {
            used.push(ignored.remove(0));
        }
        let declared = |fields: &[Field]| {
            fields.iter().map(|own| (own.name().clone(), field_type_name(own.data_type()))).collect()
        };
        if needs.is_debezium {
            needs.fields = debezium::envelope(&used, &metadata, |name| self.option(&format!("value.fields.{name}")));
        } else {
            (needs.fields, needs.ignored) = (declared(&used), declared(&ignored));
        }
        Ok(needs)
    }

    /// `None` stands for the record's own time.
    fn time(&self, column: &str, time: &EventTime) -> Result<Option<(String, Option<EventTime>)>> {
        let origin =
            |name: &str| self.table.definition.columns.iter().find(|own| own.name == name).map(|own| &own.origin);
        let (name, is_field) = match origin(column) {
            Some(Origin::Metadata { part: Metadata::Timestamp, .. }) => return Ok(None),
            Some(Origin::Field(_)) if self.meaning != Meaning::Debezium => (column.to_owned(), true),
            Some(Origin::Computed { expr, .. })
                if self.meaning != Meaning::Debezium
                    && let Some(own) = converted(expr, origin) =>
            {
                own
            }
            Some(Origin::Computed { text, .. }) => (format!("{column} AS {text}"), false),
            _ => (format!("{column} of the row"), false),
        };
        let is_of_record = |own: &Column| match own.origin {
            Origin::Metadata { part, .. } => (part as usize) < Metadata::DeletedAt as usize,
            _ => self.apart.contains(&own.name) || self.is_raw,
        };
        if let Some(other) = time.columns.iter().find(|own| is_of_record(own)) {
            return Err(Error::config(format!(
                "`{column}` has the WATERMARK, and needs `{}`, which is no field",
                other.name
            ))
            .with_help("compute it from the value's fields, or put the WATERMARK on the 'timestamp' metadata itself"));
        }
        let reads_own =
            self.used.iter().any(|own| matches!(own.origin, Origin::Metadata { part: Metadata::Timestamp, .. }));
        if reads_own || self.option("value.timestamp_field").is_some_and(|other| other != name) {
            return Err(Error::config(format!(
                "its WATERMARK makes `{name}` the time of each record, so the query cannot have another"
            ))
            .with_help(
                "leave out the 'timestamp' metadata and 'value.timestamp_field', or put the WATERMARK on that column",
            ));
        }
        Ok(Some((name, (!is_field).then(|| time.clone()))))
    }
}

/// The one field that an expression only converts, and whether a source would make the same time of it.
fn converted<'a>(expr: &Expr, origin: impl Fn(&str) -> Option<&'a Origin>) -> Option<(String, bool)> {
    let (from, is_number) = match (expr, call(expr)) {
        (Expr::Cast { expr, .. }, _) => ((**expr).clone(), false),
        (_, Some((name, mut own))) if name == "to_timestamp" && own.len() == 1 => (own.pop()?, false),
        (_, Some((name, own)))
            if name == "to_timestamp_ltz" && own.get(1).is_none_or(|digits| digits.to_string() == "3") =>
        {
            (own.first()?.clone(), true)
        }
        _ => return None,
    };
    let Expr::Identifier(name) = from else { return None };
    let Origin::Field(kind) = origin(&name.value)? else { return None };
    (*kind == if is_number { DataType::Int64 } else { DataType::Utf8 }).then_some((name.value, is_number))
}

impl Needs {
    pub(super) fn with_time(&self, value: ValueOptions) -> ValueOptions {
        let is_debezium = self.is_debezium;
        match self.time.clone() {
            None => value,
            Some((field, None)) => value.timestamp_field(field),
            Some((name, Some(time))) => value.computed_timestamp(name, move |values| time.of(values, is_debezium)),
        }
    }
}

impl EventTime {
    fn of(&self, values: &StructArray, is_debezium: bool) -> Result<Arc<dyn arrow::array::Array>> {
        let column = |column: &Column| {
            let own = match &column.origin {
                _ if is_debezium => debezium::current(values, column)?,
                Origin::Field(_) => Some(field_of(values, &column.name)?),
                _ => None,
            };
            Ok(own.unwrap_or_else(|| arrow::array::new_null_array(&DataType::Null, arrow::array::Array::len(values))))
        };
        let columns: Vec<_> = self.columns.iter().map(column).collect::<Result<_>>()?;
        evaluate(&self.expression, &batch(&self.schema, &columns, arrow::array::Array::len(values))?)
    }
}
