//! Reads a JSONPath.

use super::{Path, Selector, Step, Term};
use crate::functions::{Fault, Outcome, Pattern};
use crate::json;
use crate::sql::ast::{Arithmetic, Comparison};
use crate::value::Value;

const MAX_BYTES: usize = 1024;
/// Filters, parentheses and negations within each other.
const MAX_NESTING: usize = 16;

/// The longer signs come first.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

const SUMS: [(&str, Arithmetic); 2] = [("+", Arithmetic::Add), ("-", Arithmetic::Subtract)];
const PRODUCTS: [(&str, Arithmetic); 3] =
    [("*", Arithmetic::Multiply), ("/", Arithmetic::Divide), ("%", Arithmetic::Remainder)];

/// Also gives the memory that its regular expressions take.
pub fn parse(path: &Value) -> Outcome<(Path, usize)> {
    let text = path.need_text()?;
    if text.len() > MAX_BYTES {
        return Err(Fault::new(format_args!("a path may have {MAX_BYTES} bytes")));
    }
    let mut reader = Reader { text, rest: text, nesting: 0, pattern_bytes: 0 };
    reader.expect("$")?;
    let steps = reader.steps()?;
    if !reader.rest.is_empty() {
        return Err(reader.unexpected("`.` or `[`"));
    }
    Ok((Path { is_relative: false, steps }, reader.pattern_bytes))
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    nesting: usize,
    pattern_bytes: usize,
}

impl<'a> Reader<'a> {
    fn unexpected(&self, wanted: &str) -> Fault {
        let place = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        Fault::new(format_args!("the path needs {wanted} at character {place}"))
    }

    fn is_at(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.starts_with(sign)
    }

    fn take(&mut self, sign: &str) -> bool {
        let is_there = self.is_at(sign);
        if is_there {
            self.rest = &self.rest[sign.len()..];
        }
        is_there
    }

    fn expect(&mut self, sign: &str) -> Outcome<()> {
        if self.take(sign) { Ok(()) } else { Err(self.unexpected(&format!("`{sign}`"))) }
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest.trim_start();
        self.rest = start.trim_start_matches(belongs);
        &start[..start.len() - self.rest.len()]
    }

    fn separated<T>(&mut self, sign: &str, item: fn(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(sign) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn steps(&mut self) -> Outcome<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            let descends = self.take("..");
            let has_dot = descends || self.take(".");
            let selectors = if self.take("[") {
                let selectors = self.separated(",", Self::selector)?;
                self.expect("]")?;
                selectors
            } else if has_dot {
                vec![self.name()?]
            } else {
                return Ok(steps);
            };
            steps.push(Step { descends, selectors });
        }
    }

    fn name(&mut self) -> Outcome<Selector> {
        if self.take("*") {
            return Ok(Selector::All);
        }
        match self.take_while(|letter| letter.is_alphanumeric() || letter == '_') {
            "" => Err(self.unexpected("a key")),
            name => Ok(Selector::Key(name.into())),
        }
    }

    fn selector(&mut self) -> Outcome<Selector> {
        if self.take("?") {
            return self.nested(Self::test).map(Selector::Filter);
        }
        if let Some(key) = self.quoted()? {
            return Ok(Selector::Key(key));
        }
        let start = self.integer()?;
        if !self.take(":") {
            return start.map_or_else(|| self.name(), |index| Ok(Selector::Index(index)));
        }
        let end = self.integer()?;
        let stride = if self.take(":") { self.integer()? } else { None };
        match stride.unwrap_or(1) {
            ..=0 => Err(self.unexpected("a step above zero")),
            stride => Ok(Selector::Slice { start, end, stride: stride.try_into().unwrap_or(usize::MAX) }),
        }
    }

