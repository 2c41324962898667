//! The progress bar: rate and time left while there are files to read, and then the lag.

use std::time::{Duration, Instant};

use hybrid_source::Backlog;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

pub(crate) const REFRESH: Duration = Duration::from_millis(250);
const WITH_END: &str = "{bar:24} {percent:>3}%  {msg}  {eta} left";

pub(crate) struct Progress {
    bar: ProgressBar,
    pub(crate) records: u64,
    /// The most bytes that the current source has had left.
    total: Option<u64>,
    /// The count a moment ago, and the rate up to then.
    sample: (Instant, u64, u64),
}

impl Progress {
    pub(crate) fn new(bar: &ProgressBar) -> Self {
        Self { bar: bar.clone(), records: 0, total: None, sample: (Instant::now(), 0, 0) }
    }

    /// Records in the last second.
    pub(crate) fn rate(&self) -> u64 {
        self.sample.2
    }

    pub(crate) fn switched(&mut self) {
        self.total = None;
        self.bar.reset();
    }

    pub(crate) fn show(&mut self, backlog: Backlog) {
        let (since, before, _) = self.sample;
        if since.elapsed() >= Duration::from_secs(1) {
            self.sample =
                (Instant::now(), self.records, ((self.records - before) as f64 / since.elapsed().as_secs_f64()) as u64);
        }
        let counts = format!("{} records, {}/s", HumanCount(self.records), HumanCount(self.sample.2));
        let template = if backlog.bytes.is_some() { WITH_END } else { "{spinner} {msg}" };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        if let Some(left) = backlog.bytes {
            let total = *self.total.insert(self.total.unwrap_or(0).max(left));
            self.bar.set_length(total);
            self.bar.set_position(total - left);
        }
        self.bar
            .set_message(backlog.records.map_or(counts.clone(), |lag| format!("{counts}, lag {}", HumanCount(lag))));
        self.bar.tick();
    }
}
