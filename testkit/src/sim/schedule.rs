//! The course of one seed: runs that are cut short, and then one that must finish.

use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Boundedness, CheckpointStore, Source, Task};

use super::job::{Job, Phase, Record, Run};
use super::oracle::{Output, Verdict};
use super::{Chaos, Consumer, World};
use crate::doubles::{Fault, FaultyStore, VirtualRuntime};
use crate::lock;

const MOST_STEPS: u64 = 200_000;
/// How long an unbounded source is watched for extra records, once all have come.
const LINGER: Duration = Duration::from_millis(700);

struct Schedule<'a, W> {
    runtime: &'a VirtualRuntime,
    chaos: &'a Chaos,
    job: Arc<Job<W>>,
    runs: Vec<Task<()>>,
    disturbance_odds: u64,
}

pub(super) fn play<W: World>(runtime: &VirtualRuntime, chaos: &Chaos, consumer: Consumer) -> Verdict {
    let store = (consumer != Consumer::Stream || chaos.one_in(2)).then(|| unreliable_store(chaos.clone()));
    let job =
        Arc::new(Job { world: W::create(chaos), chaos: chaos.clone(), consumer, store, record: Default::default() });
    let mut schedule = Schedule { runtime, chaos, job, runs: Vec::new(), disturbance_odds: 4 << chaos.pick(0..4) };
    for _ in 0..chaos.pick(0..7) {
        schedule.interrupted_run()?;
    }
    schedule.last_run()
}

fn unreliable_store(chaos: Chaos) -> CheckpointStore {
    let store = FaultyStore::in_memory();
    store.intercept(move |operation, _| {
        let mut delay = chaos.latency();
        if chaos.one_in(4) && chaos.strikes() {
            let (kind, fault) = match chaos.pick(0..3) {
                0 => ("store failed", Some(Fault::Fail)),
                1 => ("store lost a reply", Some(Fault::LoseReply)),
                _ => ("store stalled", None),
            };
            chaos.note(kind, format_args!("{operation:?}"));
            if fault.is_some() {
                return fault;
            }
            // Long enough for another run to save and to prune.
            delay = Duration::from_millis(chaos.magnitude(11));
        }
        let wait = chaos.executor().sleep(delay);
        Some(if chaos.one_in(2) { Fault::Stall(wait) } else { Fault::StallReply(wait) })
    });
    CheckpointStore::new(Arc::new(store), "state")
}

impl<W: World> Schedule<'_, W> {
    fn interrupted_run(&mut self) -> Verdict {
        self.chaos.refill();
        self.runs.push(self.job.start_run());
        self.disturbed_steps(self.chaos.magnitude(10))?;
        if self.job.store.is_some() && self.chaos.one_in(3) {
            self.chaos.note("left running", format_args!("run {}", self.runs.len() - 1));
            return Ok(());
        }
        self.crash();
        (0..self.chaos.magnitude(3)).for_each(|_| self.job.world.disturb());
        Ok(())
    }

    fn last_run(&mut self) -> Verdict {
        self.chaos.refill();
        self.crash();
        self.runs.push(self.job.start_run());
        self.disturbed_steps(self.chaos.magnitude(9))?;

        let world = &self.job.world;
        let unbounded = world.source().boundedness() == Boundedness::Unbounded;
        let total: usize = (0..world.splits()).map(|split| world.expected(split).len()).sum();
        let mut complete_since = None;
        for _ in 0..MOST_STEPS {
            match self.newest_run() {
                (Phase::Done, _) => return Ok(()),
                (Phase::Failed, _) => {
                    self.crash();
                    self.runs.push(self.job.start_run());
                    complete_since = None;
                }
                (Phase::Reading, delivered) if unbounded && delivered == total => {
                    let now = self.runtime.now();
                    if !self.step()? || now >= *complete_since.get_or_insert(now) + LINGER {
                        return Ok(());
                    }
                }
                _ if self.step()? => {}
                _ => return Err(self.stuck("nothing is left to wake it")),
            }
        }
        Err(self.stuck(&format!("it was still going after {MOST_STEPS} steps")))
    }

    fn disturbed_steps(&self, steps: u64) -> Verdict {
        for _ in 0..steps {
            if self.chaos.one_in(self.disturbance_odds) {
                self.job.world.disturb();
            }
            if !self.step()? {
                break;
            }
        }
        Ok(())
    }

    fn step(&self) -> Result<bool, String> {
        let stepped = self.runtime.step();
        lock(&self.job.record).broken_rule.take().map_or(Ok(stepped), Err)
    }

    fn newest_run(&self) -> (Phase, usize) {
        let record = lock(&self.job.record);
        record.runs.last().map_or((Phase::Failed, 0), |run| (run.phase, self.output(&record, run).0.len()))
    }

    /// Only a stream's consumer keeps its output in the run.
    fn output<'r>(&self, record: &'r Record, run: &'r Run) -> &'r Output {
        if self.job.consumer == Consumer::Stream { &run.output } else { &record.committed }
    }

    fn crash(&mut self) {
        match self.newest_run() {
            (Phase::Recovering, _) => self.chaos.note("crash in recovery", "all runs"),
            (Phase::Reading, _) => self.chaos.note("crash", "all runs"),
            (Phase::Failed | Phase::Done, _) => {}
        }
        self.runs.clear();
        self.runtime.crash();
        lock(&self.job.record).runs.clear();
    }

    fn stuck(&self, how: &str) -> String {
        let record = lock(&self.job.record);
        let unread = record.runs.last().and_then(|run| self.output(&record, run).check_complete(&self.job.world).err());
        let unread =
            unread.as_deref().and_then(|report| report.split_once('\n')).map_or("all had come", |(_, lines)| lines);
        format!("a job must deliver everything, and end if it is bounded, but {how}\n{unread}")
    }
}
