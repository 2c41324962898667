//! A stretch of a log, as the heads of its batches show it.
//!
//! Say that the batches 0 to 9, 10 to 19 and 20 to 29 are stored, and that the second now claims 2 to 11. A fetch
//! from 10 begins with it, and one from 12 passes over it. Only a fetch that begins at the first batch shows it
//! for what it is: a step backwards, just where offsets are missing. So every fetch here begins at a known batch.

use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;

use crate::batch::{Content, Head};
use crate::cursor::Hole;

const PAGE_BYTES: i32 = 1 << 20;
/// A survey is kept for each partition, so it holds no more than this beyond its hole.
const MOST_SPANS: usize = 2048;
/// A fetcher keeps so many from one answer to the next, for a hole that lies across both.
const CARRIED_SPANS: usize = 16;

/// The heads of the batches in one answer.
pub(super) struct Heads {
    /// In the order in which they are stored.
    pub(super) heads: Vec<Head>,
    /// The log's end.
    pub(super) end: i64,
}

pub(super) trait Log {
    fn partition(&self) -> &TopicPartition;
    fn start(&self) -> Result<i64>;
    /// Begins with the first batch that ends at or after `from`. `None` if that offset is not in the log.
    fn fetch(&self, from: i64, most_bytes: i32) -> Result<Option<Heads>>;
}

pub(crate) struct Survey {
    known: Range<i64>,
    /// In order. The offsets that none has are committed records.
    spans: Vec<(Range<i64>, Content)>,
    /// The last batch that was in its place.
    last: Option<Head>,
    /// One that was not has come since.
    has_damage: bool,
}

impl Survey {
    /// `None` if the hole has expired.
    pub(super) fn around(hole: &Range<i64>, log: &impl Log) -> Result<Option<Self>> {
        let Some(mut page) = page_before(hole.start, log)? else { return Ok(None) };
        let start = page.heads.first().map_or(hole.start, |first| first.offsets.start.min(hole.start));
        let mut survey = Self { known: start..start, spans: Vec::new(), last: None, has_damage: false };
        let mut was_at_last = false;
        loop {
            let before = survey.known.end;
            for head in page.heads {
                if survey.known.end > hole.end && survey.spans.len() >= MOST_SPANS {
                    break;
                }
                survey.add(head);
            }
            if survey.known.end >= hole.end {
                return Ok(Some(survey));
            }
            let (end, is_stuck) = (survey.known.end, survey.known.end == before);
            // An answer ends with its segment. What follows can then only be asked for by its own offsets.
            let (from, bytes) = match &survey.last {
                Some(last) if !is_stuck => (end - 1, last.bytes.saturating_add(PAGE_BYTES)),
                _ if was_at_last && end < page.end => (end, PAGE_BYTES),
                _ if survey.has_damage => {
                    survey.add_gap(hole.end);
                    return Ok(Some(survey));
                }
                _ => return Err(silent(log.partition(), end)),
            };
            was_at_last = from < end;
            let Some(next) = log.fetch(from, bytes)? else { return Ok(None) };
            page = next;
        }
    }

