//! Chooses a job's parallelism.
//!
//! Take one reader that gives 1,000 records a second, an input of 2,800, and a lag of 60,000 that should be gone in
//! 60 seconds. The job needs 2,800 / 0.7 + 60,000 / 60 = 5,000 a second, which is five readers.
//!
//! It grows only while it cannot catch up in time, and shrinks only to a size that would have been at most 70% busy
//! through a long calm. The room between those two is what keeps it from flapping.

use std::collections::VecDeque;

use crate::Millis;
use crate::definition::Autoscale;
use crate::job::Scale;
use crate::progress::{Partition, Progress};

const WANTED_LOAD: f64 = 0.7;
/// A lag of so many seconds' reading is more than what is on its way.
const BEHIND_SECONDS: f64 = 3.0;
/// More readers must give this share of what they promise, or something else limits the job, such as its sink.
const LEAST_GAIN: f64 = 0.2;

#[derive(Clone, Copy)]
struct Sample {
    time: Millis,
    records: f64,
    lag: f64,
    busy_seconds: f64,
}

/// Follows one instance.
#[derive(Default)]
pub(super) struct Scaler {
    window: VecDeque<Sample>,
    /// Since when fewer readers would have done, and the most that were needed meanwhile.
    calm: Option<(Millis, u32)>,
}

pub(super) fn first(settings: Autoscale, plan: &[Partition]) -> Scale {
    let has_history = settings.backfill.is_some() || plan.iter().any(|partition| partition.first.is_some());
    Scale { readers: if has_history { for_history(settings) } else { settings.min }, limit: None }
}

fn for_history(settings: Autoscale) -> u32 {
    settings.backfill.unwrap_or(settings.max)
}

impl Scaler {
    /// The next size and the reason for it, if it should change now.
    pub(super) fn next(&mut self, settings: Autoscale, scale: Scale, progress: &Progress) -> Option<(Scale, String)> {
        if progress.reads_history() {
            *self = Self::default();
            let readers = for_history(settings);
            return (readers > scale.readers).then(|| (Scale { readers, ..scale }, "it reads history".into()));
        }
        let (first, last) = self.add(settings, progress)?;
        let seconds = (last.time - first.time) as f64 / 1000.0;
        let rate = (last.records - first.records) / seconds;
        let input = (rate + (last.lag - first.lag) / seconds).max(0.0);
        let wanted = input / WANTED_LOAD + last.lag / f64::from(settings.catch_up_seconds);
        let partitions = u32::try_from(progress.partitions.len()).ok().filter(|count| *count > 0);
        let most = settings.max.min(partitions.unwrap_or(u32::MAX)).max(settings.min);
        let readers_at = |each: f64| ((wanted / each).ceil() as u32).clamp(settings.min, most);

        let is_behind = |sample: &Sample| sample.lag > BEHIND_SECONDS * rate.max(1.0);
        if self.window.iter().all(is_behind) {
            self.calm = None;
            let is_in_time = last.lag <= (rate - input) * f64::from(settings.catch_up_seconds);
            let readers = readers_at(rate / f64::from(scale.readers));
            if rate <= 0.0 || is_in_time || readers <= scale.readers || !has_gained(scale, rate) {
                return None;
            }
            let why =
                format!("{input:.0} records come each second, it reads {rate:.0}, and it lags by {:.0}", last.lag);
            return Some((Scale { readers, limit: Some((scale.readers, rate)) }, why));
        }
        // Busy time misses a reader's waits for the network, so what one has really given counts too.
        let by_busy_time = rate / ((last.busy_seconds - first.busy_seconds) / seconds).max(1e-9);
        let each = scale.limit.map_or(by_busy_time, |(readers, rate)| by_busy_time.min(rate / f64::from(readers)));
        let needed = if rate > 0.0 { readers_at(each) } else { settings.min };
        if needed >= scale.readers || is_behind(&last) {
            self.calm = None;
            return None;
        }
        let (since, readers) = self.calm.map_or((last.time, needed), |(since, most)| (since, most.max(needed)));
        self.calm = Some((since, readers));
        let is_due = last.time - since >= 1000 * Millis::from(settings.calm_seconds);
        is_due.then(|| {
            (Scale { readers, ..scale }, format!("those would have done for {} seconds", settings.calm_seconds))
        })
    }

    /// Gives the ends of the window, if it is full and this sample is new.
    fn add(&mut self, settings: Autoscale, progress: &Progress) -> Option<(Sample, Sample)> {
        let Progress { time, records, busy_seconds, .. } = *progress;
        let last = Sample { time, records: records as f64, lag: progress.lag? as f64, busy_seconds };
        // Until its first record an instance is only starting, unless it has nothing to read.
        if self.window.back().is_some_and(|known| known.time >= time) || (records == 0 && last.lag > 0.0) {
            return None;
        }
        self.window.push_back(last);
        let length = (Millis::from(settings.catch_up_seconds) * 200).clamp(8000, 60_000);
        while self.window.get(1).is_some_and(|second| time - second.time >= length) {
            self.window.pop_front();
        }
        self.window.front().filter(|first| time - first.time >= length).map(|first| (*first, last))
    }
}

/// Whether the last growth has helped, now that the job gives `rate` at its limit.
fn has_gained(scale: Scale, rate: f64) -> bool {
    let Some((readers, before)) = scale.limit.filter(|(readers, _)| *readers < scale.readers) else { return true };
    let promised = before * f64::from(scale.readers - readers) / f64::from(readers);
    rate - before >= LEAST_GAIN * promised
}
