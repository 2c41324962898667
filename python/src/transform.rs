//! A script's transform. It is called on the script's own thread, one batch at a time.

use std::cell::RefCell;
use std::sync::mpsc::{SyncSender, sync_channel};

use arrow::datatypes::SchemaRef;
use hybrid_source::{Error, Result, apply_transform};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::run;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use tokio::sync::mpsc;

use crate::errors::{Cause, Failure, Outcome};
use crate::export::{Exporter, import};

type Call = (Records, SyncSender<Result<Records>>);

pub(crate) struct Transform {
    function: Py<PyAny>,
    /// For the last batch's schema, which may grow.
    exporter: Option<(SchemaRef, Exporter)>,
}

/// The batches that a pipeline's threads want changed.
pub(crate) struct Calls {
    transform: Transform,
    waiting: mpsc::UnboundedReceiver<Call>,
    /// It stays here through an interrupt, so that the last commit can have it.
    next: Option<Call>,
}

impl Transform {
    pub(crate) fn new(function: Py<PyAny>) -> Self {
        Self { function, exporter: None }
    }

    /// For a pipeline, with the end that the script's thread must serve.
    pub(crate) fn remote(self) -> (run::Transform<Records>, Calls) {
        let (sender, waiting) = mpsc::unbounded_channel();
        let ask = move |batch| {
            let (reply, answer) = sync_channel(1);
            drop(sender.send((batch, reply)));
            answer.recv().unwrap_or_else(|_| Err(Error::failed("it was interrupted")))
        };
        (Box::new(ask), Calls { transform: self, waiting, next: None })
    }

    /// As a pipeline would apply it.
    pub(crate) fn apply(&mut self, py: Python<'_>, batch: Records) -> Outcome<Records> {
        let (this, interrupt) = (RefCell::new(self), RefCell::new(None));
        let change = |batch| {
            this.borrow_mut().call(py, batch).unwrap_or_else(|raised| {
                interrupt.replace(Some(raised));
                Err(Error::unavailable("it was interrupted"))
            })
        };
        let changed = apply_transform(change, batch);
        match interrupt.take() {
            Some(raised) => Err(raised.into()),
            None => Ok(changed?),
        }
    }

    /// The outer error is an interrupt, which is no fault of the batch.
    fn call(&mut self, py: Python<'_>, batch: Records) -> PyResult<Result<Records>> {
        match self.exchange(py, batch) {
            Ok(changed) => Ok(Ok(changed)),
            Err(Failure::Ours(error)) => Ok(Err(error)),
            Err(Failure::Python(raised)) if raised.is_instance_of::<PyException>(py) => {
                Ok(Err(Error::data(&raised).with_payload(Cause(raised))))
            }
            Err(Failure::Python(interrupt)) => Err(interrupt),
        }
    }

    fn exchange(&mut self, py: Python<'_>, batch: Records) -> Outcome<Records> {
        let schema = batch.as_arrow().schema();
        let (_, exporter) = match self.exporter.take().filter(|(known, _)| *known == schema) {
            Some(known) => self.exporter.insert(known),
            None => self.exporter.insert((schema.clone(), Exporter::new(py, &schema)?)),
        };
        let changed = self.function.bind(py).call1((exporter.export(py, batch)?,))?;
        Ok(Records::from_arrow(&import(&changed)?)?)
    }
}

impl Calls {
    /// Completes once there is a call to answer. Dropping it loses none.
    pub(crate) async fn arrival(&mut self) {
        if self.next.is_none() {
            match self.waiting.recv().await {
                Some(call) => self.next = Some(call),
                None => std::future::pending().await,
            }
        }
    }

    pub(crate) fn answer(&mut self, py: Python<'_>) -> PyResult<()> {
        let Some((batch, reply)) = &self.next else { return Ok(()) };
        drop(reply.send(self.transform.call(py, batch.clone())?));
        self.next = None;
        Ok(())
    }
}
