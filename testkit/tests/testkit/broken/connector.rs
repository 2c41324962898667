//! A small connector over lists of numbers, with one bug at a time.

use std::collections::VecDeque;
use std::future::ready;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{
    BlockingSplitReader, Boundedness, EnumeratorContext, Error, Executor, FetchContext, ReaderId, Result, Source,
    SourceContext, SourceReaderBase, Split, SplitEnumerator, SplitId, Timed, Versioned,
};
use hybrid_source_testkit::conformance::Requests;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bug {
    None,
    PositionAheadOfTheData,
    PositionBehindTheData,
    OffByOneOnRestore,
    DropsReturnedSplits,
    RewindsReturnedSplits,
    NoEndAfterARestore,
    NoEndForIdleReaders,
    NoEndForAReplacement,
    NeverFinishesAnEmptySplit,
    ListsAgainOnRestore,
    StopMovesOnRestore,
    SilentSplitJumpsToLatest,
    ReversesBatches,
    FinishesAtAStalePosition,
    SameIdentityForAllData,
    ReaderIdInState,
    FieldLostInDecoding,
    EndsThoughUnbounded,
    SpinsWhenQuiet,
    SleepsThroughWakeUps,
    PositionSavedBeforeItsData,
    SkipsATrimmedPosition,
    TrimmedByOneTooSoon,
    RefusesATrimmedStartAtTheSwitch,
    ErrorBecomesAnEnd,
    ErrorBecomesNoSplits,
    ErrorIsFinal,
    NewSplitStartsAtItsEnd,
    NoDiscovery,
    NoDiscoveryAfterARestore,
    ForgetsWhatItDiscovered,
    ReadsUntilItFindsNothing,
    IgnoresAGivenEnd,
    IgnoresASwitchsStart,
    StarvesOtherSplits,
    LooksUpItsEndsAgain,
    DiscoversThoughBounded,
    DropsAnUnwantedSplit,
    RetriesFromTheBatchsStart,
    DiscoversByTheOrderOfText,
    GivesHalfARecord,
    NewSplitStartsAtWhatIsLeft,
    LowersAStart,
    AsksForTheSealAfterItReads,
    LeavesOutSealedSplits,
    EndsAtAnOpenTransaction,
    DiscoversOnlyAboveTheHighest,
    KnowsASplitBeforeItIsMade,
    ForgetsASealedSplit,
    PassesAnUncommittedRecord,
    EndsAtAMarker,
    StallsAtALargeRecord,
    JumpsToAnEndThatItAsksFor,
    ChecksForATrimBeforeItReads,
}

/// The lists, each from its first number that is left to its end.
#[derive(Default)]
pub(super) struct Service {
    pub(super) lists: Vec<Range<i64>>,
    pub(super) is_down: bool,
    pub(super) requests: Requests,
    /// The first list's number that is not committed yet.
    pub(super) uncommitted: Option<i64>,
    /// The first list's number that markers lie before.
    pub(super) marked: Option<i64>,
    pub(super) sealed: Vec<usize>,
    /// Lists that are not made yet, though a higher one is. They look empty.
    pub(super) absent: Vec<usize>,
    /// A number that takes much room.
    pub(super) large: Option<i64>,
    /// The list whose next number is half written.
    pub(super) torn: Option<usize>,
}

impl Service {
    pub(super) fn of(splits: usize) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { lists: vec![0..0; splits], ..Self::default() }))
    }

    /// The lists, unless the request fails.
    pub(super) fn ask(service: &Mutex<Self>) -> Option<Vec<Range<i64>>> {
        let requests = service.lock().unwrap().requests.clone();
        requests.admit().ok()?;
        let service = service.lock().unwrap();
        (!service.is_down).then(|| service.lists.clone())
    }
}

/// Its list, and itself.
pub(super) struct Number(pub(super) usize, pub(super) i64);

impl Timed for Number {
    fn event_time(&self) -> i64 {
        self.1
    }
}

type Batch = Vec<Number>;

