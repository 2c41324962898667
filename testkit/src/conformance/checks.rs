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
/// | `scattered` | Has an `add_split` that takes numbers in any order |
/// | `sealed` | Has `seal` |
/// | `holes` | Has `append_markers` |
/// | `uncommitted` | Has `begin_transaction` and `commit_transaction` |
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
        const _: &[$crate::conformance::Word] = &[$($crate::conformance::Word::$word),*];
        $crate::conformance! { @find_only_live [$($word)*] [$(#[$attribute])* $name] [$fixture] [$($word)*] }
    };
    (@find_only_live [only_live $($rest:ident)*] $head:tt [$fixture:ty] [$($word:ident)*]) => {
        $crate::conformance! { @list $head [$crate::conformance::OnlyLive<$fixture>] [unbounded $($word)*] }
    };
    (@find_only_live [$other:ident $($rest:ident)*] $($then:tt)*) => {
        $crate::conformance! { @find_only_live [$($rest)*] $($then)* }
    };
    (@find_only_live [] $head:tt $fixture:tt [$($word:ident)*]) => {
        $crate::conformance! { @list $head $fixture [bounded $($word)*] }
    };
    (@list [$(#[$attribute:meta])* $name:ident] [$fixture:ty] $words:tt) => {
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
            ($words bounded) "it is `only_live`; this would catch a source that does not end, or ends in the wrong place" {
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
            ($words timed) "needs `timed`; it would catch a watermark that passes an unread record" { has_no_late_records }
            ($words timed bounded) "needs `timed`, and an end; it would catch a paused split that loses records or hangs" {
                ends_when_aligned
            }
            ($words timed unbounded) "needs `timed` and `unbounded`; it would catch a split that is lost in a long pause" {
                reads_on_after_a_long_pause
            }
            ($words growing bounded) "needs `growing`, and an end; it would catch a bounded source that takes up later splits" {
                ends_without_later_splits
            }
            ($words torn unbounded) "needs `torn` and `unbounded`; it would catch half a record that is given, or skipped" {
                waits_for_the_rest_of_a_record
            }
            ($words holes) "needs `holes`; it would catch a reader that stalls or ends where there are no records" {
                reads_past_what_is_no_record
            }
            ($words holes unbounded) "needs `holes` and `unbounded`; it would catch a live reader that stalls there" {
                stays_live_past_what_is_no_record
            }
            ($words uncommitted unbounded) "needs `uncommitted` and `unbounded`; it would catch a slow writer's record that is passed" {
                waits_for_an_uncommitted_record
            }
            ($words sealed unbounded) "needs `sealed` and `unbounded`; it would catch a closed split that is cut short, or found again" {
                reads_a_sealed_split_once
            }
            ($words intercepted unbounded growing) "needs `intercepted`, `unbounded` and `growing`; it would catch a split that is known before it is made" {
                restores_between_any_two_requests
            }
            ($words sealed unbounded growing) "needs `sealed`, `unbounded` and `growing`; it would catch a split that closes unseen, and is left out" {
                finds_a_split_that_is_already_sealed
            }
            ($words sealed unbounded intercepted) "needs `sealed`, `unbounded` and `intercepted`; it would catch a fetch that races a split's last records" {
                survives_a_seal_between_any_two_requests
            }
            ($words uncommitted bounded) "needs `uncommitted`, and an end; it would catch an open transaction that is taken for the end" {
                ends_soundly_at_an_uncommitted_record
            }
            ($words scattered unbounded growing) "needs `scattered`, `unbounded` and `growing`; it would catch discovery that looks only above the highest split" {
                finds_new_splits_in_any_order
            }
            ($words large) "needs `large`; it would catch a record that a buffer or a limit cuts off" { reads_a_large_record }
            ($words intercepted) "needs `intercepted`; it would catch a retry that repeats or skips a part of a batch" {
                survives_the_failure_of_any_request
            }
            ($words intercepted unbounded) "needs `intercepted` and `unbounded`; it would catch a fetch that races a writer" {
                survives_a_write_between_any_two_requests
            }
            ($words intercepted trimmed) "needs `intercepted` and `trimmed`; it would catch a fetch that races a trim" {
                refuses_a_trim_between_any_two_requests
            }
            ($words unbounded) "needs `unbounded`; it would catch later records that are missed" {
                delivers_records_written_later
                delivers_a_long_split_written_later
                delivers_records_written_while_down
                survives_a_failed_reader_while_unbounded
                stays_live_last_in_a_hybrid
            }
            ($words unbounded) "needs `unbounded`; it would catch a fetch that spins, never wakes, or starves a split" {
                stays_quiet_without_spinning
                wakes_up_for_a_new_split
                closes_promptly_while_waiting
                serves_every_split_in_turn
            }
            ($words unbounded growing) "needs `unbounded` and `growing`; it would catch a new split that is missed, or begun at its end" {
                finds_new_splits
                finds_new_splits_among_many
                finds_splits_added_while_down
                finds_new_splits_after_a_restore
                finds_new_splits_last_in_a_hybrid
            }
            ($words trimmed) "needs `trimmed`; it would catch expired records that are skipped, or a false alarm of them" {
                refuses_a_position_trimmed_while_down
                refuses_a_position_trimmed_while_running
                reads_on_where_only_read_records_are_trimmed
            }
            ($words trimmed unbounded) "needs `trimmed` and `unbounded`; it would catch expired records that a live source skips" {
                refuses_a_live_position_that_is_trimmed
            }
            ($words trimmed unbounded growing) "needs `trimmed`, `unbounded` and `growing`; it would catch a new split begun at what is left" {
                refuses_a_new_split_that_is_trimmed
            }
            ($words trimmed started) "needs `trimmed` and `started`; it would catch an expired start that is skipped" {
                hands_back_a_trimmed_start
            }
            ($words failing) "needs `failing`; it would catch an error that is turned into an end, or is not retried" {
                survives_an_outage
                survives_an_outage_at_its_start
            }
            ($words failing unbounded) "needs `failing` and `unbounded`; it would catch a source that is dead after an outage" {
                stays_live_through_an_outage
            }
            ($words failing unbounded growing) "needs `failing`, `unbounded` and `growing`; it would catch discovery that an error ends" {
                finds_new_splits_after_an_outage
            }
            ($words started) "needs `started`; it would catch a switch's start that is ignored" { begins_at_a_switchs_start }
            ($words started unbounded) "needs `started` and `unbounded`; it would catch a start that moves to a later end" {
                stays_live_from_a_switchs_start
                never_lowers_a_switchs_start
            }
            ($words stopped) "needs `stopped`; it would catch a given end that is ignored" { stops_at_a_given_end }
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
    (@$what:ident ($words:tt $($need:ident)*) $($rest:tt)*) => {
        $crate::has_words! { [$($need)*] $words $words $what $($rest)* }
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

/// Goes back to [`check_list!`] with `yes` or `no`. It takes the needs, the words not yet compared, and all words.
#[doc(hidden)]
#[macro_export]
macro_rules! has_words {
    (@ $needs:tt $words:tt $($rest:tt)*) => { $crate::has_words! { $needs $words $words $($rest)* } };
    ([] $left:tt $words:tt $what:ident $($rest:tt)*) => { $crate::check_list! { @$what [yes] $($rest)* } };
    ($needs:tt [] $words:tt $what:ident $($rest:tt)*) => { $crate::check_list! { @$what [no] $($rest)* } };
    ([bounded $($n:ident)*] [bounded $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([unbounded $($n:ident)*] [unbounded $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([timed $($n:ident)*] [timed $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([growing $($n:ident)*] [growing $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([scattered $($n:ident)*] [scattered $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([sealed $($n:ident)*] [sealed $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([trimmed $($n:ident)*] [trimmed $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([failing $($n:ident)*] [failing $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([intercepted $($n:ident)*] [intercepted $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([holes $($n:ident)*] [holes $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([torn $($n:ident)*] [torn $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([uncommitted $($n:ident)*] [uncommitted $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([large $($n:ident)*] [large $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([started $($n:ident)*] [started $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ([stopped $($n:ident)*] [stopped $($_:ident)*] $($r:tt)*) => { $crate::has_words! { @ [$($n)*] $($r)* } };
    ($needs:tt [$other:ident $($left:ident)*] $($rest:tt)*) => { $crate::has_words! { $needs [$($left)*] $($rest)* } };
}

/// So that the compiler names a word that is misspelt.
#[doc(hidden)]
#[allow(non_camel_case_types, missing_docs)]
pub enum Word {
    unbounded,
    only_live,
    timed,
    growing,
    scattered,
    sealed,
    trimmed,
    failing,
    intercepted,
    holes,
    torn,
    uncommitted,
    large,
    started,
    stopped,
}
