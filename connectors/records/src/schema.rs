use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use hybrid_source::{Error, ErrorKind, Result, Versioned};
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::fields::{Fields, SharedFields};
use crate::json::Rules;
use crate::notes::{Notes, Origin};
use crate::registry::SchemaCache;
use crate::sample::Sample;
use crate::topics::Offered;
use crate::types::{Field, FieldType, MOST_FIELDS, Unit, arrow_fields};
use crate::{OnError, Records, SourceTopics, ValueFormat, ValueOptions, messages, path};

/// The type of a record's timestamp.
pub const KAFKA_TIME: FieldType = FieldType::Timestamp(Some(Unit::Millis));

/// The schema of a chain's records. It is settled at the start and kept in the checkpoint.
///
/// Inferred fields grow when a record needs it, so a later batch may have more or wider ones than an
/// earlier batch. [`ValueOptions::grow`] turns that off.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RecordSchema {
    format: Option<ValueFormat>,
    fields: SharedFields,
    inferred: bool,
    /// Files' columns are decoded as JSON would be, and then handed on as its text.
    encodes: bool,
    #[serde(skip)]
    run: Run,
}

/// What may differ from one run to the next.
#[derive(Debug, Clone, Default)]
struct Run {
    options: Option<ValueOptions>,
    /// Declared fields that wait for the inferred ones.
    overrides: Vec<Field>,
    ignored: Vec<Field>,
    /// What the files showed, if this run inferred the fields from them.
    sample: Option<Arc<Sample>>,
    /// The user's fields are the only ones wanted. It outlives [`RecordSchema::undeclared`].
    is_projected: bool,
    topic: Option<String>,
    topics: Offered,
    requires_times: bool,
    notes: Arc<Notes>,
    writer_schemas: Arc<SchemaCache>,
}

impl Versioned for RecordSchema {
    const KIND: &'static str = "record-schema";
}

impl RecordSchema {
    /// How values are encoded.
    pub fn format(&self) -> ValueFormat {
        if self.encodes { ValueFormat::Bytes } else { self.decoding() }
    }

    /// The names and type names of a decoded value's fields.
    pub fn fields(&self) -> Vec<(String, String)> {
        let fields = if self.encodes { Fields::default() } else { self.value_fields() };
        fields.iter().map(|field| (field.name.clone(), field.kind.to_string())).collect()
    }

    /// The Arrow schema of the batches, as far as it has grown.
    pub fn to_arrow(&self) -> SchemaRef {
        Self::arrow_with(match self.format() {
            ValueFormat::Bytes => DataType::Binary,
            _ => DataType::Struct(arrow_fields(&self.value_fields())),
        })
    }

    pub(crate) fn arrow_with(value: DataType) -> SchemaRef {
        Arc::new(Schema::new(vec![
            ArrowField::new("topic", DataType::Utf8, true),
            ArrowField::new("partition", DataType::Int32, true),
            ArrowField::new("offset", DataType::Int64, true),
            KAFKA_TIME.arrow_field("timestamp"),
            ArrowField::new("key", DataType::Binary, true),
            ArrowField::new("value", value, true),
            headers_type().arrow_field("headers"),
        ]))
    }

    /// How many records [`OnError::Skip`] has left out in this run.
    pub fn skipped(&self) -> u64 {
        self.run.notes.skipped()
    }

