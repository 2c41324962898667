//! Where Kafka takes over, and the proof that nothing is lost or repeated there.
// Without Kafka, only an archive's own checks use this.
#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports))]

mod by_time;
#[cfg(feature = "kafka")]
pub(crate) mod chain;
mod cut;
mod from_files;
mod live;
mod policy;
mod recall;
mod switch;

pub(crate) use by_time::{TimeCut, newest_time};
pub use cut::Cut;
pub(crate) use cut::{Dropped, Handover, Landmark, Landmarks, Within};
pub(crate) use from_files::{Span, after_files};
pub(crate) use live::{Isolation, LiveLog, Next, as_time};
pub(crate) use policy::At;
pub use policy::{Gap, Handoff, OnGap, OnOverlap};
pub(crate) use recall::{LastRecords, Recall, Wanted, pick_wanted};
pub(crate) use switch::{beyond_the_log, check_switch};
