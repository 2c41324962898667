//! A cloud store's settings, from the environment and then from the user's options.

use std::collections::BTreeMap;
use std::str::FromStr;

use hybrid_source::{Error, Result};

pub(super) struct Cloud {
    /// What its variables' names begin with.
    prefixes: &'static [&'static str],
    /// The keys that an `endpoint` option sets, so that no variable outranks it.
    endpoints: &'static [&'static str],
    usual_options: &'static str,
}

#[cfg(feature = "s3")]
pub(super) const S3: Cloud = Cloud {
    prefixes: &["AWS_"],
    endpoints: &["aws_endpoint", "aws_endpoint_url_s3"],
    usual_options: "endpoint, region, access_key_id, secret_access_key and session_token",
};
#[cfg(feature = "gcs")]
pub(super) const GCS: Cloud = Cloud {
    prefixes: &["GOOGLE_"],
    endpoints: &["google_base_url"],
    usual_options: "endpoint, service_account, service_account_key and bearer_token",
};
#[cfg(feature = "azure")]
pub(super) const AZURE: Cloud = Cloud {
    prefixes: &["AZURE_", "IDENTITY_ENDPOINT"],
    endpoints: &["azure_storage_endpoint"],
    usual_options: "endpoint, account_name, account_key and sas_token",
};

impl Cloud {
    /// Later ones override earlier ones.
    pub(super) fn settings<K: FromStr>(
        &self,
        environment: impl Iterator<Item = (String, String)>,
        options: &BTreeMap<String, String>,
    ) -> Result<Vec<(K, String)>> {
        // A session's token is worthless beside other keys.
        let has_keys = options.keys().any(|key| key.to_lowercase().ends_with("access_key_id"));
        let is_ours = |(name, value): &(String, String)| {
            let is_stale = has_keys && name == "AWS_SESSION_TOKEN";
            let is_known = name.to_lowercase().parse::<K>().is_ok();
            self.prefixes.iter().any(|prefix| name.starts_with(prefix)) && is_known && !is_stale && !value.is_empty()
        };
        let mut settings = Vec::new();
        for (name, value) in environment.filter(is_ours).chain(options.clone()) {
            let (key, value) = (name.to_lowercase(), value.trim());
            let is_endpoint = matches!(&*key, "endpoint" | "endpoint_url" | "aws_endpoint" | "aws_endpoint_url");
            let mut keys =
                if is_endpoint && options.contains_key(&name) { self.endpoints.to_vec() } else { vec![&*key] };
            // The client would panic on these.
            if value.contains(char::is_control)
                && !key.ends_with("service_account_key")
                && !key.ends_with("certificate")
            {
                return Err(Error::config(format!("`{name}` holds a line break or another control character")));
            }
            if is_endpoint
                || ["endpoint_url_s3", "base_url", "storage_endpoint", "azure_endpoint"]
                    .iter()
                    .any(|end| key.ends_with(end))
            {
                check_endpoint(&name, value)?;
                keys.extend(value.starts_with("http://").then_some("allow_http"));
            }
            for key in keys {
                let unknown = |_| {
                    Error::config(format!("`{name}` is not an option of this object store"))
                        .with_help(format!("the usual ones are {}", self.usual_options))
                };
                let value = if key == "allow_http" && !name.eq_ignore_ascii_case(key) { "true" } else { value };
                settings.push((key.parse().map_err(unknown)?, value.to_owned()));
            }
        }
        Ok(settings)
    }
}

/// The value is not shown, as it may hold a password.
fn check_endpoint(name: &str, url: &str) -> Result<()> {
    let is_plain = |url: &url::Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let is_http =
        (url.starts_with("http://") || url.starts_with("https://")) && url.bytes().all(|byte| byte.is_ascii_graphic());
    match is_http && url.parse().is_ok_and(|url| is_plain(&url)) {
        true => Ok(()),
        false => {
            Err(Error::config(format!("`{name}` must be a URL such as https://host:9000, with no login or query")))
        }
    }
}
