//! The list of checks, as a macro that makes a test of each.

/// Makes a module of tests that check a [`Fixture`](crate::conformance::Fixture)'s source.
///
/// | Form | Gives |
/// |---|---|
/// | `conformance!(name, MyFixture)` | The checks of a bounded source |
/// | `conformance!(name, MyFixture, unbounded)` | Those, and the checks of an unbounded one |
/// | `conformance!(name, MyFixture, timed)` | Also the checks of watermarks, with or without `unbounded` |
/// | `conformance!(#[ignore = "needs a server"] name, MyFixture)` | The same, with these attributes on each test |
///
/// Golden states are kept in the calling crate's `tests/golden/name/`.
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $name:ident, $fixture:ty $(, $more:ident)* $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            $crate::conformance! { @tests [$(#[$attribute])*] $fixture:
                reads_one_split
                reads_many_splits
                ends_with_no_splits
                ends_with_only_empty_splits
                ends_with_more_readers_than_splits
                keeps_order_within_a_split
                closes_promptly_in_mid_read
                restores_at_every_batch_boundary
                survives_a_crash_after_every_batch
                restores_twice_without_reading
                scales_up
                scales_down
                ends_after_a_restore_at_the_end
                gives_nothing_extra_after_the_end
                refuses_the_checkpoint_of_other_data
                survives_a_failed_reader
                survives_readers_that_keep_failing
                finishes_splits_at_their_end
                state_survives_a_round_trip
                works_first_in_a_hybrid
                works_in_the_middle_of_a_hybrid
                works_last_in_a_hybrid
            }

            #[test]
            $(#[$attribute])*
            fn golden_states_still_decode() {
                let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/", stringify!($name));
                $crate::conformance::golden_states_still_decode::<$fixture>(::std::path::Path::new(folder));
            }

            $crate::conformance! { @more [$(#[$attribute])*] $fixture: $($more)* }
        }
    };
    (@more $attributes:tt $fixture:ty:) => {};
    (@more $attributes:tt $fixture:ty: timed $($more:ident)*) => {
        $crate::conformance! { @more $attributes $fixture: $($more)* }
        $crate::conformance! { @tests $attributes $fixture: has_no_late_records ends_when_aligned }
    };
    (@more $attributes:tt $fixture:ty: unbounded $($more:ident)*) => {
        $crate::conformance! { @more $attributes $fixture: $($more)* }
        $crate::conformance! { @tests $attributes $fixture:
            delivers_records_written_later
            delivers_records_written_while_down
            stays_quiet_without_spinning
            wakes_up_for_a_new_split
            closes_promptly_while_waiting
            survives_a_failed_reader_while_unbounded
            stays_live_last_in_a_hybrid
        }
    };
    (@tests $attributes:tt $fixture:ty: $($check:ident)*) => {
        $($crate::conformance! { @test $attributes $fixture: $check })*
    };
    (@test [$($attribute:tt)*] $fixture:ty: $check:ident) => {
        #[test]
        $($attribute)*
        fn $check() {
            $crate::conformance::$check::<$fixture>();
        }
    };
}
