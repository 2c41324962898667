//! A deterministic simulator: the real driver, enumerators, readers and checkpoint store, under one seed.
//!
//! A seed builds a [`World`], and runs a job over it several times. Fetches and background results are
//! late and out of order; readers and the checkpoint store fail; a run crashes at any step, recovery
//! included, or lives on beside its successor; and each run has its own parallelism. The last run must finish.
//!
//! | Rule | Checked |
//! |---|---|
//! | Each record once, in order within its split | At every batch, and at the end |
//! | Each unfinished split has one owner | At every checkpoint, and they are taken at any moment |
//! | What a saved checkpoint covered is never undone | At every save and every restore |
//! | A bounded source ends; an unbounded one delivers everything and does not | In the last run |
//!
//! ```
//! use hybrid_source_testkit::sim::{self, ChainWorld};
//!
//! sim::check::<ChainWorld>(0..20);
//! ```

mod acks;
mod chain;
mod chaos;
mod job;
mod oracle;
mod schedule;
mod sink;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use chain::ChainWorld;
pub use chaos::Chaos;
use hybrid_source::{Error, Source, Watermarks};

use crate::doubles::VirtualRuntime;

/// Data that changes over time, and a source that reads it.
///
/// A seed replays only if the world takes every choice from its [`Chaos`], and its source does no real
/// I/O and waits only through its [`Executor`](hybrid_source::Executor).
pub trait World: Sized + Send + Sync + 'static {
    /// The source under test.
    type Source: Source;

    /// Makes up a world. Keep `chaos`, to delay and fail the source's requests.
    fn create(chaos: &Chaos) -> Self;

    /// Builds the source, once for each run.
    fn source(&self) -> Self::Source;

    /// The split and the offset of each record in a batch.
    fn records(&self, batch: &<Self::Source as Source>::Batch) -> Vec<(usize, i64)>;

    /// How many splits there are so far.
    fn splits(&self) -> usize;

    /// The offsets that a split must give so far, rising. The list may only grow, and only at its end.
    fn expected(&self, split: usize) -> Vec<i64>;

    /// The watermarks of the next run, if it is to have any.
    fn watermarks(&self) -> Option<Watermarks<<Self::Source as Source>::Batch>> {
        None
    }

    /// The event time of a record that must not be late.
    fn punctual_time(&self, _split: usize, _offset: i64) -> Option<i64> {
        None
    }

    /// Changes something, such as by writing records. It is called at random steps, and between runs.
    fn disturb(&self) {}

    /// Whether the job is right to stop with this error, as it is when records are truly gone.
    fn justifies(&self, _error: &Error) -> bool {
        false
    }
}

/// What the simulated job does with the records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consumer {
    /// It polls the stream, and takes the checkpoints.
    Stream,
    /// A [`Pipeline`](hybrid_source::Pipeline) writes them to a model of files, or of transactions. What
    /// is committed must hold each record once, in order.
    Sink,
    /// Workers answer an [`AckStream`](hybrid_source::AckStream) late, out of order or never. Each record
    /// must be done at least once, with no more pending than the limit.
    Acks,
}

/// What happened under one seed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// Each event, after its virtual time.
    pub lines: Vec<String>,
    /// How often each kind of event happened.
    pub counts: BTreeMap<&'static str, u64>,
}

/// A seed under which a rule was broken. It prints the rule, the end of the trace, and how to replay it.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// The rule, and how it was broken.
    pub reason: String,
    /// What led to it.
    pub trace: Trace,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 25;
        let lines = &self.trace.lines;
        writeln!(f, "seed {}: {}", self.seed, self.reason.replace('\n', "\n  "))?;
        lines[lines.len().saturating_sub(SHOWN)..].iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        write!(f, "  help: to replay it with the whole trace, set HYBRID_SIM_SEEDS={}", self.seed)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// Runs one seed.
pub fn run<W: World>(seed: u64) -> Result<Trace, Failure> {
    run_with::<W>(Consumer::Stream, seed)
}

/// Like [`run`], with any consumer.
pub fn run_with<W: World>(consumer: Consumer, seed: u64) -> Result<Trace, Failure> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let runtime = VirtualRuntime::new(rng.u64(..));
    let chaos = Chaos::new(rng, runtime.executor());
    let verdict = catch_unwind(AssertUnwindSafe(|| schedule::play::<W>(&runtime, &chaos, consumer)));
    let trace = chaos.take_trace();
    match verdict.unwrap_or_else(|panic| Err(describe_panic(&*panic))) {
        Ok(()) => Ok(trace),
        Err(reason) => Err(Failure { seed, reason, trace }),
    }
}

fn describe_panic(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("nothing may panic\n{}", text.unwrap_or("no message"))
}

/// Runs seeds, panics at the first that fails, and returns how often each kind of event happened.
///
/// `HYBRID_SIM_SEEDS` replaces `seeds`, with a range such as `0..1000000`, or with one seed, whose trace is printed.
#[track_caller]
pub fn check<W: World>(seeds: Range<u64>) -> BTreeMap<&'static str, u64> {
    check_with::<W>(Consumer::Stream, seeds)
}

/// Like [`check`], with any consumer.
#[track_caller]
pub fn check_with<W: World>(consumer: Consumer, seeds: Range<u64>) -> BTreeMap<&'static str, u64> {
    let seeds = std::env::var("HYBRID_SIM_SEEDS").map_or(seeds, |text| {
        parse_seeds(&text)
            .unwrap_or_else(|| panic!("HYBRID_SIM_SEEDS is `{text}`; give a seed, or a range like 0..100"))
    });
    let mut counts = BTreeMap::new();
    for seed in seeds.clone() {
        let outcome = run_with::<W>(consumer, seed);
        if seeds.end - seeds.start == 1 {
            println!("{}", outcome.as_ref().unwrap_or_else(|failure| &failure.trace).lines.join("\n"));
        }
        match outcome {
            Ok(trace) => trace.counts.into_iter().for_each(|(kind, count)| *counts.entry(kind).or_default() += count),
            Err(failure) => panic!("{failure}"),
        }
    }
    counts
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}
