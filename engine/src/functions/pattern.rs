//! Regular expressions and LIKE, with bounds on their memory and their work.
//!
//! Work is counted in steps, from the pattern and the text alone, so a replay fails the same rows.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex, RegexBuilder};

use super::text::text_of;
use super::{Fault, Outcome, Scratch};
use crate::value::Value;

/// The sizes that a compiled pattern is rounded up to lie between these.
const SMALLEST_BYTES: usize = 512;
const LARGEST_BYTES: usize = 32 << 10;
/// What regex-lite takes for one state. A search may try each state at each byte.
const STATE_BYTES: usize = 32;
/// What parsing takes, before a pattern's size is known.
const PARSING_BYTES_A_BYTE: usize = 128;
const MAX_COMPUTED_LENGTH: usize = 1024;

/// The steps that one call may take. They grow with its text, so that a message of many short rows
/// can cost no more than one long row.
struct Allowance(usize);

impl Allowance {
    const STEPS_A_BYTE: usize = 1024;
    const MOST_STEPS: usize = 64 << 20;

    fn for_text(text: &str) -> Allowance {
        Allowance((text.len() + 256).saturating_mul(Self::STEPS_A_BYTE).min(Self::MOST_STEPS))
    }

    fn spend(&mut self, steps: usize) -> Outcome<()> {
        let left = self.0.checked_sub(steps);
        self.0 =
            left.ok_or_else(|| Fault::new("the pattern takes too much work for a text of this length"))?;
        Ok(())
    }
}

/// A regular expression. One search takes time linear in the text.
#[derive(Clone)]
pub struct Pattern {
    regex: Regex,
    compiled_bytes: usize,
}

impl Pattern {
    /// The most memory that a pattern from a row may take.
    pub const MAX_BYTES: usize = 256 << 10;

    /// For a constant, whose memory the plan counts.
    pub fn new(pattern: &str) -> Outcome<Pattern> {
        // regex-lite does not tell a pattern's size, so it is found by raising the limit.
        let mut compiled_bytes = SMALLEST_BYTES;
        loop {
            match RegexBuilder::new(pattern).size_limit(compiled_bytes).build() {
                Ok(regex) => return Ok(Pattern { regex, compiled_bytes }),
                Err(_) if compiled_bytes < LARGEST_BYTES => compiled_bytes *= 2,
                Err(error) => return Err(Fault::new(format_args!("bad regular expression: {error}"))),
            }
        }
    }

    /// For a pattern that comes from a row.
    pub fn computed(pattern: &str) -> Outcome<Pattern> {
        if pattern.len() > MAX_COMPUTED_LENGTH {
            let limit = MAX_COMPUTED_LENGTH;
            return Err(Fault::new(format_args!("a pattern that is no constant may have {limit} bytes")));
        }
        let pattern = Pattern::new(pattern)?;
        if pattern.memory_bytes() > Self::MAX_BYTES {
            return Err(Fault::new("the pattern has too many groups; write (?:...) for those not used"));
        }
        Ok(pattern)
    }

    /// The compiled form and the state of a search, which notes every group at every state.
    pub fn memory_bytes(&self) -> usize {
        self.compiled_bytes * (3 + self.regex.captures_len())
    }

    pub(super) fn is_match(&self, text: &str) -> Outcome<bool> {
        self.start(text)?;
        Ok(self.regex.is_match(text))
    }

    /// Pays for one pass over the text.
    fn start(&self, text: &str) -> Outcome<Allowance> {
        let mut allowance = Allowance::for_text(text);
        allowance.spend(text.len().saturating_mul(self.states()))?;
        Ok(allowance)
    }

    fn states(&self) -> usize {
        self.compiled_bytes / STATE_BYTES
    }

