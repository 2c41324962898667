//! The reference of a history.

use std::collections::VecDeque;

use hybrid_source::{
    BlockingSplitReader, Boundedness, FetchContext, OwnerEnumerator, Result, Source, SourceContext, SourceReaderBase,
    SourceSwitchContext, Split, SplitId, Versioned,
};
use hybrid_source_handoff::{Cut, DenseLog, Handover, History, HistoryEnd, Resumption};
use hybrid_source_records::fingerprint::Fingerprint;
use hybrid_source_records::{RecordSchema, Records, RecordsBuilder, TopicPartition};
use serde::{Deserialize, Serialize};

use super::memory::Memory;

/// It has each partition of `memory` from 0 to its end.
#[derive(Clone)]
pub(super) struct Tape {
    pub(super) memory: Memory,
    pub(super) is_resumable: bool,
    pub(super) batch_size: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TapeSplit {
    cut: Cut,
    end: i64,
    /// What the live source has handed back beside its cuts.
    carried: Handover,
}

impl Versioned for TapeSplit {
    const KIND: &'static str = "tape-split";
}

impl Split for TapeSplit {
    fn id(&self) -> SplitId {
        self.cut.partition.to_string().into()
    }
}

impl Source for Tape {
    type Batch = Records;
    type Split = TapeSplit;
    type Start = Handover;
    type Enumerator = OwnerEnumerator<TapeSplit>;
    type Reader = SourceReaderBase<TapeSplit, Records>;

    fn identity(&self) -> String {
        "the suite's history".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, back: Option<Handover>, _: &SourceContext<Records>) -> Result<Self::Enumerator> {
        let (is_back, mut carried, mut splits) = (back.is_some(), back.unwrap_or_default(), Vec::new());
        let mut cuts = std::mem::take(&mut carried.cuts);
        if !is_back {
            let first = |number| Cut::new(TopicPartition::new(self.memory.topic(), number), 0);
            cuts.extend(self.memory.partitions()?.into_iter().map(first));
        }
        for mut cut in cuts {
            let end = self.memory.bounds(cut.partition.partition())?.unwrap_or_default().end;
            cut.bounds.returned_from = is_back.then_some(cut.offset);
            splits.push(TapeSplit { end: end.min(cut.bounds.stop.unwrap_or(end)), cut, carried: carried.clone() });
        }
        Ok(OwnerEnumerator::new(splits))
    }

    async fn restore_enumerator(&self, (): (), _: &SourceContext<Records>) -> Result<Self::Enumerator> {
        Ok(OwnerEnumerator::restore())
    }

    fn create_reader(&self, run: &SourceContext<Records>) -> Result<Self::Reader> {
        let reader = TapeReader { tape: self.clone(), schema: run.schema().clone(), splits: VecDeque::new() };
        Ok(SourceReaderBase::blocking(reader))
    }
}

impl History for Tape {
    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd> {
        let splits = switch.previous_splits();
        let carried = splits.first().map(|split| split.carried.clone()).unwrap_or_default();
        let cuts = splits.iter().map(|split| split.cut.clone()).collect();
        Ok(HistoryEnd::Offsets(Box::new(Handover { cuts, can_go_back: self.is_resumable, ..carried })))
    }

    fn resumption(&self) -> Option<Resumption<Handover>> {
        self.is_resumable.then_some(Resumption { after: |handover| handover, again: |handover| handover })
    }
}

struct TapeReader {
    tape: Tape,
    schema: RecordSchema,
    splits: VecDeque<TapeSplit>,
}

impl BlockingSplitReader for TapeReader {
    type Split = TapeSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<TapeSplit>) -> Result<()> {
        self.splits.extend(splits);
        Ok(())
    }

    fn fetch(&mut self, context: &FetchContext<TapeSplit, Records>) -> Result<()> {
        let Some(mut split) = self.splits.pop_front() else { return Ok(()) };
        let cut = &mut split.cut;
        let offsets = cut.offset..split.end.min(cut.offset + self.tape.batch_size);
        if offsets.is_empty() {
            context.finish(split);
            return Ok(());
        }
        let mut builder = RecordsBuilder::new(&self.schema)?;
        self.tape.memory.read(cut.partition.partition(), offsets.clone(), &mut |message| builder.push(&message))?;
        let records = builder.finish()?;
        cut.given.first.get_or_insert(offsets.start);
        cut.given.records += records.len() as u64;
        cut.given.last = Some((offsets.end - 1, Fingerprint::of(&records, records.len() - 1)));
        cut.offset = offsets.end;
        context.emit(split.clone(), records);
        self.splits.push_back(split);
        Ok(())
    }
}
