//! What an archiver's file names say.

use std::fmt;
use std::str::FromStr;

use hybrid_source::{Error, Result};
use regex::Regex;

use crate::FileFormat;
use crate::format::Wrapping;

const CONFLUENT: &str = r"^(?P<topic>[^+]+)\+(?P<partition>[0-9]+)\+(?P<first>[0-9]+)(?:\+(?P<last>[0-9]+))?(?:\.|$)";
const AIVEN: &str = r"^(?P<topic>.+)-(?P<partition>[0-9]+)-(?P<first>[0-9]+)(?:\.[a-z][a-z0-9]*)*$";
const LENSES: &str =
    r"(?P<topic>[^/]+)/(?P<partition>[0-9]+)/(?P<last>[0-9]+)(?:_[0-9]+_(?P<newest>[0-9]+)[^/]*)?\.[^/]+$";
const LENSES_BY_FIELD: &str =
    r"(?P<topic>[^/(]+)\((?P<partition>[0-9]+)_(?P<last>[0-9]+)(?:_[0-9]+_(?P<newest>[0-9]+))?\)[^/]*\.[^/]+$";
const SECOR: &str =
    r"(?P<topic>[^/=]+)/(?:[^/=]+=[^/]*/)*[0-9]+_(?P<partition>[0-9]+)_(?P<first>[0-9]{20})(?:\.[^/]*)?$";

/// How an archiver names its files, and so what their offsets mean.
///
/// ```
/// use hybrid_source_connectors::{ArchiveSource, Layout};
///
/// let history = ArchiveSource::builder("lake/orders", "aiven".parse::<Layout>()?).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
pub struct Layout {
    archiver: Archiver,
    /// Whose rows the files have. It differs only for a pattern of the user's own.
    writer: Archiver,
    patterns: Vec<Regex>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Archiver {
    Columns,
    Kcat,
    Console,
    Confluent,
    Aiven,
    Lenses,
    Secor,
    Custom,
}

const KNOWN: [Archiver; 7] = [
    Archiver::Columns,
    Archiver::Kcat,
    Archiver::Console,
    Archiver::Confluent,
    Archiver::Secor,
    Archiver::Lenses,
    Archiver::Aiven,
];

/// What one name says.
#[derive(Debug)]
pub(super) struct Name<'a> {
    pub(super) topic: Option<&'a str>,
    pub(super) partition: i32,
    pub(super) first: Option<i64>,
    pub(super) last: Option<i64>,
    pub(super) newest_time: Option<i64>,
    /// Whether its place is that of the archiver's default partitioner, whose files never interleave.
    pub(super) is_unbroken: bool,
}

impl Layout {
    /// Any names. The rows have `partition` and `offset` columns, as in a Spark dump.
    pub fn columns() -> Self {
        Self::of(Archiver::Columns)
    }

    /// Confluent's S3 and HDFS sinks: `orders+3+0000001000.json.gz`.
    pub fn confluent() -> Self {
        Self::of(Archiver::Confluent)
    }

    /// Aiven's sinks: `orders-3-1000.gz`.
    pub fn aiven() -> Self {
        Self::of(Archiver::Aiven)
    }

    /// The Lenses sink, which names a file for its last offset: `orders/3/000000001999_MIN_MAX.json`.
    pub fn lenses() -> Self {
        Self::of(Archiver::Lenses)
    }

    /// Secor: `orders/dt=2026-01-05/1_3_00000000000000001000`.
    pub fn secor() -> Self {
        Self::of(Archiver::Secor)
    }

    /// The output of `kcat -J`.
    pub fn kcat() -> Self {
        Self::of(Archiver::Kcat)
    }

    /// The output of `kafka-console-consumer`, with `print.partition` and `print.offset`.
    pub fn console() -> Self {
        Self::of(Archiver::Console)
    }

    /// Your own names. The regular expression is looked for in each file's path. It has the groups
    /// `partition`, and may have `topic`. Unless the rows have offsets, it needs `first` or `last` (inclusive) or both.
    ///
    /// ```
    /// let layout = hybrid_source_connectors::Layout::custom(r"p(?P<partition>\d+)/from-(?P<first>\d+)\.jsonl$")?;
    /// # Ok::<(), hybrid_source::Error>(())
    /// ```
    pub fn custom(pattern: &str) -> Result<Self> {
        let pattern = Regex::new(pattern).map_err(|error| Error::config(format!("the layout's pattern: {error}")))?;
        let has = |group| pattern.capture_names().any(|name| name == Some(group));
        if !has("partition") {
            return Err(Error::config("the layout's pattern needs the group (?P<partition>...)"));
        }
        Ok(Self { archiver: Archiver::Custom, writer: Archiver::Custom, patterns: vec![pattern] })
    }

    /// For a [`custom`](Self::custom) layout: the rows are as that other layout's archiver writes them.
    ///
    /// ```
    /// use hybrid_source_connectors::Layout;
    ///
    /// let layout = Layout::custom(r"(?P<partition>\d+)/(?P<first>\d+)\.gz$")?.with_rows_of(&Layout::aiven());
    /// # Ok::<(), hybrid_source::Error>(())
    /// ```
    #[must_use]
    pub fn with_rows_of(self, other: &Self) -> Self {
        if self.archiver == Archiver::Custom { Self { writer: other.writer, ..self } } else { self }
    }

