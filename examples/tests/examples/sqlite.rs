use std::ops::Range;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use hybrid_source::{Boundedness, Checkpoint, ErrorKind, Event, Source};
use hybrid_source_connectors::{
    KafkaSource, KafkaStop, Message, RecordSchema, Records, RecordsBuilder, ValueOptions, handoff,
};
use hybrid_source_examples::sqlite::{SqliteSink, SqliteSource};
use hybrid_source_testkit::conformance::Fixture;
use hybrid_source_testkit::conformance::handoff::HandoffFixture;
use hybrid_source_testkit::kafka::{Broker, Record};
use hybrid_source_testkit::sinks::SinkFixture;
use hybrid_source_testkit::{Checker, conformance, history_conformance, sink_conformance};
use rusqlite::Connection;
use tempfile::TempDir;

/// A name that breaks a query unless it is quoted.
const TABLE: &str = "old \"orders\"; --";

struct Database {
    connection: Connection,
    path: PathBuf,
    _folder: TempDir,
}

fn order(id: i64) -> String {
    format!(r#"{{"id":{id}}}"#)
}

impl Fixture for Database {
    type Source = SqliteSource;

    fn create(_splits: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.db");
        let connection = Connection::open(&path).unwrap();
        let columns = "partition INTEGER, offset INTEGER, value BLOB, PRIMARY KEY (partition, offset)";
        connection.execute_batch(&format!("PRAGMA synchronous = OFF; CREATE TABLE [{TABLE}] ({columns})")).unwrap();
        Self { connection, path, _folder: folder }
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        let transaction = self.connection.transaction().unwrap();
        for id in ids {
            transaction
                .execute(&format!("INSERT INTO [{TABLE}] VALUES (?, ?, ?)"), (split as i32, id, order(id)))
                .unwrap();
        }
        transaction.commit().unwrap();
    }

    fn source(&self, _: Boundedness) -> SqliteSource {
        SqliteSource::new(&self.path, TABLE, "orders").batch_size(Self::BATCH_SIZE as u32)
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        (0..batch.len()).map(|row| (batch.partitions().value(row) as usize, batch.offsets().value(row))).collect()
    }
}

impl HandoffFixture for Database {
    fn topic(&self) -> String {
        "orders".into()
    }

    fn value(_: usize, id: i64) -> Vec<u8> {
        order(id).into()
    }
}

struct Output(TempDir);

pub(crate) fn rows_of(path: &Path) -> Vec<(Option<i64>, String)> {
    let connection = Connection::open(path).unwrap();
    let Ok(mut query) = connection.prepare("SELECT offset, CAST(value AS TEXT) FROM records ORDER BY rowid") else {
        return Vec::new();
    };
    query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

impl SinkFixture for Output {
    type Sink = SqliteSink;

    fn create() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn sink(&self) -> SqliteSink {
        SqliteSink::new(self.0.path().join("out.db"))
    }

    fn batch(ids: Range<i64>) -> Records {
        let mut builder = RecordsBuilder::new(&RecordSchema::default()).unwrap();
        for id in ids {
            let (value, mut message) = (id.to_string(), Message::default());
            message.value = Some(value.as_bytes());
            builder.push(&message);
        }
        builder.finish().unwrap()
    }

    fn committed(&self) -> Vec<i64> {
        rows_of(&self.0.path().join("out.db")).iter().map(|(_, value)| value.parse().unwrap()).collect()
    }
}

conformance!(sqlite_source, Database);
history_conformance!(sqlite_history, Database);
sink_conformance!(sqlite_sink, Output);

#[tokio::test]
async fn the_table_hands_over_to_kafka_through_a_crash_after_every_batch() {
    let (topic, mut database, mut checker) =
        (Broker::embedded().topic_named("orders", 3), Database::create(3), Checker::new());
    for (partition, in_table) in [(0, 6), (1, 10), (2, 0)] {
        database.append(partition, 0..in_table);
        checker.expect(partition, topic.produce((0..10).map(|id| Record::new(partition as i32, order(id)))));
    }

    let (mut checkpoint, mut from_kafka) = (Checkpoint::default(), 0);
    loop {
        let live = KafkaSource::builder(topic.broker().address()).topic("orders").stop(KafkaStop::latest());
        let chain =
            handoff::join(database.source(Boundedness::Bounded), live.value(ValueOptions::json()).build().unwrap());
        let mut stream = chain.stream().parallelism(2).restore(checkpoint).start().await.unwrap();
        match stream.try_next().await.unwrap() {
            Some(Event::Batch(batch)) => {
                assert!(batch.values().data_type().is_nested(), "both sources decode the values");
                from_kafka += batch.timestamps().iter().flatten().count();
                database
                    .records(&batch)
                    .into_iter()
                    .for_each(|(partition, offset)| checker.observe(partition, [offset]));
            }
            Some(_) => {}
            None => break,
        }
        checkpoint = stream.snapshot().unwrap();
    }
    checker.assert_exactly_once();
    assert_eq!(from_kafka, 4 + 10);
}

#[tokio::test]
async fn a_missing_table_is_named() {
    let database = Database::create(0);
    let error = SqliteSource::new(&database.path, "typo", "orders").stream().start().await.err().unwrap();
    assert!(error.kind() == ErrorKind::Failed && error.message().contains("no such table: typo"), "{error}");
}
