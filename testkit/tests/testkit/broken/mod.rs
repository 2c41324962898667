//! The suite catches each broken connector, and names the rule that it breaks.

/// Makes a test of each row: a bug, the check that catches it, and how its message begins and goes on.
macro_rules! caught {
    ($($name:ident: $bug:ident, $check:ident::<$fixture:ty>, $rule:literal, $detail:literal;)*) => {$(
        #[test]
        fn $name() {
            BUG.set(Bug::$bug);
            assert_caught(suite::$check::<$fixture>, $rule, $detail);
        }
    )*};
}

mod connector;
#[cfg(feature = "handoff")]
mod handoff;
mod sinks;

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use connector::{Bug, Number, Numbers, Service};
use hybrid_source::Boundedness;
use hybrid_source_testkit::conformance::{self as suite, Fixture, OnlyLive, Requests};

thread_local! {
    static BUG: Cell<Bug> = const { Cell::new(Bug::None) };
}

struct Lists<const SECONDS: u64>(Numbers);

type Patient = Lists<30>;
/// For bugs that show as a hang.
type Hasty = Lists<2>;

impl<const SECONDS: u64> Fixture for Lists<SECONDS> {
    type Source = Numbers;
    const PATIENCE: Duration = Duration::from_secs(SECONDS);

    fn create(splits: usize) -> Self {
        Self(Numbers {
            service: Service::of(splits),
            ends: None,
            name: fastrand::u64(..),
            bounded: true,
            bug: BUG.get(),
        })
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        let mut service = self.0.service.lock().unwrap();
        (service.lists[split].end, service.torn) = (ids.end, None);
    }

    fn source(&self, boundedness: Boundedness) -> Numbers {
        Numbers { bounded: boundedness == Boundedness::Bounded, ..self.0.clone() }
    }

    fn records(&self, batch: &Vec<Number>) -> Vec<(usize, i64)> {
        batch.iter().map(|&Number(list, id)| (list, id)).collect()
    }

    fn add_split(&mut self, split: usize) {
        let mut service = self.0.service.lock().unwrap();
        let known = service.lists.len();
        service.lists.resize(known.max(split + 1), 0..0);
        service.absent.retain(|&list| list != split);
        service.absent.extend(known..split);
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.0.service.lock().unwrap().lists[split].start = id;
    }

    fn fail(&mut self) {
        self.0.service.lock().unwrap().is_down = true;
    }

    fn recover(&mut self) {
        self.0.service.lock().unwrap().is_down = false;
    }

    fn intercept(&mut self, requests: Requests) {
        self.0.service.lock().unwrap().requests = requests;
    }

    fn append_large(&mut self, split: usize, id: i64) {
        self.append(split, id..id + 1);
        self.0.service.lock().unwrap().large = Some(id);
    }

    fn seal(&mut self, split: usize) {
        self.0.service.lock().unwrap().sealed.push(split);
    }

    fn append_markers(&mut self, _: usize, _: i64) {
        let mut service = self.0.service.lock().unwrap();
        service.marked = service.marked.or(Some(service.lists[0].end));
    }

    fn begin_transaction(&mut self, _: usize, id: i64) {
        self.0.service.lock().unwrap().uncommitted = Some(id);
    }

    fn commit_transaction(&mut self, _: usize, _: i64) {
        self.0.service.lock().unwrap().uncommitted = None;
    }

    fn begin_record(&mut self, split: usize, _: i64) {
        self.0.service.lock().unwrap().torn = Some(split);
    }

    fn start(&self, firsts: &[i64]) -> Vec<i64> {
        firsts.to_vec()
    }

    fn source_ending(&self, ends: &[i64]) -> Numbers {
        Numbers { ends: Some(ends.to_vec()), ..self.source(Boundedness::Bounded) }
    }
}

hybrid_source_testkit::conformance!(
    without_a_bug,
    Patient,
    unbounded,
    growing,
    trimmed,
    failing,
    intercepted,
    large,
    torn,
    scattered,
    sealed,
    holes,
    uncommitted,
    started,
    stopped
);
hybrid_source_testkit::conformance!(
    only_live,
    Patient,
    only_live,
    timed,
    growing,
    trimmed,
    failing,
    intercepted,
    large,
    torn,
    scattered,
    sealed,
    holes,
    uncommitted,
    started
);

