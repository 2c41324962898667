//! What a planner of slices asks of Kafka, and the source that reads one slice. Questions block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Cut, FirstPosition, Handover, Landmarks, SlicedSource, View};
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::cluster::Offsets;
use crate::plan::Cause;
use crate::position::{Start, Stop};
use crate::refusals::{same_topic, truncated};
use crate::{KafkaSource, KafkaSplit, Settings};

impl SlicedSource for KafkaSource {
    fn view(&self) -> Result<View> {
        let cluster = &self.settings.cluster;
        let described = cluster.describe()?;
        let stable_ends = cluster.stable_ends(&described.partitions)?;
        Ok(View { logs: cluster.logs(&described.partitions)?, topic_ids: described.ids, stable_ends })
    }

    fn check_position(&self, view: &View, partition: &TopicPartition, topic_id: u128, next: i64) -> Result<()> {
        let topic = partition.topic();
        same_topic(topic, topic_id, view.topic_ids.get(topic).copied().unwrap_or(0))?;
        match view.logs.get(partition) {
            Some(log) if next <= log.end => Ok(()),
            Some(log) => Err(truncated(partition, next, log.end)),
            None => Err(Error::handoff(format!(
                "the topic `{topic}` was deleted, with whatever {partition} held from offset {next} on"
            ))
            .with_help("to go on without it, start with a new checkpoint")),
        }
    }

    fn first_positions(
        &self,
        history: Option<Handover>,
        schema: &RecordSchema,
    ) -> Result<(Vec<FirstPosition>, BTreeMap<String, u128>)> {
        let start = history.map(|handover| Start::Handover(Box::new(handover))).or(self.settings.start.clone());
        let state = self.settings.plan(&start.unwrap_or(Start::Earliest), Cause::Setting, schema)?;
        let position = |split: KafkaSplit| FirstPosition {
            offset: split.next,
            stop: split.stop(),
            landmark: split.landmark,
            partition: split.partition,
        };
        Ok((state.waiting.into_iter().map(position).collect(), state.topic_ids))
    }

    fn stop_rule(&self) -> Option<String> {
        (self.settings.stop != Stop::Never).then(|| self.settings.stop.rule())
    }

    fn stops(&self, view: &View) -> Result<Offsets> {
        let ends = self.settings.ends(&view.logs)?;
        Ok(ends.into_iter().filter_map(|(partition, end)| Some((partition, end.offset()?))).collect())
    }

    fn landmarks_before(&self, positions: &Offsets, view: &View) -> Result<Landmarks> {
        self.settings.cluster.landmarks_before(positions, &view.logs)
    }

    fn check_landmarks(&self, landmarks: &Landmarks) -> Result<()> {
        self.settings.cluster.check_landmarks(landmarks)
    }

    fn commit_positions(&self, offsets: &Offsets) -> Result<()> {
        self.settings.commit_group.iter().try_for_each(|group| group.commit(offsets))
    }

    fn sliced(&self, spans: &BTreeMap<TopicPartition, Range<i64>>, topic_ids: Option<BTreeMap<String, u128>>) -> Self {
        let start = |topic_ids| {
            let cuts = spans.iter().map(|(partition, span)| Cut::new(partition.clone(), span.start)).collect();
            // An expired start is left to the reader, which words it as a resumed run would.
            Start::Handover(Box::new(Handover { cuts, topic_ids, can_go_back: true, ..Handover::default() }))
        };
        let settings = Settings {
            cluster: Arc::new(self.settings.cluster.narrowed(spans.keys().cloned().collect())),
            start: topic_ids.map(start),
            stop: Stop::Offsets(spans.iter().map(|(partition, span)| (partition.clone(), span.end)).collect()),
            commit_group: None,
            archive_tried_to: Arc::default(),
            ..(*self.settings).clone()
        };
        Self { settings: Arc::new(settings), has_archive: false }
    }
}
