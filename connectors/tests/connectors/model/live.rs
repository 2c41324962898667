//! The model's topic as a live source. It has only the public traits to go by, as anyone's would.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use hybrid_source::{
    Boundedness, Coverage, EnumeratorContext, Error, FetchContext, OwnerEnumerator, ReaderId, Result, Source,
    SourceContext, SourceReaderBase, SourceSwitchContext, Split, SplitEnumerator, SplitId, SplitReader, StoredSource,
    Versioned,
};
use hybrid_source_connectors::handoff::{
    FirstPosition, Handover, LiveLog, LiveSource, SlicedSource, TimeCut, View, check_switch,
};
use hybrid_source_connectors::{Cut, Handoff, RecordSchema, Records, TopicPartition, ValueOptions};
use serde::{Deserialize, Serialize};

use super::topic::{Slot, Topic, name};

type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Clone)]
pub(super) struct Live {
    topic: Arc<Topic>,
    handoff: Handoff,
    /// With none, each partition stops at its end as of the first switch.
    pub(super) stops: Option<Offsets>,
    own_start: Option<Handover>,
    hands_back: bool,
    /// Where each log ended when history was last asked in vain for what compaction had removed.
    tried_to: Arc<Mutex<Offsets>>,
    /// Where each partition has finished.
    pub(super) ends: Arc<Mutex<Offsets>>,
    /// It is called between history's end and the checks at the switch.
    pub(super) before_the_switch: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    cut: Cut,
    next: i64,
    stop: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    waiting: Vec<Position>,
    finished: Vec<Position>,
}

impl Versioned for Position {
    const KIND: &'static str = "model-position";
}

impl Versioned for State {
    const KIND: &'static str = "model-state";
}

impl Split for Position {
    fn id(&self) -> SplitId {
        self.cut.partition.to_string().into()
    }
}

pub(super) fn value_options() -> ValueOptions {
    ValueOptions::json().field("p", "int64").field("v", "int64")
}

impl Live {
    pub(super) fn new(topic: Arc<Topic>) -> Self {
        Self {
            topic,
            handoff: Handoff::new(),
            stops: None,
            own_start: None,
            hands_back: false,
            tried_to: Arc::default(),
            ends: Arc::default(),
            before_the_switch: Arc::new(|| ()),
        }
    }

    /// Blocks.
    fn plan(&self, history: Option<Handover>, schema: &RecordSchema) -> Result<Vec<Position>> {
        let view = self.view()?;
        let from_the_start = view.logs.iter().map(|(partition, log)| Cut::new(partition.clone(), log.start)).collect();
        let mut handover =
            history.or(self.own_start.clone()).unwrap_or(Handover { cuts: from_the_start, ..Handover::default() });
        handover.stops = self.stops(&view)?;
        let resolved = handover.cuts.iter().filter_map(|cut| Some((cut.partition.clone(), cut.bounds.stop?)));
        handover.stops.extend(resolved);
        let mut positions = Vec::new();
        for cut in check_switch(&handover, &view.logs, &self.log(), &self.handoff, schema)? {
            if cut.bounds.returned_from == Some(cut.offset) {
                self.tried_to.lock().unwrap().insert(cut.partition.clone(), view.logs[&cut.partition].end);
            }
            positions.push(Position { next: cut.offset, stop: handover.stops[&cut.partition], cut });
        }
        Ok(positions)
    }
}

impl Source for Live {
    type Batch = Records;
    type Split = Position;
    type Start = Handover;
    type Enumerator = Enumerator;
    type Reader = SourceReaderBase<Position, Records>;

    fn identity(&self) -> String {
        "model t".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        schema.offer_topic("t");
        schema.declare(&value_options())
    }

    async fn create_enumerator(&self, history: Option<Handover>, run: &SourceContext<Records>) -> Result<Enumerator> {
        (self.before_the_switch)();
        let (live, schema) = (self.clone(), run.schema().clone());
        let waiting = run.executor().spawn_blocking(move || live.plan(history, &schema)).await?;
        Ok(Enumerator { state: State { waiting, finished: Vec::new() }, owners: OwnerEnumerator::restore() })
    }

    async fn restore_enumerator(&self, mut state: State, _: &SourceContext<Records>) -> Result<Enumerator> {
        // An archiver's job goes on to its new stops.
        if let Some(stops) = self.stops.as_ref().filter(|_| self.own_start.is_some()) {
            state.waiting.append(&mut state.finished);
            state.waiting.iter_mut().for_each(|position| position.stop = stops[&position.cut.partition]);
        }
        Ok(Enumerator { state, owners: OwnerEnumerator::restore() })
    }

    fn create_reader(&self, run: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::new(Reader { live: self.clone(), schema: run.schema().clone(), positions: Vec::new() }))
    }

    fn coverage(&self, stored: &StoredSource) -> Result<Vec<Coverage>> {
        let mut all = stored.enumerator().decode::<State>()?.finished;
        all.extend(stored.splits().iter().map(|split| split.decode::<Position>().unwrap()));
        let coverage = |own: Position| Coverage::new("t", own.cut.partition.partition(), own.cut.offset..own.next);
        Ok(all.into_iter().map(coverage).collect())
    }
}

