//! A job as a file with comments. Of a client's settings, only those that are known to be no secret are written.

use std::collections::BTreeMap;

use hybrid_source_connectors::job::JobSpec;
use toml::{Table, Value};

use super::text::printable;
use crate::ad_hoc::is_kafka;

/// Among `options`, a `registry` or a `table`.
const PUBLIC: [&str; 20] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.token.endpoint.url",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.endpoint.identification.algorithm",
    "client.id",
    "group.id",
    "region",
    "endpoint",
    "account_name",
    "url",
    "catalog",
    "name",
    "warehouse",
    "sigv4",
];
const FIRST_KEYS: [&str; 6] = ["type", "url", "table", "layout", "brokers", "topics"];

const NO_KAFKA: &str = "
# To go on from Kafka where the files end:
# [[source]]
# type = \"kafka\"
# brokers = \"HOST:PORT\"
# topics = [\"TOPIC\"]
";
const OUTPUT: &str = "
# Records go to standard output. To write each once through any crash, and to resume:
# [sink]
# type = \"files\"
# url = \"out\"
#
# [checkpoint]
# url = \"state\"
";

/// Why each key has its value.
pub(super) type Reasons = BTreeMap<&'static str, String>;

#[derive(Default)]
pub(super) struct Comments {
    pub(super) head: Vec<String>,
    pub(super) about_files: String,
    pub(super) files: Reasons,
    pub(super) value: Reasons,
    /// The keys of `[value]` that would decode bytes.
    pub(super) decoding: Option<&'static str>,
}

pub(super) fn of(JobSpec { sources, mut settings, .. }: JobSpec, comments: &Comments) -> String {
    let (mut body, mut variables, none) = (String::new(), Vec::new(), Reasons::new());
    let sections: Vec<_> = settings.keys().filter(|key| settings[*key].is_table()).cloned().collect();
    let sections: Vec<_> = sections.into_iter().filter_map(|name| settings.remove_entry(&name)).collect();
    body += &keys(settings, &none, "", &mut variables);

    let has_kafka = sources.iter().any(is_kafka);
    for source in sources {
        if is_kafka(&source) {
            let has_stop = source.contains_key("stop");
            body += &format!("\n[[source]]\n{}", keys(source, &none, "KAFKA", &mut variables));
            body += if has_stop { "" } else { "# stop = \"latest\"  # to end once it has caught up\n" };
        } else {
            let is_s3 = source.get("url").and_then(Value::as_str).is_some_and(|url| url.starts_with("s3"));
            let own = keys(source, &comments.files, if is_s3 { "AWS" } else { "STORE" }, &mut variables);
            body += &format!("\n{}[[source]]\n{own}", comment(&comments.about_files));
        }
    }
    body += if has_kafka { "" } else { NO_KAFKA };
    for (name, section) in sections {
        let Value::Table(table) = section else { continue };
        let reasons = if name == "value" { &comments.value } else { &none };
        body += &format!("\n[{name}]\n{}", keys(table, reasons, "", &mut variables));
    }
    if let Some(decoding) = comments.decoding {
        body += "\n# Values stay bytes. To decode them into fields:\n# [value]\n";
        body.extend(decoding.lines().map(comment));
    }

    let mut head: String = comments.head.iter().map(|line| comment(line)).collect();
    if !variables.is_empty() {
        head += &comment(&format!("It needs these in its environment: {}", variables.join(", ")));
    }
    format!("{head}{body}{OUTPUT}")
}

fn comment(line: &str) -> String {
    format!("# {}\n", printable(line))
}

/// `owner` begins the names of the variables that stand for its `options`.
fn keys(table: Table, reasons: &Reasons, owner: &str, variables: &mut Vec<String>) -> String {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| FIRST_KEYS.iter().position(|first| first == key).unwrap_or(FIRST_KEYS.len()));
    let mut text = String::new();
    for (key, mut value) in entries {
        escape_variables(&mut value);
        match key.as_str() {
            "options" => hide_secrets(&mut value, owner, variables),
            "registry" => hide_secrets(&mut value, "REGISTRY", variables),
            "table" => hide_secrets(&mut value, "CATALOG", variables),
            _ => {}
        }
        let reason = reasons.get(key.as_str()).map(|reason| format!("  {}", comment(reason))).unwrap_or("\n".into());
        text += &format!("{key} = {value}{reason}");
    }
    text
}

fn escape_variables(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().for_each(escape_variables),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| escape_variables(value)),
        _ => {}
    }
}

fn hide_secrets(settings: &mut Value, owner: &str, variables: &mut Vec<String>) {
    for (key, value) in settings.as_table_mut().into_iter().flatten() {
        // A URL may have a login or a signed query.
        let is_plain = value.as_str().is_some_and(|text| !text.contains(['@', '?']));
        if PUBLIC.contains(&key.as_str()) && is_plain {
            continue;
        }
        let name = key.to_ascii_uppercase().replace(|own: char| !own.is_ascii_alphanumeric(), "_");
        let name = format!("{owner}_{}", name.trim_start_matches(&format!("{owner}_")));
        *value = format!("${{{name}}}").into();
        variables.push(name);
    }
}
