use std::io::BufRead;
use std::ops::Range;

use arrow::array::Array;
use hybrid_source::{Error, Result};

use super::envelope::{Constants, Unwrapper, folders};
use super::input::Input;
use super::shape::{Columns, Shape};
use super::{Kind, Mark, Position, ReadOptions, Role, Tables, Wrapping, avro, csv, custom, json, parquet, text};
use crate::json::Spelling;
use crate::record::assemble::{Assembler, Fault};
use crate::record::sample::Sample;
use crate::record::types::{Field, FieldType};
use crate::store::{Entry, Object, Store};
use crate::{RecordSchema, Records, TopicPartition};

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

    pub(super) fn shape(&self, object: &Object, names: &[String], may_grow: bool) -> Result<Shape> {
        let has_partition_folder =
            self.owner.is_none() && folders(object.name()).iter().any(|(key, _)| key == "partition");
        Shape::of(&Columns { names, may_grow, has_partition_folder }, self.options)
            .map_err(|error| error.context(object.name()))
    }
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

pub(crate) struct FileReader {
    object: Object,
    tables: Option<Box<dyn Tables>>,
    constants: Constants,
    want: Want,
    is_side: bool,
    part_start: u64,
    rows: u64,
    rows_before_part: u64,
    lines_before_part: Option<u64>,
}

impl FileReader {
    pub(crate) fn open(store: &Store, entry: &Entry, request: &Request<'_>) -> Result<Self> {
        let object = store.object(entry)?;
        let mut rows_before_part = 0;
        let tables: Option<Box<dyn Tables>> = match entry.size {
            0 => None,
            _ => Some(match kind_of(&object, request.options)? {
                Kind::Parquet => {
                    Box::new(parquet::open(&object, request).inspect(|file| rows_before_part = file.rows_before)?)
                }
                Kind::JsonLines => Box::new(json::open(&object, request, true)?),
                Kind::Json => Box::new(json::open(&object, request, false)?),
                Kind::Csv => csv::open(&object, request, None)?,
                Kind::Tsv => csv::open(&object, request, Some(b'\t'))?,
                Kind::Avro => Box::new(avro::open(&object, request)?),
                Kind::Text => {
                    Box::new(text::open(&object, request, request.options.spelling.unwrap_or(Spelling::Text))?)
                }
                Kind::Custom(format) => Box::new(custom::open(&*format, &object, request)?),
            }),
        };
        let around = folders(object.name());
        let folder = |key: &str| around.iter().rfind(|(name, _)| name == key).and_then(|(_, value)| value.clone());
        let has_offsets = tables.as_ref().is_some_and(|tables| tables.shape().column(Role::Offset).is_some());
        let constants = match request.owner {
            Some(owner) => {
                Constants { topic: Some(owner.topic().into()), partition: Some(owner.partition), folders: Vec::new() }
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
        let (want, part_start, rows) = (request.want, request.part.start, request.from.rows);
        Ok(Self {
            object,
            tables,
            constants,
            want,
            is_side: request.options.wrapping == Wrapping::Side,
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

    pub(crate) fn least_time(&self, schema: &RecordSchema) -> Option<i64> {
        self.tables.as_ref()?.least_time(schema)
    }

    pub(crate) fn next(&mut self, assembler: &mut Assembler) -> Result<Option<Chunk>> {
        let Some(tables) = &mut self.tables else { return Ok(None) };
        let Some(table) = tables.next()? else { return Ok(None) };
        let (name, schema, mut unknown) = (self.object.name(), assembler.schema().clone(), Vec::new());
        tables.take_unknown(&mut unknown);
        let shape = tables.shape();
        let mut unwrapper = Unwrapper {
            shape,
            constants: &self.constants,
            schema: &schema,
            unknown: &mut unknown,
            is_side: self.is_side,
        };
        let parts = match self.want {
            Want::Records => unwrapper.records(&table.columns, table.faults),
            Want::Positions => unwrapper.positions(&table.columns, table.faults),
        };
        let parts = parts.map_err(|reason| Error::data(format!("{name}: {reason}")))?;
        let (records, faults) = assembler.assemble(parts, name)?;
        if self.want == Want::Records {
            report(unknown, shape, &schema, name);
        }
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
        // Beside a record's own value, folders only group the files.
        if tables.shape().column(Role::Offset).is_none() || !tables.shape().has_value {
            let kind = |text: &Option<String>| {
                text.as_ref().map_or(FieldType::Unknown, |text| csv::infer_cell(text.as_bytes(), false))
            };
            own.add_folders(self.constants.folders.iter().map(|(name, text)| Field::new(name, kind(text))).collect());
        }
        sample.extend(own);
        Ok(())
    }
}

fn report(unknown: Vec<String>, shape: &Shape, schema: &RecordSchema, file: &str) {
    let value = shape.column(Role::Value).map(|name| format!("{name}."));
    for name in unknown {
        match value.as_ref().and_then(|prefix| name.strip_prefix(prefix)) {
            Some(field) => schema.report_unknown([field.to_owned()], file),
            None if !shape.is_payload(name.split('.').next().unwrap_or(&name)) || !shape.is_payload(&name) => {}
            None if !shape.has_value => schema.report_unknown([name], file),
            None if schema.notes().is_new(&name) => tracing::warn!(
                "{file} has the column `{name}` beside its value, so it is left out; \
                 if `value` is just one field of the value, set columns = {{ value = \"\" }}"
            ),
            None => {}
        }
    }
}

fn kind_of(object: &Object, options: &ReadOptions) -> Result<Kind> {
    if let Some(kind) = options.format.clone().map(|format| format.0).or_else(|| Kind::of_name(object.name())) {
        return Ok(kind);
    }
    match options.wrapping {
        Wrapping::Secor => Ok(Kind::Text),
        // Aiven's names have no extension, and none of these begins a line of base64.
        Wrapping::Aiven => Ok(match Input::open(object)?.peek(5)? {
            [b'P', b'A', b'R', b'1', ..0x20, ..] => Kind::Parquet,
            [b'O', b'b', b'j', 1, ..] => Kind::Avro,
            [b'{' | b'[', ..] => Kind::Json,
            _ => Kind::Csv,
        }),
        _ => Err(unknown_format(object.name())),
    }
}

pub(crate) fn unknown_format(file: &str) -> Error {
    Error::config(format!("the name of {file} does not say what format it has"))
        .with_help("set the source's `format`, or select the data files with a pattern such as `folder/**/*.parquet`")
}