impl LiveSource for Live {
    fn log(&self) -> Arc<dyn LiveLog> {
        self.topic.clone()
    }

    fn handoff(&self) -> &Handoff {
        &self.handoff
    }

    fn value_options(&self) -> Option<&ValueOptions> {
        None
    }

    fn has_own_start(&self) -> bool {
        self.own_start.is_some()
    }

    fn start_after(history: Handover) -> Handover {
        history
    }

    fn start_at(_: TimeCut) -> Handover {
        unreachable!("no job of the model hands off by time")
    }

    fn handing_back(self) -> Self {
        Self { hands_back: true, ..self }
    }

    fn positions(switch: &SourceSwitchContext<Self>) -> Handover {
        let cut = |Position { cut, next, stop }: &Position| {
            let mut cut = if cut.offset == *next { cut.clone() } else { Cut::new(cut.partition.clone(), *next) };
            (cut.bounds.stop, cut.bounds.returned_from) = (Some(*stop), None);
            (cut.partition.clone(), cut)
        };
        let State { waiting, finished } = switch.previous_state();
        let cuts: BTreeMap<_, _> = waiting.iter().chain(finished).chain(switch.previous_splits()).map(cut).collect();
        Handover { cuts: cuts.into_values().collect(), stop_rule: Some("resolved".into()), ..Handover::default() }
    }
}

impl SlicedSource for Live {
    fn view(&self) -> Result<View> {
        let mut view = View::default();
        for (number, log) in self.topic.lock().iter().enumerate() {
            if self.stops.as_ref().is_none_or(|stops| stops.contains_key(&name(number))) {
                view.logs.insert(name(number), log.start..log.end());
                view.stable_ends.insert(name(number), log.end());
            }
        }
        Ok(view)
    }

    fn check_position(&self, view: &View, partition: &TopicPartition, _: u128, next: i64) -> Result<()> {
        if next > view.logs[partition].end { Err(Error::handoff("the position is past the log's end")) } else { Ok(()) }
    }

    fn first_positions(
        &self,
        history: Option<Handover>,
        schema: &RecordSchema,
    ) -> Result<(Vec<FirstPosition>, BTreeMap<String, u128>)> {
        let first = |Position { cut, next, stop }| FirstPosition {
            partition: cut.partition,
            offset: next,
            stop: Some(stop),
            landmark: None,
        };
        Ok((self.plan(history, schema)?.into_iter().map(first).collect(), BTreeMap::new()))
    }

    fn stop_rule(&self) -> Option<String> {
        Some("resolved".into())
    }

    fn stops(&self, view: &View) -> Result<Offsets> {
        Ok(self.stops.clone().unwrap_or(view.stable_ends.clone()))
    }

    fn sliced(&self, spans: &BTreeMap<TopicPartition, Range<i64>>, alone: Option<BTreeMap<String, u128>>) -> Self {
        let cuts = spans.iter().map(|(partition, span)| Cut::new(partition.clone(), span.start)).collect();
        Self {
            stops: Some(spans.iter().map(|(partition, span)| (partition.clone(), span.end)).collect()),
            own_start: alone.map(|_| Handover { cuts, ..Handover::default() }),
            ..Self::new(self.topic.clone())
        }
    }
}

pub(super) struct Enumerator {
    state: State,
    owners: OwnerEnumerator<Position>,
}

impl SplitEnumerator for Enumerator {
    type Split = Position;
    type State = State;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.owners.deal(std::mem::take(&mut self.state.waiting), context);
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        context.signal_no_more_splits(reader);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<Position>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.owners.deal(splits, context);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: Position, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.state.finished.push(split);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.state.waiting.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<State> {
        Ok(self.state.clone())
    }
}

struct Reader {
    live: Live,
    schema: RecordSchema,
    positions: Vec<Position>,
}

impl SplitReader for Reader {
    type Split = Position;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<Position>) -> Result<()> {
        self.positions.extend(splits);
        Ok(())
    }

    async fn fetch(&mut self, context: &FetchContext<Position, Records>) -> Result<()> {
        let Some(mut position) = self.positions.pop() else { return Ok(()) };
        let (partition, live) = (position.cut.partition.clone(), &self.live);
        if position.next >= position.stop {
            live.ends.lock().unwrap().insert(partition, position.next);
            context.finish(position);
            return Ok(());
        }
        let number = partition.partition() as usize;
        let log = live.topic.lock()[number].clone();
        let tried_to = live.tried_to.lock().unwrap().get(&partition).copied().unwrap_or(0);
        let is_lost =
            |offset| offset < log.start || (live.hands_back && offset >= tried_to && log.at(offset) == Slot::Compacted);
        if is_lost(position.next) {
            return Err(Error::position_lost(format!("{partition} has lost offset {}", position.next)));
        }
        let end = position.stop.min(position.next + 3 + log.end() / 10);
        let passed: Vec<_> = (position.next..end).take_while(|&offset| !is_lost(offset)).collect();
        position.next += passed.len() as i64;
        let offsets: Vec<_> = passed.into_iter().filter(|&offset| log.at(offset) == Slot::Record).collect();
        context.emit(position.clone(), live.topic.records(number, &offsets, &self.schema)?);
        self.positions.insert(0, position);
        Ok(())
    }
}
