//! The values that jobs may name, and the API's token.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use hybrid_source::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// To hide a shorter one, such as `true`, would garble every message.
const SHORTEST_HIDDEN: usize = 5;

/// By their names.
#[derive(Default)]
pub(crate) struct Secrets {
    pub(crate) values: BTreeMap<String, String>,
    /// Each way in which a message may spell one, longest first, and what to show instead.
    spellings: Vec<(String, String)>,
}

impl Secrets {
    pub(crate) fn new(values: BTreeMap<String, String>) -> Self {
        let mut spellings = Vec::new();
        for (name, whole) in &values {
            // A message may indent the lines of a key, or show only one.
            let parts = whole.lines().map(str::trim).chain([&**whole]);
            for value in parts.filter(|value| value.len() >= SHORTEST_HIDDEN) {
                let encoded = utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
                let own = [value.to_owned(), value.escape_debug().to_string(), value.to_lowercase(), encoded];
                spellings.extend(own.map(|spelling| (spelling, format!("${{{name}}}"))));
            }
        }
        spellings.sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.len()));
        Self { values, spellings }
    }

    /// A file for each, as Kubernetes mounts a Secret.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let failed = |error| Error::config(format!("cannot read the secrets in {}: {error}", folder.display()));
        let mut values = BTreeMap::new();
        for entry in std::fs::read_dir(folder).map_err(failed)? {
            let path = entry.map_err(failed)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(Error::config(format!(
                    "{} is not named as a variable is, such as DB_PASSWORD",
                    path.display()
                )));
            }
            let text = hybrid_source_records::text::read(&path).map_err(failed)?;
            values.insert(name, text.trim_end_matches(['\r', '\n']).to_owned());
        }
        Ok(Self::new(values))
    }

    pub(crate) fn hide(&self, text: &str) -> String {
        self.spellings.iter().fold(text.to_owned(), |text, (spelling, name)| text.replace(spelling, name))
    }

    pub(crate) fn hide_in(&self, json: &mut Value) {
        match json {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(members) => members.values_mut().for_each(|member| self.hide_in(member)),
            _ => {}
        }
    }

    /// A line of JSON stays one.
    pub(crate) fn hide_in_line(&self, line: &str) -> String {
        match serde_json::from_str::<Value>(line) {
            Ok(mut json) if json.is_object() => {
                let whole = json.clone();
                self.hide_in(&mut json);
                // Another spelling of it could round its numbers.
                if json == whole { line.into() } else { json.to_string() }
            }
            _ => self.hide(line),
        }
    }
}

/// A temporary folder that no other user can read.
pub(crate) fn private_folder() -> std::io::Result<tempfile::TempDir> {
    tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o700)).tempdir()
}

/// So many random bytes, in hexadecimal.
pub(crate) fn random_word(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(Error::failed)?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The word in this file, which is made if it has none, for its owner alone.
pub(crate) fn kept_word(path: &Path) -> Result<String> {
    let failed = |error| Error::config(format!("cannot keep {}: {error}", path.display()));
    let mut file =
        std::fs::File::options().read(true).append(true).create(true).mode(0o600).open(path).map_err(failed)?;
    let mut word = std::io::read_to_string(&file).map_err(failed)?.trim().to_owned();
    if word.is_empty() {
        word = random_word(24)?;
        writeln!(file, "{word}").and_then(|()| file.sync_all()).map_err(failed)?;
    }
    Ok(word)
}
