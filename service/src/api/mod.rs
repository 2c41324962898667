//! The REST API, and the console's files.

mod console;
mod failure;
mod jobs;
mod trials;
mod views;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderValue};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use failure::Failure;
use subtle::ConstantTimeEq;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::service::Service;

/// Enough for the longest text, even with every character escaped.
const MOST_BODY_BYTES: usize = 512 << 10;

type Shared = State<Arc<Service>>;

pub(crate) fn router(service: Arc<Service>) -> Router {
    let (api, document) = OpenApiRouter::new()
        .routes(routes!(jobs::list))
        .routes(routes!(jobs::get, jobs::put, jobs::delete))
        .routes(routes!(jobs::start))
        .routes(routes!(jobs::stop))
        .routes(routes!(views::events))
        .routes(routes!(views::logs))
        .routes(routes!(views::instances))
        .routes(routes!(views::history))
        .routes(routes!(views::clusters))
        .routes(routes!(trials::check))
        .routes(routes!(trials::preview))
        .split_for_parts();
    let document = described(document);
    let guarded = api
        .route("/openapi.json", get(async move || Json(document.clone())))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the route has other methods")
        })
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(middleware::from_fn_with_state(service.clone(), require_token));
    console::router()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async |State(service): Shared| service.lead().map(|_| "ok\n").map_err(Failure::from)))
        .merge(guarded)
        .layer(middleware::map_response(with_policies))
        .with_state(service)
}

fn described(mut document: OpenApi) -> OpenApi {
    document.info = Info::new("hybrid-service", env!("CARGO_PKG_VERSION"));
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document.security = Some(vec![SecurityRequirement::new("token", Vec::<String>::new())]);
    document
}

/// A browser never sends this header by itself, as it would a cookie. So another site's page cannot act for the user.
async fn require_token(State(service): Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_right = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer") && bool::from(token.trim().as_bytes().ct_eq(service.token.as_bytes()))
    };
    if given.is_some_and(is_right) {
        return next.run(request).await;
    }
    let failure = Failure::new(StatusCode::UNAUTHORIZED, "send the service's token, as `Authorization: Bearer TOKEN`");
    ([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response()
}

async fn with_policies(mut response: Response) -> Response {
    const SOURCES: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                           form-action 'none'; base-uri 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, SOURCES),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
