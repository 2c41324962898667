//! Carries the watchdog's orders to one cluster, and its answers back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use super::{Cluster, Launch};
use crate::instance::{Mode, Task};
use crate::job::Job;
use crate::progress::Progress;
use crate::reconcile::{Orders, Phase, Seen, View};
use crate::service::{Lead, Service};
use crate::{logs, now};

const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
const LOG_PATIENCE: Duration = Duration::from_secs(2);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Worker<'a> {
    service: &'a Service,
    lead: &'a Lead,
    name: &'a str,
    cluster: &'a dyn Cluster,
    /// Instances that the cluster would not start, until the watchdog has seen that.
    refused: BTreeMap<String, Seen>,
    /// The last error of each instance that has ended.
    messages: HashMap<String, Option<String>>,
    /// Those that have been told to stop.
    stopping: HashSet<String>,
}

async fn in_time<T>(patience: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, request).await.ok().context("it does not answer")?
}

impl<'a> Worker<'a> {
    pub(crate) fn new(service: &'a Service, lead: &'a Lead, name: &'a str, cluster: &'a dyn Cluster) -> Self {
        let (refused, messages, stopping) = Default::default();
        Self { service, lead, name, cluster, refused, messages, stopping }
    }

    /// A view is taken after the orders before it were carried out, so it shows what they did.
    pub(crate) async fn run(mut self, mut orders: watch::Receiver<Orders>) -> Infallible {
        loop {
            let (given, asked_at) = (orders.borrow_and_update().clone(), now());
            let obeyed = self.obey(given).await;
            let listed = self.list().await;
            self.lead.show(self.name, |view| match obeyed.and(listed) {
                Ok(instances) => {
                    let home = self.cluster.is_local().then(|| self.service.home_id.clone());
                    View { answered_at: Some(asked_at), error: None, home, instances }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if view.error.is_none() {
                        tracing::warn!("the cluster {}: {error}", self.name);
                    }
                    View { error: Some(error), ..view.clone() }
                }
            });
            _ = tokio::time::timeout(self.cluster.period(), orders.changed()).await;
        }
    }

    async fn obey(&mut self, orders: Orders) -> Result<()> {
        let (cluster, owner) = (self.cluster, &self.lead.owner);
        let view = self.lead.view(self.name);
        // A pod's log goes with it.
        let newly = Vec::from_iter(orders.stop.iter().filter(|id| self.stopping.insert((*id).clone())).cloned());
        let this = &*self;
        stream::iter(newly.iter().filter_map(|id| Some((id, view.instances.get(id)?))))
            .for_each_concurrent(AT_ONCE, async |(id, seen)| drop(this.keep_log(id, seen).await))
            .await;
        let stops = stream::iter(&orders.stop).map(Ok);
        stops.try_for_each_concurrent(AT_ONCE, |id| in_time(PATIENCE, cluster.stop(owner, id))).await?;
        self.refused.retain(|id, _| !orders.remove.contains(id));
        let removals = stream::iter(&orders.remove).map(Ok);
        removals.try_for_each_concurrent(AT_ONCE, |id| in_time(PATIENCE, cluster.remove(owner, id))).await?;
        let starts = stream::iter(&orders.start).map(|job| self.start(job)).buffer_unordered(AT_ONCE);
        let refused: Vec<_> = starts.try_collect().await?;
        self.refused.extend(refused.into_iter().flatten());
        Ok(())
    }

    /// Gives the instance if it is refused.
    async fn start(&self, job: &Job) -> Result<Option<(String, Seen)>> {
        let Some(instance) = job.instance.as_ref().filter(|own| !self.refused.contains_key(&own.id)) else {
            return Ok(None);
        };
        let task = Task {
            parallelism: instance.parallelism,
            ..self.service.task(Mode::Run, job.definition.kind, Some(&job.name))
        };
        let launch = Launch { owner: &self.lead.owner, job, instance, task, secrets: &self.service.secrets };
        let refusal = in_time(PATIENCE, self.cluster.start(launch)).await?;
        Ok(refusal.map(|reason| (instance.id.clone(), Seen::new(&job.name, Phase::Refused(reason)))))
    }

    async fn list(&mut self) -> Result<BTreeMap<String, Seen>> {
        let mut found = in_time(PATIENCE, self.cluster.list(&self.lead.owner)).await?;
        let ended = found.iter().filter(|(id, seen)| !seen.is_alive() && !self.messages.contains_key(*id));
        let this = &*self;
        let read = stream::iter(ended).map(async |(id, seen)| (id.clone(), this.keep_log(id, seen).await));
        let read: Vec<_> = read.buffer_unordered(AT_ONCE).collect().await;
        self.messages.extend(read);
        self.messages.retain(|id, _| found.contains_key(id));
        self.stopping.retain(|id| found.contains_key(id));
        for (id, last_error) in &self.messages {
            if let Some(Seen { phase: Phase::Ended { code, message }, .. }) = found.get_mut(id)
                && *code != Some(0)
            {
                *message = message.take().or(last_error.clone());
            }
        }
        Ok(self.refused.clone().into_iter().chain(found).collect())
    }

    /// Gives its last error.
    async fn keep_log(&self, id: &str, seen: &Seen) -> Option<String> {
        let text = in_time(LOG_PATIENCE, self.cluster.log(&self.lead.owner, id)).await.ok()?;
        if !seen.job.is_empty() {
            self.service.logs.save(&seen.job, id, &text);
        }
        logs::last_error(&logs::parse(id, &text))
    }
}

/// Asks each running instance of the cluster how far it is. One that does not answer keeps its last progress.
pub(crate) async fn follow_progress(service: &Service, lead: &Lead, cluster: &str) -> Infallible {
    let ask = async |id: &str, seen: &Seen| {
        let answer = service.http.get(format!("http://{}/status", seen.address?)).send().await.ok()?;
        let mut json = serde_json::from_slice(&answer.error_for_status().ok()?.bytes().await.ok()?).ok()?;
        service.secrets.hide_in(&mut json);
        let progress = Progress { time: now(), ..serde_json::from_value(json).ok()? };
        lead.note_progress(id, &seen.job, Arc::new(progress));
        Some(())
    };
    loop {
        let view = lead.view(cluster);
        let running = stream::iter(view.instances.iter().filter(|(_, seen)| seen.phase == Phase::Running));
        let round = running.for_each_concurrent(4 * AT_ONCE, async |(id, seen)| _ = ask(id, seen).await);
        tokio::join!(round, tokio::time::sleep(PROGRESS_EVERY));
    }
}
