//! Errors in a config, a register map or SQL, shown with the file, the line, a caret and a mend.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

/// A text that a user wrote, and what to call it in messages.
#[derive(Clone, Debug)]
pub struct SourceText {
    pub name: String,
    pub text: String,
}

/// A range of bytes in a [`SourceText`].
#[derive(Clone)]
pub struct Place {
    pub source: Arc<SourceText>,
    pub range: Range<usize>,
}

impl Place {
    /// The whole of a text that came from an argument rather than a file.
    pub fn whole(name: &str, text: &str) -> Place {
        Place { source: Arc::new(SourceText { name: name.into(), text: text.into() }), range: 0..text.len() }
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { place: Some(self.clone()), ..Diagnostic::new(message) }
    }

    /// The line and column, both from 1.
    pub fn position(&self) -> (usize, usize) {
        let before = self.source.text.get(..self.range.start).unwrap_or(&self.source.text);
        let line = before.rsplit('\n').next().unwrap_or("");
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }
}

impl fmt::Debug for Place {
    // Never the text: a config may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (line, column) = self.position();
        write!(f, "{}:{line}:{column}", self.source.name)
    }
}

/// A value and where it was written. Equality ignores the place, so a moved line is no change.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Located<String> {
    /// The place of a range of the value, which may be written as a TOML string with escapes.
    pub fn place_of(&self, range: Range<usize>) -> Place {
        let raw = self.place.source.text.get(self.place.range.clone()).unwrap_or("");
        let offset = |wanted| match raw == self.value {
            true => wanted,
            false => offset_in_toml_string(raw, &self.value, wanted),
        };
        let start = self.place.range.start;
        Place {
            source: self.place.source.clone(),
            range: start + offset(range.start)..start + offset(range.end),
        }
    }
}

fn offset_in_toml_string(raw: &str, value: &str, wanted: usize) -> usize {
    let has_escapes = raw.starts_with('"');
    let multiline = raw.starts_with("\"\"\"") || raw.starts_with("'''");
    let mut rest = raw.get(if multiline { 3 } else { 1 }..).unwrap_or("");
    if multiline {
        rest = rest.strip_prefix("\r\n").or(rest.strip_prefix('\n')).unwrap_or(rest);
    }
    for (at, character) in value.char_indices() {
        while has_escapes && ["\\\n", "\\\r", "\\ ", "\\\t"].iter().any(|start| rest.starts_with(start)) {
            rest = rest[1..].trim_start();
        }
        if at >= wanted {
            break;
        }
        let written = match rest.as_bytes() {
            [b'\\', b'x', ..] if has_escapes => 4,
            [b'\\', b'u', ..] if has_escapes => 6,
            [b'\\', b'U', ..] if has_escapes => 10,
            [b'\\', ..] if has_escapes => 2,
            [b'\r', b'\n', ..] if character == '\n' => 2,
            _ => character.len_utf8(),
        };
        rest = rest.get(written..).unwrap_or("");
    }
    raw.len() - rest.len()
}

/// An error or a warning about something that a user wrote.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub message: String,
    pub place: Option<Place>,
    pub help: Option<String>,
    /// False where the line may hold a secret.
    pub quotes_line: bool,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Diagnostic { message: message.into(), place: None, help: None, quotes_line: true }
    }

    /// The same, at a place.
    pub fn at(self, place: &Place) -> Self {
        Diagnostic { place: Some(place.clone()), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Diagnostic { help: Some(help.into()), ..self }
    }

    /// Adds "did you mean" if one of `known` is close to `word`.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(word, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// The message and its position on one line, for a log or the status.
    pub fn summary(&self) -> String {
        let place = self.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        let help = self.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        printable(&format!("{place}{}{help}", self.message))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", printable(&self.message))?;
        if let Some(place) = &self.place {
            write!(f, "\n  --> {place}")?;
            if self.quotes_line {
                quote_line(f, place)?;
            }
        }
        match &self.help {
            Some(help) => write!(f, "\n  help: {}", printable(help)),
            None => Ok(()),
        }
    }
}

fn quote_line(f: &mut fmt::Formatter, place: &Place) -> fmt::Result {
    const CONTEXT_CHARS: usize = 100;
    let text = &place.source.text;
    let (before, after) = text.split_at_checked(place.range.start).unwrap_or((text, ""));
    let before = before.rsplit('\n').next().unwrap_or("");
    let before = match before.char_indices().rev().nth(CONTEXT_CHARS) {
        Some((cut, _)) => format!("...{}", &before[cut..]),
        None => before.into(),
    };
    let after = abridged(after.lines().next().unwrap_or(""), CONTEXT_CHARS);
    let marked = after.get(..place.range.len()).unwrap_or(&after);
    let [before, after, marked] = [&before, &after, marked].map(|part| printable(&part.replace('\t', "  ")));
    let number = place.position().0.to_string();
    let (gutter, indent) = (" ".repeat(number.len()), " ".repeat(before.width()));
    write!(f, "\n  {number} | {before}{after}\n  {gutter} | {indent}{}", "^".repeat(marked.width().max(1)))
}

/// The name in `known` that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = abridged(word, 64).to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&word, &abridged(name, 64).to_lowercase()), name))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Escapes control characters, so that a user's text stays on its line in a log or a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => out.extend(character.escape_default()),
            false => out.push(character),
        }
    }
    out
}

/// At most `limit` characters of `text`, with a mark where it was cut.
pub fn abridged(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_finds_a_word_behind_toml_escapes() {
        let value = "a \"é\" wrong".to_string();
        for raw in [r#""a \"\u00e9\" wrong""#, "'''\na \"é\" wrong'''", "\"\"\"a \"é\" \\\n   wrong\"\"\""]
        {
            let located = Located { value: value.clone(), place: Place::whole("f", raw) };
            assert_eq!(&raw[located.place_of(7..12).range], "wrong");
        }
    }

    #[test]
    fn shows_file_line_caret_and_mend() {
        let place = Place { range: 9..14, ..Place::whole("weir.toml", "[a]\r\nx = évry\r\n") };
        assert_eq!(
            place.error("unknown").suggest("évry", ["every", "unit"]).to_string(),
            "unknown\n  --> weir.toml:2:5\n  2 | x = évry\n    |     ^^^^\n  help: did you mean `every`?"
        );
    }
}
