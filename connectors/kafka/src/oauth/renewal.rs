//! Keeps a librdkafka client supplied with tokens. rdkafka's own callback passes no extensions, and runs only
//! while the client is polled.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use hybrid_source::{Error, Result};
use rdkafka::bindings as sys;

use super::Token;
use crate::client::Connection;
use crate::cluster::lock;

/// The clock may jump, and a token server may be down, so the token is looked at this often.
const EVERY: Duration = Duration::from_millis(500);

struct Native(*mut sys::rd_kafka_t);

// SAFETY: librdkafka's handles are thread-safe.
unsafe impl Send for Native {}

/// It must be dropped before its client.
pub(crate) struct Renewal {
    client: Arc<Mutex<Option<Native>>>,
    _keep_renewing: mpsc::Sender<()>,
}

impl Renewal {
    /// Gives the client its first token. Blocks.
    pub(crate) fn start(connection: &Connection, client: *mut sys::rd_kafka_t) -> Result<Self> {
        let (client, (keep_renewing, dropped)) = (Arc::new(Mutex::new(Some(Native(client)))), mpsc::channel());
        let this = Self { client: client.clone(), _keep_renewing: keep_renewing };
        let (connection, mut given) = (connection.clone(), connection.token()?);
        give(&client, &connection, &given)?;
        let renew = move || {
            while dropped.recv_timeout(EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Without one the client cannot connect, and its next user gets the token server's error.
                if let Ok(token) = connection.token()
                    && !Arc::ptr_eq(&token, &given)
                    && give(&client, &connection, &token).is_ok()
                {
                    given = token;
                }
            }
        };
        let thread = std::thread::Builder::new().name("hybrid-kafka-token".into()).spawn(renew);
        thread.map(|_| this).map_err(|error| Error::failed(format!("cannot start a thread: {error}")))
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        lock(&self.client).take();
    }
}

fn give(client: &Mutex<Option<Native>>, connection: &Connection, token: &Token) -> Result<()> {
    let refused = || Error::failed("librdkafka does not take the token, which has expired or is not one");
    let extensions = connection.extensions()?.into_iter().flat_map(|(key, value)| [key, value]);
    let texts = [&*token.text].into_iter().chain(extensions).map(CString::new).collect::<Result<Vec<_>, _>>();
    let texts = texts.map_err(|_| refused())?;
    let mut extensions = Vec::from_iter(texts[1..].iter().map(|text| text.as_ptr()));
    let expires = token.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let (client, mut reason) = (lock(client), [0; 256]);
    let Some(Native(client)) = *client else { return Ok(()) };
    // SAFETY: the client is alive while the lock shows it, and librdkafka copies the texts.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client,
            texts[0].as_ptr(),
            expires,
            c"hybrid-source".as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    if code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(refused()) }
}
