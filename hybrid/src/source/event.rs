use serde::{Deserialize, Serialize};

use crate::{Encoded, Result, Versioned};

/// A message of a connector's own, between its enumerator and a reader.
///
/// Events are delivered in order and before any checkpoint, so none is ever caught in flight.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceEvent(Encoded);

impl SourceEvent {
    /// Wraps a value.
    pub fn new<T: Versioned>(event: &T) -> Result<Self> {
        Ok(Self(Encoded::new(event)?))
    }

    /// The value, if it is a `T`.
    pub fn get<T: Versioned>(&self) -> Result<Option<T>> {
        Ok(self.0.is::<T>().then(|| self.0.decode()).transpose()?)
    }
}
