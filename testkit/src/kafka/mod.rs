//! Kafka brokers for tests, on loopback.
//!
//! Every call blocks, needs no runtime, may be made from inside an async test, and panics if it fails.
//!
//! | | [`Broker::embedded`] | [`Broker::real`], [`Broker::real_private`], [`Broker::real_cluster`] |
//! |---|---|---|
//! | Is | librdkafka's mock, in this process | Apache Kafka 4.4, in a JVM |
//! | Needs | Nothing | `sh`, Java 17, and Maven the first time |
//! | Keeps | 5 MiB a partition | Everything |
//! | Injected errors | Yes | No |
//! | Aborted records hidden; look-up by time; topic settings; deleting; adding partitions; replicas; a disk to restore or damage | No | Yes |
//!
//! ```
//! use hybrid_source_testkit::kafka::{Broker, Record};
//!
//! let topic = Broker::embedded().topic("orders", 2);
//! let offsets = topic.produce([Record::new(1, "first").key("a"), Record::new(1, "second")]);
//! assert_eq!(offsets, [0, 1]);
//! assert_eq!(topic.bounds(1), 0..2);
//! ```

mod broker;
mod certificate;
mod disk;
mod embedded;
mod jars;
mod producer;
mod real;
mod record;
mod topic;

use std::fmt::Display;
use std::time::{Duration, Instant};

pub use broker::Broker;
pub use certificate::Certificate;
pub use disk::{Backup, Damage};
pub use jars::classpath;
pub use producer::Transaction;
pub use rdkafka::types::{RDKafkaApiKey as ApiKey, RDKafkaRespErr as ErrorCode};
pub use real::BrokerOptions;
pub use record::{Record, StoredRecord};
pub use topic::Topic;

use crate::must;

/// How long any one operation may take. It is generous, as test machines are busy.
const PATIENCE: Duration = Duration::from_secs(60);

/// Repeats an attempt until it works, as a change takes a moment to reach all parts of a broker.
#[track_caller]
fn eventually<T, E: Display>(what: impl Display, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            result => return must(what, result),
        }
    }
}
