//! What the commands share. It is no public API, and may change in any release.
#![doc(hidden)]

pub mod exit;
pub mod listen;
pub mod messages;
pub mod progress;
pub mod shop;
pub mod signals;
pub mod supervision;
