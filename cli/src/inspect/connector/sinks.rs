//! Each archiver's own settings.

use hybrid_source::{Error, Result};
use regex::Regex;
use toml::Table;

use super::Connector;
use super::config::Config;
use crate::ad_hoc::{merge, nested};

const AIVEN_NAMES: &str = "{{topic}}-{{partition}}-{{start_offset}}";
const NOT_OF_AN_ENVELOPE: [&str; 6] =
    ["columns.partition", "columns.offset", "columns.timestamp", "columns.key", "columns.value", "columns.headers"];
/// Each store's scheme, and the settings that name a bucket in it.
const BUCKETS: [(&str, &[&str]); 3] = [
    ("s3", &["s3.bucket.name", "aws.s3.bucket.name", "aws_s3_bucket", "secor.s3.bucket"]),
    ("gs", &["gcs.bucket.name", "secor.gs.bucket"]),
    ("az", &["azblob.container.name", "azure.storage.container.name"]),
];
/// Our options of a store, and the archivers' names for them.
const STORE_OPTIONS: [(&str, &[&str]); 6] = [
    ("endpoint", &["store.url", "aws.s3.endpoint", "aws.endpoint", "connect.s3.custom.endpoint"]),
    ("region", &["s3.region", "aws.s3.region", "aws.region", "connect.s3.aws.region"]),
    ("access_key_id", &["aws.access.key.id", "aws.access.key", "connect.s3.aws.access.key"]),
    ("secret_access_key", &["aws.secret.access.key", "aws.secret.key", "connect.s3.aws.secret.key"]),
    ("account_name", &["azblob.account.name"]),
    ("account_key", &["azblob.account.key"]),
];
const CATALOG: [(&str, &str); 3] = [
    ("catalog", "iceberg.catalog.uri"),
    ("warehouse", "iceberg.catalog.warehouse"),
    ("token", "iceberg.catalog.token"),
];

/// Confluent's sink takes the separator with Java's escapes.
fn require_lines(config: &Config) -> Result<()> {
    let is_other = config.given("format.bytearray.separator").is_some_and(|own| own != "\n" && own != r"\n");
    if is_other && config.class("format.class") == Some("ByteArrayFormat") {
        return Err(Error::config("its format.bytearray.separator is not a newline, and such files cannot be read")
            .with_help("copy the files with a newline in place of each separator, and inspect that folder"));
    }
    Ok(())
}

impl Connector {
    pub(super) fn read_the_sink(&mut self, config: &Config) -> Result<()> {
        let class = config.get("connector.class").unwrap_or_default();
        if class.contains("Source") {
            return Err(Error::config("it is of a source connector, which writes no files")
                .with_help("give the configuration of the sink that archives the topic"));
        }
        if config.has_any("secor.") {
            self.set("layout", "secor", "the configuration is Secor's");
            self.locate(config, config.first(&["secor.s3.path", "secor.gs.path"]).unwrap_or_default());
        } else if class.contains("Iceberg") {
            self.read_iceberg(config);
        } else if class.starts_with("io.lenses.") {
            self.read_lenses(config);
        } else if class.starts_with("io.aiven.") || class.starts_with("Aiven") {
            self.read_aiven(config)?;
        } else if ["S3_SINK", "S3Sink", "GcsSink", "AzureBlobStorageSink", "HdfsSink", "Hdfs3Sink"]
            .iter()
            .any(|own| class.contains(own))
        {
            require_lines(config)?;
            self.read_confluent(config);
        } else {
            return Err(Error::config("its `connector.class` is missing, or is none of the sinks that are known")
                .with_help(
                    "those are Confluent's, Aiven's and Lenses's for object stores, Iceberg's, and Secor; \
                 for any other, inspect its folder",
                ));
        }
        Ok(())
    }

    fn locate(&mut self, config: &Config, prefix: &str) {
        if let Some((scheme, bucket)) = BUCKETS.iter().find_map(|(scheme, keys)| Some((scheme, config.first(keys)?))) {
            self.set_place(config, &format!("{scheme}://{bucket}"), prefix);
        }
    }

