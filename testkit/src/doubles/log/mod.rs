//! A partitioned log in memory, with holes, retention and an archive, and a connector for it.

mod enumerator;
mod reader;
mod source;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use enumerator::{LogEnumerator, LogState};
use hybrid_source::{Error, Result, Timed};
pub use source::{LogSource, LogSplit, Positions};

use crate::lock;

/// A record of a [`MemoryLog`]. It is only a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogRecord {
    /// Its partition.
    pub partition: usize,
    /// Its offset.
    pub offset: i64,
}

/// A record's time is its offset, in seconds.
impl Timed for LogRecord {
    fn event_time(&self) -> i64 {
        self.offset.saturating_mul(1000)
    }
}

/// Which copy of a log is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// Everything from offset 0 to as far as it was archived.
    Archive,
    /// Everything that has not expired.
    Live,
}

/// What a [`LogSource`] asks of its log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogRequest {
    /// The partitions and their ends.
    List(Tier),
    /// Records of a partition, from an offset on.
    Read(Tier, LogRecord),
}

type Policy = dyn Fn(LogRequest) -> Result<Duration> + Send + Sync;

/// A topic and its archive. Clones share them.
///
/// ```
/// use hybrid_source_testkit::doubles::MemoryLog;
///
/// let log = MemoryLog::new(1);
/// log.append(0, 2);
/// log.skip(0, 3);
/// log.append(0, 1);
/// assert_eq!(log.offsets(0), [0, 1, 5]);
/// log.expire_before(0, 1);
/// assert_eq!(log.bounds(0), 1..6);
/// ```
#[derive(Clone)]
pub struct MemoryLog {
    name: Arc<str>,
    partitions: Arc<Mutex<Vec<Partition>>>,
    policy: Arc<Mutex<Arc<Policy>>>,
}

#[derive(Debug, Clone, Default)]
struct Partition {
    written: Vec<i64>,
    live: Range<i64>,
    archived: i64,
}

impl MemoryLog {
    /// An empty log named `log`.
    pub fn new(partitions: usize) -> Self {
        Self::named("log", partitions)
    }

    /// An empty log. Its name is part of its sources' identity.
    pub fn named(name: &str, partitions: usize) -> Self {
        let partitions = Arc::new(Mutex::new(vec![Partition::default(); partitions]));
        Self { name: name.into(), partitions, policy: Arc::new(Mutex::new(Arc::new(|_| Ok(Duration::ZERO)))) }
    }

    /// A source that follows the live log for ever, as a Kafka consumer does.
    pub fn live(&self) -> LogSource {
        LogSource::new(self.clone(), Tier::Live)
    }

    /// A bounded source of what has been archived by the time that it lists.
    pub fn archive(&self) -> LogSource {
        LogSource::new(self.clone(), Tier::Archive).queued()
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> usize {
        lock(&self.partitions).len()
    }

    /// Adds an empty partition, and returns its number.
    pub fn add_partition(&self) -> usize {
        let mut partitions = lock(&self.partitions);
        partitions.push(Partition::default());
        partitions.len() - 1
    }

    /// Writes records, and returns their offsets.
    pub fn append(&self, partition: usize, count: i64) -> Range<i64> {
        let partition = &mut lock(&self.partitions)[partition];
        let offsets = partition.live.end..partition.live.end + count;
        partition.written.extend(offsets.clone());
        partition.live.end = offsets.end;
        offsets
    }

    /// Uses up offsets without records, as transaction markers and compaction do.
    pub fn skip(&self, partition: usize, count: i64) {
        lock(&self.partitions)[partition].live.end += count;
    }

    /// Extends the archive up to `offset`. It cannot pass records that have expired.
    pub fn archive_before(&self, partition: usize, offset: i64) {
        let partition = &mut lock(&self.partitions)[partition];
        if partition.archived >= partition.live.start {
            partition.archived = offset.clamp(partition.archived, partition.live.end);
        }
    }

    /// Removes the live records before `offset`. A read of them is [`Error::position_lost`].
    pub fn expire_before(&self, partition: usize, offset: i64) {
        let live = &mut lock(&self.partitions)[partition].live;
        live.start = offset.clamp(live.start, live.end);
    }

    /// From the first live offset to the next that will be written.
    pub fn bounds(&self, partition: usize) -> Range<i64> {
        lock(&self.partitions)[partition].live.clone()
    }

    /// The first offset that the archive lacks.
    pub fn archive_end(&self, partition: usize) -> i64 {
        lock(&self.partitions)[partition].archived
    }

    /// The offset of every record ever written, expired or not.
    pub fn offsets(&self, partition: usize) -> Vec<i64> {
        lock(&self.partitions)[partition].written.clone()
    }

    /// Asks `policy` how long each request of a source takes, or with which error it fails.
    pub fn intercept(&self, policy: impl Fn(LogRequest) -> Result<Duration> + Send + Sync + 'static) {
        *lock(&self.policy) = Arc::new(policy);
    }

    fn admit(&self, request: LogRequest) -> Result<Duration> {
        let policy = lock(&self.policy).clone();
        policy(request)
    }

    fn ends(&self, tier: Tier) -> Vec<i64> {
        lock(&self.partitions).iter().map(|partition| partition.range(tier).end).collect()
    }

    /// Up to `limit` records of a split, and the offset that follows them and any hole behind them.
    fn read(&self, tier: Tier, split: &LogSplit, limit: usize) -> Result<(Vec<LogRecord>, i64)> {
        let partition = &lock(&self.partitions)[split.partition];
        let Range { start, end } = partition.range(tier);
        if split.next < start {
            let place = format!("{}/{}", self.name, split.partition);
            return Err(Error::position_lost(format!("{place} starts at {start}, after offset {}", split.next)));
        }
        let end = split.stop.map_or(end, |stop| stop.min(end)).max(split.next);
        let mut unread = partition.written.iter().copied().filter(|offset| (split.next..end).contains(offset));
        let records = unread.by_ref().take(limit).map(|offset| LogRecord { partition: split.partition, offset });
        Ok((records.collect(), unread.next().unwrap_or(end)))
    }
}

impl Partition {
    fn range(&self, tier: Tier) -> Range<i64> {
        match tier {
            Tier::Archive => 0..self.archived,
            Tier::Live => self.live.clone(),
        }
    }
}
