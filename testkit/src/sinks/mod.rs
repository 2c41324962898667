//! The rules that every sink must keep, as tests.
//!
//! Write a [`SinkFixture`], and give it to [`sink_conformance!`](crate::sink_conformance!). Each check runs the real
//! pipeline, stops it just before or after one call of the sink, and then crashes it, fails that call, or starts
//! another run beside it.

mod checks;
mod counter;
mod session;
mod tripwire;

use std::ops::Range;
use std::time::Duration;

pub use checks::*;
use hybrid_source::Sink;

/// Makes an output and records for it, and reads back what shows there. The methods may block, and should panic if
/// they fail.
pub trait SinkFixture: Sized + 'static {
    /// The sink under test.
    type Sink: Sink;

    /// How long the suite waits for a run, or for a commit to show, before it calls that a hang.
    const PATIENCE: Duration = Duration::from_secs(30);

    /// Makes a new, empty output, apart from every other.
    fn create() -> Self;

    /// Builds a sink that writes there, as a new process would. Two may be open at once.
    fn sink(&self) -> Self::Sink;

    /// A batch of records with these ids, in the default schema.
    fn batch(ids: Range<i64>) -> <Self::Sink as Sink>::Batch;

    /// The ids that a reader of the output sees now, with any repeats. Sort them if the output has no order.
    fn committed(&self) -> Vec<i64>;
}

/// Makes a module of tests that check a [`SinkFixture`]'s sink. Attributes before the name go on every test.
#[macro_export]
macro_rules! sink_conformance {
    ($(#[$attribute:meta])* $name:ident, $fixture:ty $(,)?) => {
        $crate::check_list! { [$(#[$attribute])*] $name, $fixture, [$crate::sinks] {}
            [] "" {
                writes_each_record_once
                shows_records_at_the_commit
                commits_nothing
                survives_a_crash_before_the_save
                survives_a_crash_after_the_save
                survives_a_crash_after_the_commit
                survives_a_crash_in_recovery
                survives_a_failure_before_the_save
                survives_a_failure_after_the_save
                survives_a_fenced_run
                survives_another_job
                refuses_an_old_checkpoint
                refuses_a_lost_checkpoint
                names_its_output
            }
        }
    };
}
