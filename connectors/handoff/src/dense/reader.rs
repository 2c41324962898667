//! Reads each partition in turn. Every read begins at the last record that was given, which shows that the log is
//! still the same one, and that nothing has expired in between.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use hybrid_source::{BlockingSplitReader, Error, FetchContext, Result, Split};
use hybrid_source_records::{Message, RecordSchema, Records, RecordsBuilder};

use super::{DenseLog, DenseSource, DenseSplit};
use crate::{Gap, Landmark};

const IDLE_PAUSE: Duration = Duration::from_millis(50);

type Context = FetchContext<DenseSplit, Records>;

pub(super) struct DenseReader<L> {
    source: DenseSource<L>,
    schema: RecordSchema,
    splits: VecDeque<DenseSplit>,
    /// Turns in a row that found nothing.
    idle_turns: usize,
}

pub(super) fn landmark_of(message: &Message<'_>) -> Option<Landmark> {
    Some(Landmark::new(message.offset?, None, message.timestamp, [message.key, message.value]))
}

impl<L: DenseLog> DenseReader<L> {
    pub(super) fn new(source: DenseSource<L>, schema: RecordSchema) -> Self {
        Self { source, schema, splits: VecDeque::new(), idle_turns: 0 }
    }

    /// False if there was nothing to read.
    fn turn(&self, split: &mut DenseSplit, context: &Context) -> Result<bool> {
        let log = self.source.log.existing_bounds(&split.partition)?;
        let is_news = split.log_end.replace(log.end) != Some(log.end);
        if split.next > log.end {
            return Err(another_log(split, format!("it ends before offset {}", log.end)));
        }
        if split.next < log.start {
            self.pass_expired(split, log.start)?;
            context.advance(split.clone());
            return Ok(true);
        }
        let end = log.end.min(split.stop.unwrap_or(i64::MAX)).min(split.next.saturating_add(self.source.batch_size));
        if end == split.next && !is_news {
            return Ok(false);
        }
        self.read(split, log.start..end, context)?;
        Ok(true)
    }

    fn pass_expired(&self, split: &mut DenseSplit, log_start: i64) -> Result<()> {
        let missing = split.next..log_start.min(split.stop.unwrap_or(i64::MAX));
        let reason = format!("the job is at offset {}, and the log starts at {log_start}", split.next);
        let gap = Gap::new(&split.partition, missing.clone(), reason, "read those records from an archive first");
        if self.source.hands_back || !self.source.handoff.accepts(&split.partition, &missing) {
            return Err(gap.into_error(Error::position_lost));
        }
        self.source.handoff.pass(vec![gap])?;
        (split.next, split.whole_from, split.landmark) = (missing.end, missing.end, None);
        Ok(())
    }

    /// Gives the records from the split's position to the end of `held`, which the log had a moment ago.
    fn read(&self, split: &mut DenseSplit, held: Range<i64>, context: &Context) -> Result<()> {
        let known = split.landmark.filter(|landmark| landmark.offset >= held.start);
        let from = known.map_or(split.next, |landmark| landmark.offset);
        let (mut builder, mut found, mut last) = (RecordsBuilder::new(&self.schema)?, None, None);
        let reached = match from..held.end {
            wanted if wanted.is_empty() => from,
            wanted => self.source.log.read_in_order(&split.partition, wanted, |message| {
                last = landmark_of(message);
                if message.offset < Some(split.next) { found = last } else { builder.push(message) }
            })?,
        };
        if found.is_some() && found != known {
            return Err(another_log(split, format!("it has another record at offset {from}")));
        }
        if reached > split.next {
            // A bad record must stop the job with the position still before it.
            let records = builder.finish()?;
            (split.next, split.landmark) = (reached, last);
            context.emit(split.clone(), records);
        } else if held.end > split.next && self.source.log.existing_bounds(&split.partition)?.start <= from {
            let message = format!("{} did not give its record at offset {reached}", split.partition);
            return Err(Error::unavailable(message));
        } else {
            context.advance(split.clone());
        }
        Ok(())
    }
}

fn another_log(split: &DenseSplit, difference: String) -> Error {
    let (partition, next) = (&split.partition, split.next);
    Error::handoff(format!("{partition} is not the log that the job has read up to offset {next}\n{difference}"))
        .with_help("it was made again, or has lost records in a failover; check the address, or begin a new job")
        .with_payload(partition.clone())
}

impl<L: DenseLog> BlockingSplitReader for DenseReader<L> {
    type Split = DenseSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<DenseSplit>) -> Result<()> {
        self.splits.extend(splits.into_iter().map(|split| DenseSplit { log_end: None, ..split }));
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        let Some(mut split) = self.splits.pop_front() else { return Ok(()) };
        if split.stop.is_some_and(|stop| split.next >= stop) {
            context.finish(split);
            return Ok(());
        }
        let has_read = context.wants(&split.id()) && self.turn(&mut split, context)?;
        self.splits.push_back(split);
        self.idle_turns = if has_read { 0 } else { self.idle_turns + 1 };
        if self.idle_turns >= self.splits.len() {
            self.idle_turns = 0;
            context.wait(IDLE_PAUSE);
        }
        Ok(())
    }
}
