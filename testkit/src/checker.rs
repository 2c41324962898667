//! Compares the offsets that arrived with those that should have.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Collects expected and observed offsets, by partition or by any other key.
///
/// ```
/// use hybrid_source_testkit::Checker;
///
/// let mut checker = Checker::new();
/// checker.expect("orders/0", 0..10);
/// checker.observe("orders/0", [0, 1, 2, 2, 7, 6, 8, 9]);
/// assert_eq!(checker.report().to_string(), "orders/0: missing 3..=5; repeated 2; out of order 6");
/// ```
#[derive(Debug, Clone)]
pub struct Checker<K> {
    splits: BTreeMap<K, Offsets>,
}

#[derive(Debug, Clone, Default)]
struct Offsets {
    expected: BTreeSet<i64>,
    observed: Vec<i64>,
}

impl<K> Default for Checker<K> {
    fn default() -> Self {
        Self { splits: BTreeMap::new() }
    }
}

impl<K: Ord + fmt::Display> Checker<K> {
    /// A checker that expects nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds offsets that must arrive, once each and in rising order. They may have holes.
    pub fn expect(&mut self, split: K, offsets: impl IntoIterator<Item = i64>) {
        self.splits.entry(split).or_default().expected.extend(offsets);
    }

    /// Adds offsets that arrived, in the order of their arrival.
    pub fn observe(&mut self, split: K, offsets: impl IntoIterator<Item = i64>) {
        self.splits.entry(split).or_default().observed.extend(offsets);
    }

    /// What is wrong so far.
    pub fn report(&self) -> Report {
        let splits = self.splits.iter().filter(|(_, offsets)| !offsets.expected.iter().eq(&offsets.observed));
        Report { splits: splits.map(|(split, offsets)| offsets.report(split.to_string())).collect() }
    }

    /// Panics with the report, unless every expected offset arrived once, in order, and no other did.
    #[track_caller]
    pub fn assert_exactly_once(&self) {
        let report = self.report();
        assert!(report.is_exact(), "records did not arrive exactly once and in order:\n{report}");
    }
}

impl Offsets {
    fn report(&self, split: String) -> SplitReport {
        let (mut seen, mut repeated, mut out_of_order) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for &offset in &self.observed {
            if !seen.insert(offset) {
                repeated.insert(offset);
            } else if seen.last() != Some(&offset) {
                out_of_order.insert(offset);
            }
        }
        SplitReport {
            split,
            missing: self.expected.difference(&seen).copied().collect(),
            repeated: repeated.into_iter().collect(),
            out_of_order: out_of_order.into_iter().collect(),
            unexpected: seen.difference(&self.expected).copied().collect(),
        }
    }
}

/// What a [`Checker`] found. It prints one line for each split with a fault.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The splits with a fault.
    pub splits: Vec<SplitReport>,
}

/// The faults of one split. Each list is sorted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SplitReport {
    /// The split's key, as text.
    pub split: String,
    /// Expected, and never seen.
    pub missing: Vec<i64>,
    /// Seen more than once.
    pub repeated: Vec<i64>,
    /// First seen after a higher offset.
    pub out_of_order: Vec<i64>,
    /// Seen, and never expected.
    pub unexpected: Vec<i64>,
}

impl Report {
    /// Whether every expected offset arrived once, in order, and no other did.
    pub fn is_exact(&self) -> bool {
        self.splits.is_empty()
    }

    /// Whether every expected offset arrived and no other did, repeats and disorder aside.
    pub fn is_at_least_once(&self) -> bool {
        self.splits.iter().all(|split| split.missing.is_empty() && split.unexpected.is_empty())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_exact() {
            return f.write_str("every offset once, in order");
        }
        f.write_str(&self.splits.iter().map(SplitReport::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Display for SplitReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = [
            ("missing", &self.missing),
            ("repeated", &self.repeated),
            ("out of order", &self.out_of_order),
            ("unexpected", &self.unexpected),
        ];
        let found = faults.iter().filter(|(_, offsets)| !offsets.is_empty());
        let found: Vec<_> = found.map(|(fault, offsets)| format!("{fault} {}", as_ranges(offsets))).collect();
        write!(f, "{}: {}", self.split, found.join("; "))
    }
}

fn as_ranges(sorted: &[i64]) -> String {
    const SHOWN: usize = 10;
    let mut runs = sorted.chunk_by(|a, b| a + 1 == *b);
    let show = |run: &[i64]| match run {
        [first, .., last] => format!("{first}..={last}"),
        _ => run[0].to_string(),
    };
    let shown = runs.by_ref().take(SHOWN).map(show).collect::<Vec<_>>().join(", ");
    match runs.map(<[i64]>::len).sum() {
        0usize => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
