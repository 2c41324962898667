//! What this project's commands and Python package share. It is no public API, and may change in any release.

mod planner;
mod position;
mod report;
mod sliced;
pub mod stdout;
mod switch;

pub use planner::Planner;
pub use position::Position;
pub use report::{check_json, cut_json, partition_status};
pub use sliced::SlicedJob;
pub use switch::{FinishedSplit, with_switch};

use super::Job;
use super::sources::AnySource;

/// A job file as it is, with its variables left for each machine to fill in.
pub fn read_text(path: &std::path::Path) -> hybrid_source::Result<String> {
    super::read_text(path)
}

/// A job for an Arrow stream or for Spark, whose batches must all have one schema.
pub fn parse_with_fixed_schema(text: &str, base: &std::path::Path) -> hybrid_source::Result<Job> {
    Job::of(super::Section::parse(text)?, base, true)
}

/// A sink's checkpoints are not for another reader to move.
pub fn without_sink(job: Job) -> Job {
    if job.sink.is_some() { Job { sink: None, checkpoints: None, interval: None, ..job } } else { job }
}

/// Whether a later run goes on after what this one has delivered, by a checkpoint or by a group's commits.
pub fn keeps_its_place(job: &Job) -> bool {
    let commits = |source: &AnySource| matches!(source, AnySource::Kafka(live) if live.commits_a_group());
    job.checkpoints.is_some() || job.sources.iter().any(commits)
}
