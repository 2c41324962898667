//! A small connector over lists of numbers, with one bug at a time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{
    BlockingSplitReader, Boundedness, EnumeratorContext, FetchContext, ReaderId, Result, Source, SourceContext,
    SourceReaderBase, Split, SplitEnumerator, SplitId, Versioned,
};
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
}

type Batch = Vec<(usize, i64)>;

#[derive(Clone)]
pub(super) struct Numbers {
    pub(super) lengths: Arc<Mutex<Vec<i64>>>,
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

/// The lengths that the lists had at the first start.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listed(Vec<i64>);

impl Versioned for Listed {
    const KIND: &'static str = "numbers-listed";
}

impl Numbers {
    fn lengths(&self) -> Vec<i64> {
        self.lengths.lock().unwrap().clone()
    }

    fn cursors(&self, starts: impl IntoIterator<Item = i64>) -> Vec<Cursor> {
        let stops = self.bounded || self.bug == Bug::EndsThoughUnbounded;
        let hint = (self.bug == Bug::FieldLostInDecoding).then_some(1);
        let cursor = |(list, (next, end))| Cursor { list, next, stop: stops.then_some(end), reader: None, hint };
        starts.into_iter().zip(self.lengths()).enumerate().map(cursor).collect()
    }

    fn dealer(&self, listed: Listed, undealt: Vec<Cursor>, restored: bool) -> Dealer {
        Dealer { source: self.clone(), listed, undealt, restored, readers_added: 0 }
    }
}

impl Source for Numbers {
    type Batch = Batch;
    type Split = Cursor;
    type Start = ();
    type Enumerator = Dealer;
    type Reader = SourceReaderBase<Cursor, Batch>;

    fn identity(&self) -> String {
        if self.bug == Bug::SameIdentityForAllData { "numbers".into() } else { format!("numbers {}", self.name) }
    }

    fn boundedness(&self) -> Boundedness {
        if self.bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<Batch>) -> Result<Dealer> {
        Ok(self.dealer(Listed(self.lengths()), self.cursors(std::iter::repeat(0)), false))
    }

    async fn restore_enumerator(&self, listed: Listed, _: &SourceContext<Batch>) -> Result<Dealer> {
        let undealt = match self.bug {
            Bug::ListsAgainOnRestore => self.cursors(std::iter::repeat(0)),
            Bug::StopMovesOnRestore => self.cursors(listed.0.clone()),
            _ => Vec::new(),
        };
        Ok(self.dealer(listed, undealt, true))
    }

    fn create_reader(&self, _: &SourceContext<Batch>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(Reader { source: self.clone(), cursors: VecDeque::new() }))
    }
}

pub(super) struct Dealer {
    source: Numbers,
    listed: Listed,
    undealt: Vec<Cursor>,
    restored: bool,
    readers_added: usize,
}

impl Dealer {
    fn deal(&self, cursors: Vec<Cursor>, context: &mut EnumeratorContext<Self>) {
        for mut cursor in cursors {
            let reader = cursor.reader.unwrap_or(cursor.list % context.parallelism());
            cursor.reader = Some(reader).filter(|_| self.source.bug == Bug::ReaderIdInState);
            context.assign(ReaderId(reader), [cursor]);
        }
    }
}

impl SplitEnumerator for Dealer {
    type Split = Cursor;
    type State = Listed;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        let cursors = std::mem::take(&mut self.undealt);
        self.deal(cursors, context);
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.readers_added += 1;
        match self.source.bug {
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
                Bug::RewindsReturnedSplits => cursor.next = 0,
                Bug::OffByOneOnRestore if cursor.next > 0 => cursor.next += 1,
                Bug::SilentSplitJumpsToLatest if self.listed.0[cursor.list] == 0 => {
                    cursor.next = self.source.lengths()[cursor.list];
                }
                _ => {}
            }
        }
        self.deal(cursors, context);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.undealt.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<Listed> {
        Ok(self.listed.clone())
    }
}

struct Reader {
    source: Numbers,
    cursors: VecDeque<Cursor>,
}

impl BlockingSplitReader for Reader {
    type Split = Cursor;
    type Batch = Batch;

    fn add_splits(&mut self, cursors: Vec<Cursor>) -> Result<()> {
        self.cursors.extend(cursors);
        Ok(())
    }

    fn fetch(&mut self, context: &FetchContext<Cursor, Batch>) -> Result<()> {
        let (bug, lengths, mut fruitful) = (self.source.bug, self.source.lengths(), false);
        for mut cursor in std::mem::take(&mut self.cursors) {
            let ids = cursor.next..cursor.stop.unwrap_or(lengths[cursor.list]).min(cursor.next + 4);
            if !ids.is_empty() {
                let mut batch: Batch = ids.clone().map(|id| (cursor.list, id)).collect();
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
