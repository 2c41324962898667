//! A script's switch function. It is called on the script's own thread.

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{FinishedSplit, Job};
use hybrid_source_connectors::{KafkaStart, OffsetRange, TopicPartition};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};

type Call = (Vec<FinishedSplit>, oneshot::Sender<Result<KafkaStart>>);

pub(crate) struct Switch {
    function: Py<PyAny>,
    calls: mpsc::UnboundedReceiver<Call>,
}

#[derive(FromPyObject)]
enum Start {
    Millis(i64),
    Offsets(Vec<(String, i32, i64)>),
}

impl Switch {
    pub(crate) fn attach(job: Job, function: Option<Py<PyAny>>) -> Result<(Job, Option<Self>)> {
        let Some(function) = function else { return Ok((job, None)) };
        let (sender, calls) = mpsc::unbounded_channel();
        let job = job.with_switch(move |splits| {
            let (reply, answer) = oneshot::channel();
            drop(sender.send((splits, reply)));
            async { answer.await.unwrap_or_else(|_| Err(Error::failed("the switch function was interrupted"))) }
        })?;
        Ok((job, Some(Self { function, calls })))
    }

    /// An exception ends the job, and comes out as itself.
    pub(crate) fn answer(&mut self, py: Python<'_>) -> PyResult<()> {
        let Ok((splits, reply)) = self.calls.try_recv() else { return Ok(()) };
        let start = match self.call(py, splits) {
            Ok(start) => Ok(start),
            Err(raised) if raised.is_instance_of::<PyException>(py) => Err(Error::failed(&raised).with_payload(raised)),
            Err(interrupt) => return Err(interrupt),
        };
        drop(reply.send(start));
        Ok(())
    }

    fn call(&self, py: Python<'_>, splits: Vec<FinishedSplit>) -> PyResult<KafkaStart> {
        let range = |range: OffsetRange| {
            (range.partition.topic().to_owned(), range.partition.partition(), range.first, range.last, range.count)
        };
        let plain = |FinishedSplit { path, rows, times, offsets }| {
            (path, rows, times.map(|times| times.into_inner()), offsets.into_iter().map(range).collect::<Vec<_>>())
        };
        Ok(match self.function.call1(py, (splits.into_iter().map(plain).collect::<Vec<_>>(),))?.extract(py)? {
            Start::Millis(millis) => KafkaStart::time(millis),
            Start::Offsets(offsets) => KafkaStart::offsets(
                offsets.into_iter().map(|(topic, partition, offset)| (TopicPartition::new(topic, partition), offset)),
            ),
        })
    }
}
