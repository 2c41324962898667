//! Which of a file's columns say where a record is from, and which are its value.

use hybrid_source::{Error, Result};

use super::FileFormat;
use crate::json::Spelling;
use crate::record::schema::KAFKA_TIME;
use crate::record::types::FieldType;

/// How to read a source's files. The defaults suit files with Spark's column names.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ReadOptions {
    pub(crate) format: Option<FileFormat>,
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) spelling: Option<Spelling>,
    pub(crate) header: Option<Vec<String>>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) encodes: bool,
    pub(crate) wrapping: Wrapping,
}

/// What an archiver's layout says of its files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Wrapping {
    /// Plain tables, whose `key=value` folders are columns.
    #[default]
    None,
    /// Values as they are, unless columns were added.
    Values,
    /// The same, or else any of `key`, `value`, `offset`, `timestamp` and `headers`.
    Aiven,
    /// The same, or else `key`, `value`, `headers` and `metadata`.
    Lenses,
    /// The same, and a file with no extension is text.
    Secor,
    /// Each row is a record's key or its headers.
    Side,
}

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
    pub fn base64(mut self, base64: bool) -> Self {
        self.spelling = Some(if base64 { Spelling::Base64 } else { Spelling::Text });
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

    /// Whether the user says that no column has this role.
    pub(crate) fn disowns(&self, role: &str) -> bool {
        self.columns.iter().any(|(known, name)| known == role && name.is_empty())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let roles = &ROLES[..Role::KeyBase64 as usize];
        match self.columns.iter().find(|(role, _)| !roles.iter().any(|(_, name)| name == role)) {
            Some((role, _)) => Err(Error::config(format!("columns.{role} is not a role"))
                .with_help("the roles are topic, partition, offset, timestamp, key, value and headers")),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
    KeyBase64,
    ValueBase64,
}

const ROLES: [(Role, &str); 9] = [
    (Role::Topic, "topic"),
    (Role::Partition, "partition"),
    (Role::Offset, "offset"),
    (Role::Timestamp, "timestamp"),
    (Role::Key, "key"),
    (Role::Value, "value"),
    (Role::Headers, "headers"),
    (Role::KeyBase64, "key_base64"),
    (Role::ValueBase64, "value_base64"),
];
/// What Spark and kcat write beside a record.
const BYSTANDERS: [&str; 3] = ["timestampType", "tstype", "broker"];

impl Role {
    pub(super) fn locates(self) -> bool {
        matches!(self, Self::Topic | Self::Partition | Self::Offset | Self::Timestamp)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Shape {
    /// The column of each role that has one. A nested column has a dot in its name.
    pub(super) roles: Vec<(Role, String)>,
    /// Whether the value is in a column of its own. Otherwise it is all the other columns.
    pub(super) has_value: bool,
    /// Whether a number in the timestamp column is known to count milliseconds.
    counts_millis: bool,
}

/// What is known of a file's columns.
pub(super) struct Columns<'a> {
    pub(super) names: &'a [String],
    /// JSON leaves out nulls, so later rows may have more.
    pub(super) may_grow: bool,
    pub(super) has_partition_folder: bool,
}

impl Shape {
    pub(super) fn value_only(name: &str) -> Self {
        Self { roles: vec![(Role::Value, name.to_owned())], has_value: true, counts_millis: false }
    }

    pub(super) fn of(columns: &Columns<'_>, options: &ReadOptions) -> Result<Self> {
        let names = columns.names;
        let find = |wanted: &str| {
            let loose = || names.iter().find(|name| name.eq_ignore_ascii_case(wanted));
            let nested = || {
                wanted
                    .split_once('.')
                    .filter(|(outer, _)| names.iter().any(|name| name == outer))
                    .map(|_| wanted.to_owned())
            };
            names.iter().find(|name| *name == wanted).or_else(loose).cloned().or_else(nested)
        };
        let given =
            |role: &str| options.columns.iter().rfind(|(known, _)| known == role).map(|(_, name)| name.as_str());
        let has = |role: &str| find(given(role).unwrap_or(role)).is_some();
        let only = |extra: &str| names.iter().all(|name| is_envelope(name) || name == extra);
        let is_kcat = has("payload") && has("ts") && !has("value");
        let is_lenses = options.wrapping == Wrapping::Lenses && has("metadata") && only("metadata");
        let is_aiven = options.wrapping == Wrapping::Aiven && has("value") && only("");
        let has_offsets = find(given("offset").filter(|name| !name.is_empty()).unwrap_or("offset")).is_some()
            && (has("partition") || columns.has_partition_folder || given("offset").is_some());
        let is_record = (has_offsets && options.wrapping != Wrapping::Side) || is_lenses || is_aiven;

        let mut roles = Vec::new();
        for (role, usual) in ROLES {
            let column = match (given(usual), role) {
                (Some(""), _) => None,
                (Some(name), _) if columns.may_grow && !matches!(role, Role::Partition | Role::Offset) => {
                    find(name).or(Some(name.into()))
                }
                (Some(name), _) => Some(find(name).ok_or_else(|| {
                    Error::data(format!("it has no column `{name}`, which columns.{usual} names"))
                        .with_help(format!("its columns are {}", names.join(", ")))
                })?),
                (None, _) if !is_record => None,
                (None, Role::ValueBase64) if given("value") == Some("") => None,
                (None, role) if is_lenses && role.locates() => Some(format!("metadata.{usual}")),
                (None, Role::Timestamp) if is_kcat => find("ts"),
                (None, Role::Value) if is_kcat => find("payload"),
                (None, _) => find(usual).or(columns.may_grow.then(|| usual.to_owned())),
            };
            roles.extend(column.map(|column| (role, column)));
        }
        let is_ours = columns.may_grow
            && only("")
            && names.iter().any(|name| name == "headers")
            && names.iter().take(4).eq(ROLES[..4].iter().map(|(_, usual)| usual));
        let mut shape = Self { roles, has_value: false, counts_millis: is_kcat || is_lenses || is_ours };
        let is_value = |role: &Role| matches!(role, Role::Value | Role::ValueBase64);
        let named =
            shape.roles.iter().any(|(role, name)| is_value(role) && (find(name).is_some() || given("value").is_some()));
        shape.has_value = named || (is_record && names.iter().all(|name| !shape.is_payload(name)));
        shape.roles.retain(|(role, _)| shape.has_value || !is_value(role));
        Ok(shape)
    }

    pub(super) fn column(&self, role: Role) -> Option<&str> {
        self.roles.iter().find(|(known, _)| *known == role).map(|(_, name)| name.as_str())
    }

    pub(super) fn time_type(&self) -> FieldType {
        if self.counts_millis { KAFKA_TIME } else { FieldType::Timestamp(None) }
    }

    /// Rewords a decoder's complaint about a `field` that is not one of the value's.
    pub(super) fn blame(&self, reason: String) -> String {
        let about = |(role, name): &(Role, String)| Some((*role, reason.strip_prefix("field `")?.strip_prefix(name)?));
        let column = || reason.replacen("field", "column", 1);
        match self.roles.iter().filter_map(about).find(|(_, rest)| rest.starts_with(['`', '.'])) {
            Some((Role::Value, rest)) if rest.starts_with('.') => format!("field `{}", &rest[1..]),
            Some((Role::Timestamp, rest)) if rest.contains("declare it") => {
                column() + ", in value.fields, and set value.timestamp_field and columns = { timestamp = \"\" }"
            }
            Some(_) => column(),
            None => reason,
        }
    }

    /// Whether the column has no part in saying where the record is from.
    pub(super) fn is_payload(&self, name: &str) -> bool {
        let is_used = |(_, column): &(Role, String)| {
            column.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.roles.is_empty()
            || !(self.roles.iter().any(is_used) || (BYSTANDERS.contains(&name) && (self.has_value || name != "broker")))
    }
}

/// Whether a column of this name leaves open what kind of file it is.
pub(crate) fn is_envelope(name: &str) -> bool {
    ROLES.iter().any(|(_, usual)| usual.eq_ignore_ascii_case(name)) || BYSTANDERS.contains(&name)
}
