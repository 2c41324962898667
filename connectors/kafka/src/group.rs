//! Commits a source's positions to a consumer group that it never joins.

use std::sync::{Arc, Mutex, PoisonError};

use hybrid_source::{Error, Result, StoredSource};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::{Client, Connection, REQUEST_TIMEOUT};
use crate::cluster::Offsets;
use crate::deadline::within;
use crate::{KafkaSplit, KafkaState};

#[derive(Clone)]
pub(crate) struct Group(Arc<Shared>);

struct Shared {
    name: String,
    connection: Connection,
    client: Mutex<Option<Client>>,
}

/// A split that a new stop reopened is stored twice, and the further one counts.
pub(crate) fn offsets_of(positions: &StoredSource) -> Result<Offsets> {
    let state: KafkaState = positions.enumerator().decode()?;
    let held: Vec<KafkaSplit> = positions.splits().iter().map(|split| split.decode()).collect::<Result<_, _>>()?;
    let mut offsets = Offsets::new();
    for split in held.iter().chain(state.unassigned()) {
        let next = offsets.entry(split.partition().clone()).or_default();
        *next = split.offset().max(*next);
    }
    Ok(offsets)
}

impl Group {
    pub(crate) fn new(name: String, connection: &Connection) -> Result<Self> {
        match name.trim().is_empty() {
            true => Err(Error::config("`commit_group` is empty")),
            false => Ok(Self(Arc::new(Shared { name, connection: connection.clone(), client: Mutex::default() }))),
        }
    }

    /// Blocks.
    pub(crate) fn commit(&self, offsets: &Offsets) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let Shared { name, connection, client: kept } = &*self.0;
        let action = format!("commit the group `{name}`");
        let mut list = TopicPartitionList::new();
        for (partition, &next) in offsets {
            list.add_partition_offset(partition.topic(), partition.partition(), Offset::Offset(next))
                .map_err(|error| connection.error(&action, &error))?;
        }
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        let client = kept.take().map_or_else(|| connection.consumer(&[("group.id", name)]), Ok)?;
        let commit = move || {
            client.take_trouble();
            client.commit(&list, CommitMode::Sync).map(|()| client)
        };
        *kept = Some(within(REQUEST_TIMEOUT, commit).map_err(|error| {
            match error.rdkafka_error_code() {
                Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress) => {
                    Error::failed(format!("cannot {action}: it has members"))
                        .with_help("stop the consumers that use it, or give `commit_group` another name")
                }
                _ => connection.group_error(&action, &error),
            }
        })?);
        Ok(())
    }
}
