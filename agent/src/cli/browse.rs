//! `weir probe` for OPC UA: what a server offers, and a map of its variables.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use opcua_crypto::{SecurityPolicy, X509};
use opcua_types::MessageSecurityMode;
use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Diagnostic, Place, printable};
use weir_engine::json;
use weir_engine::value::Value;

use super::bus::{BusArgs, block_on};
use super::{Failure, note};
use crate::config::{self, Tree};
use crate::connectors;
use crate::connectors::opcua::Fault;
use crate::connectors::opcua::browse::{self, Found, Variable};
use crate::connectors::opcua::certificates::{Fingerprint, IdentityFiles};
use crate::connectors::opcua::config::{DEFAULT_TIMEOUT, MODES, OpcUaSource, Server, read_policy, read_url};
use crate::connectors::opcua::nodes::NodeName;
use crate::connectors::opcua::session::{Offer, Session};
use crate::files::csv::write_record;
use crate::link::peer::{Login, Secret};

/// The probe has no ceiling to keep, and one large value should not end it.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const MAX_NAME_CHARS: usize = 200;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "browse")]
#[command(next_help_heading = "OPC UA")]
pub struct Args {
    /// List only what is under this node [default: the Objects folder]
    #[arg(long)]
    node: Option<String>,
    /// Print `fields` lines for a source's table, and not a CSV map
    #[arg(long)]
    toml: bool,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args, Default, PartialEq)]
