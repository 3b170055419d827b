//! `weir rollups`.

use std::io::{self, Write};

use weir_engine::diagnostic::Diagnostic;
use weir_engine::plan::spec::matches_pattern;
use weir_engine::report::{RollupView, StreamKind};

use super::status::{print_json, running_agent};
use super::{ConfigPath, Failure, note};
use crate::observe::control::Client;
use crate::observe::rollups::Style;

#[derive(clap::Args)]
pub struct Args {
    /// Only the rollups of this stream or pattern, or with this target
    stream: Option<String>,
    #[command(flatten)]
    config: ConfigPath,
    /// Only the rollups of this column
    #[arg(long, value_name = "COLUMN")]
    value_column: Option<String>,
    /// Only this figure; may be given more than once
    #[arg(long, value_parser = ["min", "max", "avg", "count", "sum"], value_delimiter = ',', ignore_case = true)]
    function: Vec<String>,
    /// Order by the rows' own timestamps, oldest first, and show their range
    #[arg(long)]
    by_time: bool,
    /// Round min, max and avg to 3 decimals
    #[arg(long)]
    round: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut rollups = chosen(&running_agent(&args.config)?, &args)?;
    let functions = args.function.iter().map(|function| function.to_lowercase()).collect();
    let style = Style { by_time: args.by_time, round: args.round, functions };
    rollups.iter_mut().for_each(|rollup| style.apply(rollup));
    if args.json {
        return print_json(&rollups.iter().map(|rollup| style.json(rollup)).collect::<Vec<_>>());
    }
    if rollups.is_empty() {
        note("the running config has no [[rollup]]");
    }
    let tables: Vec<String> = rollups.iter().map(|rollup| style.text(rollup)).collect();
    io::stdout().write_all(tables.join("\n").as_bytes()).map_err(Failure::writing)
}

/// A filter that leaves nothing is an error, so that a slip of the finger does not look like no data.
fn chosen(agent: &Client, args: &Args) -> Result<Vec<RollupView>, Failure> {
    let streams = agent.status().map_err(Failure::Other)?.streams;
    let mut rollups = Vec::new();
    let mut names = Vec::new();
    for stream in streams.iter().filter(|stream| stream.kind == StreamKind::Rollup) {
        let own_names = stream.inputs.iter().chain([&stream.name]).map(String::as_str);
        names.extend(own_names.clone());
        if args
            .stream
            .as_ref()
            .is_none_or(|wanted| own_names.clone().any(|name| matches_pattern(wanted, name)))
        {
            rollups.extend(agent.rollup(&stream.name).map_err(Failure::Other)?);
        }
    }
    if let (Some(wanted), []) = (&args.stream, rollups.as_slice()) {
        return Err(Diagnostic::new(format!("no rollup reads or makes `{wanted}`"))
            .suggest(wanted, names)
            .into());
    }
    if let Some(wanted) = &args.value_column {
        let columns = rollups.iter().map(|rollup| rollup.value_column.as_str());
        if !columns.clone().any(|column| column == wanted) {
            let unknown = Diagnostic::new(format!("no rollup has the value column `{wanted}`"));
            return Err(unknown.suggest(wanted, columns).into());
        }
        rollups.retain(|rollup| rollup.value_column == *wanted);
    }
    Ok(rollups)
}
