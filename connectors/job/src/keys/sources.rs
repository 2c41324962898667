use super::Kind::{Choice, Count, Duration, Either, Flag, Pairs, Table, Text, Texts};
use super::{BROKERS, KAFKA_OPTIONS, Key, KeyGroups, Kind, STORE_OPTIONS, key, required};

const SPELLING: Kind = Choice(&["text", "base64"]);
const SPELLINGS: Kind = Table(&[
    key("key", SPELLING, "How keys are spelled."),
    key("value", SPELLING, "How values are spelled."),
    key("headers", SPELLING, "How the values of headers are spelled."),
]);
const COLUMNS: Kind = Table(&[
    key("topic", Text, "The column with the topic."),
    key("partition", Text, "The column with the partition."),
    key("offset", Text, "The column with the offset."),
    key("timestamp", Text, "The column with Kafka's timestamp."),
    key("key", Text, "The column with the key."),
    key("value", Text, "The column with the value."),
    key("headers", Text, "The column with the headers."),
]);
const CATALOG: Kind = Table(&[
    required("catalog", Text, "The URL of an Iceberg REST catalog."),
    key("name", Text, "The table's name, such as db.orders."),
    key("warehouse", Text, "The warehouse to ask the catalog for."),
    key("prefix", Text, "In place of the prefix that the catalog gives."),
    key("token", Text, "A bearer token."),
    key("client_id", Text, "For OAuth's client credentials."),
    key("client_secret", Text, "For OAuth's client credentials."),
    key("oauth_url", Text, "Where to ask for a token."),
    key("scope", Text, "The scope of that token."),
    key("sigv4", Text, "The AWS service to sign requests for, such as glue or s3tables."),
]);
const LAYOUT: Kind = Either(&[
    Choice(&["columns", "confluent", "aiven", "lenses", "secor", "kcat", "console"]),
    Table(&[
        required("pattern", Text, "A regular expression with the groups partition, topic, first and last."),
        key("rows", Choice(&["confluent", "aiven", "lenses", "secor"]), "The archiver that wrote the rows."),
    ]),
]);
/// A word, a time, or offsets by topic and partition.
const POSITION: Kind = Either(&[Text, Pairs]);

const STORED: &[Key] = &[
    key("url", Text, "A path, or an s3://, gs:// or az:// URL, with wildcards if you like."),
    key("table", CATALOG, "A table in a catalog, in place of `url`."),
    key("version", Either(&[Count, Text]), "A Delta version, an Iceberg snapshot's id, or a time."),
    key("accept_updates", Flag, "Take a table's rows as they are, though some were updated in place."),
    STORE_OPTIONS,
    key("format", Text, "parquet, jsonl, json, csv, tsv, avro, text, bytes, sequence or console."),
    key("columns", COLUMNS, "Other names than Spark's. An empty one says that no column has the role."),
    key("encode", Choice(&["json"]), "Turns columns into bytes."),
    key("header", Texts, "The columns of CSV that has no header."),
    key("delimiter", Text, "What separates the cells of CSV."),
    key("null", Text, "The CSV cell that is null, as an empty one is."),
    key("bytes", Either(&[SPELLING, SPELLINGS]), "How a text format spells keys, values and headers."),
    key("sparse", Flag, "Offsets have holes, from transactions, compaction or a filter."),
];

pub(crate) const FILES: KeyGroups = &[
    STORED,
    &[
        key("split_size", Count, "Bytes in one part of a large file."),
        key("time_ordered", Flag, "Names and rows are in time order."),
        key("watch", Duration, "Look for new files this often."),
        key("forget_after", Duration, "Forget watched files that are this old."),
    ],
];

pub(crate) const ARCHIVE: KeyGroups = &[
    STORED,
    &[
        key("layout", LAYOUT, "How the archiver names its files. The default is columns."),
        key("topics", Texts, "The default is Kafka's, or all."),
        key("unordered", Flag, "Accepts records out of offset order, from files with no offsets that interleave."),
        key("interleaved", Flag, "Whether one partition's files may hold offsets between each other's."),
        key("start", POSITION, "previous, earliest, a time such as `2d ago`, or offsets."),
        key("stop", POSITION, "latest, a time such as `1h ago`, or offsets."),
    ],
];

pub(crate) const KAFKA: KeyGroups = &[&[
    BROKERS,
    key("topics", Texts, "The topics to read."),
    key("pattern", Text, "In place of `topics`: a regular expression for the whole name."),
    key("partitions", Texts, "In place of `topics`: a list such as orders/0."),
    KAFKA_OPTIONS,
    key("commit_group", Text, "Commit the positions here after each checkpoint."),
    key("group", Text, "The group for a start at `committed`."),
    key("drop_deleted_topics", Flag, "Go on when a topic of the pattern is deleted."),
    key("discover", Duration, "How often to look for new partitions and topics. The default is 30s."),
    key("compacted", Flag, "For a user who may not read the topic's settings."),
    key("start", POSITION, "previous, earliest, latest, committed, committed-or-earliest, a time, or offsets."),
    key("stop", POSITION, "never, latest, a time such as `1h ago`, or offsets."),
]];
