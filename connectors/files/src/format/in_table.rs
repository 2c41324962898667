//! A Parquet file as part of a table: under the table's names, and without its deleted rows.

use std::borrow::Cow;

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, StructArray};
use arrow::datatypes::Fields;
use hybrid_source::{Error, Result};
use hybrid_source_records::RecordSchema;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{Field, FieldType, arrow_fields};
use hybrid_source_tables::{Column, Located, Projection, RoaringTreemap, WriterColumns};

use super::ReadOptions;
use super::envelope::sample_table;
use super::shape::{Columns, ROLES, Role, Shape, is_envelope};
use crate::store::{Store, TableFile};

pub(super) struct InTable {
    pub(super) projection: Projection,
    deleted: RoaringTreemap,
}

/// How a job sees a table's columns.
pub(super) struct View<'a> {
    columns: Vec<Column>,
    pub(super) options: Cow<'a, ReadOptions>,
}

impl<'a> View<'a> {
    pub(super) fn of(columns: &[Column], options: &'a ReadOptions, schema: &RecordSchema) -> Result<Self> {
        let (mut columns, mut options) = (columns.to_vec(), Cow::Borrowed(options));
        restore_names(&mut columns, &options, schema);
        let Some(writer) = WriterColumns::of(&columns).filter(|writer| is_the_users_too(writer, &options)) else {
            return Ok(Self { columns, options });
        };
        let has_usual = ["partition", "offset"].into_iter().all(|name| Column::find(&columns, name).is_some());
        if has_usual && options.given(Role::Offset).is_none() {
            let own = writer.roles.iter().find(|(role, _)| *role == "offset").map_or("", |(_, column)| column);
            return Err(Error::config(format!("both `offset` and `{own}` could be the record's offset")).with_help(format!(
                "if `offset` is a field of the messages, set columns.offset = \"{own}\"; if not, set columns.offset = \"offset\""
            )));
        }
        columns.retain(|column| {
            !writer.bookkeeping.contains(&column.name)
                || options.names(&column.name)
                || schema.is_declared(&column.name)
        });
        // Beside a writer's own columns, one called `key` or `timestamp` is a field of the messages.
        let none = ROLES.iter().map(|(_, role)| (role.to_string(), String::new()));
        let own = writer.roles.into_iter().map(|(role, column)| (role.to_owned(), column));
        let changed = options.to_mut();
        changed.counts_millis = changed.given(Role::Timestamp).is_none();
        changed.columns = none.chain(own).chain(std::mem::take(&mut changed.columns)).collect();
        Ok(Self { columns, options })
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(Column::field).collect()
    }

    fn shape(&self) -> Result<Shape> {
        Shape::of(&Columns {
            fields: &self.fields(),
            may_grow: false,
            has_partition_folder: false,
            options: &self.options,
        })
    }
}

/// A job that knows a column only by the name that it once had must not get nulls for it, or lose its role.
fn restore_names(columns: &mut [Column], options: &ReadOptions, schema: &RecordSchema) {
    if schema.is_open() {
        return;
    }
    let fields = schema.value_fields();
    let has_role = |name: &String| is_envelope(name) || options.names(name) || WriterColumns::may_name(name);
    for column in columns {
        let is_known =
            has_role(&column.name) || fields.iter().any(|field| field.name.eq_ignore_ascii_case(&column.name));
        if let Some(former) = column.former_names.iter().find(|name| !is_known && has_role(name)) {
            column.name = former.clone();
        }
        if column.name == options.given(Role::Value).unwrap_or("value")
            && !fields.iter().any(|own| own.name == column.name)
        {
            column.rename_members_for(&FieldType::Struct(fields.to_vec()));
        } else if !options.names(&column.name) {
            column.rename_for(&fields);
        }
    }
}

/// A user who names other columns for the place in Kafka does not mean the writer's.
fn is_the_users_too(writer: &WriterColumns, options: &ReadOptions) -> bool {
    let agrees = |role: Role| {
        options
            .given(role)
            .is_none_or(|given| writer.roles.iter().any(|(name, own)| *name == role.name() && own == given))
    };
    agrees(Role::Partition) && agrees(Role::Offset)
}

/// The columns that say where and when each record was. An archive needs the offsets.
pub(crate) fn locate(columns: &[Column], options: &ReadOptions, schema: &RecordSchema) -> Result<Located> {
    let shape = View::of(columns, options, schema)?.shape()?;
    let column = |role| shape.column(role).map(str::to_owned);
    if column(Role::Partition).and(column(Role::Offset)).is_none() {
        return Err(Error::config("it has no columns that are known to hold the partition and the offset").with_help(
            "name them, as in columns = { partition = \"kafka_partition\", offset = \"kafka_offset\" }; \
             if it has none, use type = \"files\", which takes no start or stop but can hand off by time",
        ));
    }
    let is_a_time = |name: &&str| {
        Column::find(columns, name).is_some_and(|own| matches!(own.field().kind, FieldType::Timestamp(_)))
    };
    let time = match schema.timestamp_field() {
        Some(name) => Some(name).filter(|name| !shape.has_value && is_a_time(name)).map(str::to_owned),
        None => column(Role::Timestamp),
    };
    Ok(Located { topic: column(Role::Topic), partition: column(Role::Partition), offset: column(Role::Offset), time })
}

/// Settles the schema of a table that has no file to sample.
pub(crate) fn sample_columns(columns: &[Column], options: &ReadOptions, schema: &mut RecordSchema) -> Result<()> {
    let view = View::of(columns, options, schema)?;
    let (empty, mut sample) = (StructArray::new_null(arrow_fields(&view.fields()), 0), Sample::default());
    sample_table(&empty, &view.shape()?, &mut sample, schema)?;
    sample.settle(schema)
}

impl InTable {
    /// `stored` are the file's own columns.
    pub(super) fn new(store: &Store, own: &TableFile, view: &View<'_>, stored: &Fields) -> Result<Self> {
        let name = store.name(&own.file.path);
        let unfit = |reason| Error::data(format!("{name} does not fit its table: {reason}"));
        let projection = Projection::new(&view.columns, &own.file, stored).map_err(unfit)?;
        let deleted = store.required_table()?.deleted_rows(&own.file).map_err(|error| error.context(&name))?;
        Ok(Self { projection, deleted })
    }

    /// How many of the file's rows, from the one at `start` on, hold `count` that are not deleted.
    pub(super) fn rows_with(&self, count: u64, start: u64) -> u64 {
        let mut deleted = self.deleted.iter();
        deleted.advance_to(start);
        let mut rows = count;
        while deleted.next().is_some_and(|row| row - start < rows) {
            rows += 1;
        }
        rows
    }

    pub(super) fn has_deletes_from(&self, row: u64) -> bool {
        self.deleted.max() >= Some(row)
    }

    /// `decoded` are the file's rows from the one at `start` on.
    pub(super) fn rows_of(&self, decoded: &StructArray, start: u64) -> Result<StructArray, String> {
        let rows = self.projection.apply(decoded)?;
        let mut deleted = self.deleted.iter();
        deleted.advance_to(start);
        let mut deleted = deleted.map(|row| row - start).take_while(|&row| row < rows.len() as u64).peekable();
        if deleted.peek().is_none() {
            return Ok(rows);
        }
        let mut kept = BooleanBufferBuilder::new(rows.len());
        kept.append_n(rows.len(), true);
        deleted.for_each(|row| kept.set_bit(row as usize, false));
        let kept = arrow::compute::filter(&rows, &BooleanArray::new(kept.finish(), None));
        Ok(kept.map_err(|error| error.to_string())?.as_struct().clone())
    }
}
