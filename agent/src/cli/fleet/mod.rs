//! `weir fleet`: keys, pushes and the gateways' states.

mod folder;
mod keygen;
mod push;
mod status;

use std::time::Duration;

use clap::Subcommand;
use weir_engine::diagnostic::Diagnostic;

pub(super) use self::folder::read_content;
use super::Failure;
use crate::connectors::mqtt::client;
use crate::connectors::mqtt::config::Broker;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a key for signing configs: NAME.key, and NAME.pub for the gateways
    Keygen(keygen::Args),
    /// Sign a folder's TOML and CSV files, and publish them for a gateway or a group
    Push(Box<push::Args>),
    /// List every gateway's health and remote config
    Status(Box<status::Args>),
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.command {
        Command::Keygen(args) => keygen::run(args),
        Command::Push(args) => push::run(*args),
        Command::Status(args) => status::run(*args),
    }
}

/// The keys of a `[broker.*]` table.
#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
struct BrokerArgs {
    /// mqtt://HOST[:1883], or mqtts://HOST[:8883] for TLS
    #[arg(long, value_name = "URL")]
    broker: String,
    /// The user name
    #[arg(long)]
    username: Option<String>,
    /// A file that holds the user name
    #[arg(long, value_name = "FILE")]
    username_file: Option<String>,
    /// The password, which other users of this machine can see here
    #[arg(long)]
    password: Option<String>,
    /// A file that holds the password
    #[arg(long, value_name = "FILE")]
    password_file: Option<String>,
    /// The certificates to trust instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<String>,
    /// The client certificate
    #[arg(long, value_name = "FILE")]
    cert_file: Option<String>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE")]
    key_file: Option<String>,
    /// A protocol name to offer in the TLS handshake
    #[arg(long, value_name = "NAME")]
    alpn: Option<String>,
    /// [default: a random one]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// 5 or 3.1.1 [default: 5, falling back to 3.1.1]
    #[arg(long, value_name = "VERSION")]
    mqtt_version: Option<String>,
}

impl BrokerArgs {
    fn read(self) -> Result<Broker, Diagnostic> {
        let client_id = self.client_id.unwrap_or_else(|| format!("weir-fleet-{:08x}", fastrand::u32(..)));
        let flags = [
            ("url", Some(self.broker)),
            ("client_id", Some(client_id)),
            ("version", self.mqtt_version),
            ("username", self.username),
            ("username_file", self.username_file),
            ("password", self.password),
            ("password_file", self.password_file),
            ("ca_file", self.ca_file),
            ("cert_file", self.cert_file),
            ("key_file", self.key_file),
            ("alpn", self.alpn),
        ];
        let keys: Vec<_> = flags.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        Ok(Broker { session_expiry: Duration::ZERO, ..Broker::from_flags(&keys)? })
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Failure {
        Failure::Other(error.to_string())
    }
}
