//! Turns what went wrong into words for a message.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Gives a decoder's error as text. Decoders can panic on damaged data, and that is an error too.
pub fn guarded<T, E: std::fmt::Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("the data is damaged".into()),
    }
}

/// The same for work whose errors are already worded. `what` is the input that it decodes.
pub fn without_panics<T>(what: &str, work: impl FnOnce() -> hybrid_source::Result<T>) -> hybrid_source::Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    outcome.unwrap_or_else(|_| Err(hybrid_source::Error::data(format!("{what} is damaged"))))
}

/// The error, and its root cause if the text lacks that.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let root = std::iter::successors(error.source(), |cause| cause.source()).last().map(ToString::to_string);
    match (error.to_string(), root) {
        (text, Some(root)) if !text.contains(&root) => format!("{text}: {root}"),
        (text, _) => text,
    }
}

/// The known name that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