#[derive(Clone)]
pub(super) struct Numbers {
    pub(super) service: Arc<Mutex<Service>>,
    pub(super) ends: Option<Vec<i64>>,
    pub(super) name: u64,
    pub(super) bounded: bool,
    pub(super) bug: Bug,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Cursor {
    list: usize,
    next: i64,
    stop: Option<i64>,
    reader: Option<usize>,
    #[serde(deserialize_with = "forget")]
    hint: Option<u8>,
}

fn forget<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<u8>, D::Error> {
    Option::<u8>::deserialize(stored).map(|_| None)
}

impl Versioned for Cursor {
    const KIND: &'static str = "numbers-cursor";
}

impl Split for Cursor {
    fn id(&self) -> SplitId {
        self.list.to_string().into()
    }
}

/// The lengths that the lists had when they were found.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listed(Vec<i64>);

impl Versioned for Listed {
    const KIND: &'static str = "numbers-listed";
}

impl Numbers {
    fn lists(&self) -> Result<Vec<Range<i64>>> {
        let Some(mut lists) = Service::ask(&self.service) else {
            let kind = if self.bug == Bug::ErrorIsFinal { Error::failed } else { Error::unavailable };
            return Err(kind("the service is down"));
        };
        match (self.bug, &*self.service.lock().unwrap()) {
            (Bug::GivesHalfARecord, &Service { torn: Some(list), .. }) => lists[list].end += 1,
            (Bug::StallsAtALargeRecord, &Service { large: Some(number), .. }) => lists[0].end = number,
            (Bug::EndsAtAMarker, &Service { marked: Some(number), .. }) => lists[0].end = number,
            (Bug::PassesAnUncommittedRecord | Bug::EndsAtAnOpenTransaction, _) => {}
            (_, &Service { uncommitted: Some(number), .. }) => lists[0].end = number,
            _ => {}
        }
        Ok(lists)
    }

    fn lengths(&self) -> Result<Vec<i64>> {
        Ok(self.lists()?.into_iter().map(|list| list.end).collect())
    }

    fn cursors(&self, starts: impl IntoIterator<Item = i64>, lengths: Vec<i64>) -> Vec<Cursor> {
        let stops = self.bounded || self.bug == Bug::EndsThoughUnbounded;
        let hint = (self.bug == Bug::FieldLostInDecoding).then_some(1);
        let ends = self.ends.clone().filter(|_| self.bug != Bug::IgnoresAGivenEnd).unwrap_or(lengths);
        let cursor = |(list, (next, end))| Cursor { list, next, stop: stops.then_some(end), reader: None, hint };
        starts.into_iter().zip(ends).enumerate().map(cursor).collect()
    }

    fn dealer(&self, listed: Listed, undealt: Vec<Cursor>, restored: bool, run: &SourceContext<Batch>) -> Dealer {
        let executor = run.executor().clone();
        Dealer { source: self.clone(), executor, listed, undealt, restored, readers_added: 0, found: Vec::new() }
    }
}

impl Source for Numbers {
    type Batch = Batch;
    type Split = Cursor;
    type Start = Vec<i64>;
    type Enumerator = Dealer;
    type Reader = SourceReaderBase<Cursor, Batch>;

    fn identity(&self) -> String {
        if self.bug == Bug::SameIdentityForAllData { "numbers".into() } else { format!("numbers {}", self.name) }
    }

    fn boundedness(&self) -> Boundedness {
        if self.bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    async fn create_enumerator(&self, start: Option<Vec<i64>>, run: &SourceContext<Batch>) -> Result<Dealer> {
        let lists = match self.lists() {
            Err(_) if self.bug == Bug::ErrorBecomesNoSplits => Vec::new(),
            lists => lists?,
        };
        let mut starts = start.filter(|_| self.bug != Bug::IgnoresASwitchsStart).unwrap_or(vec![0; lists.len()]);
        if self.bug == Bug::LowersAStart {
            starts.iter_mut().zip(&lists).for_each(|(start, list)| *start = list.end.min(*start));
        }
        let is_trimmed = starts.iter().zip(&lists).any(|(start, list)| *start < list.start);
        if is_trimmed && self.bug == Bug::RefusesATrimmedStartAtTheSwitch {
            return Err(Error::position_lost("the start is gone"));
        }
        let lengths = Vec::from_iter(lists.into_iter().map(|list| list.end));
        Ok(self.dealer(Listed(lengths.clone()), self.cursors(starts, lengths), false, run))
    }

    async fn restore_enumerator(&self, listed: Listed, run: &SourceContext<Batch>) -> Result<Dealer> {
        let undealt = match self.bug {
            Bug::ListsAgainOnRestore => self.cursors(std::iter::repeat(0), self.lengths()?),
            Bug::StopMovesOnRestore => self.cursors(listed.0.clone(), self.lengths()?),
            _ => Vec::new(),
        };
        Ok(self.dealer(listed, undealt, true, run))
    }

    fn create_reader(&self, _: &SourceContext<Batch>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(Reader { source: self.clone(), cursors: VecDeque::new() }))
    }
}

pub(super) struct Dealer {
    source: Numbers,
    executor: Executor,
    listed: Listed,
    undealt: Vec<Cursor>,
    restored: bool,
    readers_added: usize,
    /// The lengths of the lists that this run has discovered.
    found: Vec<i64>,
}

impl Dealer {
    fn deal(&self, cursors: Vec<Cursor>, context: &mut EnumeratorContext<Self>) {
        for mut cursor in cursors {
            let reader = cursor.reader.unwrap_or(cursor.list % context.parallelism());
            cursor.reader = Some(reader).filter(|_| self.source.bug == Bug::ReaderIdInState);
            context.assign(ReaderId(reader), [cursor]);
        }
    }

