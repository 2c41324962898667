use super::*;
use crate::OnGap;

/// Brings one finding before a judge, answers its questions, and tells what it did.
///
/// `log` has a character for each offset from 0 on: `-` has expired, `r` is a record, and `.` is none.
/// An empty one means that no live source follows.
fn rule(log: &str, settings: &str, finding: Finding) -> String {
    let (partition, has) = (TopicPartition::new("t", 0), |setting| settings.split(' ').any(|own| own == setting));
    let mut policy = Handoff::new();
    if has("skip") {
        policy = policy.on_gap(OnGap::Skip);
    }
    if has("accept-2-3") {
        policy = policy.accept(partition.clone(), 2..=3);
    }
    if has("keep") {
        policy = policy.on_aborted(OnAborted::Keep);
    }
    let offsets = log.matches('-').count() as i64..log.len() as i64;
    let view = (!log.is_empty()).then(|| LogView { name: "Kafka", offsets, may_be_compacted: has("compacted") });
    let terms =
        Terms { policy, is_sparse: has("sparse"), is_unordered: has("unordered"), can_cut_early: !has("files") };
    let (mut judge, mut told) = (Judge::new(partition, terms, view), Vec::new());
    loop {
        told.push(match judge.rule(&finding, &|| "here".into()) {
            Verdict::Ask(from) => {
                assert!(told.is_empty() && !log[from as usize..].starts_with('-'));
                judge.learn(from, log[from as usize..].find('r').map_or(log.len() as i64, |at| from + at as i64));
                told.push(format!("ask {from}"));
                continue;
            }
            Verdict::Gaps(gaps) => {
                return Vec::from_iter(told.into_iter().chain(gaps.iter().map(Gap::to_string))).join(", ");
            }
            Verdict::Refuse(_) => "refuse".into(),
            Verdict::Cut(cut) => format!("cut {}", cut.offset),
            Verdict::Read => "read".into(),
        });
        return told.join(", ") + if judge.has_accepted_risk() { " at a risk" } else { "" };
    }
}

#[track_caller]
fn check(finding: Finding, table: &[(&str, &str, &str)]) {
    for (log, settings, expected) in table {
        assert_eq!(rule(log, settings, finding.clone()), *expected, "`{log}` with `{settings}`");
    }
}

#[test]
fn a_hole_where_the_log_has_a_record_is_never_passed() {
    for finding in [Finding::Hole(2..5), Finding::HoleInUnbrokenRun(2..5)] {
        check(
            finding,
            &[
                ("rr...rr", "", "ask 2, read"),
                ("rr...rr", "files", "ask 2, read"),
                ("rr.rrrr", "", "ask 2, cut 2"),
                ("rr.rrrr", "sparse", "ask 2, cut 2"),
                ("rr.rrrr", "files", "ask 2, t/0:3-4"),
                ("rr.rrrr", "files sparse", "ask 2, t/0:3-4"),
                ("rrrrrrr", "compacted sparse", "ask 2, t/0:2-4"),
                ("rr.rrrr", "files skip", "ask 2, read at a risk"),
            ],
        );
    }
}

#[test]
fn a_hole_that_the_log_cannot_explain_may_be_a_lost_file() {
    check(
        Finding::Hole(2..5),
        &[
            ("", "", "t/0:2-4"),
            ("-----rr", "", "t/0:2-4"),
            ("-----rr", "files", "t/0:2-4"),
            ("-----rr", "sparse", "read at a risk"),
            ("-----rr", "accept-2-3", "t/0:2-4"),
            ("----.rr", "", "ask 4, t/0:2-3"),
            ("----.rr", "accept-2-3", "ask 4, read at a risk"),
            ("----rrr", "", "ask 4, t/0:2-3"),
            ("----rrr", "files", "ask 4, t/0:2-3, t/0:4-4"),
            ("----rrr", "accept-2-3", "ask 4, cut 4 at a risk"),
            ("----rrr", "sparse", "ask 4, cut 4 at a risk"),
            ("rr...rr", "compacted", "ask 2, t/0:2-4"),
            ("rr...rr", "compacted sparse", "ask 2, read at a risk"),
        ],
    );
}

