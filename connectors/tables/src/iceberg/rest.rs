//! Asks a REST catalog for a table. An answer may quote a secret, so none is ever shown.

use std::collections::BTreeMap;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::block_on;
use hybrid_source_records::explain::with_causes;
use hybrid_source_stores::{aws_login, store_error};
use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequestBody;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use crate::TableCatalog;
use crate::catalog::name_parts;

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_ANSWER_BYTES: usize = 256 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const CHECK_LOGIN: &str =
    "check table.token, table.client_id and table.client_secret, or table.sigv4 and the store's keys";

struct Session<'a> {
    catalog: &'a TableCatalog,
    options: &'a BTreeMap<String, String>,
    client: Client,
    token: Option<String>,
}

/// Tables are loaded seldom, so it signs in anew each time, and no token can grow stale.
pub(super) fn load_table(catalog: &TableCatalog, name: &str, options: &BTreeMap<String, String>) -> Result<Value> {
    let mut parts = name_parts(name)?;
    let (table, namespace) = (encoded(&parts.pop().unwrap_or_default()), encoded(&parts.join("\u{1f}")));
    let load = async {
        let session = Session::begin(catalog, options).await?;
        let query = catalog.warehouse.as_ref().map(|name| format!("?warehouse={}", encoded(name))).unwrap_or_default();
        let config = session
            .get(&format!("config{query}"), "check table.catalog, which ends before /v1, and table.warehouse")
            .await?;
        let (fixed, usual) = (config["overrides"]["prefix"].as_str(), config["defaults"]["prefix"].as_str());
        let prefix = fixed.or(catalog.prefix.as_deref()).or(usual).unwrap_or_default().trim_matches('/');
        let path = format!("{prefix}/namespaces/{namespace}/tables/{table}");
        session.get(path.trim_start_matches('/'), "check table.name, and table.warehouse or table.prefix").await
    };
    block_on(load)?.map_err(|error| error.context(format!("the catalog {}", catalog.url)))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl<'a> Session<'a> {
    async fn begin(catalog: &'a TableCatalog, options: &'a BTreeMap<String, String>) -> Result<Self> {
        // A redirect would take a client's secret along.
        let client = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        let mut session = Self { catalog, options, client: client.map_err(unreachable)?, token: catalog.token.clone() };
        let Some((id, secret)) = &catalog.client else { return Ok(session) };
        let url = catalog.oauth_url.clone().unwrap_or_else(|| format!("{}/v1/oauth/tokens", catalog.url));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret)])
            .append_pair("scope", catalog.scope.as_deref().unwrap_or("catalog"))
            .finish();
        let request = session.client.post(url).header("Content-Type", "application/x-www-form-urlencoded").body(form);
        let help = "check table.client_id, table.client_secret, table.scope and table.oauth_url";
        let answer = send(request, help, help).await.map_err(|error| error.context("signing in"))?;
        let token =
            answer["access_token"].as_str().ok_or_else(|| Error::failed("signing in gave no token").with_help(help))?;
        session.token = Some(token.to_owned());
        Ok(session)
    }

    async fn get(&self, path: &str, help: &str) -> Result<Value> {
        let url = url::Url::parse(&format!("{}/v1/{path}", self.catalog.url)).map_err(Error::config)?;
        let mut request = self.client.get(url.clone()).header("X-Iceberg-Access-Delegation", "vended-credentials");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        if let Some(service) = &self.catalog.sigv4 {
            request = request.headers(self.signature(url.as_str(), service).await?);
        }
        send(request, help, CHECK_LOGIN).await
    }

    async fn signature(&self, url: &str, service: &str) -> Result<http::HeaderMap> {
        let (provider, region) = aws_login(self.options)?;
        let no_region = || Error::config("table.sigv4 needs a region").with_help("set options.region, or AWS_REGION");
        let region = region.ok_or_else(no_region)?;
        let credential = provider.get_credential().await.map_err(|error| store_error(&error))?;
        let mut request = http::Request::get(url).body(HttpRequestBody::empty()).map_err(Error::config)?;
        let signed = AwsAuthorizer::new(&credential, service, &region).try_authorize(&mut request, None);
        signed.map_err(|error| store_error(&error))?;
        Ok(request.into_parts().0.headers)
    }
}

async fn send(request: RequestBuilder, help: &str, help_if_denied: &str) -> Result<Value> {
    let mut response = request.send().await.map_err(unreachable)?;
    let status = response.status();
    match status.as_u16() {
        200 => {}
        408 | 429 | 500.. => return Err(Error::unavailable(format!("it answered {status}"))),
        401 | 403 | 419 => return Err(Error::failed(format!("it answered {status}")).with_help(help_if_denied)),
        _ => return Err(Error::failed(format!("it answered {status}")).with_help(help)),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_ANSWER_BYTES {
            let message = format!("its answer is over the limit of {} MiB", MOST_ANSWER_BYTES >> 20);
            return Err(Error::failed(message).with_help("expire the table's old snapshots"));
        }
    }
    let answer = serde_json::from_slice(&body).ok().filter(Value::is_object);
    answer.ok_or_else(|| Error::failed("its answer is not a JSON object").with_help(help))
}

fn unreachable(error: reqwest::Error) -> Error {
    if error.is_builder() {
        return Error::config("a token has a line break or another character that no header can hold");
    }
    Error::unavailable(with_causes(&error.without_url()))
}
