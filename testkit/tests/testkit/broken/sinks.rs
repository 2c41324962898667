//! A small sink in memory, with one bug at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{Error, Recovery, Result, Sink, SinkContext, Versioned};
use hybrid_source_testkit::sinks::{self as suite, SinkFixture};
use serde::{Deserialize, Serialize};

use super::assert_caught;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Bug {
    None,
    ShowsAtOnce,
    ShowsInPrepare,
    PreparesInMemory,
    RepeatsACommit,
    KeepsItsBufferAtOpen,
    CommitsAllThatIsStaged,
    AbortDeletesWhatIsPrepared,
    OpenDeletesWhatIsPrepared,
    SaysRolledBackAfterACommit,
    StagesUnderASharedName,
    OpenDeletesASuccessorsWork,
    IsNeverAhead,
    TakesOverWhileNothingShows,
    RefusesAnEmptyCommit,
    SameIdentityForAllOutputs,
}

thread_local! {
    static BUG: Cell<Bug> = const { Cell::new(Bug::None) };
}

#[derive(Default)]
struct Output {
    shown: Vec<i64>,
    /// The number of the last commit.
    number: u64,
    staged: BTreeMap<Name, Vec<i64>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Name {
    claim: u64,
    number: u64,
}

impl Versioned for Name {
    const KIND: &'static str = "list-sink";
}

#[derive(Clone)]
struct ListSink {
    output: Arc<Mutex<Output>>,
    bug: Bug,
    buffer: Vec<i64>,
    in_memory: Vec<i64>,
    last: Name,
}

impl Sink for ListSink {
    type Batch = Vec<i64>;
    type State = Name;

    fn identity(&self) -> String {
        if self.bug == Bug::SameIdentityForAllOutputs { "list".into() } else { format!("list {:p}", self.output) }
    }

    async fn is_ahead(&mut self, last: Option<&Name>, _: &SinkContext<Vec<i64>>) -> Result<Option<String>> {
        let output = self.output.lock().unwrap();
        let is_ahead = match self.bug {
            Bug::IsNeverAhead => false,
            Bug::TakesOverWhileNothingShows if output.shown.is_empty() => false,
            _ => output.number > last.map_or(0, |last| last.number),
        };
        Ok(is_ahead.then(|| "the list has later commits".into()))
    }

    async fn open(&mut self, last: Option<&Name>, context: &SinkContext<Vec<i64>>) -> Result<()> {
        let claim = if self.bug == Bug::StagesUnderASharedName { 0 } else { context.claim() };
        self.last = Name { claim, number: last.map_or(0, |last| last.number) };
        self.output.lock().unwrap().staged.retain(|name, _| match self.bug {
            Bug::OpenDeletesWhatIsPrepared => false,
            Bug::CommitsAllThatIsStaged => true,
            Bug::OpenDeletesASuccessorsWork => Some(name) == last,
            _ => Some(name) == last || name.claim > claim,
        });
        if self.bug != Bug::KeepsItsBufferAtOpen {
            self.buffer.clear();
        }
        Ok(())
    }

    async fn recover(&mut self, prepared: &Name) -> Result<Recovery> {
        if self.bug == Bug::SaysRolledBackAfterACommit {
            return Ok(Recovery::RolledBack);
        }
        self.commit(prepared).await.map(|()| Recovery::Committed)
    }

    async fn write(&mut self, batch: Vec<i64>) -> Result<()> {
        match self.bug {
            Bug::ShowsAtOnce => self.output.lock().unwrap().shown.extend(batch),
            _ => self.buffer.extend(batch),
        }
        Ok(())
    }

    async fn prepare(&mut self) -> Result<Name> {
        let (ids, mut output) = (std::mem::take(&mut self.buffer), self.output.lock().unwrap());
        self.last.number += 1;
        match self.bug {
            Bug::ShowsInPrepare => output.shown.extend(ids),
            Bug::PreparesInMemory => self.in_memory = ids,
            Bug::RefusesAnEmptyCommit if ids.is_empty() => return Err(Error::failed("there is nothing to commit")),
            _ => _ = output.staged.insert(self.last, ids),
        }
        Ok(self.last)
    }

