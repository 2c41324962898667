//! Amazon MSK's IAM. Its token is a URL that asks to connect, presigned with Signature Version 4.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::block_on;
use hybrid_source_stores::{aws_login, store_error};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Token;
use crate::client::Connection;

const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The URL lasts 15 minutes, but a role's keys may have only five left.
const LIFETIME: Duration = Duration::from_secs(300);

pub(super) fn token(connection: &Connection) -> Result<Token> {
    let own = |(key, value): (&String, &String)| Some((key.strip_prefix("aws.")?.to_owned(), value.clone()));
    let options = BTreeMap::from_iter(connection.options.iter().filter_map(own));
    let (provider, usual_region) = aws_login(&options).map_err(|error| error.context("the Kafka options `aws.*`"))?;
    let region =
        options.get("region").map(String::as_str).or(region_in(&connection.brokers)).or(usual_region.as_deref());
    let region =
        region.ok_or_else(|| Error::config("MSK's region is unknown").with_help("set the option aws.region"))?;
    let keys =
        block_on(provider.get_credential())?.map_err(|error| store_error(&error).context("cannot get keys for MSK"))?;

    let now = chrono::Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
    let (host, scope) =
        (format!("kafka.{region}.amazonaws.com"), format!("{}/{region}/{SERVICE}/aws4_request", &now[..8]));
    let credential = format!("{}/{scope}", keys.key_id);
    // In the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some(ALGORITHM)),
        ("X-Amz-Credential", Some(&credential)),
        ("X-Amz-Date", Some(&now)),
        ("X-Amz-Expires", Some("900")),
        ("X-Amz-Security-Token", keys.token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pair = |(name, value): (&str, Option<&str>)| Some(format!("{name}={}", utf8_percent_encode(value?, RESERVED)));
    let query = Vec::from_iter(parameters.into_iter().filter_map(pair)).join("&");

    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hex(&sha256(b"")));
    let signed = format!("{ALGORITHM}\n{now}\n{scope}\n{}", hex(&sha256(request.as_bytes())));
    let secret = format!("AWS4{}", keys.secret_key).into_bytes();
    let signature = hex(&scope.split('/').chain([&*signed]).try_fold(secret, hmac).map_err(Error::failed)?);
    let url = format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=hybrid-source");
    Ok(Token::lasting(URL_SAFE_NO_PAD.encode(url), LIFETIME))
}

/// As in `b-1.shop.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(brokers: &str) -> Option<&str> {
    brokers.split_once(".amazonaws.com")?.0.rsplit('.').next()
}

fn hmac(key: Vec<u8>, text: &str) -> Result<Vec<u8>, ErrorStack> {
    Signer::new(MessageDigest::sha256(), &*PKey::hmac(&key)?)?.sign_oneshot_to_vec(text.as_bytes())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
