//! The `[sink]` table.

use std::path::Path;
use std::time::Duration;

use hybrid_source::Result;
use hybrid_source_files::{FileFormat, FileSink, TimeFolders};
use hybrid_source_kafka::{KafkaSink, Partitioning};

use crate::section::Section;

/// The sink that a job file names.
#[non_exhaustive]
pub enum JobSink {
    /// `type = "files"`
    Files(FileSink),
    /// `type = "kafka"`
    Kafka(KafkaSink),
}

impl JobSink {
    /// Reads the keys of a `[sink]` table, without that heading. `None` stands for standard output.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Option<Self>> {
        Ok(sink(Section::parse(text)?, base.as_ref())?.map(|make| make()))
    }
}

/// Makes the sink anew for each run.
pub(crate) type MakeSink = Box<dyn Fn() -> JobSink + Send + Sync>;

/// `None` stands for standard output.
pub(crate) fn sink(mut section: Section, base: &Path) -> Result<Option<MakeSink>> {
    type Parse = fn(Section, &Path) -> Result<MakeSink>;
    let parse = section.choice("type", &[("stdout", None), ("files", Some(files as Parse)), ("kafka", Some(kafka))])?;
    match section.required("type", parse)? {
        Some(parse) => parse(section, base).map(Some),
        None => section.finish().map(|()| None),
    }
}

fn files(mut section: Section, base: &Path) -> Result<MakeSink> {
    let mut builder = FileSink::builder(section.required_string("url")?).base(base);
    for (key, value) in section.options()? {
        builder = builder.option(key, value);
    }
    if section.choice("format", &[("parquet", false), ("jsonl", true)])? == Some(true) {
        builder = builder.format(FileFormat::JSON_LINES);
    }
    let size = |value: toml::Value| value.as_str().map_or_else(|| value.as_integer()?.try_into().ok(), parse_size);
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
    section.finish()?;
    let make = builder.build().map_err(|error| error.context("sink"))?.into_maker();
    Ok(Box::new(move || JobSink::Files(make())))
}

fn kafka(mut section: Section, _: &Path) -> Result<MakeSink> {
    let brokers = section.strings("brokers")?;
    let builder =
        KafkaSink::builder(section.required("brokers", brokers)?.join(","), section.required_string("topic")?);
    let mut builder = section.options()?.into_iter().fold(builder, |builder, (key, value)| builder.option(key, value));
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
    section.finish()?;
    let make = builder.build().map_err(|error| error.context("sink"))?.into_maker();
    Ok(Box::new(move || JobSink::Kafka(make())))
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let units = [
        ("", 1),
        ("B", 1),
        ("kB", 1_000),
        ("MB", 1_000_000),
        ("GB", 1_000_000_000),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
    ];
    let (_, scale) = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    Some((number.parse::<f64>().ok()? * f64::from(scale)) as u64)
}
