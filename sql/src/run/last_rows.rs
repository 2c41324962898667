//! The rows that a changing table has at its end, for a query in batch.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hybrid_source::Result;

use crate::Changes;
use crate::operators::{Advanced, Operator, Setup, Side};
use crate::settings::Settings;
use crate::state::Store;

type Stream = BoxStream<'static, Result<Changes>>;

/// Puts the changes through each of `steps` in turn.
pub(crate) fn last_rows(changes: Stream, steps: &[Box<dyn Operator>], settings: &Settings) -> Stream {
    let setup = Setup { scratch: super::scratch(settings, None), parallelism: settings.parallelism };
    steps.iter().fold(changes, |changes, step| match step.start(&setup, Store::default()) {
        Ok(operator) => through(changes, operator, settings.memory),
        Err(error) => stream::iter([Err(error)]).boxed(),
    })
}

fn through(changes: Stream, operator: Box<dyn Operator>, memory: usize) -> Stream {
    let step = move |state: Option<(stream::Fuse<Stream>, Box<dyn Operator>)>| async move {
        let Some((mut changes, mut operator)) = state else { return Ok(None) };
        let (next, mut output, mut is_done) = (changes.try_next().await?, Vec::new(), false);
        let mut emit = |batches: Vec<Changes>| {
            output.extend(batches);
            Ok(())
        };
        match next {
            Some(next) => operator.push(Side::Left, vec![next], &mut emit)?,
            None => is_done = operator.advance(i64::MAX, &mut emit)? == Advanced::Wholly,
        }
        operator.flush(&mut emit)?;
        if operator.size() > memory {
            operator.evict()?;
        }
        Result::<_>::Ok(Some((stream::iter(output).map(Result::<_>::Ok), (!is_done).then_some((changes, operator)))))
    };
    stream::try_unfold(Some((changes.fuse(), operator)), step).try_flatten().boxed()
}
