//! Records on standard output: encoded in parallel, written in order.

use std::fs::File;
use std::io::{self, Write};

use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::internal::stdout;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

const BATCHES_IN_FLIGHT: usize = 4;
/// A smaller batch is not worth a thread of its own.
const FEW_ROWS: usize = 256;

enum Request {
    Write(Records),
    WriteEncoded(JoinHandle<Vec<u8>>),
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Output {
    requests: mpsc::Sender<Request>,
    failure: oneshot::Receiver<io::Error>,
}

impl Output {
    /// `must_arrive` is for a job that will not give its records again.
    pub(crate) fn new(must_arrive: bool) -> io::Result<Self> {
        let stdout = stdout::open()?;
        let ((requests, queue), (failed, failure)) = (mpsc::channel(BATCHES_IN_FLIGHT), oneshot::channel());
        std::thread::Builder::new()
            .spawn(move || write_all(stdout, queue, must_arrive).map_err(|error| failed.send(error)))?;
        Ok(Self { requests, failure })
    }

    pub(crate) async fn write(&mut self, records: Records) -> io::Result<()> {
        self.send(match records.len() {
            ..FEW_ROWS => Request::Write(records),
            _ => Request::WriteEncoded(tokio::task::spawn_blocking(move || encode(&records))),
        })
        .await
    }

    /// Completes once all that was written is out. If it must arrive, it is also on the disk, or out of the pipe.
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        let (sender, flushed) = oneshot::channel();
        self.send(Request::Flush(sender)).await?;
        if flushed.await.is_ok() { Ok(()) } else { Err(self.failed().await) }
    }

    /// Completes when a write has failed.
    pub(crate) async fn failed(&mut self) -> io::Error {
        let error = (&mut self.failure).await.unwrap_or_else(io::Error::other);
        io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
    }

    async fn send(&mut self, request: Request) -> io::Result<()> {
        if self.requests.send(request).await.is_ok() { Ok(()) } else { Err(self.failed().await) }
    }
}

fn encode(records: &Records) -> Vec<u8> {
    let mut lines = Vec::with_capacity(records.len() * 256);
    records.write_json_lines(&mut lines);
    lines
}

fn write_all(mut stdout: File, mut queue: mpsc::Receiver<Request>, must_arrive: bool) -> io::Result<()> {
    while let Some(request) = queue.blocking_recv() {
        match request {
            Request::Write(records) => stdout.write_all(&encode(&records))?,
            Request::WriteEncoded(lines) => stdout.write_all(&futures::executor::block_on(lines)?)?,
            Request::Flush(done) => {
                while must_arrive && !stdout::settle(&stdout)? {}
                let _ = done.send(());
            }
        }
    }
    Ok(())
}
