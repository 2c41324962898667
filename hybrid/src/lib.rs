//! Read history, then carry on live, with no gap and no duplicate.
//!
//! This crate is the protocol alone. Files and Kafka are in `hybrid-source-connectors`.
//!
//! | To | Start at |
//! |---|---|
//! | Read a source, with checkpoints | [`Source::stream`], [`SourceStream`] |
//! | Chain sources | [`HybridSource`] |
//! | Write each record once | [`Pipeline`], [`Sink`] |
//! | Close windows in event time | [`Watermarks`] |
//! | Finish records out of order | [`AckStream`] |
//! | Write a connector | [`Source`], [`SplitReader`], [`QueueEnumerator`], [`OwnerEnumerator`] |
//! | Wrap or test a connector | [`host`] |
//!
//! One driver steps a [`SplitEnumerator`] and its [`SourceReader`]s as plain state machines, inside
//! the stream's `poll_next`. Only fetching runs in parallel. A position moves in the poll that
//! returns its batch, so a checkpoint covers exactly the batches handed on so far.

mod acks;
mod driver;
mod enumerators;
mod error;
mod event_time;
mod executor;
mod hybrid;
mod reader_base;
mod sink;
mod source;

pub use acks::{AckStream, Delivery};
pub use driver::{Event, Rate, SourceStream, SourceStreamBuilder, StoredSource};
pub use enumerators::{OwnerEnumerator, QueueEnumerator, QueueState};
pub use error::{Error, ErrorKind, Result};
pub use event_time::{Outlook, Timed, TimedBatch, Unread, Watermarks};
pub use executor::{Executor, Runtime, Task};
pub use hybrid::{
    HybridSource, HybridSourceBuilder, HybridSourceEnumerator, HybridSourceReader, HybridSourceSplit,
    HybridSourceState, Join, Link, SourceSwitchContext, Switch,
};
pub use hybrid_source_state::{
    Checkpoint, CheckpointStore, Encoded, Shape, StateError, StateFile, Versioned, may_pass,
};
pub use reader_base::{BlockingSplitReader, FetchContext, SourceReaderBase, SplitReader};
pub use sink::{
    Address, BoxSink, Pipeline, PipelineEvent, Recovery, Sink, SinkCheckpoint, SinkContext, apply_transform,
};
pub use source::{
    Backlog, Batch, Boundedness, Coverage, EnumeratorContext, ReaderContext, ReaderId, ReaderOutput, Source,
    SourceContext, SourceEvent, SourceReader, Split, SplitEnumerator, SplitId, StateOf,
};

pub mod host {
    //! What contexts collect, for code that runs an enumerator or a reader itself: wrappers and
    //! test tools. Connectors do not need it.

    pub use crate::source::{BackgroundCall, Callback, EnumeratorAction, ReaderAction};
}
