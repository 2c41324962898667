use hybrid_source_testkit::Checker;

fn report(expected: impl IntoIterator<Item = i64>, observed: impl IntoIterator<Item = i64>) -> String {
    let mut checker = Checker::new();
    checker.expect("t/0", expected);
    checker.observe("t/0", observed);
    checker.report().to_string()
}

#[test]
fn holes_that_were_expected_are_no_fault() {
    assert_eq!(report([0, 4, 9], [0, 4, 9]), "every offset once, in order");
}

#[test]
fn each_kind_of_fault_is_named_with_its_offsets() {
    assert_eq!(report(0..9, [0, 1, 5, 7]), "t/0: missing 2..=4, 6, 8");
    assert_eq!(report(0..4, [0, 1, 2, 1, 2, 3]), "t/0: repeated 1..=2");
    assert_eq!(report(0..4, [0, 3, 1, 2]), "t/0: out of order 1..=2");
    assert_eq!(report(0..2, 0..4), "t/0: unexpected 2..=3");
}

#[test]
fn a_long_list_is_cut_short_and_counted() {
    let report = report(0..1000, (0..1000).step_by(2));
    assert_eq!(report, "t/0: missing 1, 3, 5, 7, 9, 11, 13, 15, 17, 19 and 490 more");
}

#[test]
fn repeats_are_at_least_once_and_losses_are_not() {
    let mut checker = Checker::new();
    checker.expect(0, 0..2);
    checker.observe(0, [0, 0]);
    assert!(!checker.report().is_at_least_once());
    checker.observe(0, [1]);
    assert!(checker.report().is_at_least_once() && !checker.report().is_exact());
}

#[test]
#[should_panic(expected = "7: unexpected 0")]
fn a_split_that_nobody_expected_fails_the_assertion() {
    let mut checker = Checker::new();
    checker.observe(7, [0]);
    checker.assert_exactly_once();
}
