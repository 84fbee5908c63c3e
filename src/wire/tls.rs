//! Whom the client trusts: the system's authorities, and the certificates that the user names.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error};
use tokio_rustls::rustls::{RootCertStore, SignatureScheme};

use crate::text;

const FILE_LIMIT_MIB: u64 = 16;

/// For an arm that names no certificate. Loaded on first use: reading the system's takes longer than the rest of
/// start-up.
static SHARED: LazyLock<Result<TlsConnector, String>> =
    LazyLock::new(|| shared().map_err(|error| format!("{error:#}")));

pub fn shared_connector() -> Result<TlsConnector> {
    SHARED.clone().map_err(|message| anyhow!(message))
}

/// Trusts only what the file holds. A certificate that the user names for one server is good for it under any name.
pub fn connector_trusting(file: &Path) -> Result<TlsConnector> {
    connector(Arc::new(Named { for_any_name: true, ..Named::read(file)? }))
}

/// The system's verifier reads `SSL_CERT_FILE` on Linux but not on macOS, and takes no self-signed server from it.
fn shared() -> Result<TlsConnector> {
    let system =
        rustls_platform_verifier::Verifier::new(provider()).map(|it| Arc::new(it) as Arc<dyn ServerCertVerifier>);
    let Some(file) = std::env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) else {
        return connector(system.context("cannot load the system's certificates")?);
    };
    match (Named::read(file.as_ref()), system) {
        (Ok(named), system) => connector(Arc::new(Named { system: system.ok(), ..named })),
        (Err(_), Ok(system)) => connector(system),
        (Err(error), Err(_)) => Err(error.context("SSL_CERT_FILE")),
    }
}

fn connector(verifier: Arc<dyn ServerCertVerifier>) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()).into())
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// The certificates of one file, each trusted as an authority and as a server's own.
#[derive(Debug)]
struct Named {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
    for_any_name: bool,
    /// Asked about a server that the file has no word on.
    system: Option<Arc<dyn ServerCertVerifier>>,
}

impl Named {
    fn read(file: &Path) -> Result<Self> {
        let pem = text::read_file(file, FILE_LIMIT_MIB)?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(
            !roots.is_empty(),
            "{} holds no certificate\n  help: name a PEM file with a BEGIN CERTIFICATE line, not the server's key",
            file.display()
        );
        let as_authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        Ok(Self { certificates, as_authorities, for_any_name: false, system: None })
    }
}

impl ServerCertVerifier for Named {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
        let is_named = self.certificates.contains(own);
        match (self.as_authorities.verify_server_cert(own, chain, name, ocsp, now), &self.system) {
            // openssl marks a self-signed certificate as an authority's, which is refused as a server's own with
            // `Other`. Its dates have been checked by then.
            (
                Err(Error::InvalidCertificate(
                    Other(_) | UnknownIssuer | NotValidForName | NotValidForNameContext { .. },
                )),
                _,
            ) if is_named => {
                if !self.for_any_name {
                    verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            (Err(_), Some(system)) if !is_named => system.verify_server_cert(own, chain, name, ocsp, now),
            (verdict, _) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}

/// Whether a connection failed because the server's certificate was not accepted.
pub fn is_distrust(error: &anyhow::Error) -> bool {
    let inner = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(inner, Some(Error::InvalidCertificate(_)))
}
