use std::collections::VecDeque;
use std::time::Duration;

use hybrid_source::{BlockingSplitReader, FetchContext, Result, SplitReader};

use super::{LogRecord, LogRequest, LogSource, LogSplit};

const IDLE_PAUSE: Duration = Duration::from_millis(100);

type Context = FetchContext<LogSplit, Vec<LogRecord>>;

/// Reads its splits in turn, one batch in each fetch.
pub(super) struct LogReader {
    source: LogSource,
    splits: VecDeque<LogSplit>,
    /// Fetches in a row that found nothing.
    fruitless: usize,
}

impl LogReader {
    pub(super) fn new(source: LogSource) -> Self {
        Self { source, splits: VecDeque::new(), fruitless: 0 }
    }

    fn latency(&self) -> Result<Duration> {
        let Some(split) = self.splits.front() else { return Ok(Duration::ZERO) };
        let from = LogRecord { partition: split.partition, offset: split.next };
        self.source.log.admit(LogRequest::Read(self.source.tier, from))
    }

    /// Returns how long to pause: for a while once every split has had nothing.
    fn read(&mut self, context: &Context) -> Result<Duration> {
        let Some(mut split) = self.splits.pop_front() else { return Ok(IDLE_PAUSE) };
        if split.stop.is_some_and(|stop| split.next >= stop) {
            context.finish(split);
            return Ok(Duration::ZERO);
        }
        let (records, next) = self.source.log.read(self.source.tier, &split, self.source.batch_size)?;
        let moved = std::mem::replace(&mut split.next, next) != next;
        self.splits.push_back(split.clone());
        self.fruitless = if moved { 0 } else { self.fruitless + 1 };
        if !records.is_empty() {
            context.emit(split, records);
        } else if moved {
            context.advance(split);
        } else if self.fruitless >= self.splits.len() {
            self.fruitless = 0;
            return Ok(IDLE_PAUSE);
        }
        Ok(Duration::ZERO)
    }
}

impl SplitReader for LogReader {
    type Split = LogSplit;
    type Batch = Vec<LogRecord>;

    fn add_splits(&mut self, splits: Vec<LogSplit>) -> Result<()> {
        self.splits.extend(splits);
        Ok(())
    }

    async fn fetch(&mut self, context: &Context) -> Result<()> {
        let latency = self.latency()?;
        if !latency.is_zero() {
            context.executor().sleep(latency).await;
        }
        let pause = self.read(context)?;
        if !pause.is_zero() {
            context.sleep(pause).await;
        }
        Ok(())
    }
}

impl BlockingSplitReader for LogReader {
    type Split = LogSplit;
    type Batch = Vec<LogRecord>;

    fn add_splits(&mut self, splits: Vec<LogSplit>) -> Result<()> {
        SplitReader::add_splits(self, splits)
    }

    /// It ignores latency, which a virtual clock could not skip.
    fn fetch(&mut self, context: &Context) -> Result<()> {
        self.latency()?;
        let pause = self.read(context)?;
        if !pause.is_zero() {
            context.wait(pause);
        }
        Ok(())
    }
}