    /// Takes in a source's settings. A connector calls this from [`Source::declare`](hybrid_source::Source::declare).
    pub fn declare(&mut self, options: &ValueOptions) -> Result<()> {
        match &self.run.options {
            Some(known) if known == options => return Ok(()),
            Some(_) => return Err(Error::config("two sources of the chain have different value options")),
            None => self.run.options = Some(options.clone()),
        }
        self.check_encoding()?;
        let names_fields =
            !options.fields.is_empty() || options.timestamp_field.is_some() || options.key_field.is_some();
        let given = options.format.filter(|_| !self.encodes);
        let format = given.or(self.format).or(names_fields.then_some(ValueFormat::Json));
        if let Some(stored) = self.format.filter(|&stored| Some(stored) != format) {
            let message = format!("the checkpoint was made with value.format = \"{stored}\", which cannot change");
            return Err(Error::new(ErrorKind::Checkpoint, message)
                .with_help("undo the change, or start over with a new checkpoint and a new output"));
        }
        if names_fields && format == Some(ValueFormat::Bytes) {
            return Err(Error::config("value.fields, timestamp_field and key_field need decoded values")
                .with_help("set value.format to \"json\" or \"avro\""));
        }
        if !options.ignored.is_empty() && (options.fields.is_empty() || options.infer) {
            return Err(Error::config("value.ignore needs value.fields, and does not go with value.infer"));
        }
        if let Some((name, _)) =
            options.ignored.iter().find(|(name, _)| options.fields.iter().any(|own| own.0 == *name))
        {
            return Err(Error::config(format!("`{name}` is in both value.fields and value.ignore")));
        }
        self.format = format;
        let declared = parsed("fields", &options.fields)?;
        self.run.ignored = parsed("ignore", &options.ignored)?;
        let whole = !declared.is_empty() && !options.infer;
        (self.run.overrides, self.run.is_projected) = (declared, whole);
        let fields = self.fields.widest();
        if whole || !fields.is_empty() {
            self.settle(fields.to_vec())?;
            // An earlier run may have had it among the fields, which stay.
            self.run.ignored.retain(|ignored| fields.iter().all(|field| field.name != ignored.name));
        } else if let Some(given) = messages::given_fields(options).map_err(|error| error.context("value.schema"))? {
            self.adopt(Some(given))?;
        }
        Ok(())
    }

    /// Takes in the settings of a source of files. With `encodes`, their columns are handed on as JSON text.
    pub fn declare_files(&mut self, encodes: bool, value: Option<&ValueOptions>) -> Result<()> {
        if encodes {
            (self.encodes, self.format) = (true, Some(ValueFormat::Json));
        }
        if let Some(value) = value {
            self.declare(value)?;
        }
        self.check_encoding()
    }

