//! The answers about transactions. Their versions are those in which a client names a transaction's partitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeProducersRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest,
};

use super::Endpoint;
use super::answers::{ByTopic, Entry, Question, by_topic};
use super::reader::{Parsed, Reader};

/// What a coordinator says, or the code of its error.
pub(crate) type Reply<T> = Result<T, i16>;

fn status(reader: &mut Reader) -> Parsed<Reply<()>> {
    let (_throttle, error) = (reader.i32()?, reader.i16()?);
    Ok(if error == 0 { Ok(()) } else { Err(error) })
}

impl Question for DescribeProducersRequest {
    /// The first offsets of each partition's open transactions.
    type Answer = ByTopic<Vec<i64>>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=0
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        by_topic(reader, |reader| {
            let (number, error, _message) = (reader.i32()?, reader.i16()?, reader.string()?);
            let mut starts = reader.list(|reader| {
                // The producer's id, epoch, last sequence number and last time, and its coordinator's epoch.
                reader.skip(8 + 4 + 4 + 8 + 4)?;
                reader.i64()
            })?;
            starts.retain(|start| *start >= 0);
            Ok(Entry { number, error, content: starts })
        })
    }
}

impl Question for FindCoordinatorRequest {
    type Answer = Reply<Endpoint>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=2
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        if let Err(code) = status(reader)? {
            return Ok(Err(code));
        }
        let (_message, _node, host, port) = (reader.string()?, reader.i32()?, reader.string()?, reader.i32()?);
        let port = u16::try_from(port).map_err(|_| "a broker's port in it is out of range")?;
        Ok(Ok(Endpoint { host: host.into(), port }))
    }
}

impl Question for InitProducerIdRequest {
    /// The producer's id and epoch.
    type Answer = Reply<(i64, i16)>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=1
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let (status, id, epoch) = (status(reader)?, reader.i64()?, reader.i16()?);
        Ok(status.map(|()| (id, epoch)))
    }
}

impl Question for AddPartitionsToTxnRequest {
    type Answer = Reply<()>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=2
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        let topics = by_topic(reader, |reader| Ok(Entry { number: reader.i32()?, error: reader.i16()?, content: () }))?;
        let mut errors = topics.iter().flat_map(|(_, entries)| entries).map(|entry| entry.error);
        Ok(errors.find(|error| *error != 0).map_or(Ok(()), Err))
    }
}

impl Question for AddOffsetsToTxnRequest {
    type Answer = Reply<()>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=2
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        status(reader)
    }
}

impl Question for EndTxnRequest {
    type Answer = Reply<()>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=2
    }

    fn read(reader: &mut Reader) -> Parsed<Self::Answer> {
        status(reader)
    }
}
