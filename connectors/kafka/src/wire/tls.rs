//! TLS, as librdkafka's `ssl.*` options ask for it.

use std::net::TcpStream;
use std::path::Path;

use hybrid_source::{Error, Result};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{HandshakeError, SslConnector, SslConnectorBuilder, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;

use super::Endpoint;
use crate::client::Connection;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub(super) fn secure(socket: TcpStream, broker: &Endpoint, connection: &Connection) -> Result<SslStream<TcpStream>> {
    let unusable = |error| Error::config(format!("cannot use the Kafka options for TLS: {error}"));
    let settings = connector(connection).and_then(|connector| Ok(connector.configure()?)).map_err(unusable)?;
    let checks_name = !is_off(connection.option("ssl.endpoint.identification.algorithm"));
    settings.verify_hostname(checks_name).connect(&broker.host, socket).map_err(|error| match &error {
        HandshakeError::Failure(stream) if stream.error().ssl_error().is_some_and(is_refusal) => {
            refused(broker, &error)
        }
        _ => super::unreachable(broker, error),
    })
}

/// In TLS 1.3 a broker refuses a client's certificate only after the handshake, at the first read.
pub(super) fn refusal_in(error: &std::io::Error, broker: &Endpoint) -> Option<Error> {
    let cause = error.get_ref()?.downcast_ref::<openssl::ssl::Error>()?;
    cause.ssl_error().is_some_and(is_refusal).then(|| refused(broker, cause))
}

/// Whether one side does not take the other's certificate or settings. A connection that is merely lost may come back.
fn is_refusal(causes: &ErrorStack) -> bool {
    const SIGNS: [&str; 5] = ["certificate", "unknown ca", "handshake failure", "protocol", "wrong version number"];
    causes
        .errors()
        .iter()
        .filter_map(|cause| cause.reason())
        .any(|reason| SIGNS.iter().any(|sign| reason.contains(sign)))
}

fn refused(broker: &Endpoint, reason: &dyn std::fmt::Display) -> Error {
    Error::failed(format!("cannot make a TLS connection to the broker at {broker}: {reason}"))
        .with_help("check security.protocol and the ssl settings in `options`")
}

fn is_off(value: Option<&str>) -> bool {
    value.is_some_and(|value| ["none", "false", "f", "0"].contains(&value.to_lowercase().as_str()))
}

fn connector(connection: &Connection) -> Outcome<SslConnector> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_read_ahead(true);
    trust(&mut builder, connection)?;
    identify(&mut builder, connection)?;
    if let Some(suites) = connection.option("ssl.cipher.suites") {
        builder.set_cipher_list(suites)?;
    }
    if let Some(curves) = connection.option("ssl.curves.list") {
        builder.set_groups_list(curves)?;
    }
    if let Some(algorithms) = connection.option("ssl.sigalgs.list") {
        builder.set_sigalgs_list(algorithms)?;
    }
    Ok(builder.build())
}

/// Which brokers' certificates count.
fn trust(builder: &mut SslConnectorBuilder, connection: &Connection) -> Outcome<()> {
    if is_off(connection.option("enable.ssl.certificate.verification")) {
        builder.set_verify(SslVerifyMode::NONE);
    }
    let given = connection.option("ssl.ca.pem");
    let mut store = X509StoreBuilder::new()?;
    for certificate in X509::stack_from_pem(given.unwrap_or_default().as_bytes())? {
        store.add_cert(certificate)?;
    }
    builder.set_cert_store(store.build());

    match connection.option("ssl.ca.location").filter(|location| *location != "probe").map(Path::new) {
        Some(folder) if folder.is_dir() => builder.load_verify_locations(None, Some(folder))?,
        Some(file) => builder.load_verify_locations(Some(file), None)?,
        None if given.is_some() => {}
        None => {
            let system = openssl_probe::probe();
            builder.set_default_verify_paths()?;
            if let Some(file) = &system.cert_file {
                builder.load_verify_locations(Some(file), None)?;
            }
            for folder in &system.cert_dir {
                builder.load_verify_locations(None, Some(folder))?;
            }
        }
    }
    if let Some(revoked) = connection.option("ssl.crl.location") {
        builder.load_verify_locations(Some(Path::new(revoked)), None)?;
        builder.verify_param_mut().set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    Ok(())
}

/// The client's own certificate and key, if it has them.
fn identify(builder: &mut SslConnectorBuilder, connection: &Connection) -> Outcome<()> {
    let pem = |name: &str| match connection.option(&format!("ssl.{name}.location")) {
        Some(file) => std::fs::read(file).map(Some),
        None => Ok(connection.option(&format!("ssl.{name}.pem")).map(Vec::from)),
    };
    let (mut chain, mut key) = (Vec::new(), None);
    if let Some(certificates) = pem("certificate")? {
        chain = X509::stack_from_pem(&certificates)?;
    }
    if let Some(text) = pem("key")? {
        let password = connection.option("ssl.key.password").unwrap_or_default();
        key = Some(PKey::private_key_from_pem_passphrase(&text, password.as_bytes())?);
    }
    if let Some(file) = connection.option("ssl.keystore.location") {
        let password = connection.option("ssl.keystore.password").unwrap_or_default();
        let store = Pkcs12::from_der(&std::fs::read(file)?)?.parse2(password)?;
        chain = store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect();
        key = store.pkey;
    }

    let mut chain = chain.into_iter();
    if let Some(own) = chain.next() {
        builder.set_certificate(&own)?;
    }
    for issuer in chain {
        builder.add_extra_chain_cert(issuer)?;
    }
    if let Some(key) = key {
        builder.set_private_key(&key)?;
    }
    Ok(())
}
