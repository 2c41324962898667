//! The rules that every source must keep, as tests.
//!
//! Write a [`Fixture`], and give it to [`conformance!`](crate::conformance!). Each function here is one
//! test. It panics with the rule that was broken, and with the records that were missing or repeated.
//!
//! The checks run on real time and real threads, so a source may do any I/O.

mod chains;
mod checks;
mod event_time;
mod failures;
mod meter;
mod probe;
mod reading;
mod restoring;
mod session;
mod stepping;
mod stored;
mod unbounded;

use std::ops::Range;
use std::time::Duration;

pub use chains::*;
pub use event_time::*;
pub use failures::*;
use hybrid_source::{Boundedness, Source};
pub use reading::*;
pub use restoring::*;
pub use stored::*;
pub use unbounded::*;

/// Makes data for a source, and recognises it in the source's batches.
///
/// A record is known by its split and its id. The ids of a split count up from 0, so an offset or a row
/// number can serve as one. The methods may block, and should panic if they fail.
pub trait Fixture: Sized + 'static {
    /// The source under test.
    type Source: Source;

    /// About how many records the source puts in a batch. The suite writes splits of up to three
    /// batches and restores between all of them, so the smaller the source's batches, the quicker it is.
    const BATCH_SIZE: i64 = 4;

    /// How many records make a long split. The default is more than a reader reads ahead.
    const LONG_SPLIT: i64 = 300 * Self::BATCH_SIZE;

    /// How long the suite waits for a record, an end or a close before it calls that a hang.
    const PATIENCE: Duration = Duration::from_secs(30);

    /// Makes a new data set, apart from every other, with so many empty splits. That may be none.
    fn create(splits: usize) -> Self;

    /// Adds records to a split. The range is never empty.
    ///
    /// A split is appended to again only once its earlier records have been read, so a new file will do.
    fn append(&mut self, split: usize, ids: Range<i64>);

    /// Builds a source that reads the data set from its beginning. A bounded one stops at what is
    /// there when it starts. Only the `unbounded` checks ask for the other kind.
    fn source(&self, boundedness: Boundedness) -> Self::Source;

    /// The split and the id of each record in a batch.
    fn records(&self, batch: &<Self::Source as Source>::Batch) -> Vec<(usize, i64)>;
}
