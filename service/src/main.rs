//! The `hybrid-service` command.
//!
//! ```text
//! api, console ──▶ store ──▶ reconcile(job, what the clusters show, now) ──▶ orders ──▶ clusters ──▶ instances
//! ```
//!
//! The [`watchdog`] turns that loop. Each decision is saved before it is carried out, and orders say what should be so,
//! which makes them safe to repeat. So the service may be killed at any moment.

mod api;
mod args;
mod check;
mod checkpoints;
mod cluster;
mod definition;
mod demo;
mod instance;
mod job;
mod lease;
mod logs;
mod place;
mod progress;
mod reconcile;
mod secrets;
mod service;
mod store;
mod watchdog;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use args::{Arguments, Command, Settings};
use clap::Parser;
use hybrid_source::Error;
use hybrid_source_shell::exit::{self, Exit};
use hybrid_source_shell::messages;
use hybrid_source_shell::signals::stop_requested;
use service::Service;
use tokio::net::TcpListener;

/// Since 1970, or a length of time.
type Millis = i64;

fn now() -> Millis {
    chrono::Utc::now().timestamp_millis()
}

fn main() {
    exit::run_to_the_end(start())
}

async fn start() -> Infallible {
    let arguments = Arguments::parse();
    messages::install(arguments.messages);
    exit::leave(match arguments.command {
        None => serve(arguments.settings, async |_, _| Ok(())).await,
        Some(Command::Demo { listen, no_browser }) => demo::run(listen, no_browser).await,
        Some(Command::Instance) => instance::run().await,
    })
}

/// Runs until a signal comes. `beside` is given the service and the console's address.
async fn serve(settings: Settings, beside: impl AsyncFnOnce(Arc<Service>, String) -> Result<()>) -> Result<Exit> {
    let stop = stop_requested()?;
    let listener = TcpListener::bind(&settings.listen).await.map_err(|error| {
        Error::config(format!("cannot listen on {}: {error}", settings.listen))
            .with_help("give --listen a free address, such as 127.0.0.1:8640")
    })?;
    let (address, service) = (format!("http://{}", listener.local_addr()?), Arc::new(Service::open(settings).await?));
    tracing::info!("the console is at {address}");
    let api = axum::serve(listener, api::router(service.clone())).into_future();
    let beside = async {
        beside(service.clone(), address).await?;
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = watchdog::take_turns(&service) => outcome.map(|never| match never {}),
        outcome = api => outcome.context("cannot serve the API"),
        outcome = beside => outcome,
        _ = stop => Ok(()),
    };
    watchdog::shut_down(&service).await;
    outcome.map(|()| Exit::Done)
}
