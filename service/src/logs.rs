//! The last lines that instances have logged. Those of ended ones are kept in the service's home.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::Job;

pub(crate) const MOST_LINES: usize = 500;
const MOST_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Line {
    pub(crate) instance: String,
    /// As RFC 3339 spells it.
    #[serde(alias = "timestamp")]
    pub(crate) time: Option<String>,
    /// `INFO`, `WARN` or `ERROR`. A line that is not the command's own has none.
    pub(crate) level: Option<String>,
    pub(crate) message: String,
}

pub(crate) fn parse(instance: &str, text: &str) -> Vec<Line> {
    let line = |text: &str| {
        let line = serde_json::from_str(text).unwrap_or_else(|_| Line { message: text.into(), ..Line::default() });
        Line { instance: instance.into(), ..line }
    };
    text.lines().filter(|text| !text.is_empty()).map(line).collect()
}

/// Why the command gave up, if it said so.
pub(crate) fn last_error(lines: &[Line]) -> Option<String> {
    lines.iter().rfind(|line| line.level.as_deref() == Some("ERROR")).map(|line| line.message.clone())
}

/// The whole lines at the end of a file, if it is there.
pub(crate) fn tail(path: &Path) -> String {
    let read = || {
        let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        std::io::Result::Ok(if start > 0 { text.split_once('\n').unwrap_or_default().1 } else { &text }.to_owned())
    };
    read().unwrap_or_default()
}

/// A folder for each job, with a file for each instance.
pub(crate) struct Kept(pub(crate) PathBuf);

impl Kept {
    pub(crate) fn save(&self, job: &str, instance: &str, text: &str) {
        let folder = self.0.join(job);
        if let Err(error) = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join(instance), text))
        {
            tracing::warn!("cannot keep the log of {instance}: {error}");
        }
    }

    pub(crate) fn lines(&self, job: &str, instance: &str) -> Vec<Line> {
        parse(instance, &tail(&self.0.join(job).join(instance)))
    }

    /// Deletes the logs of instances that the job no longer lists, or all if it is gone.
    pub(crate) fn prune(&self, name: &str, job: Option<&Job>) {
        let listed = Vec::from_iter(job.iter().flat_map(|job| job.past_instances.iter().chain(&job.instance)));
        for entry in std::fs::read_dir(self.0.join(name)).into_iter().flatten().flatten() {
            if !listed.iter().any(|instance| entry.file_name() == *instance.id) {
                _ = std::fs::remove_file(entry.path());
            }
        }
        _ = std::fs::remove_dir(self.0.join(name));
    }
}
