//! A job as data, and all that the commands, SQL and Python do with one.
//!
//! | To | Start at |
//! |---|---|
//! | Read, write or send a job | [`JobSpec`] |
//! | Add a `type` of source or sink | [`Connectors`] |
//! | Run one, and watch it | [`Job::runner`], [`run::Status`] |
//! | Try one | [`Job::check`] |
//! | Prove its output, and move consumers to it | [`Job::verify`], [`Job::groups`] |
//! | Read a checkpoint | [`JobState`] |
//! | Divide one among machines | [`slices`] |

mod ago;
mod chain;
mod check;
mod committed;
mod groups;
mod job;
mod keys;
mod query_state;
mod registry;
mod report;
pub mod run;
mod section;
mod settings;
mod sink;
pub mod slices;
mod source;
mod sources;
mod spec;
mod state;
pub mod stdout;
mod switch;
mod table;
mod verify;

pub use check::{CheckReport, PartitionReport};
pub use groups::GroupsReport;
pub use job::{Job, JobBuilder, checkpoints_at};
pub use query_state::StoredQuery;
pub use registry::{Connectors, Keys, Shared};
pub use report::cut_json;
pub use section::Section;
pub use sink::{JobSink, MakeSink};
pub use source::JobSource;
pub use spec::JobSpec;
pub use state::JobState;
pub use switch::FinishedSplit;
/// The version of TOML whose tables a [`JobSpec`] holds.
pub use toml;
pub use verify::{Difference, VerifiedPartition, VerifyReport};
