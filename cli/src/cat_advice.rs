//! Errors advise the keys of a job file. `hybrid cat` has none, so it shows the flags that do the same.

use hybrid_source::Error;
use regex::{Captures, Regex};

const SOURCE_KEYS: &str = "type|layout|format|bytes|sparse|encode|header|delimiter|null|interleaved|unordered|start|columns|compacted|version|accept_updates|table";
const VALUE: &str = r#""[^"]*"|true|false|[0-9]+|\[[^\]]*\]|\{[^}]*\}"#;

pub(crate) fn with_flags(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Error>().and_then(|own| Some((own, own.help()?))) {
        Some((own, help)) if !help.contains("--set") => own.clone().with_help(translate(help)).into(),
        _ => error,
    }
}

fn translate(help: &str) -> String {
    let pattern = |text: String| Regex::new(&text).expect("the patterns are valid");
    let key = format!(r"(?:value|handoff|columns)\.[a-z_.]*[a-z]|{SOURCE_KEYS}");
    let help = pattern(r#"type = "archive" (?:with|and) (layout = ")"#.into()).replace_all(help, "$1");
    let help = pattern(r#"add ("[^ ]+"(?:, "[^ ]+")*) to handoff\.accept"#.into())
        .replace_all(&help, "set handoff.accept = [$1]");
    let assignment = pattern(format!(r"\b(set )?`?\b({key}) = ({VALUE})`?"));
    let rest = assignment.replace_all(&help, "");
    let names_other_keys = pattern(format!(r"\b(?:value|handoff)\.[a-z]|`(?:{SOURCE_KEYS})`")).is_match(&rest);
    let flags = assignment.replace_all(&help, |found: &Captures<'_>| {
        format!("{}{}", if found.get(1).is_some() { "add " } else { "" }, flag(&found[2], &found[3]))
    });
    if names_other_keys { format!("{flags}; here, such a key is given as --set 'KEY = VALUE'") } else { flags.into() }
}

fn flag(key: &str, value: &str) -> String {
    match (key, value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))) {
        ("layout", Some(name)) => format!("--layout {name}"),
        ("format", Some(name)) => format!("--file-format {name}"),
        ("value.format", Some(name)) => format!("--value-format {name}"),
        ("start", Some(name)) => format!("--start {name}"),
        ("bytes", Some(name)) => format!("--bytes {name}"),
        ("type", Some("files")) => "no --layout, --start or --stop".into(),
        ("type", Some("archive")) => "the --layout of its archiver".into(),
        ("sparse", _) => "--sparse".into(),
        _ => format!("--set '{key} = {}'", value.replace('\'', r"'\''")),
    }
}
