use std::fmt;
use std::sync::Arc;

use hybrid_source_state::StateError;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Change a setting.
    Config,
    /// Mend or skip the input that the message names.
    Data,
    /// Try again. The driver does so by itself, with backoff, before it reports this.
    Unavailable,
    /// Going on would lose or repeat records. Mend the cause, or accept it in the settings.
    Handoff,
    /// The checkpoint is damaged, belongs to another job, or cannot be saved.
    Checkpoint,
    /// Another run has taken over. Leave the work to it.
    Fenced,
    /// Mend the environment: a permission, a missing topic, a changed file.
    Failed,
    /// A connector or this library broke a rule of the protocol.
    Bug,
}

/// Says what failed, why, and what to do.
///
/// ```
/// use hybrid_source::{Error, ErrorKind};
///
/// let error = Error::unavailable("the database does not answer").with_help("check its address");
/// assert_eq!((error.kind(), error.help()), (ErrorKind::Unavailable, Some("check its address")));
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    position_lost: bool,
    payload: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

impl Error {
    /// An error of any kind. Lines after the first are shown indented.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, message, help: None, position_lost: false, payload: None }))
    }

    /// See [`ErrorKind::Config`].
    pub fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// See [`ErrorKind::Data`].
    pub fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// See [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// See [`ErrorKind::Handoff`].
    pub fn handoff(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Handoff, message)
    }

    /// See [`ErrorKind::Failed`].
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// A reader's position has expired, and `message` names the split and the position. A chain with [`or_back`](crate::HybridSourceBuilder::or_back)
    /// returns to its previous source; anywhere else this is a [`ErrorKind::Handoff`] error.
    pub fn position_lost(message: impl fmt::Display) -> Self {
        let mut error = Self::handoff(message);
        error.0.position_lost = true;
        error
    }

    pub(crate) fn bug(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Bug, message)
    }

    /// Adds what the user can do.
    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        self.0.help = Some(help.to_string());
        self
    }

    /// Puts the operation or the place in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Attaches a value for programs, such as the ranges of a gap.
    #[must_use]
    pub fn with_payload(mut self, payload: impl std::any::Any + Send + Sync) -> Self {
        self.0.payload = Some(Arc::new(payload));
        self
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message without the help.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What the user can do, if that is known.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The attached value, if it is a `T`.
    pub fn payload<T: std::any::Any>(&self) -> Option<&T> {
        self.0.payload.as_ref()?.downcast_ref()
    }

    /// Whether it was made by [`position_lost`](Self::position_lost).
    pub fn is_position_lost(&self) -> bool {
        self.0.position_lost
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message.replace('\n', "\n  "))?;
        self.0.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The same text as `Display`, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:?}] {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        let checkpoint = Self::new(ErrorKind::Checkpoint, &error);
        match &error {
            StateError::Fenced(_) => Self::new(ErrorKind::Fenced, &error),
            StateError::Unstorable { .. } => Self::bug(&error),
            StateError::Damaged { older, .. } => match older.last() {
                Some(number) => checkpoint.with_help(format!(
                    "restore it from a backup, or resume from an older one (`--from-checkpoint {number}`), which repeats the output since then"
                )),
                None => checkpoint.with_help("restore it from a backup, or start over with an empty checkpoint folder"),
            },
            _ => checkpoint,
        }
    }
}
