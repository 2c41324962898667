use std::collections::BTreeMap;

use hybrid_source::{
    Backlog, Boundedness, Error, ErrorKind, Result, Source, SourceContext, SourceReaderBase, SourceSwitchContext,
    Split, SplitId, Versioned,
};
use serde::{Deserialize, Serialize};

use super::reader::LogReader;
use super::{LogEnumerator, LogRecord, LogState, MemoryLog, Tier};

/// What a record is said to weigh. At this size a reader holds one long split, or several short ones.
const RECORD_BYTES: u64 = 512 << 10;

/// The next offset of each partition. One that is absent starts at 0.
pub type Positions = BTreeMap<usize, i64>;

/// A partition of a [`MemoryLog`], and the position in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogSplit {
    /// The partition.
    pub partition: usize,
    /// The first offset that is unread.
    pub next: i64,
    /// The first offset that is not to be read.
    pub stop: Option<i64>,
}

impl LogSplit {
    /// A split from `next` on.
    pub fn new(partition: usize, next: i64, stop: Option<i64>) -> Self {
        Self { partition, next, stop }
    }
}

impl Versioned for LogSplit {
    const KIND: &'static str = "memory-log-split";
}

impl Split for LogSplit {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }

    fn backlog(&self) -> Backlog {
        let bytes = |stop: i64| Backlog::of_bytes((stop - self.next).max(0) as u64 * RECORD_BYTES);
        self.stop.map(bytes).unwrap_or_default()
    }
}

/// Reads a [`MemoryLog`], with one split for each partition. It lists them in the background.
///
/// ```
/// use futures::future::ready;
/// use hybrid_source::HybridSource;
/// use hybrid_source_testkit::doubles::{LogSource, MemoryLog};
///
/// let log = MemoryLog::new(3);
/// let chain = HybridSource::builder(log.archive())
///     .then(log.live(), |switch| ready(LogSource::positions(&switch)))
///     .or_back(|switch| ready(LogSource::positions(&switch)))
///     .build();
/// ```
#[derive(Clone)]
pub struct LogSource {
    pub(super) log: MemoryLog,
    pub(super) tier: Tier,
    pub(super) bounded: bool,
    pub(super) queued: bool,
    pub(super) batch_size: usize,
    blocking: bool,
}

impl LogSource {
    pub(super) fn new(log: MemoryLog, tier: Tier) -> Self {
        Self { log, tier, bounded: false, queued: false, batch_size: 4, blocking: false }
    }

    /// Stops at the ends that it lists, and deals all splits to the readers at once.
    pub fn bounded(self) -> Self {
        Self { bounded: true, queued: false, ..self }
    }

    /// Stops at the ends that it lists, and gives a split to each reader that asks.
    pub fn queued(self) -> Self {
        Self { bounded: true, queued: true, ..self }
    }

    /// Reads through a [`BlockingSplitReader`](hybrid_source::BlockingSplitReader), which ignores
    /// latency. An unbounded one waits for records on real time.
    pub fn blocking(self) -> Self {
        Self { blocking: true, ..self }
    }

    /// The most records in a batch. The default is 4.
    pub fn batch_size(self, records: usize) -> Self {
        Self { batch_size: records.max(1), ..self }
    }

    /// Where a source stopped, as the start of the next. It fails if the switch sees a split twice.
    pub fn positions(switch: &SourceSwitchContext<Self>) -> Result<Positions> {
        let mut positions = switch.previous_state().start.clone();
        let unassigned = switch.previous_state().unassigned()?;
        let mut reached = Positions::new();
        for split in switch.previous_splits().iter().chain(&unassigned) {
            if reached.insert(split.partition, split.next).is_some() {
                let message = format!("the switch function saw split `{}` twice", split.id());
                return Err(Error::new(ErrorKind::Bug, message));
            }
        }
        positions.extend(reached);
        Ok(positions)
    }
}

type Context = SourceContext<Vec<LogRecord>>;

impl Source for LogSource {
    type Batch = Vec<LogRecord>;
    type Split = LogSplit;
    type Start = Positions;
    type Enumerator = LogEnumerator;
    type Reader = SourceReaderBase<LogSplit, Vec<LogRecord>>;

    fn identity(&self) -> String {
        match self.tier {
            Tier::Archive => format!("the archive of {}", self.log.name),
            Tier::Live => self.log.name.to_string(),
        }
    }

    fn boundedness(&self) -> Boundedness {
        if self.bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    async fn create_enumerator(&self, start: Option<Positions>, context: &Context) -> Result<LogEnumerator> {
        Ok(LogEnumerator::new(self.clone(), context.executor().clone(), start.unwrap_or_default()))
    }

    async fn restore_enumerator(&self, state: LogState, context: &Context) -> Result<LogEnumerator> {
        LogEnumerator::restore(self.clone(), context.executor().clone(), state)
    }

    fn create_reader(&self, _: &Context) -> Result<Self::Reader> {
        let reader = LogReader::new(self.clone());
        Ok(if self.blocking { SourceReaderBase::blocking(reader) } else { SourceReaderBase::new(reader) })
    }
}
