//! Keeps the jobs, as numbered checkpoints that fence an earlier service just as a job's fence an earlier run.
//!
//! The jobs are spread over a few files of JSON, so that a change to one rewrites only its share.

use std::collections::BTreeSet;
use std::sync::Arc;

use hybrid_source::{Checkpoint, CheckpointStore, Error, ErrorKind, Result, StateFile, Versioned};
use hybrid_source_state::CheckpointWriter;
use serde::{Deserialize, Serialize};

use crate::job::{Job, Jobs};

const SHARES: u32 = 16;
const SECTION: &str = "jobs";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Index {
    /// It labels the instances, so that services with other stores can share a cluster.
    id: String,
    revision: u64,
    shares: Vec<u128>,
}

impl Versioned for Index {
    const KIND: &'static str = "service-jobs";
}

/// All that the store holds.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) jobs: Jobs,
    /// The last that was given to a job.
    pub(crate) revision: u64,
}

/// The right to save, until another service claims it.
pub(crate) struct Store {
    writer: CheckpointWriter,
    id: String,
    saved: Jobs,
    shares: Vec<StateFile>,
}

fn share_of(name: &str) -> usize {
    (crc32fast::hash(name.as_bytes()) % SHARES) as usize
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("the store's jobs are damaged: {reason}"))
}

impl Store {
    pub(crate) async fn claim(place: &CheckpointStore) -> Result<(Self, Contents)> {
        let (writer, checkpoint) =
            place.claim(None, |found| found.get::<Index>(SECTION).map(drop).map_err(Error::from)).await?;
        let index = checkpoint.get::<Index>(SECTION)?.unwrap_or_default();
        let (mut contents, mut shares) = (Contents { jobs: Jobs::new(), revision: index.revision }, Vec::new());
        for id in index.shares {
            let file = checkpoint.files().find(|file| file.id() == id).ok_or_else(|| damaged("a file is missing"))?;
            let opened = file.open(&std::env::temp_dir()).await?;
            let jobs: Vec<Arc<Job>> = serde_json::from_slice(&opened.read(0..file.size())?).map_err(damaged)?;
            contents.jobs.extend(jobs.into_iter().map(|job| (job.name.clone(), job)));
            shares.push(file.clone());
        }
        shares.resize_with(SHARES as usize, || StateFile::of_bytes("[]".into()));
        let id = if index.id.is_empty() { crate::secrets::random_word(4)? } else { index.id };
        let mut store = Self { writer, id, saved: contents.jobs.clone(), shares };
        store.save(&contents).await?;
        Ok((store, contents))
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) async fn save(&mut self, contents: &Contents) -> Result<()> {
        let is_saved = |name: &&String| {
            contents.jobs.get(*name).zip(self.saved.get(*name)).is_some_and(|(now, saved)| Arc::ptr_eq(now, saved))
        };
        let changed = contents.jobs.keys().chain(self.saved.keys()).filter(|name| !is_saved(name));
        let mut shares = self.shares.clone();
        for share in BTreeSet::from_iter(changed.map(|name| share_of(name))) {
            let jobs = Vec::from_iter(contents.jobs.values().filter(|job| share_of(&job.name) == share));
            shares[share] = StateFile::of_bytes(serde_json::to_vec(&jobs).map_err(Error::failed)?.into());
        }
        let ids = shares.iter().map(StateFile::id).collect();
        let mut checkpoint = Checkpoint::default();
        checkpoint.set(SECTION, &Index { id: self.id.clone(), revision: contents.revision, shares: ids })?;
        checkpoint.add_files(shares.iter().cloned());
        self.writer.save(&checkpoint).await?;
        (self.saved, self.shares) = (contents.jobs.clone(), shares);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{EventKind, State};

    fn job(name: &str, text: String) -> (String, Arc<Job>) {
        let definition = serde_json::from_value(serde_json::json!({"kind": "job", "text": text})).unwrap();
        (name.into(), Job::new(name, definition).into())
    }

    #[tokio::test]
    async fn a_second_service_finds_every_saved_job_and_fences_the_first() {
        let folder = tempfile::tempdir().unwrap();
        let place = CheckpointStore::local(folder.path());
        let (mut first, mut contents) = Store::claim(&place).await.unwrap();
        for number in 0..60 {
            contents.jobs.extend([job(&format!("job{}", number % 40), "é".repeat(number * 500))]);
            contents.jobs.remove(&format!("job{}", number * 7 % 50));
            contents.revision += 1;
            first.save(&contents).await.unwrap();
        }
        let (second, found) = Store::claim(&place).await.unwrap();
        assert!(contents.jobs.len() > 10);
        assert_eq!((&found.jobs, found.revision, second.id()), (&contents.jobs, 60, first.id()));
        assert_eq!(first.save(&Contents::default()).await.unwrap_err().kind(), ErrorKind::Fenced);
        assert_eq!(Store::claim(&place).await.unwrap().1.jobs, contents.jobs);
    }

    #[tokio::test]
    async fn a_store_of_the_first_version_opens() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("000000000001.checkpoint"), include_bytes!("../golden/store-v1.checkpoint"))
            .unwrap();
        let (_, found) = Store::claim(&CheckpointStore::local(folder.path())).await.unwrap();
        let job = &found.jobs["orders"];
        assert_eq!((job.state, job.restarts, job.plan.len()), (State::Running, 1, 4));
        assert_eq!((job.definition.autoscale.unwrap().max, job.past_instances.len()), (2, 2));
        assert!(job.definition.text.contains("[sink]") && job.instance.is_some());
        assert!(job.events.iter().any(|event| event.kind == EventKind::Error));
    }
}
