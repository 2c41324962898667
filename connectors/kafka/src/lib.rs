//! Kafka as a source and a sink for [`hybrid_source`].
//!
//! Jobs use these through `hybrid-source-connectors`.

mod builder;
mod client;
mod cluster;
mod cursor;
mod deadline;
mod decode;
mod enumerator;
mod group;
mod holes;
mod plan;
mod position;
mod probe;
mod raw;
mod reader;
mod refusals;
mod sampling;
mod scan;
mod sink;
mod slices;
mod source;
mod split;
mod state;
mod wire;

pub use builder::KafkaSourceBuilder;
pub use enumerator::KafkaEnumerator;
pub use position::{KafkaStart, KafkaStop};
pub use sink::{KafkaSink, KafkaSinkBuilder, KafkaSinkState, Partitioning};
pub use source::KafkaSource;
use source::Settings;
pub use split::KafkaSplit;
pub use state::KafkaState;
