//! `INSERT INTO`: fits a query's columns and changes to a table.

mod discard;
mod encoder;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use discard::Discard;
use encoder::{Destination, Encoder, Topic};
use hybrid_source::{BoxSink, Error, Result};
use hybrid_source_connectors::ValueOptions;
use hybrid_source_connectors::job::JobSink;

use crate::plan::Plan;
use crate::query::not_allowed;
use crate::syntax::{Column, Metadata, Origin, Target};
use crate::table::options::Options;
use crate::table::{Backing, KeyFormat, Use};
use crate::{Changelog, Table};

pub(crate) struct Insert {
    name: String,
    table: Table,
    options: Options,
    /// The table's columns that are written, and the query's column for each.
    columns: Vec<(Column, Option<usize>)>,
    schema: SchemaRef,
}

impl Insert {
    pub(crate) fn new(target: Target, table: &Table, plan: &Plan) -> Result<Self> {
        let place = format!("table `{}`", target.table.value);
        let insert = Self::fit(target, table, plan).map_err(|error| error.context(place))?;
        insert.sink().map(|_| insert)
    }

    fn fit(target: Target, table: &Table, plan: &Plan) -> Result<Self> {
        let Backing::Options(options) = &table.backing else {
            return Err(Error::config("only a table from CREATE TABLE can be written"));
        };
        let options = options.for_use(Use::Writing)?;
        if !table.definition.partitioned_by.is_empty()
            && options.has_type("files")
            && options.get("partition_by").is_none()
        {
            tracing::warn!(
                "table `{}`: PARTITIONED BY makes no folders, and its columns are in the files; 'partition_by' makes folders by time",
                target.table.value
            );
        }
        let is_written =
            |column: &&Column| matches!(column.origin, Origin::Field(_) | Origin::Metadata { is_virtual: false, .. });
        let written: Vec<_> = table.definition.columns.iter().filter(is_written).collect();
        let names = target.columns.unwrap_or_else(|| written.iter().map(|column| column.name.clone()).collect());
        let is_known = |name: &&String| written.iter().any(|column| column.name == **name);
        if let Some(name) =
            names.iter().find(|name| !is_known(name) || names.iter().filter(|other| other == name).count() > 1)
        {
            return Err(Error::config(format!("`{name}` is named twice, or is no column that can be written")));
        }
        let given = plan.schema.fields();
        if names.len() != given.len() {
            return Err(Error::config(format!(
                "it takes {} columns ({}), and the query gives {}",
                names.len(),
                names.join(", "),
                given.len()
            )));
        }
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (column, kind) in written.into_iter().filter_map(|column| Some((column, column.stored_type()?))) {
            let origin = names.iter().position(|name| *name == column.name);
            if let Some(own) = origin.map(|origin| &given[origin]).filter(|own| !is_assignable(own.data_type(), kind)) {
                let [from, to] = [own.data_type(), kind].map(ValueOptions::type_name);
                return Err(Error::config(format!(
                    "its column `{}` is {to}, and the query's `{}` is {from}",
                    column.name,
                    own.name()
                ))
                .with_help("add a CAST; columns are matched by their order"));
            }
            columns.push((column.clone(), origin));
            fields.push(Field::new(&column.name, kind.clone(), true));
        }
        Ok(Self {
            name: target.table.value,
            table: table.clone(),
            options,
            columns,
            schema: Arc::new(Schema::new(fields)),
        })
    }

    pub(crate) fn sink(&self) -> Result<JobSink> {
        if self.options.has_type("blackhole") {
            return Ok(JobSink::Other(BoxSink::new(Discard)));
        }
        self.options.sink().map_err(|error| error.context(format!("table `{}`", self.name)))
    }

