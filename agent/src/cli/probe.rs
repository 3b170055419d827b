//! `weir probe`: one read, shown every way, since a wrong address or order can look believable.

use std::io::{self, Write};

use weir_engine::diagnostic::Diagnostic;

use super::bus::{BusArgs, block_on};
use super::{Failure, note};
use crate::connectors::modbus::config::Bus;
use crate::connectors::modbus::field::{Kind, Raw, Table};
use crate::connectors::modbus::request::Block;
use crate::connectors::modbus::spelling::ORDERS;
use crate::connectors::modbus::{Client, Fault, Pace, decode};
use crate::observe::text;

const TARGET: &str = "tcp://HOST[:PORT], rtu:///dev/PORT, rtu+tcp://HOST:PORT, opc.tcp://HOST[:PORT], \
                      or the name of a bus or an OPC UA source in the config";

#[derive(clap::Args)]
#[command(mut_arg("bus", |bus| bus.help(TARGET)))]
pub struct Args {
    /// The unit id
    #[arg(long, default_value_t = 1)]
    unit: u8,
    /// coil, discrete, holding or input
    #[arg(long, default_value = "holding", value_parser = parse_table)]
    table: Table,
    /// Counted from 0, as on the wire; 0x marks hex. Modbus needs it
    #[arg(long, value_parser = parse_address)]
    address: Option<u16>,
    /// How many registers or bits to read
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=125))]
    count: u16,
    /// How many addresses to try on each side
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(0..=16))]
    neighbours: u16,
    #[command(flatten)]
    bus: BusArgs,
    #[cfg(feature = "opcua")]
    #[command(flatten)]
    browse: super::browse::Args,
}

fn parse_table(text: &str) -> Result<Table, &'static str> {
    crate::connectors::modbus::spelling::table_named(text).ok_or("expected coil, discrete, holding or input")
}

fn parse_address(text: &str) -> Result<u16, &'static str> {
    weir_engine::config::item::parse_integer(text)
        .and_then(|address| address.try_into().ok())
        .ok_or("expected 0 to 65535")
}

pub fn run(args: Args) -> Result<(), Failure> {
    #[cfg(not(feature = "opcua"))]
    if args.bus.is_opc_ua_url() {
        return Err(crate::connectors::opcua::left_out().into());
    }
    #[cfg(feature = "opcua")]
    if (args.address.is_none() || args.bus.is_url())
        && let Some(server) = args.browse.server(&args.bus)?
    {
        return super::browse::run(&args.browse, &server);
    }
    let address = args.address.ok_or_else(|| Diagnostic::new("a probe of Modbus needs an --address"))?;
    let bus = args.bus.find()?;
    let block = Block::new(args.table, address, args.count);
    if address.checked_add(args.count - 1).is_none() {
        return Err(Diagnostic::new("--address and --count reach past 65535").into());
    }
    let Around { first, words, outcome, is_complete } = block_on(read_around(&bus, &args, block))?;
    let heading = format!("{}, unit {}, {block}", bus.port, args.unit);
    if words.iter().any(Option::is_some) {
        let mut report = format!(
            "{heading}\n\n{}",
            singles(block, first, &words, if is_complete { "refused" } else { "not read" })
        );
        for (width, names) in [(2, ["u32", "i32", "f32"]), (4, ["u64", "i64", "f64"])] {
            let table = combinations(block, first, &words, width, names);
            if !table.is_empty() && !block.table.holds_bits() {
                report += &format!("\n{table}");
            }
        }
        io::stdout().write_all(report.as_bytes()).map_err(Failure::writing)?;
    }
    outcome.map_err(|fault| Failure::Other(format!("{heading}: {fault}{}", fault.hint(&bus.port))))
}

struct Around {
    /// The address of the first of the words.
    first: u16,
    words: Vec<Option<u16>>,
    /// How the read of the block itself went.
    outcome: Result<(), Fault>,
    /// Whether every neighbour was either read or refused.
    is_complete: bool,
}

