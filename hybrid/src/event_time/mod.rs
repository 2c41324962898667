//! Watermarks. The strategy comes from the job, and connectors at most say what lies ahead.

mod outlook;
mod progress;
mod strategy;
mod tracker;

pub use outlook::{Outlook, Unread};
pub use strategy::{Timed, TimedBatch, Watermarks};
pub(crate) use tracker::{Marks, Tracker};
