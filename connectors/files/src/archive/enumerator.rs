use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{
    Backlog, EnumeratorContext, Error, Outlook, QueueEnumerator, ReaderId, Result, SourceContext, SplitEnumerator,
    SplitId, Unread,
};
use hybrid_source_handoff::{Cut, Gap, Handover, as_time, check_files};
use hybrid_source_records::{Records, TopicPartition};

use super::Archive;
use super::catalog::Catalog;
use super::position::Start;
use super::split::{ArchiveSplit, Cursor};
use super::state::ArchiveState;

/// Gives each reader that asks the next partition. With watermarks, it deals them all at once.
pub struct ArchiveEnumerator {
    archive: Arc<Archive>,
    finished: Vec<(TopicPartition, Range<i64>)>,
    queue: QueueEnumerator<ArchiveSplit>,
    carried: Handover,
    is_restored: bool,
    live_from: i64,
    has_watermarks: bool,
    ended_at: Option<String>,
}

impl ArchiveEnumerator {
    /// Blocks.
    pub(super) fn plan(
        archive: &Arc<Archive>,
        catalog: &Catalog,
        start: Start,
        run: &SourceContext<Records>,
    ) -> Result<Self> {
        let is_returning = matches!(start, Start::Returning(_));
        let mut carried = match start {
            Start::Earliest => Handover::default(),
            Start::Time(millis) => Handover { seeking: Some(millis), ..Handover::default() },
            Start::After(handover) | Start::Returning(handover) => handover,
        };
        check_files(&mut carried, archive.live.as_ref(), &archive.handoff, run.schema())?;
        require_no_older_rows(archive, catalog, &std::mem::take(&mut carried.beginnings))?;
        let mut cursors = BTreeMap::new();
        let mut add_cursor = |cut: Cut, is_started| {
            cursors.entry(cut.partition.clone()).or_insert_with(|| Cursor::new(cut, is_started, catalog));
        };
        for mut cut in std::mem::take(&mut carried.cuts) {
            if carried.sparse && cut.bounds.within.is_some() {
                let file = cut.given.file.as_deref().unwrap_or_default();
                let reason =
                    format!("the archive before ends with {file}, which may have holes, so no count shows where");
                archive.handoff.pass_overlap(&cut.partition, &reason, "give this source a `start`")?;
                (cut.bounds.within, cut.proof.accepted_risk) = (None, true);
            }
            if let Some(empty) = carried.empty_ends.get(&cut.partition).filter(|empty| empty.contains(&cut.offset)) {
                cut.offset = empty.end;
            }
            if let Some(live) = archive.live_for(&cut.partition).filter(|_| is_returning) {
                let is_lost = cut.offset < cut.bounds.stop.unwrap_or(i64::MAX)
                    && live.has_lost(&cut.partition, cut.offset, run.schema())?;
                cut.bounds.returned_from = is_lost.then_some(cut.offset);
            }
            if !catalog.logs.contains_key(&cut.partition) || (is_returning && cut.bounds.returned_from.is_none()) {
                carried.cuts.push(cut);
                continue;
            }
            // A place among rows is one in the files of an earlier source.
            if !is_returning {
                cut.bounds.within = None;
            }
            add_cursor(cut, true);
        }
        if !is_returning {
            for partition in catalog.logs.keys() {
                add_cursor(Cut::at_start(partition.clone(), carried.seeking), false);
            }
        }
        carried.landmarks.retain(|partition, _| !cursors.contains_key(partition));
        let mut live_from = Unread::Nothing;
        if let Some(live) = archive.live.as_deref().filter(|_| run.has_watermarks()) {
            let offsets: BTreeMap<_, _> = carried.cuts.iter().map(|cut| (&cut.partition, cut.offset)).collect();
            for partition in live.partitions()?.iter().filter(|partition| !cursors.contains_key(partition)) {
                let offset = offsets.get(partition).copied().unwrap_or(0);
                live_from = live_from.min(live.times_from(partition, Some(offset), run));
            }
        }
        let mut groups: BTreeMap<usize, Vec<Cursor>> = BTreeMap::new();
        for (group, cursor) in catalog.groups(cursors.keys()).into_iter().zip(cursors.into_values()) {
            groups.entry(group).or_default().push(cursor);
        }
        let split = |cursors: Vec<Cursor>| {
            let unread = cursors.iter().flat_map(|cursor| {
                catalog.logs[&cursor.cut.partition]
                    .segments
                    .iter()
                    .filter(|segment| segment.last.unwrap_or(segment.key()) >= cursor.cut.offset)
            });
            let files: HashSet<_> = unread.map(|segment| segment.file).collect();
            ArchiveSplit { bytes: files.into_iter().map(|file| catalog.files[file as usize].size).sum(), cursors }
        };
        let (queue, live_from) = (QueueEnumerator::new(groups.into_values().map(split)), as_time(live_from));
        let (archive, has_watermarks) = (archive.clone(), run.has_watermarks());
        Ok(Self {
            archive,
            finished: Vec::new(),
            queue,
            carried,
            is_restored: false,
            live_from,
            has_watermarks,
            ended_at: None,
        })
    }

