//! Notices that the target cluster is down. A producer would bear that in silence until its transaction timed out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures::channel::oneshot;
use hybrid_source::{Error, Result};
use rdkafka::consumer::Consumer;

use super::Settings;

const EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_millis(2500);

/// It stops when it is dropped.
pub(super) struct Heartbeat {
    is_down: Arc<AtomicBool>,
    _keep_beating: mpsc::Sender<()>,
}

impl Heartbeat {
    /// The receiver hears when the cluster is down. It asks about `topic`, which need not exist.
    pub(super) fn start(settings: &Settings, topic: String) -> Result<(Self, oneshot::Receiver<()>)> {
        let client = settings.cluster.connection.consumer(&[])?;
        let ((keep_beating, dropped), (alarm, heard)) = (mpsc::channel(), oneshot::channel());
        let this = Self { is_down: Arc::default(), _keep_beating: keep_beating };
        let is_down = this.is_down.clone();
        let beat = move || {
            let is_silent = || client.fetch_metadata(Some(&topic), TIMEOUT).is_err();
            while dropped.recv_timeout(EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                client.take_trouble();
                // One request may have gone to the one broker that is down.
                if is_silent() && is_silent() {
                    is_down.store(true, Ordering::Relaxed);
                    _ = alarm.send(());
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("hybrid-kafka-beat".into()).spawn(beat);
        thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        Ok((this, heard))
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }
}

impl Settings {
    pub(super) fn down(&self) -> Error {
        let brokers = &self.cluster.connection.brokers;
        Error::unavailable(format!("Kafka at {brokers} has not answered the sink for {:?}", 2 * TIMEOUT))
            .with_help("check that the broker is up")
    }
}
