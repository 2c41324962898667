//! What the API shows of jobs and clusters.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use super::failure::{Answer, Failure};
use crate::definition::{Autoscale, Desired, Kind, Resources};
use crate::job::{self, Event, Instance, Job};
use crate::logs::{Line, MOST_LINES};
use crate::progress::{Partition, Point, Progress, merged};
use crate::reconcile::Phase;
use crate::service::{Lead, Service, lock};

const READ_WITHIN: Duration = Duration::from_secs(3);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Name {
    #[param(pattern = "^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$", example = "orders")]
    pub(super) name: String,
}

pub(super) type NamePath = Result<Path<Name>, PathRejection>;

pub(super) fn find(service: &Service, name: NamePath) -> Answer<(Arc<Lead>, Arc<Job>)> {
    let lead = service.lead()?;
    let job = lead.contents().jobs.get(&name?.name).filter(|job| !job.is_deleted).cloned();
    Ok((lead, job.ok_or_else(Failure::no_such_job)?))
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobSummary {
    name: String,
    kind: Kind,
    desired: Desired,
    revision: u64,
    state: job::State,
    restarts: u32,
    /// The last one, which may be over.
    error: Option<String>,
    instance: Option<InstanceView>,
    progress: Option<Progress>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobDetails {
    #[serde(flatten)]
    summary: JobSummary,
    text: String,
    clusters: Vec<String>,
    resources: Option<Resources>,
    autoscale: Option<Autoscale>,
    partitions: Vec<Partition>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct InstanceView {
    #[serde(flatten)]
    instance: Instance,
    pid: Option<i32>,
    pod: Option<String>,
    /// Why its pod has not started.
    waiting_for: Option<String>,
}

fn progress_of(job: &Job, lead: &Lead) -> Option<Arc<Progress>> {
    lock(&lead.progress).get(&job.instance.as_ref()?.id).cloned()
}

impl JobSummary {
    pub(super) fn of(job: &Job, lead: &Lead) -> Self {
        Self {
            name: job.name.clone(),
            kind: job.definition.kind,
            desired: job.definition.desired,
            revision: job.revision,
            state: job.state,
            restarts: job.restarts,
            error: job.error.clone(),
            instance: job.instance.as_ref().map(|instance| InstanceView::of(instance, lead)),
            progress: progress_of(job, lead).map(|own| Progress {
                source: own.source.clone(),
                waiting_for: own.waiting_for.clone(),
                partitions: Vec::new(),
                ..*own
            }),
        }
    }
}

impl JobDetails {
    pub(super) async fn of(job: &Job, lead: &Lead, service: &Service) -> Self {
        let definition = job.definition.clone();
        let latest = match progress_of(job, lead) {
            Some(progress) => progress.partitions.clone(),
            None if job.discards_checkpoint => Vec::new(),
            None => saved_partitions(job, service).await.unwrap_or_default(),
        };
        Self {
            summary: JobSummary::of(job, lead),
            text: definition.text,
            clusters: definition.clusters,
            resources: definition.resources,
            autoscale: definition.autoscale,
            partitions: merged(&job.plan, &latest),
        }
    }
}

/// `None` if the job's checkpoint cannot be read in time.
async fn saved_partitions(job: &Job, service: &Service) -> Option<Vec<Partition>> {
    let store = service.checkpoints.join(&job.name).open().ok()?;
    let (_, checkpoint) = tokio::time::timeout(READ_WITHIN, store.latest()).await.ok()?.ok()??;
    let mut json = hybrid_source_job::run::partitions_json(&checkpoint);
    service.secrets.hide_in(&mut json);
    serde_json::from_value(json).ok()
}

impl InstanceView {
    fn of(instance: &Instance, lead: &Lead) -> Self {
        let view = lead.view(&instance.cluster);
        let seen = view.instances.get(&instance.id);
        let waiting_for =
            seen.and_then(|seen| if let Phase::Waiting(reason) = &seen.phase { Some(reason.clone()) } else { None });
        let (pid, pod) = seen.map_or((None, None), |seen| (seen.pid, seen.pod.clone()));
        Self { instance: instance.clone(), pid, pod, waiting_for }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Events {
    events: Vec<Event>,
}

/// The job's last 50 events, oldest first.
#[utoipa::path(get, path = "/v1/jobs/{name}/events", params(Name), responses(
    (status = 200, description = "The events", body = Events),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn events(State(service): Shared, name: NamePath) -> Answer<Json<Events>> {
    Ok(Json(Events { events: find(&service, name)?.1.events.clone().into() }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Logs {
    lines: Vec<Line>,
}

/// The last 500 lines of the job's instances, oldest first.
#[utoipa::path(get, path = "/v1/jobs/{name}/logs", params(Name), responses(
    (status = 200, description = "The lines", body = Logs),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn logs(State(service): Shared, name: NamePath) -> Answer<Json<Logs>> {
    let (lead, job) = find(&service, name)?;
    let mut lines = Vec::from_iter(job.past_instances.iter().flat_map(|own| service.logs.lines(&job.name, &own.id)));
    if let Some(instance) = &job.instance
        && let Some((_, cluster)) = service.clusters.iter().find(|(name, _)| *name == instance.cluster)
        && let Ok(Ok(text)) = tokio::time::timeout(READ_WITHIN, cluster.log(&lead.owner, &instance.id)).await
    {
        lines.extend(crate::logs::parse(&instance.id, &text));
    }
    Ok(Json(Logs { lines: lines.split_off(lines.len().saturating_sub(MOST_LINES)) }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Instances {
    instances: Vec<InstanceView>,
}

/// The job's instance and the ten before it, oldest first.
#[utoipa::path(get, path = "/v1/jobs/{name}/instances", params(Name), responses(
    (status = 200, description = "The instances", body = Instances),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn instances(State(service): Shared, name: NamePath) -> Answer<Json<Instances>> {
    let (lead, job) = find(&service, name)?;
    let all = job.past_instances.iter().chain(&job.instance);
    Ok(Json(Instances { instances: all.map(|instance| InstanceView::of(instance, &lead)).collect() }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct History {
    points: Vec<Point>,
}

/// The job's rate and lag, for a day or since this service took the lead.
#[utoipa::path(get, path = "/v1/jobs/{name}/history", params(Name), responses(
    (status = 200, description = "The points, oldest first", body = History),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn history(State(service): Shared, name: NamePath) -> Answer<Json<History>> {
    let (lead, job) = find(&service, name)?;
    Ok(Json(History { points: lock(&lead.histories).get(&job.name).map(|own| own.0.clone()).unwrap_or_default() }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Clusters {
    clusters: Vec<ClusterView>,
}

#[derive(Serialize, ToSchema)]
struct ClusterView {
    name: String,
    /// `local` or `kubernetes`.
    kind: &'static str,
    answered_at: Option<i64>,
    /// Why it has not answered since.
    error: Option<String>,
    /// How many were alive then.
    instances: usize,
}

/// The clusters, in the operator's order.
#[utoipa::path(get, path = "/v1/clusters", responses(
    (status = 200, description = "The clusters", body = Clusters),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn clusters(State(service): Shared) -> Answer<Json<Clusters>> {
    let (lead, mut clusters) = (service.lead()?, Vec::new());
    for (name, cluster) in &service.clusters {
        let view = lead.view(name);
        clusters.push(ClusterView {
            name: name.clone(),
            kind: if cluster.is_local() { "local" } else { "kubernetes" },
            answered_at: view.answered_at,
            error: view.error.clone(),
            instances: view.instances.values().filter(|seen| seen.is_alive()).count(),
        });
    }
    Ok(Json(Clusters { clusters }))
}
