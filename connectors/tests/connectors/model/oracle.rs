//! Whether a job's result is right, or else would be right in a twin: another world with the same files and log.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::archiver::Archiver;
use super::case::{Case, History};
use super::topic::{Partition, Slot, name};
use super::world::{Moment, World, offsets_in};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Judgement {
    Right,
    RightInATwin,
    Wrong,
}

/// A record's offset and value, and whether the job must give it.
type Expected = Vec<(i64, i64, bool)>;

pub(super) fn judge(case: &Case, partition: usize) -> Judgement {
    let world = case.world();
    let (first, last) = (&world.moments[case.first_moment], &world.moments[world.moments.len() - 1]);
    let truth = records_of(case, &world, &last.logs[partition], 0);
    let oldest = |moment: &Moment| {
        let log = &moment.logs[partition];
        let in_the_log = (log.start..log.end()).find(|&offset| case.has_live && log.at(offset) == Slot::Record);
        offsets_in(&moment.files, partition).first().copied().into_iter().chain(in_the_log).min()
    };
    let newest = offsets_in(&first.files, partition).last().map_or(0, |last| last + 1);
    if is_given(case, partition, &truth, oldest(first).unwrap_or(first.logs[partition].end()), newest) {
        return Judgement::Right;
    }
    let is_right_in =
        |twin: &Expected, to| is_given(case, partition, twin, twin.first().map_or(0, |first| first.0), to);
    let whole = twins(case, &world, partition, case.starts.as_ref().map_or(0, |starts| starts[partition]));
    if whole.iter().any(|(twin, newest)| is_right_in(twin, *newest)) {
        return Judgement::RightInATwin;
    }
    // Where a job comes back to the archive, the log no longer shows what it once had from there on.
    for &(_, position) in world.topic.returns.lock().unwrap().iter().filter(|(own, _)| *own == partition) {
        for (after, newest) in twins(case, &world, partition, position) {
            for before in whole.iter().map(|(twin, _)| twin).chain([&truth]) {
                let before = before.iter().filter(|(offset, ..)| *offset < position);
                let joined = before.chain(after.iter().filter(|(offset, ..)| *offset >= position));
                if is_right_in(&joined.copied().collect(), newest) {
                    return Judgement::RightInATwin;
                }
            }
        }
    }
    Judgement::Wrong
}

/// For a reader that begins at `from`, the records of each twin, and where its files end.
fn twins(case: &Case, world: &World, partition: usize, from: i64) -> BTreeSet<(Expected, i64)> {
    // Each step of a job sees the files of some moment, and the log of that one or a later one.
    let (moments, mut twins) = (&world.moments[case.first_moment..], BTreeSet::new());
    let last = &moments[moments.len() - 1].logs[partition];
    for (place, files) in moments.iter().enumerate() {
        // Names with both ends leave a count nothing to decide.
        let is_counted = !world.has_offsets && world.archiver != Archiver::Hdfs;
        let firsts = Vec::from_iter(files.files.values().filter(|_| is_counted).map(|file| file.rows[0].1));
        let mut runs = vec![Range::default()];
        runs.extend(
            firsts.iter().flat_map(|&from| firsts.iter().map(move |&to| from..to + 1)).filter(|run| !run.is_empty()),
        );
        for (log, counted) in moments[place..].iter().flat_map(|log| runs.iter().map(move |run| (log, run))) {
            let log = &log.logs[partition];
            let Some(mut twin) = twin(case, world, files, log, partition, counted, from) else { continue };
            let newest = twin.last().map_or(0, |(offset, ..)| offset + 1);
            twin.extend(records_of(case, world, last, newest.max(log.end())));
            twins.insert((twin, newest));
        }
    }
    twins
}

/// Plain files are not read again for what compaction removes after the switch.
fn records_of(case: &Case, world: &World, log: &Partition, from: i64) -> Expected {
    let record = |offset| match log.at(offset) {
        Slot::Record => Some((offset, world.topic.value(offset), true)),
        Slot::Compacted => Some((offset, world.topic.value(offset), case.history != History::Files)),
        Slot::Aborted | Slot::Marker => None,
    };
    (from..log.end()).filter_map(record).collect()
}

