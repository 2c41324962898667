//! The columns in which the writers of tables keep a record's place in Kafka.

use hybrid_source_records::types::FieldType;

use crate::Column;

struct Writer {
    /// The names of its own columns begin with this. One that ends in a dot is a struct.
    prefix: &'static str,
    /// What follows the prefix, for each role that it names otherwise than the role itself.
    others: &'static [(&'static str, &'static str)],
}

const WRITERS: [Writer; 7] = [
    // Iceberg's Connect sink, flat and nested. AutoMQ has the second.
    Writer { prefix: "_kafka_metadata_", others: &[] },
    Writer { prefix: "_kafka_metadata.", others: &[] },
    // Confluent's Tableflow, with either of its naming schemes.
    Writer { prefix: "$$", others: &[("key", "raw-key"), ("value", "raw-value")] },
    Writer { prefix: "cflt_metadata_", others: &[("key", "raw_key"), ("value", "raw_value")] },
    Writer { prefix: "redpanda.", others: &[] },
    Writer { prefix: "warpstream.", others: &[] },
    // Bufstream.
    Writer { prefix: "kafka.", others: &[("timestamp", "event_timestamp")] },
];
const ROLES: [&str; 7] = ["topic", "partition", "offset", "timestamp", "key", "value", "headers"];
const AUTOMQ: [(&str, &str); 3] = [("key", "_kafka_key"), ("value", "_kafka_value"), ("headers", "_kafka_header")];

/// What a known writer's columns mean.
pub struct WriterColumns {
    /// Each of a record's columns, and the table's for it. That is empty where there is none.
    pub roles: Vec<(&'static str, String)>,
    /// The writer's other columns, which are no part of a record.
    pub bookkeeping: Vec<String>,
}

impl WriterColumns {
    /// Whether a known writer would call one of its own columns this.
    pub fn may_name(name: &str) -> bool {
        WRITERS.iter().any(|writer| writer.owns(name))
    }

    /// `None` unless a known writer's columns for the partition and the offset are among these.
    pub fn of(columns: &[Column]) -> Option<Self> {
        let writer = WRITERS.iter().find(|writer| {
            // Messages too may have a struct called `kafka`.
            let is_its_own = writer.prefix != "kafka." || Column::find(columns, "kafka.event_timestamp").is_some();
            is_its_own && writer.column(columns, "partition").is_some() && writer.column(columns, "offset").is_some()
        })?;
        let is_own = |column: &&Column| {
            writer.owns(&column.name)
                // Tableflow has a key with no schema twice.
                || (column.name == "key" && is_bytes(column) && writer.prefix != "redpanda." && writer.column(columns, "key").is_some())
        };
        let fields: Vec<_> = columns.iter().filter(|column| !is_own(column)).collect();
        let column = |role: &str| match (role, &fields[..]) {
            ("value", [only]) if only.name == "value" && is_bytes(only) && writer.prefix == "redpanda." => {
                Some(only.name.clone())
            }
            // Decoded columns are the value, wherever there are any.
            ("value", [_, ..]) => None,
            _ => writer.column(columns, role),
        };
        let roles = Vec::from(ROLES.map(|role| (role, column(role).unwrap_or_default())));
        let has_role = |name: &String| roles.iter().any(|(_, own)| own.split('.').next() == Some(name));
        let own = columns.iter().filter(is_own).map(|column| column.name.clone());
        Some(Self { bookkeeping: own.filter(|name| !has_role(name)).collect(), roles })
    }
}

impl Writer {
    fn owns(&self, column: &str) -> bool {
        column.starts_with(self.prefix)
            || self.prefix.strip_suffix('.') == Some(column)
            || AUTOMQ.iter().any(|(_, own)| *own == column)
    }

    fn column(&self, columns: &[Column], role: &str) -> Option<String> {
        let named = |names: &[(&str, &'static str)]| names.iter().find(|(own, _)| *own == role).map(|(_, name)| *name);
        let prefixed = named(self.others).into_iter().chain([role]).map(|name| format!("{}{name}", self.prefix));
        prefixed.chain(named(&AUTOMQ).map(str::to_owned)).find(|name| Column::find(columns, name).is_some())
    }
}

fn is_bytes(column: &Column) -> bool {
    column.field().kind == FieldType::Bytes
}
