//! Tests of the testkit itself.

mod checker;
#[cfg(feature = "kafka")]
mod kafka;
