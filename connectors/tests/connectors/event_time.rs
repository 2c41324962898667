//! Watermarks over archives, plain files and Kafka.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray, StructArray, TimestampMicrosecondArray};
use hybrid_source::{Checkpoint, Event, Source, TimedBatch, Watermarks};
use hybrid_source_connectors::{ArchiveSource, FileSource, Handoff, Layout, OnError, Records, ValueOptions};
use hybrid_source_testkit::kafka::{Broker, Record, Topic};
use serde_json::Value;
use tempfile::TempDir;

use crate::orders::*;
use crate::support::*;
use crate::warnings::Warnings;

const START: i64 = 1_767_225_600_000;
const DELAY: i64 = 5000;
const DRIFT: i64 = 30_000;
const FILE_ROWS: i64 = 50;

/// A record a second, up to 4 s out of order.
fn time(partition: i32, offset: i64) -> i64 {
    START + offset * 1000 - fastrand::Rng::with_seed((offset * 64 + i64::from(partition)) as u64).i64(0..=4000)
}

fn event(partition: i32, offset: i64) -> String {
    format!(r#"{{"p":{partition},"o":{offset},"at":{}}}"#, time(partition, offset))
}

fn lines(partition: i32, offsets: Range<i64>) -> String {
    offsets.map(|offset| event(partition, offset) + "\n").collect()
}

fn by_field() -> ValueOptions {
    ValueOptions::json().timestamp_field("at")
}

fn delayed() -> Watermarks<Records> {
    Watermarks::bounded_delay(Duration::from_millis(DELAY as u64))
}

fn aligned() -> Watermarks<Records> {
    delayed().max_drift(Duration::from_millis(DRIFT as u64))
}

fn produce(topic: &Topic, end: i64) {
    let records = |partition| (0..end).map(move |offset| Record::new(partition, event(partition, offset)));
    topic.produce((0..topic.partitions()).flat_map(records));
}

fn archive_files(folder: &Path, topic: &str, partition: i32, files: i64) {
    for first in (0..files).map(|file| file * FILE_ROWS) {
        write(folder, &confluent_name(topic, partition, first), lines(partition, first..first + FILE_ROWS));
    }
}

fn archive(folder: &TempDir, layout: Layout) -> ArchiveSource {
    ArchiveSource::builder(url(folder), layout).value(by_field()).build().unwrap()
}

#[derive(Default)]
struct Seen {
    rows: Vec<Value>,
    watermark: Option<i64>,
    /// The number of rows at each watermark of the history.
    progress: Vec<usize>,
    watermark_at_switch: Option<i64>,
    /// The furthest that a batch began ahead of the watermark.
    lead: i64,
}

/// Reads to the end, with a crash after every so many batches. No record may be late.
async fn read<S: Source<Batch = Records>>(
    source: impl Fn() -> S,
    watermarks: Watermarks<Records>,
    batches_per_run: usize,
) -> Seen {
    let (mut seen, mut checkpoint, mut has_switched) = (Seen::default(), Checkpoint::default(), false);
    for readers in [2, 1, 3].into_iter().cycle() {
        let builder = source().stream().parallelism(readers).watermarks(watermarks.clone());
        let (mut stream, mut batches) = (builder.restore(checkpoint).start().await.unwrap(), 0);
        while batches < batches_per_run {
            match next_event(&mut stream).await.unwrap() {
                Some(Event::Batch(batch)) => {
                    let times = batch.event_times();
                    assert!(times.iter().all(|&time| Some(time) >= seen.watermark), "a record is late");
                    seen.lead = seen.lead.max(times[0] - seen.watermark.unwrap_or(times[0]));
                    seen.rows.extend(rows_of(&batch));
                    batches += 1;
                }
                Some(Event::Watermark(watermark)) => {
                    assert!(seen.watermark.replace(watermark) <= Some(watermark), "the watermark fell");
                    seen.progress.extend((!has_switched && watermark < i64::MAX).then_some(seen.rows.len()));
                }
                Some(Event::Switched(_)) => (has_switched, seen.watermark_at_switch) = (true, seen.watermark),
                Some(_) => {}
                None => return seen,
            }
        }
        checkpoint = Checkpoint::from_bytes(&stream.snapshot().unwrap().to_bytes()).unwrap();
    }
    unreachable!()
}

impl Seen {
    /// A batch may begin a record's interval and its disorder after the newest before it.
    #[track_caller]
    fn assert_aligned(&self) {
        assert!(self.lead <= DELAY + DRIFT + 1000 + 4000, "a batch began {} ms after the watermark", self.lead);
    }

    #[track_caller]
    fn assert_windows_closed_on_the_way(&self) {
        let early = self.progress.iter().filter(|&&rows| rows <= self.rows.len() / 2).count();
        assert!(early >= 3, "watermarks came after {:?} of {} rows", self.progress, self.rows.len());
    }
}

async fn backfill_eight_partitions(broker: Broker) {
    let (topic, folder) = (broker.topic("events", 8), TempDir::new().unwrap());
    produce(&topic, 600);
    (0..8).for_each(|partition| archive_files(folder.path(), topic.name(), partition, 8));
    if broker.is_real() {
        (0..8).for_each(|partition| topic.delete_records_before(partition, 300));
    }
    let chain = || archive(&folder, Layout::confluent()).then_kafka(to_latest(&topic).build().unwrap());
    for batches_per_run in [usize::MAX, 7] {
        assert_exact(&read(chain, delayed(), batches_per_run).await.rows, 8, 0..600);
        let seen = read(chain, aligned(), batches_per_run).await;
        assert_exact(&seen.rows, 8, 0..600);
        seen.assert_aligned();
        seen.assert_windows_closed_on_the_way();
    }
}

#[tokio::test]
async fn an_archive_and_then_kafka_has_no_late_record_also_across_crashes() {
    backfill_eight_partitions(Broker::embedded()).await;
}

#[tokio::test]
#[ignore = "needs Java and Maven"]
async fn an_archive_and_then_real_kafka_has_no_late_record_also_across_crashes() {
    backfill_eight_partitions(Broker::real()).await;
}

#[tokio::test]
async fn the_watermark_stops_where_kafka_takes_over_a_short_or_an_unarchived_partition() {
    for (short_files, expected) in [(2, time(1, 2 * FILE_ROWS)), (0, time(1, 0))] {
        let (topic, folder) = (Broker::embedded().topic("events", 2), TempDir::new().unwrap());
        produce(&topic, 500);
        archive_files(folder.path(), topic.name(), 0, 8);
        archive_files(folder.path(), topic.name(), 1, short_files);
        let chain = || archive(&folder, Layout::confluent()).then_kafka(to_latest(&topic).build().unwrap());
        let seen = read(chain, aligned(), usize::MAX).await;
        assert_exact(&seen.rows, 2, 0..500);
        assert!((expected - DELAY..=expected).contains(&seen.watermark_at_switch.unwrap()));
    }
}

#[tokio::test]
async fn a_partition_that_has_long_been_silent_holds_the_backfill_unless_splits_may_be_idle() {
    let (topic, folder) = (Broker::embedded().topic("events", 2), TempDir::new().unwrap());
    for (partition, files) in [(0, 8), (1, 1)] {
        topic.produce((0..files * FILE_ROWS).map(|offset| Record::new(partition, event(partition, offset))));
        archive_files(folder.path(), topic.name(), partition, files);
    }
    let chain = || archive(&folder, Layout::confluent()).then_kafka(to_latest(&topic).build().unwrap());
    for (watermarks, expected) in [(aligned(), 50), (aligned().idle_after(Duration::from_secs(60)), 400)] {
        let seconds = (read(chain, watermarks, usize::MAX).await.watermark_at_switch.unwrap() - START) / 1000;
        assert!((expected - 11..expected).contains(&seconds), "{seconds}");
    }
}

#[tokio::test]
async fn more_partitions_than_can_be_open_advance_together() {
    let folder = TempDir::new().unwrap();
    (0..100).for_each(|partition| archive_files(folder.path(), "events", partition, 8));
    let seen = read(|| archive(&folder, Layout::confluent()), aligned(), usize::MAX).await;
    assert_exact(&seen.rows, 100, 0..8 * FILE_ROWS);
    seen.assert_aligned();
    seen.assert_windows_closed_on_the_way();
}

/// As Spark dumps a topic: one partition after another in each file.
fn dump_parquet(folder: &Path, name: &str, partitions: Range<i32>, offsets: Range<i64>, is_nested: bool) {
    let places: Vec<_> = partitions.flat_map(|p| offsets.clone().map(move |offset| (p, offset))).collect();
    let partitions: ArrayRef = Arc::new(Int32Array::from_iter_values(places.iter().map(|place| place.0)));
    let offsets: ArrayRef = Arc::new(Int64Array::from_iter_values(places.iter().map(|place| place.1)));
    let times = TimestampMicrosecondArray::from_iter_values(places.iter().map(|&(p, offset)| time(p, offset) * 1000));
    let mut columns = vec![("partition", partitions.clone()), ("offset", offsets.clone())];
    if is_nested {
        let fields = vec![("p", partitions), ("o", offsets), ("at", Arc::new(times))];
        columns.push(("value", Arc::new(StructArray::try_from(fields).unwrap())));
    } else {
        let values = StringArray::from_iter_values(places.iter().map(|&(p, offset)| event(p, offset)));
        columns.extend([("timestamp", Arc::new(times) as ArrayRef), ("value", Arc::new(values))]);
    }
    write(folder, name, parquet(columns, 70));
}

#[tokio::test]
async fn partitions_that_share_files_have_no_late_record() {
    let folder = TempDir::new().unwrap();
    (0..8).for_each(|file| {
        dump_parquet(folder.path(), &format!("{file}.parquet"), 0..4, file * 50..file * 50 + 50, false)
    });
    for batches_per_run in [usize::MAX, 3] {
        let seen = read(|| archive(&folder, Layout::columns()), aligned(), batches_per_run).await;
        assert_exact(&seen.rows, 4, 0..400);
        seen.assert_windows_closed_on_the_way();
    }
}

#[tokio::test]
async fn parquet_files_are_read_by_their_least_time_whatever_their_names_and_their_rows_order() {
    for is_nested in [false, true] {
        let (topic, folder) = (Broker::embedded().topic("events", 8), TempDir::new().unwrap());
        let record = |p, offset| Record::new(p, event(p, offset)).timestamp(time(p, offset));
        topic.produce((0..8).flat_map(|p| (0..600).map(move |offset| record(p, offset))));
        for (pair, file) in (0..4).flat_map(|pair| (0..10).map(move |file| (pair, file))) {
            let name = format!("{pair}/{}.parquet", file * 7 % 10);
            dump_parquet(folder.path(), &name, pair * 2..pair * 2 + 2, file * 50..file * 50 + 50, is_nested);
        }
        let value = if is_nested { by_field() } else { ValueOptions::bytes() };
        let files = || FileSource::builder(url(&folder)).value(value.clone()).split_size(4000).build().unwrap();
        let live = || to_latest(&topic).handoff(Handoff::new().verify(false)).build().unwrap();
        for (watermarks, batches_per_run) in [(delayed(), usize::MAX), (aligned(), 9)] {
            let seen = read(|| files().then_kafka(live()), watermarks, batches_per_run).await;
            assert_once(&seen.rows, 8, 0..600);
            assert!(seen.watermark_at_switch > Some(START + 300_000), "{:?}", seen.watermark_at_switch);
        }
    }
}

#[tokio::test]
#[ignore = "needs Java and Maven"]
async fn files_that_are_empty_or_past_a_handoff_by_time_do_not_move_the_watermark() {
    let (topic, folder) = (Broker::real().topic("events", 1), TempDir::new().unwrap());
    topic.produce((0..300).chain(305..400).map(|offset| Record::new(0, event(0, offset)).timestamp(time(0, offset))));
    dump_parquet(folder.path(), "empty.parquet", 0..1, 0..0, false);
    for file in 0..6 {
        dump_parquet(folder.path(), &format!("{file}.parquet"), 0..1, file * 50..file * 50 + 50, false);
    }
    for handoff in [Handoff::new().at(START + 120_000), Handoff::new().at_newest()] {
        let live = || to_latest(&topic).handoff(handoff.clone()).build().unwrap();
        let chain = || FileSource::builder(url(&folder)).build().unwrap().then_kafka(live());
        assert_eq!(read(chain, aligned(), usize::MAX).await.rows.len(), 395);
    }
}

#[tokio::test]
async fn files_without_statistics_hold_the_watermark_unless_they_are_said_to_be_in_time_order() {
    let folder = TempDir::new().unwrap();
    for (file, partition) in (0..150).flat_map(|file| (0..4).map(move |partition| (file, partition))) {
        write(folder.path(), &format!("{file}/{partition}.jsonl"), lines(partition, file * 10..file * 10 + 10));
    }
    let files = |ordered| FileSource::builder(url(&folder)).value(by_field()).time_ordered(ordered).build().unwrap();
    let seen = read(|| files(false), aligned(), usize::MAX).await;
    assert_eq!((seen.rows.len(), seen.progress, seen.watermark), (6000, vec![], Some(i64::MAX)));
    for (watermarks, batches_per_run) in [(delayed(), usize::MAX), (aligned(), usize::MAX), (aligned(), 37)] {
        let seen = read(|| files(true), watermarks, batches_per_run).await;
        assert_once(&seen.rows, 4, 0..1500);
        seen.assert_windows_closed_on_the_way();
    }
}

/// One partition is so far ahead, and so large, that its fetching stops and starts.
#[tokio::test]
#[ignore = "needs Java and Maven"]
async fn kafka_partitions_that_are_set_aside_lose_nothing() {
    let topic = Broker::real().topic("events", 3);
    let padding = " ".repeat(10_000);
    for (partition, pace) in [(0, 1), (1, 2), (2, 50)] {
        let record =
            |offset| Record::new(partition, order(partition, offset) + &padding).timestamp(START + offset * pace * 100);
        topic.produce((0..9000).map(record));
    }
    let source = || to_latest(&topic).value(ValueOptions::json()).option("fetch.wait.max.ms", "20").build().unwrap();
    for batches_per_run in [usize::MAX, 120] {
        let seen = read(source, aligned(), batches_per_run).await;
        assert_exact(&seen.rows, 3, 0..9000);
        seen.assert_aligned();
    }
}

async fn read_one_file(
    content: &str,
    value: ValueOptions,
    watermarks: Watermarks<Records>,
) -> hybrid_source::Result<(usize, u64, u64)> {
    let folder = TempDir::new().unwrap();
    for (number, part) in content.split('|').enumerate() {
        write(folder.path(), &format!("strays+0+{:010}.json", number * 2), part);
    }
    let source = ArchiveSource::builder(url(&folder), Layout::confluent()).value(value).build()?;
    let (mut stream, mut rows) = (source.stream().watermarks(watermarks).start().await?, Vec::new());
    read_until(&mut stream, &mut rows, usize::MAX).await?;
    Ok((rows.len(), stream.schema().skipped(), stream.late_records()))
}

#[tokio::test]
async fn a_null_or_unreadable_time_is_named_or_skipped() {
    for (bad, reason) in [("null", "its event time `at` is null"), (r#""soon""#, "soon")] {
        let content = format!("{{\"at\":\"2026-01-05T10:00:00Z\"}}\n{{\"at\":{bad}}}\n");
        let error = read_one_file(&content, by_field(), delayed()).await.unwrap_err();
        assert_says(&error, &["strays+0+0000000000.json", "line 2", reason]);
        assert_eq!(read_one_file(&content, by_field().on_error(OnError::Skip), delayed()).await.unwrap(), (1, 1, 0));
    }
    let error = read_one_file("{}\n", ValueOptions::bytes(), delayed()).await.unwrap_err();
    assert_says(&error, &["line 1", "it has no event time", "timestamp_field"]);
}

#[tokio::test]
async fn one_time_far_in_the_future_is_never_silent_and_can_be_bounded() {
    let line = |year, second| format!("{{\"at\":\"{year}-01-05T10:00:0{second}Z\"}}\n");
    let content =
        [line(2026, 0), line(2026, 1), "|".into(), line(2026, 2), line(2062, 3), "|".into(), line(2026, 4)].concat();
    let warnings = Warnings::about("`strays/0`");
    assert_eq!(read_one_file(&content, by_field(), delayed()).await.unwrap(), (5, 0, 1));
    let bounded = delayed().max_jump(Duration::from_secs(3600));
    assert_eq!(read_one_file(&content, by_field(), bounded).await.unwrap(), (5, 0, 0));
    warnings.assert_are(&["when the watermark was 2062-01-05T09:59:58Z", "gave 2062-01-05T10:00:03Z, which is past"]);
}