    fn check_encoding(&self) -> Result<()> {
        match self.options().and_then(|options| options.format) {
            Some(format @ (ValueFormat::Avro | ValueFormat::ConnectJson | ValueFormat::Protobuf)) if self.encodes => {
                Err(Error::config(format!("encode = \"json\" does not go with value.format = \"{format}\""))
                    .with_help("remove the source's `encode`; a Kafka sink has one of its own for the other formats"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the data has yet to say what a value looks like.
    pub fn is_open(&self) -> bool {
        self.format.is_none() || (self.is_decoded() && self.value_fields().is_empty())
    }

    /// Settles on what a sample showed: fields, or `None` for bytes.
    pub fn adopt(&mut self, sampled: Option<Vec<Field>>) -> Result<()> {
        self.format.get_or_insert(if sampled.is_some() { ValueFormat::Json } else { ValueFormat::Bytes });
        let Some(mut fields) = sampled.filter(|_| self.is_decoded()) else { return Ok(()) };
        if fields.len() > MOST_FIELDS {
            return Err(Error::data(format!("the values have more than the limit of {MOST_FIELDS} fields"))
                .with_help("declare the ones you need in value.fields"));
        }
        fields.iter_mut().for_each(|field| field.kind.settle());
        self.inferred = true;
        self.settle(fields)
    }

    pub(crate) fn keep_sample(&mut self, sample: Sample) {
        self.run.sample = Some(Arc::new(sample));
    }

    /// What the files showed, for a live source to add its own messages to.
    pub fn take_sample(&mut self) -> Option<Sample> {
        self.run.sample.take().map(Arc::unwrap_or_clone)
    }

    /// Takes `fields`, with the declared ones in their places.
    fn settle(&mut self, mut fields: Vec<Field>) -> Result<()> {
        let overrides = &self.run.overrides;
        for declared in overrides {
            let is_alike = |field: &Field| {
                field.name.eq_ignore_ascii_case(&declared.name)
                    && overrides.iter().all(|other| other.name != field.name)
            };
            let exact = fields.iter().position(|field| field.name == declared.name);
            match exact.or_else(|| fields.iter().position(is_alike)).map(|place| &mut fields[place]) {
                Some(field) => (field.name, field.kind) = (declared.name.clone(), declared.kind.clone()),
                None => fields.push(declared.clone()),
            }
        }
        let time = self.timestamp_field().filter(|_| self.time_function().is_none());
        for (setting, name) in [("timestamp_field", time), ("key_field", self.key_field())] {
            name.map(|name| path::resolve(&fields, name, setting)).transpose()?;
        }
        self.fields = SharedFields::new(fields);
        Ok(())
    }

    /// Base64 does not show a decimal's scale, so without a type the setting would do nothing.
    pub(crate) fn check_decimals(&self) -> Result<()> {
        if self.declares_base64_decimals()
            && !self.value_fields().iter().chain(&self.run.ignored).any(|field| field.kind.has_decimal())
        {
            return Err(Error::config("value.decimals is set, but no field is known to be a decimal").with_help(
                "declare each in value.fields, as in { price = \"decimal(10,2)\" }, with value.infer = true to keep the others",
            ));
        }
        Ok(())
    }

    /// The field that gives each record its timestamp.
    pub fn timestamp_field(&self) -> Option<&str> {
        self.options()?.timestamp_field.as_deref()
    }

    /// Whether the first record's `timestamp_field` is null, so that it has its message's time.
    pub fn lacks_time_field(&self, records: &Records) -> bool {
        let name = self.timestamp_field().filter(|_| self.time_function().is_none());
        let Some((name, values)) = name.zip(records.values().as_struct_opt()) else { return false };
        let fields = self.value_fields();
        let field = path::resolve(&fields, name, "timestamp_field");
        field.and_then(|field| field.column(values)).is_ok_and(|times| times.is_null(0))
    }

    pub(crate) fn time_function(&self) -> Option<&crate::options::TimeFunction> {
        self.options()?.time_function.as_ref()
    }

    pub(crate) fn key_field(&self) -> Option<&str> {
        self.options()?.key_field.as_deref()
    }

    pub(crate) fn require_times(&mut self) {
        self.run.requires_times = true;
    }

    pub(crate) fn requires_times(&self) -> bool {
        self.run.requires_times
    }

    /// How values are read. It differs from `format` where they are encoded again.
    pub fn decoding(&self) -> ValueFormat {
        self.format.unwrap_or(ValueFormat::Bytes)
    }

    /// Whether values are read into fields.
    pub fn is_decoded(&self) -> bool {
        self.decoding() != ValueFormat::Bytes
    }

    /// Whether decoded values are handed on as JSON text.
    pub fn encodes(&self) -> bool {
        self.encodes
    }

    /// The fields to decode the next records into.
    pub fn value_fields(&self) -> Fields {
        if self.is_fixed() { self.fields.first.clone() } else { self.fields.widest() }
    }

    /// Widens the fields: for this run, or if it [is fixed](Self::is_fixed) for the next. Gives the result.
    pub fn widen(&self, change: impl FnOnce(&mut Vec<Field>)) -> Fields {
        self.fields.widen(change)
    }

    /// Whether fields that the user has not declared are kept.
    pub fn infers(&self) -> bool {
        self.options().is_none_or(|options| options.fields.is_empty() || options.infer)
    }

    /// Whether all batches of this run must have one schema.
    pub fn is_fixed(&self) -> bool {
        self.options().is_some_and(|options| options.is_fixed)
    }

    /// Whether the user has given a format for values.
    pub fn has_declared_format(&self) -> bool {
        self.options().is_some_and(|options| options.format.is_some())
    }

    /// Whether `value.fields` has this name.
    pub fn declares(&self, name: &str) -> bool {
        self.options().is_some_and(|options| options.fields.iter().any(|field| field.0 == name))
    }

    /// Whether the user wants only the declared fields.
    pub fn is_projected(&self) -> bool {
        self.run.is_projected
    }

    /// Whether the user has fixed this field's type, or left the field out.
    pub fn is_declared(&self, name: &str) -> bool {
        !self.infers() || self.run.overrides.iter().any(|field| field.name == name)
    }

    /// Whether a setting may leave out, round or replace some of what a record holds.
    pub fn may_hide_differences(&self) -> bool {
        !self.run.overrides.is_empty() || self.timestamp_field().or(self.key_field()).is_some()
    }

    pub(crate) fn has_base64_decimals(&self) -> bool {
        self.decoding() == ValueFormat::ConnectJson || self.declares_base64_decimals()
    }

    fn declares_base64_decimals(&self) -> bool {
        self.options().is_some_and(|options| options.base64_decimals)
    }

    /// How JSON is read into this field.
    pub fn rules(&self, field: &str) -> Rules {
        let is_inferred = !self.is_declared(field);
        // An inferred decimal has the envelopes' scale. A declared one may have another.
        let base64_decimals = if is_inferred { self.has_base64_decimals() } else { self.declares_base64_decimals() };
        Rules { is_inferred, base64_decimals }
    }

    /// The names in `value.ignore`.
    pub fn ignored(&self) -> impl Iterator<Item = &String> {
        self.run.ignored.iter().map(|field| &field.name)
    }

    /// With the ignored fields too, if there are any.
    pub fn with_ignored(&self) -> Option<Self> {
        if self.run.ignored.is_empty() {
            return None;
        }
        let mut whole = self.clone();
        whole.fields = SharedFields::new([&self.value_fields()[..], &std::mem::take(&mut whole.run.ignored)].concat());
        Some(whole)
    }

    /// One that begins with no fields and grows to hold all that it reads, for comparing records.
    pub fn undeclared(&self) -> Self {
        let own = self.options().cloned().unwrap_or_default();
        let ValueOptions { avro_schema, protobuf, registry, .. } = own;
        let options =
            ValueOptions { avro_schema, protobuf, registry, on_error: OnError::SkipAll, ..ValueOptions::default() };
        let (overrides, ignored) = Default::default();
        let run = Run { options: Some(options), overrides, ignored, requires_times: false, ..self.run.clone() };
        Self { format: self.format, fields: SharedFields::default(), inferred: true, encodes: false, run }
    }

    /// Whether a value with a field of one of these names is of the kind that the schema describes.
    pub fn knows_any<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let fields = self.value_fields();
        let known = || fields.iter().map(|field| &field.name).chain(self.ignored());
        fields.is_empty() || names.into_iter().any(|name| known().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// Whether a file's column may be left unread.
    pub fn leaves_out(&self, name: &str) -> bool {
        !self.infers() && !self.value_fields().iter().any(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// What to do about a bad record.
    pub fn on_error(&self) -> OnError {
        self.options().map_or(OnError::Fail, |options| options.on_error)
    }

    /// The chain's settings, if a source has given any.
    pub fn options(&self) -> Option<&ValueOptions> {
        self.run.options.as_ref()
    }

    pub(crate) fn writer_schemas(&self) -> &SchemaCache {
        &self.run.writer_schemas
    }

    /// The topic of rows whose files name none.
    pub fn default_topic(&self) -> Option<&str> {
        self.run.topic.as_deref()
    }

    /// Names the topic of rows whose files name none. The first offer counts.
    pub fn offer_topic(&mut self, topic: &str) {
        self.run.topic.get_or_insert_with(|| topic.to_owned());
    }

    /// Lets a sink ask about the source's topics.
    pub fn offer_topics(&mut self, topics: impl SourceTopics + 'static) {
        self.run.topics.0.push(Arc::new(topics));
    }

    /// What the chain's sources have offered, in their order.
    pub fn source_topics(&self) -> &[Arc<dyn SourceTopics>] {
        &self.run.topics.0
    }

    /// Whether messages may begin with the id of a schema.
    pub fn has_registry(&self) -> bool {
        self.options().is_some_and(|options| options.registry.is_some())
    }

    /// What this run has left out and warned of.
    pub fn notes(&self) -> &Notes {
        &self.run.notes
    }

    /// Counts a batch, and so decides whether its faults may be skipped. A tombstone counts as neither good nor bad.
    pub fn judge_faults(&self, origin: Origin, records: &Records, faults: &mut [Fault]) {
        let values = records.values();
        let rows = values.len() - values.null_count() + faults.iter().filter(|fault| values.is_null(fault.row)).count();
        self.run.notes.tally(origin).judge(rows, faults, self.on_error());
    }
}

fn parsed(setting: &str, fields: &[(String, String)]) -> Result<Vec<Field>> {
    let field = |(name, kind): &(String, String)| match FieldType::parse(kind) {
        Ok(kind) => Ok(Field::new(name, kind)),
        Err(reason) => Err(Error::config(format!("value.{setting}.{name}: {reason}"))),
    };
    fields.iter().map(field).collect()
}

/// The type of a record's headers.
pub fn headers_type() -> FieldType {
    let header = vec![Field::new("key", FieldType::String), Field::new("value", FieldType::Bytes)];
    FieldType::List(Box::new(FieldType::Struct(header)))
}
