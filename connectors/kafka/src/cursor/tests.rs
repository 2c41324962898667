use std::cell::Cell;
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;

use super::*;

/// A record's offset, and what it holds. Its timestamp is ten times its offset.
struct Record(i64, u32);

impl Fetched for Record {
    fn offset(&self) -> i64 {
        self.0
    }

    fn timestamp(&self) -> Option<i64> {
        Some(self.0 * 10)
    }

    fn landmark(&self) -> Landmark {
        Landmark { offset: self.0, epoch: Some(self.1 as i32 / 100), checksum: self.1 % 100 }
    }
}

struct World {
    log: Range<i64>,
    is_compacted: bool,
    has_archive: bool,
    policy: Handoff,
    /// The log has nothing at these offsets. Its other holes are markers.
    void: Range<i64>,
    is_damaged: bool,
    archive_tried_to: i64,
    looks: Cell<u32>,
}

impl Surroundings for World {
    fn log(&self) -> Result<Range<i64>> {
        Ok(self.log.clone())
    }

    fn may_be_compacted(&self) -> Result<bool> {
        Ok(self.is_compacted)
    }

    fn end_of_damage(&self, start: i64) -> Result<i64> {
        Ok(start + 3)
    }

    fn look_into(&self, hole: Range<i64>) -> Result<Hole> {
        self.looks.set(self.looks.get() + 1);
        let lost = hole.start.max(self.void.start)..hole.end.min(self.void.end);
        Ok(match (lost.is_empty(), self.is_damaged) {
            (true, _) => Hole::Explained,
            (false, true) => Hole::Damaged(lost),
            (false, false) => Hole::Empty(lost),
        })
    }

    fn policy(&self) -> &Handoff {
        &self.policy
    }

    fn has_archive(&self) -> bool {
        self.has_archive
    }

    fn archive_tried_to(&self) -> i64 {
        self.archive_tried_to
    }
}

/// Plays answers to a job that has read up to offset 4 of a log that holds 0..20, and tells what it did.
///
/// | Setting | | Answer | |
/// |---|---|---|---|
/// | `log=A-B` | The log's offsets | `4,5,6` | A run. `4x` has other content, and `4e` another epoch. |
/// | `next=N`, `fresh` | Its position; it has no landmark | `end=N`, `range`, `bad=N` | An end; a refused offset; three damaged offsets |
/// | `stop=N`, `time=N` | Its stop | `now=N` | The clock is looked at |
/// | `accept=A-B`, `compacted`, `archive` | | `restart` | A new run, from its split |
/// | `void=A-B`, `damaged`, `tried=N` | What its holes have; how far the archive was asked | `looks` | Tells how many holes were looked into |
fn play(settings: &str, answers: &str) -> String {
    let partition = TopicPartition::new("t", 0);
    let mut world = World {
        log: 0..20,
        is_compacted: false,
        has_archive: false,
        policy: Handoff::new(),
        void: 0..0,
        is_damaged: false,
        archive_tried_to: 0,
        looks: Cell::new(0),
    };
    let mut split =
        KafkaSplit { landmark: Some(Record(4, 0).landmark()), ..KafkaSplit::new(partition.clone(), 5, End::Never) };
    for setting in settings.split_whitespace() {
        match words(setting) {
            ("log", first, last) => world.log = first..last,
            ("accept", first, last) => world.policy = Handoff::new().accept(partition.clone(), first..=last),
            ("void", first, last) => world.void = first..last,
            ("tried", end, _) => world.archive_tried_to = end,
            ("damaged", ..) => world.is_damaged = true,
            ("next", next, _) => split.next = next,
            ("stop", stop, _) => split.end = End::Offset(stop),
            ("time", stop, _) => split.end = End::Time(stop),
            ("fresh", ..) => split.landmark = None,
            ("compacted", ..) => world.is_compacted = true,
            ("archive", ..) => world.has_archive = true,
            other => panic!("{other:?}"),
        }
    }
    let mut cursor = Cursor::new(split);
    let mut told = vec![format!("from {}", cursor.begin())];
    for answer in answers.split_whitespace() {
        let step = match words(answer) {
            ("end", end, _) => cursor.reach_end(end, &world),
            ("range", ..) => cursor.out_of_range(&world),
            ("bad", offset, _) => cursor.damaged(offset, &world),
            ("now", now, _) if cursor.is_overdue(now) => cursor.end_if_read(&world),
            ("now", ..) => Ok(Step::GoOn),
            ("looks", ..) => {
                told.push(format!("{} looks", world.looks.get()));
                Ok(Step::GoOn)
            }
            ("restart", ..) => {
                cursor = Cursor::new(cursor.split);
                Ok(Step::Refetch)
            }
            _ => give(&mut cursor, answer, &world, &mut told),
        };
        match step {
            Ok(_) if cursor.split.is_done() => told.push("done".into()),
            Ok(Step::GoOn) => {}
            Ok(Step::Refetch) => told.push(format!("from {}", cursor.begin())),
            Ok(Step::Validate { offset, epoch }) => told.push(format!("validate {offset} in {epoch}")),
            Err(error) => told.push(summary(&error)),
        }
    }
    format!("{}, at {}", told.join(", "), cursor.split.next)
}

