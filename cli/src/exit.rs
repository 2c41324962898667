use hybrid_source::{Error, ErrorKind};

/// Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Handoff = 3,
    Fenced = 4,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        match (error.downcast_ref::<Error>(), error.downcast_ref::<std::io::Error>()) {
            (Some(error), _) => Self::of_kind(error.kind()),
            (_, Some(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => Self::Done,
            _ => Self::Failed,
        }
    }

    pub(crate) fn of_kind(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Config => Self::Usage,
            ErrorKind::Handoff => Self::Handoff,
            ErrorKind::Fenced => Self::Fenced,
            _ => Self::Failed,
        }
    }
}
