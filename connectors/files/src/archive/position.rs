use std::collections::BTreeMap;

use hybrid_source_handoff::Handover;
use hybrid_source_records::TopicPartition;
use hybrid_source_records::time::show_millis;

/// Where an [`ArchiveSource`](crate::ArchiveSource) begins, inclusive.
#[derive(Debug, Clone, Default)]
pub struct ArchiveStart(pub(super) Start);

#[derive(Debug, Clone, Default)]
pub(super) enum Start {
    #[default]
    Earliest,
    Time(i64),
    /// After these cuts. Other partitions start at their first file.
    After(Handover),
    /// Kafka has lost some of these positions, and only those are read.
    Returning(Handover),
}

impl ArchiveStart {
    /// Each partition's first file.
    pub fn earliest() -> Self {
        Self(Start::Earliest)
    }

    /// Each partition's first record stamped at or after this time, in milliseconds since 1970.
    pub fn time(millis: i64) -> Self {
        Self(Start::Time(millis))
    }

    /// These offsets. Other partitions start at their first file.
    pub fn offsets(offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        let cuts = offsets
            .into_iter()
            .map(|(partition, offset)| hybrid_source_handoff::Cut::new(partition, offset.max(0)))
            .collect();
        Self::after(Handover { cuts, ..Handover::default() })
    }

    /// An earlier source's stop has done its work.
    pub fn after(mut handover: Handover) -> Self {
        handover.stop_rule = None;
        handover.cuts.iter_mut().for_each(|cut| (cut.bounds.stop, cut.bounds.stop_time) = (None, None));
        Self(Start::After(handover))
    }

    pub(crate) fn returning(handover: Handover) -> Self {
        Self(Start::Returning(handover))
    }
}

/// Where an [`ArchiveSource`](crate::ArchiveSource) ends, exclusive, if that is before the archive does.
#[derive(Debug, Clone, Default)]
pub struct ArchiveStop {
    pub(super) time: Option<i64>,
    pub(super) offsets: BTreeMap<TopicPartition, i64>,
}

impl ArchiveStop {
    pub(super) fn is_set(&self) -> bool {
        self.time.is_some() || !self.offsets.is_empty()
    }

    /// Stored in checkpoints, to tell whether the setting has changed.
    pub(super) fn rule(&self) -> String {
        let offsets = self.offsets.iter().map(|(partition, offset)| format!("{partition}:{offset}"));
        let parts: Vec<_> = self.time.map(show_millis).into_iter().chain(offsets).collect();
        if parts.is_empty() { "latest".into() } else { parts.join(",") }
    }

    /// Each partition's first record stamped at or after this time, in milliseconds since 1970.
    pub fn time(millis: i64) -> Self {
        Self { time: Some(millis), ..Self::default() }
    }

    /// These offsets. Other partitions are read to their end.
    pub fn offsets(offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        Self { time: None, offsets: offsets.into_iter().collect() }
    }
}
