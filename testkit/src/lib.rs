//! Finds a connector's bugs before its users do.
//!
//! | To | Start at |
//! |---|---|
//! | Check a connector against every rule of the protocol | [`conformance!`], [`conformance::Fixture`] |
//! | Check a sink | [`sink_conformance!`], [`sinks::SinkFixture`] |
//! | Check a history or a live log for the handoff | `conformance::handoff`, behind the feature `handoff` |
//! | Crash, delay and rescale a source under a seed | [`sim`] |
//! | Step an enumerator or a reader by hand | [`doubles::EnumeratorHarness`], [`doubles::ReaderHarness`] |
//! | Stand in for a topic, a bucket or the clock | [`doubles`] |
//! | Test against Kafka | the `kafka` module, behind the feature of that name |
//! | Test against S3 | the `s3` module, behind the feature of that name |
//! | Say which offsets are missing, repeated or out of order | [`Checker`] |

mod checker;
pub mod conformance;
pub mod doubles;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "s3")]
pub mod s3;
pub mod sim;
pub mod sinks;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use checker::{Checker, Report, SplitReport};

/// A test that has panicked must still be able to tidy up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a check on real time and real threads.
fn run_check(patience: Duration, check: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.expect("could not start a Tokio runtime");
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(check)));
    // A broken connector's thread may never return.
    runtime.shutdown_timeout(patience.min(Duration::from_secs(2)));
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

fn broken(rule: &str, detail: impl std::fmt::Display) -> ! {
    panic!("broken rule: {rule}\n  {}", detail.to_string().replace('\n', "\n  "))
}

#[cfg(any(feature = "kafka", feature = "s3"))]
#[track_caller]
fn must<T>(what: impl std::fmt::Display, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("could not {what}: {error}"),
    }
}
