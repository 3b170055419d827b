//! A bundle: the files of one remote config, signed with their target and version.
//!
//! Its message is [`MAGIC`]; in postcard the target, the version, the number of files, and each file's name
//! and bytes; and an Ed25519 signature of all that. Nothing is parsed before the signature has been checked.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use weir_engine::diagnostic::{abridged, printable};
use weir_engine::units::format_size;

use super::keys::{PrivateKey, PublicKey, SIGNATURE_BYTES};

/// Of all the files together.
pub const MAX_CONTENT_BYTES: usize = 1 << 20;
pub const MAX_FILES: usize = 256;
const MAX_NAME_BYTES: usize = 128;
/// With room for the names, the target and the signature.
pub const MAX_MESSAGE_BYTES: usize = MAX_CONTENT_BYTES + (40 << 10);
/// The largest whole number that every reader of JSON takes exactly.
pub const MAX_VERSION: u64 = (1 << 53) - 1;

const MAGIC: &[u8] = b"weir bundle 1\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Gateway(String),
    Group(String),
}

impl Target {
    pub fn topic(&self) -> String {
        match self {
            Target::Gateway(id) => format!("weir/fleet/config/gateway/{id}"),
            Target::Group(name) => format!("weir/fleet/config/group/{name}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Target::Gateway(id) => write!(f, "the gateway `{id}`"),
            Target::Group(name) => write!(f, "the group `{name}`"),
        }
    }
}

/// Why files cannot be signed, or a message is no bundle.
#[derive(Debug, PartialEq)]
pub enum Error {
    Malformed,
    BadSignature,
    TooLarge,
    TooManyFiles,
    BadName(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Malformed => f.write_str("it is no bundle that this version of weir can read"),
            Error::BadSignature => f.write_str("it is damaged, or signed with another key"),
            Error::TooLarge => {
                write!(f, "a bundle's files can have {} at most", format_size(MAX_CONTENT_BYTES as u64))
            }
            Error::TooManyFiles => write!(f, "a bundle can have {MAX_FILES} files at most"),
            Error::BadName(name) => write!(
                f,
                "`{}` cannot name a file of a bundle: that takes a relative path of up to {MAX_NAME_BYTES} \
                 bytes, which ends in .toml or .csv",
                printable(&abridged(name, MAX_NAME_BYTES))
            ),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Toml,
    Csv,
}

impl FileKind {
    pub fn of(name: &str) -> Option<FileKind> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "toml" => Some(FileKind::Toml),
            "csv" => Some(FileKind::Csv),
            _ => None,
        }
    }
}

/// Files within a bundle's limits, by their paths with `/` between folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content(BTreeMap<String, Vec<u8>>);

impl Content {
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let is_plain =
            |part: &str| !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control);
        let is_valid =
            name.len() <= MAX_NAME_BYTES && name.split('/').all(is_plain) && FileKind::of(name).is_some();
        if !is_valid || self.0.contains_key(name) {
            return Err(Error::BadName(name.into()));
        }
        if self.0.len() == MAX_FILES {
            return Err(Error::TooManyFiles);
        }
        if self.0.values().map(Vec::len).sum::<usize>() + bytes.len() > MAX_CONTENT_BYTES {
            return Err(Error::TooLarge);
        }
        self.0.insert(name.into(), bytes.into());
        Ok(())
    }

    /// In the order of their names.
    pub fn files(&self, kind: FileKind) -> impl Iterator<Item = (&str, &[u8])> {
        let files = self.0.iter().filter(move |(name, _)| FileKind::of(name) == Some(kind));
        files.map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }

    /// The message to publish.
    pub fn sign(&self, target: &Target, version: u64, key: &PrivateKey) -> Vec<u8> {
        let mut message =
            postcard::to_extend(&(target, version, self), MAGIC.to_vec()).expect("it is plain data");
        message.extend(key.sign(&message).as_ref());
        message
    }
}

/// What a message with a good signature holds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub signer: PublicKey,
    /// The start of its signature, in hex. It tells two bundles of one version apart.
    pub id: String,
    pub target: Target,
    pub version: u64,
    pub content: Content,
}

