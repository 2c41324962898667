//! Moves the consumer groups of a job's source to its sink.

use hybrid_source::{Error, Result, Source};
use hybrid_source_files::ArchiveSource;
use hybrid_source_kafka::{CommitPlan, GroupPlan, GroupRequest, KafkaSource, SourcePositions};
use hybrid_source_records::blocking::unblock;
use serde_json::{Value, json};
use tracing::Instrument;

use crate::committed::Committed;
use crate::report::error_json;
use crate::{Job, JobSink};

/// What [`Job::groups`] found, or did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GroupsReport {
    /// By name.
    pub groups: Vec<GroupPlan>,
    /// Why some are not moved.
    pub error: Option<Error>,
}

impl Job {
    /// Finds where each consumer group of the job's Kafka source would go on in its Kafka sink, as of the job's last
    /// commit. It changes nothing unless the request says so, and fences no run.
    pub async fn groups(&self, request: GroupRequest) -> Result<GroupsReport> {
        let live = Vec::from_iter(self.sources.iter().filter_map(|source| source.get::<KafkaSource>()));
        let (&[source], Some(sink @ JobSink::Kafka(_)), Some(store)) = (&live[..], self.sink(), self.checkpoints())
        else {
            return Err(Error::config(
                "groups can be moved only by a job with one Kafka source, a Kafka sink and a [checkpoint]",
            ));
        };
        let (source, store, identity) = (source.clone(), store.clone(), self.source.identity());
        let archive = self.sources[0].get::<ArchiveSource>().cloned();
        let plan = move |committed: Committed| {
            committed.require_source(&identity)?;
            let (next, history_ends) = (committed.positions(), committed.history_ends());
            // An archive that is gone by now only leaves some commits inexact.
            let leading_holes = archive.as_ref().and_then(|own| own.leading_holes().ok()).unwrap_or_default();
            let positions = SourcePositions { next, history_ends, leading_holes, splits: committed.state.kafka };
            committed.copy.map_or(Ok(Vec::new()), |copy| copy.move_groups(&source, &positions, &request))
        };
        let groups = unblock(move || Committed::with(&store, &sink, plan)).instrument(self.span()).await?;
        let mut refusals = groups.iter().filter_map(|plan| plan.refusal.clone());
        let error = refusals.next().map(|first| match refusals.count() {
            0 => first,
            more => first.context(format!("{} groups cannot be moved, and this is the first", more + 1)),
        });
        Ok(GroupsReport { groups, error })
    }
}

impl GroupsReport {
    /// One word for how a group stands.
    pub fn status(plan: &GroupPlan) -> &'static str {
        match (&plan.refusal, plan.is_applied) {
            (Some(_), _) => "refused",
            (None, true) => "moved",
            (None, false) => "ready",
        }
    }

    /// What `hybrid groups --json` prints.
    pub fn to_json(&self) -> Value {
        let commit = |own: &CommitPlan| {
            json!({
                "topic": own.source.topic(),
                "partition": own.source.partition(),
                "offset": own.commit,
                "target_topic": own.target.topic(),
                "target_partition": own.target.partition(),
                "target_offset": own.offset,
                "target_commit": own.current,
                "status": own.status.name(),
                "reason": own.reason,
            })
        };
        let group = |plan: &GroupPlan| {
            json!({
                "group": plan.group,
                "status": Self::status(plan),
                "error": error_json(plan.refusal.as_ref()),
                "commits": Vec::from_iter(plan.commits.iter().map(commit)),
            })
        };
        json!({
            "ok": self.error.is_none(),
            "groups": Vec::from_iter(self.groups.iter().map(group)),
            "error": error_json(self.error.as_ref()),
        })
    }
}
