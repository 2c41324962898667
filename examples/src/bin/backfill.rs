//! Prints each order once: from the files, then from Kafka. Usage: backfill FILES BROKERS TOPIC STATE

use futures::TryStreamExt;
use hybrid_source::{Error, Event, Result, Source};
use hybrid_source_connectors::{FileSource, KafkaSource};

#[derive(serde::Deserialize)]
struct Order {
    id: i64,
    user: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let [files, brokers, topic, state] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(Error::config("usage: backfill FILES BROKERS TOPIC STATE"));
    };
    let history = FileSource::builder(files).build()?;
    let live = KafkaSource::builder(brokers).topic(topic).build()?;

    let mut stream = history.then_kafka(live).stream().checkpoints(state).start().await?;
    while let Some(event) = stream.try_next().await? {
        match event {
            Event::Batch(batch) => {
                for order in batch.records::<Order>()?.into_iter().filter_map(|record| record.value) {
                    println!("order {} from {}", order.id, order.user);
                }
            }
            Event::CheckpointDue => _ = stream.checkpoint().await?,
            _ => {}
        }
    }
    Ok(())
}
