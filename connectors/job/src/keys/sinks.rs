use super::Kind::{Choice, Count, Either, Flag, Pairs, Table, Text, Texts};
use super::{
    BROKERS, KAFKA_OPTIONS, KeyGroups, Kind, MESSAGE, PASSWORD, REGISTRY_URL, SCHEMA, STORE_OPTIONS, USERNAME, key,
    required,
};

const REGISTRY: Kind = Table(&[
    REGISTRY_URL,
    USERNAME,
    PASSWORD,
    key("framed", Texts, "Subjects, such as orders-key, whose bytes begin with a schema's id."),
    key("unframed", Texts, "Subjects whose bytes only look as if they did."),
]);

pub(crate) const FILES_SINK: KeyGroups = &[&[
    required("url", Text, "A folder of its own, or a cloud URL."),
    STORE_OPTIONS,
    key("format", Choice(&["parquet", "jsonl"]), "The default is parquet."),
    key("roll", Either(&[Count, Text]), "The size at which a file ends. The default is 128MiB."),
    key("partition_by", Choice(&["date", "hour"]), "Folders by timestamp, in UTC."),
    key("flatten", Flag, "A decoded value's fields are columns of their own."),
    key("values_only", Flag, "They are the only columns, so the folder is a plain table and no archive."),
]];

pub(crate) const KAFKA_SINK: KeyGroups = &[&[
    BROKERS,
    required("topic", Text, "A name, or a template such as eu.{topic}."),
    KAFKA_OPTIONS,
    key("transactional_id", Text, "No other job may use it, and it cannot change."),
    key("offset_header", Text, "Adds a header of this name, with the record's place in its source."),
    key("partitioning", Choice(&["keep", "key"]), "The default goes by the topics' sizes."),
    key("timestamp", Choice(&["keep", "now"]), "The default is keep."),
    key("retention", Text, "A duration, or forever. Older records are refused."),
    key("create_topics", Flag, "Make the topics, and add partitions to them."),
    key("topic_settings", Pairs, "For the topics that it makes."),
    key("encode", Choice(&["avro", "protobuf", "json", "connect-json"]), "The format to write decoded values in."),
    SCHEMA,
    MESSAGE,
    key("registry", REGISTRY, "The target's."),
]];
