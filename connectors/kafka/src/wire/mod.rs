//! A connection of our own to one broker, for what librdkafka does not show. Every call blocks.

mod sasl;
#[cfg(feature = "tls")]
mod tls;

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use bytes::Bytes;
use hybrid_source::{Error, Result};
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::client::{Connection, REQUEST_TIMEOUT};

/// The size above which an answer is not one of Kafka's.
const MOST_BYTES: u32 = 1 << 30;

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

/// Where a broker listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// After an error it must be dropped, since an answer may still be on its way.
pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    /// `HOST:PORT`, for messages.
    name: String,
    client_id: StrBytes,
    last_request: i32,
    /// Each kind of request that the broker takes, and its newest version.
    versions: Vec<(i16, i16)>,
}

impl Wire {
    /// Connects and logs in, with the options that librdkafka is given.
    pub(crate) fn open(connection: &Connection, endpoint: &Endpoint) -> Result<Self> {
        let name = format!("{}:{}", endpoint.host, endpoint.port);
        let protocol = connection.option("security.protocol").unwrap_or_default().to_lowercase();
        let plain = connect(endpoint).map_err(|error| unreachable(&name, error))?;
        let socket: Box<dyn Socket> = match protocol.ends_with("ssl") {
            #[cfg(feature = "tls")]
            true => Box::new(tls::secure(plain, &endpoint.host, connection)?),
            #[cfg(not(feature = "tls"))]
            true => return Err(Error::config("TLS needs the `tls` feature")),
            false => Box::new(plain),
        };
        let client_id = connection.option("client.id").unwrap_or("hybrid-source").to_owned().into();
        let mut wire = Self { socket, name, client_id, last_request: 0, versions: Vec::new() };
        let known = wire.exchange(&ApiVersionsRequest::default(), 0)?.api_keys;
        wire.versions = known.iter().map(|api| (api.api_key, api.max_version)).collect();
        if protocol.starts_with("sasl") {
            sasl::log_in(&mut wire, connection)?;
        }
        Ok(wire)
    }

    /// Sends the request in the newest version that the broker knows, up to `newest`.
    pub(crate) fn ask<R: Request>(&mut self, request: &R, newest: i16) -> Result<R::Response> {
        match self.versions.iter().find(|(key, version)| *key == R::KEY && *version >= R::VERSIONS.min) {
            Some(&(_, version)) => self.exchange(request, version.min(newest)),
            None => Err(Error::failed(format!("the broker at {} is too old for this job", self.name))
                .with_help("it needs Kafka 1.0 or later")),
        }
    }

    fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        self.last_request = self.last_request.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_request)
            .with_client_id(Some(self.client_id.clone()));
        let mut message = Vec::new();
        header.encode(&mut message, R::header_version(version)).map_err(Error::failed)?;
        request.encode(&mut message, version).map_err(Error::failed)?;

        let mut answer = self.round_trip(&message).map_err(|error| unreachable(&self.name, error))?;
        let garbled = |error| unreachable(&self.name, format!("its answer cannot be read: {error}"));
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version)).map_err(garbled)?;
        if header.correlation_id != self.last_request {
            return Err(unreachable(&self.name, "it has answered another request"));
        }
        R::Response::decode(&mut answer, version).map_err(garbled)
    }

    fn round_trip(&mut self, message: &[u8]) -> io::Result<Bytes> {
        self.socket.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())?;
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        if length > MOST_BYTES {
            return Err(io::Error::other("it does not answer as Kafka does"));
        }
        let mut answer = vec![0; length as usize];
        self.socket.read_exact(&mut answer)?;
        Ok(answer.into())
    }
}

fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("its name has no address"));
    for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, REQUEST_TIMEOUT));
    }
    let socket = connected?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    Ok(socket)
}

fn unreachable(broker: &str, reason: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot reach the broker at {broker}: {reason}"))
}
