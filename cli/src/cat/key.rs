//! `--key`. Every partition is read, since no rule says where a producer has put a key.

use base64::Engine;
use hybrid_source::{Error, Result};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::arrow::array::{Array, BooleanArray};
use hybrid_source_connectors::job::JobSpec;
use hybrid_source_files::Overview;
use indicatif::HumanCount;
use toml::Table;

use crate::ad_hoc;
use crate::args::Cat;

#[derive(Clone)]
pub(crate) struct KeyFilter {
    key: Vec<u8>,
    keyless: usize,
    is_found: bool,
}

impl KeyFilter {
    pub(super) fn of(cat: &Cat) -> Result<Option<Self>> {
        let decoded = cat.key_base64.as_ref().map(|text| base64::engine::general_purpose::STANDARD.decode(text));
        let decoded = decoded.transpose().map_err(|error| Error::config(format!("--key-base64: {error}")))?;
        Ok(decoded.or(cat.key.clone().map(String::into_bytes)).map(|key| Self { key, keyless: 0, is_found: false }))
    }

    pub(crate) fn apply(&mut self, records: &Records) -> Result<Records> {
        self.keyless += records.keys().null_count();
        let matches = BooleanArray::from_iter(records.keys().iter().map(|key| Some(key == Some(&self.key))));
        self.is_found |= matches.true_count() > 0;
        records.filter(&matches)
    }

    pub(crate) fn finish(self) {
        if !self.is_found {
            tracing::warn!("no record that was read has this key");
        }
        if self.keyless > 0 {
            let count = HumanCount(self.keyless as u64);
            tracing::warn!("{count} records have no key, and were left out; --key-field takes one from the value");
        }
    }
}

/// To find nothing in such files would look like an answer.
pub(super) fn require_keys(overview: &Overview, spec: &JobSpec, source: &Table) -> Result<()> {
    if overview.may_have_keys || overview.sample.is_empty() || ad_hoc::get(&spec.settings, "value.key_field").is_some()
    {
        return Ok(());
    }
    let url = ad_hoc::strings(source, "url").concat();
    Err(Error::config(format!("the records in {url} have no keys, so --key would miss all of them")).with_help(
        "if a field of the value has the key, name it with --key-field; or read only kafka://HOST:PORT/TOPIC",
    ))
}
