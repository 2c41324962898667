//! Makes one schema of one that refers to others, since a decoder takes only one.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::size::full_name;
use crate::limits::MOST_NESTING;
use crate::registry::Schema;

/// Definitions by their full names, each with the namespace around it.
type Library<'a> = HashMap<String, (&'a Value, String)>;

/// The schema as JSON. Each named type is defined where it is first used, and has its full name.
pub(crate) fn with_references(schema: &Schema) -> Result<Value, String> {
    let parse = |schema: &Schema| serde_json::from_str::<Value>(&schema.text).map_err(|error| error.to_string());
    let referred = schema.dependencies().into_iter().map(|reference| parse(&reference.schema));
    let (referred, mut library) = (referred.collect::<Result<Vec<_>, _>>()?, Library::new());
    referred.iter().for_each(|schema| collect(schema, "", &mut library));
    written_out(&parse(schema)?, "", 0, &library, &mut HashSet::new())
}

/// The full name that `schema` defines, and the namespace inside it.
fn defined(schema: &Value, namespace: &str) -> Option<(String, String)> {
    let is_named = matches!(schema["type"].as_str(), Some("record" | "error" | "enum" | "fixed"));
    let name = schema["name"].as_str().filter(|_| is_named)?;
    let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
    let inside = name.rsplit_once('.').map_or("", |(inside, _)| inside).to_owned();
    Some((name, inside))
}

const PARTS: [&str; 4] = ["type", "fields", "items", "values"];

fn collect<'a>(schema: &'a Value, namespace: &str, library: &mut Library<'a>) {
    let own = defined(schema, namespace);
    if let Some((name, _)) = &own {
        library.insert(name.clone(), (schema, namespace.to_owned()));
    }
    let inside = own.as_ref().map_or(namespace, |(_, inside)| inside);
    let parts = PARTS.into_iter().filter_map(|key| schema.get(key));
    parts.chain(schema.as_array().into_iter().flatten()).for_each(|part| collect(part, inside, library));
}

fn written_out(
    schema: &Value,
    namespace: &str,
    depth: usize,
    library: &Library<'_>,
    known: &mut HashSet<String>,
) -> Result<Value, String> {
    // A record takes up to four levels of JSON.
    if depth > 4 * (MOST_NESTING + 2) {
        return Err(format!("it is nested deeper than the limit of {MOST_NESTING} levels"));
    }
    match schema {
        Value::String(name) => {
            let names = [full_name(name, namespace), name.clone()];
            match names.iter().find(|name| known.contains(*name) || library.contains_key(*name)) {
                Some(name) if known.contains(name) => Ok(name.as_str().into()),
                Some(name) => written_out(library[name].0, &library[name].1, depth, library, known),
                None => Ok(schema.clone()),
            }
        }
        Value::Array(members) => {
            members.iter().map(|member| written_out(member, namespace, depth + 1, library, known)).collect()
        }
        Value::Object(members) => {
            let (mut members, mut inside) = (members.clone(), namespace.to_owned());
            if let Some((name, own)) = defined(schema, namespace) {
                if !known.insert(name.clone()) {
                    return Ok(name.into());
                }
                members.insert("name".into(), name.rsplit('.').next().into());
                if !own.is_empty() || !namespace.is_empty() {
                    members.insert("namespace".into(), own.as_str().into());
                }
                inside = own;
            }
            for (_, part) in members.iter_mut().filter(|(key, _)| PARTS.contains(&key.as_str())) {
                *part = written_out(part, &inside, depth + 1, library, known)?;
            }
            Ok(members.into())
        }
        _ => Ok(schema.clone()),
    }
}