/// The records of the world in which every file is what it seems. `None` if something shows that there is no such world.
/// The rows of files that begin among `counted` are where a count puts them, and the others where they really are.
fn twin(
    case: &Case,
    world: &World,
    moment: &Moment,
    log: &Partition,
    partition: usize,
    counted: &Range<i64>,
    from: i64,
) -> Option<Expected> {
    let (mut seen, mut unbroken, mut oldest) = (BTreeMap::new(), Vec::new(), None);
    for file in moment.files.values() {
        let is_counted = counted.contains(&file.rows[0].1);
        for (row, &(_, offset)) in file.rows.iter().enumerate().filter(|(_, (own, _))| *own == partition) {
            let seems = if is_counted { world.archiver.counted_offset(file, row) } else { offset };
            if seen.insert(seems, world.topic.value(offset)).is_some_and(|other| other != world.topic.value(offset)) {
                return None;
            }
            // No count shows a hole in the first file that is named for its last offset.
            let hides_holes = world.archiver == Archiver::Lenses && file.rows[0].1 == *oldest.get_or_insert(offset);
            if !is_counted && world.archiver.is_unbroken() && (world.has_offsets || hides_holes) {
                unbroken.push(file.rows[0].1..offset);
            }
        }
    }
    let retained = if case.has_live { log.start..log.end() } else { 0..0 };
    let first =
        seen.keys().next().copied().unwrap_or(retained.start).min(if case.has_live { log.start } else { i64::MAX });
    let end = seen.keys().next_back().map_or(0, |last| last + 1).max(retained.end);
    let ended = case.ends.lock().unwrap().get(&name(partition)).copied().filter(|_| case.has_live);
    let wanted = from..case.stops.as_ref().map_or(ended.unwrap_or(end), |stops| stops[partition]);
    let mut twin = Expected::new();
    for offset in first..end {
        match (seen.get(&offset), retained.contains(&offset).then(|| log.at(offset))) {
            (Some(&value), Some(Slot::Record)) if value != world.topic.value(offset) => return None,
            // Its archiver reads uncommitted, but what has expired was committed.
            (Some(&value), Some(Slot::Aborted)) if !world.has_offsets && value == world.topic.value(offset) => {}
            (Some(_), Some(Slot::Aborted | Slot::Marker)) => return None,
            (Some(&value), _) => twin.push((offset, value, true)),
            (None, Some(Slot::Record)) => twin.push((offset, world.topic.value(offset), true)),
            (None, Some(_)) => {}
            (None, None) if !wanted.contains(&offset) || unbroken.iter().any(|run| run.contains(&offset)) => {}
            (None, None) => return None,
        }
    }
    Some(twin)
}

/// History may begin anywhere up to `oldest`. With no live source, it may end anywhere from `newest` on.
fn is_given(case: &Case, partition: usize, records: &Expected, oldest: i64, newest: i64) -> bool {
    let start = case.starts.as_ref().map(|starts| starts[partition]);
    let stop = case.stops.as_ref().map_or(i64::MAX, |stops| stops[partition]);
    let ended = case.ends.lock().unwrap().get(&name(partition)).copied().unwrap_or(0);
    let (needed_to, allowed_to) = match (case.has_live, &case.stops) {
        (true, None) => (ended, ended),
        (true, Some(_)) => (stop, stop),
        (false, _) => (newest.min(stop), stop),
    };
    let allowed: Vec<_> =
        records.iter().filter(|(offset, ..)| (start.unwrap_or(0)..allowed_to).contains(offset)).collect();
    let first_needed = allowed.partition_point(|(offset, ..)| start.is_none() && *offset < oldest);

    let mut delivered = case.delivered[partition].clone();
    if matches!(case.history, History::Files | History::FilesThenArchive) {
        delivered.sort_by_key(|row| row.offset);
    }
    // The places in `allowed` that the next row may be at.
    let mut places: Vec<usize> = (0..=first_needed).collect();
    for row in delivered {
        let mut next = Vec::new();
        for mut place in places {
            while let Some(&&(offset, value, is_needed)) = allowed.get(place) {
                if value == row.value && row.offset.is_none_or(|own| own == offset) {
                    next.push(place + 1);
                }
                if is_needed {
                    break;
                }
                place += 1;
            }
        }
        next.sort_unstable();
        next.dedup();
        places = next;
    }
    places
        .into_iter()
        .any(|place| allowed[place..].iter().all(|(offset, _, is_needed)| !is_needed || *offset >= needed_to))
}
