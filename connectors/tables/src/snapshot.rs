//! One state of a table, and the ways to choose it.

use std::fmt;

use hybrid_source::{Error, Result, Versioned};
use hybrid_source_records::time::show_millis;
use serde::{Deserialize, Serialize};

use crate::{Bounds, Column, DataFile, Located};

/// Which state of a Delta or Iceberg table a job begins with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableVersion {
    /// The newest when the job begins.
    #[default]
    Newest,
    /// A Delta version, or an Iceberg snapshot's id.
    Number(i64),
    /// The one that was the newest at this time, in milliseconds since 1970.
    Time(i64),
}

impl fmt::Display for TableVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Newest => f.write_str("the newest version"),
            Self::Number(number) => write!(f, "version {number}"),
            Self::Time(millis) => write!(f, "the version of {}", show_millis(*millis)),
        }
    }
}

/// All that it takes to find a snapshot again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The id that the table was given when it was made.
    pub table: String,
    /// A Delta version or an Iceberg snapshot's id. `None` before an Iceberg table's first.
    pub version: Option<i64>,
    /// Iceberg's schema may change with no new snapshot.
    pub(crate) schema: Option<i32>,
}

impl Versioned for Pin {
    const KIND: &'static str = "table-snapshot";
}

/// Which snapshot to load.
#[derive(Debug, Clone)]
pub enum Choice {
    /// One that has yet to be looked at.
    Version(TableVersion),
    /// One that was loaded before. If it has expired, the error's payload is [`Gone`](hybrid_source_stores::Gone).
    Pinned(Pin),
    /// The newest of the table that this is of.
    After(Pin),
}

impl Choice {
    /// Refuses a table that has taken the place of the pinned one.
    pub(crate) fn check_table(&self, id: &str) -> Result<()> {
        match self {
            Self::Pinned(pin) | Self::After(pin) if pin.table != id => {
                Err(Error::failed(format!("it has the id {id}, and the job was reading the table {}", pin.table))
                    .with_help("put that table back, or start over with a new checkpoint"))
            }
            _ => Ok(()),
        }
    }
}

/// A table at one moment.
pub struct Snapshot {
    /// What finds it again.
    pub pin: Pin,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Its files, oldest first.
    pub files: Vec<(DataFile, Bounds)>,
}

/// What a format is asked for.
pub(crate) struct Request<'a> {
    pub(crate) choice: &'a Choice,
    pub(crate) refuses_updates: bool,
    pub(crate) locate: &'a dyn Fn(&[Column]) -> Result<Located>,
}

/// `before` is the last version that has the rows as they were written.
pub(crate) fn updated_in_place(by: impl fmt::Display, before: Option<i64>) -> Error {
    let earlier = before.map(|before| format!("set version = {before} to read it as it was before, or "));
    Error::config(format!("it was updated in place by {by}, so it is no log: a row may differ from its record"))
        .with_help(format!("{}set accept_updates = true to take the rows as they are now", earlier.unwrap_or_default()))
}