    fn discover(&mut self, lengths: Vec<i64>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        for (list, length) in lengths.into_iter().enumerate().skip(self.listed.0.len() + self.found.len()) {
            let next = match self.source.bug {
                Bug::NewSplitStartsAtItsEnd => length,
                Bug::NewSplitStartsAtWhatIsLeft => self.source.lists()?[list].start,
                Bug::DiscoversByTheOrderOfText if list.to_string() < (list - 1).to_string() => break,
                _ => 0,
            };
            self.found.push(length);
            let is_left_out = match self.source.bug {
                Bug::LeavesOutSealedSplits => self.source.service.lock().unwrap().sealed.contains(&list),
                Bug::DiscoversOnlyAboveTheHighest => self.source.service.lock().unwrap().absent.contains(&list),
                _ => false,
            };
            if is_left_out {
                continue;
            }
            let stop = self.source.bounded.then_some(length);
            let cursors = vec![Cursor { list, next, stop, reader: None, hint: None }];
            if self.source.bug != Bug::KnowsASplitBeforeItIsMade {
                self.deal(cursors, context);
                continue;
            }
            let (source, executor) = (self.source.clone(), self.executor.clone());
            let describe = move || {
                let (source, cursors) = (source.clone(), cursors.clone());
                executor.spawn_blocking(move || source.lists().map(|_| cursors))
            };
            context.call_async(describe, Self::add_splits_back);
        }
        Ok(())
    }
}

impl SplitEnumerator for Dealer {
    type Split = Cursor;
    type State = Listed;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        let cursors = std::mem::take(&mut self.undealt);
        self.deal(cursors, context);
        let source = self.source.clone();
        match source.bug {
            Bug::DiscoversThoughBounded => self.discover(source.lengths()?, context)?,
            _ if source.bounded => {}
            Bug::NoDiscovery => {}
            Bug::NoDiscoveryAfterARestore if self.restored => {}
            _ => context.call_periodically(Duration::from_millis(20), move || ready(source.lengths()), Self::discover),
        }
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.readers_added += 1;
        match self.source.bug {
            _ if !self.source.bounded && self.source.bug != Bug::EndsThoughUnbounded => {}
            Bug::NoEndAfterARestore if self.restored => {}
            Bug::NoEndForIdleReaders if reader.0 >= self.listed.0.len() => {}
            Bug::NoEndForAReplacement if self.readers_added > context.parallelism() => {}
            _ => context.signal_no_more_splits(reader),
        }
        Ok(())
    }

    fn add_splits_back(&mut self, mut cursors: Vec<Cursor>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        for cursor in &mut cursors {
            match self.source.bug {
                Bug::DropsReturnedSplits => return Ok(()),
                Bug::LooksUpItsEndsAgain => cursor.stop = cursor.stop.and(Some(self.source.lengths()?[cursor.list])),
                Bug::RewindsReturnedSplits => cursor.next = 0,
                Bug::OffByOneOnRestore if cursor.next > 0 => cursor.next += 1,
                Bug::SilentSplitJumpsToLatest if self.listed.0[cursor.list] == 0 => {
                    cursor.next = self.source.lengths()?[cursor.list];
                }
                _ => {}
            }
        }
        self.deal(cursors, context);
        Ok(())
    }

