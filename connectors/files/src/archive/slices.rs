//! Divides an archive where files begin, so that each slice can be read and judged by itself.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, mpsc};

use futures::TryStreamExt;
use hybrid_source::{Error, Result, Source};
use hybrid_source_handoff::Cut;
use hybrid_source_records::{RecordSchema, TopicPartition};
use hybrid_source_tables::Choice;

use super::catalog::{AssumedEnd, Catalog, FileId, Log, RESTARTS, Segment, lowest};
use super::checks::Checks;
use super::position::Start;
use super::table::{Scope, Wanted};
use super::window::{Span, Window};
use super::{ArchiveSource, ArchiveStart};

/// The files on each side of a slice that its overlaps are judged by.
const MARGIN: usize = 2 * (RESTARTS + 1);

/// One listing of an archive. Every call blocks.
pub struct Listing {
    source: ArchiveSource,
    schema: RecordSchema,
    catalog: Arc<Catalog>,
    /// For each file of a partition, the highest offset that it or an earlier one is known to hold.
    reaches: BTreeMap<TopicPartition, Vec<i64>>,
}

/// A partition's way through its files.
struct Front<'a> {
    span: &'a Span,
    segments: &'a [Segment],
    /// The files that no slice has taken.
    ahead: Range<usize>,
    offset: i64,
    /// The files up to here can be judged only in one walk.
    is_indivisible: bool,
}

impl ArchiveSource {
    /// Lists the archive, to divide it among machines. Blocks.
    pub fn listing(&self, schema: &RecordSchema) -> Result<Listing> {
        self.listing_of(self.0.store.first_snapshot(), schema)
    }

    /// The same once Kafka has handed back, when a table is read at its newest snapshot.
    pub fn newest_listing(&self, schema: &RecordSchema) -> Result<Listing> {
        self.0.listed().sampled = None;
        self.listing_of(self.0.newest_snapshot(), schema)
    }

    fn listing_of(&self, snapshot: Choice, schema: &RecordSchema) -> Result<Listing> {
        // After Kafka has handed back, slices go past the archive's own stop.
        let wanted = Wanted { is_stopped: self.0.live.is_none(), ..self.0.scope_from(None).wanted };
        let catalog = self.0.list_with(schema, &Scope { snapshot, wanted }, None, true)?;
        let highest = |reach: &mut i64, segment: &Segment| {
            *reach = segment.last.unwrap_or(segment.key()).max(*reach);
            Some(*reach)
        };
        let reaches = |(partition, log): (&TopicPartition, &Log)| {
            (partition.clone(), log.segments.iter().scan(0, highest).collect())
        };
        let reaches = catalog.logs.iter().map(reaches).collect();
        Ok(Listing { source: self.clone(), schema: schema.clone(), catalog, reaches })
    }

    /// Whether it starts or stops at a time.
    pub fn is_bounded_by_time(&self) -> bool {
        self.0.stop.time.is_some() || matches!(self.0.start, Some(ArchiveStart(Start::Time(_))))
    }
}

/// How many files hold something below `offset`, going by where they begin.
fn count_below(segments: &[Segment], offset: i64) -> usize {
    let by_key = segments.partition_point(|segment| segment.key() < offset);
    by_key + usize::from(by_key < segments.len() && lowest(segments, by_key) < offset)
}

impl Listing {
    /// The files as they were when the span was planned.
    fn segments(&self, span: &Span) -> (usize, &[Segment]) {
        let all = self.catalog.logs.get(&span.partition).map_or(&[][..], |log| &log.segments);
        // A compaction may have put the span's rows into any file.
        if self.catalog.table.is_some() {
            return (0, all);
        }
        let end = all.partition_point(|segment| Some(segment.key()) <= span.newest_file);
        let start = all[..end].partition_point(|segment| Some(segment.key()) < span.oldest_file);
        (start, &all[start..end])
    }

    /// The offset by which the partition's newest file is known.
    pub fn newest_file(&self, partition: &TopicPartition) -> Option<i64> {
        self.catalog.logs.get(partition)?.segments.last().map(Segment::key)
    }

    /// All that the source's settings select.
    pub fn history(&self) -> Vec<Span> {
        let archive = &self.source.0;
        let mut starts = BTreeMap::new();
        if let Some(ArchiveStart(Start::After(given))) = &archive.start {
            starts.extend(given.cuts.iter().map(|cut| (&cut.partition, (cut.offset, None))));
        }
        for (partition, log) in &self.catalog.logs {
            starts.entry(partition).or_insert((lowest(&log.segments, 0), Some(log.segments[0].key())));
        }
        let span = |(partition, (from, oldest_file)): (&TopicPartition, _)| Span {
            partition: partition.clone(),
            from,
            to: archive.stop.offsets.get(partition).copied().unwrap_or(i64::MAX),
            oldest_file,
            newest_file: self.newest_file(partition),
        };
        starts.into_iter().map(span).collect()
    }

