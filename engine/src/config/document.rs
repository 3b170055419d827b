//! From TOML text to one tree of items: syntax, merging, and hiding secrets.

use std::ops::Range;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::item::{Item, Parsed, Written};
use crate::diagnostic::{Diagnostic, Place, SourceText};

/// Parses one file. Its places point into a copy of the text in which secrets are starred out, so
/// no later error can quote one.
pub fn parse(source: SourceText) -> Parsed<Item> {
    let table = match DeTable::parse(&source.text) {
        Ok(table) => DeValue::Table(table.into_inner()),
        Err(error) => return Err(syntax_error(&source, &error)),
    };
    let mut shown = source.text.clone().into_bytes();
    for (key, value) in table.as_table().into_iter().flatten() {
        if !["source", "rule", "rollup", "table", "alarm"].contains(&key.get_ref().as_ref()) {
            hide_secrets(key.get_ref(), value.get_ref(), value.span(), &mut shown);
        }
    }
    let shown =
        Arc::new(SourceText { name: source.name.clone(), text: String::from_utf8_lossy(&shown).into() });
    let start = Place { source: shown, range: 0..0 };
    Ok(item(&source.name, start, &table, 0..0))
}

fn item(key: &str, key_place: Place, value: &DeValue, range: Range<usize>) -> Item {
    let at = |range| Place { source: key_place.source.clone(), range };
    let value = match value {
        DeValue::String(text) => Written::Text(text.to_string()),
        DeValue::Datetime(time) => Written::Text(time.to_string()),
        DeValue::Boolean(flag) => Written::Flag(*flag),
        DeValue::Float(number) => Written::Number(number.as_str().into()),
        DeValue::Integer(number) => Written::Number(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or(String::new(), |whole| whole.to_string()),
        ),
        DeValue::Array(values) => Written::List(
            values.iter().map(|value| item(key, at(value.span()), value.get_ref(), value.span())).collect(),
        ),
        DeValue::Table(entries) => Written::Table(
            entries
                .iter()
                .map(|(key, value)| item(key.get_ref(), at(key.span()), value.get_ref(), value.span()))
                .collect(),
        ),
    };
    Item { key: key.into(), place: at(range), key_place, value }
}

/// Generous, because a misspelt key holds a secret too.
fn suggests_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    ["pas", "pw", "token", "secret", "auth", "user", "header", "key", "bearer"]
        .iter()
        .any(|mark| text.contains(mark))
}

fn hide_secrets(key: &str, value: &DeValue, range: Range<usize>, shown: &mut [u8]) {
    let hidden = match value {
        DeValue::Table(entries) => {
            for (inner, value) in entries {
                let key = if key.to_lowercase().starts_with("header") { key } else { inner.get_ref() };
                hide_secrets(key, value.get_ref(), value.span(), shown);
            }
            return;
        }
        DeValue::Array(values) => {
            return values.iter().for_each(|value| hide_secrets(key, value.get_ref(), value.span(), shown));
        }
        DeValue::String(text) if holds_token(text) => range,
        _ if suggests_secret(key) && !key.contains("_file") => range,
        _ => return,
    };
    for byte in shown.get_mut(hidden).into_iter().flatten().filter(|byte| !b"\"'\r\n".contains(byte)) {
        *byte = b'*';
    }
}

/// Whether text looks like a URL with a part where a token may be.
fn holds_token(text: &str) -> bool {
    let has_path =
        text.split_once("://").is_some_and(|(scheme, rest)| !scheme.ends_with("rtu") && rest.contains('/'));
    has_path || text.contains(['@', '?'])
}

fn syntax_error(source: &SourceText, error: &toml::de::Error) -> Diagnostic {
    let range = error.span().unwrap_or(0..0);
    let (before, after) = source.text.split_at_checked(range.start).unwrap_or(("", ""));
    let line = [before.rsplit('\n').next(), after.lines().next()].map(Option::unwrap_or_default).concat();
    let table = before.lines().rfind(|line| line.trim_start().starts_with('[')).unwrap_or("");
    let mut diagnostic = Place { range, ..Place::whole(&source.name, &source.text) }.error(error.message());
    // A line without `=` may be the rest of a secret that was pasted with a line break.
    let is_tail = !line.contains(['=', '[']) && (table.contains("broker") || table.contains("sink"));
    diagnostic.quotes_line =
        !(suggests_secret(&line) || holds_token(&line) || table.contains("header") || is_tail);
    if line.contains(['“', '”', '„', '‘', '’']) {
        diagnostic.help("this line has typographic quotes; use plain ones")
    } else if line.contains('\u{a0}') {
        diagnostic.help("this line has a no-break space; type its spaces again")
    } else if error.message().contains("duplicate") {
        diagnostic.help("each name and key can be defined once")
    } else if error.message().contains("escape") {
        diagnostic.help("put text that holds a backslash in single quotes")
    } else {
        diagnostic
    }
}

/// Adds a later file's tables and rollups to those so far.
pub fn merge(all: &mut Item, later: Item) -> Parsed<()> {
    let (Written::Table(groups), Written::Table(later)) = (&mut all.value, later.value) else {
        return Ok(());
    };
    for addition in later {
        let Some(group) = groups.iter_mut().find(|group| group.key == addition.key) else {
            groups.push(addition);
            continue;
        };
        match (&mut group.value, addition.value) {
            (Written::List(items), Written::List(more)) => items.extend(more),
            (Written::Table(items), Written::Table(more)) => {
                for item in more {
                    if let Some(first) = items.iter().find(|first| first.key == item.key) {
                        let error =
                            item.key_place.error(format!("`{}.{}` is defined twice", group.key, item.key));
                        return Err(error.help(format!("the first is at {}", first.key_place)));
                    }
                    items.push(item);
                }
            }
            _ => {
                let message = format!("`{}` has another form at {}", group.key, group.key_place);
                return Err(addition.key_place.error(message).help("write [[rollup]], but [source.NAME]"));
            }
        }
    }
    Ok(())
}
