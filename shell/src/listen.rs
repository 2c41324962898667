//! Serves `/metrics`, `/status`, `/healthz` and `/readyz`, one request to a connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_job::run::Status;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

/// The service learns an instance's port from the line that begins so.
pub const SERVING_AT: &str = "serving metrics at http://";
const MOST_CONNECTIONS: usize = 64;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn serve(address: &str, status: Status) -> Result<()> {
    let refused = |error| {
        Error::config(format!("cannot listen on {address}: {error}"))
            .with_help("give --listen a free address, such as 127.0.0.1:9464")
    };
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    tracing::info!("{SERVING_AT}{}/metrics", listener.local_addr().map_err(refused)?);
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((connection, _)) => {
                    let answer = tokio::time::timeout(PATIENCE, answer(connection, status.clone()));
                    tokio::spawn(async move { drop((answer.await, place)) });
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn answer(connection: TcpStream, status: Status) -> hyper::Result<()> {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(response(request.method(), request.uri().path(), &status)))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(MOST_REQUEST_BYTES);
    server.serve_connection(TokioIo::new(connection), service).await
}

fn response(method: &Method, path: &str, status: &Status) -> Response<String> {
    let verdict = |check: Result<(), String>| match check {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    };
    let (code, body) = match ([Method::GET, Method::HEAD].contains(method), path) {
        (true, "/metrics") => (StatusCode::OK, status.metrics()),
        (true, "/status") => (StatusCode::OK, status.to_json().to_string()),
        (true, "/healthz") => verdict(status.health()),
        (true, "/readyz") => verdict(status.readiness()),
        _ => (StatusCode::NOT_FOUND, "get /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let kind = if path == "/status" { "application/json" } else { "text/plain; version=0.0.4; charset=utf-8" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
