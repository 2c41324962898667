//! Pairs the entries of both sides, and judges those that have no equal.
//!
//! | Source | Sink | |
//! |---|---|---|
//! | A record | Another, at its position | They differ |
//! | A record | None | It is missing, unless the sink is compacted and it is a tombstone or its key comes again |
//! | None | A record | It is extra, unless the same holds of the source |

use std::collections::HashMap;

use hybrid_source::Result;

use super::entry::{Entry, KEY, LaneId, NULL, Side, TIME, VALUE};
use super::sorter::{Sorted, Sorter, Words};
use super::tally::Tally;

/// Of each partition.
const MOST_FINDINGS: usize = 5;

#[derive(Debug, Clone)]
pub(super) enum Finding {
    Changed(Entry, Entry, Vec<&'static str>),
    Missing(Entry),
    Extra(Entry),
    /// The sink has it after the source's next.
    Swapped(Entry, Entry),
}

/// Of one partition that was read again.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    /// The first ones.
    pub(super) findings: Vec<Finding>,
    /// The records that compaction has removed from one side.
    pub(super) compacted: u64,
}

pub(super) type Verdicts = HashMap<LaneId, Verdict>;

/// An entry, and how many of its side came before it.
type Ranked = (Entry, u64);

struct Pairing<'a> {
    tally: &'a Tally,
    verdicts: Verdicts,
    /// The entries of partitions that may be compacted, by their keys.
    by_key: Sorter,
}

pub(super) fn pair(mut tally: Tally) -> Result<Verdicts> {
    let Some(mut sorted) = tally.sorter.take().map(Sorter::finish).transpose()? else { return Ok(Verdicts::new()) };
    let searched = (0..).zip(&tally.lanes).filter(|(_, lane)| lane.is_searched);
    let verdicts = searched.map(|(id, _)| (id, Verdict::default())).collect();
    let mut pairing = Pairing { tally: &tally, verdicts, by_key: Sorter::new()? };
    let mut group = next_group(&mut sorted)?;
    while !group.is_empty() {
        let next = next_group(&mut sorted)?;
        if tally.lanes[group[0].0.lane as usize].rules.is_counted {
            pairing.by_count(&group, &next);
        } else {
            pairing.at_one_position(group)?;
        }
        group = next;
    }
    pairing.judge_the_unpaired()
}

/// The entries of one lane and position.
fn next_group(sorted: &mut Sorted) -> Result<Vec<Ranked>> {
    let (mut group, mut first) = (Vec::new(), None::<Words>);
    while let Some(words) = sorted.next_if(|words| first.is_none_or(|first| first[..2] == words[..2]))? {
        first.get_or_insert(words);
        group.push((Entry::of_words(words), words[8]));
    }
    Ok(group)
}

fn of_side(group: &[Ranked], side: Side) -> Option<Entry> {
    group.iter().map(|(entry, _)| *entry).find(|entry| entry.side == side && !entry.is_later)
}

