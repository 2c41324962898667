//! A ready live source, for any log whose offsets have no holes.

mod enumerator;
mod log;
mod plan;
mod reader;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use enumerator::DenseEnumerator;
use hybrid_source::{
    Boundedness, Coverage, Encoded, Error, ErrorKind, Result, Source, SourceContext, SourceReaderBase,
    SourceSwitchContext, StoredSource,
};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::{RecordSchema, Records, TopicPartition, ValueOptions};
use log::Asked;
pub use log::DenseLog;
use reader::DenseReader;
pub use state::{DenseSplit, DenseState};

use crate::{Handoff, Handover, LiveLog, LiveSource, TimeCut};

type Offsets = BTreeMap<TopicPartition, i64>;

/// Reads a [`DenseLog`], and takes over from any history. It finds new partitions, infers the fields, hands back
/// what has expired, and stops if the log is no longer the one that it was reading.
#[must_use]
pub struct DenseSource<L> {
    log: Arc<Asked<L>>,
    start: Option<DenseStart>,
    stop: Stop,
    value: Option<ValueOptions>,
    handoff: Handoff,
    batch_size: i64,
    discover: Duration,
    hands_back: bool,
}

/// Where a [`DenseSource`] begins.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum DenseStart {
    /// At the oldest records that the log has.
    Earliest,
    /// After its newest.
    Latest,
    /// At these offsets. A partition that is left out starts at 0.
    Offsets(BTreeMap<TopicPartition, i64>),
    /// Where history ends, with the checks of a handoff.
    After(Box<Handover>),
    /// After history that has no offsets, which it refuses.
    ByTime,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Stop {
    Never,
    Latest,
    Offsets(Offsets),
}

impl Stop {
    fn rule(&self) -> String {
        match self {
            Self::Never => "never".into(),
            Self::Latest => "latest".into(),
            Self::Offsets(offsets) => {
                Vec::from_iter(offsets.iter().map(|(partition, offset)| format!("{partition}:{offset}"))).join(",")
            }
        }
    }
}

impl<L: DenseLog> DenseSource<L> {
    /// It begins where history ends, or else at the oldest records, and never stops.
    pub fn new(log: L) -> Self {
        Self {
            log: Arc::new(Asked(log)),
            start: None,
            stop: Stop::Never,
            value: None,
            handoff: Handoff::new(),
            batch_size: 1000,
            discover: Duration::from_secs(10),
            hands_back: false,
        }
    }

    /// Begins here, whatever comes before it.
    pub fn start(self, start: DenseStart) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Stops at the ends that the log has when it begins.
    pub fn stop_at_latest(self) -> Self {
        Self { stop: Stop::Latest, ..self }
    }

    /// Stops before these offsets, and at the latest in the other partitions.
    pub fn stop_at(self, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        Self { stop: Stop::Offsets(offsets.into_iter().collect()), ..self }
    }

    /// How values are decoded.
    pub fn value(self, value: ValueOptions) -> Self {
        Self { value: Some(value), ..self }
    }

    /// The risks that the user accepts.
    pub fn handoff(self, handoff: Handoff) -> Self {
        Self { handoff, ..self }
    }

    /// The most records in a batch. The default is 1,000.
    pub fn batch_size(self, records: u32) -> Self {
        Self { batch_size: records.max(1).into(), ..self }
    }

    /// How often it looks for new partitions. The default is every 10 seconds.
    pub fn discover(self, period: Duration) -> Self {
        Self { discover: period, ..self }
    }
}

impl<L> Clone for DenseSource<L> {
    fn clone(&self) -> Self {
        let (log, start, stop) = (self.log.clone(), self.start.clone(), self.stop.clone());
        Self { log, start, stop, value: self.value.clone(), handoff: self.handoff.clone(), ..*self }
    }
}

impl<L: DenseLog> Source for DenseSource<L> {
    type Batch = Records;
    type Split = DenseSplit;
    type Start = DenseStart;
    type Enumerator = DenseEnumerator<L>;
    type Reader = SourceReaderBase<DenseSplit, Records>;

    fn identity(&self) -> String {
        self.log.0.identity()
    }

    fn boundedness(&self) -> Boundedness {
        if self.stop == Stop::Never { Boundedness::Unbounded } else { Boundedness::Bounded }
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        let log = self.log.clone();
        schema.offer_topic(log.0.topic());
        schema.offer_topics(move |_: &RecordSchema| Ok(hybrid_source_records::count_partitions(&log.partitions()?)));
        self.value.iter().try_for_each(|value| schema.declare(value))
    }

    async fn prepare(&self, schema: &mut RecordSchema) -> Result<()> {
        let mut values = Vec::new();
        if schema.is_open() && schema.is_decoded() {
            let source = self.clone();
            values = unblock(move || source.newest_values()).await?;
        }
        schema.infer_from_messages(values)
    }

    async fn create_enumerator(
        &self,
        start: Option<DenseStart>,
        run: &SourceContext<Records>,
    ) -> Result<Self::Enumerator> {
        let (source, schema) = (self.clone(), run.schema().clone());
        let state = run.executor().spawn_blocking(move || source.plan(start, &schema)).await?;
        Ok(DenseEnumerator::new(self.clone(), run.executor().clone(), state))
    }

    async fn restore_enumerator(&self, state: DenseState, run: &SourceContext<Records>) -> Result<Self::Enumerator> {
        if state.stop_rule != self.stop.rule() {
            let message = format!("the checkpoint was made with the stop `{}`, which cannot change", state.stop_rule);
            return Err(Error::new(ErrorKind::Checkpoint, message).with_help("undo the change, or begin a new job"));
        }
        Ok(DenseEnumerator::new(self.clone(), run.executor().clone(), state))
    }

    fn create_reader(&self, run: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(DenseReader::new(self.clone(), run.schema().clone())))
    }

    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>> {
        let state: DenseState = positions.enumerator().decode()?;
        let held: Vec<DenseSplit> = positions.splits().iter().map(Encoded::decode).collect::<Result<_, _>>()?;
        let coverage = |split: &DenseSplit| {
            Coverage::new(split.partition.topic(), split.partition.partition(), split.whole_from..split.next)
        };
        Ok(state.splits(&held).map(coverage).collect())
    }
}

impl<L: DenseLog> LiveSource for DenseSource<L> {
    fn log(&self) -> Arc<dyn LiveLog> {
        self.log.clone()
    }

    fn handoff(&self) -> &Handoff {
        &self.handoff
    }

    fn value_options(&self) -> Option<&ValueOptions> {
        self.value.as_ref()
    }

    fn has_own_start(&self) -> bool {
        self.start.is_some()
    }

    fn start_after(history: Handover) -> DenseStart {
        DenseStart::After(Box::new(history))
    }

    fn start_at(_: TimeCut) -> DenseStart {
        DenseStart::ByTime
    }

    fn handing_back(self) -> Self {
        Self { hands_back: true, ..self }
    }

    fn positions(switch: &SourceSwitchContext<Self>) -> Handover {
        switch.previous_state().handover(switch.previous_splits())
    }
}
