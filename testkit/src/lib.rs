//! Finds a connector's bugs before its users do.

mod checker;
#[cfg(feature = "kafka")]
pub mod kafka;

pub use checker::{Checker, Report, SplitReport};
