use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::DataType;
use hybrid_source::Result;
use serde::{Deserialize, Serialize};

use crate::types::FieldType;
use crate::{ProtobufMessage, Registry};

/// How a topic's messages are encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ValueFormat {
    /// Values stay as they are.
    Bytes,
    /// Each value is a JSON object, decoded into columns.
    Json,
    /// Each value is an Avro record, decoded into columns.
    Avro,
    /// Each value is Kafka Connect's `{"schema": ..., "payload": ...}`, whose payload is decoded into columns.
    ConnectJson,
    /// Each value is a Protobuf message, decoded into columns.
    Protobuf,
}

impl fmt::Display for ValueFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bytes => "bytes",
            Self::Json => "json",
            Self::Avro => "avro",
            Self::ConnectJson => "connect-json",
            Self::Protobuf => "protobuf",
        })
    }
}

/// What to do with a row or message that cannot be decoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Stop just before it.
    #[default]
    Fail,
    /// Name it in a warning, count it, and go on. The job still stops if nearly every record is bad.
    Skip,
    /// The same, however many are bad.
    SkipAll,
}

/// Works out the records' times from their decoded values.
#[derive(Clone)]
pub(crate) struct TimeFunction(pub(crate) Arc<ComputeTimes>);

type ComputeTimes = dyn Fn(&StructArray) -> Result<ArrayRef> + Send + Sync;

impl PartialEq for TimeFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for TimeFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeFunction").finish_non_exhaustive()
    }
}

/// How values are decoded. Give it to any one source: it holds for the whole chain.
///
/// ```
/// use hybrid_source_connectors::ValueOptions;
///
/// let value = ValueOptions::json().field("id", "int64").field("at", "timestamp").timestamp_field("at");
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct ValueOptions {
    pub(crate) format: Option<ValueFormat>,
    pub(crate) fields: Vec<(String, String)>,
    pub(crate) ignored: Vec<(String, String)>,
    pub(crate) infer: bool,
    pub(crate) is_fixed: bool,
    pub(crate) base64_decimals: bool,
    pub(crate) timestamp_field: Option<String>,
    pub(crate) time_function: Option<TimeFunction>,
    pub(crate) key_field: Option<String>,
    pub(crate) on_error: OnError,
    pub(crate) avro_schema: Option<String>,
    pub(crate) protobuf: Option<ProtobufMessage>,
    pub(crate) registry: Option<Registry>,
}

impl ValueOptions {
    /// Bytes, or JSON where the files hold decoded columns or a field is named.
    pub fn new() -> Self {
        Self::default()
    }

    /// Values in this format. Avro and Protobuf messages also need a schema or a registry, but files of columns do not.
    pub fn of_format(format: ValueFormat) -> Self {
        Self { format: Some(format), ..Self::default() }
    }

    /// Leaves values as they are.
    pub fn bytes() -> Self {
        Self { format: Some(ValueFormat::Bytes), ..Self::default() }
    }

    /// Decodes JSON objects.
    pub fn json() -> Self {
        Self { format: Some(ValueFormat::Json), ..Self::default() }
    }

    /// Decodes the payloads of Kafka Connect's JSON with schemas.
    pub fn connect_json() -> Self {
        Self { format: Some(ValueFormat::ConnectJson), ..Self::default() }
    }

    /// Decodes plain Avro messages, all written with `schema`, which is the text of an `.avsc` file.
    pub fn avro(schema: impl Into<String>) -> Self {
        Self { format: Some(ValueFormat::Avro), avro_schema: Some(schema.into()), ..Self::default() }
    }

    /// Decodes Avro messages that name a schema in `registry`.
    pub fn avro_registry(registry: Registry) -> Self {
        Self { format: Some(ValueFormat::Avro), registry: Some(registry), ..Self::default() }
    }

    /// Decodes plain Protobuf messages of one type.
    pub fn protobuf(message: ProtobufMessage) -> Self {
        Self { format: Some(ValueFormat::Protobuf), protobuf: Some(message), ..Self::default() }
    }

    /// The registry whose ids the messages have. A schema that is given as well then only sets the fields. For
    /// [bytes](Self::bytes), it is what a Kafka sink maps ids from.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// Declares a field, with a type such as `int64` or `list<string>`. Undeclared fields are then left out.
    pub fn field(mut self, name: impl Into<String>, type_name: impl Into<String>) -> Self {
        self.fields.push((name.into(), type_name.into()));
        self
    }

    /// Declares a field that is left out of the records. A value that has it is not refused for having
    /// none of the others.
    pub fn ignore(mut self, name: impl Into<String>, type_name: impl Into<String>) -> Self {
        self.ignored.push((name.into(), type_name.into()));
        self
    }

    /// The name of the narrowest field type that holds every value of an Arrow type.
    pub fn type_name(data_type: &DataType) -> String {
        FieldType::of_arrow(data_type).to_string()
    }

    /// Takes the undeclared fields from the data, as happens when none is declared.
    pub fn infer(mut self, infer: bool) -> Self {
        self.infer = infer;
        self
    }

    /// Whether inferred fields may grow within a run, as they do by default. With `false`, every batch has one
    /// schema: the job stops before a record that this cannot hold, and resumes with a wider one.
    pub fn grow(mut self, grow: bool) -> Self {
        self.is_fixed = !grow;
        self
    }

    /// Reads a string in a decimal field as Kafka Connect writes it: the unscaled number's bytes, in base64.
    pub fn base64_decimals(mut self, base64: bool) -> Self {
        self.base64_decimals = base64;
        self
    }

    /// Takes the record's timestamp from this field, wherever it is not null. A nested one is `outer.inner`.
    pub fn timestamp_field(mut self, name: impl Into<String>) -> Self {
        self.timestamp_field = Some(name.into());
        self
    }

    /// Takes the record's timestamp from a column of times that `compute` makes of a batch's values. A value on
    /// which it fails is a bad record. `name` says what it computes, and must be no field's name.
    pub fn computed_timestamp(
        mut self,
        name: impl Into<String>,
        compute: impl Fn(&StructArray) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        self.time_function = Some(TimeFunction(Arc::new(compute)));
        self.timestamp_field(name)
    }

    /// Fills in a missing key from this field.
    pub fn key_field(mut self, name: impl Into<String>) -> Self {
        self.key_field = Some(name.into());
        self
    }

    /// What to do with a row or message that cannot be decoded.
    pub fn on_error(mut self, policy: OnError) -> Self {
        self.on_error = policy;
        self
    }

    /// Whether [`on_error`](Self::on_error) lets a job go on without bad records.
    pub fn skips_bad_records(&self) -> bool {
        self.on_error != OnError::Fail
    }

    /// The field that [`timestamp_field`](Self::timestamp_field) has named.
    pub fn named_timestamp_field(&self) -> Option<&str> {
        self.timestamp_field.as_deref()
    }
}
