//! The routes that try a text, and change nothing.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::Shared;
use super::failure::{Answer, Body, Failure, object};
use crate::check::{Checked, Preview};
use crate::definition::{Definition, Kind, require_name};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Trial {
    kind: Kind,
    text: String,
    /// The job whose checkpoint a check goes on from.
    name: Option<String>,
}

fn trial(body: Body) -> Answer<Trial> {
    let trial: Trial = object(body)?;
    trial.name.as_deref().map(require_name).transpose()?;
    Definition::validate_text(trial.kind, &trial.text)?;
    Ok(trial)
}

/// What `hybrid check` or `EXPLAIN` says, without running.
#[utoipa::path(post, path = "/v1/check", request_body = Trial, responses(
    (status = 200, description = "It would be accepted", body = Checked),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn check(State(service): Shared, body: Body) -> Answer<Json<Checked>> {
    let Trial { kind, text, name } = trial(body)?;
    Ok(Json(crate::check::check(&service, kind, &text, name.as_deref()).await?))
}

/// The first rows that the text gives within eight seconds. It needs no sink.
#[utoipa::path(post, path = "/v1/preview", request_body = Trial, responses(
    (status = 200, description = "The rows", body = Preview),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn preview(State(service): Shared, body: Body) -> Answer<Json<Preview>> {
    let Trial { kind, text, .. } = trial(body)?;
    Ok(Json(crate::check::preview(&service, kind, &text).await?))
}
