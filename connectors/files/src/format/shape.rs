//! Which of a file's columns say where a record is from, and which are its value.

use hybrid_source::{Error, Result};
use hybrid_source_records::types::{Field, FieldType};
use hybrid_source_records::{KAFKA_TIME, TOMBSTONE};

use super::{ReadOptions, Wrapping};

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
    /// Lenses's marks for a key or a value that is in base64.
    KeyIsBase64,
    ValueIsBase64,
    /// Our own mark for a row that has no value, among fields that are columns of their own.
    Tombstone,
}

pub(super) const ROLES: [(Role, &str); 12] = [
    (Role::Topic, "topic"),
    (Role::Partition, "partition"),
    (Role::Offset, "offset"),
    (Role::Timestamp, "timestamp"),
    (Role::Key, "key"),
    (Role::Value, "value"),
    (Role::Headers, "headers"),
    (Role::KeyBase64, "key_base64"),
    (Role::ValueBase64, "value_base64"),
    (Role::KeyIsBase64, "keyIsArray"),
    (Role::ValueIsBase64, "valueIsArray"),
    (Role::Tombstone, TOMBSTONE),
];
/// What Spark and kcat write beside a record.
pub(super) const BYSTANDERS: [&str; 3] = ["timestampType", "tstype", "broker"];

impl Role {
    pub(super) fn name(self) -> &'static str {
        ROLES[self as usize].1
    }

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
    /// The `topic` column may be a field of the messages, which shows if it is not the topic in the file's name.
    pub(super) doubts_topic: bool,
    pub(super) is_kcat: bool,
    /// The value's fields, as far as the file's first rows show them.
    own_fields: Vec<String>,
}

/// What is known of a file's columns.
pub(super) struct Columns<'a> {
    pub(super) fields: &'a [Field],
    /// JSON leaves out nulls, so later rows may have more.
    pub(super) may_grow: bool,
    pub(super) has_partition_folder: bool,
    pub(super) options: &'a ReadOptions,
}

/// What a file's rows are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rows {
    /// Values. Only the columns that the user names have a role.
    Values,
    /// Messages to which the archiver has added a partition and an offset. It never adds a key, a value or headers.
    Amended,
    /// Records, whose columns have the roles that their names say.
    Records,
    Kcat,
    Lenses,
}

impl Columns<'_> {
    fn field(&self, wanted: &str) -> Option<&Field> {
        let loose = || self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(wanted));
        self.fields.iter().find(|field| field.name == wanted).or_else(loose)
    }

    fn find(&self, wanted: &str) -> Option<String> {
        let is_nested = || wanted.split_once('.').is_some_and(|(outer, _)| self.names().any(|name| name == outer));
        self.field(wanted).map(|field| field.name.clone()).or_else(|| is_nested().then(|| wanted.to_owned()))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    fn has(&self, role: Role) -> bool {
        self.find(self.options.given(role).unwrap_or(role.name())).is_some()
    }

    /// Whether no column but `extra` could be a field of the value.
    fn is_envelope_but(&self, extra: &str) -> bool {
        let is_given = |name: &str| self.options.columns.iter().any(|(_, given)| given == name);
        self.names().all(|name| is_envelope(name) || is_given(name) || name == extra)
    }

    fn rows(&self) -> Result<Rows> {
        let (wrapping, given) = (self.options.wrapping, |role| self.options.given(role));
        let is_envelope = self.has(Role::Value) && self.is_envelope_but("");
        let is_marked =
            self.field("metadata").is_some() || self.has(Role::KeyIsBase64) || self.has(Role::ValueIsBase64);
        let has_offsets = self.find(given(Role::Offset).filter(|name| !name.is_empty()).unwrap_or("offset")).is_some()
            && (self.has(Role::Partition) || self.has_partition_folder || given(Role::Offset).is_some());
        match wrapping {
            Wrapping::Side(_) => Ok(Rows::Values),
            Wrapping::Lenses if is_marked && self.is_envelope_but("metadata") => Ok(Rows::Lenses),
            Wrapping::Aiven if is_envelope => Ok(Rows::Records),
            Wrapping::Custom if is_envelope && self.has(Role::Offset) => Ok(Rows::Records),
            _ if has_offsets && wrapping.holds_values() => self.amended_or_records(is_envelope),
            _ if has_offsets && self.field("payload").and(self.field("ts")).is_some() && !self.has(Role::Value) => {
                Ok(Rows::Kcat)
            }
            _ if has_offsets => Ok(Rows::Records),
            Wrapping::Lenses | Wrapping::Custom if is_envelope && (self.has(Role::Key) || self.has(Role::Headers)) => {
                given(Role::Value).map(|_| Rows::Records).ok_or_else(|| ambiguous(Role::Value))
            }
            _ => Ok(Rows::Values),
        }
    }

    fn amended_or_records(&self, is_envelope: bool) -> Result<Rows> {
        let kind =
            |role: Role| self.field(role.name()).filter(|_| self.options.given(role).is_none()).map(|own| &own.kind);
        match kind(Role::Value) {
            None if self.options.given(Role::Value).is_some_and(|name| !name.is_empty()) => return Ok(Rows::Records),
            Some(FieldType::Struct(_) | FieldType::Bytes | FieldType::Unknown) if is_envelope => {
                return Ok(Rows::Records);
            }
            Some(_) if is_envelope => return Err(ambiguous(Role::Value)),
            _ => {}
        }
        // An archiver adds the time as a number or as a time, and never as text.
        match kind(Role::Timestamp) {
            None | Some(FieldType::String) => Ok(Rows::Amended),
            Some(_) => Err(ambiguous(Role::Timestamp)),
        }
    }

    /// The column of a role for which the user names none.
    fn usual(&self, role: Role, rows: Rows) -> Option<String> {
        match (rows, role) {
            (Rows::Values, _) => None,
            (Rows::Amended, Role::Topic | Role::Partition | Role::Offset) => self.find(role.name()),
            (Rows::Amended, _) => None,
            (_, Role::ValueBase64) if self.options.given(Role::Value) == Some("") => None,
            (Rows::Lenses, role) if role.locates() => {
                self.field("metadata").map(|_| format!("metadata.{}", role.name()))
            }
            (Rows::Records | Rows::Kcat, Role::KeyIsBase64 | Role::ValueIsBase64) => None,
            (Rows::Kcat, Role::Timestamp) => self.find("ts"),
            (Rows::Kcat, Role::Value) => self.find("payload"),
            // Aiven writes each of its fields in every row.
            (_, Role::Topic | Role::Partition | Role::Offset) if self.options.wrapping == Wrapping::Aiven => {
                self.find(role.name())
            }
            _ => self.find(role.name()).or(self.may_grow.then(|| role.name().to_owned())),
        }
    }

    fn named(&self, role: Role, name: &str) -> Result<String> {
        let may_come_later = self.may_grow && !matches!(role, Role::Partition | Role::Offset);
        self.find(name).or(may_come_later.then(|| name.into())).ok_or_else(|| {
            Error::data(format!("it has no column `{name}`, which columns.{} names", role.name()))
                .with_help(format!("its columns are {}", self.names().collect::<Vec<_>>().join(", ")))
        })
    }
}

