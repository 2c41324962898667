//! The sources as a job runs them: with checkpoints on disk, and with another source to follow.

use std::time::Instant;

use anyhow::Result;
use futures::TryStreamExt;
use hybrid_source::{Event, HybridSource, Source};
use hybrid_source_connectors::{ArchiveSource, FileSource, KafkaSource, KafkaStop, Layout, Records, ValueOptions};

use crate::data::TOPIC;
use crate::measure::{Measured, Reader};

#[tokio::main]
pub(crate) async fn read(reader: Reader, input: &str) -> Result<Measured> {
    let kafka = KafkaSource::builder(input).topic(TOPIC).stop(KafkaStop::latest());
    match reader {
        Reader::Files => run(FileSource::builder(input).build()?).await,
        Reader::ColumnsArchive => run(ArchiveSource::builder(input, Layout::columns()).build()?).await,
        Reader::ConfluentArchive => run(ArchiveSource::builder(input, Layout::confluent()).build()?).await,
        Reader::KafkaJson => run(kafka.value(ValueOptions::json()).build()?).await,
        _ => run(kafka.build()?).await,
    }
}

async fn run(source: impl Source<Batch = Records>) -> Result<Measured> {
    let (state, nothing, started) = (tempfile::tempdir()?, tempfile::tempdir()?, Instant::now());
    // A source that is followed keeps all that a handoff needs.
    let chain = HybridSource::builder(source)
        .followed_by(FileSource::builder(nothing.path().to_string_lossy()).build()?)
        .build();
    let mut stream = chain.stream().checkpoints(state.path()).start().await?;
    let mut measured = Measured { start_seconds: started.elapsed().as_secs_f64(), ..Measured::default() };
    while let Some(event) = stream.try_next().await? {
        match event {
            Event::Batch(batch) => measured.records += std::hint::black_box(batch).len() as i64,
            Event::CheckpointDue => {
                stream.checkpoint().await?;
                for file in std::fs::read_dir(state.path())? {
                    measured.checkpoint_bytes = measured.checkpoint_bytes.max(file?.metadata()?.len());
                }
            }
            _ => {}
        }
    }
    Ok(measured)
}
