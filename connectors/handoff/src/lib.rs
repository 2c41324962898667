//! Where a live log takes over from history, and the proof that nothing is lost or repeated there.
//!
//! Jobs use this through `hybrid-source-connectors`. Any [`History`] can lead to any [`LiveSource`].
//! For a log whose offsets have no holes, [`DenseSource`] is a ready one.
//! What a hole in history means is decided by the [`judge`].

mod by_time;
mod chain;
mod cut;
mod dense;
mod files_check;
mod from_files;
mod inquiry;
pub mod judge;
mod live;
mod policy;
mod recall;
mod slices;
mod switch;
mod tally;

pub use by_time::{TimeCut, newest_time};
pub use chain::{History, HistoryEnd, LiveSource, Resumption, Sequel, join, warn_of_own_start};
pub use cut::{Bounds, Cut, Dropped, Given, Handover, Landmark, Landmarks, Origin, Proof, Within};
pub use dense::{DenseEnumerator, DenseLog, DenseSource, DenseSplit, DenseStart, DenseState};
pub use files_check::check_files;
pub use from_files::{NO_OFFSETS, ReadFile, Span, after_files};
pub use inquiry::{AbortedSearch, InTheLog, Inquiry};
pub use live::{Extent, Isolation, LiveLog, Next, as_time};
pub use policy::{At, Gap, Handoff, OnAborted, OnGap, OnOverlap};
pub use recall::{FileHoles, LastRecords, Recall, Wanted, pick_wanted};
pub use slices::{FirstPosition, SlicedSource, View};
pub use switch::{beyond_the_log, check_switch};
pub use tally::Tally;
