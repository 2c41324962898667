use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{StateError, binary};

/// A serde value that is stored with its kind and version, so that later programs can read it.
///
/// The encoding is positional: any change to the fields needs a new [`VERSION`](Self::VERSION).
/// Serde's `skip_serializing_if`, `flatten` and `untagged` do not work with it.
///
/// ```
/// use hybrid_source_state::{Encoded, StateError, Versioned};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize)]
/// struct CursorV1 { row: u32 }
/// impl Versioned for CursorV1 { const KIND: &'static str = "cursor"; }
///
/// #[derive(Serialize, Deserialize)]
/// struct Cursor { table: String, row: u32 }
/// impl Versioned for Cursor {
///     const KIND: &'static str = "cursor";
///     const VERSION: u32 = 2;
///
///     fn migrate(stored: &Encoded) -> Result<Self, StateError> {
///         let old: CursorV1 = stored.decode()?;
///         Ok(Cursor { table: "orders".into(), row: old.row })
///     }
/// }
///
/// let stored = Encoded::new(&CursorV1 { row: 7 })?;
/// assert_eq!(stored.decode::<Cursor>()?.row, 7);
/// # Ok::<(), StateError>(())
/// ```
pub trait Versioned: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Names the type in stored state. It must never change.
    const KIND: &'static str;
    /// The version that this program writes.
    const VERSION: u32 = 1;

    /// Reads a value of the same kind and an older version.
    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        Err(StateError::unknown_version(stored))
    }
}

impl Versioned for () {
    const KIND: &'static str = "nothing";
}

/// A [`Versioned`] value as bytes. Clones share them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoded {
    kind: Cow<'static, str>,
    version: u32,
    bytes: Bytes,
}

impl Encoded {
    /// Encodes `value`, and reads it back: some serde attributes encode well, and fail only for
    /// certain values and only when the checkpoint is needed.
    pub fn new<T: Versioned>(value: &T) -> Result<Self, StateError> {
        let encoded = Self::unchecked(value)?;
        match binary::decode::<T>(&encoded.bytes) {
            Ok(_) => Ok(encoded),
            Err(reason) => Err(StateError::Unstorable {
                kind: T::KIND.into(),
                reason: format!(
                    "it does not read back ({reason}); avoid serde's `skip_serializing_if`, `flatten` and `untagged`"
                ),
            }),
        }
    }

    pub(crate) fn unchecked<T: Versioned>(value: &T) -> Result<Self, StateError> {
        let mut bytes = Vec::with_capacity(64);
        binary::encode_onto(value, &mut bytes)
            .map_err(|reason| StateError::Unstorable { kind: T::KIND.into(), reason })?;
        bytes.shrink_to_fit();
        Ok(Self { kind: T::KIND.into(), version: T::VERSION, bytes: bytes.into() })
    }

    /// Decodes the value, through [`Versioned::migrate`] if it is of an older version.
    pub fn decode<T: Versioned>(&self) -> Result<T, StateError> {
        if !self.is::<T>() {
            return Err(StateError::Incompatible(format!(
                "the state holds `{}` where `{}` was expected",
                self.kind,
                T::KIND
            )));
        }
        match self.version.cmp(&T::VERSION) {
            std::cmp::Ordering::Less => T::migrate(self),
            std::cmp::Ordering::Greater => Err(StateError::unknown_version(self)),
            std::cmp::Ordering::Equal => binary::decode(&self.bytes)
                .map_err(|reason| StateError::damaged(format!("the stored `{}`", self.kind), reason)),
        }
    }

    /// Whether this is a `T`, of any version.
    pub fn is<T: Versioned>(&self) -> bool {
        self.kind == T::KIND
    }

    /// The value's [`Versioned::KIND`].
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The version it was written in.
    pub fn version(&self) -> u32 {
        self.version
    }
}