    pub(crate) fn encoder(&self, plan: &Plan, chosen: Option<Changelog>) -> Result<Encoder> {
        let is_kafka = matches!(self.sink()?, JobSink::Kafka(_));
        let encoder = || {
            let origins = self.columns.iter().map(|(_, origin)| *origin).collect();
            let (schema, changelog) = (self.schema.clone(), Changelog::Retract);
            if self.options.has_type("blackhole") {
                return Ok(Encoder { schema, origins, key: None, changelog, destination: Destination::Nowhere });
            }
            let key = self.key(plan)?;
            let changelog = self.changelog(plan, chosen, is_kafka, key.is_some())?;
            let has_own_key = self.table.definition.key.is_some() || changelog != Changelog::Append;
            let key = key.filter(|_| has_own_key);
            let destination = if is_kafka { self.topic(changelog, key.as_deref())? } else { self.folder(changelog)? };
            Ok(Encoder { schema, origins, key, changelog, destination })
        };
        encoder().map_err(|error: Error| error.context(format!("table `{}`", self.name)))
    }

    /// The table's key, or else the query's, as columns of the table.
    fn key(&self, plan: &Plan) -> Result<Option<Vec<usize>>> {
        // A cast that rounds could make two keys one.
        let holds = |place: usize, part: &[usize]| {
            let is_exact = |origin: usize| {
                is_lossless(plan.schema.field(origin).data_type(), self.schema.field(place).data_type())
            };
            self.columns[place].1.is_some_and(|origin| part.contains(&origin) && is_exact(origin))
        };
        let Some(declared) = &self.table.definition.key else {
            let place_of = |part: &Vec<usize>| (0..self.columns.len()).find(|&place| holds(place, part));
            return Ok(plan.key.as_ref().and_then(|key| key.iter().map(place_of).collect()));
        };
        let place_of = |name: &String| {
            self.schema.index_of(name).map_err(|_| Error::config(format!("its key `{name}` is not written")))
        };
        let places: Vec<_> = declared.iter().map(place_of).collect::<Result<_>>()?;
        let is_covered = |part: &Vec<usize>| places.iter().any(|&place| holds(place, part));
        if !plan.is_append_only && !plan.key.as_ref().is_some_and(|key| key.iter().all(is_covered)) {
            return Err(Error::config(
                "its PRIMARY KEY does not hold the query's key, so one row could overwrite or delete another",
            )
            .with_help(
                "make it the key that EXPLAIN shows for the SELECT, with its types; or remove it and set 'changelog' = 'retract'",
            ));
        }
        Ok(Some(places))
    }

    fn changelog(&self, plan: &Plan, chosen: Option<Changelog>, is_kafka: bool, has_key: bool) -> Result<Changelog> {
        let own = self.options.get("changelog").map(str::parse).transpose()?;
        if let Some((own, chosen)) = own.zip(chosen).filter(|(own, chosen)| own != chosen) {
            return Err(Error::config(format!("its 'changelog' is {own}, and {chosen} was asked for")));
        }
        match own.or(chosen) {
            Some(Changelog::Append) if !plan.is_append_only => Err(not_allowed(Changelog::Append)),
            Some(Changelog::Upsert) if !has_key => Err(not_allowed(Changelog::Upsert)),
            Some(changelog) => Ok(changelog),
            None if plan.is_append_only => Ok(Changelog::Append),
            None if self.options.has_style("kafka") => {
                Err(Error::config("the query's rows change, and 'connector' = 'kafka' only appends")
                    .with_help("use 'upsert-kafka' with a PRIMARY KEY, or set 'changelog' = 'retract'"))
            }
            None if is_kafka && has_key => Ok(Changelog::Upsert),
            None => Err(Error::config("the query's rows change, and the table can only be added to").with_help(
                "set its 'changelog' = 'retract' to write each change with its `op`, \
                 or SET 'execution.runtime-mode' = 'batch' for only the last result",
            )),
        }
    }

    fn metadata(&self, wanted: Metadata) -> Option<usize> {
        self.columns
            .iter()
            .position(|(column, _)| matches!(column.origin, Origin::Metadata { part, .. } if part == wanted))
    }

    fn check_metadata(&self, writable: &[Option<usize>]) -> Result<()> {
        let is_refused = |place: &usize| {
            matches!(self.columns[*place].0.origin, Origin::Metadata { .. }) && !writable.contains(&Some(*place))
        };
        match (0..self.columns.len()).find(is_refused) {
            Some(place) => {
                Err(Error::config(format!("its metadata `{}` cannot be written here", self.columns[place].0.name))
                    .with_help(
                        "mark it VIRTUAL; a topic takes 'timestamp', and 'key' where the rows have no key of their own",
                    ))
            }
            None => Ok(()),
        }
    }

