//! The JSON Schema of a job file, for editors.

use serde_json::{Map, Value, json};

use super::{JOB, Key, Kind};
use crate::Connectors;
use crate::registry::Described;

impl Connectors {
    /// The JSON Schema of a job that may name these connectors. It knows keys and their types, but not which go
    /// together. Of a connector that was added, it knows only the names of the keys.
    pub fn json_schema(&self) -> Value {
        let mut job = table(JOB);
        let sources = by_type(self.described_sources());
        job["properties"]["source"] =
            json!({"description": "In the order of reading.", "type": "array", "minItems": 1, "items": sources});
        job["properties"]["sink"] = by_type(self.described_sinks());
        job["required"] = json!(["source"]);
        job["title"] = "A job of hybrid-source".into();
        job["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        job
    }
}

fn by_type(connectors: Vec<Described>) -> Value {
    let one = |Described { name, keys, groups }| {
        let mut own = table(&groups.concat());
        for key in keys.all.iter().filter(|_| groups.is_empty()) {
            own["properties"][key] = json!({});
        }
        own["properties"]["type"] = json!({"enum": [name]});
        own
    };
    json!({"type": "object", "required": ["type"], "oneOf": connectors.into_iter().map(one).collect::<Vec<_>>()})
}

fn table(keys: &[Key]) -> Value {
    let mut properties = Map::new();
    for key in keys {
        let mut own = of_kind(key.kind);
        own["description"] = key.about.into();
        properties.insert(key.name.into(), own);
    }
    let mut table = json!({"type": "object", "properties": properties, "additionalProperties": false});
    let required: Vec<_> = keys.iter().filter(|key| key.is_required).map(|key| key.name).collect();
    if !required.is_empty() {
        table["required"] = required.into();
    }
    table
}

fn of_kind(kind: Kind) -> Value {
    let or_a_variable = |own: Value| json!({"anyOf": [own, {"type": "string", "pattern": r"\$\{"}]});
    match kind {
        Kind::Text => json!({"type": "string"}),
        Kind::Flag => or_a_variable(json!({"type": "boolean"})),
        Kind::Count => or_a_variable(json!({"type": "integer", "minimum": 0})),
        Kind::Duration => or_a_variable(json!({"type": "string", "pattern": r"^\s*([0-9.]+\s*[a-zA-Zµ]+\s*)+$|^0$"})),
        Kind::Texts => json!({"type": ["array", "string"], "items": {"type": "string"}}),
        Kind::Choice(words) => or_a_variable(json!({"enum": words})),
        Kind::Pairs => json!({"type": "object"}),
        Kind::Table(keys) => table(keys),
        Kind::Either(kinds) => json!({"anyOf": kinds.iter().copied().map(of_kind).collect::<Vec<_>>()}),
    }
}
