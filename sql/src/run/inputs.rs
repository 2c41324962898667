//! The streams of a query's tables, read as one.

use std::ops::Range;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::StreamExt;
use hybrid_source::{Backlog, Boundedness, Checkpoint, Event, HybridSource, Result, Source, SourceStream};
use hybrid_source_connectors::Records;

use super::Host;
use crate::functions::builtin::now;
use crate::plan::Graph;

/// In milliseconds. An input waits no longer for one that is behind it and gives nothing.
const PATIENCE: i64 = 2_000;
/// In milliseconds. A watermark that stands still for so long, while rows come, gets a warning.
const STALL: i64 = 10_000;

/// A topic with no more lag than this holds no other input back.
const NEARLY_LIVE: u64 = 10_000;

pub(super) struct Inputs {
    inputs: Vec<Input>,
    /// The input of each use of a table.
    of_use: Vec<usize>,
    are_aligned: bool,
    turn: usize,
    held_until: Option<i64>,
}

struct Input {
    name: String,
    stream: SourceStream<HybridSource<Records>>,
    has_watermarks: bool,
    watermark: i64,
    has_ended: bool,
    waits_for: Vec<Range<usize>>,
    heard_at: i64,
    /// When the first rows came that have not moved the watermark.
    stalled_since: Option<i64>,
    moved_at: i64,
    has_warned: bool,
}

pub(super) enum Arrival {
    Records(usize, Records),
    Watermark,
    End,
}

impl Inputs {
    /// `positions` has a checkpoint for each, or none at all.
    pub(super) async fn open(graph: &Graph, positions: Vec<Bytes>, host: &Host) -> Result<Self> {
        let (mut inputs, mut of_use) = (Vec::new(), vec![0; graph.inputs.iter().map(|own| own.uses.len()).sum()]);
        for (number, own) in graph.inputs.iter().enumerate() {
            let mut builder = own.scan.stream().executor(host.executor.clone());
            if let Some(cache) = &host.cache {
                builder = builder.cache(cache.clone());
            }
            if let Some(position) = positions.get(number) {
                builder = builder.restore(Checkpoint::from_bytes(position)?);
            }
            own.uses.iter().for_each(|&own| of_use[own] = number);
            let name = own.scan.name.clone();
            inputs.push(Input {
                stream: builder.start().await.map_err(|error| error.context(format!("table `{name}`")))?,
                name,
                has_watermarks: own.scan.has_watermarks,
                watermark: i64::MIN,
                has_ended: false,
                waits_for: own.waits_for.clone(),
                heard_at: now(),
                stalled_since: None,
                moved_at: now(),
                has_warned: false,
            });
        }
        Ok(Self { inputs, of_use, are_aligned: graph.has_join, turn: 0, held_until: None })
    }

