use std::convert::Infallible;

use hybrid_source::{Error, ErrorKind};

pub const EXIT_CODES: &str = "Exit codes:
  0         done, or an unbounded job was stopped
  1         failed while running
  2         the command line or the job is wrong
  3         records would be lost or repeated, or the sink differs
  4         another run took over the checkpoint
  130, 143  a bounded job was stopped before its end";

/// Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Handoff = 3,
    Fenced = 4,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        let own = error.downcast_ref::<Error>();
        let cause = match own {
            Some(own) => own.payload().copied(),
            None => error.downcast_ref().map(std::io::Error::kind),
        };
        // Whoever reads standard output has had enough.
        if cause == Some(std::io::ErrorKind::BrokenPipe) {
            return Self::Done;
        }
        own.map_or(Self::Failed, |own| Self::of_kind(own.kind()))
    }

    pub fn of_kind(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Config => Self::Usage,
            ErrorKind::Handoff => Self::Handoff,
            ErrorKind::Fenced => Self::Fenced,
            _ => Self::Failed,
        }
    }
}

/// Reports a failure, and ends the process. The runtime would wait for readers that are still closing.
pub fn leave(outcome: anyhow::Result<Exit>) -> ! {
    let exit = outcome.unwrap_or_else(|error| {
        let exit = Exit::of(&error);
        if exit != Exit::Done {
            tracing::error!("{error:#}");
        }
        exit
    });
    std::process::exit(exit as i32)
}

/// Runs a command, which ends by [leaving](leave).
pub fn run_to_the_end(command: impl Future<Output = Infallible>) -> ! {
    match tokio::runtime::Runtime::new() {
        Ok(runtime) => match runtime.block_on(command) {},
        Err(error) => {
            eprintln!("error: cannot start threads: {error}");
            std::process::exit(Exit::Failed as i32)
        }
    }
}