fn words(text: &str) -> (&str, i64, i64) {
    let (word, numbers) = text.split_once('=').unwrap_or((text, "0"));
    let (first, last) = numbers.split_once('-').unwrap_or((numbers, "0"));
    (word, first.parse().unwrap(), last.parse().unwrap())
}

fn give(cursor: &mut Cursor, run: &str, world: &World, told: &mut Vec<String>) -> Result<Step> {
    let record = |text: &str| {
        let content = u32::from(text.ends_with('x')) + 100 * u32::from(text.ends_with('e'));
        Record(text.trim_end_matches(['x', 'e']).parse().unwrap(), content)
    };
    let run: Vec<_> = run.split(',').map(record).collect();
    let mut rest = &run[..];
    while !rest.is_empty() && !cursor.split.is_done() {
        let Taken { rows, stop, used, then } = cursor.take(rest, Some(world.log.end), world);
        told.extend(rest[rows.clone()].iter().map(|record| record.0.to_string()));
        cursor.pass(&rest[rows], stop);
        match then? {
            Step::GoOn => rest = &rest[used..],
            step => return Ok(step),
        }
    }
    Ok(Step::GoOn)
}

fn summary(error: &Error) -> String {
    match error.payload::<Vec<Gap>>() {
        Some(gaps) if error.is_position_lost() => format!("expired {:?}", gaps[0].offsets()),
        Some(gaps) => format!("gap {:?}", gaps[0].offsets()),
        None if error.message().contains("out of order") => "disorder".into(),
        None if error.message().contains("has lost records") => "diverged".into(),
        None => format!("{:?}", error.kind()),
    }
}

#[track_caller]
fn check(table: &[(&str, &str, &str)]) {
    for (settings, answers, expected) in table {
        assert_eq!(play(settings, answers), *expected, "{settings}: {answers}");
    }
}

#[test]
fn the_landmark_must_come_again_before_anything_new() {
    check(&[
        ("", "4,5,6", "from 4, 5, 6, at 7"),
        ("fresh", "5,6 restart 6,7", "from 5, 5, 6, from 6, 7, at 8"),
        ("next=7", "4 end=7 7", "from 4, 7, at 8"),
        ("", "4x,5,6", "from 4, diverged, at 5"),
        ("", "4e,5,6", "from 4, diverged, at 5"),
        ("", "5,6", "from 4, diverged, at 5"),
        ("", "end=6", "from 4, diverged, at 5"),
        ("next=7", "4,5,6,7", "from 4, diverged, at 7"),
    ]);
}

#[test]
fn a_landmark_that_is_gone_for_a_good_reason_leaves_it_to_the_epoch() {
    check(&[
        ("compacted", "6,7 6,7", "from 4, validate 5 in 0, 6, 7, at 8"),
        ("compacted", "end=9 end=9", "from 4, validate 5 in 0, at 9"),
        ("compacted", "6,7 range", "from 4, validate 5 in 0, diverged, at 5"),
        ("log=5-20", "range 5 5", "from 4, from 5, validate 5 in 0, 5, at 6"),
        ("log=6-20 next=7", "range 7", "from 4, from 6, 7, at 8"),
    ]);
}

#[test]
fn a_log_that_ends_before_the_position_is_refused_and_an_open_transaction_is_waited_for() {
    check(&[
        ("log=0-3", "range", "from 4, diverged, at 5"),
        ("log=0-4", "end=4", "from 4, diverged, at 5"),
        ("log=0-5 next=7", "4 end=5", "from 4, diverged, at 7"),
        ("next=7", "4 end=5 7", "from 4, 7, at 8"),
        ("", "range", "from 4, Unavailable, at 5"),
    ]);
}

#[test]
fn an_expired_position_is_passed_only_if_accepted_and_no_archive_may_have_it() {
    check(&[
        ("log=8-20", "range", "from 4, expired 5..=7, at 5"),
        ("log=8-20 accept=5-6", "range", "from 4, expired 5..=7, at 5"),
        ("log=8-20 accept=5-7", "range 8", "from 4, from 8, 8, at 9"),
        ("log=8-20 accept=5-7 archive", "range", "from 4, expired 5..=7, at 5"),
        ("log=8-20 accept=5-5 stop=6", "range", "from 4, done, at 6"),
    ]);
}

