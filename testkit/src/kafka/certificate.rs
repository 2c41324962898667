//! A certificate for a broker's TLS listeners.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{BrokerOptions, jars, must};

/// A self-signed certificate for 127.0.0.1, and its key. Making one needs the `openssl` command.
#[derive(Debug)]
pub struct Certificate(TempDir);

impl Certificate {
    /// Makes a new one.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        let made = Self(must("create a folder for the certificate", TempDir::with_prefix("hybrid-certificate-")));
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=broker".split(' '));
        openssl.args(["-addext", "subjectAltName=IP:127.0.0.1", "-keyout"]).arg(made.key_path());
        jars::run("make a certificate", openssl.arg("-out").arg(made.path()));
        let both = [made.key_path(), made.path()].map(|path| must("read the certificate", fs::read(path)));
        must("write the broker's key store", fs::write(made.key_store(), both.concat()));
        made
    }

    /// The certificate, in PEM. A client trusts it with `ssl.ca.location`.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("cert.pem")
    }

    /// Its key, in PEM.
    pub fn key_path(&self) -> PathBuf {
        self.0.path().join("key.pem")
    }

    fn key_store(&self) -> PathBuf {
        self.0.path().join("both.pem")
    }
}

impl BrokerOptions {
    /// Its TLS listeners show this certificate, and trust a client that shows the same.
    pub fn certificate(self, certificate: &Certificate) -> Self {
        self.property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", certificate.key_store().display().to_string())
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.location", certificate.path().display().to_string())
    }
}
