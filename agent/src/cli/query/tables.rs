//! `weir query --table`.

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::{Located, printable};
use weir_engine::nodes::rule::query;
use weir_engine::nodes::table::TableSpec;
use weir_engine::nodes::{EachRow, RowFiles};
use weir_engine::plan::spec::argument;
use weir_engine::value::Text;

use crate::cli::note;
use crate::files::{CsvOptions, Recording};

pub fn parse(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, file)) if !name.is_empty() && !file.is_empty() => Ok((name.into(), file.into())),
        _ => Err("expected the name that follows JOIN, `=` and a file, as in reasons=reasons.csv"),
    }
}

pub fn read(tables: &[(String, String)], sql: &Located<String>, cap_bytes: usize) -> Parsed<Vec<TableSpec>> {
    let read_one = |(name, file): &(String, String)| {
        let name = argument("--table", name);
        let key = query::table_key(sql, &name)?;
        TableSpec::of_file(name, key, argument("--table", file), cap_bytes, &mut OnDisk)
    };
    tables.iter().map(read_one).collect()
}

struct OnDisk;

impl RowFiles for OnDisk {
    fn read(
        &mut self,
        file: &Located<String>,
        key: &[Text],
        _: usize,
        each: &mut EachRow,
    ) -> Parsed<Vec<Text>> {
        let recording = Recording::open(file.value.as_ref(), &CsvOptions::default());
        let mut warnings = Vec::new();
        let header =
            recording.map_err(|why| file.place.error(why))?.read_whole(&file.place, key, each, &mut warnings);
        for warning in warnings {
            note(format_args!("warning: {}", printable(&warning.message)));
        }
        header
    }
}
