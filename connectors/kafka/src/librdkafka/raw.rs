//! The calls that rdkafka does not wrap: batch consume, which is twice as fast as polling, epochs, topic ids and groups.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;
use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode;

use crate::client::{Client, REQUEST_TIMEOUT, list_of};
use crate::fetch::{Header, RawHeaders, Record};

/// A consumer's queue. It keeps the consumer alive, since librdkafka needs it to outlive all that it hands out.
pub(crate) struct Queue {
    queue: *mut sys::rd_kafka_queue_t,
    /// The client's own events, which batch consume would swallow.
    events: *mut sys::rd_kafka_queue_t,
    pub(crate) client: Client,
}

// SAFETY: librdkafka's queues are thread-safe.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    pub(crate) fn of(client: Client) -> Result<Arc<Self>> {
        let native = client.client().native_ptr();
        // SAFETY: the client is alive, and the new references are released in `drop`.
        unsafe {
            let queue = sys::rd_kafka_queue_get_consumer(native);
            if queue.is_null() {
                return Err(Error::config("the Kafka option `group.id` must not be empty"));
            }
            let events = sys::rd_kafka_queue_get_main(native);
            sys::rd_kafka_queue_forward(events, ptr::null_mut());
            Ok(Arc::new(Self { queue, events, client }))
        }
    }

    /// Whether a broker could not be reached since the last call.
    pub(crate) fn has_lost_a_broker(&self) -> bool {
        let mut has_lost = false;
        loop {
            // SAFETY: the queue is alive, and the event is ours.
            unsafe {
                let event = sys::rd_kafka_queue_poll(self.events, 0);
                if event.is_null() {
                    return has_lost;
                }
                has_lost |= sys::rd_kafka_event_type(event) == sys::RD_KAFKA_EVENT_ERROR;
                sys::rd_kafka_event_destroy(event);
            }
        }
    }

    /// Goes on from `offset` if the leader has all of `epoch` before that, and else reports the offset as out of range.
    pub(crate) fn seek_in_epoch(&self, partition: &TopicPartition, offset: i64, epoch: i32) -> KafkaResult<()> {
        let list = list_of([(partition, offset)])?;
        // SAFETY: the list is alive, and has one element.
        unsafe { sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems, epoch) };
        self.client.seek_partitions(list, REQUEST_TIMEOUT)?.elements().iter().try_for_each(|sought| sought.error())
    }

    /// Waits up to `wait` for one message, then takes what else is ready.
    pub(crate) fn consume(&self, wait: Duration, most: usize) -> Vec<RawMessage<'_>> {
        let mut messages: Vec<RawMessage<'_>> = Vec::with_capacity(most.max(1));
        for (timeout, room) in [(wait.as_millis() as i32, 1), (0, most.saturating_sub(1))] {
            // SAFETY: `RawMessage` is a transparent pointer, the vector has room for `room` more, and
            // librdkafka fills in as many as it says.
            unsafe {
                let free = messages.as_mut_ptr().add(messages.len()).cast();
                let count = sys::rd_kafka_consume_batch_queue(self.queue, timeout, free, room);
                if count <= 0 {
                    break;
                }
                messages.set_len(messages.len() + count as usize);
            }
        }
        messages
    }

    /// Ends a wait in `consume`.
    pub(crate) fn interrupt(&self) {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_yield(self.queue) }
    }

    /// The log's end as of the last fetch, with no request.
    pub(crate) fn known_end(&self, partition: &TopicPartition) -> Option<i64> {
        let (topic, mut low, mut high) = (CString::new(partition.topic()).ok()?, -1, -1);
        // SAFETY: every pointer is valid for the call.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.client.client().native_ptr(),
                topic.as_ptr(),
                partition.partition(),
                &mut low,
                &mut high,
            )
        };
        (high >= 0).then_some(high)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: these are our own references, and the client is dropped after them.
        unsafe {
            // Closing drains only the consumer's queue, and never ends while an event holds on to a partition.
            sys::rd_kafka_queue_forward(self.events, self.queue);
            sys::rd_kafka_queue_destroy(self.events);
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// A record, an end of partition, or an error.
#[repr(transparent)]
pub(crate) struct RawMessage<'queue>(*mut sys::rd_kafka_message_t, std::marker::PhantomData<&'queue Queue>);

