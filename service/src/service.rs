//! What the API and the watchdog share.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hybrid_source::{Error, ErrorKind, Result};
use tokio::sync::{Notify, Semaphore};

use crate::args::Settings;
use crate::cluster::{self, Cluster};
use crate::definition::Kind;
use crate::instance::{self, Mode, Task};
use crate::lease::Lease;
use crate::place::Place;
use crate::progress::{History, Progress};
use crate::reconcile::{Limits, View};
use crate::secrets::{Secrets, kept_word};
use crate::store::{Contents, Store};
use crate::{Millis, logs};

const TOKEN: &str = "HYBRID_SERVICE_TOKEN";
const CHECKS_AT_ONCE: usize = 4;
const SAVE_WITHIN: Duration = Duration::from_secs(20);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Service {
    pub(crate) token: String,
    pub(crate) store: Place,
    pub(crate) checkpoints: Place,
    files: PathBuf,
    /// It names this service in the lease.
    pub(crate) home_id: String,
    _home_lock: File,
    is_confined: bool,
    pub(crate) secrets: Secrets,
    pub(crate) limits: Limits,
    pub(crate) clusters: Vec<(String, Arc<dyn Cluster>)>,
    pub(crate) logs: logs::Kept,
    pub(crate) checks: Semaphore,
    /// For the instances' `/status`.
    pub(crate) http: reqwest::Client,
    /// A standby has neither of these.
    pub(crate) lead: Mutex<Option<Arc<Lead>>>,
    pub(crate) lease: tokio::sync::Mutex<Option<Lease>>,
}

/// One spell as the leader.
pub(crate) struct Lead {
    /// The store's id.
    pub(crate) owner: String,
    pub(crate) since: Millis,
    store: tokio::sync::Mutex<Store>,
    /// Only what has been saved shows here.
    contents: Mutex<Arc<Contents>>,
    views: Mutex<HashMap<String, Arc<View>>>,
    /// By the instance's id.
    pub(crate) progress: Mutex<HashMap<String, Arc<Progress>>>,
    /// By the job's name.
    pub(crate) histories: Mutex<HashMap<String, History>>,
    /// Wakes the watchdog.
    pub(crate) changed: Notify,
    pub(crate) fenced: Notify,
}

fn folder(path: &Path, mode: u32) -> Result<PathBuf> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(mode).create(path).and_then(|()| path.canonicalize());
    made.map_err(|error| Error::config(format!("cannot use the folder {}: {error}", path.display())))
}

