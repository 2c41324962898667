//! Partitions in memory. It waits after each batch, so a query flushes at the same points in every run.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hybrid_source::*;
use hybrid_source_connectors::{Message, RecordSchema, Records, RecordsBuilder, ValueOptions};
use hybrid_source_sql::{Session, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Log {
    /// Each partition's batches. A string is JSON as it stands. A null is a tombstone, and so is `{"gone": 1}` for the row whose `id` is 1.
    partitions: Arc<Mutex<Vec<Vec<Vec<Value>>>>>,
    is_bounded: bool,
    value: ValueOptions,
}

impl Log {
    pub(crate) fn of(partitions: Vec<Vec<Vec<Value>>>) -> Self {
        Self { partitions: Arc::new(Mutex::new(partitions)), is_bounded: true, value: ValueOptions::new() }
    }

    /// A batch for each row.
    pub(crate) fn rows(rows: Value) -> Self {
        Self::of(vec![rows.as_array().unwrap().iter().map(|row| vec![row.clone()]).collect()])
    }

    pub(crate) fn endless(self) -> Self {
        Self { is_bounded: false, ..self }
    }

    pub(crate) fn append(&self, row: Value) {
        self.partitions.lock().unwrap()[0].push(vec![row]);
    }

    /// A session in which this is the table `t`.
    pub(crate) fn session(&self, columns: &str) -> Session {
        self.beside(Session::new(), "t", columns)
    }

    pub(crate) fn beside(&self, session: Session, own: &'static str, columns: &str) -> Session {
        let log = self.clone();
        let table = Table::new(columns, move |value| Ok(Self { value, ..log.clone() })).unwrap();
        session.catalog(move |name: &str| Ok((name == own).then(|| table.clone())))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cursor {
    partition: usize,
    batch: usize,
}

impl Versioned for Cursor {
    const KIND: &'static str = "cursor";
}

impl Split for Cursor {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }
}

impl Source for Log {
    type Batch = Records;
    type Split = Cursor;
    type Start = ();
    type Enumerator = Dealer;
    type Reader = Reader;

    fn identity(&self) -> String {
        "log".into()
    }

    fn boundedness(&self) -> Boundedness {
        if self.is_bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        schema.declare(&self.value)
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<Records>) -> Result<Dealer> {
        Ok(Dealer((0..self.partitions.lock().unwrap().len()).map(|partition| Cursor { partition, batch: 0 }).collect()))
    }

    async fn restore_enumerator(&self, state: Dealer, _: &SourceContext<Records>) -> Result<Dealer> {
        Ok(state)
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Reader> {
        let builder = RecordsBuilder::new(context.schema())?;
        Ok(Reader { log: self.clone(), builder, cursors: Vec::new(), has_all: false, rests: 0, wait: None })
    }
}

/// Gives every partition to the first reader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Dealer(Vec<Cursor>);

impl Versioned for Dealer {
    const KIND: &'static str = "dealer";
}

impl SplitEnumerator for Dealer {
    type Split = Cursor;
    type State = Self;

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        context.assign(reader, std::mem::take(&mut self.0));
        context.signal_no_more_splits(reader);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<Cursor>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.0.extend(splits);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.0.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<Self> {
        Ok(self.clone())
    }
}

pub(crate) struct Reader {
    log: Log,
    builder: RecordsBuilder,
    cursors: Vec<Cursor>,
    has_all: bool,
    /// The driver polls again at once while anything else moves.
    rests: u8,
    wait: Option<BoxFuture<'static, ()>>,
}

impl SourceReader for Reader {
    type Split = Cursor;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<Cursor>, _: &mut ReaderContext) -> Result<()> {
        self.cursors.extend(splits);
        Ok(())
    }

    fn notify_no_more_splits(&mut self, _: &mut ReaderContext) -> Result<()> {
        self.has_all = true;
        Ok(())
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        context: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<Cursor, Records>>> {
        if self.cursors.is_empty() {
            return if self.has_all { Poll::Ready(Ok(ReaderOutput::End)) } else { Poll::Pending };
        }
        if self.rests > 0 {
            self.rests -= 1;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.cursors.rotate_left(1);
        let (cursor, partitions) = (&mut self.cursors[0], self.log.partitions.lock().unwrap());
        let Some(rows) = partitions[cursor.partition].get(cursor.batch) else {
            if self.log.is_bounded {
                return Poll::Ready(Ok(ReaderOutput::SplitFinished(self.cursors.remove(0))));
            }
            let _ = self.wait.insert(context.executor().sleep(Duration::from_millis(5))).poll_unpin(cx);
            return Poll::Pending;
        };
        let first = partitions[cursor.partition][..cursor.batch].iter().map(Vec::len).sum::<usize>();
        for (row, offset) in rows.iter().zip(first as i64..) {
            let (mut message, text) = (Message::default(), row.as_str().map_or(row.to_string(), str::to_owned));
            (message.topic, message.partition, message.offset) =
                (Some("log"), Some(cursor.partition as i32), Some(offset));
            (message.timestamp, message.key, message.headers) =
                (Some(offset * 1000), Some(&b"k"[..]), &[("h", Some(b"v" as &[u8]))][..]);
            message.value = (!row.is_null()).then_some(text.as_bytes());
            let key = row.get("id").or(row.get("gone")).map(|id| format!(r#"{{"id":{id}}}"#));
            message.key = key.as_ref().map(String::as_bytes).or(message.key);
            if row.get("gone").is_some() {
                (message.value, message.timestamp) = (None, row["ts"].as_i64());
            }
            self.builder.push(&message);
        }
        let records = self.builder.finish()?;
        (cursor.batch, self.rests) = (cursor.batch + 1, 3);
        Poll::Ready(Ok(ReaderOutput::Batch(cursor.id(), records)))
    }

    fn snapshot(&self) -> Result<Vec<Cursor>> {
        Ok(self.cursors.clone())
    }
}
