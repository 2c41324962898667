//! Turns a start and a stop into offsets. Every call blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::reader::landmark_of;
use super::{DenseLog, DenseSource, DenseSplit, DenseStart, DenseState, Offsets, Stop};
use crate::{Cut, Handover, Landmark, LiveLog, LiveSource, check_switch};

type Logs = BTreeMap<TopicPartition, Range<i64>>;

/// How many of each partition's newest messages show the fields.
const SAMPLED: i64 = 100;

impl<L: DenseLog> DenseSource<L> {
    fn logs(&self) -> Result<Logs> {
        let with_bounds = |partition| self.log.existing_bounds(&partition).map(|log| (partition, log));
        self.log.partitions()?.into_iter().map(with_bounds).collect()
    }

    pub(super) fn newest_values(&self) -> Result<Vec<Vec<u8>>> {
        let mut values = Vec::new();
        for (partition, log) in self.logs()?.iter().filter(|(_, log)| !log.is_empty()) {
            let newest = log.start.max(log.end - SAMPLED)..log.end;
            self.log.read_in_order(partition, newest, |message| values.extend(message.value.map(<[u8]>::to_vec)))?;
        }
        Ok(values)
    }

    pub(super) fn plan(&self, start: Option<DenseStart>, schema: &RecordSchema) -> Result<DenseState> {
        let (logs, stop_rule) = (self.logs()?, self.stop.rule());
        let (mut stops, mut landmarks) = (self.stops(&logs)?, BTreeMap::new());
        let at = |offset: &dyn Fn(&TopicPartition, &Range<i64>) -> i64| {
            Vec::from_iter(logs.iter().map(|(partition, log)| Cut::new(partition.clone(), offset(partition, log))))
        };
        let cuts = match start.or(self.start.clone()).unwrap_or(DenseStart::Earliest) {
            DenseStart::Earliest => at(&|_, log| log.start),
            DenseStart::Latest => at(&|_, log| log.end),
            DenseStart::Offsets(offsets) => {
                require_known(&offsets, &logs, "start")?;
                at(&|partition, _| offsets.get(partition).copied().unwrap_or(0))
            }
            DenseStart::After(handover) => {
                let is_unmoved =
                    |cut: &&Cut| handover.landmarks.get(&cut.partition).is_some_and(|own| own.offset + 1 == cut.offset);
                landmarks.extend(
                    handover
                        .cuts
                        .iter()
                        .filter(is_unmoved)
                        .map(|cut| (cut.partition.clone(), handover.landmarks[&cut.partition])),
                );
                self.cuts_after(*handover, &logs, &mut stops, schema)?
            }
            DenseStart::ByTime => {
                return Err(Error::config(format!("{} cannot take over at a time", self.log.0.identity()))
                    .with_help("give history the log's offsets, and remove handoff.at"));
            }
        };
        let mut state =
            DenseState { known: BTreeSet::new(), waiting: Vec::new(), finished: Vec::new(), cuts, stop_rule };
        for cut in state.cuts.clone() {
            let stop = (self.stop != Stop::Never).then(|| stops.get(&cut.partition).copied().unwrap_or(cut.offset));
            let landmark = match landmarks.get(&cut.partition).filter(|own| own.offset + 1 == cut.offset) {
                Some(kept) => Some(*kept),
                None => self.landmark_before(&cut, &logs[&cut.partition])?,
            };
            let whole_from = cut.unbroken_offsets().map_or(cut.offset, |offsets| offsets.start);
            state.add(DenseSplit { landmark, whole_from, ..DenseSplit::new(cut.partition, cut.offset, stop) });
        }
        Ok(state)
    }

    fn stops(&self, logs: &Logs) -> Result<Offsets> {
        let mut stops: Offsets = logs.iter().map(|(partition, log)| (partition.clone(), log.end)).collect();
        match &self.stop {
            Stop::Never => stops.clear(),
            Stop::Latest => {}
            Stop::Offsets(offsets) => {
                require_known(offsets, logs, "stop")?;
                stops.extend(offsets.clone());
            }
        }
        Ok(stops)
    }

    fn cuts_after(
        &self,
        mut handover: Handover,
        logs: &Logs,
        stops: &mut Offsets,
        schema: &RecordSchema,
    ) -> Result<Vec<Cut>> {
        if handover.seeking.is_some() {
            return Err(Error::config(format!("{} cannot begin at a time", self.log.0.identity()))
                .with_help("give history's `start` as offsets"));
        }
        // A stop that was resolved before handing back stays.
        if handover.stop_rule == Some(self.stop.rule()) {
            let resolved = |cut: &Cut| Some((cut.partition.clone(), cut.bounds.stop?));
            *stops = handover.cuts.iter().filter_map(resolved).collect();
        }
        handover.stops = stops.clone();
        let cuts = check_switch(&handover, logs, &LiveSource::log(self), &self.handoff, schema)?;
        for cut in cuts.iter().filter(|cut| cut.offset >= logs[&cut.partition].start) {
            let (partition, records) = (&cut.partition, cut.given.records);
            tracing::info!("{partition}: {records} records from history, then the log from offset {}", cut.offset);
        }
        Ok(cuts)
    }

    fn landmark_before(&self, cut: &Cut, log: &Range<i64>) -> Result<Option<Landmark>> {
        let mut landmark = None;
        if log.contains(&(cut.offset - 1)) {
            self.log
                .read_in_order(&cut.partition, cut.offset - 1..cut.offset, |message| landmark = landmark_of(message))?;
        }
        Ok(landmark)
    }
}

fn require_known(offsets: &Offsets, logs: &Logs, setting: &str) -> Result<()> {
    match offsets.iter().find(|(partition, offset)| !logs.contains_key(partition) || **offset < 0) {
        Some((partition, offset)) => Err(Error::config(format!(
            "the {setting} names offset {offset} of {partition}, which this source cannot have"
        ))),
        None => Ok(()),
    }
}