    /// Whether a search can read far past its match, for the next to read the same text again.
    ///
    /// A search goes on while a branch that it prefers can still match: `<[^>]*>|<` reads to the end
    /// of `<<<<` for each `<`. With no branches, a repeated item that could pass a later match would
    /// have taken that match itself.
    fn can_overshoot(&self) -> bool {
        let marks = ["|", ")?", ")*", ")+", "){"];
        let pattern = self.regex.as_str();
        marks.iter().any(|mark| pattern.contains(mark)) || self.ignores_spaces()
    }

    fn ignores_spaces(&self) -> bool {
        let mut groups = self.regex.as_str().split("(?").skip(1);
        groups.any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'x'))
    }

    /// The same pattern, but each of its items also matches at the end of the text. On a text that is
    /// cut short, its match reaches the cut only if the true search reads that far.
    fn probe(&self, scratch: &Scratch) -> Option<Regex> {
        /// The start of a group, other syntax, or else an item: an escape, a class or a character.
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
            let syntax = r"\(\?[a-zA-Z-]*[:)]|[)|*+?]|\{[^}]*\}";
            let escape = r"\\[xuU]\{\w*\}|\\b\{[a-z-]+\}|\\x..|\\u.{4}|\\U.{8}|\\.";
            let class = r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]";
            Regex::new(&format!(r"(?s)({syntax})|(\((?:\?P?<[^>]*>)?)|{escape}|{class}|."))
                .expect("it is valid")
        });
        if self.ignores_spaces() {
            return None;
        }
        let probe = TOKEN.replace_all(self.regex.as_str(), |token: &Captures| {
            if token.get(1).is_some() {
                token[0].to_owned()
            } else if token.get(2).is_some() {
                "(?:".to_owned()
            } else {
                format!(r"(?:{}|\z)", &token[0])
            }
        });
        let compiled_bytes = 8 * self.compiled_bytes;
        scratch.check_room(PARSING_BYTES_A_BYTE * probe.len() + 4 * compiled_bytes).ok()?;
        RegexBuilder::new(&probe).size_limit(compiled_bytes).build().ok()
    }
}

