//! Messages for Python's `logging`. They wait for a Python thread, since ours may outlive the interpreter.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

const DEBUG: u8 = 10;

static WAITING: Mutex<Vec<Message>> = Mutex::new(Vec::new());
static WANTS_DEBUG: AtomicBool = AtomicBool::new(false);

fn waiting() -> MutexGuard<'static, Vec<Message>> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Message {
    level: u8,
    text: String,
    job: Option<String>,
}

struct JobName(String);

struct Collector;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Collector {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            if let Some(span) = context.span(id).filter(|_| field.name() == "job") {
                span.extensions_mut().insert(JobName(format!("{value:?}")));
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ if WANTS_DEBUG.load(Ordering::Relaxed) => DEBUG,
            _ => return,
        };
        let job = context.event_span(event).and_then(|span| Some(span.extensions().get::<JobName>()?.0.clone()));
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                waiting().push(Message { level, text: format!("{value:?}"), job: job.clone() });
            }
        });
    }
}

/// Not at the import, since the command has messages of its own. A second call does nothing.
pub(crate) fn install() {
    if tracing::dispatcher::has_been_set() {
        return;
    }
    // Other crates' messages may hold URLs and settings.
    let ours = tracing_subscriber::filter::Targets::new()
        .with_target("hybrid", Level::DEBUG)
        .with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(Collector)).is_ok() {
        // Decoders' panics are caught and reported as errors.
        std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    }
}

fn logger(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("logging")?.call_method1("getLogger", ("hybrid_source",))
}

pub(crate) fn follow_level(py: Python<'_>) -> PyResult<()> {
    WANTS_DEBUG.store(logger(py)?.call_method1("isEnabledFor", (DEBUG,))?.extract()?, Ordering::Relaxed);
    Ok(())
}

pub(crate) fn forward(py: Python<'_>) -> PyResult<()> {
    let messages = std::mem::take(&mut *waiting());
    for Message { level, text, job } in messages {
        let options = [("extra", [("job", job)].into_py_dict(py)?)].into_py_dict(py)?;
        logger(py)?.call_method("log", (level, text), Some(&options))?;
    }
    Ok(())
}
