//! The settings that say how files are read.

use hybrid_source::{Error, Result};
use hybrid_source_records::json::Spelling;

use super::FileFormat;
use super::shape::{ROLES, Role};

/// How to read a source's files. The defaults suit files with Spark's column names.
///
/// ```
/// use hybrid_source_connectors::{FileFormat, FileSource, ReadOptions};
///
/// let read = ReadOptions::new().format(FileFormat::CSV).column("partition", "part").column("offset", "pos");
/// let history = FileSource::builder("export").read(read).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ReadOptions {
    pub(crate) format: Option<FileFormat>,
    pub(crate) columns: Vec<(String, String)>,
    /// By the name of a role: `key`, `value` or `headers`. A later one outranks an earlier.
    spellings: Vec<(String, Spelling)>,
    pub(crate) null: Option<String>,
    pub(crate) header: Option<Vec<String>>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) encodes: bool,
    pub(crate) wrapping: Wrapping,
    /// The timestamp column is that of a known writer of tables, whose numbers are milliseconds.
    pub(super) counts_millis: bool,
}

/// What an archiver's layout says of its files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Wrapping {
    /// Plain tables, whose `key=value` folders are columns.
    #[default]
    None,
    /// Values as they are, perhaps with a few columns added among their fields.
    Confluent,
    /// Values, or else any of `key`, `value`, `offset`, `timestamp` and `headers`.
    Aiven,
    /// Values, or else `key`, `value`, `headers` and perhaps `metadata`.
    Lenses,
    /// Values, and a file with no extension is lines unless it says otherwise.
    Secor,
    /// The user's own names: values, or columns as in plain tables or as Aiven writes them.
    Custom,
    /// Each row is a record's key, or its headers.
    Side(Role),
}

impl Wrapping {
    /// Whether the archiver writes a message's fields as the row's own, and a file as one row a line.
    pub(super) fn holds_values(self) -> bool {
        matches!(self, Self::Confluent | Self::Lenses | Self::Secor)
    }
}

const SPELLED: [&str; 3] = ["key", "value", "headers"];

impl ReadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads every file as this, instead of by its name.
    pub fn format(mut self, format: FileFormat) -> Self {
        self.format = Some(format);
        self
    }

    /// Says that `topic`, `partition`, `offset`, `timestamp`, `key`, `value` or `headers` is in the
    /// column `name`, or in `outer.name`. An empty name says that no column has this role.
    pub fn column(mut self, role: impl Into<String>, name: impl Into<String>) -> Self {
        self.columns.push((role.into(), name.into()));
        self
    }

    /// Whether a text format spells keys, values and headers in base64.
    pub fn base64(self, base64: bool) -> Self {
        SPELLED.into_iter().fold(self, |options, role| options.base64_in(role, base64))
    }

    /// The same for only one of `key`, `value` and `headers`.
    pub fn base64_in(mut self, role: impl Into<String>, base64: bool) -> Self {
        self.spellings.push((role.into(), if base64 { Spelling::Base64 } else { Spelling::Text }));
        self
    }

    /// The CSV cell that stands for null when it is not in quotes, in place of `\N`.
    pub fn null(mut self, marker: impl Into<String>) -> Self {
        self.null = Some(marker.into());
        self
    }

    /// Names the columns of CSV files that have no header.
    pub fn header(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.header = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// What stands between the cells of a CSV file. The default is taken from its first rows.
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.delimiter = Some(delimiter);
        self
    }

    /// Hands decoded columns on as JSON text. The whole chain then gives bytes, as a Kafka sink needs.
    pub fn encode_json(mut self, encode: bool) -> Self {
        self.encodes = encode;
        self
    }

    /// A source's identity, which tells a checkpoint of decoded values from one of bytes.
    pub(crate) fn qualify(&self, identity: &str) -> String {
        format!("{identity}{}", if self.encodes { " encoded as JSON" } else { "" })
    }

    pub(super) fn spelling(&self, role: Role) -> Option<Spelling> {
        self.spellings.iter().rfind(|(name, _)| name == role.name()).map(|(_, spelling)| *spelling)
    }

    /// The column that the user names for a role. An empty name says that there is none.
    pub(super) fn given(&self, role: Role) -> Option<&str> {
        self.columns.iter().rfind(|(known, _)| known == role.name()).map(|(_, name)| name.as_str())
    }

    /// Whether a role is given to this column, or to one inside it.
    pub(super) fn names(&self, column: &str) -> bool {
        self.columns.iter().any(|(_, own)| own.split('.').next() == Some(column))
    }

    /// For one of Confluent's files of keys or of headers.
    pub(crate) fn for_side(&self, role: Role) -> Self {
        Self { spellings: self.spellings.clone(), wrapping: Wrapping::Side(role), ..Self::default() }
    }

    /// Whether the user says that no column has this role.
    pub(crate) fn disowns(&self, role: &str) -> bool {
        self.columns.iter().any(|(known, name)| known == role && name.is_empty())
    }

    pub(crate) fn check_for_a_table(&self) -> Result<()> {
        if self.format.as_ref().is_some_and(|format| !matches!(format.0, super::Kind::Parquet)) {
            return Err(
                Error::config("its files are Parquet, so it takes no other `format`").with_help("remove that key")
            );
        }
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if let Some((role, _)) = self.spellings.iter().find(|(role, _)| !SPELLED.contains(&role.as_str())) {
            return Err(Error::config(format!("bytes.{role} is not known")).with_help("use key, value and headers"));
        }
        let roles = &ROLES[..Role::KeyBase64 as usize];
        match self.columns.iter().find(|(role, _)| !roles.iter().any(|(_, name)| name == role)) {
            Some((role, _)) => Err(Error::config(format!("columns.{role} is not a role"))
                .with_help("the roles are topic, partition, offset, timestamp, key, value and headers")),
            None => Ok(()),
        }
    }
}
