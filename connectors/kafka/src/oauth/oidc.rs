//! OAuth's grant of client credentials (RFC 6749, 4.4).

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::block_on;
use hybrid_source_records::explain::with_causes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{EXTENSIONS, Token};
use crate::client::{Connection, REQUEST_TIMEOUT};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const ID: &str = "sasl.oauthbearer.client.id";
const SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
pub(super) const OPTIONS: [&str; 6] = ["sasl.oauthbearer.method", URL, ID, SECRET, SCOPE, EXTENSIONS];

/// For a token that does not say.
const USUAL_LIFETIME: Duration = Duration::from_secs(300);

pub(super) fn validate(connection: &Connection) -> Result<()> {
    match [URL, ID, SECRET].into_iter().find(|key| connection.option(key).is_none_or(str::is_empty)) {
        Some(key) => Err(Error::config(format!("a sign-in with OIDC needs the option {key}"))),
        None => Ok(()),
    }
}

pub(super) fn token(connection: &Connection) -> Result<Token> {
    let (status, answer) = ask(connection)?;
    let Some(text) = answer["access_token"].as_str().filter(|_| status == 200) else {
        // The rest of an answer may quote the request.
        let is_a_code = |code: &&str| code.len() < 40 && code.chars().all(|own| own.is_ascii_lowercase() || own == '_');
        let code = answer["error"].as_str().filter(is_a_code).unwrap_or("no token");
        let message = format!("cannot get a token for Kafka: the token server answered {status}, with {code}");
        if matches!(status, 408 | 429 | 500..) {
            return Err(Error::unavailable(message));
        }
        return Err(Error::failed(message).with_help(format!("check {URL}, and the client's id, secret and scope")));
    };
    if text.is_empty() || !text.chars().all(|letter| letter.is_ascii_graphic()) {
        return Err(Error::failed("the token server's `access_token` is not a token"));
    }
    let stated = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let lifetime = [stated.map(Duration::from_secs), time_to_expiry(text)].into_iter().flatten().min();
    Ok(Token::lasting(text.into(), lifetime.unwrap_or(USUAL_LIFETIME)))
}

fn ask(connection: &Connection) -> Result<(u16, Value)> {
    let option = |key| connection.option(key).unwrap_or_default();
    let mut form = "grant_type=client_credentials".to_owned();
    if let Some(scope) = connection.option(SCOPE) {
        form += &format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
    }
    let authorities = connection.option("https.ca.location").map(std::fs::read).transpose();
    let authorities = authorities.map_err(|error| Error::config(format!("cannot read https.ca.location: {error}")))?;
    let exchanged = block_on(async {
        let mut client =
            reqwest::Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = authorities {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        let request = client.build()?.post(option(URL)).basic_auth(option(ID), Some(option(SECRET)));
        let response = request.header("content-type", "application/x-www-form-urlencoded").body(form).send().await?;
        Ok::<_, reqwest::Error>((response.status().as_u16(), response.bytes().await?))
    })?;
    match exchanged {
        Ok((status, answer)) => Ok((status, serde_json::from_slice(&answer).unwrap_or_default())),
        // The URL may hold a password.
        Err(error) if error.is_builder() => Err(Error::config(format!("{URL} or https.ca.location is not valid"))),
        Err(error) => {
            let reason = with_causes(&error.without_url());
            Err(Error::unavailable(format!("cannot get a token for Kafka: {reason}")).with_help(format!("check {URL}")))
        }
    }
}

/// By a JWT's own claim, which is what the broker goes by.
fn time_to_expiry(token: &str) -> Option<Duration> {
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let expiry = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(claims["exp"].as_u64()?))?;
    expiry.duration_since(SystemTime::now()).ok()
}
