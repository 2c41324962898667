//! Scans only those of a table's files that a job may need, going by the table's statistics.
//!
//! Statistics never decide where history begins or ends. So beside the files that may have wanted rows, it scans
//! on outwards until each partition's rows are known up to a row that is not wanted.
//!
//! Say that a job stops at 60, and the files have 0 to 49, 70 to 79 and 80 to 99. Only the first is wanted. The
//! second is scanned too, which shows the judge the hole 50 to 59. The third is passed over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use hybrid_source::Result;
use hybrid_source_records::{RecordSchema, TopicPartition};
use hybrid_source_tables::Bounds;

use super::Archive;
use super::catalog::FileId;
use super::scan::{self, Scans};
use super::table::{TableFiles, Wanted};
use crate::store::Entry;

/// A file whose statistics leave more partitions open than this is scanned.
const MOST_PARTITIONS: i64 = 4096;

/// Where a file's rows of one partition lie, if it has any.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    /// Below an offset that the job starts at, or in a partition that it does not read.
    Unread,
    /// Before the start time.
    Before,
    Within,
    /// Past the stop.
    After,
}

struct Selection<'a> {
    archive: &'a Archive,
    wanted: &'a Wanted,
    from_offsets: BTreeMap<&'a TopicPartition, i64>,
    /// That of rows which name none.
    default_topic: Option<Arc<str>>,
    /// All that the job can read, if that is known.
    topics: Option<BTreeSet<Arc<str>>>,
}

/// One partition's files on either side, with the nearest last, and what the scans have shown of it.
#[derive(Default)]
struct Edges {
    before: Vec<FileId>,
    after: Vec<FileId>,
    /// The last offset of each scanned file before the start.
    early_ends: BTreeSet<i64>,
    /// The lowest offset of the other scanned files.
    lowest: Option<i64>,
    /// The lowest of those past the stop.
    lowest_after: Option<i64>,
}

/// What was scanned, and what not.
pub(super) struct Scanned {
    pub(super) files: Vec<FileId>,
    pub(super) scans: Scans,
    /// The partitions of which files before the start time were passed over.
    pub(super) begun_late: BTreeSet<TopicPartition>,
    /// Those that the job reads, and that a file which was passed over may have.
    pub(super) spared_topics: BTreeSet<String>,
}

impl<'a> Selection<'a> {
    fn new(archive: &'a Archive, schema: &RecordSchema, table: &'a TableFiles) -> Result<Self> {
        let wanted = &table.state.wanted;
        let topic_of = |partition: &TopicPartition| Arc::from(partition.topic());
        let is_narrow = wanted.from_time.is_some() || !wanted.from_offsets.is_empty() || archive.stop.is_set();
        let topics = match &archive.live {
            _ if wanted.has_no_others => Some(wanted.from_offsets.iter().map(|(own, _)| topic_of(own)).collect()),
            _ if !archive.topics.is_empty() => Some(archive.topics.iter().map(|own| own.as_str().into()).collect()),
            Some(live) if is_narrow => Some(live.partitions()?.iter().map(topic_of).collect()),
            _ => None,
        };
        let default_topic = (!table.has_topics).then(|| schema.default_topic().unwrap_or_default().into());
        let from_offsets = wanted.from_offsets.iter().map(|(partition, offset)| (partition, *offset)).collect();
        Ok(Self { archive, wanted, from_offsets, default_topic, topics })
    }

    /// Those that the file may hold, of the topics that the job reads. `None` if they are not known.
    fn partitions(&self, bounds: &Bounds) -> Option<impl Iterator<Item = TopicPartition> + use<>> {
        let topics: Vec<_> = match (&self.default_topic, &bounds.topic) {
            (Some(only), _) => vec![only.clone()],
            (_, Some(own)) if own.start() == own.end() => vec![own.start().clone()],
            (_, Some(own)) => self.topics.as_ref()?.iter().filter(|topic| own.contains(topic)).cloned().collect(),
            (_, None) => return None,
        };
        let topics: Vec<_> = topics.into_iter().filter(|topic| self.archive.selects(topic)).collect();
        let numbers =
            bounds.partition.clone().filter(|own| *own.start() >= 0 && own.end() - own.start() < MOST_PARTITIONS)?;
        let numbers = i32::try_from(*numbers.start()).ok()?..=i32::try_from(*numbers.end()).ok()?;
        Some(
            topics
                .into_iter()
                .flat_map(move |topic| numbers.clone().map(move |number| TopicPartition::new(topic.clone(), number))),
        )
    }

