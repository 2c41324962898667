//! What an instance says of itself at `/status`, and the history of that.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Millis;

const POINT_EVERY: Millis = 2000;
const MOST_POINTS: usize = 400;
const KEPT_FOR: Millis = 86_400_000;

/// The counts are those of the current instance.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Progress {
    /// When the instance said this.
    pub(crate) time: i64,
    pub(crate) records: u64,
    pub(crate) committed: u64,
    pub(crate) skipped: u64,
    /// Records a second.
    pub(crate) rate: u64,
    /// Offsets that Kafka has beyond the job's position.
    pub(crate) lag: Option<u64>,
    /// Stored bytes of history that are left.
    pub(crate) backlog_bytes: Option<u64>,
    pub(crate) busy_seconds: f64,
    /// What it reads now.
    pub(crate) source: Option<String>,
    /// Why it has not caught up.
    pub(crate) waiting_for: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) partitions: Vec<Partition>,
}

/// Offsets, as far as they are known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Partition {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// Where history begins.
    pub(crate) first: Option<i64>,
    /// Where Kafka takes over.
    pub(crate) cut: Option<i64>,
    /// Where Kafka's log began when the job was submitted.
    pub(crate) log_start: Option<i64>,
    pub(crate) log_end: Option<i64>,
    /// The next offset after the job's last commit.
    pub(crate) position: Option<i64>,
    pub(crate) lag: Option<i64>,
}

impl Progress {
    pub(crate) fn reads_history(&self) -> bool {
        self.backlog_bytes.is_some_and(|bytes| bytes > 0)
    }
}

/// What the check found, brought up to date by what the instance or its checkpoint says.
pub(crate) fn merged(plan: &[Partition], latest: &[Partition]) -> Vec<Partition> {
    let key = |own: &Partition| (own.topic.clone(), own.partition);
    let mut all = std::collections::BTreeMap::from_iter(plan.iter().map(|own| (key(own), own.clone())));
    for now in latest {
        let known = all.entry(key(now)).or_insert_with(|| now.clone());
        (known.first, known.cut) = (now.first.or(known.first), now.cut.or(known.cut));
        (known.position, known.lag) = (now.position, now.lag);
        let is_in_the_log = now.cut.is_some() || now.lag.is_some();
        let end = now.position.filter(|_| is_in_the_log).map(|position| position.saturating_add(now.lag.unwrap_or(0)));
        known.log_end = known.log_end.max(end);
    }
    all.into_values().collect()
}

#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
pub(crate) struct Point {
    time: i64,
    rate: u64,
    lag: Option<u64>,
}

/// For the charts. The older its points are, the further apart.
#[derive(Default)]
pub(crate) struct History(pub(crate) Vec<Point>);

impl History {
    pub(crate) fn add(&mut self, &Progress { time, rate, lag, .. }: &Progress) {
        if self.0.last().is_some_and(|last| time - last.time < POINT_EVERY) {
            return;
        }
        self.0.push(Point { time, rate, lag });
        if self.0.len() > MOST_POINTS {
            self.0.retain(|point| time - point.time < KEPT_FOR);
            // The point goes whose neighbours are nearest to each other, for their age.
            let crowding = |place: &usize| {
                (self.0[place + 1].time - self.0[place - 1].time) * 1_000_000 / (time - self.0[*place].time).max(1)
            };
            if let Some(place) = (1..self.0.len() - 1).min_by_key(crowding) {
                self.0.remove(place);
            }
        }
    }
}
