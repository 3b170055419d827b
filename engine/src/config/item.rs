//! Values as they were written, in TOML or in a register map, and their conversion to settings.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::decimal::Decimal;
use crate::diagnostic::{Diagnostic, Located, Place, abridged, closest};
use crate::units::{GIB, format_duration, format_size, parse_duration, parse_size};
use crate::value::Value;

pub type Parsed<T> = Result<T, Diagnostic>;

const MAX_NAME_BYTES: usize = 128;

/// The default of a node's `memory`.
pub const DEFAULT_CAP_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Item {
    /// For an element of a list, the list's key.
    pub key: String,
    pub key_place: Place,
    pub value: Written,
    pub place: Place,
}

#[derive(Clone)]
pub enum Written {
    Text(String),
    /// Kept as text, so that nothing is rounded before its use is known.
    Number(String),
    Flag(bool),
    List(Vec<Item>),
    Table(Vec<Item>),
}

/// A table whose keys have been checked against those it may have.
pub struct Section<'a> {
    pub item: &'a Item,
    entries: &'a [Item],
    known: Vec<&'static str>,
}

impl Item {
    pub fn wrong(&self, expected: impl Display) -> Diagnostic {
        self.place.error(format!("`{}` must be {expected}", self.key))
    }

    pub fn entries(&self) -> Parsed<&[Item]> {
        match &self.value {
            Written::Table(entries) => Ok(entries),
            Written::List(_) => Err(self.wrong("a table").help("use single brackets, as in [source.NAME]")),
            _ => Err(self.wrong("a table")),
        }
    }

    /// The tables `[kind.NAME]`, where this is `kind`.
    pub fn named(&self) -> Parsed<&[Item]> {
        let items = self.entries()?;
        match items.iter().find(|item| !matches!(item.value, Written::Table(_) | Written::List(_))) {
            Some(item) => {
                let error = item.key_place.error(format!("this {} has no name", self.key));
                Err(error.help(format!("start it with [{}.NAME]", self.key)))
            }
            None => Ok(items),
        }
    }

