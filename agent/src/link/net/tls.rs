//! TLS through rustls. The files are read at each connect, so renewed ones need no restart.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, InconsistentKeys, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::socket::Socket;
use crate::config::files::read_bytes;
use crate::files::encoding::transcoded;
use crate::link::peer::{Host, Tls};

pub async fn handshake(socket: Socket, host: &Host, tls: &Tls) -> Result<TlsStream<Socket>, String> {
    let name =
        ServerName::try_from(host.name.clone()).map_err(|_| format!("{} is no name for TLS", host.name))?;
    let connector = TlsConnector::from(Arc::new(client_config(tls)?));
    connector
        .connect(name, socket)
        .await
        .map_err(|error| format!("TLS with {host} failed: {}", super::explain(&error)))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds for every board")]
fn client_config(tls: &Tls) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("there is no authority to trust: set `ca_file`, or install ca-certificates".into());
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| explain(&error))?
        .with_root_certificates(roots);
    let mut config = match &tls.identity {
        None => builder.with_no_client_auth(),
        Some((cert_file, key_file)) => {
            let key = sections(key_file, "private key without a passphrase")?.remove(0);
            let identity =
                identity(certificates(cert_file)?, key, builder.crypto_provider()).map_err(|error| {
                    format!(
                        "cannot use {} with {}: {}",
                        cert_file.display(),
                        key_file.display(),
                        explain(&error)
                    )
                })?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    config.alpn_protocols = tls.alpn.iter().map(|protocol| protocol.clone().into_bytes()).collect();
    Ok(config)
}

fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    // rustls cannot parse X.509 version 1, which many guides make. The server is the judge of those.
    match identity.keys_match() {
        Err(error @ Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(error),
        _ => Ok(identity),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    sections(path, "certificate")
}

/// At least one. The parser's own errors are left out, as they can quote a line of a key.
fn sections<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, String> {
    let bytes = read_bytes(path)?;
    // An editor on Windows may have added a byte order mark.
    let found: Result<Vec<T>, _> = T::pem_reader_iter(transcoded(&bytes[..], None)).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{} holds no {what} in PEM form", path.display()))
}

pub fn explain(error: &Error) -> String {
    use AlertDescription::*;
    match error {
        Error::InvalidCertificate(error) => explain_certificate(error),
        Error::InconsistentKeys(_) => "the key does not belong to the certificate".into(),
        Error::InvalidMessage(_) => "the server does not speak TLS on this port".into(),
        Error::AlertReceived(CertificateRequired) => {
            "the server wants a client certificate: set `cert_file` and `key_file`".into()
        }
        Error::AlertReceived(
            alert @ (BadCertificate | UnknownCA | CertificateExpired | CertificateRevoked
            | CertificateUnknown),
        ) => {
            format!("the server refused our client certificate: {}", in_words(alert))
        }
        Error::AlertReceived(HandshakeFailure) => {
            "the server wants a client certificate, or has only ciphers older than AES-GCM and ChaCha20"
                .into()
        }
        Error::AlertReceived(NoApplicationProtocol) => {
            "the server offers none of the protocols in `alpn`".into()
        }
        Error::AlertReceived(ProtocolVersion) => "the server speaks neither TLS 1.2 nor 1.3".into(),
        Error::AlertReceived(alert) => format!("the server ended the connection: {}", in_words(alert)),
        Error::PeerIncompatible(why) => {
            format!("the server lacks what we need for TLS 1.2 or 1.3: {}", in_words(why))
        }
        Error::PeerMisbehaved(why) => format!("the server breaks the rules of TLS: {}", in_words(why)),
        Error::General(text) => text.clone(),
        other => in_words(other),
    }
}

/// The name of an error's variant, in words. rustls prints its rarer errors as Rust values, with
/// lists of bytes.
fn in_words(error: &impl Debug) -> String {
    let mut words = String::new();
    let mut follows_lower_case = false;
    for letter in format!("{error:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if follows_lower_case && letter.is_ascii_uppercase() {
            words.push(' ');
        }
        follows_lower_case = !letter.is_ascii_uppercase();
        words.push(letter.to_ascii_lowercase());
    }
    words
}

fn explain_certificate(error: &CertificateError) -> String {
    let date = |time: &UnixTime| {
        jiff::Timestamp::from_second(time.as_secs() as i64)
            .map_or("an impossible time".into(), |time| time.to_string())
    };
    let is = |name: &str| format!("{error:?}").contains(name);
    match error {
        CertificateError::NotValidYetContext { time, not_before } => format!(
            "the certificate is not yet valid: it starts at {}, and this gateway's clock says {}; is the clock set?",
            date(not_before),
            date(time)
        ),
        CertificateError::ExpiredContext { time, not_after } => {
            format!(
                "the certificate expired at {}, and this gateway's clock says {}",
                date(not_after),
                date(time)
            )
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "the certificate is not signed by an authority that we trust: check `ca_file`".into()
        }
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "the certificate has no subjectAltName, and a common name is not enough: issue it again with one"
                .into()
        }
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names: Vec<&str> = presented.iter().map(|name| bare_name(name)).collect();
            format!("the certificate is only valid for {}, not for {}", names.join(", "), expected.to_str())
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "the certificate is signed in a way that is too weak or unknown, such as SHA-1: issue it again \
             with SHA-256, and an RSA, P-256, P-384 or Ed25519 key"
                .into()
        }
        CertificateError::InvalidPurposeContext { .. } => {
            "the certificate is not meant for a server: issue it again with extendedKeyUsage=serverAuth"
                .into()
        }
        // rustls has no variants for these two, and passes on its verifier's names.
        _ if is("UnsupportedCertVersion") => {
            "the certificate is X.509 version 1: issue it again as version 3, with a subjectAltName".into()
        }
        _ if is("CaUsedAsEndEntity") => {
            "the server shows an authority's certificate as its own: issue one with CA:FALSE".into()
        }
        CertificateError::Other(other) => format!("the certificate cannot be used: {}", in_words(&other.0)),
        other => format!("the certificate cannot be used: {}", in_words(other)),
    }
}

/// rustls gives a certificate's names as `DnsName("host")` or `IpAddress(10.0.0.1)`.
fn bare_name(name: &str) -> &str {
    name.split_once('(').map_or(name, |(_, inner)| inner.trim_matches(['"', ')']))
}

#[cfg(test)]
mod tests {
    use rustls::{ContentType, PeerMisbehaved};

    use super::*;

    #[test]
    fn rare_errors_are_words_too() {
        let unexpected = Error::InappropriateMessage {
            expect_types: vec![ContentType::Handshake],
            got_type: ContentType::Alert,
        };
        assert_eq!(explain(&unexpected), "inappropriate message");
        assert_eq!(
            explain(&PeerMisbehaved::MissingKeyShare.into()),
            "the server breaks the rules of TLS: missing key share"
        );
        assert_eq!(
            explain(&CertificateError::UnhandledCriticalExtension.into()),
            "the certificate cannot be used: unhandled critical extension"
        );
    }
}
