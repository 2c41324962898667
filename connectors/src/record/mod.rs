//! The records that every connector emits, and the schema that a chain shares.

pub(crate) mod assemble;
pub(crate) mod batch;
mod builder;
pub(crate) mod cell;
pub(crate) mod conform;
pub(crate) mod digest;
pub(crate) mod fault;
pub(crate) mod fields;
pub(crate) mod fingerprint;
mod json_lines;
pub(crate) mod likeness;
pub(crate) mod notes;
mod options;
mod partition;
pub(crate) mod path;
pub(crate) mod sample;
pub(crate) mod schema;
pub(crate) mod time;
mod type_names;
mod typed;
pub(crate) mod types;
pub(crate) mod widen;

pub use batch::Records;
pub use builder::{Message, RecordsBuilder};
pub use options::{OnError, Registry, ValueFormat, ValueOptions};
pub use partition::TopicPartition;
pub(crate) use partition::count_partitions;
pub use schema::RecordSchema;
pub use typed::Record;
