//! A connection of our own to one broker. Every call blocks.

pub(crate) mod answers;
pub(crate) mod reader;
mod sasl;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;
pub(crate) mod transactions;

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use answers::Question;
use bytes::Bytes;
use hybrid_source::{Error, Result};
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use reader::{Parsed, Reader};

use crate::client::{Connection, REQUEST_TIMEOUT};
use crate::fetch::NeedsLibrdkafka;

/// For each address. It is short, so that a dead broker leaves time to try another.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The first answer shows whether the other side is Kafka at all, and is far smaller than this.
const MOST_GREETING_BYTES: usize = 1 << 16;

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

/// Where a broker listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    pub(crate) host: Arc<str>,
    pub(crate) port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

/// After an error it must be dropped, since an answer may still be on its way.
pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    /// The same socket, below any TLS.
    plain: TcpStream,
    timeout: Duration,
    endpoint: Endpoint,
    client_id: StrBytes,
    most_bytes: Option<usize>,
    last_request: i32,
    versions: Vec<(i16, RangeInclusive<i16>)>,
    connection: Connection,
    /// A broker closes a connection whose login has expired, and a new one must prove each position again.
    next_login: Option<Instant>,
}

impl Wire {
    /// Connects and logs in, with the options that librdkafka is given.
    pub(crate) fn open(connection: &Connection, endpoint: &Endpoint) -> Result<Self> {
        let protocol = connection.protocol();
        let (plain, same) = connect(endpoint).map_err(|error| unreachable(endpoint, error))?;
        let socket: Box<dyn Socket> = match protocol.ends_with("ssl") {
            #[cfg(feature = "tls")]
            true => Box::new(tls::secure(same, endpoint, connection)?),
            #[cfg(not(feature = "tls"))]
            true => return Err(Error::config("TLS needs the `tls` feature")),
            false => Box::new(same),
        };
        let mut wire = Self {
            socket,
            plain,
            timeout: REQUEST_TIMEOUT,
            endpoint: endpoint.clone(),
            client_id: connection.option("client.id").unwrap_or("hybrid-source").to_owned().into(),
            most_bytes: None,
            last_request: 0,
            versions: Vec::new(),
            connection: connection.clone(),
            next_login: None,
        };
        wire.versions = wire.exchange(&ApiVersionsRequest::default(), 0)?;
        wire.most_bytes = Some(connection.most_bytes());
        if protocol.starts_with("sasl") {
            sasl::log_in(&mut wire, connection)?;
        }
        Ok(wire)
    }

    /// Asks in the newest version that both sides know. The broker may be silent for `timeout` at a time.
    pub(crate) fn ask<Q: Question>(&mut self, question: &Q, timeout: Duration) -> Result<Q::Answer> {
        let Some(version) = self.version_for(question) else {
            let reason = format!("the broker at {} is older than Kafka 1.0, or lacks a request of it", self.endpoint);
            return Err(NeedsLibrdkafka::error(reason));
        };
        if self.next_login.take_if(|due| *due <= Instant::now()).is_some() {
            let connection = self.connection.clone();
            sasl::log_in(self, &connection)?;
        }
        if timeout != self.timeout {
            self.plain.set_read_timeout(Some(timeout)).map_err(|error| unreachable(&self.endpoint, error))?;
            self.timeout = timeout;
        }
        self.exchange(question, version)
    }

    pub(crate) fn version_for<Q: Question>(&self, question: &Q) -> Option<i16> {
        let (ours, (_, theirs)) = (question.versions(), self.versions.iter().find(|(key, _)| *key == Q::KEY)?);
        let newest = *ours.end().min(theirs.end());
        (ours.contains(&newest) && theirs.contains(&newest)).then_some(newest)
    }

    fn exchange<Q: Question>(&mut self, question: &Q, version: i16) -> Result<Q::Answer> {
        self.last_request = self.last_request.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(Q::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_request)
            .with_client_id(Some(self.client_id.clone()));
        let mut message = vec![0; 4];
        header.encode(&mut message, Q::header_version(version)).map_err(Error::failed)?;
        question.encode(&mut message, version).map_err(Error::failed)?;
        let length = message.len() as u32 - 4;
        message[..4].copy_from_slice(&length.to_be_bytes());

        let length = self.send(&message).map_err(|error| self.lost(&error))?;
        match self.most_bytes {
            None if length > MOST_GREETING_BYTES => {
                return Err(unreachable(&self.endpoint, "it does not answer as Kafka does"));
            }
            Some(most) if length > most => return Err(self.too_large(length, most)),
            _ => {}
        }
        let answer = self.receive(length).map_err(|error| self.lost(&error))?;
        read_answer::<Q>(answer, version, self.last_request)
            .map_err(|reason| unreachable(&self.endpoint, format!("its answer cannot be read: {reason}")))
    }

    /// Gives the length of the answer.
    fn send(&mut self, message: &[u8]) -> io::Result<usize> {
        self.socket.write_all(message)?;
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        Ok(u32::from_be_bytes(length) as usize)
    }

    fn receive(&mut self, length: usize) -> io::Result<Bytes> {
        let mut answer = Vec::with_capacity(length);
        if (&mut self.socket).take(length as u64).read_to_end(&mut answer)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(answer.into())
    }

    fn lost(&self, error: &io::Error) -> Error {
        #[cfg(feature = "tls")]
        if let Some(refusal) = tls::refusal_in(error, &self.endpoint) {
            return refusal;
        }
        match error.kind() {
            io::ErrorKind::UnexpectedEof => unreachable(&self.endpoint, "it has closed the connection"),
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => unreachable(&self.endpoint, "it does not answer"),
            _ => unreachable(&self.endpoint, error),
        }
    }

    fn too_large(&self, length: usize, most: usize) -> Error {
        Error::failed(format!("the broker at {} answers with {length} bytes, past the limit of {most}", self.endpoint))
            .with_help("if the topic has batches that large, raise receive.message.max.bytes in `options`")
    }
}

pub(crate) fn read_answer<Q: Question>(answer: Bytes, version: i16, request: i32) -> Parsed<Q::Answer> {
    let mut reader = Reader::new(answer, version, Q::Response::header_version(version) > 0);
    if reader.i32()? != request {
        return Err("it is for another request");
    }
    reader.skip_tags()?;
    Q::read(&mut reader)
}

/// Gives two handles to one socket.
fn connect(endpoint: &Endpoint) -> io::Result<(TcpStream, TcpStream)> {
    let mut connected = Err(io::Error::other("its name has no address"));
    for address in (&*endpoint.host, endpoint.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = connected?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    Ok((socket.try_clone()?, socket))
}

fn unreachable(broker: &Endpoint, reason: impl fmt::Display) -> Error {
    Error::unavailable(format!("cannot reach Kafka at {broker}: {reason}"))
        .with_help("check that the broker is up, and that `brokers` and security.protocol are right")
}
