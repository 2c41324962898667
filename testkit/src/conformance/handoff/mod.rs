//! The rules of the handoff's two sides, as tests. Each side is joined to a reference of the other.
//!
//! Write a [`HandoffFixture`], and give it to [`live_conformance!`](crate::live_conformance!) or
//! [`history_conformance!`](crate::history_conformance!).

pub mod history;
pub mod live;
mod memory;
mod tape;

use hybrid_source::{Error, ErrorKind, Source};
use hybrid_source_handoff::Gap;
use hybrid_source_records::Records;

use super::session::{Run, Session};
use super::{Fixture, OnlyLive};

/// A fixture of records, in which a split's number is its partition and a record's id is its offset.
pub trait HandoffFixture: Fixture<Source: Source<Batch = Records>> {
    /// The topic of its records.
    fn topic(&self) -> String;

    /// The value that `append` writes for a record, as its producer would. Each id needs another.
    fn value(split: usize, id: i64) -> Vec<u8>;
}

impl<F: HandoffFixture> HandoffFixture for OnlyLive<F> {
    fn topic(&self) -> String {
        self.0.topic()
    }

    fn value(split: usize, id: i64) -> Vec<u8> {
        F::value(split, id)
    }
}

impl<F: HandoffFixture> Session<F> {
    /// `what` is wrong with the chain's data, so it must not come to an end.
    async fn expect_refusal<S: Source<Batch = Records>>(&self, run: &mut Run<S>, what: &str) -> Error {
        match self.drain(run).await {
            Err(error) if error.kind() == ErrorKind::Handoff => error,
            Err(error) => self.broken(format_args!("{what}, and it stopped with another kind of error: {error:?}")),
            Ok(()) => self.broken(format_args!("{what}, and it came to its end\n{}", self.report(&run.delivered))),
        }
    }

    /// The same, where the refusal must name this offset of partition 0.
    async fn expect_gap<S: Source<Batch = Records>>(&self, run: &mut Run<S>, offset: i64) {
        let error = self.expect_refusal(run, &format!("neither history nor the log has offset {offset}")).await;
        let names_it = |gap: &Gap| gap.partition().partition() == 0 && gap.offsets().contains(&offset);
        if !error.payload::<Vec<Gap>>().is_some_and(|gaps| gaps.iter().any(names_it)) {
            self.broken(format_args!("its refusal has no `Gap` with offset {offset}: {error}"));
        }
    }
}

/// Makes a module of tests that check a [`HandoffFixture`]'s `LiveSource` and its log. After the fixture come
/// `only_live` and then `trimmed`, where they hold. See [`conformance!`](crate::conformance!) for those.
#[macro_export]
macro_rules! live_conformance {
    ($(#[$attribute:meta])* $name:ident, $fixture:ty, only_live $(, $word:ident)?) => {
        $crate::live_conformance! { $(#[$attribute])* $name, $crate::conformance::OnlyLive<$fixture> $(, $word)? }
    };
    ($(#[$attribute:meta])* $name:ident, $fixture:ty, trimmed) => {
        $crate::live_conformance! { @list [$(#[$attribute])*] $name, $fixture, yes }
    };
    ($(#[$attribute:meta])* $name:ident, $fixture:ty) => {
        $crate::live_conformance! { @list [$(#[$attribute])*] $name, $fixture, no }
    };
    (@list $attributes:tt $name:ident, $fixture:ty, $trimmed:tt) => {
        $crate::check_list! { $attributes $name, $fixture, [$crate::conformance::handoff::live] {}
            [] "" {
                its_log_tells_its_partitions_and_bounds
                its_log_gives_the_record_at_an_offset
                takes_over_at_the_cut
                refuses_history_that_goes_past_its_end
                refuses_the_history_of_another_log
            }
            [$trimmed] "needs `trimmed`; it would catch a gap that is passed over, or is not handed back" {
                its_log_tells_what_has_expired
                takes_over_at_the_logs_first_record
                refuses_a_gap_after_history
                hands_back_at_the_switch
                hands_back_after_an_outage
            }
        }
    };
}

/// Makes a module of tests that check a [`HandoffFixture`]'s `History`. Add `resumable` if it has a `resumption`.
///
/// Here `append` may leave out some ids, or begin above 0.
#[macro_export]
macro_rules! history_conformance {
    ($(#[$attribute:meta])* $name:ident, $fixture:ty, resumable) => {
        $crate::history_conformance! { @list [$(#[$attribute])*] $name, $fixture, yes }
    };
    ($(#[$attribute:meta])* $name:ident, $fixture:ty) => {
        $crate::history_conformance! { @list [$(#[$attribute])*] $name, $fixture, no }
    };
    (@list $attributes:tt $name:ident, $fixture:ty, $resumable:tt) => {
        $crate::check_list! { $attributes $name, $fixture, [$crate::conformance::handoff::history] {}
            [] "" {
                tells_where_it_ends
                leaves_later_records_to_the_log
                never_passes_a_hole_that_the_log_has
                never_begins_after_the_log_does
                refuses_a_hole_that_has_expired
                refuses_to_end_before_the_log_starts
                refuses_another_log
            }
            [$resumable] "needs `resumable`; it would catch a return that loses or repeats records" {
                gives_what_the_log_hands_back
            }
        }
    };
}
