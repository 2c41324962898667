//! What tools can read of a SQL query's checkpoint, without the SQL engine.

use bytes::Bytes;
use hybrid_source::{Encoded, Versioned};
use serde::{Deserialize, Serialize};

/// The state of a SQL query.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredQuery {
    /// Each table that it reads, and a checkpoint of that table's stream.
    pub tables: Vec<(String, Bytes)>,
    /// Each step that keeps state, as `EXPLAIN` shows it, and the size of that state in bytes.
    pub steps: Vec<(String, u64)>,
    /// The rest, which only the engine reads.
    pub engine: Encoded,
}

impl Versioned for StoredQuery {
    const KIND: &'static str = "sql-query";
    const VERSION: u32 = 2;
}
