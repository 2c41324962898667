use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit::Exit;

/// Completes at the first SIGINT or SIGTERM. A second one ends the process, in case the output is stuck.
pub fn stop_requested() -> std::io::Result<oneshot::Receiver<Exit>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }
    };
    let (sender, requested) = oneshot::channel();
    tokio::spawn(async move {
        let _ = sender.send(next().await);
        std::process::exit(next().await as i32);
    });
    Ok(requested)
}
