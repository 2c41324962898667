//! Errors advise the keys of a job file. `cat` and `inspect` have none, so they show the flags that do the same.

use hybrid_source::Error;
use regex::{Captures, Regex};
use toml::{Table, Value};

use super::flags::{self, Flag, Takes};

const SOURCE_KEYS: &str = "type|layout|format|bytes|sparse|encode|header|delimiter|null|interleaved|unordered|start|\
                           columns|compacted|version|accept_updates|table";
const VALUE: &str = r#""[^"]*"|'[^']*'|true|false|[0-9]+|\[[^\]]*\]|\{[^}]*\}"#;

pub(crate) fn with_flags(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Error>().and_then(|own| Some((own, own.help()?))) {
        Some((own, help)) if !help.contains("--set") => own.clone().with_help(translate(help)).into(),
        _ => error,
    }
}

fn translate(help: &str) -> String {
    let pattern = |text: &str| Regex::new(text).expect("the patterns are valid");
    let dotted = r"(?:value|handoff|columns|bytes)\.[a-z_.]*[a-z]";
    let help =
        pattern(r#"type = "archive" (?:with|and) (layout = ")"#).replace_all(help, "$1").replace(" on the source", "");
    let help =
        help.replace("{ orders = { 0 = 1200 } }", "orders/0:1200,orders/1:900").replace("use previous, ", "use ");
    let help =
        pattern(r#"add ("[^ ]+"(?:, "[^ ]+")*) to handoff\.accept"#).replace_all(&help, "set handoff.accept = [$1]");
    let assignment = format!(r"`?\b(?<key>{dotted}|{SOURCE_KEYS}) = (?<value>{VALUE})`?");
    let mention = format!(r"\b(?<dotted>{dotted})|`(?<plain>{SOURCE_KEYS})`");
    let mut lacks_a_flag = false;
    let flags =
        pattern(&format!(r"(?<set>\bset )?(?:{assignment}|{mention})")).replace_all(&help, |found: &Captures<'_>| {
            let named = found.name("dotted").or(found.name("plain")).map(|key| key.as_str());
            let flag = match named {
                Some(key) => name_of(key),
                None => Some(with_value(&found["key"], &found["value"])),
            };
            lacks_a_flag |= flag.is_none();
            let verb = if found.name("set").is_some() { "add " } else { "" };
            flag.map_or_else(|| found[0].to_owned(), |flag| format!("{verb}{flag}"))
        });
    if lacks_a_flag { format!("{flags}; here, such a key is given as --set 'KEY = VALUE'") } else { flags.into() }
}

/// The flag of this key, or of the table that it is in, or of the one entry that it needs.
fn flag_of(key: &str) -> Option<&'static Flag> {
    let is_below = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'));
    let exact = flags::all().find(|flag| flag.key == key);
    exact.or_else(|| flags::all().find(|flag| is_below(key, flag.key) || is_below(flag.key, key)))
}

fn name_of(key: &str) -> Option<String> {
    if key == "start" { Some("--start".into()) } else { flag_of(key).map(|flag| format!("--{}", flag.name)) }
}

fn with_value(key: &str, text: &str) -> String {
    let line = format!("{key} = {text}");
    let value = format!("v = {text}").parse::<Table>().ok().and_then(|mut table| table.remove("v"));
    let flags = value.and_then(|value| match (key, value.as_str()) {
        ("type", Some("files")) => Some("--layout none".into()),
        ("type", Some("archive")) => Some("--layout columns".into()),
        ("start", Some(position)) => Some(format!("--start {}", quoted(position))),
        _ => spell(key, &value),
    });
    flags.unwrap_or_else(|| format!("--set {}", quoted(&line)))
}

fn spell(key: &str, value: &Value) -> Option<String> {
    let flag = flag_of(key)?;
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let entry = key.strip_prefix(flag.key).and_then(|rest| rest.strip_prefix('.'));
    let argument = match (flag.takes, value) {
        (Takes::Nothing(own), _) => return (value.as_bool() == Some(own)).then(|| format!("--{}", flag.name)),
        (Takes::WordOrPairs(_), Value::Table(table)) => {
            Vec::from_iter(table.iter().map(|(name, value)| format!("{name}={}", word(value)))).join(",")
        }
        (_, Value::Table(table)) => {
            let each = table.iter().map(|(name, value)| spell(&format!("{key}.{name}"), value));
            return Some(each.collect::<Option<Vec<_>>>()?.join(" "));
        }
        (Takes::Pair(_) | Takes::WordOrPairs(_), _) if let Some(name) = entry => format!("{name}={}", word(value)),
        _ if flag.key != key => return None,
        (_, Value::Array(items)) => Vec::from_iter(items.iter().map(word)).join(","),
        _ => word(value),
    };
    Some(format!("--{} {}", flag.name, quoted(&argument)))
}

/// As a shell needs it.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain = |own: char| own.is_ascii_alphanumeric() || "_-./:,=+@".contains(own);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
