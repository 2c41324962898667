//! The names that a positional encoding leaves out.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_content::{Data, Number, Serializer, Value};

use crate::{Encoded, StateError, Versioned};

/// The names, order and kinds of the fields and variants that a stored value has. Kept beside the value, it shows
/// that the type has changed under the same version, where the old bytes would decode to something else.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape(BTreeMap<(usize, Cow<'static, str>), Shape>);

impl Versioned for Shape {
    const KIND: &'static str = "shape";
}

impl Shape {
    /// That of `stored`, read as a `T`.
    pub fn of<T: Versioned>(stored: &Encoded) -> Result<Self, StateError> {
        let unstorable =
            |error: serde_content::Error| StateError::Unstorable { kind: T::KIND.into(), reason: error.to_string() };
        let (value, mut shape) = (stored.decode::<T>()?, Self::default());
        shape.add(Serializer::new().serialize(&value).map_err(unstorable)?);
        Ok(shape)
    }

    /// Refuses `stored`, which had this shape when it was saved, if it has another as today's `T`.
    pub fn check<T: Versioned>(&self, stored: &Encoded) -> Result<(), StateError> {
        if stored.version() != T::VERSION || Self::of::<T>(stored).is_ok_and(|now| now == *self) {
            return Ok(());
        }
        if !stored.is::<T>() {
            return stored.decode::<T>().map(drop);
        }
        Err(StateError::Incompatible(format!(
            "the fields of `{}` are not those that were stored as its version {}; undo the change to the type, or \
             raise its VERSION and read the old one in `migrate`",
            T::KIND,
            T::VERSION
        )))
    }

    fn part(&mut self, place: usize, name: impl Into<Cow<'static, str>>) -> &mut Self {
        self.0.entry((place, name.into())).or_default()
    }

    fn add(&mut self, value: Value<'_>) {
        match value {
            Value::Unit | Value::Option(None) => {}
            Value::Bool(_) => _ = self.part(0, "bool"),
            Value::Char(_) => _ = self.part(0, "char"),
            Value::Number(number) => _ = self.part(0, kind_of(number)),
            Value::String(_) | Value::Bytes(_) => _ = self.part(0, "bytes"),
            Value::Option(Some(inner)) => self.part(0, "some").add(*inner),
            Value::Seq(items) => items.into_iter().for_each(|item| self.part(0, "item").add(item)),
            Value::Map(entries) => {
                for (key, value) in entries {
                    self.part(0, "key").add(key);
                    self.part(1, "value").add(value);
                }
            }
            Value::Tuple(values) => self.add_data(Data::Tuple { values }),
            Value::Struct(own) => self.add_data(own.data),
            Value::Enum(own) => self.part(own.variant_index as usize, own.variant).add_data(own.data),
        }
    }

    fn add_data(&mut self, data: Data<'_>) {
        match data {
            Data::Unit => {}
            Data::NewType { value } => self.add(value),
            Data::Tuple { values } => {
                for (place, value) in values.into_iter().enumerate() {
                    self.part(place, "").add(value);
                }
            }
            Data::Struct { fields } => {
                for (place, (name, value)) in fields.into_iter().enumerate() {
                    self.part(place, name).add(value);
                }
            }
        }
    }
}

/// Numbers of one kind are encoded alike, whatever their width.
fn kind_of(number: Number) -> &'static str {
    match number {
        Number::U8(_) => "u8",
        Number::I8(_) => "i8",
        Number::F32(_) => "f32",
        Number::F64(_) => "f64",
        Number::I16(_) | Number::I32(_) | Number::I64(_) | Number::I128(_) => "signed",
        _ => "unsigned",
    }
}
