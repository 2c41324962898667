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
//! | Read a Delta or Iceberg table | Either of those, with [`TableCatalog`] and [`TableVersion`] |
//! | Read Kafka | [`KafkaSource`] |
//! | Decode values, and use the records | [`ValueOptions`], [`Records`] |
//! | Accept a gap, or hand off by time | [`Handoff`] |
//! | Write files or a topic, each record once | [`FileSink`], [`KafkaSink`] |
//! | Run a job file | [`job::Job`] |
//! | Put a history or a live log of your own into a handoff | [`handoff`] |
//! | Emit records from a connector of your own | [`RecordsBuilder`] |

/// The version of Arrow that [`Records`] are made of.
pub use arrow;
pub use hybrid_source_files::{
    ArchiveEnumerator, ArchiveSource, ArchiveSourceBuilder, ArchiveSplit, ArchiveStart, ArchiveState, ArchiveStop,
    CustomFormat, DamagedFile, FileEnumerator, FileFormat, FileSink, FileSinkBuilder, FileSinkState, FileSource,
    FileSourceBuilder, FileSplit, FileStart, FileState, Layout, OffsetRange, ReadOptions, TableCatalog, TableVersion,
    TimeFolders,
};
pub use hybrid_source_handoff as handoff;
pub use hybrid_source_handoff::{Cut, Gap, Handoff, OnAborted, OnGap, OnOverlap};
#[cfg(feature = "kafka")]
pub use hybrid_source_job as job;
#[cfg(feature = "kafka")]
pub use hybrid_source_kafka::{
    CommitPlan, CommitStatus, GroupPlan, GroupRequest, KafkaEnumerator, KafkaSink, KafkaSinkBuilder, KafkaSinkState,
    KafkaSource, KafkaSourceBuilder, KafkaSplit, KafkaStart, KafkaState, KafkaStop, Partitioning,
};
pub use hybrid_source_records::{
    Encoding, Message, OnError, ProtobufMessage, Record, RecordSchema, Records, RecordsBuilder, Registry,
    TopicPartition, ValueFormat, ValueOptions,
};
/// The version of object_store whose stores the sources take.
pub use object_store;
