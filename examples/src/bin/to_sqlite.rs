//! Counts each user's orders in SQLite, exactly once: the checkpoint is in the same transaction as the counts.
//!
//! Usage: to_sqlite FILES BROKERS TOPIC DATABASE

use std::time::Duration;

use futures::TryStreamExt;
use hybrid_source::{Checkpoint, Event, Source};
use hybrid_source_connectors::{FileSource, KafkaSource};
use rusqlite::Connection;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders_by_user (user TEXT PRIMARY KEY, orders INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS job (id INTEGER PRIMARY KEY, run INTEGER NOT NULL, checkpoint BLOB);";
const CLAIM: &str =
    "INSERT INTO job VALUES (1, 1, NULL) ON CONFLICT DO UPDATE SET run = run + 1 RETURNING run, checkpoint";
const COUNT: &str = "INSERT INTO orders_by_user VALUES (?1, 1) ON CONFLICT DO UPDATE SET orders = orders + 1";
const SAVE: &str = "UPDATE job SET checkpoint = ?2 WHERE run = ?1";

#[derive(serde::Deserialize)]
struct Order {
    user: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [files, brokers, topic, database] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: to_sqlite FILES BROKERS TOPIC DATABASE".into());
    };
    let mut database = Connection::open(database)?;
    database.execute_batch(TABLES)?;
    // A new run number fences any run that is still alive.
    let (run, saved): (i64, Option<Vec<u8>>) = database.query_row(CLAIM, [], |row| row.try_into())?;
    let checkpoint = saved.map(|bytes| Checkpoint::from_bytes(&bytes)).transpose()?.unwrap_or_default();

    let history = FileSource::builder(files).build()?;
    let live = KafkaSource::builder(brokers).topic(topic).build()?;
    let settings = history.then_kafka(live).stream().checkpoint_interval(Duration::from_millis(200));
    let mut stream = settings.restore(checkpoint).start().await?;

    let mut orders = Vec::new();
    while let Some(event) = stream.try_next().await? {
        match event {
            Event::Batch(batch) => orders.extend(batch.records::<Order>()?.into_iter().filter_map(|order| order.value)),
            Event::CheckpointDue => {
                let transaction = database.transaction()?;
                if transaction.execute(SAVE, (run, stream.snapshot()?.to_bytes()))? == 0 {
                    return Err("another run has taken over".into());
                }
                for order in orders.drain(..) {
                    transaction.prepare_cached(COUNT)?.execute([order.user])?;
                }
                transaction.commit()?;
            }
            _ => {}
        }
    }
    Ok(())
}
