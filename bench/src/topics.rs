//! The topic of orders, on a broker that also listens with TLS.

use std::collections::BTreeMap;

use anyhow::Result;
use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Certificate, Topic};

use crate::data::produce;
use crate::orders::{Sums, TOPIC};
use crate::task::Task;

const SECURE: &str = "SECURE";

pub(crate) struct Orders {
    topic: Topic,
    partitions: i64,
    certificate: Certificate,
    /// Those of its first so many records.
    sums: BTreeMap<i64, Sums>,
}

impl Orders {
    pub(crate) fn new(partitions: i64) -> Self {
        let certificate = Certificate::new();
        let broker = Broker::real_private(BrokerOptions::new().listener(SECURE, "SSL").certificate(&certificate));
        let topic = broker.topic_named(TOPIC, partitions as i32);
        Self { topic, partitions, certificate, sums: BTreeMap::from([(0, Sums::default())]) }
    }

    /// Makes it hold so many records, and gives their sums. It must not have grown past that in one step.
    pub(crate) fn fill(&mut self, records: i64) -> Result<Sums> {
        if let Some((&start, &before)) = self.sums.last_key_value().filter(|(start, _)| **start < records) {
            let added = produce(self.topic.broker().address(), TOPIC, self.partitions, start..records)?;
            self.sums.insert(records, [before, added].into_iter().sum());
        }
        Ok(self.sums[&records])
    }

    /// Makes `task` read this topic, after any history that it has.
    pub(crate) fn read_by(&self, task: Task, records: i64) -> Task {
        let brokers = self.topic.broker().address().into();
        Task { brokers, topic: TOPIC.into(), partitions: self.partitions, archived: task.records, records, ..task }
    }

    pub(crate) fn over_tls(&self, task: &mut Task) {
        task.brokers = self.topic.broker().listener_address(SECURE).into();
        task.kafka_options.insert("security.protocol".into(), "ssl".into());
        task.kafka_options.insert("ssl.ca.location".into(), self.certificate.path().display().to_string());
    }
}
