//! The sources as a job runs them: with checkpoints on disk, and with another source to follow.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::TryStreamExt;
use hybrid_source::{Event, HybridSource, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_connectors::{ArchiveSource, FileSource, KafkaSource, KafkaStop, Layout, Records, ValueOptions};

use crate::data::TOPIC;
use crate::measure::{Measured, Reader};

const DELAY: Duration = Duration::from_secs(5);
const DRIFT: Duration = Duration::from_secs(30);

#[tokio::main]
pub(crate) async fn read(reader: Reader, input: &str) -> Result<Measured> {
    let kafka = KafkaSource::builder(input).topic(TOPIC).stop(KafkaStop::latest());
    let (archive, watermarks) = (ArchiveSource::builder(input, Layout::columns()), Watermarks::bounded_delay(DELAY));
    match reader {
        Reader::Files => run(FileSource::builder(input).build()?, None).await,
        Reader::ColumnsArchive => run(archive.build()?, None).await,
        Reader::ArchiveWithWatermarks => run(archive.build()?, Some(watermarks)).await,
        Reader::AlignedArchive => run(archive.build()?, Some(watermarks.max_drift(DRIFT))).await,
        Reader::ConfluentArchive => run(ArchiveSource::builder(input, Layout::confluent()).build()?, None).await,
        Reader::KafkaJson => run(kafka.value(ValueOptions::json()).build()?, None).await,
        Reader::AlignedKafka => run(kafka.build()?, Some(watermarks.max_drift(DRIFT))).await,
        _ => run(kafka.build()?, None).await,
    }
}

async fn run(source: impl Source<Batch = Records>, watermarks: Option<Watermarks<Records>>) -> Result<Measured> {
    let (state, nothing, started) = (tempfile::tempdir()?, tempfile::tempdir()?, Instant::now());
    // A source that is followed keeps all that a handoff needs.
    let chain = HybridSource::builder(source)
        .followed_by(FileSource::builder(nothing.path().to_string_lossy()).build()?)
        .build();
    let builder = watermarks.into_iter().fold(chain.stream(), SourceStreamBuilder::watermarks);
    let mut stream = builder.checkpoints(state.path()).start().await?;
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
    anyhow::ensure!(stream.late_records() == 0, "{} records were late", stream.late_records());
    Ok(measured)
}