async fn read_around(bus: &Bus, args: &Args, block: Block) -> Around {
    let (mut client, pace) = (Client::new(bus), Pace { timeout: bus.timeout, pause: bus.pause });
    let first = block.address.saturating_sub(args.neighbours);
    let last = (block.address + (block.count - 1)).saturating_add(args.neighbours);
    let mut words = vec![None; usize::from(last - first) + 1];
    let mut fetch = async |address: u16, count: u16, words: &mut [Option<u16>]| {
        let read = client.read(args.unit, Block { address, count, ..block }, pace).await?;
        words[usize::from(address - first)..]
            .iter_mut()
            .zip(read)
            .for_each(|(slot, word)| *slot = slot.or(Some(word)));
        Ok(())
    };
    let outcome: Result<(), Fault> = fetch(block.address, block.count, &mut words).await;
    if outcome.as_ref().is_err_and(|fault| !fault.is_refusal()) {
        return Around { first, words, outcome, is_complete: false };
    }
    // Pairs first, as many meters refuse to give half a float.
    for count in [2, 1] {
        for address in (first..=last).filter(|address| last - address >= count - 1) {
            let is_missing =
                words[usize::from(address - first)..][..count.into()].iter().all(Option::is_none);
            if is_missing
                && let Err(fault) = fetch(address, count, &mut words).await
                && !fault.is_refusal()
            {
                note(format_args!("warning: left out the neighbours from address {address} on: {fault}"));
                return Around { first, words, outcome, is_complete: false };
            }
        }
    }
    Around { first, words, outcome, is_complete: true }
}

/// An address, marked if it was asked for.
fn label(block: Block, address: usize) -> String {
    let is_asked =
        (block.address.into()..usize::from(block.address) + usize::from(block.count)).contains(&address);
    format!("{} {address}", if is_asked { '*' } else { ' ' })
}

fn show(words: &[u16], kind: Kind, order: usize) -> String {
    match decode(words, kind, ORDERS[order].1) {
        Some(Raw::Text(text)) => text.replace(|c: char| !c.is_ascii_graphic() && c != ' ', "."),
        raw => raw.map_or("-".into(), |raw| raw.to_string()),
    }
}

/// `gap` stands for a missing word.
fn singles(block: Block, first: u16, words: &[Option<u16>], gap: &str) -> text::Table {
    let headings: &[&str] = match block.table.holds_bits() {
        true => &["  ADDRESS", "VALUE"],
        false => {
            &["  ADDRESS", "HEX", ">u16", ">i16", ">u16 BADC", ">i16 BADC", ">bcd16", "BITS 15..0", "TEXT"]
        }
    };
    let mut table = text::Table::new(headings.iter().copied());
    let (unsigned, signed) = (Kind::Unsigned { words: 1 }, Kind::Signed { words: 1 });
    for (address, word) in (first.into()..).zip(words) {
        let cells = match *word {
            None => vec![gap.into()],
            Some(bit) if block.table.holds_bits() => vec![(bit == 1).to_string()],
            Some(word) => {
                let numbers =
                    [(unsigned, 0), (signed, 0), (unsigned, 2), (signed, 2), (Kind::Bcd { words: 1 }, 0)];
                let mut cells = vec![format!("0x{word:04X}")];
                cells.extend(numbers.map(|(kind, order)| show(&[word], kind, order)));
                cells.extend([
                    format!("{:08b} {:08b}", word >> 8, word & 0xFF),
                    show(&[word], Kind::Text { words: 1 }, 0),
                ]);
                cells
            }
        };
        table.row([label(block, address)].into_iter().chain(cells));
    }
    table
}

/// Each run of `width` words, in each order, as unsigned, signed and float.
fn combinations(block: Block, first: u16, words: &[Option<u16>], width: u8, names: [&str; 3]) -> text::Table {
    let headings = names.map(|name| format!(">{name}"));
    let mut table =
        text::Table::new(["  ADDRESS", "ORDER"].into_iter().chain(headings.iter().map(String::as_str)));
    let kinds =
        [Kind::Unsigned { words: width }, Kind::Signed { words: width }, Kind::Float { words: width }];
    for (address, run) in (first.into()..).zip(words.windows(width.into())) {
        let Some(run) = run.iter().copied().collect::<Option<Vec<u16>>>() else { continue };
        for (order, (name, _)) in ORDERS.iter().enumerate() {
            let values = kinds.map(|kind| show(&run, kind, order));
            table.row([label(block, address), name.to_string()].into_iter().chain(values));
        }
    }
    table
}
