//! Passes on what the command prints, with the secrets hidden.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use hybrid_source_shell::listen::SERVING_AT;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout};

use super::{ADDRESS, LOG, Mode};
use crate::logs;
use crate::secrets::Secrets;

const PREVIEW_ROWS: usize = 20;
const MOST_PRINTED_BYTES: u64 = 8 << 20;
const MOST_LOG_BYTES: u64 = 4 << 20;

pub(super) enum Printed {
    All,
    /// The command need not go on.
    Enough,
}

pub(super) async fn print(printed: Option<ChildStdout>, mode: Mode, secrets: &Secrets) -> Printed {
    let Some(printed) = printed else { return Printed::All };
    let (mut lines, mut line) = (BufReader::new(printed).take(MOST_PRINTED_BYTES), Vec::new());
    for _ in 0..if mode == Mode::Preview { PREVIEW_ROWS } else { usize::MAX } {
        line.clear();
        _ = lines.read_until(b'\n', &mut line).await;
        let Some(whole) = line.strip_suffix(b"\n") else {
            return if lines.limit() == 0 { Printed::Enough } else { Printed::All };
        };
        _ = writeln!(std::io::stdout(), "{}", secrets.hide_in_line(&String::from_utf8_lossy(whole)));
    }
    Printed::Enough
}

/// A file in a local instance's folder, or else standard error.
pub(super) struct Log(Option<(PathBuf, File)>);

impl Log {
    pub(super) fn open(folder: Option<&Path>) -> std::io::Result<Self> {
        let open =
            |folder: &Path| Ok((folder.to_owned(), File::options().append(true).create(true).open(folder.join(LOG))?));
        folder.map(open).transpose().map(Self)
    }

    /// Leaves a fact for the local cluster, whole or not at all.
    pub(super) fn note(&self, name: &str, value: &str) -> std::io::Result<()> {
        let Some((folder, _)) = &self.0 else { return Ok(()) };
        std::fs::write(folder.join("note"), value)?;
        std::fs::rename(folder.join("note"), folder.join(name))
    }

    /// A full disk loses lines, and does not stop the job.
    pub(super) async fn copy(&mut self, messages: Option<ChildStderr>, secrets: &Secrets) {
        let Some(messages) = messages else { return };
        let (mut lines, mut has_address) = (BufReader::new(messages).split(b'\n'), false);
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            if !has_address && let Some(address) = address_in(&line) {
                has_address = self.note(ADDRESS, &address).is_ok();
            }
            _ = self.write(&format!("{}\n", secrets.hide_in_line(&line)));
        }
    }

    fn write(&mut self, line: &str) -> std::io::Result<()> {
        let Some((folder, file)) = &mut self.0 else { return std::io::stderr().write_all(line.as_bytes()) };
        if file.metadata()?.len() > MOST_LOG_BYTES {
            let last = logs::tail(&folder.join(LOG));
            file.set_len(0)?;
            file.write_all(last.as_bytes())?;
        }
        file.write_all(line.as_bytes())
    }
}

fn address_in(line: &str) -> Option<String> {
    let message = logs::parse("", line).pop()?.message;
    Some(message.strip_prefix(SERVING_AT)?.split_once('/')?.0.into())
}