    fn integer(&mut self) -> Outcome<Option<i64>> {
        match self.take_while(|letter| letter.is_ascii_digit() || letter == '-') {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| self.unexpected("a whole number")),
        }
    }

    /// A backslash makes the next character literal.
    fn quoted(&mut self) -> Outcome<Option<String>> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) else { return Ok(None) };
        let mut text = String::new();
        let mut letters = self.rest.chars();
        while let Some(letter) = letters.next() {
            if quote.starts_with(letter) {
                self.rest = letters.as_str();
                return Ok(Some(text));
            }
            text.extend(if letter == '\\' { letters.next() } else { Some(letter) });
        }
        Err(self.unexpected("a closing quote for the text"))
    }

    fn test(&mut self) -> Outcome<Term> {
        let all = |reader: &mut Self| Ok(joined(reader.separated("&&", Self::comparison)?, Term::All));
        Ok(joined(self.separated("||", all)?, Term::Any))
    }

    fn nested(&mut self, read: fn(&mut Self) -> Outcome<Term>) -> Outcome<Term> {
        if self.nesting == MAX_NESTING {
            return Err(self.unexpected("a test that is nested less deeply"));
        }
        self.nesting += 1;
        let term = read(self);
        self.nesting -= 1;
        term
    }

    fn comparison(&mut self) -> Outcome<Term> {
        if self.take("!") {
            return Ok(Term::Not(self.nested(Self::comparison)?.into()));
        }
        let left = self.sum()?;
        let negated = self.take("!~");
        if negated || self.take("=~") {
            return Ok(Term::Matches { text: left.into(), pattern: self.pattern()?.into(), negated });
        }
        Ok(match COMPARISONS.into_iter().find(|(sign, _)| self.take(sign)) {
            Some((_, comparison)) => Term::Compare([left, self.sum()?].into(), comparison),
            None => left,
        })
    }

    fn pattern(&mut self) -> Outcome<Pattern> {
        let text = self.quoted()?.ok_or_else(|| self.unexpected("a regular expression in quotes"))?;
        let pattern =
            Pattern::new(&text).map_err(|fault| self.unexpected(&format!("another pattern ({fault})")))?;
        self.pattern_bytes += pattern.memory_bytes();
        if self.pattern_bytes > Pattern::MAX_BYTES {
            return Err(self.unexpected("fewer or simpler patterns"));
        }
        Ok(pattern)
    }

    fn sum(&mut self) -> Outcome<Term> {
        self.chain(&SUMS, |reader| reader.chain(&PRODUCTS, Self::operand))
    }

    fn chain(&mut self, signs: &[(&str, Arithmetic)], item: fn(&mut Self) -> Outcome<Term>) -> Outcome<Term> {
        let first = item(self)?;
        let mut rest = Vec::new();
        while let Some((_, operator)) = signs.iter().find(|(sign, _)| self.take(sign)) {
            rest.push((*operator, item(self)?));
        }
        Ok(if rest.is_empty() { first } else { Term::Arithmetic(first.into(), rest) })
    }

    fn operand(&mut self) -> Outcome<Term> {
        if self.take("(") {
            let term = self.nested(Self::test)?;
            self.expect(")")?;
            return Ok(term);
        }
        if self.take("-") {
            let negation = vec![(Arithmetic::Subtract, self.nested(Self::operand)?)];
            return Ok(Term::Arithmetic(Term::Literal(Value::exact(0)).into(), negation));
        }
        let is_relative = self.take("@");
        if is_relative || self.take("$") {
            return Ok(Term::Path(Path { is_relative, steps: self.steps()? }));
        }
        if let Some(text) = self.quoted()? {
            return Ok(Term::Literal(Value::text(text)));
        }
        json::parse(self.word()).map(Term::Literal).map_err(|_| self.unexpected("`@`, `$` or a constant"))
    }

    /// A number, or a word such as `true`. A sign belongs to it only in an exponent.
    fn word(&mut self) -> &'a str {
        let start = self.rest.trim_start();
        let word = self.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '.');
        let is_number = word.starts_with(|letter: char| letter.is_ascii_digit());
        if is_number && word.ends_with(['e', 'E']) && (self.take("-") || self.take("+")) {
            self.take_while(|letter| letter.is_ascii_digit());
        }
        &start[..start.len() - self.rest.len()]
    }
}

/// One term stays as it is, since in parentheses it may be a number.
fn joined(terms: Vec<Term>, join: fn(Vec<Term>) -> Term) -> Term {
    <[Term; 1]>::try_from(terms).map_or_else(join, |[only]| only)
}
