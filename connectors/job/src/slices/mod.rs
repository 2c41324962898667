//! A job that an engine such as Spark reads in slices, each by itself and on any machine.
//!
//! The driver's [`Planner`] goes from one [`Position`] to the next, and gives each step as tasks.
//! An executor reads a task with [`SlicedJob::stream`].

mod job;
mod planner;
mod position;

pub use job::SlicedJob;
pub use planner::Planner;
pub use position::Position;
