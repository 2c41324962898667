use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use hybrid_source::{Error, Result};

use super::CustomFormat;

const COMPRESSED: [&str; 8] = ["gz", "gzip", "zst", "zstd", "snappy", "bz2", "xz", "lz4"];

/// How a file is encoded. Text may also be compressed with gzip, zstd, snappy, bzip2, xz or lz4.
#[derive(Clone)]
pub struct FileFormat(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Parquet,
    JsonLines,
    Json,
    Csv,
    Tsv,
    Avro,
    Text,
    /// Confluent's `.bin`: values as they are, each followed by a newline.
    Binary,
    /// The whole file is one value.
    Bytes,
    Sequence,
    Console,
    Custom(Arc<dyn CustomFormat>),
}

impl FileFormat {
    /// Parquet.
    pub const PARQUET: Self = Self(Kind::Parquet);
    /// One JSON value on each line.
    pub const JSON_LINES: Self = Self(Kind::JsonLines);
    /// JSON lines, one array of rows, or objects that span lines.
    pub const JSON: Self = Self(Kind::Json);
    /// Cells with a comma, semicolon, tab or bar between them.
    pub const CSV: Self = Self(Kind::Csv);
    /// Cells with a tab between them.
    pub const TSV: Self = Self(Kind::Tsv);
    /// An Avro container.
    pub const AVRO: Self = Self(Kind::Avro);
    /// Each line is one value.
    pub const TEXT: Self = Self(Kind::Text);

    /// The whole file is one value.
    pub const BYTES: Self = Self(Kind::Bytes);
    /// A Hadoop SequenceFile, as Secor writes them.
    pub const SEQUENCE: Self = Self(Kind::Sequence);
    /// What `kafka-console-consumer` prints, with its labels for the partition and the offset.
    pub const CONSOLE: Self = Self(Kind::Console);

    /// A format of your own.
    pub fn custom(format: impl CustomFormat) -> Self {
        Self(Kind::Custom(Arc::new(format)))
    }
}

impl Kind {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Self::Parquet,
            "jsonl" | "ndjson" => Self::JsonLines,
            "json" => Self::Json,
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "avro" => Self::Avro,
            "text" | "txt" | "log" | "bin" => Self::Text,
            "bytes" => Self::Bytes,
            "sequence" | "seq" => Self::Sequence,
            "console" => Self::Console,
            _ => return None,
        })
    }

    pub(crate) fn of_name(path: &str) -> Option<Self> {
        let mut extensions = path.rsplit('/').next()?.split_once('.')?.1.rsplit('.');
        let extension = extensions.find(|extension| !is_compression(extension))?;
        if extension.eq_ignore_ascii_case("bin") { Some(Self::Binary) } else { Self::named(extension) }
    }

    /// Whether a part can begin in the middle of a plain file.
    pub(crate) fn is_splittable(&self) -> bool {
        matches!(self, Self::Parquet | Self::JsonLines | Self::Json | Self::Text)
    }
}

fn is_compression(extension: &str) -> bool {
    COMPRESSED.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn is_compressed(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| is_compression(extension))
}

impl FromStr for FileFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || {
            let known = "parquet, jsonl, json, csv, tsv, avro, text, bytes, sequence or console";
            Error::config(format!("`{name}` is not a file format; use {known}"))
        };
        Kind::named(name).map(Self).ok_or_else(unknown)
    }
}

impl fmt::Debug for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::Parquet => "parquet",
            Kind::JsonLines => "jsonl",
            Kind::Json => "json",
            Kind::Csv => "csv",
            Kind::Tsv => "tsv",
            Kind::Avro => "avro",
            Kind::Text | Kind::Binary => "text",
            Kind::Bytes => "bytes",
            Kind::Sequence => "sequence",
            Kind::Console => "console",
            Kind::Custom(_) => "custom",
        })
    }
}
