use std::collections::BTreeMap;

use chrono::{DateTime, Datelike};
use hybrid_source::Result;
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
    /// The records of each folder, in their order.
    pub(super) fn split(self, records: Records) -> Result<Vec<(String, Records)>> {
        let period = if self == Self::Date { 24 * HOUR } else { HOUR };
        let mut groups: BTreeMap<Option<i64>, Vec<u32>> = BTreeMap::new();
        for (row, time) in (0..).zip(records.timestamps()) {
            let is_dated = |millis: &i64| {
                DateTime::from_timestamp_millis(*millis).is_some_and(|time| (1..=9999).contains(&time.year()))
            };
            groups.entry(time.filter(is_dated).map(|millis| millis - millis.rem_euclid(period))).or_default().push(row);
        }
        let is_whole = groups.len() == 1;
        let part = |(start, rows)| Ok((self.name(start), if is_whole { records.clone() } else { records.take(rows)? }));
        groups.into_iter().map(part).collect()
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
