//! A job that writes through a pipeline, to a model of either kind of sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hybrid_source::{Error, ErrorKind, PipelineEvent, Recovery, Result, Sink, SinkContext, Source, Versioned};
use serde::{Deserialize, Serialize};

use super::World;
use super::job::{Job, Phase, Record, Stop};
use crate::lock;

const UNKNOWN: &str = "the target holds a token that is not the checkpoint's";

/// A claim, and a count within it.
type Token = (u64, u64);
type Rows = Vec<(usize, i64)>;

/// What the sink writes to. It outlives a run.
#[derive(Default)]
pub(super) struct Target {
    /// Transactions cannot be committed by a later run, and files can.
    is_transactional: Option<bool>,
    /// `None` once a file is visible.
    files: BTreeMap<Token, Option<Rows>>,
    /// Only the newest producer may commit.
    epoch: u64,
    last_token: Option<Token>,
}

#[derive(Serialize, Deserialize)]
struct Tokens {
    base: Token,
    pending: Token,
}

impl Versioned for Tokens {
    const KIND: &'static str = "simulated-tokens";
}

struct Model<W> {
    job: Arc<Job<W>>,
    is_transactional: bool,
    epoch: u64,
    token: Token,
    written: Rows,
}

impl<W: World> Job<W> {
    pub(super) async fn write(self: &Arc<Self>, run: usize) -> Result<(), Stop> {
        let (chaos, job) = (&self.chaos, self.clone());
        let is_transactional = *lock(&self.record).target.is_transactional.get_or_insert_with(|| chaos.one_in(2));
        let model = Model { job: self.clone(), is_transactional, epoch: 0, token: (0, 0), written: Vec::new() };
        let mut pipeline = self.settings(run).sink(model).observe(move |event| match event {
            PipelineEvent::Started { .. } => {
                let before = std::mem::replace(&mut lock(&job.record).runs[run].phase, Phase::Reading);
                job.chaos.note(if before == Phase::Reading { "recovered in a run" } else { "recovered" }, run);
            }
            PipelineEvent::Switched(switch) if switch.is_back() => job.chaos.note("handed back", run),
            _ => {}
        });
        if chaos.one_in(2) {
            pipeline = pipeline.transform(Ok);
        }
        let patience = if chaos.one_in(5) { Duration::from_millis(chaos.magnitude(9)) } else { Duration::MAX };
        let is_stopped = AtomicBool::new(false);
        let stop = async {
            chaos.executor().sleep(patience).await;
            is_stopped.store(true, Ordering::Relaxed);
        };
        let outcome = pipeline.run_until(stop).await;
        let has_rival = lock(&self.record).runs.len() > 1;
        match outcome {
            Ok(None) => return self.check_end(run),
            Ok(Some(())) => chaos.note("stopped", run),
            Err(error) if error.kind() == ErrorKind::Unavailable && is_stopped.into_inner() => {}
            // The store failed just when it was asked whether another run is the cause.
            Err(error) if error.message() == UNKNOWN && has_rival => {}
            Err(error) => return Err(error.into()),
        }
        Err(Stop::Early)
    }
}

impl<W: World> Model<W> {
    /// The request may fail before it takes effect, or after.
    async fn request<T>(&self, what: &str, effect: impl FnOnce(&mut Record) -> Result<T>) -> Result<T> {
        let chaos = &self.job.chaos;
        let travel = || if chaos.one_in(4) { chaos.request(what) } else { Ok(chaos.latency()) };
        chaos.executor().sleep(travel()?).await;
        chaos.note("sink", format_args!("{what}, at {:?}", self.token));
        let outcome = effect(&mut lock(&self.job.record));
        chaos.executor().sleep(travel()?).await;
        outcome
    }

    fn show(&self, record: &mut Record, rows: Rows) {
        if let Err(rule) = record.committed.accept(&self.job.world, rows) {
            record.broken_rule.get_or_insert(rule);
        }
    }

    fn publish(&self, record: &mut Record, file: Token) -> Result<()> {
        let staged =
            record.target.files.get_mut(&file).ok_or_else(|| Error::failed("a file of a checkpoint was discarded"))?;
        staged.take().into_iter().for_each(|rows| self.show(record, rows));
        Ok(())
    }
}

impl<W: World> Sink for Model<W> {
    type Batch = <W::Source as Source>::Batch;
    type State = Tokens;

    fn identity(&self) -> String {
        "simulated".into()
    }

    async fn open(&mut self, _: Option<&Tokens>, context: &SinkContext<Self::Batch>) -> Result<()> {
        (self.token, self.written) = ((context.claim(), 0), Vec::new());
        let fence = |record: &mut Record| {
            record.target.epoch += 1;
            Ok(record.target.epoch)
        };
        self.epoch = self.request("open", fence).await?;
        Ok(())
    }

    async fn recover(&mut self, prepared: &Tokens) -> Result<Recovery> {
        let recover = |record: &mut Record| match record.target.last_token {
            _ if !self.is_transactional => self.publish(record, prepared.pending).map(|()| Recovery::Committed),
            Some(token) if token == prepared.pending => Ok(Recovery::Committed),
            Some(token) if token == prepared.base => {
                self.job.chaos.note("rolled back", format_args!("to {token:?}"));
                Ok(Recovery::RolledBack)
            }
            _ => Ok(Recovery::Unknown(Error::failed(UNKNOWN))),
        };
        self.request("recover", recover).await
    }

    async fn write(&mut self, batch: Self::Batch) -> Result<()> {
        self.written.extend(self.job.world.records(&batch));
        self.request("write", |_| Ok(())).await
    }

    async fn prepare(&mut self) -> Result<Tokens> {
        let base = self.token;
        self.token.1 += 1;
        let stage = |record: &mut Record| match record.target.files.insert(self.token, Some(self.written.clone())) {
            Some(_) => Err(Error::failed("a claim was used twice")),
            None => Ok(()),
        };
        self.request("prepare", stage).await?;
        self.written.clear();
        Ok(Tokens { base, pending: self.token })
    }

    async fn commit(&mut self, prepared: &Tokens) -> Result<()> {
        let commit = |record: &mut Record| {
            if !self.is_transactional {
                record.target.files.retain(|(claim, _), staged| *claim >= self.token.0 || staged.is_none());
                // A run's first file is empty, and a newer run may have discarded it.
                return if prepared.pending.1 == 1 { Ok(()) } else { self.publish(record, prepared.pending) };
            }
            if self.job.chaos.one_in(4) && self.job.chaos.strikes() {
                self.job.chaos.note("transaction timed out", format_args!("{:?}", prepared.pending));
                record.target.epoch += 1;
            }
            if record.target.epoch != self.epoch {
                return Err(Error::unavailable("the producer was fenced"));
            }
            record.target.last_token = Some(prepared.pending);
            self.publish(record, prepared.pending)
        };
        self.request("commit", commit).await
    }
}
