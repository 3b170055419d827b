//! `weir fleet status`.

use std::io::{self, Write};

use serde::Serialize;

use super::BrokerArgs;
use crate::cli::bus::block_on;
use crate::cli::status::print_json;
use crate::cli::{Failure, note};
use crate::connectors::mqtt::fleet::operator::Operator;
use crate::fleet::status::Report;
use crate::observe::text::Table;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Serialize)]
struct Entry {
    gateway: String,
    online: bool,
    #[serde(flatten)]
    report: Report,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let broker = args.broker.read()?;
    let gateways = block_on(async {
        let mut operator = Operator::connect(&broker).await?;
        operator.collect().await?;
        let gateways = std::mem::take(&mut operator.gateways);
        operator.close().await;
        Ok::<_, Failure>(gateways)
    })??;
    let mut entries = Vec::new();
    for (id, gateway) in gateways {
        entries.extend(gateway.report.map(|report| Entry { gateway: id, online: gateway.is_online, report }));
    }
    if args.json {
        return print_json(&entries);
    }
    if entries.is_empty() {
        note("No gateway has reported to this broker.");
        return Ok(());
    }
    write!(io::stdout(), "{}", table(entries)).map_err(Failure::writing)
}

fn table(entries: Vec<Entry>) -> Table {
    let mut table =
        Table::new(["GATEWAY", "GROUP", "ONLINE", "HEALTH", ">RUNNING", ">VERSION", "STATE", "ERROR"]);
    let number = |version: Option<u64>| version.map_or("-".into(), |version| version.to_string());
    for Entry { gateway, online, report: Report { health, remote } } in entries {
        table.row([
            gateway,
            remote.group.unwrap_or("-".into()),
            if online { "yes" } else { "no" }.into(),
            health,
            number(remote.running_version),
            number(remote.version),
            remote.state.map_or("-", |state| state.word()).into(),
            remote.error.unwrap_or_default(),
        ]);
    }
    table
}
