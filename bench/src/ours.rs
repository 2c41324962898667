//! Our sources and sinks as a job runs them, with a checkpoint on disk every second.

use std::fs::DirEntry;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use hybrid_source::{Event, HybridSource, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_connectors::object_store::throttle::{ThrottleConfig, ThrottledStore};
use hybrid_source_connectors::object_store::{ObjectStore, aws::AmazonS3Builder};
use hybrid_source_connectors::{
    ArchiveSource, FileSink, FileSource, KafkaSink, KafkaSource, KafkaStop, Layout, Records, TimeFolders,
    TopicPartition, ValueOptions,
};

use crate::checksum;
use crate::task::{Tally, Task, Work};

const DELAY: Duration = Duration::from_secs(5);

pub(crate) async fn run(task: &Task, tally: &Arc<Tally>) -> Result<()> {
    let state = tempfile::tempdir()?;
    let chain = match task.work {
        Work::JsonArchive | Work::ParquetArchive | Work::ToParquet | Work::ToParquetByHour | Work::ToKafka => {
            followed(archive(task)?, state.path())?
        }
        Work::ParquetFiles => followed(FileSource::builder(&task.url).build()?, state.path())?,
        Work::ParquetFields => followed(FileSource::builder(&task.url).value(value(task)).build()?, state.path())?,
        Work::Kafka | Work::KafkaJson => HybridSource::builder(kafka(task)?).build(),
        Work::Hybrid => archive(task)?.then_kafka(kafka(task)?),
        Work::Restart => return restart(task, state.path(), tally).await,
        other => bail!("{other:?} is run elsewhere"),
    };
    let mut builder = with_checkpoints(chain, state.path());
    if task.has_watermarks {
        builder = builder
            .watermarks(task.max_drift.into_iter().fold(Watermarks::bounded_delay(DELAY), Watermarks::max_drift));
    }
    let counted = tally.clone();
    let count = move |batch: Records| {
        counted.add(batch.len(), checksum::of_batch(batch.as_arrow()));
        Ok(batch)
    };
    match task.work {
        Work::ToParquet => {
            builder.sink(FileSink::builder(task.output.to_string_lossy()).build()?).transform(count).run().await?
        }
        Work::ToParquetByHour => {
            let sink = FileSink::builder(task.output.to_string_lossy()).partition_by(TimeFolders::Hour);
            builder.sink(sink.build()?).transform(count).run().await?
        }
        Work::ToKafka => {
            builder.sink(KafkaSink::builder(&task.brokers, &task.topic).build()?).transform(count).run().await?
        }
        _ => read(builder, state.path(), task, tally).await?,
    }
    Ok(())
}

/// Nothing but the checkpoint's folder passes from the first run to the second.
async fn restart(task: &Task, state: &Path, tally: &Tally) -> Result<()> {
    let count = |batch: Records| tally.add(batch.len(), checksum::of_batch(batch.as_arrow()));
    for is_restart in [false, true] {
        let started = Instant::now();
        let mut stream = with_checkpoints(followed(archive(task)?, state)?, state).start().await?;
        while let Some(event) = stream.try_next().await? {
            let Event::Batch(batch) = event else { continue };
            count(batch);
            if !is_restart {
                stream.checkpoint().await?;
                break;
            }
            tally.note(|report| _ = report.noted_seconds.get_or_insert(started.elapsed().as_secs_f64()));
        }
    }
    Ok(())
}

/// Copies a Parquet archive with our own sink, which ends a file after each batch.
pub(crate) fn copy_in_small_files(task: &Task, output: &Path) -> Result<()> {
    let state = tempfile::tempdir()?;
    let sink = FileSink::builder(output.to_string_lossy()).roll(1).build()?;
    let source = archive(&Task { work: Work::Restart, ..task.clone() })?;
    let job = with_checkpoints(source, state.path()).sink(sink);
    Ok(tokio::runtime::Runtime::new()?.block_on(job.run())?)
}

pub(crate) fn with_checkpoints<S: Source>(source: S, state: &Path) -> SourceStreamBuilder<S> {
    source.stream().checkpoints(state).checkpoint_interval(Duration::from_secs(1))
}

/// A source that is followed keeps all that a handoff needs.
fn followed(source: impl Source<Batch = Records>, folder: &Path) -> Result<HybridSource<Records>> {
    let nothing = FileSource::builder(folder.join("*.none").to_string_lossy()).build()?;
    Ok(HybridSource::builder(source).followed_by(nothing).build())
}

fn value(task: &Task) -> ValueOptions {
    let fields = [("id", "int64"), ("at", "int64"), ("quantity", "int64"), ("price", "float64"), ("gift", "bool")];
    let fields = fields.into_iter().chain(crate::orders::TEXT_FIELDS.map(|name| (name, "string")));
    let extras = [("address", "struct<city: string, zip: int64>"), ("note", "string"), ("coupon", "int64")];
    let fields = fields.chain(extras.into_iter().filter(|_| task.is_varied));
    if !task.decodes() {
        ValueOptions::bytes()
    } else if task.infers_fields {
        ValueOptions::json()
    } else {
        fields.fold(ValueOptions::json(), |value, (name, kind)| value.field(name, kind))
    }
}

fn archive(task: &Task) -> Result<ArchiveSource> {
    let layout = if task.decodes() { Layout::confluent() } else { Layout::columns() };
    let builder = match task.url.strip_prefix("s3://").and_then(|path| path.split_once('/')) {
        Some((bucket, prefix)) => ArchiveSource::builder(prefix, layout).store(slow_bucket(bucket, task)?),
        None => ArchiveSource::builder(&task.url, layout),
    };
    Ok(builder.value(value(task)).build()?)
}

fn slow_bucket(name: &str, task: &Task) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = AmazonS3Builder::new().with_bucket_name(name).with_allow_http(true);
    for (key, value) in &task.store_options {
        builder = builder.with_config(key.parse()?, value);
    }
    let delays = ThrottleConfig {
        wait_get_per_call: task.request_delay,
        wait_list_per_call: task.request_delay,
        ..Default::default()
    };
    Ok(Arc::new(ThrottledStore::new(builder.build()?, delays)))
}

