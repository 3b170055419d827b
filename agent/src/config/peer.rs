//! How to reach a server: its address, TLS files and credentials.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Context;
use super::item::{Item, Parsed, Section};
use crate::model::units::KIB;

pub(super) const TLS_KEYS: &[&str] = &["ca_file", "cert_file", "key_file"];
pub(super) const LOGIN_KEYS: &[&str] = &["username", "username_file", "password", "password_file"];
pub(super) const RATE_KEYS: &[&str] = &["max_rate", "max_byte_rate"];

const MAX_SECRET_BYTES: u64 = 16 * KIB;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// Without one, the system's authorities are trusted.
    pub ca_file: Option<PathBuf>,
    /// The client certificate's file and its key's.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub alpn: Vec<String>,
}

/// Limits on what is sent in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub username: Secret,
    pub password: Option<Secret>,
}

/// Text that must not reach a log or the status.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Written(String),
    InFile(PathBuf),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    /// Reads the file anew each time, so that a renewed token needs no restart.
    pub fn reveal(&self) -> Result<String, String> {
        match self {
            Secret::Written(text) => Ok(text.clone()),
            Secret::InFile(path) => read_secret(path),
        }
    }
}

fn read_secret(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SECRET_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match text.len() as u64 <= MAX_SECRET_BYTES {
        true => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()),
        false => Err(format!("{} is too large to be a secret", path.display())),
    }
}

/// Fills in `{gateway}`. Other braces stay, since names and topics may have their own.
pub(super) fn with_gateway(text: &str, gateway: &str) -> String {
    text.replace("{gateway}", gateway)
}

/// Splits a URL into what its scheme stands for and the rest.
pub(super) fn split_scheme<T: Copy>(item: &Item, schemes: &[(&str, T)]) -> Parsed<(T, String)> {
    let (scheme, rest) = item.word().split_once("://").unwrap_or_default();
    match schemes.iter().find(|(known, _)| known.eq_ignore_ascii_case(scheme)) {
        Some((_, meaning)) => Ok((*meaning, rest.into())),
        None => {
            let starts: Vec<String> = schemes.iter().map(|(scheme, _)| format!("{scheme}://")).collect();
            Err(item.wrong(format_args!("a URL that starts with {}", starts.join(" or "))))
        }
    }
}

/// Reads `name`, `name:port` or `[IPv6]:port`.
pub(super) fn read_host(item: &Item, text: &str, default_port: u16) -> Parsed<Host> {
    if text.contains('@') {
        return Err(item.wrong("without a user name or password").help("set `username` and `password_file`"));
    }
    let text = text.trim_end_matches('/');
    let (name, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some(parts) => parts,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let port = match port {
        "" => Some(default_port),
        port => port.strip_prefix(':').and_then(|port| port.parse().ok()).filter(|port| *port != 0),
    };
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
    match port {
        Some(port) if !name.is_empty() && name.chars().all(allowed) => {
            Ok(Host { name: name.to_lowercase(), port })
        }
        _ => Err(item.wrong("a URL with a host name or address, and perhaps a port from 1 to 65535")),
    }
}

/// A file that only the service may be able to read, so that failing to is just a warning.
pub(super) fn read_private_path(item: &Item, context: &mut Context) -> Parsed<PathBuf> {
    let path = item.path(context.folder)?;
    let path = systemd_credential(&path).unwrap_or(path);
    if let Err(error) = File::open(&path) {
        context.warnings.push(item.place.error(format!("cannot read {}: {error}", path.display())));
    }
    Ok(path)
}

/// The service's copy of a file in `credentials/`, which only root can read in place.
fn systemd_credential(path: &Path) -> Option<PathBuf> {
    path.parent().filter(|folder| folder.ends_with("credentials"))?;
    let name = format!("credentials_{}", path.file_name()?.to_str()?);
    Some(PathBuf::from(std::env::var_os("CREDENTIALS_DIRECTORY")?).join(name)).filter(|copy| copy.exists())
}

pub(super) fn read_tls(section: &Section, is_tls: bool, context: &mut Context) -> Parsed<Option<Tls>> {
    if !is_tls {
        return section.refuse(TLS_KEYS, "needs a URL with TLS: mqtts:// or https://").map(|()| None);
    }
    let ca_file = section.optional("ca_file", |item| read_private_path(item, context))?;
    let mut path = |key| read_private_path(section.need(key)?, context);
    let identity = match section.get("cert_file").or(section.get("key_file")) {
        Some(_) => Some((path("cert_file")?, path("key_file")?)),
        None => None,
    };
    Ok(Some(Tls { ca_file, identity, alpn: Vec::new() }))
}

pub(super) fn read_login(section: &Section, context: &mut Context) -> Parsed<Option<Login>> {
    let mut secret = |key: &str, file_key| match section.get(file_key) {
        Some(item) => {
            section.refuse(&[key], &format!("and `{file_key}` exclude each other"))?;
            Ok(Some(Secret::InFile(read_private_path(item, context)?)))
        }
        None => section.optional(key, |item| match item.text()? {
            text if text.len() as u64 <= MAX_SECRET_BYTES => Ok(Secret::Written(text)),
            _ => Err(item.wrong("at most 16 KiB")),
        }),
    };
    match (secret("username", "username_file")?, secret("password", "password_file")?) {
        (Some(Secret::Written(name)), password) => {
            Ok(Some(Login { username: Secret::Written(with_gateway(&name, &context.agent.id)), password }))
        }
        (Some(username), password) => Ok(Some(Login { username, password })),
        (None, _) => section.refuse(&["password", "password_file"], "needs a `username`").map(|()| None),
    }
}

pub(super) fn read_rate(section: &Section) -> Parsed<Rate> {
    Ok(Rate {
        messages: section.optional("max_rate", |item| item.integer(1..=1_000_000))?,
        bytes: section.optional("max_byte_rate", |item| item.size(64..=u64::MAX))?,
    })
}