    /// Where a run would end each span. Only their last files are read.
    pub fn cuts(&self, spans: &[Span]) -> Result<Vec<Cut>> {
        let tail = |span: &Span| {
            let (skipped, segments) = self.segments(span);
            let Some(index) = count_below(segments, span.to).checked_sub(1) else { return span.clone() };
            let from = match segments[index].last.filter(|_| self.catalog.has_offsets) {
                Some(_) => self.reaches[&span.partition][skipped + index].min(span.to - 1),
                None => lowest(segments, index),
            };
            if from > span.from { Span { from, oldest_file: None, ..span.clone() } } else { span.clone() }
        };
        self.read_through(&spans.iter().map(tail).collect::<Vec<_>>())
    }

    fn read_through(&self, spans: &[Span]) -> Result<Vec<Cut>> {
        let (sender, ended) = mpsc::channel();
        let archive = self.source.sliced(spans, self.window(spans)?, BTreeMap::new());
        let chain = archive.ending_with(move |cuts| sender.send(cuts).map_err(Error::failed));
        hybrid_source_records::blocking::block_on(async {
            chain.stream().schema(self.schema.clone()).start().await?.try_for_each(async |_| Ok(())).await
        })??;
        ended.try_recv().map_err(Error::failed)
    }

    pub(crate) fn window(&self, spans: &[Span]) -> Result<Window> {
        let mut logs = Vec::new();
        for span in spans {
            let Some(log) = self.catalog.logs.get(&span.partition) else { continue };
            self.check_oldest(span, log)?;
            let (skipped, segments) = self.segments(span);
            let Some(last) = segments.len().checked_sub(1) else { continue };
            let reaching = self.reaches[&span.partition].partition_point(|&reach| reach < span.from);
            let (start, end) = (reaching.saturating_sub(skipped + MARGIN), count_below(segments, span.to) + MARGIN);
            // Files that share a start count as one.
            let keys = segments[start.min(last)].key()..=segments[end.min(last)].key();
            let start = segments.partition_point(|segment| segment.key() < *keys.start());
            let segments = segments[start..].iter().take_while(|segment| keys.contains(&segment.key()));
            let own = Log {
                segments: segments.copied().collect(),
                covered: log.covered.clone(),
                has_earlier_files: skipped + start > 0,
                ..*log
            };
            logs.push((span.partition.clone(), own));
        }
        Ok(Window::of(&self.catalog, logs))
    }

    /// A cut goes by the newest files alone. Where Kafka does not follow it, each slice checks its own files against it.
    pub fn window_below(&self, spans: &[Span], cuts: &BTreeMap<&TopicPartition, i64>) -> Result<Window> {
        let (archive, mut window) = (&self.source.0, self.window(spans)?);
        for span in spans.iter().filter(|span| archive.live_for(&span.partition).is_none()) {
            let (partition, (_, segments)) = (&span.partition, self.segments(span));
            let stop = archive.stop.offsets.get(partition).copied().unwrap_or(i64::MAX);
            // A cut before the newest file was made by a stop, which may have been raised since.
            let end = cuts.get(partition).filter(|&&cut| cut < stop && Some(cut) >= span.newest_file);
            if let Some((&offset, oldest)) = end.zip(segments.iter().nth_back(RESTARTS)) {
                window.assumed_ends.push((partition.clone(), AssumedEnd { offset, oldest_seen: oldest.key() }));
            }
        }
        Ok(window)
    }

    fn check_oldest(&self, span: &Span, log: &Log) -> Result<()> {
        let now = log.segments[0].key();
        if span.oldest_file.is_none_or(|planned| now <= planned) {
            return Ok(());
        }
        self.checks_of_oldest(span, log)?.0.deleted(span.from..now)
    }

    /// Where Kafka begins, if that is before the span's oldest file. A task that asked might be told a later offset.
    pub fn earlier_start(&self, span: &Span) -> Result<Option<i64>> {
        let Some((log, key)) = self.catalog.logs.get(&span.partition).zip(span.oldest_file) else { return Ok(None) };
        let (mut checks, file) = self.checks_of_oldest(span, log)?;
        if log.segments[0].first.is_some() {
            return Ok(checks.beginning(key, &file)?.map(|cut| cut.offset));
        }
        // The name gives only its end, so it is read.
        if checks.inquiry.first_in(&(0..key))?.is_none() {
            return Ok(None);
        }
        let cuts = self.read_through(&[Span { to: span.to.min(key + 1), ..span.clone() }])?;
        Ok(cuts.iter().find(|cut| cut.given.records == 0 && cut.doubt.is_some()).map(|cut| cut.offset))
    }

