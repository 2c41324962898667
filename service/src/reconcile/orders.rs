//! What a cluster must do to agree with the saved jobs. Each order may be carried out again without harm.

use std::sync::Arc;

use super::View;
use crate::job::{Job, Jobs};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Orders {
    /// Jobs whose instance it lacks.
    pub(crate) start: Vec<Arc<Job>>,
    /// Instances to stop cleanly, and to kill if that takes too long.
    pub(crate) stop: Vec<String>,
    /// Those that have ended, and whose end has been noted.
    pub(crate) remove: Vec<String>,
}

pub(crate) fn orders(jobs: &Jobs, cluster: &str, view: &View) -> Orders {
    let mut orders = Orders::default();
    for job in jobs.values() {
        if let Some(instance) = &job.instance
            && instance.cluster == cluster
            && instance.stop.is_none()
            && !view.instances.contains_key(&instance.id)
        {
            orders.start.push(job.clone());
        }
    }
    for (id, seen) in &view.instances {
        let own = jobs.get(&seen.job).and_then(|job| job.instance.as_ref()).filter(|instance| instance.id == *id);
        if seen.is_alive() && own.is_none_or(|instance| instance.stop.is_some()) {
            orders.stop.push(id.clone());
        } else if !seen.is_alive() && own.is_none() {
            orders.remove.push(id.clone());
        }
    }
    orders
}
