//! Tokens for SASL/OAUTHBEARER. All clients of a connection share one, which is renewed at half of its life.

#[cfg(feature = "aws")]
mod msk;
mod oidc;
mod renewal;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hybrid_source::{Error, Result};
pub(crate) use renewal::Renewal;

use crate::client::{Connection, SignIn};
use crate::cluster::lock;

const EXTENSIONS: &str = "sasl.oauthbearer.extensions";

/// It has no `Debug`, since it is a secret.
pub(crate) struct Token {
    pub(crate) text: String,
    expires: SystemTime,
    renew_at: SystemTime,
}

impl Token {
    fn lasting(text: String, lifetime: Duration) -> Self {
        let (now, lifetime) = (SystemTime::now(), lifetime.min(Duration::from_secs(24 * 3600)));
        Self { text, expires: now + lifetime, renew_at: now + lifetime / 2 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tokens(Arc<Mutex<Option<Arc<Token>>>>);

impl Connection {
    pub(crate) fn validate_sign_in(&self, sign_in: SignIn) -> Result<()> {
        let known = match sign_in {
            SignIn::Oidc => &oidc::OPTIONS[..],
            SignIn::Msk => &["sasl.oauthbearer.method"],
        };
        let is_unknown = |key: &&String| key.starts_with("sasl.oauthbearer.") && !known.contains(&key.as_str());
        if let Some(key) = self.options.keys().find(is_unknown) {
            return Err(Error::config(format!("the Kafka option `{key}` does not go with this sign-in"))
                .with_help(format!("its options are {}", known.join(", "))));
        }
        if !self.protocol().starts_with("sasl") {
            return Err(Error::config("a sign-in with tokens needs the option security.protocol = \"SASL_SSL\""));
        }
        self.extensions()?;
        if sign_in == SignIn::Oidc { oidc::validate(self) } else { Ok(()) }
    }

    /// Such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
    pub(crate) fn extensions(&self) -> Result<Vec<(&str, &str)>> {
        let pairs =
            self.option(EXTENSIONS).unwrap_or_default().split(',').map(str::trim).filter(|pair| !pair.is_empty());
        let is_legal = |(key, value): &(&str, &str)| {
            let is_a_name = !key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphabetic()) && *key != "auth";
            is_a_name && value.chars().all(|letter| letter.is_ascii() && !letter.is_control())
        };
        let parsed =
            pairs.map(|pair| pair.split_once('=').map(|(key, value)| (key.trim(), value.trim())).filter(is_legal));
        let illegal =
            || Error::config(format!("{EXTENSIONS} must be like \"logicalCluster=lkc-1,identityPoolId=pool-2\""));
        parsed.collect::<Option<_>>().ok_or_else(illegal)
    }

    /// One that has half of its life left, unless no new one is to be had. Blocks.
    pub(crate) fn token(&self) -> Result<Arc<Token>> {
        let mut kept = lock(&self.tokens.0);
        if let Some(token) = kept.as_ref().filter(|token| SystemTime::now() < token.renew_at) {
            return Ok(token.clone());
        }
        // The caller may be on a runtime's thread, where no other runtime can be waited for.
        let fetched = std::thread::scope(|scope| scope.spawn(|| self.fetch_token()).join());
        match (fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), kept.as_ref()) {
            (Ok(token), _) => Ok(kept.insert(Arc::new(token)).clone()),
            (Err(error), Some(old)) if SystemTime::now() < old.expires => {
                tracing::debug!("the token was not renewed: {}", error.message());
                Ok(old.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    fn fetch_token(&self) -> Result<Token> {
        match self.sign_in() {
            #[cfg(feature = "aws")]
            Some(SignIn::Msk) => msk::token(self),
            #[cfg(not(feature = "aws"))]
            Some(SignIn::Msk) => {
                Err(Error::config("this build cannot sign in to MSK").with_help("build with the `s3` feature"))
            }
            _ => oidc::token(self),
        }
    }
}
