//! What we need of each answer, in every version that we ask in.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeConfigsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::Request;

use super::Endpoint;
use super::reader::{Parsed, Reader};
use crate::batch::Aborted;

/// From this version on, a fetch names a topic by its id.
const FETCH_BY_ID: i16 = 13;

/// A request whose answer we can read.
pub(crate) trait Question: Request {
    type Answer;

    fn versions(&self) -> RangeInclusive<i16>;

    fn read(reader: &mut Reader) -> Parsed<Self::Answer>;
}

impl Question for ApiVersionsRequest {
    /// The versions that the broker takes of each kind of request.
    type Answer = Vec<(i16, RangeInclusive<i16>)>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=0
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let _error = reader.i16()?;
        reader.list(|reader| Ok((reader.i16()?, reader.i16()?..=reader.i16()?)))
    }
}

impl Question for SaslHandshakeRequest {
    /// If the broker refuses, the mechanisms that it offers.
    type Answer = Result<(), Vec<String>>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=1
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let (error, offered) = (reader.i16()?, reader.list(Reader::string)?);
        Ok(if error == 0 { Ok(()) } else { Err(offered) })
    }
}

impl Question for SaslAuthenticateRequest {
    /// The broker's reply and how long the login lasts, or its reason to refuse.
    type Answer = Result<(Bytes, Option<Duration>), String>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=1
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let (error, reason, reply) = (reader.i16()?, reader.string()?, reader.bytes()?);
        let millis = if reader.version >= 1 { reader.i64()? } else { 0 };
        let lifetime = (millis > 0).then(|| Duration::from_millis(millis.cast_unsigned()));
        Ok(if error == 0 { Ok((reply, lifetime)) } else { Err(reason) })
    }
}

pub(crate) struct Metadata {
    pub(crate) brokers: HashMap<i32, Endpoint>,
    /// It is empty if the cluster has none.
    pub(crate) cluster_id: String,
    pub(crate) topics: Vec<TopicMetadata>,
}

pub(crate) struct TopicMetadata {
    pub(crate) error: i16,
    pub(crate) name: String,
    pub(crate) id: u128,
    pub(crate) partitions: Vec<PartitionMetadata>,
}

pub(crate) struct PartitionMetadata {
    pub(crate) number: i32,
    pub(crate) leader: i32,
    pub(crate) epoch: i32,
}

impl Question for MetadataRequest {
    type Answer = Metadata;

    fn versions(&self) -> RangeInclusive<i16> {
        4..=12
    }

    fn read(reader: &mut Reader) -> Parsed<Metadata> {
        let _throttle = reader.i32()?;
        let brokers = reader.list(|reader| {
            let (node, host, port, _rack) = (reader.i32()?, reader.string()?, reader.i32()?, reader.string()?);
            let port = u16::try_from(port).map_err(|_| "a broker's port in it is out of range")?;
            Ok((node, Endpoint { host: host.into(), port }))
        })?;
        let (cluster_id, _controller) = (reader.string()?, reader.i32()?);
        Ok(Metadata { brokers: HashMap::from_iter(brokers), cluster_id, topics: reader.list(topic_metadata)? })
    }
}

fn topic_metadata(reader: &mut Reader) -> Parsed<TopicMetadata> {
    let (error, name) = (reader.i16()?, reader.string()?);
    let id = if reader.version >= 10 { reader.uuid()? } else { 0 };
    // Whether it is internal.
    reader.skip(1)?;
    let partitions = reader.list(|reader| {
        let (_error, number, leader) = (reader.i16()?, reader.i32()?, reader.i32()?);
        let epoch = if reader.version >= 7 { reader.i32()? } else { -1 };
        // The replicas, those in sync, and those offline.
        for _ in 0..if reader.version >= 5 { 3 } else { 2 } {
            reader.skip_list_of_i32()?;
        }
        Ok(PartitionMetadata { number, leader, epoch })
    })?;
    if reader.version >= 8 {
        let _operations = reader.i32()?;
    }
    Ok(TopicMetadata { error, name, id, partitions })
}

/// What an answer says of one partition.
pub(crate) struct Entry<T> {
    pub(crate) number: i32,
    pub(crate) error: i16,
    pub(crate) content: T,
}

/// The entries of each topic, by its name.
pub(crate) type ByTopic<T> = Vec<(String, Vec<Entry<T>>)>;

