//! Runs a job or a query, into a sink or to an [`Output`], and keeps its [`Status`].

mod metrics;
mod positions;
mod print;
mod status;

use hybrid_source::{BoxSink, PipelineEvent, Result, Source, SourceStreamBuilder};
use positions::Positions;
pub use positions::partitions_json;
pub use print::Output;
pub use status::{Intake, Progress, Status};
use tracing::{Instrument, Span};

const SPAN: &str = "job";

/// The span `job`, with this name. Inside such a span, it is that one.
pub fn span(name: &str) -> Span {
    let current = Span::current();
    if current.metadata().is_some_and(|own| own.name() == SPAN) {
        return current;
    }
    // No filter on levels may take it from a warning.
    tracing::error_span!(SPAN, job = %name)
}

/// One run of a source. Every line that it logs is in its span.
#[must_use = "call `write` or `print` to run it"]
pub struct Runner<S: Source> {
    builder: SourceStreamBuilder<S>,
    status: Status,
    span: Span,
}

/// A change to each batch on its way to a sink. See [`Pipeline::transform`](hybrid_source::Pipeline::transform).
pub type Transform<B> = Box<dyn Fn(B) -> Result<B> + Send + Sync>;

impl<S: Source> Runner<S> {
    /// `sources` are what the status calls the sources of its chain.
    pub fn new(builder: SourceStreamBuilder<S>, sources: Vec<String>, span: Span) -> Self {
        let status = Status::new(sources);
        let observed = status.clone();
        let builder = builder.on_failure(move |error, retry_in| observed.lock().failed(error, retry_in));
        Self { builder, status, span }
    }

    /// Resumes from this checkpoint instead of the newest, if one is given. Records after it come again.
    pub fn from_checkpoint(mut self, number: Option<u64>) -> Self {
        if let Some(number) = number {
            self.builder = self.builder.from_checkpoint(number);
        }
        self
    }

    /// For a source whose records are made of others, such as a query. The status then counts those too.
    pub fn with_intake(self, intake: impl Fn() -> Intake + Send + 'static) -> Self {
        self.status.lock().intake = Some(Box::new(intake));
        self
    }

    /// It follows the run, from any thread.
    pub fn status(&self) -> Status {
        self.status.clone()
    }

    /// Writes each record once, until the source ends or `stop` completes. The result is the output of `stop`, if
    /// that came first.
    pub async fn write<T: Send>(
        self,
        sink: BoxSink<S::Batch>,
        stop: impl Future<Output = T> + Send,
    ) -> Result<Option<T>> {
        self.write_changed(sink, None, stop).await
    }

    /// The same, with each batch changed on its way.
    pub async fn write_changed<T: Send>(
        self,
        sink: BoxSink<S::Batch>,
        transform: Option<Transform<S::Batch>>,
        stop: impl Future<Output = T> + Send,
    ) -> Result<Option<T>> {
        let Self { builder, status, span } = self;
        let mut pipeline = builder.sink(sink).observe(move |event| {
            let mut status = status.lock();
            match event {
                PipelineEvent::Started { from, schema, .. } => status.started(from, schema),
                PipelineEvent::Written { records, bytes, .. } => status.written(records, bytes),
                PipelineEvent::Committed { took, at, .. } => {
                    status.checkpointed(took);
                    status.positions = Positions::at(at);
                }
                PipelineEvent::Switched(switch) => status.switched(&switch),
                PipelineEvent::Watermark(time) => status.watermark = Some(time),
                PipelineEvent::Late(records) => status.late += records,
                PipelineEvent::Backlog(backlog) => status.report(backlog),
                PipelineEvent::SplitBacklogs(backlogs) => status.split_backlogs = backlogs,
                _ => {}
            }
        });
        if let Some(transform) = transform {
            pipeline = pipeline.transform(transform);
        }
        pipeline.run_until(stop).instrument(span).await
    }

    /// The same for output that cannot be taken back, so a crash repeats what came since the last checkpoint.
    /// `open` is called once the source has started.
    pub async fn print<T, O: Output<S::Batch>>(
        self,
        open: impl FnOnce() -> Result<O>,
        stop: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        print::run(self.builder, self.status, open, stop).instrument(self.span).await
    }
}
