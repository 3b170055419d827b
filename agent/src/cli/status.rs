//! `weir status`.

use std::io::{self, Write};

use weir_engine::diagnostic::Diagnostic;

use super::{ConfigPath, Failure};
use crate::observe::control::{Client, FindError};
use crate::observe::{Verdict, overview};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigPath,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let snapshot = running_agent(&args.config)?.status().map_err(Failure::Other)?;
    if args.json {
        print_json(&Verdict::of(&snapshot))
    } else {
        io::stdout().write_all(overview::render(&snapshot).as_bytes()).map_err(Failure::writing)
    }
}

pub(super) fn running_agent(config: &ConfigPath) -> Result<Client, Failure> {
    Client::find(&config.path).map_err(|error| match error {
        FindError::NoConfig(message) => Diagnostic::new(message).into(),
        other => Failure::Other(other.message()),
    })
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Failure::Other(error.to_string()))?;
    writeln!(io::stdout(), "{json}").map_err(Failure::writing)
}