/// About how many bytes past its match a search has read. `search` runs from its start to the match's end.
fn overshoot_bytes(probe: &Regex, text: &str, search: Range<usize>) -> usize {
    let mut read = 0;
    // The first try is as long as the search, so that all the tries together are linear in what it read.
    let mut ahead = search.len().max(2);
    while search.end + read < text.len() {
        let mut cut = text.len().min(search.end + ahead);
        while !text.is_char_boundary(cut) {
            cut += 1;
        }
        if probe.find_at(&text[..cut], search.start).is_some_and(|found| found.end() < cut) {
            break;
        }
        read = cut - search.end;
        ahead *= 2;
    }
    read
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

pub fn matches(pattern: &Pattern, values: &[Value], _: &Scratch) -> Outcome {
    pattern.is_match(&text_of(&values[0])?).map(Value::Bool)
}

pub fn first_match(pattern: &Pattern, values: &[Value], scratch: &Scratch) -> Outcome {
    let text = text_of(&values[0])?;
    pattern.start(&text)?;
    scratch.keep(Value::text(pattern.regex.find(&text).map_or("", |found| found.as_str())))
}

pub fn replace(pattern: &Pattern, values: &[Value], scratch: &Scratch) -> Outcome {
    /// So few searches cost less than finding out what they cost.
    const FREE_SEARCHES: usize = 16;

    let text = text_of(&values[0])?;
    let template = text_of(&values[2])?;
    let references = template.matches('$').count();
    let mut allowance = pattern.start(&text)?;
    let can_overshoot = pattern.can_overshoot();
    let mut probe = None;
    let mut replaced = String::new();
    let mut done = 0;
    for (searches, captures) in pattern.regex.captures_iter(&text).enumerate() {
        let found = captures.get(0).expect("group 0 is the match").range();
        let mut read_again = 0;
        if can_overshoot && searches >= FREE_SEARCHES {
            read_again = match probe.get_or_insert_with(|| pattern.probe(scratch)) {
                Some(probe) => overshoot_bytes(probe, &text, done..found.end),
                None => text.len() - found.end,
            };
        }
        allowance.spend(read_again.saturating_mul(pattern.states()).saturating_add(template.len()))?;
        // Twice, because the finished text is a copy of the buffer.
        let most_bytes = references.saturating_mul(found.len()).saturating_add(template.len());
        scratch.check_room(most_bytes.saturating_add(replaced.len()).saturating_mul(2))?;
        replaced.push_str(&text[done..found.start]);
        captures.expand(&template, &mut replaced);
        done = found.end;
    }
    scratch.text(|out| write!(out, "{replaced}{}", &text[done..]))
}

/// SQL's LIKE: `%` is any run, `_` is one character, and a backslash before either makes it literal.
pub fn like(text: &str, pattern: &str) -> Outcome<bool> {
    let mut allowance = Allowance::for_text(text);
    let mut text = text.chars();
    let mut pattern = pattern.chars();
    // Where to try again if the latest `%` has taken too little.
    let mut retry = None;
    loop {
        allowance.spend(1)?;
        let agrees = match pattern.next() {
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') if pattern.as_str().starts_with(['%', '_']) => text.next() == pattern.next(),
            None if text.as_str().is_empty() => return Ok(true),
            literal => literal.is_some() && text.next() == literal,
        };
        if !agrees {
            let Some((rest, after)) = &mut retry else { return Ok(false) };
            if rest.next().is_none() {
                return Ok(false);
            }
            text = rest.clone();
            pattern = after.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &str, pattern: &str, template: &str) -> Result<String, String> {
        let scratch = Scratch::default();
        scratch.start_row(2 << 20);
        let values = [text, pattern, template].map(Value::text);
        let outcome = Pattern::computed(pattern).and_then(|pattern| replace(&pattern, &values, &scratch));
        outcome.map(|value| value.to_string()).map_err(|fault| fault.to_string())
    }

    #[test]
    fn many_matches_are_replaced_where_no_search_reads_far_ahead() {
        for (unit, pattern, left) in [
            ("<b>x", "<[^>]*>|<", "x"),
            ("<b>x", "<[^>]*>|&nbsp;", "x"),
            ("a  ,", r"\s+|,", "a"),
            ("a 1.5", r"\d+(\.\d+)?", "a "),
            ("a ", r"\s+", "a"),
            ("abb", "(ab)+", "b"),
            ("host 10.0.0.1, ", r"(\d+\.)+\d+", "host , "),
            ("one two; ", r"(?P<word>\w+ ?)+", "; "),
            ("ü\r\n\n", r"(\r?\n)+", "ü"),
            ("A1,b2;", r"(?is)\b(?:[a-z]\d{1,2},?)*;|\x{41}", ""),
        ] {
            assert_eq!(replaced(&unit.repeat(3000), pattern, ""), Ok(left.repeat(3000)), "{pattern}");
        }
    }

    #[test]
    fn quadratic_work_is_refused() {
        let text = "<".repeat(4000);
        for pattern in ["<[^>]*>|<", "<(.*>)?", "(?:<<)+>|<", "<{2,}>|<", r"\x3c*>|<", "(?x)< * >|<"] {
            assert!(replaced(&text, pattern, "").unwrap_err().contains("too much work"), "{pattern}");
        }
        assert!(replaced(&text, "", &"$9".repeat(4000)).unwrap_err().contains("too much work"));
        assert!(replaced(&"a".repeat(200_000), "a{900}b", "").unwrap_err().contains("too much work"));
        assert!(like(&text, &format!("%{}>", &text[..2000])).is_err());
    }

    #[test]
    fn a_computed_pattern_is_refused_before_it_takes_much_memory() {
        assert!(replaced("", &".".repeat(2000), "").unwrap_err().contains("1024 bytes"));
        assert!(replaced("", &"()".repeat(200), "").unwrap_err().contains("too many groups"));
    }
}
