//! Tables: their columns, and where their rows come from.

mod changes;
mod fields;
mod flink;
mod keys;
mod needs;
pub(crate) mod options;
mod scan;

use std::sync::Arc;

pub(crate) use changes::Meaning;
pub(crate) use flink::Use;
use hybrid_source::{Error, HybridSource, Result, Source, Watermarks};
use hybrid_source_connectors::{Records, ValueOptions};
pub(crate) use keys::KeyFormat;
pub(crate) use needs::EventTime;
use options::Options;
pub(crate) use scan::{Scan, schema_of};

use crate::columns::MILLIS;
use crate::syntax::{self, Column, Definition, Metadata, Origin};

/// The hidden column with the time of a deletion.
pub(crate) const DELETED_AT: &str = "$deleted_at";

/// Supplies the tables that a script does not create.
pub trait Catalog: Send + Sync + 'static {
    /// The table of that name, if there is one. It is asked while a query is planned.
    fn table(&self, name: &str) -> Result<Option<Table>>;
}

impl<F: Fn(&str) -> Result<Option<Table>> + Send + Sync + 'static> Catalog for F {
    fn table(&self, name: &str) -> Result<Option<Table>> {
        self(name)
    }
}

type MakeSource = dyn Fn(ValueOptions) -> Result<HybridSource<Records>> + Send + Sync;
type Tune = dyn Fn(Watermarks<Records>) -> Watermarks<Records> + Send + Sync;

/// A table over any source or chain of [`Records`], for a [`Catalog`].
///
/// ```
/// use hybrid_source_connectors::FileSource;
/// use hybrid_source_sql::{Session, Table};
///
/// let lines = Table::new("text STRING", |value| FileSource::builder("books").value(value).build())?;
/// let mut session = Session::new().catalog(move |name: &str| Ok((name == "lines").then(|| lines.clone())));
/// assert!(session.query("SELECT text FROM lines")?.is_bounded());
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Table {
    pub(crate) definition: Arc<Definition>,
    pub(crate) backing: Backing,
    value: ValueOptions,
    tune: Arc<Tune>,
}

#[derive(Clone)]
pub(crate) enum Backing {
    Options(Arc<Options>),
    Program(Arc<MakeSource>),
}

impl Table {
    /// `columns` is what stands between the brackets of `CREATE TABLE`. `source` is called for each use
    /// in a query, and must give its source these value options, which have the fields that are needed.
    pub fn new<S: Source<Batch = Records>>(
        columns: &str,
        source: impl Fn(ValueOptions) -> Result<S> + Send + Sync + 'static,
    ) -> Result<Self> {
        let make = move |value| Ok(HybridSource::builder(source(value)?).build());
        Ok(Self::of(syntax::definition(columns)?, Backing::Program(Arc::new(make))))
    }

    /// The format and the policy for bad records, to which the fields are added. The default is JSON.
    pub fn value(self, value: ValueOptions) -> Self {
        Self { value, ..self }
    }

    /// Adds to the delay of its `WATERMARK`, such as a limit on drift.
    pub fn watermarks(self, tune: impl Fn(Watermarks<Records>) -> Watermarks<Records> + Send + Sync + 'static) -> Self {
        Self { tune: Arc::new(tune), ..self }
    }

    pub(crate) fn of(definition: Definition, backing: Backing) -> Self {
        Self { definition: Arc::new(definition), backing, value: ValueOptions::new(), tune: Arc::new(|same| same) }
    }

    /// The same table, with the options of a hint in place of its own.
    pub(crate) fn with_options(self, hinted: &[(String, String)]) -> Result<Self> {
        match &self.backing {
            _ if hinted.is_empty() => Ok(self),
            Backing::Options(options) => Ok(Self { backing: Backing::Options(Arc::new(options.with(hinted))), ..self }),
            Backing::Program(_) => {
                Err(Error::config("only a table from CREATE TABLE has options for a hint to change"))
            }
        }
    }

    pub(crate) fn idle_after(self, idle_after: Option<std::time::Duration>) -> Self {
        let Backing::Options(options) = &self.backing else { return self };
        Self { backing: Backing::Options(Arc::new(Options { idle_after, ..Options::clone(options) })), ..self }
    }

    /// In our own names.
    fn reading_options(&self) -> Result<Option<Options>> {
        if let Backing::Options(options) = &self.backing { options.for_use(Use::Reading).map(Some) } else { Ok(None) }
    }

    pub(crate) fn meaning(&self) -> Result<Meaning> {
        let options = self.reading_options()?;
        match (&self.definition.key, options.as_ref()) {
            (_, Some(options)) if options.is_debezium() => Ok(Meaning::Debezium),
            (Some(_), _) => Ok(Meaning::Upserts),
            (None, Some(options)) if options.has_style("upsert-kafka") => {
                Err(Error::config("upsert-kafka needs a PRIMARY KEY"))
            }
            (None, _) => Ok(Meaning::Appends),
        }
    }

    /// Whether it ends whatever its options say, as a folder of files does.
    pub(crate) fn is_fixed(&self) -> Result<bool> {
        match (&self.backing, self.reading_options()?) {
            (Backing::Program(make), _) => {
                Ok(make(self.value.clone())?.boundedness() == hybrid_source::Boundedness::Bounded)
            }
            (_, options) => Ok(options.is_some_and(|options| options.is_fixed())),
        }
    }

    /// Whether it has plain files, whose records need not be in the order of their offsets.
    pub(crate) fn has_files(&self) -> Result<bool> {
        Ok(self.reading_options()?.is_some_and(|options| options.has_type("files")))
    }

    pub(crate) fn skips_bad_rows(&self) -> Result<bool> {
        let skips =
            |options: Options| options.get("value.on_error").is_some_and(|own| !own.eq_ignore_ascii_case("fail"));
        Ok(self.reading_options()?.map_or(self.value.skips_bad_records(), skips))
    }

    /// The columns that are not computed. Where a deletion would have no time of its own, the last is [`DELETED_AT`].
    pub(crate) fn stored_columns(&self) -> Vec<Column> {
        let Definition { columns, watermark, .. } = &*self.definition;
        let is_time = |column: &&Column| watermark.as_ref().is_some_and(|watermark| watermark.column == column.name);
        let needs_time = self.definition.key.is_some()
            && columns.iter().find(is_time).is_some_and(|time| !matches!(time.origin, Origin::Metadata { .. }));
        let hidden = Origin::Metadata { part: Metadata::DeletedAt, kind: MILLIS, is_virtual: true };
        let stored = columns.iter().filter(|column| column.stored_type().is_some()).cloned();
        stored.chain(needs_time.then(|| Column::new(DELETED_AT, hidden))).collect()
    }

    /// What a query's state depends on. The watermark's delay may change between runs.
    pub(crate) fn identity(&self) -> String {
        let watermark = self.definition.watermark.iter().map(|watermark| format!("WATERMARK FOR {}", watermark.column));
        let key = self.definition.key.iter().map(|key| format!("PRIMARY KEY ({})", key.join(", ")));
        self.definition.columns.iter().map(spelled).chain(watermark).chain(key).collect::<Vec<_>>().join(", ")
    }
}

pub(crate) fn spelled(column: &Column) -> String {
    match &column.origin {
        Origin::Field(kind) => format!("{} {}", column.name, ValueOptions::type_name(kind)),
        Origin::Metadata { part, kind, .. } => format!("{} {} {part:?}", column.name, ValueOptions::type_name(kind)),
        Origin::Computed { text, .. } => format!("{} AS {text}", column.name),
    }
}