#[track_caller]
fn assert_caught(check: impl FnOnce() + std::panic::UnwindSafe, rule: &str, detail: &str) {
    let panic = std::panic::catch_unwind(check).expect_err("the check passed a broken connector");
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(message.starts_with(&format!("broken rule: {rule}")) && message.contains(detail), "{message}");
}

caught! {
    a_position_ahead_of_the_data: PositionAheadOfTheData, restores_at_every_batch_boundary::<Patient>,
        "a checkpoint covers exactly the batches handed on", "missing 4";
    a_position_behind_the_data: PositionBehindTheData, restores_at_every_batch_boundary::<Patient>,
        "a checkpoint covers exactly the batches handed on", "repeated 0";
    an_off_by_one_on_restore: OffByOneOnRestore, survives_a_crash_after_every_batch::<Patient>,
        "a restored source checkpoints as exactly as a new one", "split 0: missing 4";
    returned_splits_dropped: DropsReturnedSplits, survives_a_failed_reader::<Patient>,
        "a failed reader's splits are read on", "the enumerator dropped `0`";
    returned_splits_rewound: RewindsReturnedSplits, survives_a_failed_reader::<Patient>,
        "a failed reader's splits are read on from their positions", "split 0: repeated 0..=3";
    no_end_signal_after_a_restore: NoEndAfterARestore, ends_after_a_restore_at_the_end::<Hasty>,
        "a restored source signals its end again", "every record had come";
    no_end_signal_for_idle_readers: NoEndForIdleReaders, ends_with_more_readers_than_splits::<Hasty>,
        "a reader that gets no split is told that none will come", "did not end";
    no_end_signal_for_a_replacement: NoEndForAReplacement, works_first_in_a_hybrid::<Hasty>,
        "a source hands over to the next", "source 2, split 0: missing 0..=1";
    an_empty_split_never_finished: NeverFinishesAnEmptySplit, ends_with_only_empty_splits::<Hasty>,
        "a split with no records is finished", "did not end";
    splits_listed_again_on_restore: ListsAgainOnRestore, restores_twice_without_reading::<Patient>,
        "a checkpoint taken right after a restore", "must have exactly one owner";
    a_stop_that_moves_on_restore: StopMovesOnRestore, gives_nothing_extra_after_the_end::<Patient>,
        "a source that has ended stays ended", "restored after its end, it gave record";
    a_silent_split_that_jumps_to_latest: SilentSplitJumpsToLatest, delivers_records_written_while_down::<Hasty>,
        "a restored source delivers what was written while it was down", "split 2: missing 0..=1";
    records_out_of_order: ReversesBatches, keeps_order_within_a_split::<Patient>,
        "the records of a split arrive in order", "out of order 0..=2, 4..=6";
    a_split_finished_at_a_stale_position: FinishesAtAStalePosition, finishes_splits_at_their_end::<Patient>,
        "a finished split is positioned at its end", "split 0: repeated 12";
    one_identity_for_all_data: SameIdentityForAllData, refuses_the_checkpoint_of_other_data::<Patient>,
        "a source's identity names its data", "`numbers` did not refuse";
    a_reader_id_in_the_state: ReaderIdInState, scales_down::<Patient>,
        "a checkpoint can be restored with fewer readers", "which does not exist";
    a_field_lost_in_decoding: FieldLostInDecoding, state_survives_a_round_trip::<Patient>,
        "state decodes to what was encoded", "`numbers-cursor` encodes differently";
    an_unbounded_source_that_ends: EndsThoughUnbounded, delivers_records_written_later::<Patient>,
        "an unbounded source delivers what is written", "an unbounded source ended";
    a_busy_loop: SpinsWhenQuiet, stays_quiet_without_spinning::<Patient>,
        "a source with nothing to read waits", "of silence";
    a_fetch_deaf_to_new_splits: SleepsThroughWakeUps, wakes_up_for_a_new_split::<Hasty>,
        "a waiting fetch returns when it is woken", "split 1: missing 0..=1";
    a_fetch_deaf_to_a_close: SleepsThroughWakeUps, closes_promptly_while_waiting::<Hasty>,
        "a waiting fetch returns when its reader closes", "still running";
    a_position_saved_before_its_data: PositionSavedBeforeItsData, restores_wherever_a_position_moves::<Patient>,
        "a position never moves before its records are emitted", "a position was ahead of its records";
    a_trimmed_position_skipped_in_a_restore: SkipsATrimmedPosition, refuses_a_position_trimmed_while_down::<Patient>,
        "a position that has been trimmed away", "split 0: missing 4";
    a_trimmed_position_skipped_in_a_run: SkipsATrimmedPosition, refuses_a_position_trimmed_while_running::<Patient>,
        "a position that has been trimmed away", "split 0: missing 0";
    a_false_alarm_of_a_trim: TrimmedByOneTooSoon, reads_on_where_only_read_records_are_trimmed::<Patient>,
        "a position at the log's first record is not lost", "the position is gone";
    a_trimmed_start_that_cannot_hand_back: RefusesATrimmedStartAtTheSwitch, hands_back_a_trimmed_start::<Patient>,
        "a start that has been trimmed away", "did not hand back";
    an_error_turned_into_an_end: ErrorBecomesAnEnd, survives_an_outage::<Patient>,
        "an outage is `Error::unavailable`", "it ended with records unread";
    an_error_turned_into_no_splits: ErrorBecomesNoSplits, survives_an_outage_at_its_start::<Patient>,
        "an outage is `Error::unavailable`", "it ended with records unread";
    an_outage_that_is_not_retried: ErrorIsFinal, stays_live_through_an_outage::<Patient>,
        "an outage is `Error::unavailable`", "it stopped";
    a_new_split_that_starts_at_its_end: NewSplitStartsAtItsEnd, finds_new_splits::<Hasty>,
        "a split that appears while the source runs", "missing 0";
    no_discovery: NoDiscovery, finds_new_splits::<Hasty>,
        "a split that appears while the source runs", "split 0: missing 0..=4";
    no_discovery_after_a_restore: NoDiscoveryAfterARestore, finds_new_splits_after_a_restore::<Hasty>,
        "a restored source goes on looking for splits", "split 1: missing 0..=4";
    a_split_discovered_twice: ForgetsWhatItDiscovered, finds_new_splits_after_a_restore::<Patient>,
        "a restored source goes on looking for splits, and finds each once", "one owner";
    an_end_that_moves_with_the_data: ReadsUntilItFindsNothing, ends_where_its_data_ended::<Patient>,
        "a bounded source ends where its data ended", "unexpected";
    a_given_end_ignored: IgnoresAGivenEnd, stops_at_a_given_end::<Patient>,
        "a bounded source stops at the end that it was given", "outside its range";
    a_switchs_start_ignored: IgnoresASwitchsStart, begins_at_a_switchs_start::<Patient>,
        "a source begins at the start that a switch gives it", "split 0: unexpected 0..=4";
    one_split_starving_the_others: StarvesOtherSplits, serves_every_split_in_turn::<Hasty>,
        "a split that always has records does not keep another waiting", "split 1 waited";
    ends_looked_up_again: LooksUpItsEndsAgain, keeps_its_end_through_a_restore::<Patient>,
        "a bounded split's end is in the checkpoint", "unexpected 13..=14";
    a_later_split_in_a_bounded_source: DiscoversThoughBounded, ends_without_later_splits::<Patient>,
        "a bounded source has the splits that it began with", "split 2: unexpected 0..=1";
    an_unwanted_split_dropped: DropsAnUnwantedSplit, reads_on_after_a_long_pause::<Hasty>,
        "a split that `FetchContext::wants` turns down", "split 1: missing";
    a_retry_that_repeats: RetriesFromTheBatchsStart, survives_the_failure_of_any_request::<Patient>,
        "one failed request loses and repeats nothing", "where request 3 failed";
    discovery_by_the_order_of_text: DiscoversByTheOrderOfText, finds_new_splits_among_many::<Hasty>,
        "a new split is found however its name sorts", "split 10: missing 0..=4";
    half_a_record_given: GivesHalfARecord, waits_for_the_rest_of_a_record::<Patient>,
        "a record that is half written", "split 0: unexpected 2";
    a_trimmed_live_position_skipped: SkipsATrimmedPosition, refuses_a_live_position_that_is_trimmed::<Patient>,
        "a position that has been trimmed away", "split 0: missing 2";
    a_new_split_begun_at_what_is_left: NewSplitStartsAtWhatIsLeft, refuses_a_new_split_that_is_trimmed::<Patient>,
        "a new split's position is its first record", "split 1: missing 0";
    a_start_lowered_to_the_end: LowersAStart, never_lowers_a_switchs_start::<Patient>,
        "a start past a split's end is waited for or refused", "unexpected 3..=5";
    a_stall_at_a_large_record: StallsAtALargeRecord, reads_a_large_record::<Patient>,
        "a record that is larger than a buffer", "missing 1..=3";
    a_fetch_that_races_a_writer: JumpsToAnEndThatItAsksFor, survives_a_write_between_any_two_requests::<Hasty>,
        "what is written between two requests", "split 0: missing";
    a_fetch_that_races_a_trim: ChecksForATrimBeforeItReads, refuses_a_trim_between_any_two_requests::<Patient>,
        "what is trimmed between two requests", "split 0: missing 0..=11";
    a_split_known_before_it_is_made: KnowsASplitBeforeItIsMade, restores_between_any_two_requests::<Hasty>,
        "a split counts as known only once it is made", "missing 0..=1";
    a_sealed_split_found_again: ForgetsASealedSplit, reads_a_sealed_split_once::<Patient>,
        "a split that closes is read to its end", "repeated 0";
    an_uncommitted_record_passed: PassesAnUncommittedRecord, waits_for_an_uncommitted_record::<Hasty>,
        "a position never passes a record that may yet be committed", "split 0: missing 1";
    an_end_at_a_marker: EndsAtAMarker, reads_past_what_is_no_record::<Patient>,
        "a reader moves past what is no record", "split 0: missing 0..=2";
    a_stall_at_a_marker: EndsAtAMarker, stays_live_past_what_is_no_record::<Hasty>,
        "a reader moves past what is no record", "split 0: missing 1..=2";
    a_fetch_that_races_a_seal: AsksForTheSealAfterItReads, survives_a_seal_between_any_two_requests::<Hasty>,
        "a split is finished only if it was known to be sealed", "split 0: missing 1..=2";
    a_sealed_split_left_out: LeavesOutSealedSplits, finds_a_split_that_is_already_sealed::<Hasty>,
        "a split that has closed before it is found", "split 1: missing 0..=1";
    an_open_transaction_taken_for_the_end: EndsAtAnOpenTransaction, ends_soundly_at_an_uncommitted_record::<Patient>,
        "a bounded split's end lies before an open transaction", "it ended after 13 records";
    discovery_only_above_the_highest: DiscoversOnlyAboveTheHighest, finds_new_splits_in_any_order::<Hasty>,
        "a new split is found though a higher one is known", "split 1: missing 0..=1";
    a_position_behind_in_a_source_that_is_only_live: PositionBehindTheData, restores_at_every_batch_boundary::<OnlyLive<Patient>>,
        "a checkpoint covers exactly the batches handed on", "a position was behind its records";
    a_trimmed_position_skipped_by_a_source_that_is_only_live: SkipsATrimmedPosition,
        refuses_a_position_trimmed_while_down::<OnlyLive<Patient>>, "a position that has been trimmed away", "missing 4";
}

#[test]
fn a_skipped_check_is_ignored_with_its_reason_and_never_passes() {
    let run = |flags: &[&str]| {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let output = tests.arg("only_live::skipped::stops_at_a_given_end").args(flags).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (is_fine, said) = run(&[]);
    assert!(is_fine && said.contains("ignored, needs `stopped`; it would catch"), "{said}");
    let (is_fine, said) = run(&["--ignored"]);
    assert!(!is_fine && said.contains("1 failed"), "{said}");
}

#[test]
fn state_whose_type_has_changed() {
    let of_another_type = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/async_log"));
    let check = || suite::golden_states_still_decode::<Patient>(of_another_type);
    assert_caught(check, "state that an earlier release saved can still be read", "raise its VERSION");
}
