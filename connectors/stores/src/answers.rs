//! Looks at a cloud's answers before object_store does, which keeps their status only as text.

use std::borrow::Cow;
use std::io;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use regex::bytes::{Captures, Regex};

use crate::{UNREADABLE, code_in};

/// A store answers a copy only when it has made it, and may give it up if the client does.
const COPY_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const COPY_HEADERS: [&str; 3] = ["x-amz-copy-source", "x-goog-copy-source", "x-ms-copy-source"];
/// S3 gives these with the status 400, though the same request may work.
const PASSING_CODES: [&str; 2] = ["RequestTimeout", "IncompleteBody"];

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let usual = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { usual, options: options.clone(), for_copies: OnceLock::new() }))
    }
}

#[derive(Debug)]
struct Service {
    usual: HttpClient,
    options: ClientOptions,
    for_copies: OnceLock<HttpClient>,
}

impl Service {
    fn client_for(&self, request: &HttpRequest) -> &HttpClient {
        if !COPY_HEADERS.iter().any(|name| request.headers().contains_key(*name)) {
            return &self.usual;
        }
        self.for_copies.get_or_init(|| {
            let patient = ReqwestConnector::default().connect(&self.options.clone().with_timeout(COPY_TIMEOUT));
            patient.unwrap_or_else(|_| self.usual.clone())
        })
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let is_listing = query.split('&').any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        // The client takes a refusal of this one as a sign to ask in an older way.
        let is_for_token = request.headers().contains_key("x-aws-ec2-metadata-token-ttl-seconds");
        let response = self.client_for(&request).execute(request).await?;
        let is_refusal = match response.status().as_u16() {
            301 | 307 => !response.headers().contains_key("location"),
            404 => is_listing,
            408 | 409 | 412 | 416 | 429 => false,
            status => (400..500).contains(&status) && !is_for_token,
        };
        let needs_a_look = is_refusal || (is_listing && response.status().is_success());
        if !needs_a_look {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        // As this kind, a body that breaks off is asked for again.
        let body = body.bytes().await.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error))?;
        if !is_refusal {
            return Ok(HttpResponse::from_parts(head, with_usable_names(&body).into_owned().into()));
        }
        // The rest of the body may quote the request with its token.
        let code = code_in(&String::from_utf8_lossy(&body));
        let reason = format!("it answered {} {code}", head.status).trim_end().to_owned();
        Err(match PASSING_CODES.contains(&&*code) {
            true => HttpError::new(HttpErrorKind::Request, io::Error::new(io::ErrorKind::TimedOut, reason)),
            false => HttpError::new(HttpErrorKind::Unknown, io::Error::new(io::ErrorKind::PermissionDenied, reason)),
        })
    }
}

/// The client refuses a whole listing for one key that is no path, and takes a folder's marker for a file.
fn with_usable_names(listing: &[u8]) -> Cow<'_, [u8]> {
    static ODD_KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<(Key|Name)>((?:[^<]*/)?\.{0,2}(?:/[^<]*)?)</").expect("the pattern is valid"));
    ODD_KEY.replace_all(listing, |found: &Captures<'_>| {
        let key = String::from_utf8_lossy(&found[2]);
        let key = key.strip_suffix('/').map_or(key.to_string(), |folder| format!("{folder}/.folder"));
        let parts = key.split('/').map(|part| if matches!(part, "" | "." | "..") { UNREADABLE } else { part });
        [b"<", &found[1], b">", parts.collect::<Vec<_>>().join("/").as_bytes(), b"</"].concat()
    })
}
