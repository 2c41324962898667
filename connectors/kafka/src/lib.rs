//! Kafka as a source and a sink for [`hybrid_source`].
//!
//! Jobs use these through `hybrid-source-connectors`.

mod batch;
mod builder;
mod client;
mod cluster;
mod cursor;
mod deadline;
mod decode;
mod direct;
mod enumerator;
mod extents;
mod fetch;
#[doc(hidden)]
pub mod fuzz;
mod group;
mod holes;
mod librdkafka;
mod plan;
mod position;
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
