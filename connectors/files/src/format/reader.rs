use std::io::BufRead;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::json::infer_cell;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{Field, FieldType};
use hybrid_source_records::{RecordSchema, Records, TopicPartition};

use super::detect::detect;
use super::envelope::{Constants, Unwrapper, folders, widen_for_folders};
use super::input::{Input, check_to_the_end};
use super::shape::{Columns, Shape, ambiguous};
use super::{
    Kind, Mark, Position, ReadOptions, Role, Tables, Wrapping, avro, console, csv, custom, json, parquet, sequence,
    text,
};
use crate::sink::{TimeFolders, is_named_by_the_sink};
use crate::store::{Entry, Object, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Records,
    /// Only topics, partitions, offsets and timestamps, which is much quicker.
    Positions,
}

/// What to read of a file.
#[derive(Clone)]
pub(crate) struct Request<'a> {
    pub(crate) options: &'a ReadOptions,
    pub(crate) schema: &'a RecordSchema,
    pub(crate) want: Want,
    /// In stored bytes.
    pub(crate) part: Range<u64>,
    pub(crate) from: Position,
    /// Whose records these are, if the file's name says.
    pub(crate) owner: Option<&'a TopicPartition>,
}

impl<'a> Request<'a> {
    pub(crate) fn whole(options: &'a ReadOptions, schema: &'a RecordSchema) -> Self {
        Self { options, schema, want: Want::Records, part: 0..u64::MAX, from: Position::default(), owner: None }
    }

    pub(super) fn shape(&self, object: &Object, fields: &[Field], may_grow: bool) -> Result<Shape> {
        if let Wrapping::Side(role) = self.options.wrapping {
            return Ok(side_shape(role, fields));
        }
        let has_partition_folder =
            self.owner.is_none() && folders(object.name()).iter().any(|(key, _)| key == "partition");
        let shape = Shape::of(&Columns { fields, may_grow, has_partition_folder, options: self.options })
            .map_err(|error| error.context(object.name()))?;
        if !self.may_leave_out_columns() {
            refuse_columns_beside_the_value(&shape, fields.iter().map(|field| &field.name), object.name())?;
        }
        Ok(shape)
    }

    fn may_leave_out_columns(&self) -> bool {
        self.options.given(Role::Value).is_some() || self.schema.is_projected()
    }
}

/// Confluent wraps headers in JSON and Parquet, and keys in Parquet, in one column that is named for them.
/// With any other columns the row is the key itself.
fn side_shape(role: Role, fields: &[Field]) -> Shape {
    match fields {
        [only] if only.name == role.name() => Shape::of_roles([role]),
        _ => Shape::default(),
    }
}

fn refuse_columns_beside_the_value<'a>(
    shape: &Shape,
    names: impl IntoIterator<Item = &'a String>,
    file: &str,
) -> Result<()> {
    let Some(extra) = names.into_iter().find(|name| shape.has_value && shape.is_payload(name)) else { return Ok(()) };
    let value = shape.column(Role::Value).unwrap_or("value");
    Err(Error::config(format!("{file} has the column `{extra}` beside `{value}`, and a record has no place for it"))
        .with_help(format!(
            "if both are fields of the value, set columns.value = \"\"; \
             to leave out the columns beside the value, set columns.value = \"{value}\""
        )))
}

/// Some rows of a file, bad ones included.
pub(crate) struct Chunk {
    pub(crate) records: Records,
    pub(crate) faults: Vec<Fault>,
    first_row: u64,
    marks: Vec<Mark>,
}

impl Chunk {
    /// The position just before a row. The row count itself gives the position after the last.
    pub(crate) fn position(&self, row: usize) -> Position {
        Position { rows: self.first_row + row as u64, mark: self.marks.get(row).copied().unwrap_or_default() }
    }

    /// `line 7` or `row 7`, for a chunk of a part that begins after `lines` and `rows`.
    pub(crate) fn place(&self, row: usize, lines: u64, rows: u64) -> String {
        match self.marks.get(row) {
            Some(mark) => format!("line {}", lines + mark.line + 1),
            None => format!("row {}", rows + self.first_row + row as u64 + 1),
        }
    }
}

#[derive(Default)]
struct Unchecked {
    checksum: bool,
    rows: bool,
    folders: bool,
}

pub(crate) struct FileReader {
    object: Object,
    tables: Option<Box<dyn Tables>>,
    constants: Constants,
    want: Want,
    side: Option<Role>,
    may_leave_out_columns: bool,
    /// What must still be checked before the first row goes out.
    unchecked: Unchecked,
    part_start: u64,
    rows: u64,
    rows_before_part: u64,
    lines_before_part: Option<u64>,
}

