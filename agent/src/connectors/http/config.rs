//! The table of an HTTP sink.

use std::sync::Arc;
use std::time::Duration;

use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::units::KIB;

use crate::codecs::{ENCODING_KEYS, Encoding};
use crate::config::Context;
use crate::connectors::{Connector, Tables, Type};
use crate::link::expiry;
use crate::link::peer::{self, Host, LOGIN_KEYS, Login, RATE_KEYS, Rate, Secret, TLS_KEYS, Tls};
use crate::link::wiring::{SINK_KEYS, Sink, Wiring};

const KEYS: &[&str] = &["url", "headers", "header_files", "gzip", "timeout"];

pub(in crate::connectors) const CONNECTOR: Connector = Connector {
    name: "http",
    shared_table: None,
    source_types: &[],
    sink_types: &[Type {
        name: "http",
        keys: &[SINK_KEYS, ENCODING_KEYS, KEYS, TLS_KEYS, LOGIN_KEYS, RATE_KEYS],
    }],
    read,
};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpTarget {
    pub name: String,
    pub gateway: String,
    pub host: Host,
    /// With its query. Either may hold a token.
    pub path: Secret,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    pub headers: Vec<(String, Secret)>,
    pub gzip: bool,
    pub timeout: Duration,
    pub rate: Rate,
    pub encoding: Encoding,
    pub expires: Option<Duration>,
}

fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    for section in &tables.sinks {
        let target = read_target(section, context)?;
        let scheme = if target.tls.is_some() { "https" } else { "http" };
        // The path may hold a token, so it is left out.
        let address = format!("{scheme}://{}", target.host);
        wiring.sinks.push(Sink::read_encoded(section, address, &target.encoding, context)?);
        wiring.links.push(Arc::new(target));
    }
    Ok(())
}

fn read_target(section: &Section, context: &mut Context) -> Parsed<HttpTarget> {
    let url = section.need("url")?;
    let (is_tls, _) = peer::split_scheme(url, &[("http", false), ("https", true)])?;
    let (host, path) = peer::read_host_and_path(url, if is_tls { 443 } else { 80 })?;
    let mut headers = Vec::new();
    for header in section.or("headers", &[][..], Item::entries)? {
        let value = header.text()?;
        if value.contains(char::is_control) {
            return Err(header.wrong("on one line"));
        }
        headers.push((read_header_name(header)?, Secret::Written(value)));
    }
    for header in section.or("header_files", &[][..], Item::entries)? {
        headers.push((read_header_name(header)?, Secret::InFile(peer::read_private_path(header, context)?)));
    }
    Ok(HttpTarget {
        name: section.item.name()?,
        gateway: context.agent.id.clone(),
        host,
        path: Secret::Written(path),
        tls: peer::read_tls(section, is_tls, context)?,
        login: peer::read_login(section, context)?,
        headers,
        gzip: section.or("gzip", false, Item::flag)?,
        timeout: section.or("timeout", Duration::from_secs(30), Item::period)?,
        rate: peer::read_rate(section)?,
        encoding: Encoding::read(section, 256 * KIB)?,
        expires: expiry::read(section)?,
    })
}

fn read_header_name(header: &Item) -> Parsed<String> {
    let name = &header.key;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(header.key_place.error("a header's name has only letters, digits, `-`, `_` and `.`"));
    }
    match name.to_lowercase().as_str() {
        "content-length" | "content-encoding" | "transfer-encoding" => {
            Err(header.key_place.error(format!("weir sets `{name}` itself")))
        }
        _ => Ok(name.clone()),
    }
}
