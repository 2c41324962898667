//! Where a Kafka source starts and stops, in the user's words.

use std::collections::BTreeMap;

use hybrid_source::Result;
use hybrid_source_handoff::{Cut, Handover, ReadFile, TimeCut, after_files};
use hybrid_source_records::TopicPartition;

use crate::KafkaSplit;

/// Where a [`KafkaSource`](crate::KafkaSource) begins. The start is inclusive, and is checkpointed as numbers.
///
/// ```
/// use hybrid_source_connectors::{KafkaSource, KafkaStart, TopicPartition};
///
/// let start = KafkaStart::offsets([(TopicPartition::new("orders", 0), 1200)]);
/// let live = KafkaSource::builder("127.0.0.1:9092").topic("orders").start(start).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct KafkaStart(pub(crate) Start);

#[derive(Debug, Clone)]
pub(crate) enum Start {
    Earliest,
    Latest,
    Committed { group: String, may_be_new: bool },
    Time(i64),
    Offsets(BTreeMap<TopicPartition, i64>),
    Handover(Box<Handover>),
    ByTime(TimeCut),
}

impl KafkaStart {
    /// The oldest record that each partition retains.
    pub fn earliest() -> Self {
        Self(Start::Earliest)
    }

    /// Only what is committed from now on.
    pub fn latest() -> Self {
        Self(Start::Latest)
    }

    /// Where a consumer group has committed. A partition with no commit starts at its oldest record.
    pub fn committed(group: impl Into<String>) -> Self {
        Self(Start::Committed { group: group.into(), may_be_new: false })
    }

    /// As [`committed`](Self::committed), but a group with no commit at all is no error.
    pub fn committed_or_earliest(group: impl Into<String>) -> Self {
        Self(Start::Committed { group: group.into(), may_be_new: true })
    }

    /// The first message stamped at or after this time, in milliseconds since 1970, or else the end.
    pub fn time(millis: i64) -> Self {
        Self(Start::Time(millis))
    }

    /// These offsets. From a switch function, other partitions start at 0, and it is a gap if that
    /// has expired. From the source's settings, they start at their oldest record.
    pub fn offsets(offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        Self(Start::Offsets(offsets.into_iter().collect()))
    }

    /// Just after the offsets in these files, once the source has checked that nothing is lost or repeated.
    pub fn after(splits: &[impl ReadFile]) -> Result<Self> {
        after_files(splits).map(Self::handover)
    }

    /// Where another Kafka source stopped.
    pub fn after_kafka(splits: &[KafkaSplit]) -> Self {
        let cuts = splits.iter().map(|split| Cut::new(split.partition.clone(), split.next)).collect();
        let topic_ids = splits.iter().map(|split| (split.partition.topic().to_owned(), split.topic_id)).collect();
        let landmarks = splits.iter().filter_map(|split| Some((split.partition.clone(), split.landmark?))).collect();
        Self::handover(Handover { cuts, topic_ids, landmarks, ..Handover::default() })
    }

    /// For a start [`after`](Self::after) files: the same as `sparse` on their source.
    #[must_use]
    pub fn sparse(mut self, sparse: bool) -> Self {
        if let Start::Handover(handover) = &mut self.0 {
            handover.sparse = sparse;
        }
        self
    }

    fn handover(handover: Handover) -> Self {
        Self(Start::Handover(Box::new(handover)))
    }
}

/// Where a [`KafkaSource`](crate::KafkaSource) ends. The stop is exclusive, and may change between runs.
///
/// ```
/// use hybrid_source::{Boundedness, Source};
/// use hybrid_source_connectors::{KafkaSource, KafkaStop};
///
/// let live = KafkaSource::builder("127.0.0.1:9092").topic("orders").stop(KafkaStop::latest()).build()?;
/// assert_eq!(live.boundedness(), Boundedness::Bounded);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct KafkaStop(pub(crate) Stop);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Stop {
    #[default]
    Never,
    Latest,
    Time(i64),
    Offsets(BTreeMap<TopicPartition, i64>),
}

impl KafkaStop {
    /// It waits for more records for ever.
    pub fn never() -> Self {
        Self(Stop::Never)
    }

    /// The end of each log when the source starts. It waits for transactions that are open then.
    pub fn latest() -> Self {
        Self(Stop::Latest)
    }

    /// The first message stamped at or after this time, in milliseconds since 1970. It waits for a time in the future.
    pub fn time(millis: i64) -> Self {
        Self(Stop::Time(millis))
    }

    /// These offsets. Other partitions stop at their end when the source starts.
    pub fn offsets(offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        Self(Stop::Offsets(offsets.into_iter().collect()))
    }
}

impl Stop {
    /// The time in a [`rule`](Self::rule), if it has one.
    pub(crate) fn time_in(rule: &str) -> Option<i64> {
        rule.strip_prefix("time ")?.parse().ok()
    }

    /// Stored in checkpoints, to tell whether the setting has changed.
    pub(crate) fn rule(&self) -> String {
        match self {
            Self::Never => "never".into(),
            Self::Latest => "latest".into(),
            Self::Time(millis) => format!("time {millis}"),
            Self::Offsets(offsets) => {
                offsets.iter().map(|(partition, offset)| format!("{partition}:{offset} ")).collect()
            }
        }
    }
}
