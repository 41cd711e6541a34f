//! TLS for the connections that lakeview makes and takes.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme,
};

/// Whether a host, as a URL writes it, is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// How much of a server's certificate is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[expect(deprecated, reason = "object_store and pgwire are built on ring, and a second provider would stand beside it")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For a library that takes no configuration of ours.
pub fn install_provider() {
    let _ = CryptoProvider::clone(&provider()).install_default();
}

pub fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read the certificates in {}", file.display()))?;
    anyhow::ensure!(!found.is_empty(), "{} holds no certificate; it must be in PEM form", file.display());
    Ok(found)
}

/// Without `issuers`, the system's are trusted.
pub fn client(check: Check, issuers: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let chain = if check == Check::Nothing {
        None
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            issuers.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
        );
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        Some(verifier.context("no certificate authority is known; install the system's ca-certificates")?)
    };
    let verifier = Arc::new(Verifier { chain, check, provider: provider() });
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

pub fn server(certificate: &Path, key: &Path) -> anyhow::Result<ServerConfig> {
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a private key in PEM form from {}", key.display()))?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?.with_no_client_auth();
    let config = builder.with_single_cert(certificates(certificate)?, private);
    config
        .with_context(|| format!("{} and {} are no pair of certificate and key", certificate.display(), key.display()))
}

/// The usual checks, less those that PostgreSQL's weaker `sslmode`s leave out.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    check: Check,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            // The name is checked last, so this error means that the issuer is good.
            Some(Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if self.check == Check::Issuer => {}
            Some(Err(error)) => return Err(error),
            Some(Ok(_)) | None => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