pub(super) fn by_topic<T>(reader: &mut Reader, entry: fn(&mut Reader) -> Parsed<Entry<T>>) -> Parsed<ByTopic<T>> {
    let _throttle = reader.i32()?;
    reader.list(|reader| Ok((reader.string()?, reader.list(entry)?)))
}

impl Question for ListOffsetsRequest {
    type Answer = ByTopic<i64>;

    fn versions(&self) -> RangeInclusive<i16> {
        2..=5
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        by_topic(reader, |reader| {
            let (number, error, _time, offset) = (reader.i32()?, reader.i16()?, reader.i64()?, reader.i64()?);
            if reader.version >= 4 {
                let _epoch = reader.i32()?;
            }
            Ok(Entry { number, error, content: offset })
        })
    }
}

impl Question for OffsetForLeaderEpochRequest {
    /// Where the epoch ends, or -1.
    type Answer = ByTopic<i64>;

    fn versions(&self) -> RangeInclusive<i16> {
        2..=3
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        by_topic(reader, |reader| {
            let (error, number, _epoch, end) = (reader.i16()?, reader.i32()?, reader.i32()?, reader.i64()?);
            Ok(Entry { number, error, content: end })
        })
    }
}

impl Question for DescribeConfigsRequest {
    /// For each resource, the code of an error and the settings.
    type Answer = Vec<(i16, HashMap<String, String>)>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=2
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let _throttle = reader.i32()?;
        reader.list(|reader| {
            let (error, _reason, _kind, _name) = (reader.i16()?, reader.string()?, reader.skip(1)?, reader.string()?);
            let settings = reader.list(|reader| {
                let (name, value, _flags) = (reader.string()?, reader.string()?, reader.skip(3)?);
                let _synonyms = reader.list(|reader| Ok((reader.string()?, reader.string()?, reader.skip(1)?)))?;
                Ok((name, value))
            })?;
            Ok((error, HashMap::from_iter(settings)))
        })
    }
}

/// A broker's quota holds a client back for less than this.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

pub(crate) struct FetchAnswer {
    /// The broker will not listen for so long.
    pub(crate) throttle: Duration,
    pub(crate) error: i16,
    pub(crate) topics: Vec<(TopicKey, Vec<Entry<Stored>>)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TopicKey {
    Name(String),
    Id(u128),
}

/// A stretch of a log.
pub(crate) struct Stored {
    pub(crate) high_watermark: i64,
    /// Where the first open transaction begins, or else the high watermark. It is -1 if the broker does not say.
    pub(crate) stable_end: i64,
    pub(crate) aborted: Vec<Aborted>,
    pub(crate) batches: Bytes,
}

impl Question for FetchRequest {
    type Answer = FetchAnswer;

    fn versions(&self) -> RangeInclusive<i16> {
        let lacks_an_id = self.topics.iter().any(|topic| topic.topic_id.is_nil());
        4..=if lacks_an_id { FETCH_BY_ID - 1 } else { FETCH_BY_ID }
    }

    fn read(reader: &mut Reader) -> Parsed<FetchAnswer> {
        let throttle = Duration::from_millis(reader.i32()?.max(0) as u64).min(LONGEST_THROTTLE);
        let (error, _session) = if reader.version >= 7 { (reader.i16()?, reader.i32()?) } else { (0, 0) };
        let topics = reader.list(|reader| {
            let key = match reader.version {
                ..FETCH_BY_ID => TopicKey::Name(reader.string()?),
                _ => TopicKey::Id(reader.uuid()?),
            };
            Ok((key, reader.list(fetched_partition)?))
        })?;
        Ok(FetchAnswer { throttle, error, topics })
    }
}

fn fetched_partition(reader: &mut Reader) -> Parsed<Entry<Stored>> {
    let (number, error, high_watermark, stable_end) = (reader.i32()?, reader.i16()?, reader.i64()?, reader.i64()?);
    if reader.version >= 5 {
        let _log_start = reader.i64()?;
    }
    let aborted = reader.list(|reader| Ok(Aborted { producer: reader.i64()?, first_offset: reader.i64()? }))?;
    if reader.version >= 11 {
        let _preferred_replica = reader.i32()?;
    }
    Ok(Entry { number, error, content: Stored { high_watermark, stable_end, aborted, batches: reader.bytes()? } })
}
