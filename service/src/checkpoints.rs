//! Fences and deletes the checkpoints of jobs that have no instance.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Checkpoint, Error, ErrorKind, Result};
use tokio::sync::watch;

use crate::job::{Job, Stray};
use crate::reconcile::Step;
use crate::service::{Lead, Service};
use crate::store::Contents;

const TRY_EVERY: Duration = Duration::from_secs(5);
/// So many saves push every earlier checkpoint out of a store.
const SAVES_TO_FORGET: usize = 6;

/// `due` has the names of jobs, each with its step. No instance starts while a checkpoint is to be deleted.
pub(crate) async fn tend(service: &Service, lead: &Lead, mut due: watch::Receiver<Vec<(String, Step)>>) -> Infallible {
    loop {
        let steps = due.borrow_and_update().clone();
        for (name, step) in steps {
            if let Err(error) = take_step(service, lead, &name, step).await {
                tracing::warn!("{name}: cannot change its checkpoint: {error}");
            }
        }
        _ = tokio::time::timeout(TRY_EVERY, due.changed()).await;
    }
}

async fn take_step(service: &Service, lead: &Lead, name: &str, step: Step) -> Result<()> {
    let is_due = |job: &&Arc<Job>| match step {
        Step::Fence => job.instance.is_none() && job.stray == Some(Stray::Loose),
        _ => job.instance.is_none() && job.discards_checkpoint && job.lost_in.is_empty(),
    };
    // The save shows that no other service has taken over, and started the job.
    let confirm = |contents: &Contents| {
        let job = contents.jobs.get(name).filter(is_due).cloned();
        (job.is_some().then(|| contents.clone()), job)
    };
    let (Some(job), place) = (lead.change(confirm).await?, service.checkpoints.join(name)) else { return Ok(()) };
    let claim = match job.stray {
        Some(_) => Some(place.open()?.claim(None, |_| Ok::<(), Error>(())).await),
        None => None,
    };
    match claim {
        Some(Err(error)) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Fenced) => return Err(error),
        // A checkpoint that cannot be read must not keep its job from being stopped or deleted.
        Some(Err(error)) if step == Step::Fence => tracing::warn!("{name}: cannot fence its lost instance: {error}"),
        _ if step == Step::Fence => {}
        // The numbers must go on, or the stray could save again.
        Some(Ok((mut writer, _))) => {
            for _ in 0..SAVES_TO_FORGET {
                writer.save(&Checkpoint::default()).await?;
            }
        }
        _ => place.clear().await?,
    }
    let note = |contents: &Contents| {
        let mut next = contents.clone();
        if let Some(job) = next.jobs.get_mut(name).map(Arc::make_mut) {
            match step {
                Step::Fence => job.stray = Some(Stray::Fenced),
                _ => job.discards_checkpoint = false,
            }
        }
        (Some(next), ())
    };
    lead.change(note).await
}