impl Service {
    pub(crate) async fn open(settings: Settings) -> anyhow::Result<Self> {
        if !settings.unconfined {
            instance::require_support()?;
        }
        let given_store = settings.store.as_deref().map(Place::parse).transpose()?;
        let home = settings.home.or(given_store.as_ref().and_then(Place::folder).cloned());
        let home = folder(&home.unwrap_or("hybrid-home".into()), 0o700)?;
        let store = given_store.unwrap_or(Place::Folder(home.join("store")));
        let checkpoints = settings.checkpoints.as_deref().map_or(Ok(store.join("checkpoints")), Place::parse)?;
        let files = folder(&settings.files.unwrap_or(home.join("files")), 0o777)?;
        for own in [Some(&home), store.folder(), checkpoints.folder(), settings.secrets.as_ref()].into_iter().flatten()
        {
            if Place::Folder(files.clone()).holds(&Place::Folder(own.clone())) {
                let message = format!("{} is inside --files, where any job could read it", own.display());
                return Err(Error::config(message)
                    .with_help("give --files a folder that has only the jobs' data")
                    .into());
            }
        }
        // Each job's checkpoint is a folder of its name there, which may be deleted.
        let others =
            [Some(&files), Some(&home), settings.secrets.as_ref()].into_iter().flatten().cloned().map(Place::Folder);
        if let Some(inside) = others.chain([store.clone()]).find(|other| checkpoints.holds(other)) {
            let message = format!("{} is inside --checkpoints, where it could be deleted as a job's", inside.url());
            return Err(Error::config(message).with_help("give --checkpoints a place that has nothing else").into());
        }
        let home_lock = File::create(home.join("lock"))?;
        if home_lock.try_lock().is_err() {
            let message = format!("another service has its home in {}", home.display());
            return Err(Error::config(message).with_help("to stand by for it, add a --home of your own").into());
        }
        let clusters = cluster::open_all(settings.clusters.as_deref(), &home).await?;
        if checkpoints.folder().is_some() && clusters.iter().any(|(_, cluster)| !cluster.is_local()) {
            return Err(Error::config("a pod cannot reach checkpoints in a local folder")
                .with_help("give --checkpoints a cloud URL")
                .into());
        }
        let token = match std::env::var(TOKEN).map(|token| token.trim().to_owned()) {
            Ok(token) if token.is_empty() => return Err(Error::config(format!("{TOKEN} is empty")).into()),
            Ok(token) => token,
            Err(_) => kept_word(&home.join("token"))
                .inspect(|_| tracing::info!("the token is in {}/token", home.display()))?,
        };
        let millis = |time: Duration| Millis::try_from(time.as_millis()).unwrap_or(Millis::MAX);
        Ok(Self {
            token,
            store,
            checkpoints,
            files,
            home_id: kept_word(&home.join("id"))?,
            _home_lock: home_lock,
            is_confined: !settings.unconfined,
            secrets: settings.secrets.as_deref().map(Secrets::read).transpose()?.unwrap_or_default(),
            limits: Limits {
                stall_after: millis(settings.stall_after),
                fail_over_after: millis(settings.fail_over_after),
            },
            clusters,
            logs: logs::Kept(home.join("logs")),
            checks: Semaphore::new(CHECKS_AT_ONCE),
            http: reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(2)).build()?,
            lead: Mutex::default(),
            lease: tokio::sync::Mutex::default(),
        })
    }

    /// What a standby must have too, to run the leader's jobs.
    pub(crate) fn shared_settings(&self) -> Vec<String> {
        let mut settings =
            vec![format!("--files {}", self.files.display()), format!("--checkpoints {}", self.checkpoints.url())];
        settings.extend(self.secrets.values.keys().map(|name| format!("the secret {name}")));
        settings.extend(self.clusters.iter().map(|(name, _)| format!("the cluster {name}")));
        settings
    }

    pub(crate) fn cluster_names(&self) -> Vec<String> {
        self.clusters.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn task(&self, mode: Mode, kind: Kind, checkpoint_of: Option<&str>) -> Task {
        Task {
            mode,
            kind,
            checkpoint: checkpoint_of.map(|job| self.checkpoints.join(job)),
            files: Some(self.files.clone()),
            parallelism: None,
            secrets: self.secrets.values.keys().cloned().collect(),
            is_confined: self.is_confined,
            folder: None,
        }
    }

    pub(crate) fn lead(&self) -> Result<Arc<Lead>> {
        lock(&self.lead).clone().ok_or_else(|| {
            Error::unavailable("this service stands by").with_help("ask the one whose /readyz answers 200")
        })
    }
}

impl Lead {
    pub(crate) fn new(store: Store, contents: Contents) -> Self {
        let (views, progress, histories, changed, fenced) = Default::default();
        let (owner, since, contents) = (store.id().into(), crate::now(), Mutex::new(contents.into()));
        Self { owner, since, store: store.into(), contents, views, progress, histories, changed, fenced }
    }

    pub(crate) fn contents(&self) -> Arc<Contents> {
        lock(&self.contents).clone()
    }

    /// Saves and shows what `edit` makes of the contents, if it gives any. A save that fails may have landed, and is
    /// then undone by the next.
    pub(crate) async fn change<T>(&self, edit: impl FnOnce(&Contents) -> (Option<Contents>, T)) -> Result<T> {
        let mut store = self.store.lock().await;
        let (next, outcome) = edit(&self.contents());
        let Some(next) = next else { return Ok(outcome) };
        match tokio::time::timeout(SAVE_WITHIN, store.save(&next)).await {
            Ok(Ok(())) => {
                *lock(&self.contents) = next.into();
                self.changed.notify_one();
                Ok(outcome)
            }
            Ok(Err(error)) => {
                if error.kind() == ErrorKind::Fenced {
                    self.fenced.notify_one();
                }
                Err(Error::unavailable(format!("cannot save the jobs: {}", error.message())))
            }
            Err(_) => Err(Error::unavailable("cannot save the jobs: the store does not answer")),
        }
    }

    pub(crate) fn view(&self, cluster: &str) -> Arc<View> {
        lock(&self.views).get(cluster).cloned().unwrap_or_default()
    }

    pub(crate) fn show(&self, cluster: &str, next: impl FnOnce(&View) -> View) {
        let before = self.view(cluster);
        let view = next(&before);
        if (&view.instances, view.answered_at.is_some()) != (&before.instances, before.answered_at.is_some()) {
            self.changed.notify_one();
        }
        lock(&self.views).insert(cluster.into(), view.into());
    }

    pub(crate) fn note_progress(&self, id: &str, job: &str, progress: Arc<Progress>) {
        let is_current =
            self.contents().jobs.get(job).and_then(|job| job.instance.as_ref()).is_some_and(|own| own.id == id);
        if is_current {
            lock(&self.histories).entry(job.into()).or_default().add(&progress);
            lock(&self.progress).insert(id.into(), progress);
        }
    }
}
