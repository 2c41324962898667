//! Tests of the testkit itself, and the simulation of the protocol.

mod broken;
mod checker;
mod conformance;
mod doubles;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "s3")]
mod s3;
mod simulation;