    fn topic(&self, changelog: Changelog, own_key: Option<&[usize]>) -> Result<Destination> {
        if self.options.has_style("upsert-kafka") && self.table.definition.key.is_none() {
            return Err(Error::config("upsert-kafka needs a PRIMARY KEY"));
        }
        let place_of = |name: &String| {
            self.schema.index_of(name).map_err(|_| Error::config(format!("'key.fields' has no column `{name}`")))
        };
        let named: Vec<_> = self.options.key_fields().iter().map(place_of).collect::<Result<_>>()?;
        let key_fields = own_key.map_or(named, <[_]>::to_vec);
        let takes_key = key_fields.is_empty() && changelog == Changelog::Append;
        let (key, time) = (self.metadata(Metadata::Key).filter(|_| takes_key), self.metadata(Metadata::Timestamp));
        self.check_metadata(&[key, time])?;

        let are_keys_apart = self.options.are_keys_apart()?;
        let is_field = |place: &usize| {
            matches!(self.columns[*place].0.origin, Origin::Field(_)) && !(are_keys_apart && key_fields.contains(place))
        };
        let fields: Vec<_> = (0..self.columns.len()).filter(is_field).collect();
        let is_one_text = |places: &[usize]| matches!(places, [only] if matches!(self.schema.field(*only).data_type(), DataType::Utf8 | DataType::Binary));
        let is_avro =
            self.options.pairs.iter().any(|(key, _)| key == "value.schema" || key.starts_with("value.registry"));
        let is_raw = match self.options.get("value.format").map(str::to_lowercase).as_deref() {
            None | Some("json") if !is_avro => false,
            Some("bytes") if is_one_text(&fields) && changelog != Changelog::Retract => true,
            _ => {
                return Err(Error::config(
                    "a topic is written as 'json', or as 'bytes' from one STRING or BYTES column without retractions",
                ));
            }
        };
        let is_key_raw = match KeyFormat::of(self.options.get("key.format"))? {
            KeyFormat::Guessed | KeyFormat::Json => false,
            KeyFormat::Raw if is_one_text(&key_fields) => true,
            _ => return Err(Error::config("a key is written as 'json', or as 'raw' from one STRING or BYTES column")),
        };
        let separator = if self.options.get("times").is_some() { 'T' } else { ' ' };
        let flinks_times = self
            .options
            .get("style")
            .map(|_| (separator, self.columns.iter().map(|(own, _)| own.is_instant).collect()));
        let key_prefix = self.options.get("key.fields-prefix").unwrap_or_default().into();
        Ok(Destination::Topic(Topic { fields, is_raw, key_fields, is_key_raw, key_prefix, key, time, flinks_times }))
    }

    fn folder(&self, changelog: Changelog) -> Result<Destination> {
        self.check_metadata(&[])?;
        if changelog != Changelog::Append && self.schema.index_of("op").is_ok() {
            return Err(Error::config("its column `op` has the name that each change's own has").with_help("rename it"));
        }
        let watermark = self.table.definition.watermark.as_ref().map(|watermark| watermark.column.as_str());
        let time =
            self.options.get("value.timestamp_field").or(watermark).filter(|name| self.schema.index_of(name).is_ok());
        if time.is_none() && self.options.get("partition_by").is_some() {
            return Err(
                Error::config("'partition_by' needs a time").with_help("name its column in 'value.timestamp_field'")
            );
        }
        Ok(Destination::Folder { time: time.map(Into::into) })
    }
}

/// Whether a column may be written to another without a `CAST`. A whole number that does not fit is an error.
fn is_assignable(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let inner = |from: &Field, to: &Field| is_assignable(from.data_type(), to.data_type());
    match (from, to) {
        (Null, _) | (Timestamp(..), Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) | (Utf8View, Utf8) => true,
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => inner(from, to),
        (Struct(from), Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| from.name() == to.name() && inner(from, to))
        }
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Decimal128(..), Float32) => true,
        _ => from == to || (from.is_integer() && to.is_numeric()) || (from.is_numeric() && *to == Float64),
    }
}

fn is_lossless(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) => from <= to,
        (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) => from <= to,
        _ => from == to || (from.is_integer() && !to.is_floating()),
    }
}
