//! A connector that breaks a rule of ownership stops the stream, on its own and inside a chain.

use std::task::{Context, Poll};

use hybrid_source::{
    Boundedness, EnumeratorContext, Error, ErrorKind, HybridSource, ReaderContext, ReaderId, ReaderOutput, Result,
    Source, SourceContext, SourceReader, Split, SplitEnumerator, SplitId,
};
use hybrid_source_testkit::doubles::{LogRecord, LogSplit, MemoryLog};

use crate::job::{Job, Records, SECOND};

/// A source of one split, and its enumerator and its reader too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Faulty {
    AssignsTwice,
    KeepsWhatItAssigned,
    NeverAssigns,
    SnapshotLacksTheSplit,
    SnapshotHasItTwice,
    EmitsForAnotherSplit,
    EndsEarly,
}

fn split() -> LogSplit {
    LogSplit::new(0, 0, Some(1))
}

impl Source for Faulty {
    type Batch = Records;
    type Split = LogSplit;
    type Start = ();
    type Enumerator = Self;
    type Reader = Self;

    fn identity(&self) -> String {
        "faulty".into()
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    async fn create_enumerator(&self, _: Option<()>, _: &SourceContext<Records>) -> Result<Self> {
        Ok(*self)
    }

    async fn restore_enumerator(&self, (): (), _: &SourceContext<Records>) -> Result<Self> {
        Ok(*self)
    }

    fn create_reader(&self, _: &SourceContext<Records>) -> Result<Self> {
        Ok(*self)
    }
}

impl SplitEnumerator for Faulty {
    type Split = LogSplit;
    type State = ();

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        let copies = match self {
            Self::NeverAssigns => 0,
            Self::AssignsTwice => 2,
            _ => 1,
        };
        context.assign(ReaderId(0), vec![split(); copies]);
        Ok(())
    }

    fn add_splits_back(&mut self, _: Vec<LogSplit>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        Vec::from_iter(matches!(self, Self::KeepsWhatItAssigned | Self::NeverAssigns).then(|| split().id()))
    }

    fn snapshot(&self) -> Result<()> {
        Ok(())
    }
}

impl SourceReader for Faulty {
    type Split = LogSplit;
    type Batch = Records;

    fn add_splits(&mut self, _: Vec<LogSplit>, _: &mut ReaderContext) -> Result<()> {
        Ok(())
    }

    fn notify_no_more_splits(&mut self, _: &mut ReaderContext) -> Result<()> {
        Ok(())
    }

    fn poll_next(
        &mut self,
        _: &mut Context<'_>,
        _: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<LogSplit, Records>>> {
        let record = LogRecord { partition: 9, offset: 0 };
        match self {
            Self::EmitsForAnotherSplit => Poll::Ready(Ok(ReaderOutput::Batch("9".into(), vec![record]))),
            Self::EndsEarly | Self::NeverAssigns => Poll::Ready(Ok(ReaderOutput::End)),
            _ => Poll::Pending,
        }
    }

    fn snapshot(&self) -> Result<Vec<LogSplit>> {
        Ok(match self {
            Self::SnapshotLacksTheSplit | Self::NeverAssigns => Vec::new(),
            Self::SnapshotHasItTwice => vec![split(), split()],
            _ => vec![split()],
        })
    }
}

/// The error from starting, from the first event, or from a checkpoint, whichever comes first.
fn first_error<S: Source<Batch = Records>>(source: S) -> Error {
    let run = || {
        let mut job = Job::try_from(source.stream().parallelism(1))?;
        let event = job.next_within(SECOND).flatten().transpose()?;
        assert!(event.is_none(), "it went on to {event:?}");
        job.stream.snapshot()
    };
    run().expect_err("the fault went unnoticed")
}

#[test]
fn each_fault_of_ownership_is_named_before_any_record_or_switch() {
    for (faulty, cause) in [
        (Faulty::AssignsTwice, "`0` was assigned to reader 0 while reader 0 held it"),
        (Faulty::KeepsWhatItAssigned, "both the enumerator and reader 0 hold `0`"),
        (Faulty::NeverAssigns, "the enumerator still held split `0`"),
        (Faulty::SnapshotLacksTheSplit, "the snapshot of reader 0 lacks `0`"),
        (Faulty::SnapshotHasItTwice, "the snapshot of reader 0 has `0` twice"),
        (Faulty::EmitsForAnotherSplit, "reader 0 reported on `9`, which it does not hold"),
        (Faulty::EndsEarly, "finished `0`"),
    ] {
        let chain = HybridSource::builder(faulty).followed_by(MemoryLog::new(1).live()).build();
        for error in [first_error(faulty), first_error(chain)] {
            assert!(error.kind() == ErrorKind::Bug && error.message().ends_with(cause), "{faulty:?}: {error}");
        }
    }
}

#[test]
fn no_checkpoint_follows_a_step_that_broke_off() {
    let mut job = Job::start(Faulty::EmitsForAnotherSplit, 1);
    job.read_to_error();
    assert!(job.stream.snapshot().unwrap_err().message().starts_with("cannot take a checkpoint after this error"));
}
