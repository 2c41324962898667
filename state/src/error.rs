use crate::Encoded;

/// Why state could not be encoded, read or saved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// A value does not survive encoding. This is a fault in its type.
    #[error("cannot store a value of kind `{kind}`: {reason}")]
    #[non_exhaustive]
    Unstorable {
        /// The value's [`KIND`](crate::Versioned::KIND).
        kind: String,
        /// What the encoder said.
        reason: String,
    },
    /// The bytes are intact, but this program cannot use them.
    #[error("{0}")]
    Incompatible(String),
    /// The bytes are not what was written.
    #[error("{what} is damaged: {reason}")]
    #[non_exhaustive]
    Damaged {
        /// The object or value.
        what: String,
        /// How it differs from a sound one.
        reason: String,
        /// The numbers of older checkpoints in the same store.
        older: Vec<u64>,
    },
    /// A newer run has claimed the store.
    #[error("another run took over the checkpoints in {0}")]
    Fenced(String),
    /// The store could not be read or written.
    #[error("cannot {action} {location}: {reason}")]
    #[non_exhaustive]
    Store {
        /// What was tried.
        action: &'static str,
        /// The folder or object.
        location: String,
        /// What the store said.
        reason: String,
        /// Whether the same request may work later, as after throttling.
        may_pass: bool,
    },
}

impl StateError {
    pub(crate) fn damaged(what: impl Into<String>, reason: impl ToString) -> Self {
        Self::Damaged { what: what.into(), reason: reason.to_string(), older: Vec::new() }
    }

    /// The error for a stored version that [`Versioned::migrate`](crate::Versioned::migrate) does not know.
    pub fn unknown_version(stored: &Encoded) -> Self {
        Self::Incompatible(format!("this program cannot read version {} of `{}`", stored.version(), stored.kind()))
    }
}
