//! Checks and previews a text with its own command, confined as a run of it would be.

use hybrid_source::{Error, Result};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::definition::Kind;
use crate::instance::{CHECK_WITHIN, Mode, TIMED_OUT};
use crate::logs::{self, Line};
use crate::progress::Partition;
use crate::service::Service;

/// So many are stored with a job, for its page.
const MOST_PARTITIONS: usize = 256;

/// What `hybrid check` or `EXPLAIN` says.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Checked {
    /// Of a job: the first 256.
    pub(crate) partitions: Vec<Partition>,
    /// Of a job: how many records history has left to give.
    records: Option<u64>,
    /// Of a query.
    plan: Option<String>,
    /// Warnings, and what was not checked.
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Preview {
    /// At most 20, each as a line of JSON.
    rows: Vec<String>,
    notes: Vec<String>,
}

struct Outcome {
    has_ended: bool,
    printed: String,
    warnings: Vec<String>,
}

/// An error of the kind `Config` is the text's fault. With `checkpoint_of`, it must also suit that job's checkpoint.
pub(crate) async fn check(service: &Service, kind: Kind, text: &str, checkpoint_of: Option<&str>) -> Result<Checked> {
    let Outcome { has_ended, printed, mut warnings } = run(service, Mode::Check, kind, text, checkpoint_of).await?;
    if !has_ended {
        let seconds = CHECK_WITHIN.as_secs();
        warnings.push(format!("the check found nothing wrong in {seconds} seconds, and left the rest to the run"));
    }
    if kind == Kind::Sql {
        return Ok(Checked { plan: has_ended.then_some(printed), notes: warnings, ..Checked::default() });
    }
    let report: Value = serde_json::from_str(&printed).unwrap_or_default();
    let list = |name: &str| report[name].as_array().into_iter().flatten();
    let lacks = Vec::from_iter(list("lacks").filter_map(Value::as_str));
    warnings.extend((!lacks.is_empty()).then(|| format!("history has no {}", lacks.join(", no "))));
    warnings.extend(list("assumptions").filter_map(Value::as_str).map(str::to_owned));
    let partitions =
        list("partitions").filter_map(|own| serde_json::from_value(own.clone()).ok()).take(MOST_PARTITIONS);
    Ok(Checked { partitions: partitions.collect(), records: report["records"].as_u64(), plan: None, notes: warnings })
}

pub(crate) async fn preview(service: &Service, kind: Kind, text: &str) -> Result<Preview> {
    let Outcome { has_ended, printed, mut warnings } = run(service, Mode::Preview, kind, text, None).await?;
    warnings.extend((!has_ended).then(|| "no more rows came in time".to_owned()));
    Ok(Preview { rows: printed.lines().map(str::to_owned).collect(), notes: warnings })
}

async fn run(service: &Service, mode: Mode, kind: Kind, text: &str, checkpoint_of: Option<&str>) -> Result<Outcome> {
    let _turn = service.checks.acquire().await;
    let command = service.task(mode, kind, checkpoint_of).command(text, &service.secrets);
    let output = async { anyhow::Ok(command?.output().await?) }.await;
    let output = output.map_err(|error| Error::unavailable(format!("cannot start the check: {error:#}")))?;
    let lines = logs::parse("", &String::from_utf8_lossy(&output.stderr));
    let is_warning = |line: &&Line| line.level.as_deref() == Some("WARN");
    let mut warnings = Vec::from_iter(lines.iter().filter(is_warning).map(|line| line.message.clone()));
    warnings.dedup();
    let (code, printed) = (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned());
    // One that ran out of time while it waited for a broker or a store has checked nothing.
    let retry = warnings.last().filter(|warning| code == Some(TIMED_OUT) && warning.contains("trying again"));
    match logs::last_error(&lines).or(retry.cloned()) {
        Some(message) => Err(refusal(&message, text)),
        None if code == Some(0) || code == Some(TIMED_OUT) => {
            Ok(Outcome { has_ended: code == Some(0), printed, warnings })
        }
        None => Err(Error::unavailable(format!("the check ended with {}", output.status))),
    }
}

/// Where the command's message has the first, the service's advice is the second.
const ADVICE: [(&str, &str); 8] = [
    ("Permission denied", "a job can reach only the service's --files folder, from which its paths start"),
    ("check the source's url", "check the source's url; a path starts from the service's --files folder"),
    ("the environment variable", "a job has only the variables in the service's --secrets folder"),
    (
        "before it lost its checkpoint",
        "a job that is new or starts afresh needs an empty folder; to go on, keep its name",
    ),
    (
        "if the job has lost its checkpoints",
        "a job that is new or starts afresh needs another topic, or a new `transactional_id` to add to this one; to go \
         on, keep its name",
    ),
    ("checkpoint folder of its own", AFRESH),
    ("a new checkpoint", AFRESH),
    ("the checkpoint belongs to another job", AFRESH),
];
const AFRESH: &str =
    "undo the change; or give it an empty sink and start afresh, by `?afresh=true` or the editor's box";

/// The command's own message, with advice that works in the service.
fn refusal(whole: &str, text: &str) -> Error {
    let (message, own) = whole.split_once("\n  help: ").map_or((whole, None), |(message, help)| (message, Some(help)));
    let is_sql = message.contains("not valid TOML") && text.to_uppercase().contains("INSERT INTO");
    let advice = ADVICE.iter().find(|(sign, _)| whole.contains(sign)).map(|(_, advice)| *advice);
    match if is_sql { Some("for SQL, set `kind` to \"sql\"") } else { advice.or(own) } {
        Some(help) => Error::config(message).with_help(help),
        None => Error::config(message),
    }
}
