//! `weir tail`.

use std::io::{self, Write};

use weir_engine::diagnostic::{Diagnostic, printable};
use weir_engine::report::StreamKind;

use super::status::running_agent;
use super::{ConfigPath, Failure, note};
use crate::observe::control::TailLine;
use crate::observe::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// A source, a rule, an alarm, a rollup's target or weir_events
    stream: String,
    #[command(flatten)]
    config: ConfigPath,
    /// Stop after this many rows
    #[arg(long, short = 'n', value_name = "ROWS")]
    count: Option<u64>,
    /// Print the values alone, as `weir query` reads them
    #[arg(long)]
    flat: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let agent = running_agent(&args.config)?;
    let streams = agent.status().map_err(Failure::Other)?.streams;
    if streams.iter().any(|stream| stream.name == args.stream && stream.kind == StreamKind::Table) {
        let error = Diagnostic::new(format!("`{}` is a table, which gives no rows of its own", args.stream));
        return Err(error.help(format!("print it with `weir table {}`", args.stream)).into());
    }
    let names = streams.iter().map(|stream| stream.name.as_str());
    if !names.clone().any(|name| name == args.stream) {
        let unknown = Diagnostic::new(format!("the agent has no stream named `{}`", args.stream));
        return Err(unknown.help("`weir status` lists the streams").suggest(&args.stream, names).into());
    }
    let mut tail = agent.tail(&args.stream).map_err(Failure::Other)?;
    note(format_args!("following {}", printable(&args.stream)));
    let mut shown = 0;
    while args.count != Some(shown) {
        match tail.next().map_err(Failure::Other)? {
            TailLine::Missed(count) => {
                note(format_args!(
                    "warning: missed {} that came faster than they were read",
                    counted(count, "row")
                ));
            }
            TailLine::Row { json, values } => {
                writeln!(io::stdout(), "{}", if args.flat { values } else { json })
                    .map_err(Failure::writing)?;
                shown += 1;
            }
        }
    }
    Ok(())
}
