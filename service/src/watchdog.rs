//! Stands by, leads, and turns the loop around `reconcile`.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::select_all;
use hybrid_source::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cluster::worker::{Worker, follow_progress};
use crate::job::{EventKind, Job};
use crate::lease::{Holder, RENEW_EVERY, Standby};
use crate::reconcile::{Orders, STOP_WITHIN, Step, Watch, World, orders, reconcile};
use crate::service::{Lead, Service, lock};
use crate::store::{Contents, Store};
use crate::{checkpoints, now};

const ROUND_EVERY: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(8);

/// Ends only at an error that waiting will not mend.
pub(crate) async fn take_turns(service: &Service) -> anyhow::Result<Infallible> {
    loop {
        let lead = Arc::new(await_lead(service).await?);
        tracing::info!("this service leads, with {} jobs", lead.contents().jobs.len());
        *lock(&service.lead) = Some(lead.clone());
        tokio::select! {
            never = run_jobs(service, &lead) => match never {},
            () = keep_lease(service) => {}
            () = lead.fenced.notified() => {}
        }
        *lock(&service.lead) = None;
        tracing::warn!("another service has taken over");
        // Two that both took the lease must not both try again at once.
        sleep(RENEW_EVERY).await;
    }
}

async fn await_lead(service: &Service) -> Result<Lead> {
    let (leases, jobs) = (service.store.join("lease").open()?, service.store.join("jobs").open()?);
    let own = Holder { home: service.home_id.clone(), settings: service.shared_settings() };
    let (mut standby, mut has_waited) = (Standby::default(), false);
    loop {
        let attempt = async {
            let Some(lease) = standby.try_to_lead(&leases, &own).await? else { return Ok(None) };
            *service.lease.lock().await = Some(lease);
            Store::claim(&jobs).await.map(Some)
        };
        match attempt.await {
            Ok(Some((store, contents))) => return Ok(Lead::new(store, contents)),
            Ok(None) if !has_waited => tracing::info!("another service leads, so this one stands by"),
            Ok(None) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Fenced) => {
                tracing::warn!("{error}")
            }
            Err(error) => return Err(error),
        }
        has_waited = true;
        // The leader cannot see this machine's instances, so it could never stop them.
        if standby.has_seen_a_leader {
            stop_local_instances(service).await;
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Ends when another service has the lease.
async fn keep_lease(service: &Service) {
    loop {
        sleep(RENEW_EVERY).await;
        let mut lease = service.lease.lock().await;
        let Some(held) = lease.as_mut() else { return };
        match timeout(PATIENCE, held.renew()).await.unwrap_or_else(|_| Err(Error::unavailable("it does not answer"))) {
            Err(error) if error.kind() == ErrorKind::Fenced => return *lease = None,
            Err(error) => tracing::warn!("cannot renew the lease in the store: {error}"),
            Ok(()) => {}
        }
    }
}

/// Pods go on without the service. Local instances stop with it, and start again with the next.
pub(crate) async fn shut_down(service: &Service) {
    *lock(&service.lead) = None;
    let deadline = Instant::now() + Duration::from_millis(STOP_WITHIN as u64) + PATIENCE;
    while stop_local_instances(service).await && Instant::now() < deadline {
        sleep(Duration::from_millis(50)).await;
    }
    if let Some(lease) = service.lease.lock().await.take() {
        _ = timeout(PATIENCE, lease.give_up()).await;
    }
}

/// Gives whether any still runs.
async fn stop_local_instances(service: &Service) -> bool {
    let mut has_any = false;
    for (_, cluster) in service.clusters.iter().filter(|(_, cluster)| cluster.is_local()) {
        for (id, seen) in cluster.list("").await.unwrap_or_default() {
            has_any |= seen.is_alive();
            _ = if seen.is_alive() { cluster.stop("", &id).await } else { cluster.remove("", &id).await };
        }
    }
    has_any
}

async fn run_jobs(service: &Service, lead: &Lead) -> Infallible {
    let (mut tasks, mut outboxes) = (Vec::new(), Vec::new());
    for (name, cluster) in &service.clusters {
        let (outbox, inbox) = watch::channel(Orders::default());
        tasks.push(Worker::new(service, lead, name, &**cluster).run(inbox).boxed_local());
        tasks.push(follow_progress(service, lead, name).boxed_local());
        outboxes.push(outbox);
    }
    let (due, steps) = watch::channel(Vec::new());
    tasks.push(checkpoints::tend(service, lead, steps).boxed_local());
    tasks.push(Rounds { service, lead, outboxes, due, watches: HashMap::new() }.run().boxed_local());
    select_all(tasks).await.0
}

struct Rounds<'a> {
    service: &'a Service,
    lead: &'a Lead,
    /// In the order of the clusters.
    outboxes: Vec<watch::Sender<Orders>>,
    /// The jobs whose checkpoints are to be fenced or deleted now.
    due: watch::Sender<Vec<(String, Step)>>,
    watches: HashMap<String, Watch>,
}

struct Decided {
    world: World,
    /// The names of the jobs that have changed.
    changed: Vec<String>,
    due: Vec<(String, Step)>,
}

impl Rounds<'_> {
    async fn run(mut self) -> Infallible {
        loop {
            if let Err(error) = self.round().await {
                tracing::warn!("{error}");
                sleep(LOOK_EVERY).await;
            }
            _ = timeout(ROUND_EVERY, self.lead.changed.notified()).await;
        }
    }

    async fn round(&mut self) -> Result<()> {
        let Self { service, lead, .. } = *self;
        let Decided { world, changed, due } = lead.change(|contents| self.decide(contents)).await?;
        for ((name, view), outbox) in world.clusters.iter().zip(&self.outboxes) {
            let next = orders(&lead.contents().jobs, name, view);
            outbox.send_if_modified(|known| std::mem::replace(known, next) != *known);
        }
        self.due.send_if_modified(|known| std::mem::replace(known, due) != *known);
        if changed.is_empty() {
            return Ok(());
        }
        let jobs = &lead.contents().jobs;
        for name in &changed {
            service.logs.prune(name, jobs.get(name).map(|job| &**job));
        }
        let current = HashSet::<&String>::from_iter(jobs.values().filter_map(|job| Some(&job.instance.as_ref()?.id)));
        lock(&lead.progress).retain(|id, _| current.contains(id));
        lock(&lead.histories).retain(|name, _| jobs.get(name).is_some_and(|job| !job.is_deleted));
        self.watches.retain(|name, _| jobs.contains_key(name));
        Ok(())
    }

    fn decide(&mut self, contents: &Contents) -> (Option<Contents>, Decided) {
        let Self { service, lead, .. } = *self;
        let clusters = service.clusters.iter().map(|(name, _)| (name.clone(), lead.view(name))).collect();
        let progress = lock(&lead.progress).clone();
        let world = World { now: now(), since: lead.since, limits: service.limits, clusters, progress };
        let (mut next, mut changed, mut due) = (None::<Contents>, Vec::new(), Vec::new());
        for (name, saved) in contents.jobs.iter().filter(|(_, job)| !job.is_at_rest()) {
            let mut job = Cow::Borrowed(&**saved);
            let step = reconcile(&mut job, self.watches.entry(name.clone()).or_default(), &world);
            due.extend(matches!(step, Step::Fence | Step::DiscardCheckpoint).then(|| (name.clone(), step)));
            let job = match (step, job) {
                (Step::Forget, _) => None,
                (_, Cow::Owned(job)) if job != **saved => Some(job),
                _ => continue,
            };
            let jobs = &mut next.get_or_insert_with(|| contents.clone()).jobs;
            match job {
                Some(job) => jobs.insert(name.clone(), log_events(saved, job).into()),
                None => jobs.remove(name),
            };
            changed.push(name.clone());
        }
        (next, Decided { world, changed, due })
    }
}

fn log_events(before: &Job, job: Job) -> Job {
    let known = job.events.iter().rposition(|event| Some(event) == before.events.back());
    for event in job.events.iter().skip(known.map_or(0, |place| place + 1)) {
        if event.kind == EventKind::Error {
            tracing::warn!("{}: {}", job.name, event.message);
        } else {
            tracing::info!("{}: {}", job.name, event.message);
        }
    }
    job
}