impl Bundle {
    pub fn open(message: &[u8], signer: PublicKey) -> Result<Bundle, Error> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(Error::TooLarge);
        }
        let (signed, signature) = message.split_last_chunk::<SIGNATURE_BYTES>().ok_or(Error::Malformed)?;
        let mut rest = signed.strip_prefix(MAGIC).ok_or(Error::Malformed)?;
        if !signer.has_signed(signed, signature) {
            return Err(Error::BadSignature);
        }
        let (target, version, files): (Target, u64, u32) = take(&mut rest)?;
        let mut content = Content::default();
        for _ in 0..files {
            let (name, bytes) = take(&mut rest)?;
            content.add(name, bytes)?;
        }
        if !rest.is_empty() || !(1..=MAX_VERSION).contains(&version) {
            return Err(Error::Malformed);
        }
        Ok(Bundle { signer, id: hex::encode(&signature[..8]), target, version, content })
    }

    /// A bundle of one file, as a gateway `gw` would get it.
    #[cfg(test)]
    pub fn of_text(version: u64, text: &str) -> Bundle {
        let key = PrivateKey::of_seed(1);
        let mut content = Content::default();
        content.add("main.toml", text.as_bytes()).unwrap();
        Bundle::open(&content.sign(&Target::Gateway("gw".into()), version, &key), key.public()).unwrap()
    }
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Error> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Error::Malformed)?;
    *bytes = rest;
    Ok(value)
}

/// Signs any bytes as if they were what follows [`MAGIC`], so that they reach the parser.
#[cfg(any(test, fuzzing))]
pub fn sign_raw(body: &[u8], key: &PrivateKey) -> Vec<u8> {
    let signed = [MAGIC, body].concat();
    [&signed, key.sign(&signed).as_ref()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group() -> Target {
        Target::Group("north".into())
    }

    #[test]
    fn a_bundle_opens_only_whole_and_with_its_own_key() {
        let key = PrivateKey::from_pem(&PrivateKey::generate_pem().unwrap()).unwrap();
        let public = PublicKey::from_pem(&key.public().to_pem()).unwrap();
        let mut content = Content::default();
        content.add("main.toml", b"[vars]").unwrap();
        content.add("maps/A.CSV", b"name").unwrap();
        let message = content.sign(&group(), 7, &key);
        let bundle = Bundle::open(&message, public).unwrap();
        assert_eq!((bundle.target, bundle.version, bundle.content), (group(), 7, content));
        assert_eq!(Bundle::open(&message, PrivateKey::of_seed(1).public()), Err(Error::BadSignature));
        for at in 0..message.len() {
            let mut changed = message.clone();
            changed[at] ^= 1;
            assert!(Bundle::open(&changed, public).is_err() && Bundle::open(&message[..at], public).is_err());
        }
    }

    #[test]
    fn a_signature_does_not_lift_the_limits() {
        let key = PrivateKey::of_seed(1);
        let open = |files: Vec<(String, Vec<u8>)>| {
            let body = postcard::to_stdvec(&(group(), 1u64, files)).unwrap();
            Bundle::open(&sign_raw(&body, &key), key.public()).err()
        };
        let files = |count: usize, bytes: usize| {
            (0..count).map(|n| (format!("{n:0123}.toml"), vec![b'#'; bytes])).collect::<Vec<_>>()
        };
        assert_eq!(open(files(MAX_FILES, MAX_CONTENT_BYTES / MAX_FILES)), None);
        assert_eq!(open(files(MAX_FILES + 1, 0)), Some(Error::TooManyFiles));
        assert_eq!(open(files(1, MAX_CONTENT_BYTES + 1)), Some(Error::TooLarge));
        for name in ["../a.csv", "/a.csv", "a//b.csv", "a\n.csv", "a.sh", ".csv"] {
            assert_eq!(open(vec![(name.into(), Vec::new())]), Some(Error::BadName(name.into())));
        }
    }
}