#[test]
fn offsets_that_go_backwards_are_a_repeat_only_if_they_lead_to_the_landmark() {
    check(&[
        ("", "4,5,6 5,6,7", "from 4, 5, 6, 7, at 8"),
        ("", "4,5,6,5,6,7", "from 4, 5, 6, 7, at 8"),
        ("", "4,5,14,15,8,9", "from 4, 5, disorder, at 6"),
        ("stop=10", "4,5,14,15,8,9", "from 4, 5, disorder, at 6"),
        ("", "4,5,38,39", "from 4, 5, disorder, at 6"),
        ("", "4,5,14 8,9,14x restart 14 8,9 end=20", "from 4, 5, 14, diverged, from 8, disorder, at 15"),
        ("", "4,5,2,3,8 restart 2,3,4,5,2,3,8", "from 4, 5, disorder, from 2, disorder, at 6"),
        ("", "4,5,2,3,8 restart 2,3,4,5,6,7", "from 4, 5, disorder, from 2, 6, 7, at 8"),
    ]);
}

#[test]
fn a_damaged_batch_is_a_gap() {
    check(&[
        ("", "4,5 bad=6", "from 4, 5, gap 6..=8, at 6"),
        ("accept=6-8", "4,5 bad=6 9", "from 4, 5, from 9, 9, at 10"),
        ("", "bad=2 5", "from 4, from 5, 5, at 6"),
        ("", "bad=4", "from 4, gap 5..=6, at 5"),
        ("stop=8", "4,5 bad=6", "from 4, 5, gap 6..=7, at 6"),
        ("stop=7", "4,5 bad=7", "from 4, 5, done, at 7"),
    ]);
}

#[test]
fn a_hole_must_be_explained_unless_the_topic_is_compacted() {
    check(&[
        ("void=6-9", "4,5,9", "from 4, 5, gap 6..=8, at 6"),
        ("void=5-9", "4 9", "from 4, gap 5..=8, at 5"),
        ("void=7-9", "4,5,10", "from 4, 5, gap 7..=8, at 6"),
        ("void=6-9", "4,5 end=9", "from 4, 5, gap 6..=8, at 6"),
        ("void=6-9 stop=8", "4,5,9", "from 4, 5, gap 6..=7, at 6"),
        ("void=6-9 stop=6", "4,5,9", "from 4, 5, done, at 6"),
        ("void=6-9 time=70", "4,5,9", "from 4, 5, gap 6..=8, at 6"),
        ("void=6-9 accept=6-8", "4,5,9", "from 4, 5, 9, at 10"),
        ("void=6-9 compacted", "4,5,9", "from 4, 5, 9, at 10"),
        ("void=6-9 compacted damaged", "4,5,9", "from 4, 5, gap 6..=8, at 6"),
        ("void=6-9 compacted damaged accept=6-8", "4,5,9", "from 4, 5, 9, at 10"),
    ]);
}

#[test]
fn what_compaction_has_removed_is_asked_of_the_archive_once() {
    check(&[
        ("void=6-9 compacted archive", "4,5,9", "from 4, 5, expired 6..=8, at 6"),
        ("void=6-9 archive", "4,5,9", "from 4, 5, expired 6..=8, at 6"),
        ("void=7-8 compacted archive", "4,6,8", "from 4, 6, expired 7..=7, at 7"),
        ("compacted archive", "4,5,9", "from 4, 5, 9, at 10"),
        ("void=6-9 compacted archive tried=20", "4,5,9", "from 4, 5, 9, at 10"),
        ("void=6-9 archive tried=20", "4,5,9", "from 4, 5, gap 6..=8, at 6"),
        ("void=4-5", "5 5", "from 4, validate 5 in 0, 5, at 6"),
    ]);
}

#[test]
fn every_hole_gets_a_look_however_usual_its_width() {
    check(&[
        ("", "4,5,6 looks", "from 4, 5, 6, 0 looks, at 7"),
        ("", "4,6,8,10 looks 13,16 looks", "from 4, 6, 8, 10, 3 looks, 13, 16, 5 looks, at 17"),
        ("void=9-11", "4,6,8,12", "from 4, 6, 8, gap 9..=10, at 9"),
        ("void=9-10", "4,6,8,10", "from 4, 6, 8, gap 9..=9, at 9"),
    ]);
}

#[test]
fn it_stops_before_an_offset_or_a_time() {
    check(&[
        ("stop=7", "4,5,6", "from 4, 5, 6, done, at 7"),
        ("stop=7", "4,5,9", "from 4, 5, done, at 7"),
        ("stop=7", "4,5 end=9", "from 4, 5, done, at 7"),
        ("time=65", "4,5,6,8", "from 4, 5, 6, done, at 8"),
        ("time=900 log=0-6", "4,5 now=9000 end=6 now=1000 now=9000", "from 4, 5, done, at 6"),
        ("time=900", "4,5 end=6 now=9000", "from 4, 5, from 5, at 6"),
    ]);
}
