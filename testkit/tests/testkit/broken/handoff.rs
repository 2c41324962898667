//! The ready live source over a log in memory passes every suite, and a wrong log or history does not.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{
    BlockingSplitReader, Boundedness, Error, FetchContext, OwnerEnumerator, Result, Source, SourceContext,
    SourceReaderBase, SourceSwitchContext, Split, SplitId, Versioned,
};
use hybrid_source_handoff::{Cut, DenseLog, DenseSource, DenseStart, History, HistoryEnd, Tally};
use hybrid_source_records::{Message, RecordSchema, Records, RecordsBuilder, TopicPartition};
use hybrid_source_testkit::conformance::handoff::HandoffFixture;
use hybrid_source_testkit::conformance::{Fixture, Requests};
use hybrid_source_testkit::{conformance, history_conformance, live_conformance};
use serde::{Deserialize, Serialize};

use super::assert_caught;
use super::connector::Service;

mod suite {
    pub(super) use hybrid_source_testkit::conformance::handoff::history::*;
    pub(super) use hybrid_source_testkit::conformance::handoff::live::*;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bug {
    None,
    BoundsIgnoreTheTrim,
    BoundsOfAnyPartition,
    OffsetsCountFromTheStart,
    TellsOnlyItsLastOffset,
    EndsOneTooSoon,
    TellsNoLastRecord,
}

thread_local! {
    static BUG: Cell<Bug> = const { Cell::new(Bug::None) };
}

fn value(split: usize, id: i64) -> Vec<u8> {
    format!("{split}/{id}").into()
}

fn with_message(split: usize, id: i64, offset: i64, visit: impl FnOnce(Message<'_>)) {
    let (value, mut message) = (value(split, id), Message::default());
    (message.topic, message.partition, message.offset) = (Some("t"), Some(split as i32), Some(offset));
    (message.value, message.timestamp) = (Some(&value[..]), Some(id));
    visit(message);
}

fn places(batch: &Records) -> Vec<(usize, i64)> {
    (0..batch.len()).map(|row| (batch.partitions().value(row) as usize, batch.offsets().value(row))).collect()
}

fn by_partition(offsets: &[i64]) -> impl Iterator<Item = (TopicPartition, i64)> {
    (0..).map(|number| TopicPartition::new("t", number)).zip(offsets.iter().copied())
}

#[derive(Clone)]
struct Log(Arc<Mutex<Service>>, Bug);

impl Log {
    fn lists(&self) -> Result<Vec<Range<i64>>> {
        Service::ask(&self.0).ok_or_else(|| Error::unavailable("it is down"))
    }
}

impl DenseLog for Log {
    fn identity(&self) -> String {
        format!("log {:p}", self.0)
    }

    fn topic(&self) -> &str {
        "t"
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        Ok((0..self.lists()?.len() as i32).collect())
    }

    fn bounds(&self, partition: i32) -> Result<Option<Range<i64>>> {
        let list = self.lists()?.get(partition as usize).cloned();
        Ok(match self.1 {
            Bug::BoundsIgnoreTheTrim => list.map(|list| 0..list.end),
            Bug::BoundsOfAnyPartition => Some(list.unwrap_or_default()),
            _ => list,
        })
    }

    fn read(&self, partition: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
        let list = self.lists()?[partition as usize].clone();
        let shift = if self.1 == Bug::OffsetsCountFromTheStart { list.start } else { 0 };
        for offset in offsets.filter(|offset| list.contains(&(offset + shift))) {
            with_message(partition as usize, offset + shift, offset, &mut *visit);
        }
        Ok(())
    }
}

impl Fixture for Log {
    type Source = DenseSource<Self>;

    fn create(splits: usize) -> Self {
        Self(Service::of(splits), BUG.get())
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0.lock().unwrap().lists[split].end = ids.end;
    }

    fn source(&self, boundedness: Boundedness) -> Self::Source {
        let source = DenseSource::new(self.clone()).batch_size(4).discover(Duration::from_millis(50));
        if boundedness == Boundedness::Bounded { source.stop_at_latest() } else { source }
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }

    fn add_split(&mut self, _: usize) {
        self.0.lock().unwrap().lists.push(0..0);
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.0.lock().unwrap().lists[split].start = id;
    }

    fn intercept(&mut self, requests: Requests) {
        self.0.lock().unwrap().requests = requests;
    }

    fn fail(&mut self) {
        self.0.lock().unwrap().is_down = true;
    }

    fn recover(&mut self) {
        self.0.lock().unwrap().is_down = false;
    }

    fn start(&self, firsts: &[i64]) -> DenseStart {
        DenseStart::Offsets(by_partition(firsts).collect())
    }

    fn source_ending(&self, ends: &[i64]) -> Self::Source {
        self.source(Boundedness::Bounded).stop_at(by_partition(ends))
    }
}

impl HandoffFixture for Log {
    fn topic(&self) -> String {
        "t".into()
    }

    fn value(split: usize, id: i64) -> Vec<u8> {
        value(split, id)
    }
}

/// Each split's ids, which may have holes.
#[derive(Clone)]
struct Rows(Vec<Vec<i64>>, Bug);

#[derive(Clone, Serialize, Deserialize)]
struct Unread {
    split: usize,
    ids: Vec<i64>,
    given: Tally,
}

impl Versioned for Unread {
    const KIND: &'static str = "unread";
}

impl Split for Unread {
    fn id(&self) -> SplitId {
        self.split.to_string().into()
    }
}

struct RowReader(RecordSchema, Vec<Unread>);

impl BlockingSplitReader for RowReader {
    type Split = Unread;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<Unread>) -> Result<()> {
        self.1.extend(splits);
        Ok(())
    }

    fn fetch(&mut self, context: &FetchContext<Unread, Records>) -> Result<()> {
        let Some(mut unread) = self.1.pop() else { return Ok(()) };
        while !unread.ids.is_empty() {
            let mut builder = RecordsBuilder::new(&self.0)?;
            for id in unread.ids.drain(..unread.ids.len().min(4)) {
                with_message(unread.split, id, id, |message| builder.push(&message));
            }
            let records = builder.finish()?;
            unread.given.add(&records);
            context.emit(unread.clone(), records);
        }
        context.finish(unread);
        Ok(())
    }
}

impl Source for Rows {
    type Batch = Records;
    type Split = Unread;
    type Start = ();
    type Enumerator = OwnerEnumerator<Unread>;
    type Reader = SourceReaderBase<Unread, Records>;

