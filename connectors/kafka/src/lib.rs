//! Kafka as a source and a sink for [`hybrid_source`].
//!
//! Jobs use these through `hybrid-source-connectors`.

mod admin;
mod batch;
mod builder;
mod client;
mod cluster;
mod copy;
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
mod ledger;
mod librdkafka;
#[cfg(feature = "tls")]
mod oauth;
mod overview;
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
pub use client::is_fixed_option;
pub use copy::{
    CommitPlan, CommitStatus, CopiedTopic, GroupPlan, GroupRequest, KafkaCopy, Origin, OriginCursor, Origins,
    SourcePositions,
};
pub use enumerator::KafkaEnumerator;
pub use overview::{LogOverview, TopicOverview};
pub use position::{KafkaStart, KafkaStop};
pub use sink::{KafkaSink, KafkaSinkBuilder, KafkaSinkState, Partitioning, Rehearsal};
pub use source::KafkaSource;
use source::Settings;
pub use split::KafkaSplit;
pub use state::KafkaState;
