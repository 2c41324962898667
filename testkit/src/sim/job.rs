//! One run of the simulated job: a consumer with every habit that the API allows.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{Either, select};
use futures::{FutureExt, StreamExt};
use hybrid_source::{
    Boundedness, Checkpoint, CheckpointStore, Error, ErrorKind, Event, Source, SourceStream, SourceStreamBuilder, Task,
};

use super::oracle::{Output, Reached, check_owners};
use super::sink::Target;
use super::{Chaos, Consumer, World, describe_panic};
use crate::doubles::FaultyStore;
use crate::lock;

const OUTPUT: &str = "output";
const WATERMARK: &str = "watermark";

/// What outlives a run.
pub(super) struct Job<W> {
    pub(super) world: W,
    pub(super) chaos: Chaos,
    pub(super) consumer: Consumer,
    /// Without one, the consumer keeps snapshots itself.
    pub(super) store: Option<CheckpointStore>,
    pub(super) record: Mutex<Record>,
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) committed: Output,
    snapshot: Option<Vec<u8>>,
    pub(super) target: Target,
    pub(super) broken_rule: Option<String>,
    /// A run without watermarks has dropped those of its checkpoint.
    may_lack_watermark: bool,
    /// One for each run that was started since the last crash.
    pub(super) runs: Vec<Run>,
}

#[derive(Default)]
pub(super) struct Run {
    pub(super) phase: Phase,
    pub(super) output: Output,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Recovering,
    Reading,
    /// It met a fault that only a new run gets past.
    Failed,
    /// It ended, or stopped for a reason that the world justifies.
    Done,
}