pub(super) fn ambiguous(role: Role) -> Error {
    let name = role.name();
    Error::config(format!("its `{name}` could be Kafka's, added by the archiver, or a field of the messages"))
        .with_help(format!(
            "if it is Kafka's, set columns.{name} = \"{name}\"; if it is a field, set columns.{name} = \"\""
        ))
}

impl Shape {
    pub(super) fn value_only(name: &str) -> Self {
        Self::with_roles(vec![(Role::Value, name.to_owned())])
    }

    /// Each row is a value, which has these fields.
    pub(super) fn bare(fields: &[Field]) -> Self {
        Self { own_fields: fields.iter().map(|field| field.name.clone()).collect(), ..Self::value_only("value") }
    }

    /// Of a format whose columns are known, and have the roles' own names.
    pub(super) fn of_roles(roles: impl IntoIterator<Item = Role>) -> Self {
        Self::with_roles(roles.into_iter().map(|role| (role, role.name().to_owned())).collect())
    }

    pub(super) fn with_roles(roles: Vec<(Role, String)>) -> Self {
        Self { roles, has_value: true, counts_millis: true, ..Self::default() }
    }

    pub(super) fn of(columns: &Columns<'_>) -> Result<Self> {
        let (rows, options, mut roles) = (columns.rows()?, columns.options, Vec::new());
        for (role, _) in ROLES {
            let column = match options.given(role) {
                Some("") => None,
                Some(name) => Some(columns.named(role, name)?),
                None => columns.usual(role, rows),
            };
            roles.extend(column.map(|column| (role, column)));
        }
        let is_ours = columns.may_grow
            && columns.is_envelope_but("")
            && columns.names().any(|name| name == "headers")
            && columns.names().take(4).eq(ROLES[..4].iter().map(|(_, usual)| *usual));
        let mut shape = Self {
            roles,
            has_value: false,
            counts_millis: matches!(rows, Rows::Kcat | Rows::Lenses) || is_ours || options.counts_millis,
            doubts_topic: rows == Rows::Amended && options.given(Role::Topic).is_none(),
            is_kcat: rows == Rows::Kcat,
            own_fields: Vec::new(),
        };
        let is_value = |role: &Role| matches!(role, Role::Value | Role::ValueBase64);
        let is_there = |name: &str| columns.find(name).is_some() || options.given(Role::Value).is_some();
        let has_no_fields = rows != Rows::Values && !columns.names().any(|name| shape.is_payload(name));
        shape.has_value = shape.roles.iter().any(|(role, name)| is_value(role) && is_there(name))
            || (has_no_fields && !columns.has(Role::Tombstone));
        let has_value = shape.has_value;
        let unused = |role: &Role| if has_value { *role == Role::Tombstone } else { is_value(role) };
        shape.roles.retain(|(role, _)| !unused(role));
        let fields = match shape.column(Role::Value).and_then(|name| columns.field(name)) {
            Some(Field { kind: FieldType::Struct(members), .. }) => members,
            _ => columns.fields,
        };
        shape.own_fields = fields.iter().map(|field| field.name.clone()).collect();
        Ok(shape)
    }

    pub(super) fn has_field(&self, name: &str) -> bool {
        self.own_fields.iter().any(|own| own.eq_ignore_ascii_case(name))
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
        let is_bystander = name == "timestampType" || (self.is_kcat && BYSTANDERS.contains(&name));
        self.roles.is_empty() || !(self.roles.iter().any(is_used) || is_bystander)
    }
}

/// Whether a column of this name leaves open what kind of file it is.
pub(crate) fn is_envelope(name: &str) -> bool {
    ROLES.iter().any(|(_, usual)| usual.eq_ignore_ascii_case(name)) || BYSTANDERS.contains(&name)
}
