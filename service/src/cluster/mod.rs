//! Where instances run. Each cluster has a worker of its own, so a slow one holds up no other.

mod kubernetes;
mod local;
mod pod;
pub(crate) mod worker;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hybrid_source::Error;
use kubernetes::Kubernetes;
use local::Local;
use serde::Deserialize;

use crate::definition::require_name;
use crate::instance::Task;
use crate::job::{Instance, Job};
use crate::reconcile::Seen;
use crate::secrets::Secrets;

/// One instance to start.
pub(crate) struct Launch<'a> {
    /// The store's id.
    pub(crate) owner: &'a str,
    pub(crate) job: &'a Job,
    pub(crate) instance: &'a Instance,
    pub(crate) task: Task,
    pub(crate) secrets: &'a Secrets,
}

/// Every method may be called again for what it has done already. An error says that the cluster did not answer.
#[async_trait]
pub(crate) trait Cluster: Send + Sync {
    fn is_local(&self) -> bool;

    /// How often it is asked.
    fn period(&self) -> Duration;

    /// The instances of the store `owner`, by their ids. Those that have ended have no message yet.
    async fn list(&self, owner: &str) -> Result<BTreeMap<String, Seen>>;

    /// Gives the reason if it refuses.
    async fn start(&self, launch: Launch<'_>) -> Result<Option<String>>;

    /// Asks the instance to stop, and kills it if it has not after [`STOP_WITHIN`](crate::reconcile::STOP_WITHIN).
    async fn stop(&self, owner: &str, id: &str) -> Result<()>;

    /// For one that has ended.
    async fn remove(&self, owner: &str, id: &str) -> Result<()>;

    /// Its last lines.
    async fn log(&self, owner: &str, id: &str) -> Result<String>;
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
enum Settings {
    Local {},
    Kubernetes(kubernetes::Settings),
}

/// Those of the operator's file in its order, or else one of local processes.
pub(crate) async fn open_all(file: Option<&Path>, home: &Path) -> Result<Vec<(String, Arc<dyn Cluster>)>> {
    let local = |name: &str| anyhow::Ok(Arc::new(Local::open(home.join("instances").join(name))?) as Arc<dyn Cluster>);
    let Some(file) = file else { return Ok(vec![("local".into(), local("local")?)]) };
    let wrong =
        |place: &str, reason: &dyn std::fmt::Display| Error::config(format!("{}{place}: {reason}", file.display()));
    let text = hybrid_source_records::text::read(file).map_err(|error| wrong("", &error))?;
    let mut clusters = Vec::new();
    for (name, table) in text.parse::<toml::Table>().map_err(|error| wrong("", &error))? {
        let place = format!(", [{}]", name.escape_debug());
        require_name(&name).map_err(|error| wrong(&place, &error))?;
        let cluster = match table.try_into().map_err(|error: toml::de::Error| wrong(&place, &error.message()))? {
            Settings::Local {} => local(&name)?,
            Settings::Kubernetes(settings) => {
                let opened = Kubernetes::open(settings, file.parent().unwrap_or(Path::new(""))).await;
                Arc::new(opened.map_err(|error| wrong(&place, &format!("{error:#}")))?)
            }
        };
        clusters.push((name, cluster));
    }
    if clusters.is_empty() {
        return Err(wrong("", &"it lists no cluster")
            .with_help("add one, such as [local] with type = \"local\"")
            .into());
    }
    Ok(clusters)
}
