//! Tests of the testkit itself, and the simulation of the protocol.

mod checker;
mod conformance;
#[cfg(feature = "kafka")]
mod kafka;
mod simulation;
