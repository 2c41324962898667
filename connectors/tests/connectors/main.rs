//! The connectors as their users see them. Tests that need a real service or the public test files are ignored by default.

mod archives;
mod conformance;
mod cut;
mod handoff;
mod kafka;
mod orders;
mod support;
