//! Arguments, commands and exit statuses.

#[cfg(feature = "opcua")]
mod browse;
mod bus;
mod check;
mod decode;
mod demo;
pub mod demo_site;
mod fleet;
mod generate;
mod history;
mod messages;
mod offline;
mod probe;
mod query;
mod replay;
mod rollups;
mod run;
mod scan;
mod status;
mod table;
mod tail;
mod watch;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use weir_engine::diagnostic::Diagnostic;

use crate::config::{Config, Tree};
use crate::link::wiring::Wiring;
use crate::{connectors, rollout};

/// Polls Modbus devices, subscribes to MQTT sensors, derives rows with SQL and forwards them.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Run(run::Args),
    /// Run a simulated plant through the real pipeline
    Demo(demo::Args),
    /// Validate the config, and show its streams, requests, memory ceiling and flash writes
    Check(check::Args),
    /// Run one SQL query over a file or a pipe
    Query(query::Args),
    /// Run the config's rules and rollups over recorded files
    Replay(replay::Args),
    /// Show the running agent's health, counters, backlog and memory
    Status(status::Args),
    /// Show a stream's rows as they are produced
    Tail(tail::Args),
    /// Show the interval rings of the rollups
    Rollups(rollups::Args),
    /// Print a table as the rules see it now
    Table(table::Args),
    /// Print rows kept on the gateway
    History(history::Args),
    /// Read Modbus registers once and show every way to interpret them, or list an OPC UA server's nodes
    Probe(probe::Args),
    /// Find the units on a Modbus bus, only reading, and print a config for them
    Scan(scan::Args),
    /// Sign and push configs to gateways, and list their states
    Fleet(fleet::Args),
    /// Turn postcard messages back into JSON envelopes
    Decode(decode::Args),
    /// Print the man page or a shell's completions
    Generate(generate::Args),
}

#[derive(clap::Args)]
struct ConfigPath {
    /// The config file; conf.d/*.toml beside it is merged in
    #[arg(
        long = "config",
        short = 'c',
        id = "config",
        value_name = "PATH",
        default_value = "/etc/weir/weir.toml"
    )]
    path: PathBuf,
}

impl ConfigPath {
    /// The config without a plan, for a command that makes its own or needs none.
    fn read(&self) -> Result<(Config, Wiring), Diagnostic> {
        let (config, wiring) = connectors::read(Tree::load(&self.path)?)?;
        if config.remote.is_none() {
            return Ok((config, wiring));
        }
        let (setup, warning) = rollout::in_force(&self.path)?;
        warning.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        let setup = Arc::into_inner(setup).expect("nothing else holds it");
        Ok((setup.config, setup.wiring))
    }
}

/// Why a command ended early or badly. Each variant has its own exit status.
enum Failure {
    /// Wrong arguments, config or SQL.
    Invalid(Diagnostic),
    /// The command finished, but a limit made its results inexact.
    Inexact(String),
    /// Whoever read standard output has gone, as `head` does. That is no fault.
    OutputClosed,
    Other(String),
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Failure::Invalid(diagnostic)
    }
}

impl Failure {
    /// For `map_err` on a write to standard output.
    fn writing(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::OutputClosed,
            _ => Failure::Other(format!("cannot write the output: {error}")),
        }
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Runs the `weir` command with the process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(args),
        Command::Query(args) => query::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Status(args) => status::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Rollups(args) => rollups::run(args),
        Command::Table(args) => table::run(args),
        Command::History(args) => history::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Fleet(args) => fleet::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Generate(args) => generate::run(args),
    };
    let (status, message) = match outcome {
        Ok(()) | Err(Failure::OutputClosed) => return ExitCode::SUCCESS,
        Err(Failure::Other(message)) => (1, format!("error: {message}")),
        Err(Failure::Invalid(diagnostic)) => (2, format!("error: {diagnostic}")),
        Err(Failure::Inexact(message)) => (3, format!("warning: {message}")),
    };
    crate::service::logging::last_words(message);
    ExitCode::from(status)
}