    fn of(archiver: Archiver) -> Self {
        let patterns: &[&str] = match archiver {
            Archiver::Confluent => &[CONFLUENT],
            Archiver::Aiven => &[AIVEN],
            Archiver::Lenses => &[LENSES, LENSES_BY_FIELD],
            Archiver::Secor => &[SECOR],
            Archiver::Columns | Archiver::Kcat | Archiver::Console | Archiver::Custom => &[],
        };
        Self {
            archiver,
            writer: archiver,
            patterns: patterns
                .iter()
                .map(|pattern| Regex::new(pattern).expect("the patterns above are valid"))
                .collect(),
        }
    }

    pub(super) fn is_columns(&self) -> bool {
        self.archiver == Archiver::Columns
    }

    /// Whether it goes by the files' names, and not only by their rows.
    pub fn has_names(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether names say where their files begin or end, and not only whose they are.
    pub(super) fn names_offsets(&self) -> bool {
        self.patterns.iter().flat_map(Regex::capture_names).any(|name| matches!(name, Some("first" | "last")))
    }

    /// The format that all its files have, whatever their names.
    pub(super) fn format(&self) -> Option<FileFormat> {
        (self.writer == Archiver::Console).then_some(FileFormat::CONSOLE)
    }

    pub(super) fn has_side_files(&self) -> bool {
        self.archiver == Archiver::Confluent
    }

    pub(super) fn wrapping(&self) -> Wrapping {
        match self.writer {
            Archiver::Columns | Archiver::Kcat | Archiver::Console => Wrapping::None,
            Archiver::Confluent => Wrapping::Confluent,
            Archiver::Custom => Wrapping::Custom,
            Archiver::Aiven => Wrapping::Aiven,
            Archiver::Lenses => Wrapping::Lenses,
            Archiver::Secor => Wrapping::Secor,
        }
    }

    /// The part of a path that its patterns are about.
    fn named_part<'a>(&self, path: &'a str) -> &'a str {
        match (self.archiver, path.rsplit_once('/')) {
            (Archiver::Confluent | Archiver::Aiven, Some((_, file))) => file,
            _ => path,
        }
    }

    /// Quicker than `parse`, which also refuses numbers that are out of range.
    pub(super) fn fits(&self, path: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(self.named_part(path)))
    }

    /// `path` includes the archive's root, and `below_root` does not.
    pub(super) fn parse<'a>(&self, path: &'a str, below_root: &str) -> Option<Name<'a>> {
        let (folders, text) = (path.rsplit_once('/').map_or("", |(folders, _)| folders), self.named_part(path));
        let (index, groups) =
            self.patterns.iter().enumerate().find_map(|(index, pattern)| Some((index, pattern.captures(text)?)))?;
        let number = |group| {
            groups.name(group).map(|digits| digits.as_str().parse::<i64>().ok().filter(|number| number >> 62 == 0))
        };
        let (first, last) = (number("first"), number("last"));
        if first == Some(None)
            || last == Some(None)
            || (first.or(last).is_none() && self.names_offsets())
            || last.is_some_and(|last| Some(last) < first)
        {
            return None;
        }
        let (topic, partition) =
            (groups.name("topic").map(|topic| topic.as_str()), i32::try_from(number("partition")??).ok()?);
        let is_unbroken = match self.archiver {
            Archiver::Confluent => {
                let own = folders.rsplit('/').next().and_then(|folder| folder.strip_prefix("partition=")?.parse().ok());
                // The schema partitioner puts `schema_name=A/` above that folder.
                own == Some(partition) && !below_root.split('/').any(|folder| folder.starts_with("schema_name="))
            }
            // Folders of a template hold a time or a field. A fixed prefix holds neither.
            Archiver::Aiven => below_root
                .rsplit('/')
                .skip(1)
                .all(|folder| Some(folder) == topic || !folder.contains(|c: char| c == '=' || c.is_ascii_digit())),
            Archiver::Lenses => index == 0,
            _ => false,
        };
        Some(Name {
            topic,
            partition,
            first: first.flatten(),
            last: last.flatten(),
            newest_time: number("newest").flatten(),
            is_unbroken,
        })
    }

    /// Advice for a file that this layout cannot place.
    pub(crate) fn suggest(path: &str) -> Option<String> {
        let fitting = KNOWN.into_iter().map(Self::of).find(|layout| layout.parse(path, path).is_some())?;
        Some(format!("the name fits type = \"archive\" with layout = \"{fitting}\""))
    }

    pub(super) fn misfit(&self, path: &str) -> Error {
        let other_way = match self.archiver {
            Archiver::Aiven => {
                "a template with {{key}} is a snapshot and cannot be cut; for any other, give the layout as a pattern with rows = \"aiven\""
            }
            _ => {
                "use layout = \"columns\" if the rows have offsets, give the layout as a pattern, or leave the file out with a wildcard in the url"
            }
        };
        Error::config(format!("the name of {path} does not fit the layout `{self}`"))
            .with_help(Self::suggest(path).unwrap_or(other_way.into()))
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = KNOWN.into_iter().find(|archiver| format!("{archiver:?}").eq_ignore_ascii_case(name));
        let unknown = || {
            Error::config(format!(
                "`{name}` is not a layout; use columns, confluent, aiven, lenses, secor, kcat or console"
            ))
        };
        known.map(Self::of).ok_or_else(unknown)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.archiver, &self.patterns[..]) {
            (Archiver::Custom, [pattern]) if self.writer == Archiver::Custom => pattern.fmt(f),
            (Archiver::Custom, [pattern]) => write!(f, "{pattern} with the rows of {}", Self::of(self.writer)),
            (archiver, _) => f.write_str(&format!("{archiver:?}").to_lowercase()),
        }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
