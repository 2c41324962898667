//! What the sink needs of transactions, and librdkafka does not offer.

use std::collections::BTreeMap;

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeProducersRequest, EndTxnRequest, FindCoordinatorRequest,
    GroupId, InitProducerIdRequest, TransactionalId,
};

use super::Direct;
use super::brokers::until;
use super::requests::{replies, topic_name};
use crate::client::REQUEST_TIMEOUT;
use crate::wire::Endpoint;
use crate::wire::answers::Question;
use crate::wire::transactions::Reply;

const TRANSACTION_KEY: i8 = 1;
const TRANSACTION_TIMEOUT_MILLIS: i32 = 60_000;
const ACTION: &str = "end a transaction that Kafka left open";

impl Direct {
    /// The first offsets of each partition's open transactions.
    pub(crate) fn open_transactions(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Vec<i64>>> {
        self.brokers.ask_leaders("list open transactions", partitions, REQUEST_TIMEOUT, |endpoint, led| {
            let topics = numbers_by_topic(led.iter().map(|(partition, _)| partition)).into_iter();
            let topics = topics.map(|(name, numbers)| {
                TopicRequest::default().with_name(topic_name(name)).with_partition_indexes(numbers)
            });
            let request = DescribeProducersRequest::default().with_topics(topics.collect());
            Ok(replies(self.brokers.ask(endpoint, &request, REQUEST_TIMEOUT)?))
        })
    }

    /// Ends an empty transaction in these partitions and in the group named `id`. Its markers end whatever the same
    /// id has left open there, and nobody else's. It fences that id's producer.
    pub(crate) fn end_again(&self, id: &str, partitions: &[TopicPartition], commits: bool) -> Result<()> {
        let find = FindCoordinatorRequest::default().with_key(id.to_owned().into()).with_key_type(TRANSACTION_KEY);
        let coordinator = until(REQUEST_TIMEOUT, || {
            let found = self.brokers.ask_any(|wire| wire.ask(&find, REQUEST_TIMEOUT))?;
            found.map_err(|code| self.brokers.refusal(ACTION, code))
        })?;
        let (group, id) = (GroupId(id.to_owned().into()), TransactionalId(id.to_owned().into()));

        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MILLIS);
        let (producer, epoch) = self.tell(&coordinator, &init)?;

        if !partitions.is_empty() {
            let topics = numbers_by_topic(partitions).into_iter().map(|(name, numbers)| {
                AddPartitionsToTxnTopic::default().with_name(topic_name(name)).with_partitions(numbers)
            });
            let add_partitions = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(id.clone())
                .with_v3_and_below_producer_id(producer.into())
                .with_v3_and_below_producer_epoch(epoch)
                .with_v3_and_below_topics(topics.collect());
            self.tell(&coordinator, &add_partitions)?;
        }
        let add_group = AddOffsetsToTxnRequest::default()
            .with_transactional_id(id.clone())
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_group_id(group);
        self.tell(&coordinator, &add_group)?;

        let end = EndTxnRequest::default()
            .with_transactional_id(id)
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_committed(commits);
        self.tell(&coordinator, &end)
    }

    fn tell<T>(&self, coordinator: &Endpoint, request: &impl Question<Answer = Reply<T>>) -> Result<T> {
        until(REQUEST_TIMEOUT, || {
            self.brokers.ask(coordinator, request, REQUEST_TIMEOUT)?.map_err(|code| self.brokers.refusal(ACTION, code))
        })
    }
}

fn numbers_by_topic<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> BTreeMap<&'a str, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        topics.entry(partition.topic()).or_default().push(partition.partition());
    }
    topics
}