struct Access {
    /// none, Basic256Sha256, Aes128_Sha256_RsaOaep or Aes256_Sha256_RsaPss [default: none]
    #[arg(long, value_name = "POLICY")]
    security: Option<String>,
    /// sign or sign_and_encrypt [default: sign_and_encrypt]
    #[arg(long, value_name = "MODE", requires = "security")]
    security_mode: Option<String>,
    /// Trust the certificate with this SHA-256 fingerprint
    #[arg(long, value_name = "HEX")]
    server_fingerprint: Option<String>,
    /// Log in as this user. It needs --security, if only `none`
    #[arg(long, requires = "security")]
    username: Option<String>,
    /// A file that holds the user's password
    #[arg(long, value_name = "PATH", requires = "username")]
    password_file: Option<PathBuf>,
    /// The client's certificate [default: weir's own, in the config's state directory]
    #[arg(long, value_name = "PATH", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "PATH", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

/// A flag's value, for the readers of a config.
fn flag(name: &str, text: &str) -> Item {
    let place = Place::whole(name, text);
    Item { key: name.into(), key_place: place.clone(), value: Written::Text(text.into()), place }
}

impl Args {
    /// The server that `target` names by its URL or by a source of the config. `None` if it is for Modbus.
    pub fn server(&self, target: &BusArgs) -> Parsed<Option<Server>> {
        let mut server = None;
        if target.is_opc_ua_url() {
            server = Some(self.access.server(target)?);
        } else if !target.is_url() {
            let (_, wiring) = connectors::read(Tree::load(&target.config.path)?)?;
            let source = wiring.links_of_type::<OpcUaSource>().find(|source| source.name == target.bus);
            server = source.map(|source| source.server.clone());
            if server.is_some() && self.access != Access::default() {
                return Err(Diagnostic::new(
                    "a source has its own security and login; the flags go with a URL",
                ));
            }
        }
        let Some(mut server) = server else {
            let is_unused = *self == Args::default();
            return if is_unused {
                Ok(None)
            } else {
                Err(Diagnostic::new("these flags need an opc.tcp:// URL"))
            };
        };
        server.timeout = target.timeout.unwrap_or(server.timeout);
        server.max_message_bytes = MAX_MESSAGE_BYTES;
        Ok(Some(server))
    }
}

impl Access {
    fn server(&self, target: &BusArgs) -> Parsed<Server> {
        let policy = read_policy(&flag("--security", self.security.as_deref().unwrap_or("none")))?;
        let mode = match &self.security_mode {
            _ if policy == SecurityPolicy::None => MessageSecurityMode::None,
            Some(mode) => flag("--security-mode", mode).choice(MODES)?,
            None => MessageSecurityMode::SignAndEncrypt,
        };
        let fingerprint = self.server_fingerprint.as_ref().map(|text| flag("--server-fingerprint", text));
        let identity = match self.cert_file.clone().zip(self.key_file.clone()) {
            Some((certificate, key)) => IdentityFiles::Given { certificate, key },
            None => IdentityFiles::Own { state_dir: config::locate(&target.config.path).1 },
        };
        let password = self.password_file.clone().map(Secret::InFile);
        Ok(Server {
            url: read_url(&flag("URL", &target.bus))?,
            policy,
            mode,
            trusted: fingerprint.iter().map(Fingerprint::read).collect::<Parsed<_>>()?,
            identity,
            gateway: rustix::system::uname().nodename().to_string_lossy().into(),
            login: self.username.clone().map(|name| Login { username: Secret::Written(name), password }),
            timeout: DEFAULT_TIMEOUT,
            max_message_bytes: MAX_MESSAGE_BYTES,
        })
    }
}

pub fn run(args: &Args, server: &Server) -> Result<(), Failure> {
    let start = args.node.as_ref().map(|text| NodeName::read(&flag("--node", text))).transpose()?;
    let found = block_on(look(server, start.as_ref()))?.map_err(|fault| {
        let remedy = match &fault {
            Fault::Untrusted(fingerprint) => format!(", or give --server-fingerprint {fingerprint}"),
            _ => String::new(),
        };
        Failure::Other(printable(&format!("{}: {fault}{remedy}", server.url.text)))
    })?;
    let names = names(&found.variables);
    let map = if args.toml { as_toml(&names, &found.variables) } else { as_csv(&names, &found.variables) };
    io::stdout().write_all(&map).map_err(Failure::writing)?;
    note(format_args!("variables: {}", found.variables.len()));
    if found.refusals > 0 {
        note(format_args!("warning: nodes whose children the server did not list: {}", found.refusals));
    }
    if found.is_cut_short {
        return Err(Failure::Inexact(
            "the server has more than one map holds; choose a part with --node".into(),
        ));
    }
    Ok(())
}

async fn look(server: &Server, start: Option<&NodeName>) -> Result<Found, Fault> {
    describe(&Offer::all_of(server).await?);
    let mut session = Session::open(server).await?;
    let found = browse::variables(&mut session, start).await;
    session.close().await;
    found
}

fn describe(offers: &[Offer]) {
    let mut lines: Vec<String> =
        offers.iter().map(|offer| format!("security: {}", offer.security())).collect();
    for der in offers.iter().filter_map(Offer::certificate) {
        if let Ok(certificate) = X509::from_der(der) {
            lines.push(format!("certificate: {}", certificate.subject_name()));
            // This is what most servers' own tools show.
            lines.push(format!("SHA-1 thumbprint: {}", certificate.thumbprint().as_hex_string()));
        }
        lines.push(format!("server_fingerprint = \"{}\"", Fingerprint::of(der)));
    }
    let mut seen = HashSet::new();
    lines.iter().filter(|line| seen.insert(*line)).for_each(|line| note(printable(line)));
}

/// A distinct name for each, which needs no quotes in SQL or TOML.
fn names(variables: &[Variable]) -> Vec<String> {
    let mut taken = HashSet::from(["ts".to_string()]);
    let mut names = Vec::new();
    for variable in variables {
        let words = variable.path.iter().flat_map(|name| name.split(|c: char| !c.is_ascii_alphanumeric()));
        let mut stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        stem.drain(..stem.len().saturating_sub(MAX_NAME_CHARS));
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
            stem.insert(0, 'n');
        }
        let mut name = stem.clone();
        // No earlier variable had this number, so the search is short however many share a stem.
        let mut number = names.len();
        while !taken.insert(name.clone()) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        names.push(name);
    }
    names
}

fn as_csv(names: &[String], variables: &[Variable]) -> Vec<u8> {
    let mut out = b"name,node,type,value\n".to_vec();
    for (name, Variable { node, kind, value, .. }) in names.iter().zip(variables) {
        let [name, node, kind] = [name, &node.to_string(), kind].map(|text| Value::text(printable(text)));
        let value = json::parse_number(value).map_or_else(|| Value::text(printable(value)), Value::from);
        write_record(&mut out, &[name, node, kind, value]);
    }
    out
}

fn as_toml(names: &[String], variables: &[Variable]) -> Vec<u8> {
    let mut out = String::new();
    for (name, Variable { node, kind, value, .. }) in names.iter().zip(variables) {
        // A string of JSON is one of TOML too.
        let node = json::to_string(&Value::text(node.to_string()));
        out += &format!("fields.{name} = {{ node = {node} }}  # {kind} {}\n", printable(value));
    }
    out.into()
}
