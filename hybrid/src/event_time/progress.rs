//! How far one split has come in time, and the records that do not fit.

use crate::SplitId;

/// The newest time of a split that can be believed.
#[derive(Debug, Default)]
pub(super) struct Newest {
    pub(super) time: Option<i64>,
    /// A time that has jumped, until the next record shows whether it is a stray.
    doubtful: Option<i64>,
}

impl Newest {
    pub(super) fn at(time: Option<i64>) -> Self {
        Self { time, doubtful: None }
    }

    pub(super) fn observe(&mut self, times: &[i64], max_jump: Option<i64>, mut on_stray: impl FnMut(i64)) {
        let Some(jump) = max_jump else {
            self.time = self.time.max(times.iter().copied().max());
            return;
        };
        let is_near = |time: i64, newest: i64| time <= newest.saturating_add(jump);
        for &time in times {
            match (self.time.filter(|&newest| is_near(time, newest)), self.doubtful.take()) {
                (None, None) => self.doubtful = Some(time),
                (Some(newest), None) => self.time = Some(newest.max(time)),
                (newest, Some(earlier)) => {
                    let lower = newest.map_or(earlier.min(time), |newest| newest.max(time));
                    let higher = earlier.max(time);
                    self.time = Some(if is_near(higher, lower) { higher } else { lower });
                    match is_near(higher, lower) {
                        true => {}
                        false if higher == time => self.doubtful = Some(time),
                        false => on_stray(earlier),
                    }
                }
            }
        }
    }
}

/// Counts records, and says when a warning is due: at the first, and at each power of ten.
#[derive(Debug, Default)]
pub(super) struct Tally(pub(super) u64);

impl Tally {
    fn add(&mut self, count: u64) -> bool {
        let before = self.0.checked_ilog10();
        self.0 += count;
        self.0.checked_ilog10() > before
    }

    pub(super) fn add_late(&mut self, split: &SplitId, times: &[i64], watermark: i64) {
        if self.add(times.iter().filter(|&&time| time < watermark).count() as u64) {
            tracing::warn!(
                "late records so far: {}; `{split}` gave the time {} when the watermark was {}; \
                 raise the delay; or, if a stray time moved the watermark, clear it by one run without \
                 watermarks, and set `max_jump`",
                self.0,
                show(times.iter().copied().min().unwrap_or_default()),
                show(watermark),
            );
        }
    }

    pub(super) fn add_stray(&mut self, split: &SplitId, time: i64) {
        if self.add(1) {
            let count = self.0;
            tracing::warn!("stray times so far: {count}; `{split}` gave {}, which is past `max_jump`", show(time));
        }
    }
}

pub(super) fn show(millis: i64) -> String {
    chrono::DateTime::from_timestamp_millis(millis).map_or(format!("{millis} ms"), |time| format!("{time:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_counts_once_the_next_record_confirms_it() {
        let cases: [(&[i64], Option<i64>, &[i64]); 9] = [
            (&[1, 2, 900, 3], Some(3), &[900]),
            (&[1, 2, 900], Some(2), &[]),
            (&[1, 2, 900, 901], Some(901), &[]),
            (&[1, 2, 900, 897], Some(900), &[]),
            (&[900, 1, 2], Some(2), &[900]),
            (&[1, 900, 2], Some(2), &[900]),
            (&[1, 2, 900, 50, 51], Some(51), &[900]),
            (&[100, 200, 300, 400], Some(300), &[]),
            (&[1, 2, i64::MAX, i64::MIN], Some(2), &[i64::MAX]),
        ];
        for (times, expected, expected_strays) in cases {
            for batch in [1, times.len()] {
                let (mut newest, mut strays) = (Newest::default(), Vec::new());
                times.chunks(batch).for_each(|times| newest.observe(times, Some(10), |time| strays.push(time)));
                assert_eq!((newest.time, &strays[..]), (expected, expected_strays), "{times:?}");
            }
        }
    }
}
