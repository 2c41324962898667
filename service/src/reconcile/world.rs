//! What the clusters show.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use crate::Millis;
use crate::job::{Instance, Job};
use crate::progress::Progress;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) stall_after: Millis,
    pub(crate) fail_over_after: Millis,
}

/// One cluster, as of its last answer.
#[derive(Debug, Clone, Default)]
pub(crate) struct View {
    /// When it was asked for that.
    pub(crate) answered_at: Option<Millis>,
    /// Why it has not answered since.
    pub(crate) error: Option<String>,
    /// For a local cluster, which is another one in each service's home.
    pub(crate) home: Option<String>,
    /// By their ids.
    pub(crate) instances: BTreeMap<String, Seen>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Seen {
    pub(crate) job: String,
    pub(crate) phase: Phase,
    pub(crate) pid: Option<i32>,
    pub(crate) pod: Option<String>,
    /// Where it serves `/status`.
    pub(crate) address: Option<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Phase {
    Waiting(String),
    Running,
    /// One that was killed may have no code.
    Ended {
        code: Option<i32>,
        message: Option<String>,
    },
    /// The cluster would not start it.
    Refused(String),
}

impl Seen {
    pub(crate) fn new(job: &str, phase: Phase) -> Self {
        Self { job: job.into(), phase, pid: None, pod: None, address: None }
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_) | Phase::Running)
    }
}

pub(crate) struct World {
    pub(crate) now: Millis,
    /// When this service took the lead. It has seen nothing from before.
    pub(crate) since: Millis,
    pub(crate) limits: Limits,
    /// In the operator's order.
    pub(crate) clusters: Vec<(String, Arc<View>)>,
    /// By the instance's id.
    pub(crate) progress: HashMap<String, Arc<Progress>>,
}

impl World {
    pub(super) fn view(&self, cluster: &str) -> Option<&View> {
        self.clusters.iter().find(|(name, _)| name == cluster).map(|(_, view)| &**view)
    }

    pub(super) fn is_silent(&self, cluster: &str) -> bool {
        self.view(cluster)
            .is_none_or(|view| self.now - view.answered_at.unwrap_or(self.since) > self.limits.fail_over_after)
    }

    pub(super) fn answer_of(&self, cluster: &str) -> Option<&View> {
        self.view(cluster).filter(|view| view.answered_at.is_some() && view.error.is_none() && !self.is_silent(cluster))
    }

    pub(super) fn have_all_had_time(&self) -> bool {
        self.now - self.since > self.limits.fail_over_after
    }

    /// Whether a cluster that answers has a live instance of the job.
    pub(super) fn shows_any(&self, job: &str) -> bool {
        let mut answers = self.clusters.iter().filter_map(|(name, _)| self.answer_of(name));
        answers.any(|view| instances_of(job, view).next().is_some())
    }

    /// Whether the cluster may have a live instance of the job, other than `current`.
    pub(super) fn may_run(&self, job: &str, cluster: &str, current: Option<&Instance>) -> bool {
        match self.answer_of(cluster) {
            Some(view) => instances_of(job, view).any(|id| current.is_none_or(|current| current.id != *id)),
            None => self.view(cluster).is_some(),
        }
    }

    /// The job's first cluster that answers. One whose first answer is still due is waited for.
    pub(super) fn choose_cluster(&self, job: &Job) -> Option<String> {
        let mut names = Vec::from_iter(job.definition.clusters.iter());
        if names.is_empty() {
            names.extend(self.clusters.iter().map(|(name, _)| name));
        }
        let after_avoided =
            names.iter().position(|name| Some(*name) == job.avoided.as_ref()).map_or(0, |place| place + 1);
        names.rotate_left(after_avoided);
        let is_down = |name: &str| self.is_silent(name) || self.view(name).is_some_and(|view| view.error.is_some());
        names.into_iter().find(|name| !is_down(name)).filter(|name| self.answer_of(name).is_some()).cloned()
    }
}

/// The live ones. An instance's id begins with its job's name.
fn instances_of<'a>(job: &'a str, view: &'a View) -> impl Iterator<Item = &'a String> {
    let from = (std::ops::Bound::Included(job), std::ops::Bound::Unbounded);
    let near = view.instances.range::<str, _>(from).take_while(move |(id, _)| id.starts_with(job));
    near.filter(move |(_, seen)| seen.job == job && seen.is_alive()).map(|(id, _)| id)
}
