//! The progress bar: rate and time left while there are files to read, and then the lag.

use std::time::Duration;

use hybrid_source_job::run::{Progress, Status};
pub use indicatif::ProgressBar;
use indicatif::{HumanCount, ProgressStyle};

const REFRESH: Duration = Duration::from_millis(250);
const WITH_END: &str = "{bar:24} {percent:>3}%  {msg}  {eta} left";

/// It runs until it is dropped.
pub async fn show(status: Status, bar: ProgressBar) {
    // The source that is shown, and the most bytes that it has had left.
    let (mut shown, mut total) = (0, 0);
    while !bar.is_hidden() {
        let Progress { records, rate, source, backlog, .. } = status.progress();
        if source != shown {
            (shown, total) = (source, 0);
            bar.reset();
        }
        let template = if backlog.bytes.is_some() { WITH_END } else { "{spinner} {msg}" };
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        if let Some(left) = backlog.bytes {
            total = left.max(total);
            bar.set_length(total);
            bar.set_position(total - left);
        }
        let lag = backlog.records.map(|lag| format!(", lag {}", HumanCount(lag))).unwrap_or_default();
        bar.set_message(format!("{} records, {}/s{lag}", HumanCount(records), HumanCount(rate)));
        bar.tick();
        tokio::time::sleep(REFRESH).await;
    }
}
