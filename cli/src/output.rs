//! Records on standard output: encoded in parallel, written in order.

use std::fs::File;
use std::io::{self, Write};

use hybrid_source::{Batch, Error, Result};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::run::Output;
use hybrid_source_connectors::job::stdout;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::cat::key::KeyFilter;

const BATCHES_IN_FLIGHT: usize = 4;
/// A smaller batch is not worth a thread of its own.
const FEW_ROWS: usize = 256;

enum Request {
    Write(Records),
    WriteEncoded(JoinHandle<Vec<u8>>),
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Lines {
    requests: mpsc::Sender<Request>,
    failure: oneshot::Receiver<io::Error>,
    /// How many more records to print.
    left: u64,
    key: Option<KeyFilter>,
}

impl Lines {
    /// `must_arrive` is for a job that will not give its records again.
    pub(crate) fn open(must_arrive: bool, limit: Option<u64>, key: Option<KeyFilter>) -> Result<Self> {
        let stdout = stdout::open().map_err(stdout::failed)?;
        let ((requests, queue), (failed, failure)) = (mpsc::channel(BATCHES_IN_FLIGHT), oneshot::channel());
        let write = move || write_all(stdout, queue, must_arrive).map_err(|error| failed.send(error));
        std::thread::Builder::new().spawn(write).map_err(stdout::failed)?;
        Ok(Self { requests, failure, left: limit.unwrap_or(u64::MAX), key })
    }

    async fn send(&mut self, request: Request) -> Result<()> {
        if self.requests.send(request).await.is_ok() { Ok(()) } else { Err(self.failed().await) }
    }
}

impl Output<Records> for Lines {
    async fn write(&mut self, mut records: Records) -> Result<()> {
        if let Some(key) = &mut self.key {
            records = key.apply(&records)?;
        }
        if self.left < records.len() as u64 {
            records = records.slice(0, self.left as usize);
        }
        self.left -= records.len() as u64;
        self.send(match records.len() {
            ..FEW_ROWS => Request::Write(records),
            _ => Request::WriteEncoded(tokio::task::spawn_blocking(move || encode(&records))),
        })
        .await
    }

    /// If it must arrive, all that was written is then on the disk, or out of the pipe.
    async fn flush(&mut self) -> Result<()> {
        let (sender, flushed) = oneshot::channel();
        self.send(Request::Flush(sender)).await?;
        if flushed.await.is_ok() { Ok(()) } else { Err(self.failed().await) }
    }

    fn is_full(&self) -> bool {
        self.left == 0
    }

    fn close(self) -> Result<()> {
        self.key.into_iter().for_each(KeyFilter::finish);
        Ok(())
    }

    async fn failed(&mut self) -> Error {
        stdout::failed((&mut self.failure).await.unwrap_or_else(io::Error::other))
    }
}

fn encode(records: &Records) -> Vec<u8> {
    let mut lines = Vec::with_capacity(records.data_size() * 3 / 2 + records.len() * 160);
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