#[test]
fn inside_an_unbroken_run_it_is_the_archivers_own() {
    check(
        Finding::HoleInUnbrokenRun(2..5),
        &[
            ("", "", "read"),
            ("-----rr", "", "read"),
            ("rr...rr", "compacted", "ask 2, read"),
            ("----rrr", "", "ask 4, cut 4"),
        ],
    );
}

#[test]
fn history_may_begin_anywhere_unless_other_partitions_begin_at_zero() {
    check(
        Finding::Beginning { first: 3, others_begin_at_zero: false },
        &[
            ("", "", "read"),
            ("----rr", "", "read"),
            ("-..rrr", "", "ask 1, read"),
            ("-.rrrr", "", "ask 1, cut 1"),
            ("-.rrrr", "files", "ask 1, t/0:2-2"),
            ("-.rrrr", "compacted", "ask 1, t/0:2-2"),
        ],
    );
    check(
        Finding::Beginning { first: 3, others_begin_at_zero: true },
        &[
            ("", "", "t/0:0-2"),
            ("----rr", "", "t/0:0-2"),
            ("----rr", "sparse", "read at a risk"),
            ("-rrrrr", "", "ask 1, t/0:0-0"),
            ("rrrrrr", "", "ask 0, cut 0"),
            ("...rrr", "", "ask 0, read"),
        ],
    );
}

#[test]
fn files_that_were_deleted_are_a_gap_even_under_sparse() {
    check(
        Finding::Deleted(0..3),
        &[("rrrr", "", "read"), ("-rrr", "sparse", "t/0:0-2"), ("rrrr", "compacted", "t/0:0-2"), ("", "", "t/0:0-2")],
    );
}

#[test]
fn a_file_that_an_index_lists_comes_from_the_log_or_is_a_gap_even_under_sparse() {
    check(
        Finding::MissingFile(2..5),
        &[
            ("rrr.rr", "", "ask 2, cut 2"),
            ("", "sparse", "t/0:2-4"),
            ("-----r", "sparse", "t/0:2-4"),
            ("----rr", "accept-2-3", "ask 4, cut 4 at a risk"),
            ("rr..rr", "compacted", "ask 2, t/0:2-3, t/0:4-4"),
        ],
    );
}

#[test]
fn a_short_file_passes_only_as_an_unbroken_run_under_sparse() {
    let short = |is_unbroken| Finding::ShortFile { offsets: 0..3, rows: 2, is_unbroken };
    check(short(true), &[("---r", "", "t/0:0-2"), ("---r", "sparse", "read at a risk")]);
    check(short(false), &[("---r", "", "t/0:0-2"), ("---r", "sparse", "t/0:0-2")]);
}

#[test]
fn files_of_unknown_order_need_the_users_word() {
    check(
        Finding::Unordered(0),
        &[("---r", "", "refuse"), ("", "sparse", "refuse"), ("---r", "unordered", "read at a risk")],
    );
}

#[test]
fn one_offset_between_history_and_the_log_may_be_a_marker() {
    check(Finding::EndsEarly(2..3), &[("---r", "", "t/0:2-2"), ("---r", "sparse", "read at a risk")]);
    check(Finding::EndsEarly(2..4), &[("----r", "sparse", "t/0:2-3"), ("----r", "accept-2-3", "read at a risk")]);
}

#[test]
fn history_with_aborted_records_gives_way_to_the_log_or_needs_the_users_word() {
    check(
        Finding::Aborted { offset: 3, position: 0 },
        &[
            ("rrr..r", "", "cut 0"),
            ("rrr..r", "keep", "cut 0"),
            ("-rr..r", "", "refuse"),
            ("-rr..r", "sparse skip", "refuse"),
            ("-rr..r", "keep", "read at a risk"),
            ("rrr..r", "compacted", "refuse"),
        ],
    );
    check(
        Finding::Aborted { offset: 3, position: 4 },
        &[("rrr..r", "", "refuse"), ("rrr..r", "files", "refuse"), ("rrr..r", "files keep", "read at a risk")],
    );
}
