//! Decodes each line of the input alone, among the others, and with serde_json. All three must agree.
#![no_main]

use hybrid_source_connectors::{Message, OnError, RecordSchema, RecordsBuilder, ValueOptions};
use serde_json::Value;

const FIELDS: [(&str, &str); 8] = [
    ("n", "int64"),
    ("i", "int32"),
    ("x", "float64"),
    ("b", "bool"),
    ("s", "string"),
    ("t", "timestamp"),
    ("l", "list<int64>"),
    ("o", "struct<n: int64, s: string>"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines: Vec<_> = input.split(|&byte| byte == b'\n').collect();
    let mut alone = Vec::new();
    for line in &lines {
        check_syntax(line);
        let values = decode(&FIELDS, &[line]);
        if let ([ours], Ok(theirs)) = (&values[..], serde_json::from_slice::<Value>(line)) {
            check_values(ours, &theirs);
        }
        alone.extend(values);
    }
    // Twice over, so that each line also comes after its like.
    let twice: Vec<_> = lines.iter().flat_map(|line| [*line; 2]).collect();
    assert_eq!(
        decode(&FIELDS, &twice),
        alone.iter().flat_map(|value| [value.clone(), value.clone()]).collect::<Vec<_>>()
    );
    assert_eq!(decode(&FIELDS, &lines), alone);
});

/// The values of the messages that are accepted.
fn decode(fields: &[(&str, &str)], messages: &[&[u8]]) -> Vec<Value> {
    let options = fields.iter().fold(ValueOptions::json(), |options, (name, kind)| options.field(*name, *kind));
    let mut schema = RecordSchema::default();
    schema.declare(&options.on_error(OnError::SkipAll)).expect("the fields are valid");
    let mut builder = RecordsBuilder::new(&schema).expect("the schema is whole");
    for value in messages {
        let mut message = Message::default();
        message.value = Some(value);
        builder.push(&message);
    }
    let objects = builder.finish().expect("bad records are skipped").value_bytes();
    objects.iter().map(|json| serde_json::from_slice(json.unwrap_or(b"null")).expect("what we write is JSON")).collect()
}

/// The line is the value of a member that no field takes, so only its syntax counts.
fn check_syntax(line: &[u8]) {
    let object = [br#"{"\u0000":0,"_":"#, line, b"}"].concat();
    let is_accepted = !decode(&[("\0", "json")], &[&object]).is_empty();
    let has = |text: &[u8]| line.windows(text.len()).any(|window| window == text);
    let brackets = line.iter().filter(|byte| matches!(byte, b'[' | b'{')).count();
    match serde_json::from_slice::<Value>(&object) {
        Ok(_) => assert!(is_accepted || brackets >= 64, "only nesting past the limit may be refused"),
        // What `docs/records.md` allows beyond JSON. A number that no field takes may have any size.
        Err(error) if is_accepted => {
            let reason = error.to_string();
            let is_raw = reason.starts_with("control character") || str::from_utf8(line).is_err();
            assert!(is_raw || has(b"NaN") || has(b"Infinity") || reason.starts_with("number out of range"), "{reason}");
        }
        Err(_) => {}
    }
}

fn check_values(ours: &Value, theirs: &Value) {
    match (ours, theirs) {
        // A member that is not named exactly may have come from a name in another letter case.
        (Value::Object(ours), Value::Object(theirs)) => {
            let pairs = ours.iter().filter_map(|(name, ours)| Some((ours, theirs.get(name).filter(|_| name != "t")?)));
            pairs.for_each(|(ours, theirs)| check_values(ours, theirs));
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            assert_eq!(ours.len(), theirs.len());
            ours.iter().zip(theirs).for_each(|(ours, theirs)| check_values(ours, theirs));
        }
        (Value::Number(ours), Value::Number(theirs)) if ours.is_f64() || theirs.is_f64() => {
            assert_eq!(ours.as_f64(), theirs.as_f64());
        }
        _ => assert_eq!(ours, theirs),
    }
}