pub(super) enum Stop {
    Error(Error),
    /// The job asked for it, or gave way to another run.
    Early,
    BrokenRule(String),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl<W: World> Job<W> {
    pub(super) fn start_run(self: &Arc<Self>) -> Task<()> {
        let runs = &mut lock(&self.record).runs;
        runs.push(Run::default());
        let (job, run) = (self.clone(), runs.len() - 1);
        self.chaos.executor().spawn(async move {
            let consume = match job.consumer {
                Consumer::Stream => job.consume(run).boxed(),
                Consumer::Sink => job.write(run).boxed(),
                Consumer::Acks => job.acknowledge(run).boxed(),
            };
            let verdict = match AssertUnwindSafe(consume).catch_unwind().await {
                Ok(Ok(())) => Ok(Phase::Done),
                Ok(Err(Stop::Error(error))) => job.judge(run, &error),
                Ok(Err(Stop::Early)) => Ok(Phase::Failed),
                Ok(Err(Stop::BrokenRule(rule))) => Err(rule),
                Err(panic) => Err(describe_panic(&*panic)),
            };
            match verdict {
                Ok(phase) => lock(&job.record).runs[run].phase = phase,
                Err(rule) => job.fail(rule),
            }
            Ok(())
        })
    }

    /// A run with a store, and with checkpoints often.
    pub(super) fn settings(&self, run: usize) -> SourceStreamBuilder<W::Source> {
        let (chaos, readers) = (&self.chaos, self.chaos.pick(1..5) as usize);
        chaos.note("start", format_args!("run {run}, {readers} readers"));
        let builder = self.world.source().stream().executor(chaos.executor().clone()).parallelism(readers);
        let builder = builder.checkpoint_interval(Duration::from_millis(1 + chaos.magnitude(8)));
        let builder = self.world.watermarks().into_iter().fold(builder, SourceStreamBuilder::watermarks);
        self.store.clone().into_iter().fold(builder, SourceStreamBuilder::checkpoints)
    }

    pub(super) fn check_end(&self, run: usize) -> Result<(), Stop> {
        self.chaos.note("end", format_args!("run {run}"));
        match self.world.source().boundedness() {
            Boundedness::Bounded => lock(&self.record).committed.check_complete(&self.world),
            Boundedness::Unbounded => Err("an unbounded source must not end".into()),
        }
        .map_err(Stop::BrokenRule)
    }

    pub(super) fn fail(&self, rule: String) {
        lock(&self.record).broken_rule.get_or_insert(rule);
    }

    fn judge(&self, run: usize, error: &Error) -> Result<Phase, String> {
        let runs = &lock(&self.record).runs;
        let (kind, phase) = match error.kind() {
            ErrorKind::Fenced if runs.len() > 1 => ("fenced", Phase::Failed),
            ErrorKind::Checkpoint if error.message().contains(FaultyStore::INJECTED) => ("run failed", Phase::Failed),
            ErrorKind::Unavailable if runs[run].phase == Phase::Recovering => ("run failed", Phase::Failed),
            _ if self.world.justifies(error) => ("justified stop", Phase::Done),
            _ => return Err(format!("a job must not stop without cause\n{error:?}")),
        };
        self.chaos.note(kind, format_args!("run {run}, {}", error.message()));
        Ok(phase)
    }

    async fn recover(&self, run: usize) -> Result<SourceStream<W::Source>, Stop> {
        let (chaos, readers) = (&self.chaos, self.chaos.pick(1..5) as usize);
        chaos.note("start", format_args!("run {run}, {readers} readers"));
        let (committed, snapshot) = {
            let record = lock(&self.record);
            (record.committed.clone(), record.snapshot.clone())
        };
        let mut builder = self.world.source().stream().executor(chaos.executor().clone()).parallelism(readers);
        if chaos.one_in(2) {
            builder = builder.checkpoint_interval(Duration::from_millis(5 + chaos.magnitude(9)));
        }
        let watermarks = self.world.watermarks();
        lock(&self.record).may_lack_watermark |= watermarks.is_none();
        builder = watermarks.into_iter().fold(builder, SourceStreamBuilder::watermarks);
        let stream = match (&self.store, snapshot) {
            (Some(store), _) => builder.checkpoints(store.clone()),
            (None, Some(bytes)) => builder.restore(Checkpoint::from_bytes(&bytes)?),
            (None, None) => builder,
        };
        let mut stream = stream.start().await?;
        if lock(&self.record).may_lack_watermark {
            stream.attach(WATERMARK, &Reached(None))?;
        }
        let output: Output = stream.attached(OUTPUT)?.unwrap_or_default();
        chaos.note("recovered", format_args!("run {run}, after {} records", output.0.len()));
        output.check_extends(&committed, "a run began").map_err(Stop::BrokenRule)?;
        lock(&self.record).runs[run] = Run { phase: Phase::Reading, output };
        Ok(stream)
    }

    async fn consume(self: &Arc<Self>, run: usize) -> Result<(), Stop> {
        let (chaos, executor) = (&self.chaos, self.chaos.executor());
        let mut stream = self.recover(run).await?;
        let (mut saves, mut reached) = (Vec::new(), stream.attached::<Reached>(WATERMARK)?.unwrap_or_default());
        // A consumer that never looks up is the one that a lost wake-up hangs.
        let mut cancellations = if chaos.one_in(2) { chaos.pick(0..100) } else { 0 };
        let (eagerness, dawdles) = (chaos.pick(1..8), chaos.one_in(3));
        loop {
            if chaos.one_in(eagerness) {
                self.checkpoint(run, &mut stream, &mut saves).await?;
            }
            if dawdles {
                executor.sleep(chaos.latency()).await;
            }
            let event = match cancellations {
                0 => stream.next().await,
                _ => match select(stream.next(), executor.sleep(Duration::from_micros(chaos.magnitude(15)))).await {
                    Either::Left((event, _)) => event,
                    Either::Right(_) => {
                        cancellations -= 1;
                        continue;
                    }
                },
            };
            match event.transpose()? {
                Some(Event::Batch(batch)) => {
                    let records = self.world.records(&batch);
                    chaos.note("batch", format_args!("run {run}, {records:?}"));
                    reached.check_punctual(&self.world, &records).map_err(Stop::BrokenRule)?;
                    lock(&self.record).runs[run].output.accept(&self.world, records).map_err(Stop::BrokenRule)?;
                }
                Some(Event::Switched(switch)) => {
                    let kind = if switch.is_back() { "handed back" } else { "switched" };
                    chaos.note(kind, format_args!("run {run}, from source {} to {}", switch.from(), switch.to()));
                }
                Some(Event::Watermark(watermark)) => {
                    chaos.note("watermark", format_args!("run {run}, {watermark}"));
                    reached.advance(watermark).map_err(Stop::BrokenRule)?;
                    if watermark < i64::MAX {
                        stream.attach(WATERMARK, &reached)?;
                    }
                }
                Some(Event::CheckpointDue) => self.checkpoint(run, &mut stream, &mut saves).await?,
                Some(_) => {}
                None if stream.source().boundedness() == Boundedness::Unbounded => {
                    return Err(Stop::BrokenRule("an unbounded source must not end".into()));
                }
                None => {
                    chaos.note("end", format_args!("run {run}"));
                    return lock(&self.record).runs[run].output.check_complete(&self.world).map_err(Stop::BrokenRule);
                }
            }
        }
    }

    async fn checkpoint(
        self: &Arc<Self>,
        run: usize,
        stream: &mut SourceStream<W::Source>,
        saves: &mut Vec<Task<()>>,
    ) -> Result<(), Stop> {
        let output = lock(&self.record).runs[run].output.clone();
        self.chaos.note("checkpoint", format_args!("run {run}, after {} records", output.0.len()));
        stream.attach(OUTPUT, &output)?;
        if self.store.is_none() {
            let snapshot = stream.snapshot()?;
            check_owners::<W::Source>(&snapshot)?.map_err(Stop::BrokenRule)?;
            lock(&self.record).snapshot = Some(snapshot.to_bytes());
            self.commit(output);
            return Ok(());
        }
        let (save, job) = (stream.checkpoint(), self.clone());
        match self.chaos.pick(0..4) {
            0 => drop(save),
            1 => saves.push(self.chaos.executor().spawn(async move { save.await.map(|_| job.commit(output)) })),
            _ => {
                if save.await.is_err() {
                    stream.checkpoint().await?;
                }
                self.commit(output);
            }
        }
        Ok(())
    }

    fn commit(&self, output: Output) {
        let verdict = lock(&self.record).committed.commit(output);
        verdict.unwrap_or_else(|rule| self.fail(rule));
    }
}