    async fn commit(&mut self, prepared: &Name) -> Result<()> {
        let mut output = self.output.lock().unwrap();
        let ids = match self.bug {
            Bug::PreparesInMemory => std::mem::take(&mut self.in_memory),
            Bug::RepeatsACommit => output.staged.get(prepared).cloned().unwrap_or_default(),
            Bug::CommitsAllThatIsStaged => std::mem::take(&mut output.staged).into_values().flatten().collect(),
            _ => output.staged.remove(prepared).unwrap_or_default(),
        };
        output.shown.extend(ids);
        output.number = output.number.max(prepared.number);
        Ok(())
    }

    async fn abort(&mut self) {
        if self.bug == Bug::AbortDeletesWhatIsPrepared {
            self.output.lock().unwrap().staged.remove(&self.last);
        }
    }
}

struct List<const SECONDS: u64>(ListSink);

type Patient = List<30>;
/// For bugs that show as records which never come.
type Hasty = List<3>;

impl<const SECONDS: u64> SinkFixture for List<SECONDS> {
    type Sink = ListSink;
    const PATIENCE: Duration = Duration::from_secs(SECONDS);

    fn create() -> Self {
        let (output, buffer, in_memory, last) = Default::default();
        Self(ListSink { output, bug: BUG.get(), buffer, in_memory, last })
    }

    fn sink(&self) -> ListSink {
        self.0.clone()
    }

    fn batch(ids: Range<i64>) -> Vec<i64> {
        ids.collect()
    }

    fn committed(&self) -> Vec<i64> {
        self.0.output.lock().unwrap().shown.clone()
    }
}

hybrid_source_testkit::sink_conformance!(without_a_bug, Patient);

caught! {
    records_shown_at_once: ShowsAtOnce, shows_records_at_the_commit::<Patient>,
        "records are hidden until `commit`", "after a `write`";
    records_shown_in_prepare: ShowsInPrepare, shows_records_at_the_commit::<Patient>,
        "records are hidden until `commit`", "between `prepare` and the save";
    a_prepare_that_is_not_durable: PreparesInMemory, survives_a_crash_after_the_save::<Patient>,
        "`recover` commits what was prepared", "missing 0";
    a_commit_that_cannot_be_repeated: RepeatsACommit, survives_a_crash_after_the_commit::<Patient>,
        "a commit that is repeated shows nothing twice", "repeated 0";
    a_buffer_that_outlives_a_failure: KeepsItsBufferAtOpen, survives_a_failure_before_the_save::<Patient>,
        "`open` forgets all that no checkpoint holds", "repeated";
    a_commit_of_a_crashed_runs_work: CommitsAllThatIsStaged, survives_a_crash_before_the_save::<Patient>,
        "what no checkpoint holds is never shown", "repeated 0";
    an_abort_that_deletes_saved_work: AbortDeletesWhatIsPrepared, survives_a_failure_after_the_save::<Patient>,
        "`abort` keeps what was prepared", "missing";
    an_open_that_deletes_saved_work: OpenDeletesWhatIsPrepared, survives_a_crash_in_recovery::<Patient>,
        "`open` and `recover` are safe to repeat", "missing";
    a_commit_that_is_called_rolled_back: SaysRolledBackAfterACommit, survives_a_crash_after_the_commit::<Patient>,
        "a commit that is repeated shows nothing twice", "repeated 0";
    a_name_that_two_runs_share: StagesUnderASharedName, survives_a_fenced_run::<Hasty>,
        "a run that has been fenced cannot change", "stalled";
    a_late_open_that_deletes_its_successors_work: OpenDeletesASuccessorsWork, survives_a_fenced_run::<Hasty>,
        "a run that has been fenced cannot change", "stalled before `open`";
    an_old_checkpoint_accepted: IsNeverAhead, refuses_an_old_checkpoint::<Patient>,
        "`is_ahead` refuses a run", "repeated";
    a_lost_checkpoint_accepted: IsNeverAhead, refuses_a_lost_checkpoint::<Patient>,
        "`is_ahead` refuses a run", "repeated 0..=71";
    another_jobs_work_deleted: TakesOverWhileNothingShows, survives_another_job::<Patient>,
        "a job leaves alone what another job has prepared", "missing 0";
    an_empty_commit_refused: RefusesAnEmptyCommit, commits_nothing::<Patient>,
        "a checkpoint with no records commits", "there is nothing to commit";
    one_identity_for_all_outputs: SameIdentityForAllOutputs, names_its_output::<Patient>,
        "a sink's identity names its output", "both `list`";
}
