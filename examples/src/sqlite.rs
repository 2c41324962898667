//! A connector for a SQLite table that holds a topic's history:
//!
//! ```sql
//! CREATE TABLE orders (partition INTEGER, offset INTEGER, value BLOB, PRIMARY KEY (partition, offset));
//! ```

use std::collections::VecDeque;
use std::path::PathBuf;

use hybrid_source::{
    BlockingSplitReader, Boundedness, Error, FetchContext, HybridSource, QueueEnumerator, QueueState, Result, Source,
    SourceContext, SourceReaderBase, Split, SplitId, Versioned,
};
use hybrid_source_connectors::{KafkaSource, KafkaStart, Message, Records, RecordsBuilder, TopicPartition};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use serde::{Deserialize, Serialize};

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
}

impl Versioned for SqliteSplit {
    const KIND: &'static str = "sqlite-split";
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

    /// Reads the table, and then each partition of `live` from the offset after its last row.
    pub fn then_kafka(self, live: KafkaSource) -> HybridSource<Records> {
        let topic = self.topic.clone();
        let start = move |split: &SqliteSplit| (TopicPartition::new(topic.as_str(), split.partition), split.next);
        HybridSource::builder(self)
            .then(live, move |switch| {
                std::future::ready(Ok(KafkaStart::offsets(switch.previous_splits().iter().map(&start))))
            })
            .build()
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn select(&self, columns: &str, rest: &str) -> String {
        format!("SELECT {columns} FROM \"{}\" {rest}", self.table.replace('"', "\"\""))
    }

    fn list(&self) -> rusqlite::Result<Vec<SqliteSplit>> {
        let query = self.select("partition, min(offset), max(offset) + 1", "GROUP BY partition");
        let split = |row: &Row| Ok(SqliteSplit { partition: row.get(0)?, next: row.get(1)?, end: row.get(2)? });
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
                split.next = last + 1;
                context.emit(split.clone(), self.builder.finish()?);
                self.splits.push_front(split);
            }
            // Not at `end`: if the last rows were deleted meanwhile, the next source must give them.
            None => context.finish(split),
        }
        Ok(())
    }
}
