//! The `[sink]` table.

use std::path::Path;
use std::time::Duration;

use hybrid_source::{BoxSink, Result, Sink};
use hybrid_source_files::{FileFormat, FileSink, TimeFolders};
use hybrid_source_kafka::{KafkaSink, KafkaSinkBuilder, Partitioning};
use hybrid_source_records::{Encoding, Records};

use crate::settings::{SchemaFile, registry, schema_file};
use crate::spec::{expand_table, parse_table};
use crate::{Connectors, Section};

/// The sink that a job file names.
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a job has one, and programs match on it")]
pub enum JobSink {
    /// `type = "files"`
    Files(FileSink),
    /// `type = "kafka"`
    Kafka(KafkaSink),
    /// A `type` that a program has [added](Connectors::sink)
    Other(BoxSink<Records>),
}

impl JobSink {
    /// Reads the keys of a `[sink]` table, without that heading. `None` stands for standard output.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Option<Self>> {
        let table = expand_table(parse_table(text)?)?;
        Ok(Connectors::default().make_sink("", table, base.as_ref())?.map(|make| make()))
    }

    /// What a [factory](Connectors::sink) returns, for a sink that each run takes a copy of.
    pub fn each_run(sink: impl Sink<Batch = Records> + Clone + Sync) -> MakeSink {
        Box::new(move || Self::Other(BoxSink::new(sink.clone())))
    }

    /// Whichever it is.
    pub fn boxed(self) -> BoxSink<Records> {
        match self {
            Self::Files(sink) => BoxSink::new(sink),
            Self::Kafka(sink) => BoxSink::new(sink),
            Self::Other(sink) => sink,
        }
    }
}

/// Makes a sink anew for each run.
pub type MakeSink = Box<dyn Fn() -> JobSink + Send + Sync>;

pub(crate) fn files(section: &mut Section, base: &Path) -> Result<MakeSink> {
    let mut builder = FileSink::builder(section.required_string("url")?).base(base);
    for (key, value) in section.options()? {
        builder = builder.option(key, value);
    }
    if section.choice("format", &[("parquet", false), ("jsonl", true)])? == Some(true) {
        builder = builder.format(FileFormat::JSON_LINES);
    }
    let size = |value: toml::Value| match value.as_str() {
        Some(text) => parse_size::parse_size(text).ok(),
        None => value.as_integer()?.try_into().ok(),
    };
    if let Some(bytes) = section.typed("roll", "a size such as \"128MB\"", size)? {
        builder = builder.roll(bytes);
    }
    if let Some(folders) =
        section.choice("partition_by", &[("date", TimeFolders::Date), ("hour", TimeFolders::Hour)])?
    {
        builder = builder.partition_by(folders);
    }
    builder = builder.flatten(section.flag("flatten")?.unwrap_or(false));
    builder = builder.values_only(section.flag("values_only")?.unwrap_or(false));
    let make = builder.build().map_err(|error| error.context("sink"))?.into_maker();
    Ok(Box::new(move || JobSink::Files(make())))
}

pub(crate) fn kafka(section: &mut Section, base: &Path) -> Result<MakeSink> {
    let brokers = section.strings("brokers")?;
    let mut builder =
        KafkaSink::builder(section.required("brokers", brokers)?.join(","), section.required_string("topic")?);
    for (key, value) in section.options()? {
        builder = builder.option(key, value);
    }
    if let Some(id) = section.string("transactional_id")? {
        builder = builder.transactional_id(id);
    }
    if let Some(name) = section.string("offset_header")? {
        builder = builder.offset_header(name);
    }
    if let Some(rule) = section.choice("partitioning", &[("keep", Partitioning::Keep), ("key", Partitioning::Key)])? {
        builder = builder.partitioning(rule);
    }
    builder = builder.keep_timestamps(section.choice("timestamp", &[("keep", true), ("now", false)])?.unwrap_or(true));
    let length = |value: toml::Value| match value.as_str()? {
        "forever" => Some(Duration::MAX),
        text => humantime::parse_duration(text).ok(),
    };
    if let Some(retention) = section.typed("retention", "a duration such as \"30d\", or \"forever\"", length)? {
        builder = builder.retention(retention);
    }
    builder = builder.create_topics(section.flag("create_topics")?.unwrap_or(false));
    for (name, value) in section.pairs("topic_settings")? {
        builder = builder.topic_setting(name, value);
    }
    builder = with_formats(builder, section, base)?;
    let make = builder.build().map_err(|error| error.context("sink"))?.into_maker();
    Ok(Box::new(move || JobSink::Kafka(make())))
}

fn with_formats(mut builder: KafkaSinkBuilder, section: &mut Section, base: &Path) -> Result<KafkaSinkBuilder> {
    let encodings = [
        ("avro", Encoding::Avro),
        ("protobuf", Encoding::Protobuf),
        ("json", Encoding::Json),
        ("connect-json", Encoding::ConnectJson),
    ];
    let encoding = section.choice("encode", &encodings)?;
    if let Some(encoding) = encoding {
        builder = builder.encode(encoding);
    }
    builder = match schema_file(section, base, encoding.map(|encoding| encoding == Encoding::Protobuf))? {
        Some(SchemaFile::Avro(text)) => builder.avro_schema(text),
        Some(SchemaFile::Protobuf(message)) => builder.protobuf(message),
        None => builder,
    };
    if let Some(name) = section.string("message")? {
        builder = builder.message(name);
    }
    let Some(mut own) = section.section("registry")? else { return Ok(builder) };
    builder = builder.registry(registry(&mut own)?);
    for (key, is_framed) in [("framed", true), ("unframed", false)] {
        for subject in own.strings(key)?.unwrap_or_default() {
            builder = builder.framed(subject, is_framed);
        }
    }
    own.finish().map(|()| builder)
}
