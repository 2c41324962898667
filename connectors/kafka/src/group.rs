//! Reads and makes the commits of a consumer group that we never join.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use hybrid_source::{Error, Result, StoredSource};
use hybrid_source_records::TopicPartition;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::{Client, Connection, REQUEST_TIMEOUT};
use crate::cluster::Offsets;
use crate::deadline::within;
use crate::librdkafka::metadata_at;
use crate::{KafkaSplit, KafkaState};

#[derive(Clone)]
pub(crate) struct Group(Arc<Shared>);

struct Shared {
    name: String,
    connection: Connection,
    client: Mutex<Option<Client>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Commit {
    pub(crate) offset: i64,
    /// The consumer's own note. Kafka Streams keeps its clock there.
    pub(crate) metadata: String,
}

pub(crate) type Commits = BTreeMap<TopicPartition, Commit>;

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
            true => Err(Error::config("a group's name is empty")),
            false => Ok(Self(Arc::new(Shared { name, connection: connection.clone(), client: Mutex::default() }))),
        }
    }

    /// Partitions with no commit are left out. Blocks.
    pub(crate) fn commits(&self, partitions: &[TopicPartition]) -> Result<Commits> {
        let Shared { name, connection, .. } = &*self.0;
        let failed = |error| connection.group_error(&format!("read the group `{}`", name.escape_debug()), &error);
        let (mut list, mut commits) = (TopicPartitionList::new(), Commits::new());
        if partitions.is_empty() {
            return Ok(commits);
        }
        partitions.iter().for_each(|partition| _ = list.add_partition(partition.topic(), partition.partition()));
        let list =
            connection.consumer(&[("group.id", name)])?.committed_offsets(list, REQUEST_TIMEOUT).map_err(failed)?;
        for (place, own) in list.elements().iter().enumerate() {
            own.error().map_err(failed)?;
            if let Offset::Offset(offset) = own.offset() {
                let commit = Commit { offset, metadata: metadata_at(&list, place) };
                commits.insert(TopicPartition::new(own.topic(), own.partition()), commit);
            }
        }
        Ok(commits)
    }

    /// Blocks.
    pub(crate) fn commit(&self, offsets: &Offsets) -> Result<()> {
        let plain = |(partition, &offset): (&TopicPartition, _)| {
            (partition.clone(), Commit { offset, metadata: String::new() })
        };
        self.commit_with_metadata(&offsets.iter().map(plain).collect())
    }

    /// Blocks.
    pub(crate) fn commit_with_metadata(&self, commits: &Commits) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let Shared { name, connection, client: kept } = &*self.0;
        let action = format!("commit the group `{name}`");
        let mut list = TopicPartitionList::new();
        for (partition, commit) in commits {
            let mut own = list.add_partition(partition.topic(), partition.partition());
            own.set_offset(Offset::Offset(commit.offset)).map_err(|error| connection.error(&action, &error))?;
            if !commit.metadata.is_empty() {
                own.set_metadata(&commit.metadata);
            }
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
                        .with_help("stop the consumers that use it; a job's `commit_group` needs a group of its own")
                }
                _ => connection.group_error(&action, &error),
            }
        })?);
        Ok(())
    }
}
