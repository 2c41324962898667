//! A source of rising ids, which gives a few for each commit.

use std::ops::Range;
use std::time::Duration;

use hybrid_source::{
    Batch, Boundedness, FetchContext, OwnerEnumerator, Result, Source, SourceContext, SourceReaderBase, SplitReader,
};

use super::tripwire::SharedWire;
use crate::doubles::LogSplit;
use crate::lock;

const BATCH_SIZE: i64 = 3;

pub(super) struct Counter<B> {
    pub(super) batch: fn(Range<i64>) -> B,
    pub(super) end: i64,
    pub(super) wire: SharedWire,
}

impl<B: Batch> Source for Counter<B> {
    type Batch = B;
    type Split = LogSplit;
    type Start = ();
    type Enumerator = OwnerEnumerator<LogSplit>;
    type Reader = SourceReaderBase<LogSplit, B>;

    fn identity(&self) -> String {
        "the suite's ids".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<B>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::new([LogSplit::new(0, 0, None)]))
    }

    async fn restore_enumerator(&self, (): (), _: &SourceContext<B>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::restore())
    }

    fn create_reader(&self, _: &SourceContext<B>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::new(Reader { counter: Self { wire: self.wire.clone(), ..*self }, split: None }))
    }
}

struct Reader<B> {
    counter: Counter<B>,
    split: Option<LogSplit>,
}

impl<B: Batch> SplitReader for Reader<B> {
    type Split = LogSplit;
    type Batch = B;

    fn add_splits(&mut self, mut splits: Vec<LogSplit>) -> Result<()> {
        self.split = splits.pop().or(self.split.take());
        Ok(())
    }

    async fn fetch(&mut self, context: &FetchContext<LogSplit, B>) -> Result<()> {
        let Some(split) = &mut self.split else { return Ok(()) };
        let ids = split.next..self.counter.end.min(split.next + BATCH_SIZE);
        if ids.is_empty() {
            context.finish(split.clone());
            self.split = None;
        } else if lock(&self.counter.wire).take_permit() {
            split.next = ids.end;
            context.emit(split.clone(), (self.counter.batch)(ids));
        } else {
            context.sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}
