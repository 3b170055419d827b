//! The settings of an OPC UA source.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use opcua_crypto::SecurityPolicy;
use opcua_types::MessageSecurityMode;
use weir_engine::config::item::{Item, Parsed, Section};
use weir_engine::plan::spec::SourceSpec;
use weir_engine::units::{KIB, MIB, format_duration};

use super::certificates::{Fingerprint, IdentityFiles};
use super::nodes::{self, Field};
use super::rows;
use crate::config::Context;
use crate::connectors::Tables;
use crate::files::csv::squeezed;
use crate::link::peer::{self, Host, Login};
use crate::link::wiring::{Arrival, PolledColumn, Polling, Source, Wiring};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_PORT: u16 = 4840;
const SECOND: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const DAY: Duration = Duration::from_secs(86_400);

/// By the standard's names, the strongest last.
pub const POLICIES: &[(&str, SecurityPolicy)] = &[
    ("none", SecurityPolicy::None),
    ("Basic256Sha256", SecurityPolicy::Basic256Sha256),
    ("Aes128_Sha256_RsaOaep", SecurityPolicy::Aes128Sha256RsaOaep),
    ("Aes256_Sha256_RsaPss", SecurityPolicy::Aes256Sha256RsaPss),
];
pub const MODES: &[(&str, MessageSecurityMode)] =
    &[("sign", MessageSecurityMode::Sign), ("sign_and_encrypt", MessageSecurityMode::SignAndEncrypt)];

#[derive(Clone, Debug, PartialEq)]
pub struct OpcUaSource {
    pub name: String,
    pub server: Server,
    pub fields: Vec<Field>,
    pub shape: Shape,
    pub every: Duration,
    /// How often the server is to look at each node.
    pub sample: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A row a period, with every field.
    Latest,
    /// A row a change. The server keeps `queue` of them for each node.
    Changes { queue: u32 },
}

/// All that it takes to open a session.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub url: Url,
    pub policy: SecurityPolicy,
    pub mode: MessageSecurityMode,
    pub trusted: Vec<Fingerprint>,
    pub identity: IdentityFiles,
    pub gateway: String,
    pub login: Option<Login>,
    pub timeout: Duration,
    pub max_message_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub host: Host,
    pub text: String,
}

impl OpcUaSource {
    /// How often the server is to send what has changed. At a whole period, jitter would leave some
    /// periods with two messages and others with none.
    pub fn publishing_interval(&self) -> Duration {
        (self.every / 2).min(SECOND)
    }
}

pub(super) fn read(tables: &Tables, context: &mut Context, wiring: &mut Wiring) -> Parsed<()> {
    for section in &tables.sources {
        let source = read_source(section, context)?;
        wiring.sources.push(describe(section, &source)?);
        wiring.links.push(Arc::new(source));
    }
    Ok(())
}

fn read_source(section: &Section, context: &mut Context) -> Parsed<OpcUaSource> {
    let shape = if section.or("changes", false, Item::flag)? {
        Shape::Changes { queue: section.or("queue", 1000, |item| item.integer(1..=100_000))? }
    } else {
        section.refuse(&["queue"], "needs changes = true")?;
        Shape::Latest
    };
    let every = section.or("every", SECOND, |item| item.duration_within(SHORTEST_PERIOD..=DAY))?;
    let mut source = OpcUaSource {
        name: section.item.name()?,
        server: read_server(section, context)?,
        fields: nodes::read_fields(section, shape == Shape::Latest, context)?,
        shape,
        every,
        sample: Duration::ZERO,
    };
    let usual_sample = source.publishing_interval();
    source.sample = section.or("sample", usual_sample, |item| item.duration_within(Duration::ZERO..=DAY))?;
    if shape == Shape::Latest && rows::spare_bytes(&source.fields).is_none() {
        let error =
            section.item.key_place.error(format!("`{}` has too many fields for one row", source.name));
        return Err(error.help("shorten their names, split the source, or set changes = true"));
    }
    Ok(source)
}

