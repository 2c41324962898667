use std::future::poll_fn;

use hybrid_source::host::ReaderAction;
use hybrid_source::{Executor, ReaderContext, ReaderId, ReaderOutput, Result, SourceEvent, SourceReader};

/// Plays the driver and the enumerator for one reader, a call at a time.
///
/// ```
/// use hybrid_source::{ReaderOutput, Source, SourceContext};
/// use hybrid_source_testkit::doubles::{LogSplit, MemoryLog, ReaderHarness, VirtualRuntime};
///
/// let (log, runtime) = (MemoryLog::new(1), VirtualRuntime::new(0));
/// log.append(0, 3);
/// let reader = log.live().create_reader(&SourceContext::new((), runtime.executor(), 1))?;
///
/// let mut harness = ReaderHarness::start(reader, runtime.executor())?;
/// harness.add_splits([LogSplit::new(0, 1, None)])?;
/// assert!(matches!(runtime.block_on(harness.next_output())?, ReaderOutput::Batch(_, batch) if batch.len() == 2));
/// assert_eq!(harness.snapshot()?[0].next, 3);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct ReaderHarness<R> {
    reader: R,
    context: ReaderContext,
    split_requests: usize,
    events: Vec<SourceEvent>,
}

impl<R: SourceReader> ReaderHarness<R> {
    /// Starts the reader, as reader 0.
    pub fn start(reader: R, executor: Executor) -> Result<Self> {
        let context = ReaderContext::new(ReaderId(0), executor);
        let mut this = Self { reader, context, split_requests: 0, events: Vec::new() };
        this.call(R::start)?;
        Ok(this)
    }

    /// Assigns splits.
    pub fn add_splits(&mut self, splits: impl IntoIterator<Item = R::Split>) -> Result<()> {
        self.call(|reader, context| reader.add_splits(splits.into_iter().collect(), context))
    }

    /// Says that no more splits will come.
    pub fn no_more_splits(&mut self) -> Result<()> {
        self.call(R::notify_no_more_splits)
    }

    /// Sends an event, as the enumerator would.
    pub fn send_event(&mut self, event: SourceEvent) -> Result<()> {
        self.call(|reader, context| reader.handle_source_event(event, context))
    }

    /// Polls the reader until it gives something. It is cancel-safe.
    pub async fn next_output(&mut self) -> Result<ReaderOutput<R::Split, R::Batch>> {
        poll_fn(|cx| self.call(|reader, context| reader.poll_next(cx, context))).await
    }

    /// The splits that it holds, at their positions.
    pub fn snapshot(&self) -> Result<Vec<R::Split>> {
        self.reader.snapshot()
    }

    /// How many times it has asked for a split.
    pub fn split_requests(&self) -> usize {
        self.split_requests
    }

    /// The events that it has sent.
    pub fn events(&self) -> &[SourceEvent] {
        &self.events
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut R, &mut ReaderContext) -> T) -> T {
        let result = call(&mut self.reader, &mut self.context);
        while let Some(action) = self.context.next_action() {
            match action {
                ReaderAction::RequestSplit => self.split_requests += 1,
                ReaderAction::SendEvent(event) => self.events.push(event),
                _ => {}
            }
        }
        result
    }
}
