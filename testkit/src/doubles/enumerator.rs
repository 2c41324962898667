use std::time::Duration;

use hybrid_source::host::{BackgroundCall, EnumeratorAction};
use hybrid_source::{EnumeratorContext, ReaderId, Result, SourceEvent, Split, SplitEnumerator};

/// Plays the driver and the readers for one enumerator, a call at a time.
///
/// ```
/// use hybrid_source::QueueEnumerator;
/// use hybrid_source_testkit::doubles::{EnumeratorHarness, LogSplit};
///
/// let mut harness = EnumeratorHarness::start(QueueEnumerator::new([LogSplit::new(0, 0, Some(9))]), 2)?;
/// harness.request_split(0)?;
/// harness.request_split(1)?;
/// assert_eq!(harness.held(0).len(), 1);
/// assert!(harness.was_told_no_more(1));
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct EnumeratorHarness<E: SplitEnumerator> {
    enumerator: E,
    context: EnumeratorContext<E>,
    readers: Vec<Inbox<E::Split>>,
    calls: Vec<BackgroundCall<E>>,
}

struct Inbox<S> {
    held: Vec<S>,
    events: Vec<SourceEvent>,
    no_more: bool,
}

impl<S> Default for Inbox<S> {
    fn default() -> Self {
        Self { held: Vec::new(), events: Vec::new(), no_more: false }
    }
}

impl<E: SplitEnumerator> EnumeratorHarness<E> {
    /// Starts the enumerator and adds its readers, as a first run does.
    pub fn start(enumerator: E, parallelism: usize) -> Result<Self> {
        Self::restore(enumerator, Vec::new(), parallelism)
    }

    /// Hands `splits` back first, as a restore does.
    pub fn restore(enumerator: E, splits: Vec<E::Split>, parallelism: usize) -> Result<Self> {
        let readers = (0..parallelism).map(|_| Inbox::default()).collect();
        let mut this = Self { enumerator, context: EnumeratorContext::new(parallelism), readers, calls: Vec::new() };
        this.hand_back(splits)?;
        this.call(|enumerator, context| {
            enumerator.start(context)?;
            context.readers().try_for_each(|reader| enumerator.add_reader(reader, context))
        })?;
        Ok(this)
    }

    /// Makes any call, and collects what the enumerator asks for.
    pub fn call(&mut self, call: impl FnOnce(&mut E, &mut EnumeratorContext<E>) -> Result<()>) -> Result<()> {
        call(&mut self.enumerator, &mut self.context)?;
        while let Some(action) = self.context.next_action() {
            match action {
                EnumeratorAction::Assign(reader, splits) => self.readers[reader.0].held.extend(splits),
                EnumeratorAction::NoMoreSplits(reader) => self.readers[reader.0].no_more = true,
                EnumeratorAction::SendEvent(reader, event) => self.readers[reader.0].events.push(event),
                EnumeratorAction::Call(call) => self.calls.push(call),
                _ => {}
            }
        }
        Ok(())
    }

    /// A reader asks for a split.
    pub fn request_split(&mut self, reader: usize) -> Result<()> {
        self.call(|enumerator, context| enumerator.handle_split_request(ReaderId(reader), context))
    }

    /// A reader sends an event.
    pub fn send_event(&mut self, reader: usize, event: SourceEvent) -> Result<()> {
        self.call(|enumerator, context| enumerator.handle_source_event(ReaderId(reader), event, context))
    }

    /// The reader that holds this split finishes it.
    pub fn finish_split(&mut self, split: E::Split) -> Result<()> {
        self.readers.iter_mut().for_each(|reader| reader.held.retain(|held| held.id() != split.id()));
        self.call(|enumerator, context| enumerator.handle_finished_split(split, context))
    }

    /// A reader fails: its splits go back, and a replacement that remembers nothing is added.
    pub fn fail_reader(&mut self, reader: usize) -> Result<()> {
        let failed = std::mem::take(&mut self.readers[reader]);
        self.hand_back(failed.held)?;
        self.call(|enumerator, context| enumerator.add_reader(ReaderId(reader), context))
    }

    /// The delay of each background call that has yet to run, oldest first.
    pub fn background_calls(&self) -> Vec<Duration> {
        self.calls.iter().map(BackgroundCall::delay).collect()
    }

    /// Runs one of the [background calls](Self::background_calls) now, and gives the enumerator its result.
    /// If the work fails, the call stays, to be tried again.
    pub async fn run_background_call(&mut self, index: usize) -> Result<()> {
        let callback = self.calls[index].attempt().await?;
        self.calls.remove(index);
        self.call(callback)
    }

    /// The splits that a reader holds.
    pub fn held(&self, reader: usize) -> &[E::Split] {
        &self.readers[reader].held
    }

    /// The events that a reader was sent.
    pub fn events(&self, reader: usize) -> &[SourceEvent] {
        &self.readers[reader].events
    }

    /// Whether a reader was told that no more splits will come.
    pub fn was_told_no_more(&self, reader: usize) -> bool {
        self.readers[reader].no_more
    }

    /// The enumerator, for its snapshot and its pending splits.
    pub fn enumerator(&self) -> &E {
        &self.enumerator
    }

    fn hand_back(&mut self, splits: Vec<E::Split>) -> Result<()> {
        match splits.is_empty() {
            true => Ok(()),
            false => self.call(|enumerator, context| enumerator.add_splits_back(splits, context)),
        }
    }
}
