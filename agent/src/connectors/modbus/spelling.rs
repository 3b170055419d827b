//! The ways in which manuals and register maps spell tables, types and byte orders.

use weir_engine::config::item::{Item, Parsed};
use weir_engine::diagnostic::abridged;
use weir_engine::number_types::{Coding, NumberType};

use super::field::{Kind, Order, Table};
use crate::files::csv::squeezed;

pub const ORDERS: [(&str, Order); 4] = [
    ("ABCD", Order { reverse_words: false, swap_bytes: false }),
    ("CDAB", Order { reverse_words: true, swap_bytes: false }),
    ("BADC", Order { reverse_words: false, swap_bytes: true }),
    ("DCBA", Order { reverse_words: true, swap_bytes: true }),
];

/// The types that are no numbers, each under its own name first.
const OTHER_KINDS: &[(&[&str], Kind)] = &[
    (&["string", "str", "text", "ascii"], Kind::Text { words: 0 }),
    (&["bit", "bool", "boolean"], Kind::Bit(0)),
];

fn kind_named(name: &str) -> Option<Kind> {
    let Some(NumberType { coding, bytes }) = NumberType::named(name) else {
        return OTHER_KINDS.iter().find(|(names, _)| names.contains(&name)).map(|(_, kind)| *kind);
    };
    let words = (bytes / 2) as u8;
    Some(match coding {
        Coding::Unsigned if bytes == 1 => Kind::Byte { signed: false },
        Coding::Signed if bytes == 1 => Kind::Byte { signed: true },
        Coding::Unsigned => Kind::Unsigned { words },
        Coding::Signed => Kind::Signed { words },
        Coding::Float => Kind::Float { words },
        Coding::Bcd => Kind::Bcd { words },
    })
}

/// A table by its name, its function code, or the prefix of its references.
pub fn table_named(text: &str) -> Option<Table> {
    let text = squeezed(text);
    Some(match text.trim_start_matches("read").trim_start_matches("fc").trim_end_matches('s') {
        "coil" | "1" | "01" | "0x01" | "0x" => Table::Coil,
        "discrete" | "discreteinput" | "di" | "2" | "02" | "0x02" | "1x" => Table::Discrete,
        "holding" | "holdingregister" | "modbusholdingregister" | "hr" | "3" | "03" | "0x03" | "4x" => {
            Table::Holding
        }
        "input" | "inputregister" | "modbusinputregister" | "ir" | "4" | "04" | "0x04" | "3x" => Table::Input,
        _ => return None,
    })
}

pub fn table(item: &Item) -> Parsed<Table> {
    let names = ["coil", "discrete", "holding", "input"];
    table_named(item.word())
        .ok_or_else(|| item.wrong("coil, discrete, holding or input").suggest(item.word(), names))
}

pub fn order(item: &Item) -> Parsed<Order> {
    match squeezed(item.word()).as_str() {
        "ab" => Ok(ORDERS[0].1),
        "ba" => Ok(ORDERS[2].1),
        letters => ORDERS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(letters))
            .map(|(_, order)| *order)
            .ok_or_else(|| {
                item.wrong("ABCD, CDAB, BADC or DCBA")
                    .help("A is the highest byte, so CDAB has the low word first")
            }),
    }
}

/// A type, and the order that its ending implies, as in `uint32be`. A string without a length has
/// no words.
pub fn kind(item: &Item) -> Parsed<(Kind, Option<Order>)> {
    let text = squeezed(item.word());
    let sized = || Some(Kind::Text { words: text.strip_prefix("string")?.parse().ok()? });
    if let Some(kind) = kind_named(&text).or_else(sized) {
        return Ok((kind, None));
    }
    for (ending, (_, order)) in ["be", "sw", "sb", "le"].into_iter().zip(ORDERS) {
        match text.strip_suffix(ending).and_then(kind_named) {
            Some(Kind::Text { words }) if ending == "le" => {
                return Ok((Kind::Text { words }, Some(ORDERS[2].1)));
            }
            Some(kind) => return Ok((kind, Some(order))),
            None => {}
        }
    }
    let names: Vec<&str> =
        NumberType::own_names().chain(OTHER_KINDS.iter().map(|(names, _)| names[0])).collect();
    let error = item.place.error(format!("unknown type `{}`", abridged(item.word(), 64)));
    Err(error.help(format!("the types are {}", names.join(", "))))
}
