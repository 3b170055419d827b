//! Variables, and the placeholders `{gateway}` and `{vars.NAME}` that they fill in.

use std::collections::{BTreeMap, BTreeSet};

use weir_engine::config::item::{Item, Parsed, Written};
use weir_engine::diagnostic::{Place, abridged};
use weir_engine::units::format_size;
use weir_engine::value::Value;

use super::agent;

/// A rule's journal repeats the value of each `var()` at every commit.
const MAX_VALUE_BYTES: usize = 4 << 10;
/// How long a chain of variables that use each other may be.
const MAX_DEPTH: usize = 8;
/// What all the placeholders of a config may add to it.
const MAX_ADDED_BYTES: usize = 256 << 10;
/// The keys that hold SQL, by their top-level table.
const SQL_KEYS: [(&str, &str); 3] = [("rule", "sql"), ("alarm", "when"), ("alarm", "clear")];

/// How the error for an undefined variable starts.
pub const UNDEFINED_VARIABLE: &str = "there is no variable called";

enum Piece<'a> {
    Text(&'a str),
    Gateway,
    Variable(&'a str),
}

/// Splits off the first piece of a text. Other braces are text, since topics have their own placeholders.
fn first_piece(text: &str) -> (Piece<'_>, &str) {
    if let Some(rest) = text.strip_prefix("{gateway}") {
        return (Piece::Gateway, rest);
    }
    if let Some(rest) = text.strip_prefix("{vars.") {
        let (name, rest) = rest.split_once('}').unwrap_or((text, ""));
        return (Piece::Variable(name), rest);
    }
    let next_brace = text.match_indices('{').map(|(at, _)| at).find(|at| *at > 0);
    let (plain, rest) = text.split_at(next_brace.unwrap_or(text.len()));
    (Piece::Text(plain), rest)
}

pub struct Variables {
    /// As written, with their own placeholders.
    definitions: BTreeMap<String, Item>,
    /// Those of `vars.toml`, which no default replaces.
    overridden: BTreeSet<String>,
    /// Those that have been filled in.
    values: BTreeMap<String, Written>,
    id: Option<Item>,
    /// The names in all placeholders so far.
    pub used: BTreeSet<String>,
    pub added_bytes: usize,
}

impl Variables {
    /// `id` is `agent.id`, and `overrides` the lines of `vars.toml`.
    pub fn new(id: Option<Item>, overrides: &[Item]) -> Parsed<Variables> {
        let mut variables = Variables {
            definitions: BTreeMap::new(),
            overridden: BTreeSet::new(),
            values: BTreeMap::new(),
            id,
            used: BTreeSet::new(),
            added_bytes: 0,
        };
        variables.add_defaults(overrides)?;
        variables.overridden = variables.definitions.keys().cloned().collect();
        Ok(variables)
    }

    /// The keys of a `[vars]` table. They replace earlier defaults.
    pub fn add_defaults(&mut self, items: &[Item]) -> Parsed<()> {
        for item in items {
            let name = item.name()?;
            if item.list(Item::scalar).is_err() {
                let error = item.wrong("a text, a number, true, false or a list of those");
                return Err(error.help("write `name = value`; vars.toml has no [vars] line"));
            }
            if !self.overridden.contains(&name) {
                self.values.remove(&name);
                self.definitions.insert(name, item.clone());
            }
        }
        Ok(())
    }

    /// Every variable, for `var()`.
    pub fn values(&mut self) -> Parsed<BTreeMap<String, Value>> {
        let mut values = BTreeMap::new();
        for (name, definition) in self.definitions.clone() {
            let item = Item { value: self.resolve(&name, &definition.place, 0)?, ..definition };
            let value = match item.value {
                Written::List(_) => Value::Array(item.list(Item::scalar)?.into()),
                _ => item.scalar()?,
            };
            values.insert(name, value);
        }
        Ok(values)
    }

    /// Fills in the placeholders of a whole config.
    pub fn fill_in(&mut self, root: &mut Item) -> Parsed<()> {
        let Written::Table(tables) = &mut root.value else { return Ok(()) };
        for table in tables {
            self.fill_item(&table.key.clone(), table, 0)?;
        }
        Ok(())
    }

    fn fill_item(&mut self, table: &str, item: &mut Item, depth: usize) -> Parsed<()> {
        let is_literal = item.key == "password" || SQL_KEYS.contains(&(table, &item.key));
        match &mut item.value {
            Written::Text(text) if !is_literal && text.contains('{') => {
                let text = std::mem::take(text);
                item.value = self.fill_text(&text, &item.place, depth)?;
                adopt_elements(item);
            }
            Written::List(items) | Written::Table(items) => {
                for inner in items {
                    self.fill_item(table, inner, depth)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn fill_text(&mut self, text: &str, place: &Place, depth: usize) -> Parsed<Written> {
        let mut filled = String::new();
        let mut rest = text;
        while !rest.is_empty() {
            let is_first = rest.len() == text.len();
            let (piece, after) = first_piece(rest);
            rest = after;
            let value = match piece {
                Piece::Text(plain) => {
                    filled += plain;
                    continue;
                }
                Piece::Gateway => Written::Text(self.gateway(place, depth)?),
                Piece::Variable(name) => {
                    self.used.insert(name.into());
                    self.resolve(name, place, depth)?
                }
            };
            self.count(&value, place)?;
            match value {
                whole if is_first && rest.is_empty() => return Ok(whole),
                Written::Text(part) | Written::Number(part) => filled += &part,
                Written::Flag(flag) => filled += &flag.to_string(),
                _ => {
                    return Err(
                        place.error("a list can stand only for a whole value, not for part of a text")
                    );
                }
            }
        }
        Ok(Written::Text(filled))
    }

    fn count(&mut self, value: &Written, place: &Place) -> Parsed<()> {
        self.added_bytes += bytes_of(value);
        if self.added_bytes > MAX_ADDED_BYTES {
            let limit = format_size(MAX_ADDED_BYTES as u64);
            return Err(place.error(format!("placeholders can add {limit} to a config at most")));
        }
        Ok(())
    }

    fn gateway(&mut self, place: &Place, depth: usize) -> Parsed<String> {
        let Some(id) = self.id.clone() else { return Ok(agent::host_name()) };
        self.filled(id, place, depth)?.text()
    }

    fn resolve(&mut self, name: &str, place: &Place, depth: usize) -> Parsed<Written> {
        if let Some(value) = self.values.get(name) {
            return Ok(value.clone());
        }
        let Some(definition) = self.definitions.get(name).cloned() else {
            let error = place.error(format!("{UNDEFINED_VARIABLE} `{}`", abridged(name, 64)));
            let known = self.definitions.keys().map(String::as_str);
            return Err(error.help("define it in [vars] or in vars.toml").suggest(name, known));
        };
        let item = self.filled(definition, place, depth)?;
        if bytes_of(&item.value) > MAX_VALUE_BYTES {
            return Err(item.wrong(format_args!("at most {}", format_size(MAX_VALUE_BYTES as u64))));
        }
        self.values.insert(name.into(), item.value.clone());
        Ok(item.value)
    }

    /// A definition that the placeholder at `place` stands for, with its own placeholders filled in.
    fn filled(&mut self, mut definition: Item, place: &Place, depth: usize) -> Parsed<Item> {
        if depth == MAX_DEPTH {
            return Err(
                place.error(format!("variables use each other in a circle, or over {MAX_DEPTH} deep"))
            );
        }
        self.fill_item("vars", &mut definition, depth + 1)?;
        Ok(definition)
    }
}

/// About what a value would take if it were written out.
fn bytes_of(value: &Written) -> usize {
    match value {
        Written::Text(text) | Written::Number(text) => text.len(),
        Written::Flag(_) => 5,
        Written::List(items) | Written::Table(items) => {
            items.iter().map(|item| 3 + bytes_of(&item.value)).sum()
        }
    }
}

/// The elements of a variable's list count as written where it is used.
fn adopt_elements(item: &mut Item) {
    if let Written::List(elements) = &mut item.value {
        for element in elements {
            element.key = item.key.clone();
            element.key_place = item.key_place.clone();
            element.place = item.place.clone();
        }
    }
}
