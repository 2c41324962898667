//! The routes that show and change a job.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use super::failure::{Answer, Body, Failure, object};
use super::views::{JobDetails, JobSummary, Name, NamePath, find};
use crate::definition::{Definition, Desired, require_name};
use crate::job::{EventKind, Job};
use crate::service::{Lead, Service};
use crate::store::Contents;
use crate::{check, now};

#[derive(Serialize, ToSchema)]
pub(super) struct JobList {
    jobs: Vec<JobSummary>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct PutOptions {
    /// Delete the job's checkpoint, so that it reads everything again. What its sink holds stays.
    #[serde(default)]
    afresh: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteOptions {
    /// Delete its checkpoint too.
    #[serde(default)]
    delete_checkpoint: bool,
}

/// All jobs, by name.
#[utoipa::path(get, path = "/v1/jobs", operation_id = "list_jobs", responses(
    (status = 200, description = "The jobs", body = JobList),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn list(State(service): Shared) -> Answer<Json<JobList>> {
    let (lead, mut jobs) = (service.lead()?, Vec::new());
    jobs.extend(lead.contents().jobs.values().filter(|job| !job.is_deleted).map(|job| JobSummary::of(job, &lead)));
    Ok(Json(JobList { jobs }))
}

/// One job. Its `ETag` is its revision.
#[utoipa::path(get, path = "/v1/jobs/{name}", operation_id = "get_job", params(Name), responses(
    (status = 200, description = "The job", body = JobDetails),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn get(State(service): Shared, name: NamePath) -> Answer<Response> {
    let (lead, job) = find(&service, name)?;
    Ok(shown(StatusCode::OK, &job, &lead, &service).await)
}

/// Checks a definition, also against the job's checkpoint, and then saves it.
///
/// `If-Match` with the job's `ETag` guards against a lost edit, and `If-None-Match: *` against replacing a job.
#[utoipa::path(put, path = "/v1/jobs/{name}", operation_id = "put_job", params(Name, PutOptions), request_body = Definition, responses(
    (status = 200, description = "The job is changed", body = JobDetails),
    (status = 201, description = "The job is new", body = JobDetails),
    (status = "default", description = "A failure, and nothing has changed", body = Failure),
))]
pub(super) async fn put(
    State(service): Shared,
    name: NamePath,
    options: Result<Query<PutOptions>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Response> {
    let (lead, name, afresh) = (service.lead()?, name?.0.name, options?.afresh);
    let definition: Definition = object(body)?;
    require_name(&name)?;
    definition.validate(&service.cluster_names())?;
    let stored = lead.contents().jobs.get(&name).cloned();
    let known = stored.as_deref().filter(|job| !job.is_deleted);
    require_conditions(&headers, known)?;

    // A job must be able to stop or move while its broker is down.
    let mut checked = None;
    if afresh
        || known.is_none_or(|job| (job.definition.kind, &job.definition.text) != (definition.kind, &definition.text))
    {
        let has_checkpoint = !afresh && stored.as_ref().is_none_or(|job| !job.discards_checkpoint);
        checked =
            Some(check::check(&service, definition.kind, &definition.text, has_checkpoint.then_some(&*name)).await?);
    }
    let status = if known.is_some() { StatusCode::OK } else { StatusCode::CREATED };
    let revision = known.map(|job| job.revision);
    let job = edit(&lead, name.clone(), move |stored| {
        let known = stored.filter(|job| !job.is_deleted);
        require_conditions(&headers, known)?;
        if checked.is_none() && known.map(|job| job.revision) != revision {
            return Err(Failure::new(StatusCode::CONFLICT, "the job has changed meanwhile; send the request again"));
        }
        let mut job = match stored {
            Some(old) if old.is_deleted => Job::succeed(old, definition.clone(), now()),
            Some(same) if same.definition == definition && !afresh => return Ok(same.clone()),
            Some(old) => old.clone(),
            None => Job::new(&name, definition.clone()),
        };
        job.redefine(definition, afresh, now());
        let mut lines = vec![if known.is_some() { "it was changed" } else { "it was submitted" }.to_owned()];
        lines.extend(afresh.then(|| "it starts afresh".to_owned()));
        if let Some(checked) = checked {
            job.plan = checked.partitions;
            lines.extend(checked.notes);
        }
        job.note(EventKind::Defined, lines.join("; "), now());
        Ok(job)
    });
    Ok(shown(status, &*job.await?, &lead, &service).await)
}

/// Stops a job and forgets it. A later job of the same name goes on from its checkpoint.
#[utoipa::path(delete, path = "/v1/jobs/{name}", operation_id = "delete_job", params(Name, DeleteOptions), responses(
    (status = 204, description = "The job is deleted"),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn delete(
    State(service): Shared,
    name: NamePath,
    options: Result<Query<DeleteOptions>, QueryRejection>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    let (lead, with_checkpoint) = (service.lead()?, options?.delete_checkpoint);
    let deleted = edit(&lead, name?.0.name, move |stored| {
        let mut job = existing(stored, &headers)?;
        job.delete(with_checkpoint);
        Ok(job)
    });
    deleted.await.map(|_| StatusCode::NO_CONTENT)
}

/// Starts a job that is stopped, or tries one again that has failed.
#[utoipa::path(post, path = "/v1/jobs/{name}/start", operation_id = "start_job", params(Name), responses(
    (status = 200, description = "The job", body = JobDetails),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn start(State(service): Shared, name: NamePath, headers: HeaderMap) -> Answer<Response> {
    desire(&service, name?.0.name, Desired::Running, headers).await
}

/// Stops a job cleanly.
#[utoipa::path(post, path = "/v1/jobs/{name}/stop", operation_id = "stop_job", params(Name), responses(
    (status = 200, description = "The job", body = JobDetails),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn stop(State(service): Shared, name: NamePath, headers: HeaderMap) -> Answer<Response> {
    desire(&service, name?.0.name, Desired::Stopped, headers).await
}

async fn desire(service: &Service, name: String, desired: Desired, headers: HeaderMap) -> Answer<Response> {
    let lead = service.lead()?;
    let job = edit(&lead, name, move |stored| {
        let mut job = existing(stored, &headers)?;
        job.definition.desired = desired;
        job.try_again();
        if Some(&job) != stored {
            let asked = if desired == Desired::Running { "it was asked to start" } else { "it was asked to stop" };
            job.note(EventKind::Defined, asked, now());
        }
        Ok(job)
    });
    Ok(shown(StatusCode::OK, &*job.await?, &lead, service).await)
}

fn existing(stored: Option<&Job>, headers: &HeaderMap) -> Answer<Job> {
    let job = stored.filter(|job| !job.is_deleted).ok_or_else(Failure::no_such_job)?;
    require_conditions(headers, Some(job)).map(|()| job.clone())
}

fn require_conditions(headers: &HeaderMap, job: Option<&Job>) -> Answer<()> {
    let names_it = |header| {
        let tags = String::from_utf8_lossy(headers.get(header)?.as_bytes());
        let is_its = |tag: &str| job.is_some_and(|job| tag == "*" || tag.trim_matches('"') == job.revision.to_string());
        Some(tags.split(',').map(str::trim).any(is_its))
    };
    let reason = match (names_it(IF_MATCH), names_it(IF_NONE_MATCH)) {
        (Some(false), _) => "the job has changed since you read it; read it again",
        (_, Some(true)) => "there is a job of that name already; edit that one, or choose another name",
        _ => return Ok(()),
    };
    Err(Failure::new(StatusCode::PRECONDITION_FAILED, reason))
}

/// Saves what `change` makes of a job, under a new revision if it differs.
async fn edit(
    lead: &Arc<Lead>,
    name: String,
    change: impl FnOnce(Option<&Job>) -> Answer<Job> + Send + 'static,
) -> Answer<Arc<Job>> {
    let apply = move |contents: &Contents| {
        let stored = contents.jobs.get(&name);
        match change(stored.map(|job| &**job)) {
            Ok(job) if stored.is_none_or(|stored| **stored != job) => {
                let (mut next, revision) = (contents.clone(), contents.revision + 1);
                let job = Arc::new(Job { revision, ..job });
                next.jobs.insert(name, job.clone());
                (Some(Contents { revision, ..next }), Ok(job))
            }
            outcome => (None, outcome.map(Arc::new)),
        }
    };
    // A caller that hangs up must not cut a save short.
    let lead = lead.clone();
    let saved = tokio::spawn(async move { lead.change(apply).await }).await;
    saved.map_err(|_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the service is stopping"))??
}

async fn shown(status: StatusCode, job: &Job, lead: &Lead, service: &Service) -> Response {
    (status, [(ETAG, format!("\"{}\"", job.revision))], Json(JobDetails::of(job, lead, service).await)).into_response()
}
