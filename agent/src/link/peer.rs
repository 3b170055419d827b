//! How to reach a server: its address, TLS files and credentials.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use hyper::http::uri::{Authority, Uri};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::diagnostic::Diagnostic;
use weir_engine::units::KIB;

use crate::config::Context;
use crate::files::encoding::transcoded;

pub const TLS_KEYS: &[&str] = &["ca_file", "cert_file", "key_file"];
pub const LOGIN_KEYS: &[&str] = &["username", "username_file", "password", "password_file"];
pub const RATE_KEYS: &[&str] = &["max_rate", "max_byte_rate"];

const MAX_SECRET_BYTES: u64 = 16 * KIB;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.name.contains(':') {
            write!(f, "[{}]:{}", self.name, self.port)
        } else {
            write!(f, "{}:{}", self.name, self.port)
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
        .and_then(|file| transcoded(file, None).take(MAX_SECRET_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if text.len() as u64 > MAX_SECRET_BYTES {
        return Err(format!("{} is too large to be a secret", path.display()));
    }
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

/// Fills in `{gateway}`. Other braces stay, since names and topics may have their own.
pub fn with_gateway(text: &str, gateway: &str) -> String {
    text.replace("{gateway}", gateway)
}

/// Splits a URL into what its scheme stands for and the rest.
pub fn split_scheme<T: Copy>(item: &Item, schemes: &[(&str, T)]) -> Parsed<(T, String)> {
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
pub fn read_host(item: &Item, text: &str, default_port: u16) -> Parsed<Host> {
    if text.contains('@') {
        return Err(has_login(item));
    }
    let authority = text.trim_end_matches('/').parse().map_err(|_| has_no_host(item))?;
    host_of(item, &authority, default_port)
}

/// Reads a URL that may have a path and a query, and gives those beside its host.
pub fn read_host_and_path(item: &Item, default_port: u16) -> Parsed<(Host, String)> {
    // Servers take these as they are, but no URL may hold them.
    const UNWISE: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');
    if !item.word().bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
        return Err(item
            .wrong("plain ASCII without spaces or `#`")
            .help("percent-encode the rest, as in %20"));
    }
    let url: Uri =
        utf8_percent_encode(item.word(), UNWISE).to_string().parse().map_err(|_| has_no_host(item))?;
    let host = host_of(item, url.authority().ok_or_else(|| has_no_host(item))?, default_port)?;
    match url.query() {
        Some(query) => Ok((host, format!("{}?{query}", url.path()))),
        None => Ok((host, url.path().into())),
    }
}

fn host_of(item: &Item, authority: &Authority, default_port: u16) -> Parsed<Host> {
    if authority.as_str().contains('@') {
        return Err(has_login(item));
    }
    // The parser gives no port for one that is out of range, as for one that is absent.
    let port = if authority.as_str() == authority.host() { Some(default_port) } else { authority.port_u16() };
    let name = authority.host().trim_matches(['[', ']']);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
    match port {
        Some(port @ 1..) if !name.is_empty() && name.chars().all(is_allowed) => {
            Ok(Host { name: name.to_lowercase(), port })
        }
        _ => Err(has_no_host(item)),
    }
}

fn has_login(item: &Item) -> Diagnostic {
    item.wrong("without a user name or password").help("set `username` and `password_file`")
}

fn has_no_host(item: &Item) -> Diagnostic {
    item.wrong("a URL with a host name or address, and perhaps a port from 1 to 65535")
}

/// A file that only the service may be able to read, so that failing to is just a warning.
pub fn read_private_path(item: &Item, context: &mut Context) -> Parsed<PathBuf> {
    let path = context.path(item)?;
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

pub fn read_tls(section: &Section, is_tls: bool, context: &mut Context) -> Parsed<Option<Tls>> {
    if !is_tls {
        return section.refuse(TLS_KEYS, "needs a URL with TLS: mqtts:// or https://").map(|()| None);
    }
    context.features.insert("tls");
    let ca_file = section.optional("ca_file", |item| read_private_path(item, context))?;
    let mut path = |key| read_private_path(section.need(key)?, context);
    let identity = match section.get("cert_file").or(section.get("key_file")) {
        Some(_) => Some((path("cert_file")?, path("key_file")?)),
        None => None,
    };
    Ok(Some(Tls { ca_file, identity, alpn: Vec::new() }))
}

pub fn read_login(section: &Section, context: &mut Context) -> Parsed<Option<Login>> {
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

pub fn read_rate(section: &Section) -> Parsed<Rate> {
    Ok(Rate {
        messages: section.optional("max_rate", |item| item.integer(1..=1_000_000))?,
        bytes: section.optional("max_byte_rate", |item| item.size(64..=u64::MAX))?,
    })
}
