//! Messages on standard error, kept clear of the progress bar.

use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressDrawTarget};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, clap::Args)]
pub struct Messages {
    /// How to write messages on standard error
    #[arg(long, global = true, value_enum, default_value = "text")]
    log_format: LogFormat,
    /// Show only warnings and errors
    #[arg(long, short, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Show debug messages too
    #[arg(long, short, global = true)]
    verbose: bool,
}

impl Messages {
    /// As with `--quiet`, unless `--verbose` is given.
    pub fn quieter(self) -> Self {
        Self { quiet: !self.verbose, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The bar is hidden unless it has a terminal that records do not go to.
pub fn install(Messages { log_format: format, quiet, verbose }: Messages) -> ProgressBar {
    let shows_bar = format == LogFormat::Text && !quiet && !std::io::stdout().is_terminal();
    let bar = ProgressBar::with_draw_target(
        None,
        if shows_bar { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() },
    );
    let level = match (quiet, verbose) {
        (true, _) => Level::WARN,
        (_, true) => Level::DEBUG,
        _ => Level::INFO,
    };
    // Other crates' messages may hold URLs and settings.
    let ours = tracing_subscriber::registry().with(Targets::new().with_target("hybrid", level));
    let above = bar.clone();
    let layer = tracing_subscriber::fmt::layer().with_writer(move || AboveBar(above.clone()));
    match format {
        LogFormat::Text => ours.with(layer.event_format(Plain { has_times: !std::io::stderr().is_terminal() })).init(),
        LogFormat::Json => ours.with(layer.json().flatten_event(true).with_target(false).with_span_list(false)).init(),
    }
    // Decoders' panics are caught and reported as errors.
    std::panic::set_hook(Box::new(|panic| match std::thread::current().name() {
        Some("main") => tracing::error!("{panic}"),
        _ => tracing::debug!("{panic}"),
    }));
    bar
}

struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, message: &[u8]) -> std::io::Result<usize> {
        self.0.suspend(|| std::io::stderr().write_all(message)).map(|()| message.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Plain {
    has_times: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        if self.has_times {
            write!(writer, "{} ", chrono::Utc::now().format("%Y-%m-%dT%H:%M:%S%.3fZ"))?;
        }
        match *event.metadata().level() {
            Level::ERROR => write!(writer, "error: ")?,
            Level::WARN => write!(writer, "warning: ")?,
            _ => {}
        }
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
