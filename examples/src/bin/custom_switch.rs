//! A switch function of your own. These files have no offsets, but an export job has named each
//! `PARTITION-NEXT_OFFSET.jsonl`, for the offset at which it stopped.
//!
//! Usage: custom_switch FILES BROKERS TOPIC

use std::collections::BTreeMap;

use futures::TryStreamExt;
use hybrid_source::{Error, Event, HybridSource, Result, Source};
use hybrid_source_connectors::{FileSource, FileSplit, KafkaSource, KafkaStart, KafkaStop, TopicPartition};

fn start_after(splits: &[FileSplit], topic: &str) -> Result<KafkaStart> {
    let mut starts = BTreeMap::new();
    for split in splits {
        let numbers = split.path().trim_end_matches(".jsonl").split_once('-');
        let Some((Ok(partition), Ok(next))) = numbers.map(|(partition, next)| (partition.parse(), next.parse::<i64>()))
        else {
            return Err(Error::handoff(format!("the name of {} does not say where it ends", split.path())));
        };
        let start: &mut i64 = starts.entry(TopicPartition::new(topic, partition)).or_default();
        *start = next.max(*start);
    }
    Ok(KafkaStart::offsets(starts))
}

#[tokio::main]
async fn main() -> Result<()> {
    let [files, brokers, topic] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(Error::config("usage: custom_switch FILES BROKERS TOPIC"));
    };
    let history = FileSource::builder(files).build()?;
    let live = KafkaSource::builder(brokers).topic(topic).stop(KafkaStop::latest()).build()?;

    let topic = topic.clone();
    let source = HybridSource::builder(history)
        .then(live, move |switch| std::future::ready(start_after(switch.previous_splits(), &topic)))
        .build();

    let mut stream = source.stream().start().await?;
    while let Some(event) = stream.try_next().await? {
        if let Event::Batch(batch) = event {
            for value in batch.byte_records()?.into_iter().filter_map(|record| record.value) {
                println!("{}", String::from_utf8_lossy(&value));
            }
        }
    }
    Ok(())
}
