//! Finds a connector's bugs before its users do.
//!
//! | To | Start at |
//! |---|---|
//! | Check a connector against every rule of the protocol | [`conformance!`], [`conformance::Fixture`] |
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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use checker::{Checker, Report, SplitReport};

/// A test that has panicked must still be able to tidy up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(any(feature = "kafka", feature = "s3"))]
#[track_caller]
fn must<T>(what: impl std::fmt::Display, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("could not {what}: {error}"),
    }
}
