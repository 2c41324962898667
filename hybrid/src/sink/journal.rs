//! A pipeline's checkpoints: the source's sections, and one for the sink.

use bytes::Bytes;
use hybrid_source_state::CheckpointWriter;
use serde::{Deserialize, Serialize};

use crate::driver::sections::SINK;
use crate::driver::{Backoff, save_patiently};
use crate::{Checkpoint, CheckpointStore, Encoded, Error, ErrorKind, Executor, Result, StateError, Versioned};

#[derive(Serialize, Deserialize)]
pub(super) struct SinkSection {
    pub(super) identity: String,
    pub(super) job: u128,
    pub(super) state: Encoded,
    /// The last committed snapshot, to go back to. A settled checkpoint has no commit in doubt, and needs none.
    pub(super) base: Option<Bytes>,
}

impl Versioned for SinkSection {
    const KIND: &'static str = "sink";
}

impl SinkSection {
    /// `None` for a job that has yet to save.
    pub(super) fn of(checkpoint: &Checkpoint, identity: &str) -> Result<Option<Self>> {
        let stored = match checkpoint.get::<Self>(SINK)? {
            Some(section) if section.identity == identity => return Ok(Some(section)),
            None if checkpoint.is_empty() => return Ok(None),
            Some(section) => section.identity,
            None => "no sink".into(),
        };
        let message =
            format!("the checkpoint belongs to another job\nit wrote to: {stored}\nthis job writes to: {identity}");
        Err(Error::new(ErrorKind::Checkpoint, message)
            .with_help("undo the change to the sink, or give this job a checkpoint folder of its own"))
    }
}

/// What a pipeline's checkpoint says of its sink.
#[non_exhaustive]
pub struct SinkCheckpoint {
    /// The sink's state.
    pub state: Encoded,
    /// The source's positions at the commit before, if this checkpoint's own is in doubt.
    pub base: Option<Checkpoint>,
}

impl SinkCheckpoint {
    /// `None` for a job that has yet to save. A checkpoint of a sink with another `identity` is an error.
    pub fn of(checkpoint: &Checkpoint, identity: &str) -> Result<Option<Self>> {
        let Some(section) = SinkSection::of(checkpoint, identity)? else { return Ok(None) };
        let mut base = section.base.map(|base| Checkpoint::from_bytes(&base)).transpose()?;
        base.iter_mut().for_each(|base| base.add_files(checkpoint.files().cloned()));
        Ok(Some(Self { state: section.state, base }))
    }
}

pub(super) struct Store {
    pub(super) folder: CheckpointStore,
    pub(super) writer: CheckpointWriter,
    pub(super) executor: Executor,
    pub(super) backoff: Backoff,
}

/// Without a store, the last checkpoint lives only here, for recovery within the run.
pub(super) struct Journal {
    store: Option<Store>,
    pub(super) last: Checkpoint,
    pub(super) number: u64,
    /// A save failed and may have landed, so a higher number may be our own.
    is_in_doubt: bool,
}

impl Journal {
    pub(super) fn new(store: Option<Store>, last: Checkpoint) -> Self {
        let number = store.as_ref().map_or(1, |store| store.writer.last_number());
        Self { store, last, number, is_in_doubt: false }
    }

    pub(super) async fn save(&mut self, mut snapshot: Checkpoint, sink: &SinkSection) -> Result<()> {
        snapshot.set(SINK, sink)?;
        self.append(snapshot).await
    }

    /// Takes a new number with the run's own writer. A fresh claim would take the job back from a newer run.
    pub(super) async fn claim_again(&mut self) -> Result<()> {
        self.append(self.last.clone()).await
    }

    async fn append(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.number = match &mut self.store {
            Some(Store { writer, executor, backoff, .. }) => {
                let saved = save_patiently(writer, &checkpoint, executor, backoff.clone()).await;
                saved.inspect_err(|_| self.is_in_doubt = true)?
            }
            None => self.number + 1,
        };
        (self.last, self.is_in_doubt) = (checkpoint, false);
        Ok(())
    }

    /// A newer run breaks a sink in many ways, and only the store can say that this was the cause.
    pub(super) async fn explain(&self, error: Error) -> Error {
        let Some(Store { folder: store, .. }) = self.store.as_ref().filter(|_| !self.is_in_doubt) else {
            return error;
        };
        match store.numbers().await.is_ok_and(|numbers| numbers.last() > Some(&self.number)) {
            true => StateError::Fenced(store.to_string()).into(),
            false => error,
        }
    }
}

/// The refusal of a run whose output is ahead of its checkpoint. `number` is that of the checkpoint, if it has one.
pub(super) fn behind_the_output(reason: &str, number: Option<u64>) -> Error {
    let error =
        Error::handoff(format!("the output is ahead of the checkpoint, so going on would repeat records\n{reason}"));
    error.with_help(match number {
        Some(number) => format!(
            "put the job's newest checkpoints back, or go on with `--from-checkpoint {number}`, which repeats the output since then"
        ),
        None => "if the job has lost its checkpoints, put them back; or else give it an empty output of its own, \
                 or, if it is meant to add to a topic, give its sink a new `transactional_id`"
            .into(),
    })
}