    pub(super) fn restore(archive: &Arc<Archive>, state: ArchiveState, run: &SourceContext<Records>) -> Result<Self> {
        let ArchiveState { queue, carried, live_from, landmarks, finished, ended_at, .. } = state;
        // A source that follows goes on from wherever each partition has ended.
        if let Some(earlier) = ended_at.as_ref().filter(|stop| **stop != archive.stop.rule() && !run.is_followed()) {
            return Err(Error::config(format!(
                "the archive's `stop` has changed since a partition ended at {earlier}"
            ))
            .with_help("set it to that again; to read on, run a new job that has it as its `start`"));
        }
        let (queue, carried) = (QueueEnumerator::restore(queue)?, Handover { landmarks, ..carried });
        let (archive, has_watermarks) = (archive.clone(), run.has_watermarks());
        Ok(Self { archive, finished, queue, carried, is_restored: true, live_from, has_watermarks, ended_at })
    }

    /// The largest go first, each to the reader that has least.
    fn deal_all(&mut self, readers: impl Iterator<Item = ReaderId>, context: &mut EnumeratorContext<Self>) {
        let mut splits: Vec<_> = std::iter::from_fn(|| self.queue.pop()).collect();
        splits.sort_by_key(|split| std::cmp::Reverse(split.bytes));
        let mut hands: Vec<_> = readers.map(|reader| (0, reader, Vec::new())).collect();
        for split in splits {
            if let Some((bytes, _, hand)) = hands.iter_mut().min_by_key(|(bytes, ..)| *bytes) {
                *bytes += split.bytes.max(1);
                hand.push(split);
            }
        }
        for (_, reader, hand) in hands.into_iter().filter(|(.., hand)| !hand.is_empty()) {
            context.assign(reader, hand);
        }
    }
}

/// An archive goes on where the source before it ends, so it would pass over what it has from before that one began.
fn require_no_older_rows(
    archive: &Archive,
    catalog: &Catalog,
    beginnings: &BTreeMap<TopicPartition, i64>,
) -> Result<()> {
    let mut gaps = Vec::new();
    for (partition, &beginning) in beginnings {
        let oldest = catalog.logs.get(partition).and_then(|log| log.segments.first());
        if let Some(oldest) = oldest.filter(|oldest| oldest.key() < beginning) {
            let file = archive.store.name(&catalog.files[oldest.file as usize].path);
            let reason = format!("{file} is older than all that the source before it has");
            let offsets = oldest.first.unwrap_or(0)..beginning;
            gaps.push(Gap::new(partition, offsets, reason, "put the source with the oldest records first"));
        }
    }
    archive.handoff.pass(gaps)
}

impl SplitEnumerator for ArchiveEnumerator {
    type Split = ArchiveSplit;
    type State = ArchiveState;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.has_watermarks {
            self.deal_all(context.readers(), context);
        }
        Ok(())
    }

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.has_watermarks {
            self.deal_all([reader].into_iter(), context);
        }
        self.queue.serve(reader, context);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<ArchiveSplit>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.queue.put_back(splits);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: ArchiveSplit, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.finished.extend(split.unbroken_offsets());
        self.ended_at = Some(self.archive.stop.rule());
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.queue.pending_splits()
    }

    fn snapshot(&self) -> Result<ArchiveState> {
        Ok(ArchiveState {
            queue: self.queue.snapshot()?,
            carried: self.carried.clone(),
            is_restored: self.is_restored,
            live_from: self.live_from,
            landmarks: self.carried.landmarks.clone(),
            is_indexed: self.archive.catalog().is_ok_and(|catalog| catalog.is_indexed),
            finished: self.finished.clone(),
            table: self.archive.table_state(),
            ended_at: self.ended_at.clone(),
        })
    }

    fn backlog(&self) -> Backlog {
        self.queue.backlog()
    }

    fn outlook(&self) -> Outlook {
        let waiting = self.queue.splits().next().map_or(Unread::Nothing, |_| Unread::Unknown);
        Outlook::new(waiting, Unread::From(self.live_from))
    }
}
