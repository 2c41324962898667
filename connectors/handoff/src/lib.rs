//! Where a live log takes over from history, and the proof that nothing is lost or repeated there.
//!
//! Jobs use this through `hybrid-source-connectors`. Any [`History`] can lead to any [`LiveSource`].

mod by_time;
mod chain;
mod cut;
mod from_files;
mod live;
mod policy;
mod recall;
mod switch;

pub use by_time::{TimeCut, newest_time};
pub use chain::{History, LiveSource, join, warn_of_own_start};
pub use cut::{Cut, Dropped, Handover, Landmark, Landmarks, Within};
pub use from_files::{NO_OFFSETS, ReadFile, Span, after_files};
pub use live::{Isolation, LiveLog, Next, as_time};
pub use policy::{At, Gap, Handoff, OnGap, OnOverlap};
pub use recall::{LastRecords, Recall, Wanted, pick_wanted};
pub use switch::{beyond_the_log, check_switch};