    /// The one that is furthest behind in time is asked first, which keeps few windows open. In a join the others
    /// wait for it, while it has history to read.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arrival>> {
        self.turn = (self.turn + 1) % self.inputs.len();
        let mut order: Vec<_> = (self.turn..self.inputs.len()).chain(0..self.turn).collect();
        order.retain(|&number| !self.inputs[number].has_ended && self.inputs[number].waits_for.is_empty());
        order.sort_by_key(|&number| self.inputs[number].watermark);
        let mut behind = None;
        self.held_until = None;
        for number in order {
            let input = &mut self.inputs[number];
            if let Some((watermark, until)) = behind
                && input.watermark > watermark
            {
                self.held_until = Some(until);
                break;
            }
            if let Poll::Ready(arrival) = input.poll_next(number, cx) {
                return Poll::Ready(arrival.map_err(|error| error.context(format!("table `{}`", input.name))));
            }
            if self.are_aligned && input.has_watermarks && now() < input.heard_at + PATIENCE && input.is_catching_up() {
                behind.get_or_insert((input.watermark, input.heard_at + PATIENCE));
            }
        }
        Poll::Pending
    }

    pub(super) fn held_until(&self) -> Option<i64> {
        self.held_until
    }

    /// All that has been read has gone through the steps. The result is whether an input need wait no longer.
    pub(super) fn release(&mut self) -> bool {
        let is_free = |input: &Input| {
            !input.waits_for.is_empty() && input.waits_for.iter().all(|uses| self.have_ended(uses.clone()))
        };
        let free: Vec<_> = (0..self.inputs.len()).filter(|&number| is_free(&self.inputs[number])).collect();
        free.iter().for_each(|&number| self.inputs[number].waits_for.clear());
        !free.is_empty()
    }

    /// The result is when to ask again.
    pub(super) fn warn_of_stalls(&mut self) -> Option<i64> {
        let since = self.inputs.iter().filter_map(|input| input.stalled_since).min();
        let furthest = self.inputs.iter().filter(|input| input.has_watermarks).map(|input| input.watermark).max()?;
        let slowest = self
            .inputs
            .iter_mut()
            .filter(|input| input.has_watermarks && !input.has_ended)
            .min_by_key(|input| input.watermark)?;
        let since = since
            .or((slowest.watermark < furthest).then_some(slowest.moved_at))
            .map(|since| since.max(slowest.moved_at));
        let due = since.filter(|_| !slowest.has_warned)? + STALL;
        if due > now() {
            return Some(due);
        }
        slowest.has_warned = true;
        let (split, time) = slowest.stream.slowest_split()?;
        let state = match chrono::DateTime::from_timestamp_millis(time) {
            Some(time) => {
                format!("its watermark has stayed at {}", time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true))
            }
            None => "it has had no row".into(),
        };
        tracing::warn!(
            "table `{}`: {split} holds windows open, as {state}; if it may be quiet, set the table's 'event_time.idle_after'",
            slowest.name
        );
        None
    }

    fn of(&self, uses: Range<usize>) -> impl Iterator<Item = &Input> {
        self.of_use[uses].iter().map(|&number| &self.inputs[number])
    }

    pub(super) fn watermark(&self, uses: Range<usize>) -> i64 {
        self.of(uses).map(|input| input.watermark).min().unwrap_or(i64::MAX)
    }

    pub(super) fn least_watermark(&self) -> Option<i64> {
        let least = self.inputs.iter().filter(|input| input.has_watermarks).map(|input| input.watermark).min();
        least.filter(|time| ![i64::MIN, i64::MAX].contains(time))
    }

    pub(super) fn have_ended(&self, uses: Range<usize>) -> bool {
        self.of(uses).all(|input| input.has_ended)
    }

    pub(super) fn have_all_ended(&self) -> bool {
        self.inputs.iter().all(|input| input.has_ended)
    }

    /// Nothing more is wanted of these uses. The position of an input that has no other stays where it is.
    pub(super) fn abandon(&mut self, satisfied: &[Range<usize>]) {
        for (number, input) in self.inputs.iter_mut().enumerate().filter(|_| !satisfied.is_empty()) {
            let mut uses = (0..self.of_use.len()).filter(|&own| self.of_use[own] == number);
            if uses.all(|own| satisfied.iter().any(|uses| uses.contains(&own))) {
                (input.watermark, input.has_ended) = (i64::MAX, true);
            }
        }
    }

    pub(super) fn positions(&self) -> Result<Vec<(String, Bytes)>> {
        self.inputs.iter().map(|input| Ok((input.name.clone(), input.stream.snapshot()?.to_bytes().into()))).collect()
    }

    pub(super) fn skipped(&self) -> u64 {
        self.inputs.iter().map(|input| input.stream.schema().skipped()).sum()
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.inputs.iter().map(|input| input.stream.backlog()).sum()
    }
}

impl Input {
    fn poll_next(&mut self, number: usize, cx: &mut Context<'_>) -> Poll<Result<Arrival>> {
        loop {
            let event = std::task::ready!(self.stream.poll_next_unpin(cx)).transpose()?;
            self.heard_at = now();
            return Poll::Ready(Ok(match event {
                Some(Event::Batch(records)) => {
                    self.stalled_since.get_or_insert(self.heard_at);
                    Arrival::Records(number, records)
                }
                // Only the end closes all windows, so that no checkpoint can fall between the two.
                Some(Event::Watermark(time)) if time < i64::MAX => {
                    (self.watermark, self.stalled_since, self.has_warned) = (time, None, false);
                    self.moved_at = self.heard_at;
                    Arrival::Watermark
                }
                Some(Event::Switched(switch)) => {
                    tracing::info!("table `{}` now reads {}", self.name, self.stream.source().sources()[switch.to()]);
                    continue;
                }
                Some(_) => continue,
                None => {
                    (self.watermark, self.has_ended, self.stalled_since) = (i64::MAX, true, None);
                    Arrival::End
                }
            }));
        }
    }

    fn is_catching_up(&self) -> bool {
        let source = self.stream.source();
        match self.stream.backlog() {
            _ if source.boundedness() == Boundedness::Bounded => true,
            // Files that have been fetched are no backlog, though their rows may be yet to come.
            Backlog { bytes: Some(_), .. } if source.sources().len() > 1 => true,
            Backlog { bytes: None, records: None, .. } => self.watermark == i64::MIN,
            Backlog { bytes, records, .. } => {
                bytes.is_some_and(|bytes| bytes > 0) || records.is_some_and(|lag| lag > NEARLY_LIVE)
            }
        }
    }
}
