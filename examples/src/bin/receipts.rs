//! Acks: writes a receipt for each order, many at once and in any order. After a crash some are written
//! again, which does no harm. An order that keeps failing is printed and passed over.
//!
//! Usage: receipts FILES BROKERS TOPIC FOLDER

use std::path::Path;

use futures::TryStreamExt;
use hybrid_source::{Delivery, Error, Result, Source};
use hybrid_source_connectors::{FileSource, KafkaSource, KafkaStop, Records, ValueOptions};
use tokio::io::AsyncWriteExt;

#[derive(serde::Deserialize)]
struct Order {
    id: i64,
    user: String,
}

fn records_of(delivery: &Delivery<Records>) -> Records {
    delivery.batch().slice(delivery.rows().start, delivery.rows().len())
}

async fn write_receipts(records: Records, folder: &Path) -> Result<()> {
    for order in records.records::<Order>()?.into_iter().filter_map(|record| record.value) {
        let write = async {
            let mut file = tokio::fs::File::create(folder.join(format!("{}.txt", order.id))).await?;
            file.write_all(format!("Thank you, {}.\n", order.user).as_bytes()).await?;
            file.flush().await?;
            file.sync_all().await
        };
        write.await.map_err(Error::failed)?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let [files, brokers, topic, folder] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(Error::config("usage: receipts FILES BROKERS TOPIC FOLDER"));
    };
    let history = FileSource::builder(files).value(ValueOptions::bytes()).build()?;
    let live = KafkaSource::builder(brokers).topic(topic).stop(KafkaStop::latest()).build()?;

    let stream = history.then_kafka(live).stream().checkpoints(Path::new(folder).join(".state")).start().await?;
    let mut deliveries = stream.with_acks().max_pending(64).retries(2).on_give_up(|delivery| {
        println!("no receipt: {}", delivery.last_failure().unwrap_or_default());
        delivery.ack();
    });
    while let Some(delivery) = deliveries.try_next().await? {
        for record in delivery.into_records() {
            let folder = folder.clone();
            tokio::spawn(async move {
                match write_receipts(records_of(&record), Path::new(&folder)).await {
                    Ok(()) => record.ack(),
                    Err(error) => record.fail(error),
                }
            });
        }
    }
    Ok(())
}
