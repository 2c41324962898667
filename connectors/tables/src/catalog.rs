//! The settings of a REST catalog.

use std::fmt;

use hybrid_source::{Error, Result};
use url::Url;

/// An Iceberg REST catalog, and how to sign in to it. Its secrets reach no message and no checkpoint.
#[derive(Clone, Default)]
#[must_use]
pub struct TableCatalog {
    pub(crate) url: String,
    pub(crate) warehouse: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) token: Option<String>,
    /// A client's id and secret.
    pub(crate) client: Option<(String, String)>,
    pub(crate) oauth_url: Option<String>,
    pub(crate) scope: Option<String>,
    /// The name of the service.
    pub(crate) sigv4: Option<String>,
}

impl TableCatalog {
    /// `url` is what comes before `/v1/` in its requests.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into().trim().trim_end_matches('/').to_owned(), ..Self::default() }
    }

    /// Which of the catalog's warehouses has the table.
    pub fn warehouse(self, warehouse: impl Into<String>) -> Self {
        Self { warehouse: Some(warehouse.into()), ..self }
    }

    /// What follows `/v1/`, for a catalog that does not say so itself.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// Signs in with a bearer token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into().trim().to_owned()), ..self }
    }

    /// Signs in with OAuth2's client credentials.
    pub fn oauth(self, client_id: impl Into<String>, client_secret: impl Into<String>) -> Self {
        Self { client: Some((client_id.into(), client_secret.into())), ..self }
    }

    /// Where OAuth2's tokens come from, in place of the catalog's own `/v1/oauth/tokens`.
    pub fn oauth_url(self, url: impl Into<String>) -> Self {
        Self { oauth_url: Some(url.into()), ..self }
    }

    /// OAuth2's scope, in place of `catalog`.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Signs requests for this service of Amazon's, such as `glue` or `s3tables`, with the store's keys and region.
    pub fn sigv4(self, service: impl Into<String>) -> Self {
        Self { sigv4: Some(service.into()), ..self }
    }

    /// Its URL, which has no secret once a source is built.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn check(&self, table: &str) -> Result<()> {
        for (key, url) in [("catalog", Some(&self.url)), ("oauth_url", self.oauth_url.as_ref())] {
            if url.is_some_and(|url| !Url::parse(url).is_ok_and(|url| is_plain(&url))) {
                let message = format!("table.{key} must be a URL such as https://host:8181, with no login or query");
                return Err(Error::config(message));
            }
        }
        let ways = [self.token.is_some(), self.client.is_some(), self.sigv4.is_some()];
        if ways.into_iter().filter(|&is_given| is_given).count() > 1 {
            return Err(Error::config("the catalog takes only one of `token`, `client_secret` and `sigv4`"));
        }
        if self.client.is_none() && (self.oauth_url.is_some() || self.scope.is_some()) {
            return Err(Error::config("table.oauth_url and table.scope need `client_id` and `client_secret`"));
        }
        name_parts(table).map(drop)
    }
}

impl fmt::Debug for TableCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableCatalog").finish_non_exhaustive()
    }
}

fn is_plain(url: &Url) -> bool {
    let has_login = !url.username().is_empty() || url.password().is_some();
    matches!(url.scheme(), "http" | "https") && !has_login && url.query().is_none() && url.fragment().is_none()
}

/// The levels of the namespace, and then the table's own name. A part in backticks may have dots.
pub(crate) fn name_parts(name: &str) -> Result<Vec<String>> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    for letter in name.chars() {
        match letter {
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter),
        }
    }
    parts.push(part);
    if is_quoted || parts.len() < 2 || parts.iter().any(|part| part.chars().all(|letter| letter == '.')) {
        return Err(Error::config(format!("`{name}` is not the name of a table in a catalog"))
            .with_help("write it as db.orders, with backticks around a part that has dots"));
    }
    Ok(parts)
}