/// What the rest of the agent knows of the source.
fn describe(section: &Section, source: &OpcUaSource) -> Parsed<Source> {
    let column = |name: &str, text_bytes| PolledColumn { name: name.into(), text_bytes };
    let every = source.every;
    let nodes = source.fields.len();
    let polling = match source.shape {
        Shape::Latest => {
            let columns = source.fields.iter().map(|field| column(&field.name, None)).collect();
            Polling { every, devices: 1, columns }
        }
        // The estimate of flash writes takes each node to change once a period.
        Shape::Changes { .. } => {
            let name_bytes = source.fields.iter().map(|field| field.name.len()).sum::<usize>() / nodes;
            let columns = vec![column("name", Some(name_bytes)), column("value", None), column("good", None)];
            Polling { every, devices: nodes, columns }
        }
    };
    let names = polling.columns.iter().map(|column| column.name.clone()).chain(["ts".into()]).collect();
    let counted = if nodes == 1 { "1 node".into() } else { format!("{nodes} nodes") };
    let (own_time, definition) = match source.shape {
        Shape::Latest => (None, format!("{counted} every {}", format_duration(every))),
        Shape::Changes { .. } => (Some("ts"), format!("each change of {counted}")),
    };
    Ok(Source {
        spec: SourceSpec::read_with_time(section, Some(names), own_time)?,
        definition,
        arrival: Arrival::Rows(polling),
    })
}

fn read_server(section: &Section, context: &mut Context) -> Parsed<Server> {
    let url = read_url(section.need("url")?)?;
    let security = section.need("security").map_err(|error| {
        error.help(
            "write security = \"Basic256Sha256\" or \"none\"; `weir probe URL` lists what a server offers",
        )
    })?;
    let policy = read_policy(security)?;
    let trusted =
        section.or("server_fingerprint", Vec::new(), |item| item.nonempty_list(Fingerprint::read))?;
    let login = peer::read_login(section, context)?;
    let mut mode = MessageSecurityMode::None;
    if policy != SecurityPolicy::None {
        mode = section.or("security_mode", MessageSecurityMode::SignAndEncrypt, |item| item.choice(MODES))?;
        if trusted.is_empty() {
            let warning = security.place.error("without a `server_fingerprint`, no server is trusted");
            context.warnings.push(warning.help(format!("`weir probe {}` shows it", url.text)));
        }
    } else {
        section
            .refuse(&["security_mode", "cert_file", "key_file"], "needs a `security` other than \"none\"")?;
        if login.is_none() {
            section.refuse(&["server_fingerprint"], "proves nothing with security = \"none\"")?;
        } else if trusted.is_empty() {
            let warning = security.place.error("the password may cross the network unprotected");
            context.warnings.push(warning.help("choose another `security`, or set `server_fingerprint`"));
        }
    }
    Ok(Server {
        url,
        policy,
        mode,
        trusted,
        identity: read_identity(section, context)?,
        gateway: context.agent.id.clone(),
        login,
        timeout: section
            .or("timeout", DEFAULT_TIMEOUT, |item| item.duration_within(SECOND..=300 * SECOND))?,
        max_message_bytes: section.or("max_message", MIB, |item| item.size(64 * KIB..=16 * MIB))? as usize,
    })
}

fn read_identity(section: &Section, context: &mut Context) -> Parsed<IdentityFiles> {
    if section.get("cert_file").or(section.get("key_file")).is_none() {
        return Ok(IdentityFiles::Own { state_dir: context.agent.state_dir.clone() });
    }
    let mut path = |key| -> Parsed<PathBuf> { peer::read_private_path(section.need(key)?, context) };
    Ok(IdentityFiles::Given { certificate: path("cert_file")?, key: path("key_file")? })
}

pub fn read_url(item: &Item) -> Parsed<Url> {
    let ((), rest) = peer::split_scheme(item, &[("opc.tcp", ())])?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = peer::read_host(item, authority, DEFAULT_PORT)?;
    Ok(Url { text: format!("opc.tcp://{host}{path}"), host })
}

/// Tools write these names with `_`, with `-` or with neither.
pub fn read_policy(item: &Item) -> Parsed<SecurityPolicy> {
    match POLICIES.iter().find(|(name, _)| squeezed(name) == squeezed(item.word())) {
        Some((_, policy)) => Ok(*policy),
        None => item.choice(POLICIES),
    }
}
