//! TLS, as librdkafka's `ssl.*` options ask for it.

use std::net::TcpStream;
use std::path::Path;

use hybrid_source::{Error, Result};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{HandshakeError, SslConnector, SslConnectorBuilder, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};

use super::Endpoint;
use crate::client::Connection;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// OpenSSL's own text is mostly codes and the names of its source files.
fn reasons(error: &(dyn std::error::Error + 'static)) -> String {
    match error.downcast_ref::<ErrorStack>().filter(|causes| !causes.errors().is_empty()) {
        Some(causes) => Vec::from_iter(causes.errors().iter().filter_map(|cause| cause.reason())).join(", "),
        None => error.to_string(),
    }
}

/// Says which options a failure is about.
fn with_options<T>(names: &str, step: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    step().map_err(|error| format!("{names}: {}", reasons(&*error)).into())
}

pub(super) fn secure(socket: TcpStream, broker: &Endpoint, connection: &Connection) -> Result<SslStream<TcpStream>> {
    let unusable = |error: Box<dyn std::error::Error>| {
        Error::config(format!("cannot use the Kafka options for TLS: {}", reasons(&*error)))
    };
    let settings = connector(connection).and_then(|connector| Ok(connector.configure()?)).map_err(unusable)?;
    let checks_name = !is_off(connection.option("ssl.endpoint.identification.algorithm"));
    let verifies = !is_off(connection.option("enable.ssl.certificate.verification"));
    settings.verify_hostname(checks_name).connect(&broker.host, socket).map_err(|error| match &error {
        HandshakeError::Failure(stream) if stream.ssl().verify_result() != X509VerifyResult::OK && verifies => {
            refused(broker, &format!("its certificate is not trusted ({})", stream.ssl().verify_result()))
                .with_help("give its authority in ssl.ca.location, and use a host name that the certificate has")
        }
        HandshakeError::Failure(stream)
            if let Some(causes) = stream.error().ssl_error().filter(|own| is_refusal(own)) =>
        {
            refused(broker, &reasons(causes))
        }
        _ => super::unreachable(broker, error),
    })
}

/// In TLS 1.3 a broker refuses a client's certificate only after the handshake, at the first read.
pub(super) fn refusal_in(error: &std::io::Error, broker: &Endpoint) -> Option<Error> {
    let cause = error.get_ref()?.downcast_ref::<openssl::ssl::Error>()?;
    cause.ssl_error().filter(|causes| is_refusal(causes)).map(|causes| refused(broker, &reasons(causes)))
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

fn refused(broker: &Endpoint, reason: &str) -> Error {
    Error::failed(format!("cannot make a TLS connection to the broker at {broker}: {reason}")).with_help(
        "check security.protocol; if the broker wants a certificate, set ssl.certificate.location and ssl.key.location",
    )
}

fn is_off(value: Option<&str>) -> bool {
    value.is_some_and(|value| ["none", "false", "f", "0"].contains(&value.to_lowercase().as_str()))
}

fn connector(connection: &Connection) -> Outcome<SslConnector> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_read_ahead(true);
    with_options("ssl.ca or ssl.crl", || trust(&mut builder, connection))?;
    identify(&mut builder, connection)?;
    if let Some(suites) = connection.option("ssl.cipher.suites") {
        with_options("ssl.cipher.suites", || Ok(builder.set_cipher_list(suites)?))?;
    }
    if let Some(curves) = connection.option("ssl.curves.list") {
        with_options("ssl.curves.list", || Ok(builder.set_groups_list(curves)?))?;
    }
    if let Some(algorithms) = connection.option("ssl.sigalgs.list") {
        with_options("ssl.sigalgs.list", || Ok(builder.set_sigalgs_list(algorithms)?))?;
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
    let mut chain = with_options("ssl.certificate", || {
        Ok(pem("certificate")?.map(|text| X509::stack_from_pem(&text)).transpose()?.unwrap_or_default())
    })?;
    let mut key = with_options("ssl.key, or its password", || {
        let password = connection.option("ssl.key.password").unwrap_or_default().as_bytes();
        Ok(pem("key")?.map(|text| PKey::private_key_from_pem_passphrase(&text, password)).transpose()?)
    })?;
    if let Some(file) = connection.option("ssl.keystore.location") {
        let password = connection.option("ssl.keystore.password").unwrap_or_default();
        let open = || Ok(Pkcs12::from_der(&std::fs::read(file)?)?.parse2(password)?);
        let store = with_options("ssl.keystore, or its password", open)?;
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
        with_options("ssl.key and ssl.certificate", || Ok(builder.set_private_key(&key)?))?;
    }
    Ok(())
}
