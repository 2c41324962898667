//! A query that DataFusion runs. Its result is given in one piece, so a checkpoint has all of it or none.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::error::DataFusionError;
use futures::{FutureExt, TryStreamExt};
use hybrid_source::{Batch, Executor, Result, StateFile, Task};

use super::Engine;
use super::stored::Saved;
use crate::Changes;
use crate::columns::batch;
use crate::error::{bug, in_plan, in_rows};
use crate::plan::{Plan, Work};

pub(super) struct InBatch {
    running: Option<Task<Option<Changes>>>,
    is_delivered: bool,
}

impl InBatch {
    pub(super) fn open(plan: Arc<Plan>, is_delivered: bool, executor: &Executor) -> Self {
        if is_delivered {
            tracing::warn!("this checkpoint has had the query's result; to run it again, start with a new checkpoint");
        }
        Self { running: (!is_delivered).then(|| executor.spawn(result(plan))), is_delivered }
    }
}

async fn result(plan: Arc<Plan>) -> Result<Option<Changes>> {
    let Work::Batch(context, logical) = &plan.work else { return Err(bug("a continuous plan was run in batch")) };
    let frame = context.execute_logical_plan((**logical).clone()).await.map_err(in_plan)?;
    let (mut batches, mut parts, mut size) = (frame.execute_stream().await.map_err(in_plan)?, Vec::new(), 0);
    while let Some(rows) = batches.try_next().await.map_err(in_rows)? {
        let rows = &parts.push_mut(Changes::inserts(batch(&plan.schema, rows.columns(), rows.num_rows())?)).rows;
        // Batches may be slices of one buffer.
        size += rows.columns().iter().flat_map(|column| column.to_data().get_slice_memory_size()).sum::<usize>();
        if size > plan.session.settings.batch_limit() {
            return Err(in_rows(DataFusionError::ResourcesExhausted(String::new())));
        }
    }
    Ok(Changes::concat(parts)?.filter(|changes| !changes.is_empty()))
}

impl Engine for InBatch {
    fn poll_changes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Changes>>> {
        let Some(running) = &mut self.running else { return Poll::Ready(Ok(None)) };
        let result = ready!(running.poll_unpin(cx));
        (self.running, self.is_delivered) = (None, result.is_ok());
        Poll::Ready(result)
    }

    fn snapshot(&mut self, _: &mut Vec<StateFile>) -> Result<Saved> {
        Ok(Saved { is_delivered: self.is_delivered, ..Saved::default() })
    }
}