    /// Adds a fetcher's next answer. Where that does not join on, a broker may have passed over a batch, so it begins anew.
    pub(crate) fn going_on<'a>(before: Option<Self>, heads: impl Iterator<Item = &'a Head>) -> Option<Self> {
        let mut heads = heads.peekable();
        let first = heads.peek()?.offsets.clone();
        let joins_on = |survey: &Self| {
            first.start == survey.known.end || survey.last.as_ref().is_some_and(|last| last.offsets == first)
        };
        let anew = Self { known: first.start..first.start, spans: Vec::new(), last: None, has_damage: false };
        let mut survey = before.filter(joins_on).unwrap_or(anew);
        let passed = survey.spans.len().saturating_sub(CARRIED_SPANS);
        if let Some((last_passed, _)) = survey.spans.drain(..passed).next_back() {
            survey.known.start = last_passed.end;
        }
        heads.for_each(|head| survey.add(head.clone()));
        Some(survey)
    }

    /// What a fetcher's survey is sure of. A batch that has jumped ahead looks like compaction until the next one comes.
    pub(crate) fn vouch_for(&self, hole: &Range<i64>) -> Option<Hole> {
        let is_followed = self.last.as_ref().is_some_and(|last| hole.end < last.offsets.start);
        self.explain(hole).filter(|found| *found == Hole::Explained || (matches!(found, Hole::Empty(_)) && is_followed))
    }

    fn add(&mut self, head: Head) {
        if self.last.as_ref().is_some_and(|last| last.offsets == head.offsets && last.bytes == head.bytes) {
            return;
        }
        if head.offsets.start < self.known.end || head.content == Content::Damaged {
            self.has_damage = true;
            // It fits the gap before the last batch, so that one has jumped ahead.
            if let Some((gap, content)) = self
                .spans
                .iter_mut()
                .rev()
                .take(2)
                .find(|(gap, content)| *content == Content::Compacted && gap.contains(&head.offsets.start))
                && self.last.as_ref().is_some_and(|last| last.offsets.start == gap.end)
            {
                *content = Content::Damaged;
            }
            return;
        }
        self.add_gap(head.offsets.start);
        if head.content != Content::Records {
            self.spans.push((head.offsets.clone(), head.content));
        }
        (self.known.end, self.last, self.has_damage) = (head.offsets.end, Some(head), false);
    }

    fn add_gap(&mut self, end: i64) {
        if self.known.end < end {
            let content = if self.has_damage { Content::Damaged } else { Content::Compacted };
            self.spans.push((self.known.end..end, content));
            self.known.end = end;
        }
    }

    /// The hole's first part that no transaction explains. `None` if the survey does not reach so far.
    pub(super) fn explain(&self, hole: &Range<i64>) -> Option<Hole> {
        if hole.start < self.known.start || hole.end > self.known.end {
            return None;
        }
        let mut next = hole.start;
        for (span, content) in &self.spans[self.spans.partition_point(|(span, _)| span.end <= hole.start)..] {
            if next >= hole.end || span.start > next {
                break;
            }
            let own = next..span.end.min(hole.end);
            match content {
                Content::Marker | Content::Aborted => next = own.end,
                Content::Damaged => return Some(Hole::Damaged(own)),
                Content::Compacted | Content::Records => return Some(Hole::Empty(own)),
            }
        }
        Some(if next < hole.end { Hole::Records(next) } else { Hole::Explained })
    }
}

/// A page that begins before `offset`, or else at the log's start. `None` if that offset has expired.
fn page_before(offset: i64, log: &impl Log) -> Result<Option<Heads>> {
    let (mut back, mut start) = (1_i64, None);
    loop {
        let floor = start.unwrap_or(0);
        let from = offset.saturating_sub(back).max(floor);
        let page = log.fetch(from, PAGE_BYTES)?;
        let begins_before = |page: &Heads| page.heads.first().is_some_and(|first| first.offsets.start < offset);
        match page {
            Some(page) if from == floor || begins_before(&page) => return Ok(Some(page)),
            Some(_) => back = back.saturating_mul(16),
            None => match log.start()? {
                now if now > offset => return Ok(None),
                now if now > from => start = Some(now),
                _ => return Err(silent(log.partition(), from)),
            },
        }
    }
}

/// The offsets of the first aborted batch among these, up to the end that `log` gives.
pub(super) fn first_aborted(offsets: &Range<i64>, log: &impl Log) -> Result<Option<Range<i64>>> {
    let mut from = offsets.start;
    while from < offsets.end {
        let Heads { heads, end } = log.fetch(from, PAGE_BYTES)?.ok_or_else(|| silent(log.partition(), from))?;
        if from >= end {
            break;
        }
        if let Some(aborted) = heads.iter().find(|head| head.content == Content::Aborted && head.offsets.end > from) {
            let own = aborted.offsets.start.max(from)..aborted.offsets.end.min(offsets.end);
            return Ok((!own.is_empty()).then_some(own));
        }
        let reached = heads.last().map(|last| last.offsets.end).filter(|end| *end > from);
        from = reached.ok_or_else(|| silent(log.partition(), from))?;
    }
    Ok(None)
}

