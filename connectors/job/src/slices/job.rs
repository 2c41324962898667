//! The sources of a sliced job, and the stream of one task.

use std::collections::BTreeMap;
use std::time::Duration;

use hybrid_source::{Boundedness, Error, HybridSource, Result, Source, SourceStreamBuilder};
use hybrid_source_files::{ArchiveSource, FileSource, Window};
use hybrid_source_handoff::{History, Landmark, LiveSource, Sequel, SlicedSource};
use hybrid_source_kafka::KafkaSource;
use hybrid_source_records::{RecordSchema, Records, TopicPartition};
use serde::{Deserialize, Serialize};

use super::position::Slice;
use crate::Job;

const RETRY_FOR: Duration = Duration::from_secs(300);

/// An archive, Kafka, or the one and then the other.
#[derive(Clone)]
pub struct SlicedJob<Live = KafkaSource> {
    pub(super) identity: String,
    pub(super) archive: Option<ArchiveSource>,
    pub(super) live: Option<Live>,
    pub(super) schema: RecordSchema,
    pub(super) retry_for: Duration,
}

/// All that the reader of a slice is told, beside the job and the schema.
#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) job: String,
    pub(super) topic_ids: BTreeMap<String, u128>,
    /// From the end of the step, so that all its tasks read the log that it was planned on.
    pub(super) landmarks: Vec<(TopicPartition, Landmark)>,
    pub(super) slice: Slice,
    pub(super) window: Window,
}

fn unfit(what: &str, help: &str) -> Error {
    Error::config(format!("Spark reads ranges of offsets, so it cannot run {what}")).with_help(help)
}

impl SlicedJob {
    /// `schema` is an earlier one's [`schema_json`](Self::schema_json). Without it the data is sampled, which blocks.
    pub fn new(job: &Job, schema: Option<&str>) -> Result<Self> {
        job.refuse_relative_times(&["start", "stop"], "Spark")?;
        let (archive, live) = sources(job)?;
        let sliced = Self::of_sources(archive, live, schema)?;
        Ok(Self { retry_for: job.retry_for.unwrap_or(RETRY_FOR), ..sliced })
    }
}

impl<Live: SlicedSource> SlicedJob<Live> {
    /// The same for any live source. There must be at least one of the two.
    pub fn of_sources(archive: Option<ArchiveSource>, live: Option<Live>, schema: Option<&str>) -> Result<Self> {
        let (archive, chain) = match (archive, live.clone()) {
            (Some(archive), Some(live)) => {
                // The chain only settles the schema. It shares the archive, so that the planner has its listing.
                let archive = archive.leading_to(&Sequel::of(&live));
                (Some(archive.clone()), HybridSource::builder(archive).followed_by(live).build())
            }
            (Some(archive), None) => (Some(archive.clone()), HybridSource::builder(archive).build()),
            (None, Some(live)) => (None, HybridSource::builder(live).build()),
            (None, None) => return Err(Error::config("the job has no source")),
        };
        let given = schema.map(serde_json::from_str).transpose().map_err(Error::config)?;
        let mut agreed: RecordSchema = given.unwrap_or_default();
        chain.declare(&mut agreed)?;
        if schema.is_none() {
            futures::executor::block_on(chain.prepare(&mut agreed))?;
        }
        Ok(Self { identity: chain.identity(), archive, live, schema: agreed, retry_for: RETRY_FOR })
    }

    /// The schema of every slice.
    pub fn schema(&self) -> &RecordSchema {
        &self.schema
    }

    /// The same, for another process of the same release.
    pub fn schema_json(&self) -> Result<String> {
        serde_json::to_string(&self.schema).map_err(Error::failed)
    }

    /// Reads one of a [`Planner`](super::Planner)'s tasks: each record of its offsets once, or an error. Blocks.
    pub fn stream(&self, task: &str) -> Result<SourceStreamBuilder<HybridSource<Records>>> {
        let Task { job, topic_ids, landmarks, slice, window } = serde_json::from_str(task).map_err(Error::config)?;
        if job != self.identity {
            return Err(Error::config(format!("the driver reads: {job}\nthis executor would read: {}", self.identity))
                .with_help("give the job's variables the same values on every machine"));
        }
        if let Some(live) = &self.live {
            live.check_landmarks(&landmarks.into_iter().collect())?;
        }
        let spans = slice.spans();
        let ranges = spans.iter().map(|span| (span.partition.clone(), span.from..span.to)).collect();
        let is_live = |live: &&Live| spans.iter().all(|span| live.log().reads(span.partition.topic()));
        let chain = match (&self.archive, self.live.as_ref().filter(is_live)) {
            (Some(archive), Some(live)) => {
                let live = live.sliced(&ranges, None);
                archive.sliced(spans, window, topic_ids).then_kafka(live)
            }
            (Some(archive), None) => archive.sliced(spans, window, topic_ids).alone(),
            (None, Some(live)) => HybridSource::builder(live.sliced(&ranges, Some(topic_ids))).build(),
            (None, None) => return Err(Error::config("the task is not one of this job")),
        };
        Ok(chain.stream().schema(self.schema.clone()).parallelism(1).retry_for(self.retry_for))
    }
}

fn sources(job: &Job) -> Result<(Option<ArchiveSource>, Option<KafkaSource>)> {
    let live = job.sources.last().and_then(|last| last.get::<KafkaSource>()).cloned();
    let history = &job.sources[..job.sources.len() - usize::from(live.is_some())];
    if job.handoff.at.is_some() {
        return Err(unfit("a handoff by time", "read the files with Spark's own reader, and start Kafka at a time"));
    }
    let archive = match history {
        [] => None,
        [one] if let Some(archive) = one.get::<ArchiveSource>() => Some(archive.clone()),
        [one] if let Some(files) = one.get::<FileSource>() => {
            if files.boundedness() == Boundedness::Unbounded {
                return Err(unfit("a source with `watch`", "use Spark's own file source"));
            }
            Some(files.to_archive().handoff(job.handoff.clone()).build()?)
        }
        _ => return Err(unfit("this chain", "give it one source of files, one of Kafka, or the two in that order")),
    };
    if archive.as_ref().is_some_and(ArchiveSource::is_bounded_by_time) {
        return Err(unfit("an archive that starts or stops at a time", "give offsets, or filter by `timestamp`"));
    }
    match &live {
        Some(live) if archive.is_some() && live.has_own_start() => {
            Err(unfit("Kafka with a `start` after history", "remove it, or read the two as jobs of their own"))
        }
        Some(live) if live.drops_deleted_topics() => Err(unfit("`drop_deleted_topics`", "remove that key")),
        _ => Ok((archive, live)),
    }
}
