//! `weir table`.

use std::collections::HashSet;
use std::io::{self, Write};

use weir_engine::diagnostic::Diagnostic;
use weir_engine::json;
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Text, Value};

use super::status::running_agent;
use super::{ConfigPath, Failure, note};
use crate::observe::text::Table;

#[derive(clap::Args)]
pub struct Args {
    /// The table's name in the config
    name: String,
    #[command(flatten)]
    config: ConfigPath,
    /// Print JSON Lines, which can be a table's `file`
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let agent = running_agent(&args.config)?;
    let tables = agent.status().map_err(Failure::Other)?.tables;
    let Some(table) = tables.iter().find(|table| table.name == args.name) else {
        let unknown = Diagnostic::new(format!("the running config has no table called `{}`", args.name));
        return Err(unknown.suggest(&args.name, tables.iter().map(|table| table.name.as_str())).into());
    };
    let lines = agent.table(&table.name).map_err(Failure::Other)?;
    if lines.is_empty() {
        note("the table has no rows");
        return Ok(());
    }
    let text = if args.json { lines } else { aligned(&table.key, &lines)?.to_string() };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::writing)
}

/// The key's columns come first.
fn aligned(key: &[String], lines: &str) -> Result<Table, Failure> {
    let mut columns: Vec<Text> = key.iter().map(Text::new).collect();
    let mut known: HashSet<Text> = columns.iter().cloned().collect();
    let mut rows = Vec::new();
    for line in lines.lines() {
        let mut row = Row::new();
        json::decode_object(line, &Columns::All, &mut row)
            .map_err(|why| Failure::Other(format!("cannot read the agent's answer: {why}")))?;
        columns.extend(row.iter().map(|(name, _)| name.clone()).filter(|name| known.insert(name.clone())));
        rows.push(row);
    }
    let mut table = Table::new(columns.iter().map(Text::as_str));
    for row in &rows {
        table.row(columns.iter().map(|name| row.get(name).map_or("-".into(), Value::to_string)));
    }
    Ok(table)
}