fn kafka(task: &Task) -> Result<KafkaSource> {
    let stop = |partition| (TopicPartition::new(&*task.topic, partition as i32), task.records / task.partitions);
    // A sink's output has transaction markers among its offsets.
    let stop = if task.topic == crate::orders::TOPIC {
        KafkaStop::offsets((0..task.partitions).map(stop))
    } else {
        KafkaStop::latest()
    };
    let builder = KafkaSource::builder(&task.brokers).topic(&task.topic).stop(stop).value(value(task));
    Ok(task.kafka_options.iter().fold(builder, |builder, (key, value)| builder.option(key, value)).build()?)
}

async fn read(
    builder: SourceStreamBuilder<HybridSource<Records>>,
    state: &Path,
    task: &Task,
    tally: &Tally,
) -> Result<()> {
    let (mut stream, mut last_batch, mut is_switching) = (builder.start().await?, Instant::now(), false);
    while let Some(event) = stream.try_next().await? {
        match event {
            Event::Batch(batch) => {
                if std::mem::take(&mut is_switching) {
                    tally.note(|report| report.noted_seconds = Some(last_batch.elapsed().as_secs_f64()));
                }
                tally.add(batch.len(), if task.only_counts { 0 } else { checksum::of_batch(batch.as_arrow()) });
                last_batch = Instant::now();
            }
            Event::Switched(_) => is_switching = true,
            Event::CheckpointDue => {
                stream.checkpoint().await?;
                let is_checkpoint = |file: &DirEntry| file.path().extension().is_none_or(|ending| ending != "cache");
                let checkpoints = std::fs::read_dir(state)?.flatten().filter(is_checkpoint);
                let sizes = checkpoints.filter_map(|file| Some(file.metadata().ok()?.len()));
                tally.note(|report| report.checkpoint_bytes = sizes.fold(report.checkpoint_bytes, u64::max));
            }
            _ => {}
        }
    }
    ensure!(stream.late_records() == 0, "{} records were late", stream.late_records());
    Ok(())
}