impl RawMessage<'_> {
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message lives until `drop`.
        unsafe { &*self.0 }
    }

    pub(crate) fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.fields().err != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| self.fields().err.into())
    }

    pub(crate) fn error_text(&self) -> String {
        // SAFETY: the text belongs to the message.
        unsafe { text(sys::rd_kafka_message_errstr(self.0)) }.into()
    }

    /// Whether both are records of one partition.
    pub(crate) fn continues(&self, other: &Self) -> bool {
        let (a, b) = (self.fields(), other.fields());
        a.rkt == b.rkt && a.partition == b.partition && a.err == b.err && self.error().is_none()
    }

    pub(crate) fn topic(&self) -> &str {
        match self.fields().rkt {
            topic if topic.is_null() => "",
            // SAFETY: the message holds a reference to its topic.
            topic => unsafe { text(sys::rd_kafka_topic_name(topic)) },
        }
    }

    pub(crate) fn partition(&self) -> i32 {
        self.fields().partition
    }

    pub(crate) fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub(crate) fn record(&self) -> Record<'_> {
        let fields = self.fields();
        // SAFETY: the message is alive and owns the bytes, and the timestamp's type is optional.
        unsafe {
            Record {
                offset: fields.offset,
                timestamp: Some(sys::rd_kafka_message_timestamp(self.0, ptr::null_mut()))
                    .filter(|&millis| millis != -1),
                epoch: Some(sys::rd_kafka_message_leader_epoch(self.0)).filter(|epoch| *epoch >= 0),
                key: bytes(fields.key, fields.key_len),
                value: bytes(fields.payload, fields.len),
                headers: RawHeaders::Librdkafka(self),
            }
        }
    }

    /// The error says why they cannot be read.
    pub(crate) fn headers<'a>(&'a self, into: &mut Vec<Header<'a>>) -> Result<(), &'static str> {
        let mut headers = ptr::null_mut();
        // SAFETY: the headers, their names and their values belong to the message.
        unsafe {
            match sys::rd_kafka_message_headers(self.0, &mut headers) {
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT => return Ok(()),
                _ => return Err("it has damaged headers, or more than 100,000"),
            }
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            for index in 0..sys::rd_kafka_header_cnt(headers) {
                sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
                let name =
                    str::from_utf8(header_name(name)).map_err(|_| "the name of one of its headers is not UTF-8")?;
                into.push((name, bytes(value, length)));
            }
        }
        Ok(())
    }
}

/// A name may hold a zero byte, and no call gives its length.
unsafe fn header_name<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: in the librdkafka that is built with us, `rd_kafka_header_t` ends with the name's length,
    // a pointer and the name. A test reads such a name.
    unsafe { slice::from_raw_parts(name.cast(), name.cast::<usize>().sub(2).read()) }
}

impl Drop for RawMessage<'_> {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and its consumer is alive.
        unsafe { sys::rd_kafka_message_destroy(self.0) }
    }
}

unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for the memory.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

unsafe fn text<'a>(start: *const c_char) -> &'a str {
    // SAFETY: the caller vouches for the memory.
    if start.is_null() { "" } else { unsafe { CStr::from_ptr(start) }.to_str().unwrap_or("\u{fffd}") }
}

