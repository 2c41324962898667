//! The loops that call a split reader while there is work, and room for its output.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::{BlockingSplitReader, FetchContext, SplitReader};
use crate::{Executor, Result};

pub(super) async fn run<R: SplitReader>(mut reader: R, context: FetchContext<R::Split, R::Batch>) -> Result<()> {
    while poll_fn(|cx| context.mailbox.poll_turn(cx)).await {
        let splits = context.mailbox.take_new_splits();
        if !splits.is_empty() {
            reader.add_splits(splits)?;
        }
        reader.fetch(&context).await?;
        yield_now().await;
    }
    Ok(())
}

/// Holds a thread only while fetches give something, so a stalled consumer ties none up. It keeps the
/// thread through short waits, since another would have cold caches and a heap of its own to grow.
pub(super) async fn run_blocking<R: BlockingSplitReader>(
    reader: R,
    context: FetchContext<R::Split, R::Batch>,
) -> Result<()> {
    let context = Arc::new(context);
    let mut resting = Resting { reader: Some(reader), executor: context.executor().clone() };
    while poll_fn(|cx| context.mailbox.poll_turn(cx)).await {
        let Some(mut reader) = resting.reader.take() else { break };
        let shared = context.clone();
        let busy = resting.executor.spawn_blocking(move || fetch_while_fruitful(&mut reader, &shared).map(|()| reader));
        resting.reader = Some(busy.await?);
        let owed = context.take_owed_wait();
        if !owed.is_zero() {
            context.sleep(owed).await;
        }
    }
    Ok(())
}

fn fetch_while_fruitful<R: BlockingSplitReader>(
    reader: &mut R,
    context: &FetchContext<R::Split, R::Batch>,
) -> Result<()> {
    while context.mailbox.wait_turn(context.executor().linger) {
        let splits = context.mailbox.take_new_splits();
        if !splits.is_empty() {
            reader.add_splits(splits)?;
        }
        let before = context.mailbox.pushes();
        reader.fetch(context)?;
        if context.mailbox.pushes() == before {
            break;
        }
    }
    Ok(())
}

/// A blocking reader between fetches. Its `drop` may block too, so that also goes to a thread.
struct Resting<R: Send + 'static> {
    reader: Option<R>,
    executor: Executor,
}

impl<R: Send + 'static> Drop for Resting<R> {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            drop(self.executor.spawn_blocking(move || {
                drop(reader);
                Ok(())
            }));
        }
    }
}

/// Lets other tasks run, in case the split reader never waits.
async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