    fn checks_of_oldest(&self, span: &Span, log: &Log) -> Result<(Checks, String)> {
        let (archive, oldest) = (&self.source.0, &log.segments[0]);
        let file = archive.store.name(&self.catalog.files[oldest.file as usize].path);
        let reach = Some((oldest.key(), file.clone()));
        Ok((Checks::new(archive.clone(), &self.catalog, span.partition.clone(), &self.schema, reach)?, file))
    }

    /// Slices of up to `most_bytes`, oldest first, until they have `most_offsets`. Neither limit divides a file.
    pub fn slices(&self, spans: &[Span], most_bytes: u64, most_offsets: u64) -> Vec<Vec<Span>> {
        let mut fronts: Vec<_> = spans.iter().map(|span| self.front(span)).collect();
        let (mut slices, mut planned) = (Vec::new(), 0);
        slices.extend(fronts.iter().filter(|front| front.ahead.is_empty()).map(|front| vec![front.span.clone()]));
        let groups = self.catalog.groups(spans.iter().map(|span| &span.partition));
        let mut open: BTreeMap<_, (u64, BTreeMap<usize, Span>)> = BTreeMap::new();
        let mut taken = HashSet::new();
        for readers in in_turn(&fronts).chunk_by(|a, b| a.0 == b.0) {
            let file = readers[0].0;
            taken.insert(file);
            for (number, &(_, place)) in readers.iter().enumerate() {
                let has_live = self.source.0.live_for(&spans[place].partition).is_some();
                let (bytes, slice) = open.entry((groups[place], has_live)).or_default();
                let size = if number == 0 { self.catalog.files[file as usize].size } else { 0 };
                if size > 0 && *bytes + size > most_bytes && !slice.is_empty() {
                    slices.push(std::mem::take(slice).into_values().collect());
                    *bytes = 0;
                }
                *bytes += size;
                if let Some(gained) = fronts[place].advance(&taken) {
                    planned += gained.to.abs_diff(gained.from);
                    slice.entry(place).and_modify(|span| span.to = gained.to).or_insert(gained);
                }
            }
            if planned >= most_offsets {
                break;
            }
        }
        let rest = open.into_values().filter(|(_, slice)| !slice.is_empty());
        slices.extend(rest.map(|(_, slice)| slice.into_values().collect()));
        slices
    }

    fn front<'a>(&'a self, span: &'a Span) -> Front<'a> {
        let (_, segments) = self.segments(span);
        let start = count_below(segments, span.from + 1).saturating_sub(1);
        let end = count_below(segments, span.to).max(start + 1).min(segments.len());
        // After a doubt, a later count could come out right by chance.
        let is_indivisible =
            !self.catalog.has_offsets && self.catalog.logs.get(&span.partition).is_some_and(|log| !log.unbroken);
        Front { span, segments, ahead: start..end, offset: span.from, is_indivisible }
    }
}

/// Each file with each partition that needs it, in an order that moves all partitions along together.
fn in_turn(fronts: &[Front<'_>]) -> Vec<(FileId, usize)> {
    let (mut turns, mut ranks) = (Vec::new(), HashMap::<FileId, f64>::new());
    for (place, front) in fronts.iter().enumerate() {
        for index in front.ahead.clone() {
            let (file, share) = (front.segments[index].file, index as f64 / front.segments.len() as f64);
            ranks.entry(file).and_modify(|rank| *rank = rank.min(share)).or_insert(share);
            turns.push((file, place));
        }
    }
    turns.sort_by_cached_key(|&(file, place)| (ranks[&file].to_bits(), file, place));
    turns
}

impl Front<'_> {
    /// The offsets that no file is left to hold, now that these are taken.
    fn advance(&mut self, taken: &HashSet<FileId>) -> Option<Span> {
        while !self.ahead.is_empty() && taken.contains(&self.segments[self.ahead.start].file) {
            self.ahead.start += 1;
        }
        let to = match self.ahead.is_empty() {
            true => self.span.to,
            false if self.is_indivisible => return None,
            false => lowest(self.segments, self.ahead.start),
        };
        let from = self.offset;
        self.offset = from.max(to);
        let oldest_file = self.span.oldest_file.filter(|_| from == self.span.from);
        (from < to).then(|| Span { from, to, oldest_file, ..self.span.clone() })
    }
}
