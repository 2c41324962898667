//! The sections of a checkpoint that the driver owns.

use serde::{Deserialize, Serialize};

use crate::{Batch, Checkpoint, Encoded, Error, ErrorKind, Result, Shape, Source, Split, Versioned};

const CHAIN: &str = "chain";
const SCHEMA: &str = "schema";
const SOURCE: &str = "source";
pub(super) const WATERMARK: &str = "watermark";
pub(crate) const SINK: &str = "sink";
/// Keeps the caller's sections apart from ours, present and future.
const ATTACHED: &str = "operators/";
const ATTACHED_SHAPE: &str = "shapes/";

#[derive(Serialize, Deserialize)]
struct Chain(String);

impl Versioned for Chain {
    const KIND: &'static str = "chain";
}

#[derive(Debug, Serialize, Deserialize)]
struct SourceSection {
    enumerator: Encoded,
    splits: Vec<Encoded>,
}

impl Versioned for SourceSection {
    const KIND: &'static str = "source";
}

/// What a checkpoint says of its source, for tools that show it.
#[derive(Debug)]
pub struct StoredSource {
    identity: String,
    source: SourceSection,
}

impl StoredSource {
    /// Reads a checkpoint. `None` if its run ended before it had any state.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        match (checkpoint.get(CHAIN)?, checkpoint.get(SOURCE)?) {
            (Some(Chain(identity)), Some(source)) => Ok(Some(Self { identity, source })),
            _ if checkpoint.is_empty() => Ok(None),
            _ => Err(Error::new(ErrorKind::Checkpoint, "the checkpoint holds no source, so another program wrote it")),
        }
    }

    /// What a chain's checkpoint says of its current source.
    pub(crate) fn wrapped(identity: String, enumerator: Encoded, splits: Vec<Encoded>) -> Self {
        Self { identity, source: SourceSection { enumerator, splits } }
    }

    /// The source's [`identity`](crate::Source::identity).
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The enumerator's state.
    pub fn enumerator(&self) -> &Encoded {
        &self.source.enumerator
    }

    /// The splits that readers held.
    pub fn splits(&self) -> &[Encoded] {
        &self.source.splits
    }
}

/// A stream would go on from a pipeline's checkpoint without learning whether its output was committed.
pub(super) fn check_has_no_sink(checkpoint: &Checkpoint) -> Result<()> {
    match checkpoint.section(SINK) {
        Some(_) => {
            Err(Error::new(ErrorKind::Checkpoint, "the checkpoint belongs to a job with a sink, and this one has none")
                .with_help("undo the change to the sink, or give this job a checkpoint folder of its own"))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_identity(checkpoint: &Checkpoint, source: &impl Source) -> Result<()> {
    let Some(stored) = StoredSource::of(checkpoint)? else { return Ok(()) };
    if source.can_resume(&stored)? {
        return Ok(());
    }
    let (old, new) = (stored.identity, source.identity());
    let message = format!("the checkpoint belongs to another job\nit was made by: {old}\nthis job reads: {new}");
    Err(Error::new(ErrorKind::Checkpoint, message)
        .with_help("undo the change to what it reads, or give this job a checkpoint folder of its own"))
}

pub(super) fn stored_schema<B: Batch>(checkpoint: &Checkpoint) -> Result<Option<B::Schema>> {
    Ok(checkpoint.get(SCHEMA)?)
}

pub(crate) fn same_schema(one: &Checkpoint, other: &Checkpoint) -> bool {
    one.section(SCHEMA) == other.section(SCHEMA)
}

pub(super) fn set_identity(checkpoint: &mut Checkpoint, identity: String) -> Result<()> {
    Ok(checkpoint.set(CHAIN, &Chain(identity))?)
}

pub(super) fn set_schema(checkpoint: &mut Checkpoint, schema: &impl Versioned) -> Result<()> {
    Ok(checkpoint.set(SCHEMA, schema)?)
}

pub(super) fn set_source<S: Split>(checkpoint: &mut Checkpoint, state: &impl Versioned, splits: &[S]) -> Result<()> {
    let splits = splits.iter().map(Encoded::new).collect::<Result<_, _>>()?;
    Ok(checkpoint.set(SOURCE, &SourceSection { enumerator: Encoded::new(state)?, splits })?)
}

/// Frees the restored source state, which every later checkpoint replaces.
pub(super) fn clear_source(checkpoint: &mut Checkpoint) -> Result<()> {
    Ok(checkpoint.set(SOURCE, &())?)
}

pub(super) fn attach<T: Versioned>(checkpoint: &mut Checkpoint, name: &str, state: &T) -> Result<()> {
    let section = format!("{ATTACHED}{name}");
    checkpoint.set(&section, state)?;
    if let Some(shape) = checkpoint.section(&section).map(Shape::of::<T>) {
        checkpoint.set(&format!("{ATTACHED_SHAPE}{name}"), &shape?)?;
    }
    Ok(())
}

pub(super) fn attached<T: Versioned>(checkpoint: &Checkpoint, name: &str) -> Result<Option<T>> {
    let Some(stored) = checkpoint.section(&format!("{ATTACHED}{name}")) else { return Ok(None) };
    if let Some(shape) = checkpoint.get::<Shape>(&format!("{ATTACHED_SHAPE}{name}"))? {
        shape.check::<T>(stored)?;
    }
    Ok(Some(stored.decode()?))
}
