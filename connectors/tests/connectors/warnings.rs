//! What the library logs, from any thread.

use std::io::{Result, Write};
use std::sync::{Mutex, Once};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Tests share the log, so each gives a text that only its own lines hold.
pub(crate) struct Warnings(String);

impl Warnings {
    pub(crate) fn about(subject: impl Into<String>) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Log).init());
        Self(subject.into())
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let log = LOG.lock().unwrap();
        String::from_utf8_lossy(&log).lines().filter(|line| line.contains(&self.0)).map(str::to_owned).collect()
    }

    /// There is one line for each part, in order.
    #[track_caller]
    pub(crate) fn assert_are(&self, parts: &[&str]) {
        let lines = self.lines();
        let agree = lines.len() == parts.len() && lines.iter().zip(parts).all(|(line, part)| line.contains(part));
        assert!(agree, "{lines:#?}\nshould say {parts:#?}");
    }
}