impl Pairing<'_> {
    fn differences(&self, source: &Entry, sink: &Entry) -> Vec<&'static str> {
        source.differs_in(sink, self.tally.sink_adds_times).collect()
    }

    fn note(&mut self, lane: LaneId, finding: Finding) {
        let findings = &mut self.verdicts.entry(lane).or_default().findings;
        let position = |finding: &Finding| match finding {
            Finding::Changed(entry, ..)
            | Finding::Swapped(entry, _)
            | Finding::Missing(entry)
            | Finding::Extra(entry) => entry.position,
        };
        findings.insert(findings.partition_point(|known| position(known) <= position(&finding)), finding);
        findings.truncate(MOST_FINDINGS);
    }

    /// After one record too many or too few, all that follow are out of step. So only the first difference is told.
    fn by_count(&mut self, group: &[Ranked], next: &[Ranked]) {
        let lane = group[0].0.lane;
        if self.verdicts.get(&lane).is_some_and(|verdict| !verdict.findings.is_empty()) {
            return;
        }
        let follower = |side| of_side(next, side).filter(|entry| entry.lane == lane);
        let finding = match (of_side(group, Side::Source), of_side(group, Side::Sink)) {
            (Some(source), Some(sink)) => {
                let parts = self.differences(&source, &sink);
                let are_equal = |source: Option<Entry>, sink: Option<Entry>| {
                    source.zip(sink).is_some_and(|(source, sink)| self.differences(&source, &sink).is_empty())
                };
                let (next_source, next_sink) = (follower(Side::Source), follower(Side::Sink));
                let (is_early, is_late) = (are_equal(next_source, Some(sink)), are_equal(Some(source), next_sink));
                // Among repeats, a change can look like a step.
                let own = &self.tally.lanes[lane as usize];
                let is_in_step = own.source.records == own.sink.records && are_equal(next_source, next_sink);
                match next_sink {
                    _ if parts.is_empty() => return,
                    Some(late) if is_early && is_late => Finding::Swapped(source, late),
                    _ if is_late && !is_in_step => Finding::Extra(sink),
                    _ if is_early && !is_in_step => Finding::Missing(source),
                    _ => Finding::Changed(source, sink, parts),
                }
            }
            (Some(source), None) => Finding::Missing(source),
            (None, Some(sink)) => Finding::Extra(sink),
            (None, None) => return,
        };
        self.note(lane, finding);
    }

    /// A position by content may have many entries. They are in the order of their parts.
    fn at_one_position(&mut self, group: Vec<Ranked>) -> Result<()> {
        let (mut sources, mut sinks) = (Vec::new(), HashMap::<[u64; 4], Vec<Ranked>>::new());
        for ranked in group {
            match ranked.0.side {
                _ if ranked.0.is_later => self.keep(ranked, true)?,
                Side::Source => sources.push(ranked),
                Side::Sink => sinks.entry(ranked.0.parts).or_default().push(ranked),
            }
        }
        // Compaction leaves the last ones, so those are paired first.
        sources.sort_by_key(|(_, rank)| std::cmp::Reverse(*rank));
        let mut unpaired = Vec::new();
        for source in sources {
            match sinks.get_mut(&source.0.parts).and_then(Vec::pop) {
                Some(sink) => [source, sink].into_iter().try_for_each(|ranked| self.keep(ranked, true))?,
                None => unpaired.push(source),
            }
        }
        let mut rest = Vec::from_iter(sinks.into_values().flatten());
        // What is left is equal but for a time that history lacks, or differs.
        rest.sort_by_key(|(entry, rank)| (entry.parts[..TIME].to_vec(), *rank));
        unpaired.sort_by_key(|(entry, rank)| (entry.parts[..TIME].to_vec(), *rank));
        while let Some(source) = unpaired.pop() {
            let Some(sink) = rest.pop() else {
                self.keep(source, false)?;
                continue;
            };
            let parts = self.differences(&source.0, &sink.0);
            if !parts.is_empty() {
                self.note(source.0.lane, Finding::Changed(source.0, sink.0, parts));
            }
            [source, sink].into_iter().try_for_each(|ranked| self.keep(ranked, true))?;
        }
        rest.into_iter().try_for_each(|sink| self.keep(sink, false))
    }

    /// Judges an entry with no counterpart, or leaves that until its key's later records are known.
    fn keep(&mut self, (entry, rank): Ranked, is_paired: bool) -> Result<()> {
        let rules = self.tally.lanes[entry.lane as usize].rules;
        let may_be_gone = match entry.side {
            Side::Source => rules.is_sink_compacted,
            // Without its offset, it may as well be one that was changed.
            Side::Sink => rules.is_source_compacted && entry.position >= 0,
        };
        if !is_paired && (!may_be_gone || entry.parts[KEY] == NULL) {
            self.note_unpaired(entry);
            return Ok(());
        }
        if !may_be_gone && !entry.is_later {
            return Ok(());
        }
        let [lane, position, key, value, _, _, flags, offset, _] = entry.to_words();
        let turn = if entry.is_later { 0 } else { 1 + u64::from(entry.side == Side::Sink) };
        // A key's newest record comes first. Where there are offsets, they order those of several partitions.
        let age = if entry.position >= 0 { !position } else { u64::MAX - rank };
        self.by_key.push([lane, key, turn, age, is_paired.into(), position, value, flags, offset])
    }

    fn note_unpaired(&mut self, entry: Entry) {
        self.note(entry.lane, if entry.side == Side::Source { Finding::Missing(entry) } else { Finding::Extra(entry) });
    }

    fn judge_the_unpaired(mut self) -> Result<Verdicts> {
        let mut sorted = std::mem::replace(&mut self.by_key, Sorter::new()?).finish()?;
        let (mut before, mut has_later) = (None, [false; 2]);
        while let Some([lane, key, turn, _, is_paired, position, value, flags, offset]) = sorted.next_if(|_| true)? {
            let entry = Entry::of_words([lane, position, key, value, NULL, NULL, flags, offset, 0]);
            let previous = before.replace((lane, key, turn));
            if previous.is_none_or(|(own, other, _)| (own, other) != (lane, key)) {
                has_later = [false; 2];
            }
            has_later[entry.side as usize] |= entry.is_later;
            if is_paired == 1 {
                continue;
            }
            // Only a later record on the side that lacks this one can have removed it there.
            if has_later[1 - entry.side as usize] || previous == before || entry.parts[VALUE] == NULL {
                self.verdicts.entry(entry.lane).or_default().compacted += 1;
            } else {
                self.note_unpaired(entry);
            }
        }
        Ok(self.verdicts)
    }
}
