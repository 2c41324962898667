//! The records that every connector emits, the schema that a chain shares, and the codecs of their values.
//!
//! Jobs use these through `hybrid-source-connectors`. The modules are for connectors that decode by themselves.

pub mod assemble;
pub mod avro;
mod batch;
pub mod blocking;
mod builder;
pub mod cell;
mod changed;
pub mod conform;
pub mod digest;
pub mod explain;
pub mod fault;
pub mod fields;
pub mod fingerprint;
pub mod json;
mod json_lines;
pub mod likeness;
pub mod limits;
mod messages;
pub mod notes;
mod options;
mod partition;
pub mod path;
mod protobuf;
pub mod registry;
pub mod rewrite;
pub mod sample;
mod schema;
pub mod text;
pub mod time;
mod topics;
mod type_names;
mod typed;
pub mod types;
pub mod widen;

pub use batch::{Records, arrow_bug};
pub use builder::{Message, RecordsBuilder};
pub use options::{OnError, ValueFormat, ValueOptions};
pub use partition::TopicPartition;
pub use protobuf::ProtobufMessage;
pub use registry::Registry;
pub use rewrite::Encoding;
pub use schema::{KAFKA_TIME, RecordSchema, headers_type};
pub use topics::{SourceTopics, count_partitions};
pub use typed::Record;

/// The column that marks a record with no value, where the value's fields are columns of their own.
pub const TOMBSTONE: &str = "_tombstone";
