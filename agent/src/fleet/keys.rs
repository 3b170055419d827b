//! Ed25519 keys, in the PEM files that OpenSSL writes too (RFC 8410).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::SystemRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, Signature, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use serde::{Deserialize, Serialize};

pub const SIGNATURE_BYTES: usize = 64;

// The DER that comes before the 32 bytes of each kind of key.
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    pub fn from_pem(text: &str) -> Option<PublicKey> {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(text.as_bytes()).ok()?;
        Some(PublicKey(der.strip_prefix(PUBLIC_PREFIX)?.try_into().ok()?))
    }

    pub fn to_pem(self) -> String {
        pem("PUBLIC KEY", &[PUBLIC_PREFIX, &self.0].concat())
    }

    /// Enough for people to tell keys apart.
    pub fn fingerprint(self) -> String {
        hex::encode(&self.0[..8])
    }

    pub fn has_signed(self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

pub struct PrivateKey(Ed25519KeyPair);

impl PrivateKey {
    /// A new key's file. `None` if the system gives no random bytes.
    pub fn generate_pem() -> Option<String> {
        let seed: [u8; 32] = ring::rand::generate(&SystemRandom::new()).ok()?.expose();
        Some(pem("PRIVATE KEY", &[PRIVATE_PREFIX, &seed].concat()))
    }

    pub fn from_pem(text: &str) -> Option<PrivateKey> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).ok()?;
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok().map(PrivateKey)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes"))
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message)
    }

    #[cfg(any(test, fuzzing))]
    pub fn of_seed(seed: u8) -> PrivateKey {
        PrivateKey(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).expect("any 32 bytes are a key"))
    }
}

/// Both kinds of key fit one line.
fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
}