impl FileReader {
    pub(crate) fn open(store: &Store, entry: &Entry, request: &Request<'_>) -> Result<Self> {
        let (object, in_table) = (store.object(entry)?, store.table_file(entry)?);
        let (mut rows_before_part, mut tables) = (0, None::<Box<dyn Tables>>);
        let is_first_read = request.want == Want::Records && request.from.rows == 0;
        let mut unchecked = Unchecked { checksum: false, rows: is_first_read, folders: request.want == Want::Records };
        let found = match in_table {
            Some(_) => Some((Kind::Parquet, None)),
            None => (entry.size > 0).then(|| detect(&object, request.options)).transpose()?,
        };
        // A file's name may have promised that it can be read in parts.
        if let Some((kind, mut input)) = found.filter(|(kind, _)| request.part.start == 0 || kind.is_splittable()) {
            if let Some(input) = input.as_mut().filter(|_| is_first_read) {
                unchecked.checksum = input.is_unchecked()?;
            }
            let input = || input.map_or_else(|| Input::open(&object), Ok);
            tables = Some(match &kind {
                Kind::Parquet => {
                    let file = parquet::open(&object, request, in_table.as_deref().map(|file| (store, file)));
                    Box::new(file.inspect(|file| rows_before_part = file.rows_before)?)
                }
                Kind::JsonLines => Box::new(json::open(input()?, request, true)?),
                Kind::Json => Box::new(json::open(input()?, request, false)?),
                Kind::Csv => csv::open(input()?, request, None)?,
                Kind::Tsv => csv::open(input()?, request, Some(b'\t'))?,
                Kind::Avro => Box::new(avro::open(input()?, request)?),
                Kind::Text | Kind::Binary | Kind::Bytes => Box::new(text::open(input()?, &kind, request)?),
                Kind::Sequence => Box::new(sequence::open(input()?, request)?),
                Kind::Console => Box::new(console::open(input()?, request)?),
                Kind::Custom(format) => Box::new(custom::open(&**format, &object, request)?),
            });
        }
        let around = folders(object.name());
        let folder = |key: &str| around.iter().rfind(|(name, _)| name == key).and_then(|(_, value)| value.clone());
        let has_offsets = tables.as_ref().is_some_and(|tables| tables.shape().column(Role::Offset).is_some());
        let mut constants = match request.owner {
            // A table's folders are for show: its metadata has the values.
            _ if in_table.is_some() => Constants::default(),
            Some(owner) => {
                Constants { topic: Some(owner.topic().into()), partition: Some(owner.partition()), folders: Vec::new() }
            }
            None if has_offsets => Constants {
                topic: folder("topic").filter(|_| !request.options.disowns("topic")),
                partition: folder("partition").and_then(|number| number.parse().ok()),
                folders: folders(&entry.path)
                    .into_iter()
                    .filter(|(key, _)| key != "topic" && key != "partition")
                    .collect(),
            },
            None => Constants { folders: folders(&entry.path), ..Constants::default() },
        };
        constants.folders.retain(|(name, _)| tables.as_ref().is_none_or(|tables| !tables.shape().has_field(name)));
        // Our sink's folders say when a record was, and are no part of it.
        if has_offsets && is_named_by_the_sink(&entry.path) {
            constants.folders.retain(|(name, _)| !TimeFolders::Hour.keys().contains(&name.as_str()));
        }
        let (want, part_start, rows) = (request.want, request.part.start, request.from.rows);
        Ok(Self {
            object,
            tables,
            constants,
            want,
            side: if let Wrapping::Side(role) = request.options.wrapping { Some(role) } else { None },
            may_leave_out_columns: request.may_leave_out_columns(),
            unchecked,
            part_start,
            rows,
            rows_before_part,
            lines_before_part: None,
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.object.name()
    }

    /// `None` for an empty file, which says nothing.
    pub(crate) fn has(&self, role: Role) -> Option<bool> {
        self.tables.as_ref().filter(|tables| !tables.is_empty()).map(|tables| tables.shape().column(role).is_some())
    }

    /// Whether its rows say their partition, by a column or by its path.
    pub(crate) fn has_partitions(&self) -> bool {
        self.constants.partition.is_some() || self.has(Role::Partition) != Some(false)
    }

    /// For a file whose rows have offsets.
    pub(crate) fn layout_of_rows(&self) -> crate::Layout {
        match &self.tables {
            Some(tables) if tables.shape().is_kcat => crate::Layout::kcat(),
            _ => crate::Layout::columns(),
        }
    }

    /// False if a value may hold a newline that would be taken for the end of its row. It may read all of the file.
    pub(crate) fn splits_surely(&self) -> Result<bool> {
        self.tables.as_ref().map_or(Ok(true), |tables| tables.splits_surely())
    }

    pub(crate) fn least_time(&self, schema: &RecordSchema) -> Option<i64> {
        self.tables.as_ref()?.least_time(schema)
    }

    pub(crate) fn next(&mut self, assembler: &mut Assembler) -> Result<Option<Chunk>> {
        let Some(tables) = &mut self.tables else { return Ok(None) };
        let (name, schema) = (self.object.name(), assembler.schema().clone());
        let unchecked = std::mem::take(&mut self.unchecked);
        if unchecked.rows {
            tables.check_whole()?;
        }
        if unchecked.folders && has_folder_fields(tables.shape()) {
            widen_for_folders(&schema, &self.constants.folders).map_err(|fault| fault.error(name))?;
        }
        let Some(mut table) = tables.next(&schema)? else { return Ok(None) };
        // After the first batch, so that a record past a limit is still refused at once.
        if unchecked.checksum {
            if tables.has_failed() {
                tables.next(&schema)?;
            }
            check_to_the_end(&self.object)?;
        }
        let unknown = tables.take_unknown();
        let shape = tables.shape();
        if self.want == Want::Records && !self.may_leave_out_columns && self.side.is_none() {
            refuse_columns_beside_the_value(shape, &unknown, name)?;
        }
        let unwrapper = Unwrapper { shape, constants: &self.constants, schema: &schema, side: self.side, file: name };
        let faults = std::mem::take(&mut table.faults);
        let parts = match self.want {
            Want::Records => unwrapper.records(&table, faults)?,
            Want::Positions => unwrapper.positions(&table.columns, faults)?,
        };
        if let Some(topics) = parts.topic.as_ref().filter(|_| shape.doubts_topic)
            && topics.as_string::<i32>().iter().flatten().any(|topic| Some(topic) != parts.one_topic)
        {
            return Err(ambiguous(Role::Topic).context(name));
        }
        let (records, faults) = assembler.assemble(parts, name)?;
        let first_row = self.rows;
        self.rows += table.columns.len() as u64;
        Ok(Some(Chunk { records, faults, first_row, marks: table.marks }))
    }

    /// The file and the line or row.
    pub(crate) fn place(&mut self, chunk: &Chunk, row: usize) -> String {
        let count = || {
            let mut before = std::io::Read::take(self.object.reader(0), self.part_start);
            let mut lines = 0;
            while let Ok(bytes @ [_, ..]) = before.fill_buf() {
                let length = bytes.len();
                lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
                before.consume(length);
            }
            lines
        };
        let lines = if chunk.marks.is_empty() { 0 } else { *self.lines_before_part.get_or_insert_with(count) };
        format!("{}, {}", self.object.name(), chunk.place(row, lines, self.rows_before_part))
    }

    pub(crate) fn progress(&self, position: Position) -> Option<f64> {
        self.tables.as_ref()?.progress(position)
    }

    pub(crate) fn sample(mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        let Some(tables) = &mut self.tables else { return Ok(()) };
        let mut own = Sample::default();
        tables.sample(&mut own, schema)?;
        if has_folder_fields(tables.shape()) {
            let kind =
                |text: &Option<String>| text.as_ref().map_or(FieldType::Unknown, |text| infer_cell(text.as_bytes()));
            own.add_folders(self.constants.folders.iter().map(|(name, text)| Field::new(name, kind(text))).collect());
        }
        sample.extend(own);
        Ok(())
    }
}

/// Beside a record's own value, folders only group the files.
fn has_folder_fields(shape: &Shape) -> bool {
    shape.column(Role::Offset).is_none() || !shape.has_value
}

/// A file's format, by the settings or its name, and only failing those by its first bytes.
pub(crate) fn kind_of(store: &Store, entry: &Entry, options: &ReadOptions) -> Result<Kind> {
    match options.format.clone().map(|format| format.0).or_else(|| Kind::of_name(&store.name(&entry.path))) {
        _ if entry.table.is_some() => Ok(Kind::Parquet),
        Some(kind) => Ok(kind),
        None => Ok(detect(&store.object(entry)?, options)?.0),
    }
}
