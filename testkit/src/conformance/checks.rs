//! The list of checks, as a macro that makes a test of each.

/// Makes a module of tests that check a [`Fixture`](crate::conformance::Fixture)'s source, as in
/// `conformance!(name, MyFixture, unbounded, trimmed)`. Each word says what else the fixture can do.
///
/// | Word | The fixture |
/// |---|---|
/// | `unbounded` | Also gives a source that never ends |
/// | `only_live` | Gives no other |
/// | `timed` | Has event times that rise with the ids |
/// | `growing` | Has `add_split` |
/// | `trimmed` | Has `trim` |
/// | `failing` | Has `fail` and `recover` |
/// | `intercepted` | Has `intercept` |
/// | `large` | Has `append_large` |
/// | `torn` | Has `begin_record` |
/// | `started` | Has `start` |
/// | `stopped` | Has `source_ending` |
///
/// A check that needs a word which is not there goes in the module `skipped`, and is ignored with what it would
/// catch. It fails if it is run all the same, so give `--ignored` together with `--skip skipped::`.
///
/// Attributes before the name go on every test. Golden states are kept in the calling crate's `tests/golden/name/`.
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $name:ident, $fixture:ty $(, $word:ident)* $(,)?) => {
        $crate::conformance! { @words [$(#[$attribute])* $name] [$fixture] [yes no no no no no no no no no no] $($word)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] unbounded $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded yes $timed $growing $trimmed $failing $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] timed $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded yes $growing $trimmed $failing $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] growing $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed yes $trimmed $failing $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] trimmed $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing yes $failing $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] failing $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed yes $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] intercepted $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed $failing yes $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] torn $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed $failing $intercepted yes $large $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] large $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed $failing $intercepted $torn yes $started $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] started $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed $failing $intercepted $torn $large yes $stopped] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] stopped $($rest:ident)*) => {
        $crate::conformance! { @words $head [$fixture]
            [$bounded $unbounded $timed $growing $trimmed $failing $intercepted $torn $large $started yes] $($rest)* }
    };
    (@words $head:tt [$fixture:ty] [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt] only_live $($rest:ident)*) => {
        $crate::conformance! { @words $head [$crate::conformance::OnlyLive<$fixture>]
            [no yes $timed $growing $trimmed $failing $intercepted $torn $large $started $stopped] $($rest)* }
    };
    (@words $head:tt $fixture:tt $words:tt $unknown:ident $($rest:ident)*) => {
        compile_error!(concat!(
            "`", stringify!($unknown), "` is not one of unbounded, only_live, timed, growing, trimmed, failing, ",
            "intercepted, torn, large, started and stopped"
        ));
    };
    (@words [$(#[$attribute:meta])* $name:ident] [$fixture:ty]
        [$bounded:tt $unbounded:tt $timed:tt $growing:tt $trimmed:tt $failing:tt
        $intercepted:tt $torn:tt $large:tt $started:tt $stopped:tt]) => {
        $crate::check_list! { [$(#[$attribute])*] $name, $fixture, [$crate::conformance]
            {
                #[test]
                $(#[$attribute])*
                fn golden_states_still_decode() {
                    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/", stringify!($name));
                    $crate::conformance::golden_states_still_decode::<$fixture>(::std::path::Path::new(folder));
                }
            }
            [] "" {
                reads_one_split
                reads_many_splits
                keeps_order_within_a_split
                closes_promptly_in_mid_read
                restores_at_every_batch_boundary
                restores_wherever_a_position_moves
                survives_a_crash_after_every_batch
                restores_twice_without_reading
                scales_up
                scales_down
                refuses_the_checkpoint_of_other_data
                survives_a_failed_reader
                survives_readers_that_keep_failing
                state_survives_a_round_trip
                works_last_in_a_hybrid
            }
            [$bounded] "it is `only_live`; this would catch a source that does not end, or ends in the wrong place" {
                ends_with_no_splits
                ends_with_only_empty_splits
                ends_with_more_readers_than_splits
                ends_after_a_restore_at_the_end
                ends_where_its_data_ended
                keeps_its_end_through_a_restore
                gives_nothing_extra_after_the_end
                finishes_splits_at_their_end
                works_first_in_a_hybrid
                works_in_the_middle_of_a_hybrid
            }
            [$timed] "needs `timed`; it would catch a watermark that passes an unread record" { has_no_late_records }
            [$timed $bounded] "needs `timed`, and an end; it would catch a paused split that loses records or hangs" {
                ends_when_aligned
            }
            [$timed $unbounded] "needs `timed` and `unbounded`; it would catch a split that is lost in a long pause" {
                reads_on_after_a_long_pause
            }
            [$growing $bounded] "needs `growing`, and an end; it would catch a bounded source that takes up later splits" {
                ends_without_later_splits
            }
            [$torn $unbounded] "needs `torn` and `unbounded`; it would catch half a record that is given, or skipped" {
                waits_for_the_rest_of_a_record
            }
            [$large] "needs `large`; it would catch a record that a buffer or a limit cuts off" { reads_a_large_record }
            [$intercepted] "needs `intercepted`; it would catch a retry that repeats or skips a part of a batch" {
                survives_the_failure_of_any_request
            }
            [$intercepted $unbounded] "needs `intercepted` and `unbounded`; it would catch a fetch that races a writer" {
                survives_a_write_between_any_two_requests
            }
            [$intercepted $trimmed] "needs `intercepted` and `trimmed`; it would catch a fetch that races a trim" {
                refuses_a_trim_between_any_two_requests
            }
            [$unbounded] "needs `unbounded`; it would catch later records that are missed" {
                delivers_records_written_later
                delivers_a_long_split_written_later
                delivers_records_written_while_down
                survives_a_failed_reader_while_unbounded
                stays_live_last_in_a_hybrid
            }
            [$unbounded] "needs `unbounded`; it would catch a fetch that spins, never wakes, or starves a split" {
                stays_quiet_without_spinning
                wakes_up_for_a_new_split
                closes_promptly_while_waiting
                serves_every_split_in_turn
            }
            [$unbounded $growing] "needs `unbounded` and `growing`; it would catch a new split that is missed, or begun at its end" {
                finds_new_splits
                finds_new_splits_among_many
                finds_splits_added_while_down
                finds_new_splits_after_a_restore
                finds_new_splits_last_in_a_hybrid
            }
            [$trimmed] "needs `trimmed`; it would catch expired records that are skipped, or a false alarm of them" {
                refuses_a_position_trimmed_while_down
                refuses_a_position_trimmed_while_running
                reads_on_where_only_read_records_are_trimmed
            }
            [$trimmed $unbounded] "needs `trimmed` and `unbounded`; it would catch expired records that a live source skips" {
                refuses_a_live_position_that_is_trimmed
            }
            [$trimmed $unbounded $growing] "needs `trimmed`, `unbounded` and `growing`; it would catch a new split begun at what is left" {
                refuses_a_new_split_that_is_trimmed
            }
            [$trimmed $started] "needs `trimmed` and `started`; it would catch an expired start that is skipped" {
                hands_back_a_trimmed_start
            }
            [$failing] "needs `failing`; it would catch an error that is turned into an end, or is not retried" {
                survives_an_outage
                survives_an_outage_at_its_start
            }
            [$failing $unbounded] "needs `failing` and `unbounded`; it would catch a source that is dead after an outage" {
                stays_live_through_an_outage
            }
            [$failing $unbounded $growing] "needs `failing`, `unbounded` and `growing`; it would catch discovery that an error ends" {
                finds_new_splits_after_an_outage
            }
            [$started] "needs `started`; it would catch a switch's start that is ignored" { begins_at_a_switchs_start }
            [$started $unbounded] "needs `started` and `unbounded`; it would catch a start that moves to a later end" {
                stays_live_from_a_switchs_start
                never_lowers_a_switchs_start
            }
            [$stopped] "needs `stopped`; it would catch a given end that is ignored" { stops_at_a_given_end }
        }
    };
}

/// Makes a module with a test for each check whose needs are all `yes`, and an ignored one in `skipped` for the others.
#[doc(hidden)]
#[macro_export]
macro_rules! check_list {
    ($attributes:tt $name:ident, $fixture:ty, $suite:tt { $($own:item)* } $($needs:tt $reason:literal { $($check:ident)* })*) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            $($own)*
            $($($crate::check_list! { @run $needs $attributes $fixture, $suite $check })*)*

            mod skipped {
                $($($crate::check_list! { @skip $needs $reason $check })*)*
            }
        }
    };
    (@run [$(yes)*] [$($attribute:tt)*] $fixture:ty, [$($suite:tt)*] $check:ident) => {
        #[test]
        $($attribute)*
        fn $check() {
            $($suite)*::$check::<$fixture>();
        }
    };
    (@run $($rest:tt)*) => {};
    (@skip [$(yes)*] $($rest:tt)*) => {};
    (@skip $needs:tt $reason:literal $check:ident) => {
        #[test]
        #[ignore = $reason]
        fn $check() {
            panic!("this check is skipped: {}\nhelp: leave it out with `--skip skipped::`", $reason);
        }
    };
}
