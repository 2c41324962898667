use std::ops::Range;

/// Offsets of one partition of a log, in which a job has handed on every record that there is.
/// An offset among them that no record had is a hole of the log's own, and no loss.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The log's name, such as a topic.
    pub log: String,
    /// The partition's number.
    pub partition: i32,
    /// The offsets.
    pub offsets: Range<i64>,
    /// The id of the cluster that has the log, if it is known.
    pub cluster_id: Option<String>,
    /// What tells the log from an earlier one of its name, or 0.
    pub log_id: u128,
}

impl Coverage {
    /// With no ids.
    pub fn new(log: impl Into<String>, partition: i32, offsets: Range<i64>) -> Self {
        Self { log: log.into(), partition, offsets, cluster_id: None, log_id: 0 }
    }
}
