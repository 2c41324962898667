//! What a user submits.

use hybrid_source::{Error, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// It goes to an instance in one variable of the environment, which Linux limits to 128 KiB.
pub(crate) const MOST_TEXT_BYTES: usize = 64 << 10;
const MOST_READERS: u32 = 1024;
const MOST_SECONDS: u32 = 7 * 86_400;

/// A job or a query, and how to run it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub(crate) kind: Kind,
    /// A job file, or a script with one INSERT INTO. At most 64 KiB.
    pub(crate) text: String,
    #[serde(default)]
    pub(crate) desired: Desired,
    /// In order of preference. With none, it is all of the service's.
    #[serde(default)]
    pub(crate) clusters: Vec<String>,
    pub(crate) resources: Option<Resources>,
    pub(crate) autoscale: Option<Autoscale>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Job,
    Sql,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Desired {
    #[default]
    Running,
    Stopped,
}

/// What a pod asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resources {
    /// Cores. With autoscaling, for each reader.
    #[schema(minimum = 0.01, maximum = 1024)]
    pub(crate) cpu: Option<f64>,
    /// Megabytes, which are also its limit.
    #[schema(minimum = 16, maximum = 16_000_000)]
    pub(crate) memory_mb: Option<u32>,
}

/// Lets the service choose the job's parallelism.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Autoscale {
    #[serde(default = "number::<1>")]
    #[schema(minimum = 1, maximum = 1024, default = 1)]
    pub(crate) min: u32,
    #[schema(minimum = 1, maximum = 1024)]
    pub(crate) max: u32,
    /// While history is read. The default is `max`.
    #[schema(minimum = 1, maximum = 1024)]
    pub(crate) backfill: Option<u32>,
    /// How soon a lag should be gone.
    #[serde(default = "number::<300>")]
    #[schema(minimum = 10, maximum = 604_800, default = 300)]
    pub(crate) catch_up_seconds: u32,
    /// How long fewer readers must have been enough, before it shrinks.
    #[serde(default = "number::<900>")]
    #[schema(minimum = 10, maximum = 604_800, default = 900)]
    pub(crate) calm_seconds: u32,
}

fn number<const N: u32>() -> u32 {
    N
}

/// A name is also a folder, a label and the start of a pod's name.
pub(crate) fn require_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if is_plain && (1..=40).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-') {
        return Ok(());
    }
    Err(Error::config("a name has 1 to 40 small letters, digits and hyphens, with no hyphen at either end"))
}

fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::config(message)) }
}

impl Definition {
    /// Checks all that needs no run of the command.
    pub(crate) fn validate(&self, clusters: &[String]) -> Result<()> {
        if let Some(unknown) = self.clusters.iter().find(|name| !clusters.contains(name)) {
            let shown: String = unknown.escape_debug().take(80).collect();
            return Err(Error::config(format!("there is no cluster `{shown}`"))
                .with_help(format!("the service has: {}", clusters.join(", "))));
        }
        require(self.clusters.len() <= clusters.len(), "`clusters` names one twice")?;
        let Resources { cpu, memory_mb } = self.resources.unwrap_or_default();
        require(cpu.is_none_or(|cpu| (0.01..=1024.0).contains(&cpu)), "resources.cpu must be from 0.01 to 1024")?;
        let has_memory = memory_mb.is_none_or(|megabytes| (16..=16_000_000).contains(&megabytes));
        require(has_memory, "resources.memory_mb must be from 16 to 16000000")?;
        if let Some(Autoscale { min, max, backfill, catch_up_seconds, calm_seconds }) = self.autoscale {
            require(1 <= min && min <= max && max <= MOST_READERS, "autoscale needs 1 <= min <= max <= 1024")?;
            require(
                backfill.is_none_or(|own| (min..=max).contains(&own)),
                "autoscale.backfill must be from min to max",
            )?;
            let are_sound = [catch_up_seconds, calm_seconds].iter().all(|own| (10..=MOST_SECONDS).contains(own));
            require(are_sound, "autoscale.catch_up_seconds and calm_seconds must be from 10 to 604800")?;
        }
        Self::validate_text(self.kind, &self.text)
    }

    pub(crate) fn validate_text(kind: Kind, text: &str) -> Result<()> {
        require(text.len() <= MOST_TEXT_BYTES, "the text is longer than the limit of 64 KiB")?;
        refuse_secrets(kind, text)
    }

    /// Whether an instance of the one would do for the other.
    pub(crate) fn runs_as(&self, other: &Self) -> bool {
        (self.kind, &self.text, self.resources) == (other.kind, &other.text, other.resources)
    }

    /// For an instance's label.
    pub(crate) fn hash(&self) -> String {
        format!("{:08x}", crc32fast::hash(format!("{:?}", (self.kind, &self.text, self.resources)).as_bytes()))
    }
}

/// The text is stored, and shown to all who have the token.
fn refuse_secrets(kind: Kind, text: &str) -> Result<()> {
    const NAMES: &str = r"password|secret|token|credential|(?:access|account|sas|master)_key|key\.pem";
    const STRING: &str = r#""""(?s:.*?)"""|'''(?s:.*?)'''|"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"#;
    const IN_A_URL: &str = r#"://[^/\s:@"']*:(?<url>[^/\s@"']+)@"#;
    let pattern = |text: &str| Regex::new(text).expect("the pattern is valid");
    // In SQL a name with no quotes is a column's.
    let quote = if kind == Kind::Sql { "'" } else { "[\"']?" };
    let secrets = pattern(&format!(r"(?i)(?:{NAMES}){quote}\s*=\s*(?<setting>{STRING})|{IN_A_URL}"));
    // Variables, or the type of a field that has such a name.
    let harmless = pattern(r#"^["']*(?:(?:\$\{\w+\}:?)*|string|bytes|json|int32|int64)["']*$"#);
    let mut values = secrets.captures_iter(text).filter_map(|found| found.name("setting").or(found.name("url")));
    let Some(found) = values.find(|value| !harmless.is_match(value.as_str())) else { return Ok(()) };
    let line = 1 + text[..found.start()].matches('\n').count();
    Err(Error::config(format!("line {line}: a secret is spelt out, and the service would store and show it"))
        .with_help("write \"${NAME}\" there, and put the secret in a file NAME in the service's --secrets folder"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_must_be_a_variable() {
        for spelt_out in [
            "options = { \"sasl.password\" = \"hunter2\" }",
            "'options.sasl.password' = 'hunter2'",
            "password = \"'hunter2\"",
            "password = \"${TOP}hunter2\"",
            "aws_secret_access_key='''x'''",
            "PASSWORD = \"$x\"",
            "url = \"http://ann:hunter2@registry\"",
        ] {
            let error = refuse_secrets(Kind::Job, &format!("a = 1\n{spelt_out}")).unwrap_err();
            assert!(error.message().starts_with("line 2") && !error.to_string().contains("hunter2"), "{spelt_out}");
        }
        for harmless in [
            "password = \"${PASSWORD}\"",
            "password = ''",
            "fields = { token = \"string\" }",
            "\"sasl.oauthbearer.token.endpoint.url\" = \"https://login\"",
            "url = \"abfss://lake@account.dfs.core.windows.net\"",
            "url = \"http://ann:${PASSWORD}@registry\"",
        ] {
            assert!(refuse_secrets(Kind::Job, harmless).is_ok(), "{harmless}");
        }
        assert!(refuse_secrets(Kind::Sql, "SELECT * FROM t WHERE token = 'abc'").is_ok());
        assert!(refuse_secrets(Kind::Sql, "WITH ('options.sasl.password' = 'abc')").is_err());
    }
}
