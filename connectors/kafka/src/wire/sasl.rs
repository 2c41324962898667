//! Logging in, with PLAIN, SCRAM or OAUTHBEARER.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hybrid_source::{Error, Result};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::Wire;
use crate::client::{Connection, REQUEST_TIMEOUT};

/// A broker takes no more than one new login a second.
const LEAST_BETWEEN_LOGINS: Duration = Duration::from_millis(1100);

pub(super) fn log_in(wire: &mut Wire, connection: &Connection) -> Result<()> {
    #[cfg(feature = "tls")]
    if connection.sign_in().is_some() {
        return present_token(wire, connection);
    }
    let option = |key| connection.option(key).unwrap_or_default();
    let mechanism = connection.mechanism();
    let (user, password) = (option("sasl.username"), option("sasl.password"));
    if user.is_empty() || password.is_empty() {
        return Err(Error::config(format!("{mechanism} needs the options sasl.username and sasl.password")));
    }
    shake_hands(wire, mechanism)?;
    match mechanism {
        "PLAIN" => say(wire, format!("\0{user}\0{password}")).map(drop),
        #[cfg(feature = "tls")]
        "SCRAM-SHA-256" => scram::log_in(wire, openssl::hash::MessageDigest::sha256(), user, password),
        #[cfg(feature = "tls")]
        "SCRAM-SHA-512" => scram::log_in(wire, openssl::hash::MessageDigest::sha512(), user, password),
        other => Err(Error::config(format!("sasl.mechanism is `{other}`, which is not supported"))
            .with_help("use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM")),
    }
}

fn shake_hands(wire: &mut Wire, mechanism: &str) -> Result<()> {
    let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.to_owned().into());
    match wire.ask(&handshake, REQUEST_TIMEOUT)? {
        Ok(()) => Ok(()),
        Err(offered) if offered.is_empty() => {
            Err(refused(wire, "it takes no login there").with_help("check security.protocol and the port"))
        }
        Err(offered) => {
            Err(refused(wire, &format!("it offers {}, and not {mechanism}", offered.join(", ").escape_debug())))
        }
    }
}

/// RFC 7628. A broker that takes the token answers nothing.
#[cfg(feature = "tls")]
fn present_token(wire: &mut Wire, connection: &Connection) -> Result<()> {
    let token = connection.token()?;
    shake_hands(wire, "OAUTHBEARER")?;
    let extensions =
        String::from_iter(connection.extensions()?.iter().map(|(key, value)| format!("{key}={value}\x01")));
    let objection = say(wire, format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.text))?;
    if objection.is_empty() {
        return Ok(());
    }
    let objection = String::from_utf8_lossy(&objection).replace(&token.text, "").replace(char::is_control, " ");
    Err(refused(wire, &format!("it does not take the token: {objection}")))
}

fn say(wire: &mut Wire, message: String) -> Result<Bytes> {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
    let answer = wire.ask(&request, REQUEST_TIMEOUT)?;
    let (reply, lifetime) = answer.map_err(|reason| refused(wire, &reason.escape_debug().to_string()))?;
    wire.next_login = lifetime.and_then(|lifetime| Instant::now().checked_add(LEAST_BETWEEN_LOGINS.max(lifetime / 2)));
    Ok(reply)
}

fn refused(wire: &Wire, reason: &str) -> Error {
    Error::failed(format!("cannot log in to the broker at {}: {reason}", wire.endpoint))
        .with_help("check the sasl settings in `options`")
}

/// RFC 5802, without channel binding.
#[cfg(feature = "tls")]
mod scram {
    use hybrid_source::{Error, Result};
    use openssl::base64::{decode_block, encode_block};
    use openssl::error::ErrorStack;
    use openssl::hash::{MessageDigest, hash};
    use openssl::pkey::PKey;
    use openssl::sign::Signer;

    use super::{Wire, refused, say};

    /// Kafka allows 4,096 to 16,384.
    const MOST_ROUNDS: usize = 1 << 20;

    pub(super) fn log_in(wire: &mut Wire, digest: MessageDigest, user: &str, password: &str) -> Result<()> {
        let mut random = [0; 24];
        openssl::rand::rand_bytes(&mut random).map_err(Error::failed)?;
        let own_nonce = encode_block(&random);
        let greeting = format!("n={},r={own_nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let challenge = String::from_utf8_lossy(&say(wire, format!("n,,{greeting}"))?).into_owned();

        let part = |name: &str| challenge.split(',').find_map(|part| part.strip_prefix(name));
        let nonce = part("r=").filter(|nonce| nonce.starts_with(&own_nonce));
        let salt = part("s=").and_then(|salt| decode_block(salt).ok());
        let rounds = part("i=").and_then(|rounds| rounds.parse().ok()).filter(|rounds| *rounds <= MOST_ROUNDS);
        let (Some(nonce), Some(salt), Some(rounds)) = (nonce, salt, rounds) else {
            return Err(refused(wire, "its challenge is not one of SCRAM"));
        };

        let reply = format!("c=biws,r={nonce}");
        let exchange = format!("{greeting},{challenge},{reply}");
        let (proof, expected) = sign(digest, password, &salt, rounds, &exchange).map_err(Error::failed)?;
        if say(wire, format!("{reply},p={proof}"))? != format!("v={expected}") {
            return Err(refused(wire, "it does not prove that it knows the password"));
        }
        Ok(())
    }

    /// Our proof, and the one that the broker must give.
    fn sign(
        digest: MessageDigest,
        password: &str,
        salt: &[u8],
        rounds: usize,
        exchange: &str,
    ) -> Result<(String, String), ErrorStack> {
        let hmac =
            |key: &[u8], text: &str| Signer::new(digest, &*PKey::hmac(key)?)?.sign_oneshot_to_vec(text.as_bytes());
        let mut salted = vec![0; digest.size()];
        openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), salt, rounds, digest, &mut salted)?;
        let client_key = hmac(&salted, "Client Key")?;
        let signature = hmac(&hash(digest, &client_key)?, exchange)?;
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        Ok((encode_block(&proof), encode_block(&hmac(&hmac(&salted, "Server Key")?, exchange)?)))
    }
}
