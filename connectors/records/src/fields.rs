//! A value's fields, which all readers of a run share and widen.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::Field;

/// The fields at one moment. Later ones have the same fields in the same places, and perhaps more.
pub type Fields = Arc<[Field]>;

/// Clones widen together.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedFields {
    /// As the run began.
    pub(crate) first: Fields,
    widest: Arc<Mutex<Fields>>,
}

impl SharedFields {
    pub(crate) fn new(fields: Vec<Field>) -> Self {
        let first: Fields = fields.into();
        Self { widest: Arc::new(Mutex::new(first.clone())), first }
    }

    fn lock(&self) -> MutexGuard<'_, Fields> {
        self.widest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn widest(&self) -> Fields {
        self.lock().clone()
    }

    /// Gives the fields after the change. They are the same `Arc` as before if nothing changed.
    pub(crate) fn widen(&self, change: impl FnOnce(&mut Vec<Field>)) -> Fields {
        let mut widest = self.lock();
        let mut fields = widest.to_vec();
        change(&mut fields);
        fields.iter_mut().for_each(|field| field.kind.settle());
        if *fields != **widest {
            *widest = fields.into();
        }
        widest.clone()
    }
}

/// A checkpoint keeps the widest, so that the next run begins with them.
impl Serialize for SharedFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.widest().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SharedFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::new)
    }
}
