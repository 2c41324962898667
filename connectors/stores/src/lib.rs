//! Opens cloud stores by their URLs, and words their errors without their secrets.

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod answers;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_records::explain::with_causes;
use object_store::ObjectStore;
use object_store::path::Path;

/// Stands in a listed path for a part that no request can name, such as the nothing in `a//b`.
pub const UNREADABLE: &str = "\u{fffd}";

/// The payload of the error for a file that was listed, and is no longer there. It has the file's name.
pub struct Gone(pub String);

/// A path that is taken literally.
pub fn parse_path(path: &str) -> Result<Path> {
    Path::parse(path).map_err(Error::config)
}

/// A URL is shown in messages and kept in checkpoints. Azure's `container@account` is no secret.
pub fn refuse_secrets(url: &str) -> Result<()> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let has_password =
        rest.split_once('@').is_some_and(|(login, _)| login.split('/').next().is_some_and(|l| l.contains(':')));
    match has_password
        || rest
            .split_once('?')
            .is_some_and(|(_, query)| query.contains('=') && !query.contains('/') || query.contains("sig="))
    {
        true => Err(Error::config("the url holds a password or a query")
            .with_help("give credentials in `options` or the environment")),
        false => Ok(()),
    }
}

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
macro_rules! configured {
    ($builder:ty, $cloud:expr, $bucket:expr, $options:expr) => {{
        // Past this the driver takes over, and says that it is waiting.
        let retry =
            object_store::RetryConfig { retry_timeout: std::time::Duration::from_secs(10), ..Default::default() };
        let mut builder =
            <$builder>::new().with_url($bucket).with_retry(retry).with_http_connector(crate::answers::Connector);
        let environment =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for (key, value) in $cloud.settings(environment, $options)? {
            builder = builder.with_config(key, value);
        }
        builder
    }};
}

#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
macro_rules! build {
    ($builder:ty, $cloud:expr, $bucket:expr, $options:expr) => {
        Arc::new(
            configured!($builder, $cloud, $bucket, $options)
                .build()
                .map_err(|error| wrong_setting(&error).context($bucket))?,
        )
    };
}

/// A key that was given in place of a path, or quoted twice, would be shown in the client's own error.
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
fn wrong_setting(error: &object_store::Error) -> Error {
    match error.to_string() {
        text if text.contains("GCP credential error") => {
            let reason = if text.contains("Unable to open") { "file cannot be opened" } else { "key is not valid" };
            Error::config(format!("the service account's {reason}"))
                .with_help("`service_account` is the path of a JSON key file, and `service_account_key` its content")
        }
        text => Error::config(text),
    }
}

/// The credentials and the region that S3's client would use with these options, for another of Amazon's services.
#[cfg(feature = "s3")]
pub fn aws_login(
    options: &BTreeMap<String, String>,
) -> Result<(object_store::aws::AwsCredentialProvider, Option<String>)> {
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
    let builder = configured!(AmazonS3Builder, settings::S3, "s3://any", options);
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region);
    Ok((builder.build().map_err(|error| wrong_setting(&error))?.credentials().clone(), region))
}

/// The store and the prefix in it. The prefix is taken literally, with no percent decoding.
#[cfg_attr(not(any(feature = "s3", feature = "gcs", feature = "azure")), allow(unused, unreachable_code))]
pub fn open_cloud(url: &str, options: &BTreeMap<String, String>) -> Result<(Arc<dyn ObjectStore>, Path)> {
    refuse_secrets(url)?;
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let bucket = format!("{scheme}://{name}");
    let missing = |feature| {
        Error::config(format!("this build cannot open {bucket}"))
            .with_help(format!("build with the `{feature}` feature"))
    };
    let store: Arc<dyn ObjectStore> = match scheme.to_lowercase().as_str() {
        #[cfg(feature = "s3")]
        "s3" | "s3a" => build!(object_store::aws::AmazonS3Builder, crate::settings::S3, &bucket, options),
        #[cfg(feature = "gcs")]
        "gs" => build!(object_store::gcp::GoogleCloudStorageBuilder, crate::settings::GCS, &bucket, options),
        #[cfg(feature = "azure")]
        "az" | "azure" | "abfs" | "abfss" => {
            build!(object_store::azure::MicrosoftAzureBuilder, crate::settings::AZURE, &bucket, options)
        }
        other => {
            return Err(match other {
                "s3" | "s3a" => missing("s3"),
                "gs" => missing("gcs"),
                "az" | "azure" | "abfs" | "abfss" => missing("azure"),
                _ => Error::config(format!("`{scheme}://` is not a known store; use a path, s3://, gs:// or az://")),
            });
        }
    };
    Ok((store, parse_path(prefix)?))
}

/// A store's error, without the body of its answer or a URL's query.
pub fn store_error(error: &object_store::Error) -> Error {
    let text = without_body(&with_causes(error));
    // Signed URLs carry their secret in the query.
    let hide = |word: &'_ str| {
        word.split_once('?').filter(|(url, _)| url.contains("://")).map_or(word, |(url, _)| url).to_owned()
    };
    let text = text.split(' ').map(hide).collect::<Vec<_>>().join(" ");
    if hybrid_source::may_pass(error) {
        return Error::unavailable(text);
    }
    Error::failed(text).with_help("check the url, the credentials and the store's options")
}

/// A server's answer may quote the request with its token, so only the error's code is kept.
fn without_body(text: &str) -> String {
    let after_status = text.find("status code: ").and_then(|at| Some(at + 13 + text[at + 13..].find(':')?));
    let (head, body) = text.split_at(after_status.or_else(|| text.find("error response: ")).unwrap_or(text.len()));
    let code = code_in(body);
    if code.is_empty() { head.to_owned() } else { format!("{head}: {code}") }
}

/// The code in the body of an error, or else nothing.
fn code_in(body: &str) -> String {
    let rest = ["<Code>", "\"error\":"].into_iter().find_map(|label| Some(body.split_once(label)?.1));
    let is_word = |letter: &char| letter.is_ascii_alphanumeric() || *letter == '_';
    rest.unwrap_or_default().trim_start_matches([' ', '"']).chars().take_while(is_word).collect()
}
