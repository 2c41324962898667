use std::ops::Range;

use chrono::{DateTime, Datelike};
use hybrid_source_records::Records;

/// Hive's name for null, which DuckDB, Spark and pyarrow know too.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";
const HOUR: i64 = 3_600_000;

/// Folders by a record's timestamp, in UTC. No topic, key or value is ever part of a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeFolders {
    /// `date=2026-01-05/`
    Date,
    /// `date=2026-01-05/hour=10/`
    Hour,
}

impl TimeFolders {
    pub(crate) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Date => &["date"],
            Self::Hour => &["date", "hour"],
        }
    }

    /// The runs of rows that are for one folder, each with the time at which that begins.
    pub(super) fn runs(self, records: &Records) -> Vec<(Option<i64>, Range<usize>)> {
        let period = if self == Self::Date { 24 * HOUR } else { HOUR };
        let is_dated = |millis: &i64| {
            DateTime::from_timestamp_millis(*millis).is_some_and(|time| (1..=9999).contains(&time.year()))
        };
        let mut runs: Vec<(Option<i64>, Range<usize>)> = Vec::new();
        for (row, time) in records.timestamps().iter().enumerate() {
            let start = time.filter(is_dated).map(|millis| millis - millis.rem_euclid(period));
            match runs.last_mut() {
                Some((last, rows)) if *last == start => rows.end += 1,
                _ => runs.push((start, row..row + 1)),
            }
        }
        runs
    }

    pub(super) fn name(self, start: Option<i64>) -> String {
        match (start.and_then(DateTime::from_timestamp_millis), self) {
            (Some(time), Self::Date) => time.format("date=%Y-%m-%d/").to_string(),
            (Some(time), Self::Hour) => time.format("date=%Y-%m-%d/hour=%H/").to_string(),
            (None, Self::Date) => format!("date={UNKNOWN}/"),
            (None, Self::Hour) => format!("date={UNKNOWN}/hour={UNKNOWN}/"),
        }
    }
}
