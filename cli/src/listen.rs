//! Serves `/metrics`, `/healthz` and `/readyz`, one request to a connection.

use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::status::SharedStatus;

const MOST_CONNECTIONS: usize = 64;
const MOST_REQUEST_BYTES: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(address: &str, status: SharedStatus) -> Result<()> {
    let refused = |error| {
        Error::config(format!("cannot listen on {address}: {error}"))
            .with_help("give --listen a free address, such as 127.0.0.1:9464")
    };
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr().map_err(refused)?);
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

async fn answer(mut connection: TcpStream, status: SharedStatus) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut connection).take(MOST_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let mut words = request.split([' ', '?']);
    let method = words.next();
    let verdict = |check: Result<(), String>| {
        check.map_or_else(|why| ("503 Service Unavailable", why + "\n"), |()| ("200 OK", "ok\n".into()))
    };
    let (code, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", status.lock().metrics()),
        (Some("GET" | "HEAD"), Some("/healthz")) => verdict(status.lock().health()),
        (Some("GET" | "HEAD"), Some("/readyz")) => verdict(status.lock().readiness()),
        _ => ("404 Not Found", "get /metrics, /healthz or /readyz\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {code}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    connection.write_all((head + if method == Some("HEAD") { "" } else { &body }).as_bytes()).await
}
