//! The connectors as their users see them. Tests that need a real service or the public test files are ignored by default.

mod archives;
mod avro;
mod bad_input;
mod conformance;
mod csv;
mod cut;
mod discovery;
mod encodings;
mod event_time;
mod fetchers;
mod file_sink;
mod files;
mod formats;
mod handoff;
mod http;
mod kafka;
mod kafka_sink;
mod model;
mod orders;
#[cfg(all(feature = "s3", feature = "gcs", feature = "azure"))]
mod outside;
mod planner;
mod public_files;
mod records;
mod sink_conformance;
mod stores;
mod support;
mod transforms;
mod warnings;