    fn side(&self, bounds: &Bounds, partition: &TopicPartition) -> Side {
        let from = self.from_offsets.get(partition);
        if self.archive.leaves_out(partition) || (self.wanted.has_no_others && from.is_none()) {
            return Side::Unread;
        }
        let Some(offsets) = &bounds.offset else { return Side::Within };
        let ends_before = |all: &RangeInclusive<i64>, start: Option<&i64>| start.is_some_and(|start| all.end() < start);
        let begins_after = |all: &RangeInclusive<i64>, stop: Option<&i64>| {
            self.wanted.is_stopped && stop.is_some_and(|stop| all.start() >= stop)
        };
        let (times, stop) = (bounds.time.as_ref(), &self.archive.stop);
        // Below the start, a late time does not end a partition.
        let is_past_the_start = from.is_none_or(|from| offsets.start() >= from);
        let is_too_late = is_past_the_start && times.is_some_and(|times| begins_after(times, stop.time.as_ref()));
        if ends_before(offsets, from) {
            Side::Unread
        } else if times.is_some_and(|times| ends_before(times, self.wanted.from_time.as_ref())) {
            Side::Before
        } else if is_too_late || begins_after(offsets, stop.offsets.get(partition)) {
            Side::After
        } else {
            Side::Within
        }
    }
}

impl Edges {
    fn add(&mut self, side: Side, offsets: RangeInclusive<i64>) {
        let lower = |known: Option<i64>| Some(known.map_or(*offsets.start(), |known| known.min(*offsets.start())));
        match side {
            Side::Unread => {}
            Side::Before => _ = self.early_ends.insert(*offsets.end()),
            Side::Within => self.lowest = lower(self.lowest),
            Side::After => (self.lowest, self.lowest_after) = (lower(self.lowest), lower(self.lowest_after)),
        }
    }

    /// Up to `most` files on each side that may still have a row between the known unwanted ones.
    fn take_nearest(&mut self, bounds: &[Bounds], most: usize) -> Vec<FileId> {
        let floor = self.early_ends.range(..self.lowest.unwrap_or(i64::MAX)).next_back().copied();
        let ceiling = self.lowest_after.unwrap_or(i64::MAX);
        let before = std::iter::from_fn(|| self.before.pop_if(|file| Some(offsets_of(bounds, *file).1) > floor));
        let after = std::iter::from_fn(|| self.after.pop_if(|file| offsets_of(bounds, *file).0 < ceiling));
        before.take(most).chain(after.take(most)).collect()
    }
}

fn offsets_of(bounds: &[Bounds], file: FileId) -> (i64, i64) {
    bounds[file as usize].offset.clone().map_or((i64::MIN, i64::MAX), RangeInclusive::into_inner)
}

/// Blocks.
pub(super) fn scan_wanted(
    archive: &Archive,
    schema: &RecordSchema,
    (files, table): (&[Entry], &mut TableFiles),
    earlier: Option<&Scans>,
) -> Result<Scanned> {
    let bounds = std::mem::take(&mut table.bounds);
    let selection = Selection::new(archive, schema, table)?;
    let (mut next, mut edges, mut spared_topics) = (BTreeSet::new(), BTreeMap::<_, Edges>::new(), BTreeSet::new());
    for (file, own) in (0..).zip(&bounds) {
        let is_wanted = |partition| selection.side(own, &partition) == Side::Within;
        if selection.partitions(own).is_none_or(|mut all| all.any(is_wanted)) {
            next.insert(file);
            continue;
        }
        for partition in selection.partitions(own).into_iter().flatten() {
            if !spared_topics.contains(partition.topic()) {
                spared_topics.insert(partition.topic().to_owned());
            }
            match selection.side(own, &partition) {
                Side::Before => edges.entry(partition).or_default().before.push(file),
                Side::After => edges.entry(partition).or_default().after.push(file),
                Side::Unread | Side::Within => {}
            }
        }
    }
    // A table that has only other topics must not pass for an empty one.
    if next.is_empty() && spared_topics.is_empty() && !files.is_empty() && !selection.wanted.has_no_others {
        next.insert(0);
    }
    for own in edges.values_mut() {
        own.before.sort_by_key(|&file| offsets_of(&bounds, file).1);
        own.after.sort_by_key(|&file| Reverse(offsets_of(&bounds, file).0));
    }

    let (mut scanned, mut scans, mut most) = (BTreeSet::new(), Scans::default(), 1);
    loop {
        let entries = next.iter().map(|&file| (&files[file as usize], None)).collect();
        scans.absorb(scan::scan_all(archive, schema, entries, earlier)?);
        for &file in &next {
            for (partition, share) in scans.of(&files[file as usize]) {
                if let Some(own) = edges.get_mut(partition) {
                    own.add(selection.side(&bounds[file as usize], partition), share.first..=share.last);
                }
            }
        }
        scanned.append(&mut next);
        next.extend(edges.values_mut().flat_map(|own| own.take_nearest(&bounds, most)));
        if next.is_empty() {
            break;
        }
        next.retain(|file| !scanned.contains(file));
        most = files.len().min(2 * most);
    }
    tracing::debug!("the table's statistics leave {} of its {} files to scan", scanned.len(), files.len());

    let with = |has: fn(&Edges) -> bool| edges.iter().filter(|(_, own)| has(own)).map(|(key, _)| key.clone()).collect();
    table.cut_short = with(|own| !own.after.is_empty());
    Ok(Scanned {
        files: scanned.into_iter().collect(),
        scans,
        begun_late: with(|own| !own.before.is_empty()),
        spared_topics,
    })
}