    fn handle_finished_split(&mut self, cursor: Cursor, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.source.bug == Bug::ForgetsASealedSplit {
            self.deal(vec![Cursor { next: 0, ..cursor }], context);
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.undealt.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<Listed> {
        let found = if self.source.bug == Bug::ForgetsWhatItDiscovered { &[][..] } else { &self.found };
        Ok(Listed([&self.listed.0, found].concat()))
    }
}

struct Reader {
    source: Numbers,
    cursors: VecDeque<Cursor>,
}

impl Reader {
    fn is_sealed(&self, cursor: &Cursor) -> Result<bool> {
        self.source.lists().map(|_| self.source.service.lock().unwrap().sealed.contains(&cursor.list))
    }
}

impl BlockingSplitReader for Reader {
    type Split = Cursor;
    type Batch = Batch;

    fn add_splits(&mut self, cursors: Vec<Cursor>) -> Result<()> {
        self.cursors.extend(cursors);
        Ok(())
    }

    fn fetch(&mut self, context: &FetchContext<Cursor, Batch>) -> Result<()> {
        let (bug, mut fruitful) = (self.source.bug, false);
        let sealed = self.source.service.lock().unwrap().sealed.clone();
        let lists = match self.source.lists() {
            Err(_) if bug == Bug::ErrorBecomesAnEnd => {
                self.cursors.drain(..).for_each(|cursor| context.finish(cursor));
                return Ok(());
            }
            lists => lists?,
        };
        for mut cursor in std::mem::take(&mut self.cursors) {
            let list = &lists[cursor.list];
            match bug {
                Bug::StarvesOtherSplits if fruitful => {
                    self.cursors.push_back(cursor);
                    continue;
                }
                Bug::DropsAnUnwantedSplit if !context.wants(&cursor.id()) => continue,
                Bug::SkipsATrimmedPosition => cursor.next = cursor.next.max(list.start),
                Bug::TrimmedByOneTooSoon if list.start > 0 && cursor.next == list.start => {
                    return Err(Error::position_lost("the position is gone"));
                }
                Bug::ReadsUntilItFindsNothing => cursor.stop = cursor.stop.and(Some(list.end)),
                _ if cursor.next < list.start => return Err(Error::position_lost("the position is gone")),
                Bug::ChecksForATrimBeforeItReads => {
                    cursor.next = cursor.next.max(self.source.lists()?[cursor.list].start)
                }
                Bug::JumpsToAnEndThatItAsksFor if cursor.next == list.end => {
                    cursor.next = self.source.lengths()?[cursor.list]
                }
                _ => {}
            }
            let uncommitted = self.source.service.lock().unwrap().uncommitted;
            if bug == Bug::EndsAtAnOpenTransaction && uncommitted.is_some_and(|number| cursor.next + 4 > number) {
                context.emit(cursor.clone(), (cursor.next..uncommitted.unwrap()).map(|id| Number(0, id)).collect());
                context.finish(cursor);
                continue;
            }
            let ids = cursor.next..cursor.stop.unwrap_or(list.end).min(cursor.next + 4);
            if !ids.is_empty() {
                if bug == Bug::PositionSavedBeforeItsData {
                    context.advance(Cursor { next: ids.end, ..cursor });
                }
                let mut batch: Batch = ids.clone().map(|id| Number(cursor.list, id)).collect();
                if bug == Bug::RetriesFromTheBatchsStart && self.source.lists().is_err() {
                    batch.insert(0, Number(cursor.list, ids.start));
                }
                batch.retain(|number| Some(number.1) != uncommitted);
                if bug == Bug::ReversesBatches {
                    batch.reverse();
                }
                let next = match bug {
                    Bug::PositionAheadOfTheData => ids.end + 4,
                    Bug::PositionBehindTheData => ids.start,
                    _ => ids.end,
                };
                context.emit(Cursor { next, ..cursor }, batch);
                (cursor.next, fruitful) = (ids.end, true);
            }
            match cursor.stop {
                Some(0) if bug == Bug::NeverFinishesAnEmptySplit => self.cursors.push_back(cursor),
                Some(stop) if cursor.next >= stop => {
                    let next = if bug == Bug::FinishesAtAStalePosition { ids.start } else { cursor.next };
                    context.finish(Cursor { next, ..cursor });
                    fruitful = true;
                }
                None if sealed.contains(&cursor.list) && cursor.next == list.end => context.finish(cursor),
                None if bug == Bug::AsksForTheSealAfterItReads && ids.is_empty() && self.is_sealed(&cursor)? => {
                    context.finish(cursor)
                }
                _ => self.cursors.push_back(cursor),
            }
        }
        match bug {
            _ if fruitful => {}
            Bug::SpinsWhenQuiet => {}
            Bug::SleepsThroughWakeUps => std::thread::sleep(Duration::from_secs(3600)),
            _ => context.wait(Duration::from_millis(20)),
        }
        Ok(())
    }
}