    fn identity(&self) -> String {
        "rows".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<Records>) -> Result<Self::Enumerator> {
        let unread = |(split, ids)| Unread { split, ids, given: Tally::default() };
        Ok(OwnerEnumerator::new(self.0.iter().cloned().enumerate().map(unread)))
    }

    async fn restore_enumerator(&self, (): (), _: &SourceContext<Records>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::restore())
    }

    fn create_reader(&self, run: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(RowReader(run.schema().clone(), Vec::new())))
    }
}

impl History for Rows {
    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd> {
        let mut handover =
            Tally::handover(switch.previous_splits().iter().map(|own| (own.id().to_string(), &own.given)))?;
        if self.1 != Bug::None {
            handover.findings.clear();
        }
        for cut in &mut handover.cuts {
            match self.1 {
                Bug::TellsOnlyItsLastOffset => *cut = Cut::new(cut.partition.clone(), cut.offset),
                Bug::EndsOneTooSoon => *cut = Cut::new(cut.partition.clone(), cut.offset - 1),
                Bug::TellsNoLastRecord => cut.given.last = None,
                _ => {}
            }
        }
        Ok(HistoryEnd::Offsets(Box::new(handover)))
    }
}

impl Fixture for Rows {
    type Source = Self;

    fn create(splits: usize) -> Self {
        Self(vec![Vec::new(); splits], BUG.get())
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0[split].extend(ids);
    }

    fn source(&self, _: Boundedness) -> Self {
        self.clone()
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }
}

impl HandoffFixture for Rows {
    fn topic(&self) -> String {
        "t".into()
    }

    fn value(split: usize, id: i64) -> Vec<u8> {
        value(split, id)
    }
}

conformance!(dense_source, Log, unbounded, timed, growing, trimmed, failing, intercepted, started, stopped);
live_conformance!(dense_log, Log, trimmed);
live_conformance!(dense_log_that_is_only_live, Log, only_live, trimmed);
history_conformance!(rows, Rows);

caught! {
    bounds_that_ignore_a_trim: BoundsIgnoreTheTrim, its_log_tells_what_has_expired::<Log>,
        "a log tells which offsets have expired", "gave Some(0..12), and not Some(5..12)";
    bounds_of_a_partition_that_is_not_there: BoundsOfAnyPartition, its_log_tells_its_partitions_and_bounds::<Log>,
        "a log tells what it holds", "`bounds` of partition 2";
    offsets_that_a_trim_moves: OffsetsCountFromTheStart, its_log_tells_what_has_expired::<Log>,
        "a log tells which offsets have expired", "`next` of partition 0 at 5";
    a_hole_that_is_not_told: TellsOnlyItsLastOffset, never_passes_a_hole_that_the_log_has::<Rows>,
        "history brings every hole before the judge", "missing 4";
    an_expired_hole_that_is_not_told: TellsOnlyItsLastOffset, refuses_a_hole_that_has_expired::<Rows>,
        "a hole that the log cannot explain is a gap", "it came to its end";
    a_beginning_that_is_not_told: TellsOnlyItsLastOffset, never_begins_after_the_log_does::<Rows>,
        "history tells the judge where it begins", "missing 0..=1";
    an_end_that_is_one_too_soon: EndsOneTooSoon, tells_where_it_ends::<Rows>,
        "history tells the offset after its last record", "repeated 12";
    a_last_record_that_is_not_told: TellsNoLastRecord, refuses_another_log::<Rows>,
        "history tells its last record", "they differ";
}
