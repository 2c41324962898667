//! The rules that every source must keep, as tests.
//!
//! Write a [`Fixture`], and give it to [`conformance!`](crate::conformance!). Each function here is one
//! test. It panics with the rule that was broken, and with the records that were missing or repeated.
//!
//! The checks run on real time and real threads, so a source may do any I/O.

mod bounds;
mod chains;
mod checks;
mod discovery;
mod event_time;
mod failures;
#[cfg(feature = "handoff")]
pub mod handoff;
mod irregular;
mod meter;
mod nothing;
mod only_live;
mod outages;
mod probe;
mod reading;
mod requests;
mod restoring;
mod session;
mod stepping;
mod stored;
mod trimming;
mod unbounded;

use std::ops::Range;
use std::time::Duration;

pub use bounds::*;
pub use chains::*;
pub use checks::Word;
pub use discovery::*;
pub use event_time::*;
pub use failures::*;
use hybrid_source::{Boundedness, Source};
pub use irregular::*;
pub use only_live::OnlyLive;
pub use outages::*;
pub use reading::*;
pub use requests::*;
pub use restoring::*;
pub use stored::*;
pub use trimming::*;
pub use unbounded::*;

/// Makes data for a source, and recognises it in the source's batches.
///
/// A record is known by its split and its id. The ids of a split count up from 0, so an offset or a row
/// number can serve as one. The methods may block, and should panic if they fail.
///
/// Each optional method has a word, which tells [`conformance!`](crate::conformance!) to run the checks that need it.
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

    /// A restored bounded source is meant to read its unfinished splits to where they end by then, as an archive is.
    const RESTORE_MOVES_THE_END: bool = false;

    /// Only [`OnlyLive`] sets it.
    #[doc(hidden)]
    const IS_ONLY_LIVE: bool = false;

    /// Makes a new data set, apart from every other, with so many empty splits. That may be none.
    fn create(splits: usize) -> Self;

    /// Adds records to a split. The range is never empty.
    ///
    /// Where order is checked, a split is appended to again only once its earlier records have been read. So a new
    /// file will do.
    fn append(&mut self, split: usize, ids: Range<i64>);

    /// Builds a source that reads the data set from its beginning. A bounded one stops at what is
    /// there when it starts. Only `unbounded` asks for the other kind, and `only_live` for nothing else.
    fn source(&self, boundedness: Boundedness) -> Self::Source;

    /// The split and the id of each record in a batch.
    fn records(&self, batch: &<Self::Source as Source>::Batch) -> Vec<(usize, i64)>;

    /// `growing`: adds an empty split with the next number, which an unbounded source must find.
    fn add_split(&mut self, _split: usize) {
        lacks("add_split")
    }

    /// `trimmed`: removes a split's records below `id`, as retention does. That may be all of them.
    fn trim(&mut self, _split: usize, _id: i64) {
        lacks("trim")
    }

    /// `failing`: begins an outage, in which the source's requests fail. No other method is called meanwhile, but
    /// `source` and `records`.
    fn fail(&mut self) {
        lacks("fail")
    }

    /// `failing`: ends the outage. Nothing has been lost.
    fn recover(&mut self) {
        lacks("recover")
    }

    /// `intercepted`: every source that is built from now on must call [`Requests::admit`] before each request.
    fn intercept(&mut self, _requests: Requests) {
        lacks("intercept")
    }

    /// `large`: adds one record that is as large as the system allows, or some megabytes.
    fn append_large(&mut self, _split: usize, _id: i64) {
        lacks("append_large")
    }

    /// `sealed`: closes a split for good. Its records stay.
    fn seal(&mut self, _split: usize) {
        lacks("seal")
    }

    /// `holes`: adds so many entries that are no records and have no id, such as transaction markers.
    fn append_markers(&mut self, _split: usize, _count: i64) {
        lacks("append_markers")
    }

    /// `uncommitted`: gives the record `id` its place, and keeps it hidden. Later ones are appended meanwhile.
    fn begin_transaction(&mut self, _split: usize, _id: i64) {
        lacks("begin_transaction")
    }

    /// `uncommitted`: shows that record.
    fn commit_transaction(&mut self, _split: usize, _id: i64) {
        lacks("commit_transaction")
    }

    /// `torn`: writes only the first part of the split's next record, `id`. The next `append` writes the rest of it.
    fn begin_record(&mut self, _split: usize, _id: i64) {
        lacks("begin_record")
    }

    /// `started`: what a switch function would give the source, to begin each split at its id in `firsts`.
    fn start(&self, _firsts: &[i64]) -> <Self::Source as Source>::Start {
        lacks("start")
    }

    /// `stopped`: builds a bounded source that ends each split before its id in `ends`.
    fn source_ending(&self, _ends: &[i64]) -> Self::Source {
        lacks("source_ending")
    }
}

fn lacks(method: &str) -> ! {
    panic!("the fixture has no `{method}`: write it, or leave out the word that asks for it")
}
