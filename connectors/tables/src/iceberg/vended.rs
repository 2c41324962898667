//! The store of a catalog's table, with the credentials that the catalog gives for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hybrid_source::{Error, Result};
use serde_json::Value;

use crate::storage::{Storage, plain_url};

/// For credentials that do not say when they expire. Amazon's last for at least fifteen minutes.
const USUAL_LEASE: Duration = Duration::from_secs(10 * 60);
/// Iceberg's names for the settings of a store, and ours.
const S3_PLACE: [(&str, &str); 3] = [("client.region", "region"), ("s3.region", "region"), ("s3.endpoint", "endpoint")];
const S3_KEYS: [(&str, &str); 3] = [
    ("s3.access-key-id", "access_key_id"),
    ("s3.secret-access-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
];
/// An option with one of these in its name is a credential of the user's own.
const CREDENTIALS: [&str; 6] = ["access_key", "account_key", "sas_", "token", "secret", "service_account"];

/// Also says when to ask the catalog again. The user's `options` outrank all that it says.
pub(super) fn storage(
    answer: &Value,
    options: &BTreeMap<String, String>,
) -> Result<(Arc<Storage>, Option<SystemTime>)> {
    let no_location = || Error::failed("the catalog's answer has no table").with_help("check table.catalog");
    let location = plain_url(answer["metadata"]["location"].as_str().ok_or_else(no_location)?);
    let config = config_for(answer, &location);
    let named = |names: &[(&str, &str)]| -> Vec<_> {
        names.iter().filter_map(|(theirs, ours)| Some((ours.to_string(), config.get(theirs)?.to_string()))).collect()
    };
    let (mut place, mut credentials) = match location.split_once("://") {
        Some(("s3", _)) => (named(&S3_PLACE), named(&S3_KEYS)),
        Some(("gs", _)) => (named(&[("gcs.service.host", "endpoint")]), named(&[("gcs.oauth2.token", "bearer_token")])),
        Some(("abfs" | "abfss", rest)) => {
            let host = rest.split('/').next().and_then(|own| own.rsplit('@').next()).unwrap_or_default();
            let names = [host.split('.').next().unwrap_or_default(), host].map(|own| format!("adls.sas-token.{own}"));
            (Vec::new(), named(&names.each_ref().map(|name| (name.as_str(), "sas_token"))))
        }
        _ => Default::default(),
    };
    let is_given = |word: &str| options.keys().any(|key| key.to_lowercase().contains(word));
    place.retain(|(key, _)| !is_given(key));
    if CREDENTIALS.into_iter().any(is_given) {
        credentials.clear();
    }
    let renew_at = (!credentials.is_empty()).then(|| SystemTime::now() + lease(&config));
    let all = place.into_iter().chain(credentials).chain(options.clone()).collect();
    Ok((Storage::at(&location, all)?.into(), renew_at))
}

/// The table's settings, and over them the credentials whose prefix fits its location best.
fn config_for<'a>(answer: &'a Value, location: &str) -> BTreeMap<&'a str, &'a str> {
    let prefix = |own: &Value| plain_url(own["prefix"].as_str().unwrap_or_default());
    let offered = answer["storage-credentials"].as_array().into_iter().flatten();
    let fitting = offered.filter(|own| format!("{location}/").starts_with(&prefix(own)));
    let best = fitting.max_by_key(|own| prefix(own).len());
    let settings = [answer].into_iter().chain(best).filter_map(|own| own["config"].as_object()).flatten();
    settings.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect()
}

/// Half of the time that the credentials have left.
fn lease(config: &BTreeMap<&str, &str>) -> Duration {
    let ends = config.iter().filter(|(key, _)| key.contains("expires-at") || **key == "expiration-time");
    let end = ends.filter_map(|(_, millis)| millis.parse().ok()).min().map(Duration::from_millis);
    let left = |end: Duration| end.saturating_sub(UNIX_EPOCH.elapsed().unwrap_or_default());
    end.map_or(USUAL_LEASE, |end| (left(end) / 2).max(Duration::from_secs(1)))
}
