//! A history in a SQLite table, and a sink that writes one:
//!
//! ```sql
//! CREATE TABLE orders (partition INTEGER, offset INTEGER, value BLOB, PRIMARY KEY (partition, offset));
//! ```

mod sink;

use std::collections::VecDeque;
use std::path::PathBuf;

use hybrid_source::{
    BlockingSplitReader, Boundedness, Encoded, Error, FetchContext, QueueEnumerator, QueueState, Result, Source,
    SourceContext, SourceReaderBase, SourceSwitchContext, Split, SplitId, StateError, Versioned,
};
use hybrid_source_connectors::handoff::{History, HistoryEnd, Tally};
use hybrid_source_connectors::{Cut, Message, Records, RecordsBuilder, TopicPartition};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use serde::{Deserialize, Serialize};
pub use sink::{SINK_KEYS, SqliteSink, sink_from_job};

/// Reads the rows that a table has when the job first starts. Each partition is a split.
#[derive(Debug, Clone)]
pub struct SqliteSource {
    path: PathBuf,
    table: String,
    topic: String,
    batch_size: u32,
}

/// The rows of one partition that are still to be read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SqliteSplit {
    partition: i32,
    next: i64,
    /// Fixed at the first start, so that rows added later are left to the next source.
    end: i64,
    /// What it has given, for the judge. Version 1 kept no such thing.
    given: Option<Tally>,
}

impl Versioned for SqliteSplit {
    const KIND: &'static str = "sqlite-split";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let SplitV1 { partition, next, end } = stored.decode()?;
        Ok(Self { partition, next, end, given: None })
    }
}

#[derive(Serialize, Deserialize)]
struct SplitV1 {
    partition: i32,
    next: i64,
    end: i64,
}

impl Versioned for SplitV1 {
    const KIND: &'static str = SqliteSplit::KIND;
}

impl Split for SqliteSplit {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }
}

impl SqliteSource {
    /// The history of `topic`, in `table` of the database at `path`.
    pub fn new(path: impl Into<PathBuf>, table: impl Into<String>, topic: impl Into<String>) -> Self {
        Self { path: path.into(), table: table.into(), topic: topic.into(), batch_size: 1024 }
    }

    /// The most rows in a batch.
    pub fn batch_size(self, rows: u32) -> Self {
        Self { batch_size: rows.max(1), ..self }
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn select(&self, columns: &str, rest: &str) -> String {
        format!("SELECT {columns} FROM \"{}\" {rest}", self.table.replace('"', "\"\""))
    }

    fn list(&self) -> rusqlite::Result<Vec<SqliteSplit>> {
        let query = self.select("partition, min(offset), max(offset) + 1", "GROUP BY partition");
        let split = |row: &Row| {
            Ok(SqliteSplit {
                partition: row.get(0)?,
                next: row.get(1)?,
                end: row.get(2)?,
                given: Some(Tally::default()),
            })
        };
        self.open()?.prepare(&query)?.query_map([], split)?.collect()
    }

    /// The driver retries what is unavailable, and stops at anything else.
    fn explain(&self, error: rusqlite::Error) -> Error {
        let message = format!("cannot read {}: {error}", self.identity());
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::unavailable(message),
            _ => Error::failed(message).with_help("the table needs the columns partition, offset and value"),
        }
    }
}

impl Source for SqliteSource {
    type Batch = Records;
    type Split = SqliteSplit;
    type Start = ();
    type Enumerator = QueueEnumerator<SqliteSplit>;
    type Reader = SourceReaderBase<SqliteSplit, Records>;

    fn identity(&self) -> String {
        format!("table {} of {}", self.table, self.path.display())
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, _: Option<()>, context: &SourceContext<Records>) -> Result<Self::Enumerator> {
        let source = self.clone();
        let splits = context.executor().spawn_blocking(move || source.list().map_err(|error| source.explain(error)));
        Ok(QueueEnumerator::new(splits.await?))
    }

    async fn restore_enumerator(&self, state: QueueState, _: &SourceContext<Records>) -> Result<Self::Enumerator> {
        QueueEnumerator::restore(state)
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Self::Reader> {
        let builder = RecordsBuilder::new(context.schema())?;
        let reader = SqliteReader { source: self.clone(), builder, connection: None, splits: VecDeque::new() };
        Ok(SourceReaderBase::blocking(reader))
    }
}

impl History for SqliteSource {
    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd> {
        let splits = switch.previous_splits();
        let mut handover =
            Tally::handover(splits.iter().filter_map(|split| Some((self.identity(), split.given.as_ref()?))))?;
        for split in splits.iter().filter(|split| split.given.is_none()) {
            handover.cuts.push(Cut::new(TopicPartition::new(self.topic.as_str(), split.partition), split.next));
        }
        Ok(HistoryEnd::Offsets(Box::new(handover)))
    }
}

struct SqliteReader {
    source: SqliteSource,
    builder: RecordsBuilder,
    /// Opened by the first fetch, as making a reader must not do I/O.
    connection: Option<Connection>,
    splits: VecDeque<SqliteSplit>,
}

impl SqliteReader {
    /// Pushes the split's next rows to the builder, and returns the offset of the last.
    fn read(&mut self, split: &SqliteSplit) -> rusqlite::Result<Option<i64>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            unopened => unopened.insert(self.source.open()?),
        };
        let filter = "WHERE partition = ? AND offset >= ? AND offset < ? ORDER BY offset LIMIT ?";
        let mut query = connection.prepare_cached(&self.source.select("offset, CAST(value AS BLOB)", filter))?;
        let mut rows = query.query((split.partition, split.next, split.end, self.source.batch_size))?;
        let mut last = None;
        while let Some(row) = rows.next()? {
            last = Some(row.get(0)?);
            let mut message = Message::default();
            message.topic = Some(&self.source.topic);
            message.partition = Some(split.partition);
            message.offset = last;
            message.value = row.get_ref(1)?.as_blob_or_null()?;
            self.builder.push(&message);
        }
        Ok(last)
    }
}

impl BlockingSplitReader for SqliteReader {
    type Split = SqliteSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<SqliteSplit>) -> Result<()> {
        self.splits.extend(splits);
        Ok(())
    }

    fn fetch(&mut self, context: &FetchContext<SqliteSplit, Records>) -> Result<()> {
        let Some(mut split) = self.splits.pop_front() else { return Ok(()) };
        match self.read(&split).map_err(|error| self.source.explain(error))? {
            Some(last) => {
                let records = self.builder.finish()?;
                split.next = last + 1;
                if let Some(given) = &mut split.given {
                    given.add(&records);
                }
                context.emit(split.clone(), records);
                self.splits.push_front(split);
            }
            // Not at `end`: if the last rows were deleted meanwhile, the next source must give them.
            None => context.finish(split),
        }
        Ok(())
    }
}