pub(super) fn silent(partition: &TopicPartition, offset: i64) -> Error {
    Error::unavailable(format!("Kafka does not show what {partition} has at offset {offset}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Segments of batches, of which an answer has at most `most`.
    struct Stored {
        partition: TopicPartition,
        segments: Vec<(i64, Vec<Head>)>,
        most: usize,
    }

    impl Log for Stored {
        fn partition(&self) -> &TopicPartition {
            &self.partition
        }

        fn start(&self) -> Result<i64> {
            Ok(self.segments[0].0)
        }

        fn fetch(&self, from: i64, _: i32) -> Result<Option<Heads>> {
            let Some(first) = self.segments.iter().rposition(|(start, _)| *start <= from) else { return Ok(None) };
            let found = self.segments[first..].iter().find_map(|(_, heads)| {
                Some(heads[heads.iter().position(|head| head.offsets.end > from)?..].iter().take(self.most))
            });
            Ok(Some(Heads { heads: found.into_iter().flatten().cloned().collect(), end: 1000 }))
        }
    }

    /// `r0,5` is a batch of the records 0 to 4; `m`, `a`, `c` and `d` are the other contents. `@7` begins a segment.
    fn stored(log: &str, most: usize) -> Stored {
        let mut segments = Vec::<(i64, Vec<Head>)>::new();
        for word in log.split(' ') {
            let (kind, numbers) = word.split_at(1);
            let Some((start, end)) = numbers.split_once(',') else {
                segments.push((numbers.parse().unwrap(), Vec::new()));
                continue;
            };
            let contents = [Content::Records, Content::Marker, Content::Aborted, Content::Compacted, Content::Damaged];
            let (offsets, content) =
                (start.parse().unwrap()..end.parse().unwrap(), contents["rmacd".find(kind).unwrap()]);
            let heads = &mut segments.last_mut().unwrap().1;
            heads.push(Head { offsets, content, bytes: 100 + heads.len() as i32 });
        }
        Stored { partition: TopicPartition::new("t", 0), segments, most }
    }

    #[test]
    fn a_hole_is_told_by_the_batches_around_it() {
        for (log, hole, expected) in [
            ("@0 r0,5 m5,6 r6,9", 5..6, Hole::Explained),
            ("@0 r0,5 a5,8 m8,9 @9 a9,10 m10,11 r11,12", 5..11, Hole::Explained),
            ("@0 m0,1 r1,2", 0..1, Hole::Explained),
            ("@5 m5,6 r6,9", 5..6, Hole::Explained),
            ("@6 r6,9", 5..6, Hole::Expired),
            ("@0 r0,5 r9,12", 5..9, Hole::Empty(5..9)),
            ("@0 r0,5 @5 r9,12", 5..9, Hole::Empty(5..9)),
            ("@0 r0,5 m5,6 c6,12", 5..8, Hole::Empty(6..8)),
            ("@0 r0,5 m5,6 r6,7 m7,8 r8,9", 5..8, Hole::Records(6)),
            ("@0 r0,5 r1,3 r7,9", 5..7, Hole::Damaged(5..7)),
            ("@0 r0,5 m5,6 r-9,-8 m7,8 r8,9", 5..8, Hole::Damaged(6..7)),
            ("@0 r0,5 r1,3 @7 r7,9", 5..7, Hole::Damaged(5..7)),
            ("@0 r0,5 r1,3", 5..7, Hole::Damaged(5..7)),
            ("@0 r0,5 d5,6 r9,10", 5..9, Hole::Damaged(5..9)),
            ("@0 r0,5 r-9,-8 r900,901", 700..900, Hole::Damaged(700..900)),
            ("@0 r0,5 r1,3 r7,9 r20,21", 9..20, Hole::Empty(9..20)),
        ] {
            for most in [2, 3, 100] {
                let survey = Survey::around(&hole, &stored(log, most)).unwrap();
                let found = survey.map_or(Hole::Expired, |survey| survey.explain(&hole).unwrap());
                assert_eq!(found, expected, "{log} in pages of {most}");
            }
        }
    }

    #[test]
    fn a_batch_that_has_jumped_ahead_is_no_compaction() {
        let survey = Survey::around(&(5..37), &stored("@0 r0,5 r37,39 r7,9", 100)).unwrap().unwrap();
        assert_eq!(survey.explain(&(5..37)), Some(Hole::Damaged(5..37)));
    }

    #[test]
    fn a_fetchers_own_answers_vouch_only_for_what_no_second_look_could_change() {
        for (answers, hole, expected) in [
            (&["r0,5 m5,6 r6,9"][..], 5..6, Some(Hole::Explained)),
            (&["r0,5 a5,8", "m8,9 r9,10"], 5..9, Some(Hole::Explained)),
            (&["r0,5 r9,12 r12,13"], 5..9, Some(Hole::Empty(5..9))),
            (&["r0,5 r9,12"], 5..9, None),
            (&["r0,5", "r9,12 r12,13"], 5..9, None),
            (&["r0,5 r37,39 r7,9 r40,41"], 5..37, None),
            (&["r0,5 r1,3 r7,9 r9,10"], 5..7, None),
        ] {
            let heads = |answer| stored(&format!("@0 {answer}"), 100).segments.remove(0).1;
            let survey = answers.iter().fold(None, |survey, answer| Survey::going_on(survey, heads(answer).iter()));
            assert_eq!(survey.unwrap().vouch_for(&hole), expected, "{answers:?}");
        }
    }

    #[test]
    fn the_first_aborted_batch_is_found_among_the_offsets_asked_for() {
        let log = stored("@0 a0,2 m2,3 r3,5 m5,6 @6 r6,7 a7,10 m10,11", 2);
        let found = [0..11, 1..11, 2..11, 2..8, 2..7, 10..11].map(|offsets| first_aborted(&offsets, &log).unwrap());
        assert_eq!(found, [Some(0..2), Some(1..2), Some(7..10), Some(7..8), None, None]);
    }
}
