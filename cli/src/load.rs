//! Loads the job of `run` and `check`, from a file or from standard input.

use std::path::Path;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Connectors, Job, JobSpec};
use hybrid_source_shell::supervision::Supervision;
use toml::{Table, Value};

pub(crate) fn job(path: &Path, connectors: Connectors, supervision: &Supervision) -> Result<Job> {
    if path != "-" {
        return Job::load_with(path, connectors);
    }
    let text = hybrid_source_records::text::read_argument(path)
        .map_err(|error| Error::config(format!("cannot read the job: {error}")))?;
    let mut spec = JobSpec::parse(&text)?.with_variables()?;
    if let Some(readers) = supervision.parallelism {
        spec.settings.insert("parallelism".into(), readers.into());
    }
    if supervision.preview {
        spec.sink = None;
        spec.settings.retain(|key, _| key != "checkpoint" && key != "rate");
        spec.sources.iter_mut().for_each(|source| drop(source.remove("commit_group")));
    }
    if let Some(url) = &supervision.supervised_at {
        keep_checkpoints_at(url, &mut spec)?;
    }
    let job = Job::builder(spec).connectors(connectors).build()?;
    if supervision.supervised_at.is_some() && job.sink().is_none() {
        return Err(Error::config("the job has no [sink], and nobody would read what it prints")
            .with_help("add one, of type \"files\" or \"kafka\""));
    }
    Ok(job)
}

fn keep_checkpoints_at(url: &str, spec: &mut JobSpec) -> Result<()> {
    let Value::Table(section) = spec.settings.entry("checkpoint").or_insert(Table::new().into()) else { return Ok(()) };
    if section.keys().any(|key| key == "url" || key == "options") {
        return Err(Error::config("the job says where its checkpoints are, and the service chooses that")
            .with_help("leave only `interval` in [checkpoint]"));
    }
    section.insert("url".into(), url.into());
    Ok(())
}
