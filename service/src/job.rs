//! A job as the store keeps it. Its JSON is a stored format.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Millis;
use crate::definition::{Definition, Desired};
use crate::progress::Partition;

const MOST_EVENTS: usize = 50;
const MOST_PAST_INSTANCES: usize = 10;
const MOST_MESSAGE_CHARS: usize = 2000;

pub(crate) type Jobs = BTreeMap<String, Arc<Job>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) definition: Definition,
    /// No two changes in one store have the same.
    pub(crate) revision: u64,
    /// The partitions, as the check of its definition found them.
    pub(crate) plan: Vec<Partition>,
    pub(crate) state: State,
    pub(crate) error: Option<String>,
    pub(crate) restarts: u32,
    /// In a row, with no progress between them.
    pub(crate) failures: u32,
    pub(crate) retry_at: Millis,
    pub(crate) instance: Option<Instance>,
    pub(crate) instances_made: u64,
    /// The newest is last, as in `events`.
    pub(crate) past_instances: VecDeque<Instance>,
    pub(crate) events: VecDeque<Event>,
    /// The clusters that may still run an instance which was given up.
    pub(crate) lost_in: BTreeSet<String>,
    /// The cluster that could not start the last instance.
    pub(crate) avoided: Option<String>,
    /// Set once an instance has been given up.
    pub(crate) stray: Option<Stray>,
    pub(crate) scale: Option<Scale>,
    /// Nothing starts until its checkpoint has been deleted.
    pub(crate) discards_checkpoint: bool,
    /// It is kept, unseen, until nothing of it runs.
    pub(crate) is_deleted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Starting,
    Running,
    Restarting,
    Stopped,
    Finished,
    Failed,
}

/// An instance that is out of the service's reach, and may be running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stray {
    /// The job's next instance fences it. If there is to be none, the service must.
    Loose,
    Fenced,
}

/// One process that runs, or ran, a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) cluster: String,
    /// In a local cluster, the id of the home of the service that started it.
    pub(crate) home: Option<String>,
    /// What autoscaling chose.
    pub(crate) parallelism: Option<u32>,
    /// In milliseconds since 1970, as all times are.
    pub(crate) started: i64,
    /// Whether its `/status` has answered, so that a silence is a stall.
    pub(crate) has_answered: bool,
    /// When it was told to stop, and why.
    pub(crate) stop: Option<Stop>,
    pub(crate) ended: Option<i64>,
    pub(crate) outcome: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Stop {
    pub(crate) time: i64,
    pub(crate) reason: StopReason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StopReason {
    Unwanted,
    Changed,
    Scaled,
    Stalled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Event {
    pub(crate) time: i64,
    pub(crate) kind: EventKind,
    pub(crate) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EventKind {
    Defined,
    Started,
    Stopped,
    Scaled,
    Finished,
    Error,
}

/// What autoscaling has chosen and learnt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scale {
    pub(crate) readers: u32,
    /// The readers, and the records a second that they gave, when the job last could not keep up.
    pub(crate) limit: Option<(u32, f64)>,
}

impl Job {
    pub(crate) fn new(name: &str, definition: Definition) -> Self {
        Self {
            name: name.into(),
            state: if definition.desired == Desired::Running { State::Starting } else { State::Stopped },
            definition,
            revision: 0,
            plan: Vec::new(),
            error: None,
            restarts: 0,
            failures: 0,
            retry_at: 0,
            instance: None,
            instances_made: 0,
            past_instances: VecDeque::new(),
            events: VecDeque::new(),
            lost_in: BTreeSet::new(),
            avoided: None,
            stray: None,
            scale: None,
            discards_checkpoint: false,
            is_deleted: false,
        }
    }

    pub(crate) fn should_run(&self) -> bool {
        let is_over = self.is_deleted || matches!(self.state, State::Finished | State::Failed);
        self.definition.desired == Desired::Running && !is_over
    }

    /// Whether nothing will happen to it until a person acts.
    pub(crate) fn is_at_rest(&self) -> bool {
        let has_loose_ends =
            self.instance.is_some() || !self.lost_in.is_empty() || self.discards_checkpoint || self.is_deleted;
        matches!(self.state, State::Stopped | State::Finished | State::Failed)
            && !self.should_run()
            && !has_loose_ends
            && self.stray != Some(Stray::Loose)
    }

    /// Takes a user's new definition. With `afresh`, the job begins again with no checkpoint.
    pub(crate) fn redefine(&mut self, definition: Definition, afresh: bool, now: Millis) {
        let is_other_work = afresh || !self.definition.runs_as(&definition);
        let is_over = self.state == State::Finished && !is_other_work && definition.desired == self.definition.desired;
        if definition.autoscale != self.definition.autoscale || afresh {
            self.scale = None;
        }
        let leaves_its_cluster = self.instance.as_ref().is_some_and(|instance| {
            !definition.clusters.is_empty() && !definition.clusters.contains(&instance.cluster)
        });
        if is_other_work || leaves_its_cluster || definition.autoscale != self.definition.autoscale {
            self.stop_instance(StopReason::Changed, now);
        }
        self.definition = definition;
        self.discards_checkpoint |= afresh;
        if !is_over {
            self.try_again();
        }
    }

    /// A person has changed something, so earlier failures no longer count.
    pub(crate) fn try_again(&mut self) {
        (self.failures, self.retry_at, self.avoided) = (0, 0, None);
        if self.definition.desired == Desired::Stopped {
            self.state = if self.instance.is_some() { self.state } else { State::Stopped };
        } else if self.instance.as_ref().is_none_or(|instance| instance.stop.is_some()) {
            (self.state, self.error) = (State::Starting, None);
        }
    }

    pub(crate) fn delete(&mut self, with_checkpoint: bool) {
        self.is_deleted = true;
        self.discards_checkpoint |= with_checkpoint;
    }

    /// A new job under the name of one that is still being deleted. It must wait for what is left of that.
    pub(crate) fn succeed(old: &Self, definition: Definition, now: Millis) -> Self {
        let mut job = Self {
            instance: old.instance.clone(),
            lost_in: old.lost_in.clone(),
            stray: old.stray,
            discards_checkpoint: old.discards_checkpoint,
            ..Self::new(&old.name, definition)
        };
        job.stop_instance(StopReason::Changed, now);
        job
    }

    pub(crate) fn stop_instance(&mut self, reason: StopReason, time: Millis) {
        if let Some(instance) = &mut self.instance {
            instance.stop.get_or_insert(Stop { time, reason });
        }
    }

    pub(crate) fn end_instance(&mut self, outcome: &str, now: Millis) {
        let Some(instance) = self.instance.take() else { return };
        let outcome = outcome.lines().next().map(|line| line.chars().take(200).collect());
        self.past_instances.push_back(Instance { ended: Some(now), outcome, ..instance });
        if self.past_instances.len() > MOST_PAST_INSTANCES {
            self.past_instances.pop_front();
        }
    }

    pub(crate) fn note(&mut self, kind: EventKind, message: impl AsRef<str>, time: Millis) {
        let message: String = message.as_ref().chars().take(MOST_MESSAGE_CHARS).collect();
        if kind == EventKind::Error {
            self.error = Some(message.clone());
        }
        self.events.push_back(Event { time, kind, message });
        if self.events.len() > MOST_EVENTS {
            self.events.pop_front();
        }
    }
}
