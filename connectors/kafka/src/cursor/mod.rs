//! The rules of one partition's position, for any way of fetching. It does no I/O.
//!
//! A fetch begins at the split's landmark, which is the last record that it has had. Nothing new is
//! taken until that record has come again, so the log is known to be the one that the job left.

#[cfg(test)]
mod tests;

use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Gap, Handoff, Landmark};

use super::KafkaSplit;
use super::refusals::{diverged, landmark_gone, out_of_order, truncated};
use super::split::End;

/// How long after a stop time a quiet partition still waits for messages stamped before it.
pub(super) const STOP_GRACE_MILLIS: i64 = 2000;
const MEND_THE_LOG: &str = "make a sound replica the leader, or restore the segment";

/// A committed record, as a fetch gave it.
pub(super) trait Fetched {
    fn offset(&self) -> i64;
    fn timestamp(&self) -> Option<i64>;
    fn landmark(&self) -> Landmark;
}

/// What a cursor may ask when something is amiss. A fetch that goes well asks nothing.
pub(super) trait Surroundings {
    /// The offsets that the log holds now.
    fn log(&self) -> Result<Range<i64>>;
    fn may_be_compacted(&self) -> Result<bool>;
    /// The offset after the damaged batch that begins at `start`.
    fn end_of_damage(&self, start: i64) -> Result<i64>;
    /// What the log has at offsets that a fetch has passed over.
    fn look_into(&self, hole: Range<i64>) -> Result<Hole>;
    fn policy(&self) -> &Handoff;
    /// Whether an archive gets the first chance at an expired position.
    fn has_archive(&self) -> bool;
    /// The archive was asked for more when the log ended here, and had nothing.
    fn archive_tried_to(&self) -> i64;
}

/// What lies between two committed records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Hole {
    /// Markers and aborted records.
    Explained,
    /// Retention has taken it since it was fetched.
    Expired,
    /// The log has nothing at these offsets.
    Empty(Range<i64>),
    /// The batch that is stored in the place of these offsets claims others.
    Damaged(Range<i64>),
    /// The log has a committed record at this offset.
    Records(i64),
}

/// What the fetcher does next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    GoOn,
    /// Drops what it has fetched, and fetches from [`Cursor::begin`].
    Refetch,
    /// The same from `offset`, once the leader has confirmed that its log has all of `epoch` before that.
    /// If it does not, the fetcher reports [`Cursor::out_of_range`].
    Validate {
        offset: i64,
        epoch: i32,
    },
}

/// What to do with some records of a run.
#[derive(Debug)]
pub(super) struct Taken {
    /// Those to deliver, and then to give to [`Cursor::pass`].
    pub(super) rows: Range<usize>,
    /// The offset of the record after them, if that is past the stop.
    pub(super) stop: Option<i64>,
    /// How many were dealt with. The rest go to [`Cursor::take`] again.
    pub(super) used: usize,
    pub(super) then: Result<Step>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Proof {
    Given,
    /// The landmark has yet to come, at the start of a fetch.
    Awaited,
    /// The same after offsets went backwards, where nothing excuses its absence.
    Owed,
    /// The landmark is gone for a good reason, and the leader is being asked about its epoch.
    ByEpoch,
}

pub(super) struct Cursor {
    pub(super) split: KafkaSplit,
    proof: Proof,
    /// Where the log is known to start.
    floor: i64,
    is_at_end: bool,
}

impl Cursor {
    pub(super) fn new(split: KafkaSplit) -> Self {
        Self { split, proof: Proof::Given, floor: 0, is_at_end: false }
    }

    /// Gives the offset from which to fetch.
    pub(super) fn begin(&mut self) -> i64 {
        self.is_at_end = false;
        self.proof = match (self.split.landmark, self.split.doubted_from) {
            (None, _) => Proof::Given,
            (Some(landmark), Some(_)) if landmark.offset >= self.floor => Proof::Owed,
            (Some(_), _) => Proof::Awaited,
        };
        self.first_offset()
    }

