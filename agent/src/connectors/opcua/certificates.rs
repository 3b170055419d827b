//! The server's fingerprint, and the client's certificate and key.

use std::error::Error;
use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use opcua_crypto::{PrivateKey, X509};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rsa::RsaPrivateKey;
use rsa::pkcs1v15::{Signature, SigningKey};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::rand_core::{OsRng, RngCore};
use rsa::sha2::{Digest, Sha256};
use weir_engine::config::item::{Item, Parsed};
use x509_cert::Certificate;
use x509_cert::builder::{Builder, CertificateBuilder, Profile};
use x509_cert::der::asn1::{Ia5String, UtcTime};
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::referenced::OwnedToRef;
use x509_cert::der::{Decode, DecodePem, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::time::Validity;

use crate::config::files::read_bytes;

const CERTIFICATE_FILE: &str = "opcua-client.der";
const KEY_FILE: &str = "opcua-client.key";
/// Not the state directory itself, which the store keeps locked.
const LOCK_FILE: &str = "opcua-client.lock";
const KEY_BITS: usize = 2048;
/// From 2000 to the end of 2049, since neither a gateway's clock nor a PLC's can be relied on.
const VALID_FROM: Duration = Duration::from_secs(946_684_800);
const VALID_UNTIL: Duration = Duration::from_secs(2_524_607_999);

/// The SHA-256 of a certificate in DER.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &[u8]) -> Fingerprint {
        Fingerprint(Sha256::digest(certificate).into())
    }

    pub fn read(item: &Item) -> Parsed<Fingerprint> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(item.word().replace([':', ' '], ""), &mut bytes).map_err(|_| {
            let help = "`weir probe URL` shows it; a thumbprint of 40 digits is SHA-1, which is too weak";
            item.wrong("a SHA-256 fingerprint, of 64 hex digits").help(help)
        })?;
        Ok(Fingerprint(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The first of the certificates that a server sends, which is its own.
pub fn first_of_chain(chain: &[u8]) -> Option<&[u8]> {
    SliceReader::new(chain).ok()?.tlv_bytes().ok()
}

#[derive(Clone, Debug, PartialEq)]
pub enum IdentityFiles {
    /// Made at the first need, and shared by all sources.
    Own {
        state_dir: PathBuf,
    },
    Given {
        certificate: PathBuf,
        key: PathBuf,
    },
}

#[derive(Clone)]
pub struct Identity {
    pub certificate: X509,
    pub key: PrivateKey,
    /// A server refuses a client that calls itself other than its certificate does.
    pub application_uri: String,
}

impl IdentityFiles {
    pub fn certificate(&self) -> PathBuf {
        match self {
            IdentityFiles::Own { state_dir } => state_dir.join(CERTIFICATE_FILE),
            IdentityFiles::Given { certificate, .. } => certificate.clone(),
        }
    }

    /// Blocks, and for up to a minute where a small board has to make a key.
    pub fn load(&self, gateway: &str) -> Result<Identity, String> {
        match self {
            IdentityFiles::Given { certificate, key } => read_identity(certificate, key),
            IdentityFiles::Own { state_dir } => {
                make_if_absent(state_dir, gateway).map_err(|error| {
                    format!("cannot make a client certificate in {}: {error}", state_dir.display())
                })?;
                read_identity(&state_dir.join(CERTIFICATE_FILE), &state_dir.join(KEY_FILE))
            }
        }
    }
}

pub fn application_uri(gateway: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("urn:weir:{}", utf8_percent_encode(gateway, RESERVED))
}

fn read_identity(certificate_path: &Path, key_path: &Path) -> Result<Identity, String> {
    let name = certificate_path.display();
    let bytes = read_bytes(certificate_path)?;
    let is_der = certificate_path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("der"));
    let parsed = if is_der { Certificate::from_der(&bytes) } else { Certificate::from_pem(&bytes) };
    let unreadable = || format!("{name} must hold one certificate, in PEM, or in DER if it ends in .der");
    let parsed = parsed.map_err(|_| unreadable())?;
    let key = PrivateKey::from_pem(&read_bytes(key_path)?)
        .map_err(|_| format!("{} must hold an RSA key in PEM, with no passphrase", key_path.display()))?;
    if key.public_key_to_info().ok().as_ref() != Some(&parsed.tbs_certificate.subject_public_key_info) {
        return Err(format!("{} is not the key of {name}", key_path.display()));
    }
    let application_uri = uri_in(&parsed).ok_or_else(|| {
        format!("{name} has no URI among its subject alternative names, which OPC UA needs")
    })?;
    let der = parsed.to_der().map_err(|_| unreadable())?;
    Ok(Identity { certificate: X509::from_der(&der).map_err(|_| unreadable())?, key, application_uri })
}

fn uri_in(certificate: &Certificate) -> Option<String> {
    let (_, SubjectAltName(names)) = certificate.tbs_certificate.get().ok()??;
    names.into_iter().find_map(|name| match name {
        GeneralName::UniformResourceIdentifier(uri) => Some(uri.to_string()),
        _ => None,
    })
}

/// The certificate is written last, so a crash leaves a whole pair or a key that is used again.
fn make_if_absent(folder: &Path, gateway: &str) -> Result<(), Box<dyn Error>> {
    let certificate_path = folder.join(CERTIFICATE_FILE);
    let key_path = folder.join(KEY_FILE);
    if certificate_path.try_exists()? {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    // Other sources, and `weir probe`, may be here at the same time.
    let turn = File::create(folder.join(LOCK_FILE))?;
    give_to_owner_of(folder, &turn)?;
    turn.lock()?;
    if certificate_path.try_exists()? {
        return Ok(());
    }
    if !key_path.try_exists()? {
        let key = RsaPrivateKey::new(&mut OsRng, KEY_BITS)?;
        write_whole(folder, &key_path, key.to_pkcs8_pem(LineEnding::LF)?.as_bytes(), 0o600)?;
    }
    let key = RsaPrivateKey::from_pkcs8_pem(&fs::read_to_string(&key_path)?)?;
    write_whole(folder, &certificate_path, &self_signed(key, gateway)?.to_der()?, 0o644)?;
    tracing::info!("opcua: made the client certificate {}", certificate_path.display());
    Ok(())
}

/// The service must be able to use what `sudo weir probe` has made.
fn give_to_owner_of(folder: &Path, file: &File) -> io::Result<()> {
    let owner = folder.metadata()?;
    if rustix::process::geteuid().is_root() && owner.uid() != 0 {
        fchown(file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

fn write_whole(folder: &Path, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_extension("new");
    // What a crash left may have another mode.
    let _absent = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    give_to_owner_of(folder, &file)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(folder)?.sync_all()
}

/// With the extensions that part 6 of the standard asks of an application's certificate.
fn self_signed(key: RsaPrivateKey, gateway: &str) -> Result<Certificate, Box<dyn Error>> {
    let uri = application_uri(gateway);
    let plain_name: String =
        gateway.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(59).collect();
    let subject = format!("CN=weir@{plain_name},O=weir").parse()?;
    let validity = Validity {
        not_before: UtcTime::from_unix_duration(VALID_FROM)?.into(),
        not_after: UtcTime::from_unix_duration(VALID_UNTIL)?.into(),
    };
    let public_key = SubjectPublicKeyInfoOwned::from_key(key.to_public_key())?;
    let key_id = SubjectKeyIdentifier::try_from(public_key.owned_to_ref())?;
    let signer = SigningKey::<Sha256>::new(key);
    let serial = OsRng.next_u64().into();
    let profile = Profile::Manual { issuer: None };
    let mut builder = CertificateBuilder::new(profile, serial, validity, subject, public_key, &signer)?;

    let mut names = vec![GeneralName::UniformResourceIdentifier(Ia5String::new(&uri)?)];
    let host = rustix::system::uname();
    names.extend(Ia5String::new(host.nodename().to_bytes()).map(GeneralName::DnsName));
    builder.add_extension(&SubjectAltName(names))?;
    builder.add_extension(&key_id)?;
    builder
        .add_extension(&AuthorityKeyIdentifier { key_identifier: Some(key_id.0), ..Default::default() })?;
    builder.add_extension(&BasicConstraints { ca: false, path_len_constraint: None })?;
    let signing = KeyUsages::DigitalSignature | KeyUsages::NonRepudiation | KeyUsages::KeyCertSign;
    builder.add_extension(&KeyUsage(signing | KeyUsages::KeyEncipherment | KeyUsages::DataEncipherment))?;
    builder.add_extension(&ExtendedKeyUsage(vec![ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH]))?;
    Ok(builder.build::<Signature>()?)
}
