//! Finds the offset in the target at which a group has read all that it had read in the source, and nothing else.
//!
//! | Source offsets | Target offsets | A commit of | Becomes |
//! |---|---|---|---|
//! | 0 to 4 | 0 to 4 | 3 | 3 |
//! | 5 and 6 were aborted, and 7 is a marker | 5 is a marker | 6 | 6 |
//! | 8 and 9 | 6 and 7 | 10 | 8 |
//!
//! It is that of the first record which the group has not read. Where one that it has read lies after that, as when
//! records were placed by their keys, no offset is exact.

use std::collections::{BTreeMap, HashMap};

use crate::ledger::run::{Lane, Run};

/// What one partition of the target has from one of the source.
#[derive(Debug, Default)]
pub(super) struct Share {
    /// The lowest of the source's offsets.
    pub(super) first: Option<i64>,
    /// The target's offsets of all its records, and of those that had no offsets.
    pub(super) all: Span,
    pub(super) without_offsets: Span,
    /// For each commit in the source's partition, the target's offsets of what is read and of what is not.
    by_commit: Vec<(i64, Span, Span)>,
}

/// The lowest of some offsets, and the one after the highest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Span(pub(super) Option<(i64, i64)>);

impl Span {
    pub(super) fn add(&mut self, other: Self) {
        let both = |(start, end): (i64, i64)| other.0.map_or((start, end), |own| (start.min(own.0), end.max(own.1)));
        self.0 = self.0.map(both).or(other.0);
    }

    fn of(start: i64, end: i64) -> Self {
        Self((start < end).then_some((start, end)))
    }
}

impl Share {
    fn add(&mut self, run: Run) {
        let (start, end) = (run.target_offset, run.target_end());
        self.all.add(Span::of(start, end));
        if !run.has_offsets() {
            return self.without_offsets.add(Span::of(start, end));
        }
        self.first = Some(self.first.map_or(run.source_offset, |first| first.min(run.source_offset)));
        for (commit, read, unread) in &mut self.by_commit {
            let middle = start + (*commit - run.source_offset).clamp(0, run.length);
            read.add(Span::of(start, middle));
            unread.add(Span::of(middle, end));
        }
    }

    /// Where the records with offsets are that a group with this commit has read, and where those that it has not.
    pub(super) fn divided_at(&self, commit: i64) -> (Span, Span) {
        let found = self.by_commit.iter().find(|(own, ..)| *own == commit);
        found.map(|(_, read, unread)| (*read, *unread)).unwrap_or_default()
    }
}

/// By the target's partition, and then the source's.
pub(super) struct Shares {
    commits: HashMap<Lane, Vec<i64>>,
    pub(super) found: BTreeMap<(Lane, Lane), Share>,
}

impl Shares {
    /// `commits` are all that will be asked about, for each of the source's partitions.
    pub(super) fn new(commits: HashMap<Lane, Vec<i64>>) -> Self {
        Self { commits, found: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, run: Run) {
        let new = || {
            let commits = self.commits.get(&run.source).into_iter().flatten();
            Share { by_commit: commits.map(|commit| (*commit, Span(None), Span(None))).collect(), ..Share::default() }
        };
        self.found.entry((run.target, run.source)).or_insert_with(new).add(run);
    }
}

/// The offset from which a consumer gets all that is `unread`, and whether it gets nothing that is `read` too.
pub(super) fn position(read: Span, unread: Span) -> (Option<i64>, bool) {
    match (read.0, unread.0) {
        (Some((_, read_end)), Some((first_unread, _))) => (Some(first_unread), read_end <= first_unread),
        (_, Some((first_unread, _))) => (Some(first_unread), true),
        (read, None) => (read.map(|(_, end)| end), true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::run::append;

    #[test]
    fn a_position_is_exact_just_where_some_offset_parts_the_read_from_the_unread() {
        let mut exact = 0;
        for seed in 0..2000 {
            let (mut rng, lane) = (fastrand::Rng::with_seed(seed), Lane::default());
            let mut sources = Vec::from_iter((0..rng.i64(1..30)).filter(|_| rng.u8(..4) > 0));
            if seed % 3 == 0 {
                let turn = rng.usize(..=sources.len());
                sources.rotate_left(turn);
            }
            let (mut target, mut records, mut runs) = (0, Vec::new(), Vec::new());
            for source_offset in sources {
                target += rng.i64(1..3);
                records.push((source_offset, target));
                append(&mut runs, Run { target_offset: target, source_offset, length: 1, ..Run::default() });
            }
            let commit = rng.i64(0..32);
            let mut shares = Shares::new(HashMap::from([(lane, vec![commit])]));
            runs.into_iter().for_each(|run| shares.add(run));
            let Some(share) = shares.found.get(&(lane, lane)) else { continue };
            let (read, unread) = share.divided_at(commit);
            let (found, is_exact) = position(read, unread);

            let parts = |at: i64| records.iter().all(|(source, target)| (*source >= commit) == (*target >= at));
            assert_eq!(is_exact, (0..=target + 1).any(parts), "{seed}");
            assert_eq!(is_exact, parts(found.unwrap()), "{seed}");
            assert!(records.iter().all(|(source, target)| *source < commit || Some(*target) >= found), "{seed}");
            exact += usize::from(is_exact);
        }
        assert!((1400..1900).contains(&exact), "{exact}");
    }
}
