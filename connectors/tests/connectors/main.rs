//! The connectors as their users see them. Tests that need a real service or the public test files are ignored by default.

mod archives;
mod conformance;
mod cut;
mod file_sink;
mod handoff;
mod kafka;
mod kafka_sink;
mod orders;
mod support;
