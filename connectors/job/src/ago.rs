//! Starts and stops such as `2d ago`.

use chrono::{DateTime, TimeDelta, Utc};
use hybrid_source_records::time::show_millis;
use toml::Table;

/// A start or a stop that counted back from the moment at which the job was made.
pub(crate) struct Ago {
    pub(crate) key: &'static str,
    pub(crate) given: String,
    pub(crate) time: String,
}

/// Puts a time in place of each, all from one moment, so that an archive and Kafka agree.
pub(crate) fn resolve(sources: &mut [Table]) -> Vec<Ago> {
    let (now, mut resolved) = (Utc::now(), Vec::new());
    // Another connector's `start` may be anything.
    let is_ours = |source: &&mut Table| {
        let kind = source.get("type").and_then(toml::Value::as_str).unwrap_or_default();
        ["archive", "kafka"].iter().any(|own| own.eq_ignore_ascii_case(kind))
    };
    for source in sources.iter_mut().filter(is_ours) {
        for key in ["start", "stop"] {
            let Some(given) = source.get(key).and_then(toml::Value::as_str).map(str::to_owned) else { continue };
            let Some(time) = time_of(&given, now) else { continue };
            let time = show_millis(time.timestamp_millis());
            source.insert(key.into(), time.as_str().into());
            resolved.push(Ago { key, given, time });
        }
    }
    resolved
}

/// In lower case, `1M` is a minute as `1m` is, and not a month.
fn time_of(text: &str, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    let age = humantime::parse_duration(text.trim().to_lowercase().strip_suffix("ago")?.trim()).ok()?;
    let time = now.checked_sub_signed(TimeDelta::from_std(age).ok()?)?;
    Some(time.max(DateTime::UNIX_EPOCH))
}