    fn set_place(&mut self, config: &Config, bucket: &str, prefix: &str) {
        self.place = nested("url", format!("{bucket}/{}", prefix.trim_matches('/')).trim_end_matches('/'));
        for (option, keys) in STORE_OPTIONS {
            if let Some(value) = config.first(keys) {
                merge(&mut self.place, nested("options", nested(option, value)));
            }
        }
    }

    fn read_confluent(&mut self, config: &Config) {
        let mut prefix = config.given("topics.dir").unwrap_or("topics").to_owned();
        // Other connectors may write beside it, under their own topics' names.
        if let [topic] = &self.topics[..] {
            prefix = format!("{prefix}/{topic}");
        }
        self.locate(config, &prefix);
        match config.get("file.delim").filter(|own| *own != "+").map(regex::escape) {
            None => self.set("layout", "confluent", "the connector is Confluent's"),
            Some(mark) => {
                // Files of keys and headers do not fit, and so are refused.
                let ending = r"\.(?:json|avro|bin|(?:snappy\.|gz\.|zstd\.)?parquet)(?:\.gz)?$";
                let pattern = format!(r"(?P<topic>[^/]+){mark}(?P<partition>\d+){mark}(?P<first>\d+){ending}");
                self.set("layout.pattern", pattern, "from the connector's file.delim");
                self.set("layout.rows", "confluent", "from the connector's file.delim");
                if config.class("partitioner.class").is_none_or(|class| class == "DefaultPartitioner") {
                    self.set("interleaved", false, "the connector has the default partitioner");
                }
            }
        }
        self.drops_tombstones = config.is("behavior.on.null.values", "ignore");
        self.writes_decimals_as_numbers = config.is("json.decimal.format", "numeric");
        if config.class("format.class") == Some("JsonFormat") {
            self.spell_json(config);
        }
    }

    /// JSON has bytes in base64, and strings as they are.
    fn spell_json(&mut self, config: &Config) {
        let reason = "how the connector's converters spell them in JSON";
        for (path, converter) in
            [("bytes.key", "key.converter"), ("bytes.value", "value.converter"), ("bytes.headers", "header.converter")]
        {
            match config.class(converter) {
                Some("ByteArrayConverter") => self.set(path, "base64", reason),
                Some("StringConverter") if path != "bytes.headers" => self.set(path, "text", reason),
                _ => {}
            }
        }
    }

    fn read_aiven(&mut self, config: &Config) -> Result<()> {
        let template = config.get("file.name.template").unwrap_or(AIVEN_NAMES);
        let prefix = config.first(&["file.name.prefix", "aws.s3.prefix", "aws_s3_prefix"]).unwrap_or_default();
        let whole = format!("{prefix}{template}");
        let fixed = whole.split("{{").next().unwrap_or_default();
        let folders = fixed.rsplit_once('/').map_or("", |(folders, _)| folders);
        self.locate(config, folders);

        // Padding and a time's unit do not change which part of a name is which.
        let parameters = Regex::new(r"\{\{\s*(\w+)[^}]*\}\}").map_err(Error::config)?;
        let whole = parameters.replace_all(&whole, "{{$1}}");
        if !whole.contains("{{start_offset}}") || !whole.contains("{{partition}}") {
            return Err(Error::config(
                "its file.name.template has no partition and offset, so its files are a snapshot",
            )
            .with_help("inspect their folder without the configuration, to read them as plain files"));
        }
        let name = whole.rsplit('/').next().unwrap_or_default();
        let is_usual = name
            .strip_prefix(AIVEN_NAMES)
            .is_some_and(|rest| rest.is_empty() || (rest.starts_with('.') && !rest.contains("{{")));
        let is_csv = config.get("format.output.type").is_none_or(|kind| kind.eq_ignore_ascii_case("csv"));
        if is_usual {
            self.set("layout", "aiven", "the connector is Aiven's");
        } else {
            let reason = "from the connector's file.name.template";
            self.set("layout.pattern", pattern_of(whole.strip_prefix(folders).unwrap_or(&whole)), reason);
            self.set("layout.rows", "aiven", reason);
            if !whole.contains("{{timestamp}}") && !whole.contains("{{key}}") {
                self.set("interleaved", false, "the names have no time and no key");
            }
        }
        let fields = config.list("format.output.fields");
        if !fields.is_empty() && !fields.iter().any(|field| field.eq_ignore_ascii_case("value")) {
            return Err(Error::config("its format.output.fields has no `value`, so its files do not hold the records")
                .with_help("to read what they have, use `hybrid cat` with layout = \"none\""));
        }
        if !is_csv && config.is("format.output.envelope", "false") {
            for path in NOT_OF_AN_ENVELOPE {
                self.set(path, "", "with no envelope, every column is a field of the value");
            }
        }
        if is_csv && !fields.is_empty() && fields != ["value"] {
            self.set("header", fields, "the connector's format.output.fields");
        }
        if is_csv && config.is("format.output.fields.value.encoding", "none") {
            self.set("bytes.value", "text", "the connector does not encode values");
        }
        if config.is("format.output.type", "json") || config.is("format.output.type", "jsonl") {
            self.spell_json(config);
        }
        Ok(())
    }

