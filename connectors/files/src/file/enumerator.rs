use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{
    Backlog, Encoded, EnumeratorContext, Outlook, QueueEnumerator, QueueState, ReaderId, Result, SourceContext,
    SourceSwitchContext, SplitEnumerator, SplitId, StateError, Unread, Versioned,
};
use hybrid_source_records::{Records, TopicPartition};
use hybrid_source_tables::Pin;
use serde::{Deserialize, Serialize};

use super::watch::{Memory, MemoryV1};
use super::{Ending, FileSource, FileSplit};
use crate::store::Entry;

type Context = EnumeratorContext<FileEnumerator>;

/// Gives each reader that asks the next file.
pub struct FileEnumerator {
    source: FileSource,
    run: SourceContext<Records>,
    /// In order of least time, and else of name.
    queue: QueueEnumerator<FileSplit>,
    known: Option<Encoded>,
    pub(super) earlier: FileStart,
    pub(super) live_times: BTreeMap<TopicPartition, i64>,
    watched: Arc<Memory>,
    /// Readers of a watching source that have asked in vain.
    waiting: BTreeSet<ReaderId>,
}

/// Follows the name of a file that is carried on from one source to the next.
pub(super) const OF_AN_EARLIER_SOURCE: &str = " (of an earlier source";

/// What earlier file sources of a chain have read, so that one handoff can answer for all of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileStart(Vec<Encoded>);

impl FileStart {
    /// Carries on what the source that has just ended read, and what it carried itself.
    pub fn after(switch: &SourceSwitchContext<FileSource>) -> Result<Self> {
        let (mut earlier, source) =
            (switch.previous_state().earlier.0.clone(), switch.previous_state().earlier.0.len());
        for mut split in switch.previous_splits().iter().cloned() {
            // Two sources may have files of one name.
            let which = if source == 0 { "" } else { ", not the first" };
            split.entry.path = format!("{}{OF_AN_EARLIER_SOURCE}{which})", split.path()).into();
            earlier.push(Encoded::new(&split)?);
        }
        Ok(Self(earlier))
    }
}

/// The files that no reader has taken yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileState {
    queue: QueueState,
    /// A table's snapshot. Or else every file that was ever planned, encoded once, where another source follows.
    known: Option<Encoded>,
    earlier: FileStart,
    /// How early the records may be that Kafka gives after the switch.
    live_times: BTreeMap<TopicPartition, i64>,
    watched: Arc<Memory>,
}

impl Versioned for FileState {
    const KIND: &'static str = "file-enumerator";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { queue, known, earlier, live_times, watched } = stored.decode()?;
        Ok(Self { queue, known, earlier, live_times, watched: Arc::new(watched.into()) })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    queue: QueueState,
    known: Option<Encoded>,
    earlier: FileStart,
    live_times: BTreeMap<TopicPartition, i64>,
    watched: MemoryV1,
}

impl Versioned for StateV1 {
    const KIND: &'static str = FileState::KIND;
}

impl FileState {
    /// The splits of the file sources before this one, and then `finished`.
    pub fn with_earlier<'a>(&self, finished: &'a [FileSplit]) -> Result<Cow<'a, [FileSplit]>> {
        let earlier: Vec<FileSplit> = self.earlier.0.iter().map(Encoded::decode).collect::<Result<_, _>>()?;
        Ok(if earlier.is_empty() { finished.into() } else { [&earlier, finished].concat().into() })
    }

    /// The splits that no reader has.
    pub fn waiting(&self) -> Result<Vec<FileSplit>> {
        Ok(QueueEnumerator::restore(self.queue.clone())?.splits().cloned().collect())
    }
}

#[derive(Serialize, Deserialize)]
struct Paths(BTreeSet<Arc<str>>);

impl Versioned for Paths {
    const KIND: &'static str = "file-paths";
}

impl FileEnumerator {
    pub(super) fn new(source: FileSource, run: SourceContext<Records>) -> Result<Self> {
        let known = run.is_followed().then(|| Encoded::new(&Paths(BTreeSet::new()))).transpose()?;
        let (earlier, live_times, watched) = Default::default();
        let queue = QueueEnumerator::<FileSplit>::new([]).snapshot()?;
        Self::restore(source, run, FileState { queue, known, earlier, live_times, watched })
    }

    pub(super) fn restore(source: FileSource, run: SourceContext<Records>, state: FileState) -> Result<Self> {
        let FileState { queue, known, earlier, live_times, watched } = state;
        let queue = QueueEnumerator::restore(queue)?;
        Ok(Self { source, run, queue, known, earlier, live_times, watched, waiting: BTreeSet::new() })
    }

    pub(super) fn known_paths(&self) -> Result<Option<BTreeSet<Arc<str>>>> {
        Ok(self.known_as()?.map(|Paths(paths)| paths))
    }