    fn first_offset(&self) -> i64 {
        let KafkaSplit { landmark, doubted_from, next, .. } = self.split;
        landmark.map_or(next, |landmark| doubted_from.unwrap_or(landmark.offset).max(self.floor))
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// `run` is not empty. `known_end` is the log's end as the last fetch gave it.
    pub(super) fn take<M: Fetched>(&mut self, run: &[M], known_end: Option<i64>, around: &impl Surroundings) -> Taken {
        self.is_at_end = false;
        let rising = 1 + run.windows(2).take_while(|pair| pair[0].offset() < pair[1].offset()).count();
        let (run, after) = (&run[..rising], run.get(rising).map(M::offset));
        let nothing = |then| Taken { rows: 0..0, stop: None, used: rising, then };
        let old = match self.pass_old(run) {
            Ok(old) if old == rising => return nothing(Ok(Step::GoOn)),
            Ok(old) => old,
            Err(error) => return nothing(Err(error)),
        };
        match self.settle_proof(around) {
            Ok(Step::GoOn) => {}
            other => return nothing(other),
        }
        let (sound, then) = match self.sound_below(&run[old..], after, known_end, around) {
            Ok(Some((limit, error))) => (run.partition_point(|record| record.offset() < limit).max(old), Err(error)),
            Ok(None) => (rising, Ok(Step::GoOn)),
            Err(error) => return nothing(Err(error)),
        };
        let is_past = |record: &M| match self.split.end {
            End::Never => false,
            End::Offset(stop) => record.offset() >= stop,
            End::Time(stop) => record.timestamp().is_some_and(|time| time >= stop),
        };
        let past = (old..sound).find(|&row| is_past(&run[row]));
        let mut next = self.split.next;
        for (row, record) in run.iter().enumerate().take(past.map_or(sound, |row| row + 1)).skip(old) {
            if record.offset() > next
                && let Err(error) = self.check_hole(next..record.offset(), around)
            {
                return Taken { rows: old..row, stop: None, used: rising, then: Err(error) };
            }
            next = record.offset() + 1;
        }
        match past {
            Some(row) => Taken { rows: old..row, stop: Some(run[row].offset()), used: rising, then: Ok(Step::GoOn) },
            None => Taken { rows: old..sound, stop: None, used: rising, then },
        }
    }

    /// A hole may be what compaction has removed and an archive still has, or a batch whose first offset is damaged.
    fn check_hole(&mut self, hole: Range<i64>, around: &impl Surroundings) -> Result<()> {
        let mut rest = hole.start..hole.end.min(self.split.stop().unwrap_or(i64::MAX));
        while !rest.is_empty() {
            let partition = &self.split.partition;
            let may_hand_back = around.has_archive() && rest.start >= around.archive_tried_to();
            let (lost, reason, mend) = match around.look_into(rest.clone())? {
                Hole::Explained | Hole::Expired => break,
                Hole::Records(offset) => {
                    return Err(Error::unavailable(format!("a fetch of {partition} has passed over offset {offset}")));
                }
                Hole::Empty(lost) | Hole::Damaged(lost) if may_hand_back => {
                    let reason = "compaction or damage has removed them from Kafka's log".into();
                    return Err(Gap::new(partition, lost, reason, Gap::RESTORE).into_error(Error::position_lost));
                }
                Hole::Empty(compacted) if around.may_be_compacted()? => {
                    rest.start = compacted.end;
                    continue;
                }
                Hole::Empty(lost) => (
                    lost,
                    "so a broker's copy of it is damaged, or the topic was once compacted",
                    "make a sound replica the leader; or, if the topic was once compacted, set `compacted = true`",
                ),
                Hole::Damaged(lost) => (lost, "but a batch whose offsets are damaged", MEND_THE_LOG),
            };
            let (end, reason) = (lost.end, format!("the log has no record and no marker there, {reason}"));
            around.policy().pass(vec![Gap::new(partition, lost, reason, mend)])?;
            (rest.start, self.split.whole_from) = (end, end);
        }
        Ok(())
    }

    /// Gives the number of records that the job has had.
    fn pass_old<M: Fetched>(&mut self, run: &[M]) -> Result<usize> {
        let (partition, next) = (&self.split.partition, self.split.next);
        let old = run.partition_point(|record| record.offset() < next);
        for record in &run[..old] {
            let offset = record.offset();
            let Some(landmark) = self.split.landmark.filter(|landmark| offset <= landmark.offset) else {
                return Err(diverged(
                    partition,
                    &format!("it has a record at offset {offset}, where the job found none"),
                ));
            };
            // After a change of leader, a client may fetch again what it has given. That leads to the landmark.
            if self.proof == Proof::Given {
                self.proof = Proof::Owed;
                self.split.doubted_from = Some(self.split.doubted_from.map_or(offset, |known| known.min(offset)));
            }
            if offset == landmark.offset {
                if record.landmark() != landmark {
                    return Err(diverged(
                        partition,
                        &format!("it has another record at offset {offset} than the job read"),
                    ));
                }
                self.proof = Proof::Given;
            }
        }
        Ok(old)
    }

    /// The fetch has come past the landmark's offset.
    fn settle_proof(&mut self, around: &impl Surroundings) -> Result<Step> {
        let (partition, Some(Landmark { offset, epoch, .. })) = (&self.split.partition, self.split.landmark) else {
            return Ok(Step::GoOn);
        };
        match self.proof {
            Proof::Given | Proof::ByEpoch => {}
            Proof::Owed => {
                let back = self.split.doubted_from.unwrap_or(offset);
                return Err(out_of_order(partition, &format!("offset {back} came after offset {offset}")));
            }
            Proof::Awaited if offset >= self.floor && !was_compacted(offset, around)? => {
                return Err(landmark_gone(partition, offset));
            }
            Proof::Awaited => {
                if let Some(epoch) = epoch.filter(|_| offset + 1 >= self.floor) {
                    self.proof = Proof::ByEpoch;
                    return Ok(Step::Validate { offset: offset + 1, epoch });
                }
            }
        }
        self.proof = Proof::Given;
        Ok(Step::GoOn)
    }

    /// No checksum covers a batch's first offset. This gives the offset from which `new` cannot be right, and why.
    fn sound_below<M: Fetched>(
        &self,
        new: &[M],
        after: Option<i64>,
        known_end: Option<i64>,
        around: &impl Surroundings,
    ) -> Result<Option<(i64, Error)>> {
        let (partition, last) = (&self.split.partition, new[new.len() - 1].offset());
        let was_passed_over = |back: &i64| *back >= self.split.next && new.iter().all(|own| own.offset() != *back);
        if let Some(back) = after.filter(was_passed_over) {
            return Ok(Some((back, out_of_order(partition, &format!("offset {back} came after offset {last}")))));
        }
        // A follower may know of a lower end than the leader.
        let end = known_end.filter(|&end| last >= end).map(|_| around.log()).transpose()?.map(|log| log.end);
        let beyond = |end| (end, out_of_order(partition, &format!("it gave offset {last}, and ends before {end}")));
        Ok(end.filter(|&end| last >= end).map(beyond))
    }

    /// Moves past the records that were delivered, and to the stop if [`Taken`] gave one and all were.
    pub(super) fn pass<M: Fetched>(&mut self, delivered: &[M], stop: Option<i64>) {
        let split = &mut self.split;
        if let Some(last) = delivered.last() {
            (split.next, split.landmark, split.doubted_from) = (last.offset() + 1, Some(last.landmark()), None);
        }
        if let Some(offset) = stop {
            let stop = split.stop().unwrap_or(offset);
            (split.next, split.end) = (split.next.max(stop), End::Offset(stop));
        }
    }

    /// The log has no committed record below `end` that has not come. This passes markers and aborted records.
    pub(super) fn reach_end(&mut self, end: i64, around: &impl Surroundings) -> Result<Step> {
        if end < self.split.next {
            // Or else a transaction is open, and the records before the position are still to come.
            return self.check_reach(around).map(|_| Step::GoOn);
        }
        let step = self.settle_proof(around)?;
        if step == Step::GoOn {
            self.check_hole(self.split.next..end, around)?;
            self.split.next = self.split.next.max(end.min(self.split.stop().unwrap_or(i64::MAX)));
            (self.split.log_end, self.is_at_end) = (Some(self.split.next), true);
        }
        Ok(step)
    }

    /// Refuses a log that ends before the position.
    pub(super) fn check_reach(&self, around: &impl Surroundings) -> Result<Range<i64>> {
        let (log, next) = (around.log()?, self.split.next);
        if next > log.end { Err(truncated(&self.split.partition, next, log.end)) } else { Ok(log) }
    }

    /// The broker has refused the offset of a fetch. It moves to the log's start if the settings accept that
    /// loss, and no archive might prevent it.
    pub(super) fn out_of_range(&mut self, around: &impl Surroundings) -> Result<Step> {
        let log = self.check_reach(around)?;
        let (partition, next) = (&self.split.partition, self.split.next);
        if next < log.start {
            let missing = next..log.start.min(self.split.stop().unwrap_or(i64::MAX));
            let reason = format!("the job is at offset {next}, and Kafka's log now starts at {}", log.start);
            let mend = "if an archive has them, start a job that reads it with type = \"archive\"";
            let gap = Gap::new(partition, missing.clone(), reason, mend);
            if around.has_archive() || !around.policy().accepts(partition, &missing) {
                return Err(gap.into_error(Error::position_lost));
            }
            around.policy().pass(vec![gap])?;
            self.skip_to(missing.end);
        } else if self.first_offset() >= log.start {
            return Err(match self.proof {
                Proof::ByEpoch => diverged(partition, &format!("its leader lacks the records before offset {next}")),
                _ => Error::unavailable(format!("Kafka has refused to read {partition} at offset {next}")),
            });
        }
        self.floor = log.start;
        Ok(Step::Refetch)
    }

    /// The batch that begins at `start` has failed its checksum, so nothing that was fetched after it counts.
    pub(super) fn damaged(&mut self, start: i64, around: &impl Surroundings) -> Result<Step> {
        let end = around.end_of_damage(start)?.min(self.split.stop().unwrap_or(i64::MAX));
        let lost = start.max(self.split.next)..end;
        if !lost.is_empty() {
            let reason = format!("the batch at offset {start} fails its checksum, so a broker's copy of it is damaged");
            around.policy().pass(vec![Gap::new(&self.split.partition, lost, reason, MEND_THE_LOG)])?;
        }
        self.skip_to(end.max(self.split.next));
        Ok(Step::Refetch)
    }

    fn skip_to(&mut self, next: i64) {
        (self.split.next, self.split.landmark, self.split.doubted_from) = (next, None, None);
        self.split.whole_from = next;
        self.proof = Proof::Given;
    }

    /// A partition that has been at its end since its stop time has nothing more to give.
    pub(super) fn is_overdue(&self, now: i64) -> bool {
        self.is_at_end && matches!(self.split.end, End::Time(stop) if now.saturating_sub(stop) > STOP_GRACE_MILLIS)
    }

    /// Silence proves nothing if the broker is down, so the stop becomes the log's real end.
    pub(super) fn end_if_read(&mut self, around: &impl Surroundings) -> Result<Step> {
        let log = self.check_reach(around)?;
        if log.end == self.split.next {
            self.split.end = End::Offset(log.end);
        }
        self.split.log_end = Some(log.end);
        Ok(Step::Refetch)
    }
}

/// A log that was cut back has a marker or an aborted record in the place of a record. Compaction leaves nothing.
fn was_compacted(offset: i64, around: &impl Surroundings) -> Result<bool> {
    Ok(around.may_be_compacted()? || matches!(around.look_into(offset..offset + 1)?, Hole::Empty(_)))
}