    /// Refuses any key that is in none of the groups.
    pub fn section(&self, groups: &[&[&'static str]]) -> Parsed<Section<'_>> {
        let (entries, known) = (self.entries()?, groups.concat());
        let Some(stranger) = entries.iter().find(|entry| !known.contains(&entry.key.as_str())) else {
            return Ok(Section { item: self, entries, known });
        };
        let message = format!("unknown key `{}` in `{}`", abridged(&stranger.key, 64), self.key);
        let error = stranger.key_place.error(message).help(format!("the keys here are {}", known.join(", ")));
        Err(error.suggest(&stranger.key, known))
    }

    /// A list, or a single value as a list of one.
    pub fn list<T>(&self, read: impl FnMut(&Item) -> Parsed<T>) -> Parsed<Vec<T>> {
        match &self.value {
            Written::List(items) => items.iter().map(read).collect(),
            _ => std::iter::once(self).map(read).collect(),
        }
    }

    pub fn nonempty_list<T>(&self, read: impl FnMut(&Item) -> Parsed<T>) -> Parsed<Vec<T>> {
        Some(self.list(read)?)
            .filter(|list| !list.is_empty())
            .ok_or_else(|| self.wrong("a list of at least one"))
    }

    pub fn text(&self) -> Parsed<String> {
        match &self.value {
            Written::Text(text) => Ok(text.clone()),
            _ => Err(self.wrong("text in quotes")),
        }
    }

    pub fn nonempty_text(&self) -> Parsed<String> {
        Some(self.text()?)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| self.wrong("more than an empty text"))
    }

    pub fn located(&self) -> Parsed<Located<String>> {
        Ok(Located { value: self.nonempty_text()?, place: self.place.clone() })
    }

    /// The key, as the name of what its table defines.
    pub fn name(&self) -> Parsed<String> {
        let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
        match (1..=MAX_NAME_BYTES).contains(&self.key.len()) && self.key.chars().all(allowed) {
            true => Ok(self.key.clone()),
            false => Err(self
                .key_place
                .error(format!("`{}` cannot be a name", abridged(&self.key, 64)))
                .help(format!("use letters, digits, `_`, `-` and `.`, in {MAX_NAME_BYTES} bytes at most"))),
        }
    }

    pub fn located_name(&self) -> Parsed<Located<String>> {
        Ok(Located { value: self.name()?, place: self.key_place.clone() })
    }

    /// A number or a text, for values that may be written either way.
    pub fn word(&self) -> &str {
        match &self.value {
            Written::Text(text) | Written::Number(text) => text.trim(),
            _ => "",
        }
    }

    pub fn flag(&self) -> Parsed<bool> {
        match self.value {
            Written::Flag(flag) => Ok(flag),
            _ => Err(self.wrong("true or false, without quotes")),
        }
    }

    pub fn integer<T: TryFrom<i128> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Parsed<T> {
        parse_integer(self.word())
            .and_then(|number| T::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                self.wrong(format_args!("a whole number from {} to {}", range.start(), range.end()))
            })
    }

    pub fn decimal(&self) -> Parsed<Decimal> {
        Decimal::parse(self.word())
            .filter(|number| number.nearest().is_finite())
            .ok_or_else(|| self.wrong("a number"))
    }

    /// A text, a number or a flag, as the value of a column.
    pub fn scalar(&self) -> Parsed<Value> {
        match &self.value {
            Written::Text(text) => Ok(Value::text(text)),
            Written::Flag(flag) => Ok(Value::Bool(*flag)),
            Written::Number(text) => match parse_integer(text) {
                Some(whole) => Ok(Value::exact(whole)),
                None => Ok(Value::float(self.decimal()?.nearest())),
            },
            _ => Err(self.wrong("a text, a number, true or false")),
        }
    }

    pub fn duration(&self) -> Parsed<Duration> {
        parse_duration(self.word()).map_err(|problem| self.wrong("a duration in quotes").help(problem))
    }

    /// A duration above zero.
    pub fn period(&self) -> Parsed<Duration> {
        Some(self.duration()?)
            .filter(|period| !period.is_zero())
            .ok_or_else(|| self.wrong("longer than zero"))
    }

    pub fn duration_ms(&self) -> Parsed<i64> {
        Ok(self.duration()?.as_millis() as i64)
    }

    pub fn period_ms(&self) -> Parsed<i64> {
        Ok(self.period()?.as_millis() as i64)
    }

    /// A node's `memory`, up to what a 32-bit process can address.
    pub fn cap(&self) -> Parsed<usize> {
        Ok(self.size(1..=2 * GIB)? as usize)
    }

    pub fn duration_within(&self, range: RangeInclusive<Duration>) -> Parsed<Duration> {
        let [least, most] = [*range.start(), *range.end()].map(format_duration);
        Some(self.duration()?)
            .filter(|duration| range.contains(duration))
            .ok_or_else(|| self.wrong(format_args!("from {least} to {most}")))
    }

    pub fn size(&self, range: RangeInclusive<u64>) -> Parsed<u64> {
        match parse_size(self.word()).map_err(|problem| self.wrong("a size in quotes").help(problem))? {
            bytes if bytes < *range.start() => {
                Err(self.wrong(format_args!("at least {}", format_size(*range.start()))))
            }
            bytes if bytes > *range.end() => {
                Err(self.wrong(format_args!("at most {}", format_size(*range.end()))))
            }
            bytes => Ok(bytes),
        }
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        if let Some((_, choice)) = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.word())) {
            return Ok(choice.clone());
        }
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        Err(self.wrong(format_args!("one of {}", words.join(", "))).suggest(self.word(), words))
    }

    pub fn path(&self, folder: &Path) -> Parsed<PathBuf> {
        Ok(folder.join(self.nonempty_text()?))
    }

    /// The position in `names` of the name that this item holds.
    pub fn reference<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Parsed<usize> {
        let name = self.text()?;
        names.clone().position(|known| known == name).ok_or_else(|| {
            let (kind, name) = (&self.key, abridged(&name, 64));
            self.place.error(format!("there is no {kind} named `{name}`")).help(match closest(&name, names) {
                Some(known) => format!("did you mean `{known}`?"),
                None => format!("define it as [{kind}.{name}]"),
            })
        })
    }
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Item> {
        debug_assert!(self.known.contains(&key), "`{key}` is read but not listed");
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn need(&self, key: &str) -> Parsed<&'a Item> {
        self.get(key).ok_or_else(|| self.item.key_place.error(format!("`{}` has no `{key}`", self.item.key)))
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&'a Item) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(&'a Item) -> Parsed<T>) -> Parsed<T> {
        self.get(key).map_or(Ok(default), read)
    }

    /// Refuses keys that would have no effect.
    pub fn refuse(&self, keys: &[&str], reason: &str) -> Parsed<()> {
        match keys.iter().find_map(|key| self.get(key)) {
            Some(item) => Err(item.key_place.error(format!("`{}` {reason}", item.key))),
            None => Ok(()),
        }
    }
}

pub fn too_small(place: &Place, cap_bytes: usize, least_bytes: usize) -> Diagnostic {
    place
        .error(format!("a memory cap of {} is too small for even one key", format_size(cap_bytes as u64)))
        .help(format!("set `memory` to at least \"{}KiB\"", least_bytes.div_ceil(1024)))
}

/// Reads decimal, or hexadecimal as manuals write it: `0x1A` or `1Ah`.
pub fn parse_integer(text: &str) -> Option<i128> {
    let text = text.to_ascii_lowercase();
    match text.strip_prefix("0x").or(text.strip_suffix('h')) {
        Some(hex) => i128::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}
