//! Every answer that is no success has one form.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hybrid_source::{Error, ErrorKind};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

pub(super) type Answer<T> = Result<T, Failure>;

/// 400 is for a request that cannot be read, 401 for a wrong token, 404 for an unknown job, 412 for an `If-Match` that
/// is out of date, 413 for a body over 512 KiB, 422 for a wrong definition, and 503 for a standby or a store that fails.
#[derive(Serialize, ToSchema)]
pub(super) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    error: Reason,
}

#[derive(Serialize, ToSchema)]
struct Reason {
    message: String,
    help: Option<String>,
}

impl Failure {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, error: Reason { message: message.into(), help: None } }
    }

    pub(super) fn no_such_job() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no job of that name")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_the_callers = error.kind() == ErrorKind::Config;
        let status = if is_the_callers { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::SERVICE_UNAVAILABLE };
        Self { status, error: Reason { message: error.message().into(), help: error.help().map(str::to_owned) } }
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        let is_misshapen = matches!(rejection, JsonRejection::JsonDataError(_));
        Self::new(if is_misshapen { StatusCode::BAD_REQUEST } else { rejection.status() }, rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

/// A body that must be an object. Serde would also take a list of a struct's fields.
pub(super) fn object<T: serde::de::DeserializeOwned>(body: Body) -> Answer<T> {
    let unfit =
        |error: serde_json::Error| Failure::new(StatusCode::BAD_REQUEST, format!("the body does not fit: {error}"));
    let Json(mut members) = body?;
    members.values_mut().filter_map(Value::as_object_mut).flat_map(|inner| inner.values_mut()).for_each(make_whole);
    if let Some((name, _)) =
        members.iter().find(|(name, value)| value.is_array() && ["resources", "autoscale"].contains(&&***name))
    {
        return Err(Failure::new(StatusCode::BAD_REQUEST, format!("the body does not fit: `{name}` is a list")));
    }
    serde_json::from_value(members.into()).map_err(unfit)
}

/// To JSON Schema, 8.0 is an integer.
fn make_whole(value: &mut Value) {
    if let Some(number) = value.as_f64().filter(|number| f64::from(*number as u32) == *number) {
        *value = (number as u32).into();
    }
}

pub(super) type Body = Result<Json<serde_json::Map<String, Value>>, JsonRejection>;