    fn read_lenses(&mut self, config: &Config) {
        self.set("layout", "lenses", "the connector is Lenses's");
        let stores = [("s3", "connect.s3.kcql"), ("gs", "connect.gcpstorage.kcql"), ("az", "connect.datalake.kcql")];
        let Some((scheme, kcql)) = stores.into_iter().find_map(|(scheme, key)| Some((scheme, config.get(key)?))) else {
            return;
        };
        let Ok(target) = Regex::new(r"(?i)\binsert\s+into\s+`?([^\s`:]+)(?::([^\s`]+))?") else { return };
        let mut places = Vec::from_iter(
            target.captures_iter(kcql).map(|found| (found[1].to_owned(), found.get(2).map_or("", |own| own.as_str()))),
        );
        places.dedup();
        if let [(bucket, prefix)] = &places[..] {
            self.set_place(config, &format!("{scheme}://{bucket}"), prefix);
        }
    }

    fn read_iceberg(&mut self, config: &Config) {
        let is_rest = config.is("iceberg.catalog.type", "rest")
            || config.class("iceberg.catalog.catalog-impl") == Some("RESTCatalog");
        let [name] = &config.list("iceberg.tables")[..] else { return };
        if !is_rest || config.get("iceberg.catalog.uri").is_none() {
            return;
        }
        let mut table =
            Table::from_iter(CATALOG.iter().filter_map(|(own, key)| Some((own.to_string(), config.get(key)?.into()))));
        if let Some((id, secret)) = config.get("iceberg.catalog.credential").and_then(|login| login.split_once(':')) {
            table.extend([("client_id".to_owned(), id.into()), ("client_secret".to_owned(), secret.into())]);
        }
        self.place = nested("url", name.as_str());
        self.place.insert("table".into(), table.into());
    }
}

/// A template's variables become groups. One that comes again, as in a folder and in the name, is only matched.
fn pattern_of(template: &str) -> String {
    let (mut pattern, mut rest) = (String::new(), template.trim_start_matches('/'));
    while let Some((text, (variable, after))) =
        rest.split_once("{{").and_then(|(text, after)| Some((text, after.split_once("}}")?)))
    {
        let (group, content) = match variable {
            "topic" => ("topic", "[^/]+"),
            "partition" => ("partition", r"\d+"),
            "start_offset" => ("first", r"\d+"),
            "key" => ("", "[^/]+"),
            _ => ("", r"[\d-]+"),
        };
        let is_new = !group.is_empty() && !pattern.contains(&format!("<{group}>"));
        pattern += &regex::escape(text);
        pattern += &if is_new { format!("(?P<{group}>{content})") } else { content.into() };
        rest = after;
    }
    format!(r"{pattern}{}(?:\.[a-z0-9]+)*$", regex::escape(rest))
}
