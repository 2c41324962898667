//! The parts of an Iceberg metadata file that a reader needs, in any of its format versions.

use std::collections::HashMap;

use hybrid_source::{Error, Result};
use hybrid_source_stores::Gone;
use serde::Deserialize;
use serde_json::Value;

use crate::storage::damaged;
use crate::{Choice, TableVersion};

const NEWEST_FORMAT: u64 = 3;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    /// Version 1 need not have one.
    #[serde(default)]
    pub(super) table_uuid: String,
    pub(super) location: String,
    pub(super) schemas: Vec<Schema>,
    current_schema_id: i32,
    pub(super) partition_specs: Vec<PartitionSpec>,
    #[serde(default)]
    pub(super) properties: HashMap<String, Value>,
    /// Some writers spell none as -1.
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub(super) snapshots: Vec<Snapshot>,
    #[serde(default)]
    snapshot_log: Vec<LogEntry>,
    #[serde(default)]
    pub(super) metadata_log: Vec<LogEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Schema {
    #[serde(default)]
    pub(super) schema_id: i32,
    pub(super) fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Field {
    pub(super) id: i32,
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) kind: Type,
    #[serde(default)]
    pub(super) initial_default: Value,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Type {
    Named(String),
    Struct { fields: Vec<Field> },
    List { element: Box<Type> },
    Map { key: Box<Type>, value: Box<Type> },
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionSpec {
    pub(super) spec_id: i64,
    pub(super) fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    pub(super) source_id: Option<i32>,
    pub(super) transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub(super) snapshot_id: i64,
    pub(super) parent_snapshot_id: Option<i64>,
    pub(super) timestamp_ms: i64,
    /// The first writers of version 1 named the manifests here instead.
    pub(super) manifest_list: Option<String>,
    #[serde(default)]
    pub(super) summary: HashMap<String, Value>,
    schema_id: Option<i32>,
    /// That of its encryption.
    pub(super) key_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LogEntry {
    pub(super) timestamp_ms: i64,
    snapshot_id: Option<i64>,
}

impl Metadata {
    pub(super) fn parse(mut json: Value, name: &str) -> Result<Self> {
        match json["format-version"].as_u64() {
            Some(1) if json["schemas"].is_null() => {
                json["schemas"] = serde_json::json!([json["schema"]]);
                json["current-schema-id"] = json["schema"]["schema-id"].as_i64().unwrap_or(0).into();
            }
            Some(1..=NEWEST_FORMAT) => {}
            Some(version) => {
                return Err(Error::config(format!(
                    "it has Iceberg's format version {version}, which is not supported"
                ))
                .with_help(format!("read a copy in version {NEWEST_FORMAT} or lower")));
            }
            None => return Err(damaged(name, "it has no format version")),
        }
        if json["partition-specs"].is_null() {
            json["partition-specs"] = serde_json::json!([{ "spec-id": 0, "fields": json["partition-spec"] }]);
        }
        let metadata: Self = serde_json::from_value(json).map_err(|error| damaged(name, error))?;
        let lacks_its_snapshot = metadata.current_id().is_some_and(|id| metadata.snapshot(id).is_none());
        if lacks_its_snapshot || metadata.schema(metadata.current_schema_id).is_none() {
            return Err(damaged(name, "it lacks its current snapshot or schema"));
        }
        Ok(metadata)
    }

    fn current_id(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|&id| id != -1)
    }

    pub(super) fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|own| own.snapshot_id == id)
    }

    fn schema(&self, id: i32) -> Option<&Schema> {
        self.schemas.iter().find(|own| own.schema_id == id)
    }

    /// The newest snapshot has the table's current schema, and an older one the schema of its time.
    pub(super) fn choose(&self, choice: &Choice) -> Result<(Option<&Snapshot>, &Schema)> {
        let not_there = |version: TableVersion| {
            let help =
                |id| format!("choose a snapshot that it still has, or a time since then; the newest is version {id}");
            Error::failed(format!("it does not have {version}, which may have expired"))
                .with_help(self.current_id().map_or("it has no snapshot yet".into(), help))
                .with_payload(Gone(version.to_string()))
        };
        let by_id = |id| self.snapshot(id).ok_or_else(|| not_there(TableVersion::Number(id)));
        let (snapshot, schema) = match choice {
            Choice::Version(TableVersion::Newest) | Choice::After(_) => {
                (self.current_id().map(by_id).transpose()?, None)
            }
            Choice::Pinned(pin) => (pin.version.map(by_id).transpose()?, pin.schema),
            Choice::Version(TableVersion::Number(id)) => by_id(*id).map(|own| (Some(own), own.schema_id))?,
            Choice::Version(time @ TableVersion::Time(millis)) => {
                let then = self.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= *millis);
                let id = then.and_then(|entry| entry.snapshot_id).ok_or_else(|| not_there(*time))?;
                by_id(id).map(|own| (Some(own), own.schema_id))?
            }
        };
        let schema = schema.into_iter().chain([self.current_schema_id]).find_map(|id| self.schema(id));
        Ok((snapshot, schema.ok_or_else(|| damaged("its metadata", "it lacks its schema"))?))
    }
}
