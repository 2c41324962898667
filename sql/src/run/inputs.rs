//! The streams of a query's scans, read as one.

use std::ops::Range;
use std::task::{Context, Poll};

use futures::StreamExt;
use hybrid_source::{Backlog, Checkpoint, Event, HybridSource, Result, SourceStream};
use hybrid_source_connectors::Records;
use serde_bytes::ByteBuf;

use super::Host;
use crate::operators::misfit;
use crate::table::Scan;

pub(super) struct Inputs {
    inputs: Vec<Input>,
    turn: usize,
}

struct Input {
    name: String,
    stream: SourceStream<HybridSource<Records>>,
    watermark: i64,
    has_ended: bool,
}

pub(super) enum Arrival {
    Records(usize, Records),
    /// A watermark has moved, or an input has ended.
    Time,
}

impl Inputs {
    pub(super) async fn open(scans: &[(Scan, usize)], positions: Option<&[ByteBuf]>, run: &Host) -> Result<Self> {
        let mut inputs = Vec::new();
        for (number, (scan, _)) in scans.iter().enumerate() {
            let mut builder = scan.stream().executor(run.executor.clone());
            if let Some(cache) = &run.cache {
                builder = builder.cache(cache.clone());
            }
            if let Some(positions) = positions {
                builder = builder.restore(Checkpoint::from_bytes(positions.get(number).ok_or_else(misfit)?)?);
            }
            let name = format!("table `{}`", scan.name);
            let stream = builder.start().await.map_err(|error| error.context(&name))?;
            inputs.push(Input { name, stream, watermark: i64::MIN, has_ended: false });
        }
        Ok(Self { inputs, turn: 0 })
    }

    /// The one that is furthest behind in time is asked first, which keeps few windows open.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arrival>> {
        self.turn = (self.turn + 1) % self.inputs.len();
        let mut order: Vec<_> = (self.turn..self.inputs.len()).chain(0..self.turn).collect();
        order.sort_by_key(|&number| self.inputs[number].watermark);
        for number in order {
            let input = &mut self.inputs[number];
            while !input.has_ended
                && let Poll::Ready(event) = input.stream.poll_next_unpin(cx)
            {
                match event.transpose().map_err(|error| error.context(&input.name))? {
                    Some(Event::Batch(records)) => return Poll::Ready(Ok(Arrival::Records(number, records))),
                    // Only the end closes all windows, so that no checkpoint can fall between the two.
                    Some(Event::Watermark(time)) if time < i64::MAX => input.watermark = time,
                    Some(Event::Switched(switch)) => {
                        tracing::info!("{} now reads {}", input.name, input.stream.source().sources()[switch.to()]);
                        continue;
                    }
                    Some(_) => continue,
                    None => (input.watermark, input.has_ended) = (i64::MAX, true),
                }
                return Poll::Ready(Ok(Arrival::Time));
            }
        }
        Poll::Pending
    }

    pub(super) fn watermark(&self, scans: Range<usize>) -> i64 {
        self.inputs[scans].iter().map(|input| input.watermark).min().unwrap_or(i64::MAX)
    }

    pub(super) fn have_ended(&self, scans: Range<usize>) -> bool {
        self.inputs[scans].iter().all(|input| input.has_ended)
    }

    /// Nothing more is wanted of these. Their positions stay where they are.
    pub(super) fn abandon(&mut self, scans: Range<usize>) {
        self.inputs[scans].iter_mut().for_each(|input| (input.watermark, input.has_ended) = (i64::MAX, true));
    }

    pub(super) fn positions(&self) -> Result<Vec<ByteBuf>> {
        self.inputs.iter().map(|input| Ok(input.stream.snapshot()?.to_bytes().into())).collect()
    }

    pub(super) fn skipped(&self) -> u64 {
        self.inputs.iter().map(|input| input.stream.schema().skipped()).sum()
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.inputs.iter().map(|input| input.stream.backlog()).sum()
    }
}
