//! Files, archives and Kafka as sources for [`hybrid_source`], and the exact handoff between them.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use hybrid_source::{Event, Source};
//! use hybrid_source_connectors::{FileSource, KafkaSource};
//!
//! # async fn run() -> hybrid_source::Result<()> {
//! let history = FileSource::builder("lake/orders").build()?;
//! let live = KafkaSource::builder("127.0.0.1:9092").topic("orders").build()?;
//! let mut stream = history.then_kafka(live).stream().checkpoints("state").start().await?;
//! while let Some(event) = stream.try_next().await? {
//!     match event {
//!         Event::Batch(batch) => println!("{} records", batch.len()),
//!         Event::CheckpointDue => drop(stream.checkpoint().await?),
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Read any files | [`FileSource`], [`ReadOptions`] |
//! | Read what an archiver wrote | [`ArchiveSource`], [`Layout`] |
//! | Read Kafka | [`KafkaSource`] |
//! | Decode values, and use the records | [`ValueOptions`], [`Records`] |
//! | Accept a gap, or hand off by time | [`Handoff`] |
//! | Write files or a topic, each record once | [`FileSink`], [`KafkaSink`] |
//! | Run a job file | [`job::Job`] |
//! | Emit records from a connector of your own | [`RecordsBuilder`] |

mod archive;
mod avro;
mod file;
mod format;
mod handoff;
#[cfg(feature = "kafka")]
pub mod job;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod limits;
mod record;
mod sink;
mod store;
mod turns;

pub use archive::{
    ArchiveEnumerator, ArchiveSource, ArchiveSourceBuilder, ArchiveSplit, ArchiveStart, ArchiveState, ArchiveStop,
    Layout,
};
/// The version of Arrow that [`Records`] are made of.
pub use arrow;
pub use file::{FileEnumerator, FileSource, FileSourceBuilder, FileSplit, FileStart, FileState, OffsetRange};
pub use format::{CustomFormat, FileFormat, ReadOptions};
pub use handoff::{Cut, Gap, Handoff, OnGap, OnOverlap};
#[cfg(feature = "kafka")]
pub use kafka::{
    KafkaEnumerator, KafkaSink, KafkaSinkBuilder, KafkaSinkState, KafkaSource, KafkaSourceBuilder, KafkaSplit,
    KafkaStart, KafkaState, KafkaStop, Partitioning,
};
/// The version of object_store whose stores the sources take.
pub use object_store;
pub use record::{
    Message, OnError, Record, RecordSchema, Records, RecordsBuilder, Registry, TopicPartition, ValueFormat,
    ValueOptions,
};
pub use sink::{FileSink, FileSinkBuilder, FileSinkState, TimeFolders};

/// Runs blocking work before there is an executor to run it on.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> hybrid_source::Result<T> + Send + 'static,
) -> hybrid_source::Result<T> {
    use hybrid_source::{Error, ErrorKind};
    let (sender, outcome) = futures::channel::oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
    outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Bug, "preparing a source panicked")))
}

fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The known name that `typed` is most likely a slip for.
#[cfg(feature = "kafka")]
fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