/// The id that the cluster gave the topic when it was made. Brokers before 2.8 answer 0.
pub(crate) fn topic_id(client: &Client, broker: i32, topic: &str, timeout: Duration) -> Result<u128, RDKafkaErrorCode> {
    let name = CString::new(topic).map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let (native, millis) = (client.client().native_ptr(), timeout.as_millis() as i32);
    // SAFETY: every object is made here and destroyed below, and the description is read before its event goes.
    unsafe {
        let queue = sys::rd_kafka_queue_new(native);
        let options =
            sys::rd_kafka_AdminOptions_new(native, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let mut reason = [0; 128];
        sys::rd_kafka_AdminOptions_set_request_timeout(options, millis, reason.as_mut_ptr(), reason.len());
        sys::rd_kafka_AdminOptions_set_broker(options, broker, reason.as_mut_ptr(), reason.len());
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        sys::rd_kafka_DescribeTopics(native, topics, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, millis + 1000);
        let id = if event.is_null() { Err(RDKafkaErrorCode::OperationTimedOut) } else { described_id(event) };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_queue_destroy(queue);
        id
    }
}

unsafe fn described_id(event: *mut sys::rd_kafka_event_t) -> Result<u128, RDKafkaErrorCode> {
    // SAFETY: the caller vouches for the event, which owns all that is read here.
    unsafe {
        match RDKafkaErrorCode::from(sys::rd_kafka_event_error(event)) {
            RDKafkaErrorCode::NoError => {}
            code => return Err(code),
        }
        let mut count = 0;
        let topics =
            sys::rd_kafka_DescribeTopics_result_topics(sys::rd_kafka_event_DescribeTopics_result(event), &mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        let error = sys::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() {
            return Err(sys::rd_kafka_error_code(error).into());
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(*topics);
        let halves = [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
        Ok(u128::from(halves[0].cast_unsigned()) << 64 | u128::from(halves[1].cast_unsigned()))
    }
}

type Groups = BTreeMap<String, Option<bool>>;

/// Each group, and whether it has members, which brokers before 2.6 do not say here. rdkafka's own call shows none
/// for a group of the newer protocol.
pub(crate) fn groups(client: &Client, timeout: Duration) -> Result<Groups, RDKafkaErrorCode> {
    let (native, millis) = (client.client().native_ptr(), timeout.as_millis() as i32);
    // SAFETY: every object is made here and destroyed below, and the list is read before its event goes.
    unsafe {
        let queue = sys::rd_kafka_queue_new(native);
        let options =
            sys::rd_kafka_AdminOptions_new(native, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS);
        let mut reason = [0; 128];
        sys::rd_kafka_AdminOptions_set_request_timeout(options, millis, reason.as_mut_ptr(), reason.len());
        sys::rd_kafka_ListConsumerGroups(native, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, millis + 1000);
        let groups = if event.is_null() { Err(RDKafkaErrorCode::OperationTimedOut) } else { listed_groups(event) };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_queue_destroy(queue);
        groups
    }
}

unsafe fn listed_groups(event: *mut sys::rd_kafka_event_t) -> Result<Groups, RDKafkaErrorCode> {
    use sys::rd_kafka_consumer_group_state_t::{
        RD_KAFKA_CONSUMER_GROUP_STATE_DEAD, RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY, RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN,
    };
    // SAFETY: the caller vouches for the event, which owns all that is read here.
    unsafe {
        match RDKafkaErrorCode::from(sys::rd_kafka_event_error(event)) {
            RDKafkaErrorCode::NoError => {}
            code => return Err(code),
        }
        let (result, mut count) = (sys::rd_kafka_event_ListConsumerGroups_result(event), 0);
        // Each broker lists its own groups, so one that fails leaves some out.
        let errors = sys::rd_kafka_ListConsumerGroups_result_errors(result, &mut count);
        if count > 0 {
            return Err(sys::rd_kafka_error_code(*errors).into());
        }
        let listings = sys::rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
        let group = |place| {
            let listing = *listings.add(place);
            let state = sys::rd_kafka_ConsumerGroupListing_state(listing);
            let is_empty = matches!(state, RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY | RD_KAFKA_CONSUMER_GROUP_STATE_DEAD);
            (
                text(sys::rd_kafka_ConsumerGroupListing_group_id(listing)).to_owned(),
                (state != RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN).then_some(!is_empty),
            )
        };
        Ok((0..count).map(group).collect())
    }
}

/// A commit's metadata, which may be any bytes. rdkafka's own call panics on those that are not UTF-8.
pub(crate) fn metadata_at(list: &rdkafka::TopicPartitionList, place: usize) -> String {
    assert!(place < list.count());
    // SAFETY: the list is alive, and has that element.
    let own = unsafe { &*(*list.ptr()).elems.add(place) };
    // SAFETY: the element owns so many bytes.
    String::from_utf8_lossy(unsafe { bytes(own.metadata, own.metadata_size) }.unwrap_or_default()).into()
}
