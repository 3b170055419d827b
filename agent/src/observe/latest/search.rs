//! Finding devices and keys by name, a page at a time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::key::BEFORE_TOPIC;
use super::{Entry, Latest, StreamValues, columns, entry_bytes};

/// A page ends with the key that takes it past this size.
const PAGE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Search {
    /// Only these streams, or with none all but the built-in ones.
    pub streams: Vec<String>,
    /// Only this very key.
    pub key: Option<String>,
    /// In lower case. Each must be in the key, the topic or the stream's name.
    pub words: Vec<String>,
    /// How many matches to pass over.
    pub first: usize,
    /// The most keys to give of one stream.
    pub each: Option<usize>,
}

#[derive(Default, Serialize)]
pub struct Found {
    pub keys: Vec<FoundKey>,
    /// The streams that have a match.
    pub streams: BTreeMap<String, FoundStream>,
    /// Rows have lately come faster than they are looked at, so newer values may have been missed.
    pub is_sample: bool,
}

#[derive(Serialize)]
pub struct FoundKey {
    pub stream: String,
    pub key: String,
    pub topic: String,
    pub at: i64,
    pub columns: String,
    pub left_out: usize,
}

#[derive(Default, Serialize)]
pub struct FoundStream {
    pub matches: usize,
    pub forgotten: u64,
}

struct Match<'a> {
    values: &'a StreamValues,
    /// The key and the topic.
    label: &'a str,
    entry: &'a Entry,
}

impl Match<'_> {
    fn key_and_topic(&self) -> (&str, &str) {
        self.label.rsplit_once(BEFORE_TOPIC).unwrap_or((self.label, ""))
    }

    fn has_in_name(&self, words: &[String]) -> bool {
        words.is_empty() || contains_words(&format!("{}/{}", self.values.name, self.label), words)
    }

    fn has_in_values(&self, words: &[String]) -> bool {
        let texts =
            [self.values.name.as_str(), self.label].into_iter().chain(columns::texts(&self.entry.columns));
        contains_words(&texts.collect::<Vec<_>>().join("\n"), words)
    }
}

/// `words` are in lower case.
pub fn contains_words(text: &str, words: &[String]) -> bool {
    let text = text.to_lowercase();
    words.iter().all(|word| text.contains(word))
}

/// Sorts `m2` before `m10`.
fn natural_order(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
}

impl Latest {
    pub fn search(&self, search: &Search) -> Found {
        let mut matches = self.matches(search, |found| found.has_in_name(&search.words));
        if matches.is_empty() {
            // A meter is also known by its tenant or its serial number.
            matches = self.matches(search, |found| found.has_in_values(&search.words));
        }
        let mut found = Found::default();
        let mut bytes = 0;
        for (index, one) in matches.iter().enumerate() {
            let Match { values, label, entry } = one;
            let stream = found.streams.entry(values.name.clone()).or_default();
            stream.matches += 1;
            stream.forgotten = values.forgotten;
            let is_wanted = index >= search.first && search.each.is_none_or(|each| stream.matches <= each);
            if is_wanted && bytes < PAGE_BYTES {
                let (key, topic) = one.key_and_topic();
                bytes += entry_bytes(label, entry);
                found.keys.push(FoundKey {
                    stream: values.name.clone(),
                    key: key.into(),
                    topic: topic.into(),
                    at: entry.at,
                    columns: entry.columns.to_string(),
                    left_out: entry.left_out,
                });
            }
        }
        found
    }

    /// Devices come before what rules make of them, and a key that has the last word before one whose
    /// stream's name has it.
    fn matches(&self, search: &Search, is_match: impl Fn(&Match) -> bool) -> Vec<Match<'_>> {
        let mut matches = Vec::new();
        for values in &self.streams {
            let is_searched = if search.streams.is_empty() {
                !values.is_built_in
            } else {
                search.streams.contains(&values.name)
            };
            if !is_searched {
                continue;
            }
            let start = matches.len();
            for (label, entry) in &values.entries {
                let found = Match { values, label, entry };
                if search.key.as_ref().is_none_or(|key| key == found.key_and_topic().0) && is_match(&found) {
                    matches.push(found);
                }
            }
            matches[start..].sort_by(|a, b| natural_order(a.label).cmp(natural_order(b.label)));
        }
        let last_word = &search.words[search.words.len().saturating_sub(1)..];
        matches
            .sort_by_cached_key(|found| (!found.values.is_source, !contains_words(found.label, last_word)));
        matches
    }
}