    pub(super) fn pin(&self) -> Result<Option<Pin>> {
        self.known_as()
    }

    fn known_as<T: Versioned>(&self) -> Result<Option<T>> {
        Ok(self.known.as_ref().filter(|known| known.kind() == T::KIND).map(Encoded::decode).transpose()?)
    }

    pub(super) fn keep_to(&mut self, pin: &Pin) -> Result<()> {
        self.known = Some(Encoded::new(pin)?);
        Ok(())
    }

    pub(super) fn extend(&mut self, splits: Vec<FileSplit>) -> Result<()> {
        if let Some(mut paths) = self.known_paths()? {
            paths.extend(splits.iter().map(|split| split.entry.path.clone()));
            self.known = Some(Encoded::new(&Paths(paths))?);
        }
        self.queue.extend(splits);
        self.sort();
        Ok(())
    }

    fn sort(&mut self) {
        if !self.queue.splits().is_sorted_by_key(|split| split.least_time) {
            let mut splits: Vec<_> = std::iter::from_fn(|| self.queue.pop()).collect();
            splits.sort_by_key(|split| split.least_time);
            self.queue.extend(splits);
        }
    }

    fn list_after(&self, delay: Duration, context: &mut Context) {
        let (files, executor) = (self.source.files.clone(), self.run.executor().clone());
        let list = move || {
            let files = files.clone();
            // The time is taken first, so that a slow listing does not make a file look settled.
            executor.spawn_blocking(move || Ok((chrono::Utc::now().timestamp_millis(), files.store.list()?)))
        };
        context.call_after(delay, list, |this, (now, listing), context| this.take_listing(listing, now, context));
    }

    fn take_listing(&mut self, listing: Vec<Entry>, now: i64, context: &mut Context) -> Result<()> {
        let Some(watch) = self.source.files.watch else { return Ok(()) };
        let new = Arc::make_mut(&mut self.watched).take_listing(listing, &self.source.files.store, watch, now);
        if new.as_ref().is_ok_and(Vec::is_empty) {
            self.list_after(watch.interval, context);
            return Ok(());
        }
        let (source, run) = (self.source.clone(), self.run.clone());
        // A refusal goes this way too, since an error in a step would rule out a last checkpoint.
        let plan = move || {
            let (source, new, planning) = (source.clone(), new.clone(), run.clone());
            run.executor().spawn_blocking(move || source.splits(new?, &planning))
        };
        context.call_async(plan, move |this, splits, context| {
            splits.iter().for_each(|split| Arc::make_mut(&mut this.watched).plan(&split.entry));
            this.extend(splits)?;
            this.serve_waiting(context);
            this.list_after(watch.interval, context);
            Ok(())
        });
        Ok(())
    }

    fn serve_waiting(&mut self, context: &mut Context) {
        while let Some(&reader) = self.waiting.first()
            && let Some(split) = self.queue.pop()
        {
            self.waiting.remove(&reader);
            context.assign(reader, [split]);
        }
    }
}

impl SplitEnumerator for FileEnumerator {
    type Split = FileSplit;
    type State = FileState;

    fn start(&mut self, context: &mut Context) -> Result<()> {
        self.source.files.watch.iter().for_each(|_| self.list_after(Duration::ZERO, context));
        Ok(())
    }

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut Context) -> Result<()> {
        if self.source.files.watch.is_none() {
            self.queue.serve(reader, context);
        } else {
            self.waiting.insert(reader);
            self.serve_waiting(context);
        }
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<FileSplit>, context: &mut Context) -> Result<()> {
        self.queue.put_back(splits);
        self.sort();
        self.serve_waiting(context);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: FileSplit, _: &mut Context) -> Result<()> {
        if self.source.files.watch.is_some() {
            Arc::make_mut(&mut self.watched).finish(&split.entry);
        }
        // Kafka takes over past every row of the files, so its records are no older than these.
        let (spans, Some(times)) = (&split.summary.spans, split.times()) else { return Ok(()) };
        for span in spans {
            self.live_times.entry(span.partition.clone()).and_modify(|time| *time = *times.start().max(time));
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.queue.pending_splits()
    }

    fn snapshot(&self) -> Result<FileState> {
        Ok(FileState {
            queue: self.queue.snapshot()?,
            known: self.known.clone(),
            earlier: self.earlier.clone(),
            live_times: self.live_times.clone(),
            watched: self.watched.clone(),
        })
    }

    fn backlog(&self) -> Backlog {
        self.queue.backlog()
    }

    fn outlook(&self) -> Outlook {
        let waiting = self.queue.splits().next().map_or(Unread::Nothing, FileSplit::unread);
        let sequel = match self.source.ending {
            Ending::Before(at) => Some(at),
            _ => self.live_times.values().min().copied(),
        };
        Outlook::new(waiting, sequel.map_or(Unread::Nothing, Unread::From))
    }
}
