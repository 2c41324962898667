//! Shows the plan of `hybrid groups`.

use std::io::{Stdout, Write};

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_connectors::job::{GroupsReport, Job};
use hybrid_source_connectors::{CommitPlan, CommitStatus, GroupRequest};
use hybrid_source_shell::exit::Exit;

use crate::report::{self, Report};
use crate::state::write_table;

pub(crate) async fn run(job: &Job, request: GroupRequest, as_json: bool) -> Result<Exit> {
    report::show(job.groups(request).await, as_json, |error| {
        let mut report = GroupsReport::default();
        report.error = Some(error);
        report
    })
}

impl Report for GroupsReport {
    fn json(&self) -> serde_json::Value {
        self.to_json()
    }

    fn write_text(&self, out: &mut Stdout) -> std::io::Result<()> {
        write_text(self, out)
    }

    fn into_error(self) -> Option<Error> {
        self.error
    }
}

fn write_text(report: &GroupsReport, out: &mut impl Write) -> std::io::Result<()> {
    if report.groups.is_empty() {
        return writeln!(out, "no group that this user may see has commits in the job's topics");
    }
    let shown = |offset: Option<i64>| offset.map_or("-".into(), |offset| offset.to_string());
    let row = |group: &str, own: &CommitPlan| {
        let (source, target) = (own.source.to_string(), own.target.to_string());
        let status = own.status.name().into();
        vec![
            group.escape_debug().to_string(),
            source,
            own.commit.to_string(),
            target,
            shown(own.current),
            shown(own.offset),
            status,
        ]
    };
    let rows = report.groups.iter().flat_map(|plan| plan.commits.iter().map(|own| row(&plan.group, own)));
    write_table(out, &["group", "source", "commit", "target", "is at", "goes to", "status"], rows.collect())?;
    for plan in &report.groups {
        let name = plan.group.escape_debug();
        match &plan.refusal {
            // The command's own error says why.
            Some(error) if report.error.as_ref().is_some_and(|own| own.message() == error.message()) => {}
            Some(error) => writeln!(out, "{}\n  help: {}", error.message(), error.help().unwrap_or_default())?,
            None if plan.commits.iter().all(|own| own.status == CommitStatus::InPlace) => {
                writeln!(out, "`{name}` is in place already")?;
            }
            None if plan.is_applied => writeln!(out, "`{name}` is moved")?,
            None => writeln!(out, "`{name}` is ready; `--apply` moves it")?,
        }
    }
    Ok(())
}
