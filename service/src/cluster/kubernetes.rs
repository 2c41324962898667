//! Pods in one namespace. They are bare ones, since the watchdog decides what follows each end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde::Deserialize;

use super::{Cluster, Launch, pod};
use crate::logs::MOST_LINES;
use crate::reconcile::Seen;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    pub(super) image: String,
    namespace: Option<String>,
    /// With none, it is the cluster that the service runs in, or else the user's own configuration.
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// The Secret that has the jobs' variables.
    pub(super) secret: Option<String>,
    /// The PersistentVolumeClaim that has what the service sees in `--files`.
    pub(super) files_claim: Option<String>,
    #[serde(default)]
    pub(super) node_selector: BTreeMap<String, String>,
}

pub(super) struct Kubernetes {
    pods: Api<Pod>,
    settings: Settings,
}

impl Kubernetes {
    /// Connects to nothing yet. A relative `kubeconfig` starts from `base`.
    pub(super) async fn open(settings: Settings, base: &Path) -> Result<Self> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        let config = match &settings.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(base.join(path))?, &options).await?,
            None if settings.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        };
        let namespace = settings.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self { pods: Api::namespaced(Client::try_from(config)?, &namespace), settings })
    }

    async fn delete(&self, owner: &str, id: &str) -> Result<()> {
        match self.pods.delete(&pod::name(owner, id), &DeleteParams::default()).await {
            Err(kube::Error::Api(answer)) if answer.code == 404 => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    fn is_local(&self) -> bool {
        false
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn list(&self, owner: &str) -> Result<BTreeMap<String, Seen>> {
        let pods = self.pods.list(&ListParams::default().labels(&format!("{}={owner}", pod::OWNER))).await?;
        Ok(pods.iter().filter_map(|own| pod::seen(own, owner)).collect())
    }

    async fn start(&self, launch: Launch<'_>) -> Result<Option<String>> {
        match self.pods.create(&PostParams::default(), &pod::of(launch, &self.settings)?).await {
            Err(kube::Error::Api(answer)) if answer.code == 409 => Ok(None),
            Err(kube::Error::Api(answer)) if answer.code != 429 => Ok(Some(answer.message)),
            outcome => Ok(outcome.map(|_| None)?),
        }
    }

    async fn stop(&self, owner: &str, id: &str) -> Result<()> {
        self.delete(owner, id).await
    }

    async fn remove(&self, owner: &str, id: &str) -> Result<()> {
        self.delete(owner, id).await
    }

    async fn log(&self, owner: &str, id: &str) -> Result<String> {
        let last = LogParams { tail_lines: Some(MOST_LINES as i64), ..LogParams::default() };
        Ok(self.pods.logs(&pod::name(owner, id), &last).await?)
    }
}
