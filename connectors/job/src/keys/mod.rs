//! The type of a job file: its keys, and what each takes. The parser refuses any other, and the JSON Schema is made
//! from these.

mod schema;
mod sinks;
mod sources;

use Kind::{Choice, Count, Duration, Flag, Pairs, Table, Text, Texts};
pub(crate) use sinks::{FILES_SINK, KAFKA_SINK};
pub(crate) use sources::{ARCHIVE, FILES, KAFKA};

#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    kind: Kind,
    about: &'static str,
    is_required: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Flag,
    Count,
    Duration,
    /// A list of strings, or one.
    Texts,
    Choice(&'static [&'static str]),
    /// A table with any keys.
    Pairs,
    Table(&'static [Key]),
    Either(&'static [Kind]),
}

/// The keys of one table, in groups that several tables may share.
pub(crate) type KeyGroups = &'static [&'static [Key]];

const fn key(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, about, is_required: false }
}

const fn required(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, about, is_required: true }
}

pub(crate) fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}

/// For a connector that the program has from its start to its end.
pub(crate) fn leaked(groups: KeyGroups) -> crate::Keys {
    let mut keys = groups.concat();
    let all = names(&keys).leak();
    keys.retain(|key| matches!(key.kind, Texts));
    crate::Keys { all, lists: names(&keys).leak() }
}

const STORE_OPTIONS: Key = key("options", Pairs, "Settings of the cloud store. The default is the environment.");
const BROKERS: Key = required("brokers", Texts, "HOST:PORT, or a list.");
const KAFKA_OPTIONS: Key = key("options", Pairs, "librdkafka's settings.");
const REGISTRY_URL: Key = required("url", Text, "The schema registry's address.");
const USERNAME: Key = key("username", Text, "For HTTP's basic authentication.");
const PASSWORD: Key = key("password", Text, "Best given as a variable, such as ${REGISTRY_PASSWORD}.");
const SCHEMA: Key = key("schema", Text, "An .avsc or .proto file.");
const MESSAGE: Key = key("message", Text, "The message's name in a .proto file, such as shop.Order.");

pub(crate) const JOB: &[Key] = &[
    key("parallelism", Count, "Readers, from 1 to 1,024. The default is the number of cores."),
    key("rate", Text, "A limit, such as 20MB/s or 5000 records/s."),
    key("retry_for", Duration, "How long to wait for a broker or store that is unavailable. The default is 5m."),
    key("value", Table(VALUE), "How values are decoded."),
    key("handoff", Table(HANDOFF), "What the switch to Kafka accepts."),
    key("event_time", Table(EVENT_TIME), "Watermarks."),
    key("checkpoint", Table(CHECKPOINT), "Where the job keeps its place. Without it, each run starts anew."),
];

pub(crate) const VALUE: &[Key] = &[
    key("format", Choice(&["bytes", "json", "connect-json", "avro", "protobuf"]), "The format of the messages."),
    key("fields", Pairs, "Names and types. Other fields are left out, unless `infer` is set."),
    key("infer", Flag, "Keep the fields that are not declared too."),
    key("grow", Flag, "False stops the job before a record that needs a wider schema."),
    key("ignore", Pairs, "Names and types of fields that are decoded only to look for a record in a file."),
    key("decimals", Choice(&["number", "base64"]), "How JSON spells decimals. Kafka Connect's are base64."),
    key("timestamp_field", Text, "Gives the record's timestamp wherever it is not null."),
    key("key_field", Text, "Fills in a missing key."),
    key("on_error", Choice(&["fail", "skip", "skip_all"]), "What a bad record does."),
    SCHEMA,
    MESSAGE,
    key("registry", Table(&[REGISTRY_URL, USERNAME, PASSWORD]), "For messages that name a schema in it."),
];

pub(crate) const HANDOFF: &[Key] = &[
    key("accept", Texts, "Offsets to go on without, such as orders/2:60-69."),
    key("on_gap", Choice(&["fail", "skip"]), "Skip accepts any gap."),
    key("on_aborted", Choice(&["fail", "keep"]), "Keep accepts aborted records in history that Kafka cannot replace."),
    key("on_overlap", Choice(&["fail", "repeat"]), "Repeat accepts duplicates where no exact cut exists."),
    key("verify", Flag, "Compare history's last records with Kafka's. The default is true."),
    key("at", Text, "A time or `newest`, for files with no offsets."),
    key(
        "lookback",
        Duration,
        "How long before its event time a message may have been written. Without it, all are read.",
    ),
];

pub(crate) const EVENT_TIME: &[Key] = &[
    required("delay", Duration, "How far out of order records may be."),
    key("max_drift", Duration, "How far one split may run ahead of the watermark."),
    key("idle_after", Duration, "A split that is silent for this long holds nothing back."),
    key("max_jump", Duration, "How far ahead of the others one record's time may be."),
];

pub(crate) const CHECKPOINT: &[Key] = &[
    // The service chooses it for its jobs.
    key("url", Text, "A folder, or a cloud URL."),
    STORE_OPTIONS,
    key("interval", Duration, "The default is 5m with a files sink, and else 10s."),
];
