//! JSONPath, as eKuiper spells it. It works on values where they are, and its work is counted.

mod parse;

use std::borrow::Cow;
use std::cmp::Ordering;

use weir_core::Held;

pub use self::parse::parse;
use super::{Fault, Outcome, Pattern, Scratch, arithmetic, convert, position};
use crate::sql::ast::{Arithmetic, Comparison};
use crate::value::Value;
use crate::value::costs::VALUE_BYTES;

pub struct Path {
    /// Whether it starts at `@`, the element that a filter is looking at.
    is_relative: bool,
    steps: Vec<Step>,
}

struct Step {
    /// Whether it follows `..`, and so applies at every depth.
    descends: bool,
    selectors: Vec<Selector>,
}

enum Selector {
    Key(String),
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, stride: usize },
    All,
    Filter(Term),
}

/// A filter's test, or a part of one.
enum Term {
    Literal(Value),
    /// It stands for the first value that it finds.
    Path(Path),
    Any(Vec<Term>),
    All(Vec<Term>),
    Not(Box<Term>),
    Compare(Box<[Term; 2]>, Comparison),
    /// Whether a text matches, or with `negated` does not.
    Matches {
        text: Box<Term>,
        pattern: Box<Pattern>,
        negated: bool,
    },
    /// From left to right. A list keeps a long sum from nesting.
    Arithmetic(Box<Term>, Vec<(Arithmetic, Term)>),
}

impl Path {
    /// Whether it can lead to one place at most.
    fn is_singular(&self) -> bool {
        let is_singular = |step: &Step| matches!(step.selectors[..], [Selector::Key(_) | Selector::Index(_)]);
        self.steps.iter().all(|step| !step.descends && is_singular(step))
    }
}

struct Search<'a> {
    root: &'a Value,
    steps_left: usize,
}

type Found<'f, 'a> = dyn FnMut(&'a Value) -> Outcome<()> + 'f;

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let array = if let Value::Array(array) = value { Some(array.iter()) } else { None };
    let object = if let Value::Object(row) = value { Some(row.iter()) } else { None };
    array.into_iter().flatten().chain(object.into_iter().flatten().map(|(_, member)| member))
}

impl<'a> Search<'a> {
    /// The allowance grows with the document, so that many short rows cost no more than one long one.
    fn new(root: &'a Value) -> Search<'a> {
        const STEPS_A_BYTE: usize = 8;
        Search { root, steps_left: (root.heap_bytes() + 1024).saturating_mul(STEPS_A_BYTE) }
    }

    fn spend(&mut self, steps: usize) -> Outcome<()> {
        let left = self.steps_left.checked_sub(steps);
        self.steps_left =
            left.ok_or_else(|| Fault::new("the path takes too much work for a value of this size"))?;
        Ok(())
    }

    fn walk(&mut self, value: &'a Value, steps: &'a [Step], found: &mut Found<'_, 'a>) -> Outcome<()> {
        self.spend(1)?;
        let Some((step, rest)) = steps.split_first() else { return found(value) };
        for selector in &step.selectors {
            self.select(value, selector, rest, found)?;
        }
        if step.descends {
            for child in children(value) {
                self.walk(child, steps, found)?;
            }
        }
        Ok(())
    }

    fn select(
        &mut self,
        value: &'a Value,
        selector: &'a Selector,
        rest: &'a [Step],
        found: &mut Found<'_, 'a>,
    ) -> Outcome<()> {
        self.spend(1)?;
        match (selector, value) {
            (Selector::Key(key), Value::Object(row)) => {
                self.spend(row.len())?;
                if let Some(member) = row.get(key) {
                    self.walk(member, rest, found)?;
                }
            }
            (Selector::Index(index), Value::Array(array)) => {
                if let Some(element) =
                    position((*index).into(), array.len()).ok().and_then(|at| array.get(at))
                {
                    self.walk(element, rest, found)?;
                }
            }
            (Selector::Slice { start, end, stride }, Value::Array(array)) => {
                let len = array.len() as i64;
                let place = |bound: i64| if bound < 0 { bound + len } else { bound }.clamp(0, len) as usize;
                let places = start.map_or(0, place)..end.map_or(array.len(), place);
                for element in places.step_by(*stride).filter_map(|at| array.get(at)) {
                    self.walk(element, rest, found)?;
                }
            }
            (Selector::All, _) => {
                for child in children(value) {
                    self.walk(child, rest, found)?;
                }
            }
            (Selector::Filter(test), _) => {
                for child in children(value) {
                    if self.holds(test, child)? {
                        self.walk(child, rest, found)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A term holds unless it is missing, null or false.
    fn holds(&mut self, term: &'a Term, current: &'a Value) -> Outcome<bool> {
        Ok(!matches!(self.value(term, current)?.as_deref(), None | Some(Value::Null | Value::Bool(false))))
    }

    /// `None` if it is missing.
    fn value(&mut self, term: &'a Term, current: &'a Value) -> Outcome<Option<Cow<'a, Value>>> {
        self.spend(1)?;
        let truth = match term {
            Term::Literal(value) => return Ok(Some(Cow::Borrowed(value))),
            Term::Path(path) => return Ok(self.first(path, current)?.map(Cow::Borrowed)),
            Term::Arithmetic(first, rest) => return self.calculate(first, rest, current),
            Term::Any(terms) => self.has_one(terms, true, current)?,
            Term::All(terms) => !self.has_one(terms, false, current)?,
            Term::Not(term) => !self.holds(term, current)?,
            Term::Compare(sides, comparison) => {
                let Some(left) = self.value(&sides[0], current)? else { return Ok(None) };
                let Some(right) = self.value(&sides[1], current)? else { return Ok(None) };
                self.spend(left.heap_bytes() + right.heap_bytes())?;
                compare(&left, *comparison, &right)
            }
            Term::Matches { text, pattern, negated } => {
                let value = self.value(text, current)?;
                let Some(text) = value.as_deref().and_then(Value::as_str) else { return Ok(None) };
                self.spend(text.len())?;
                pattern.is_match(text)? != *negated
            }
        };
        Ok(Some(Cow::Owned(Value::Bool(truth))))
    }

    fn has_one(&mut self, terms: &'a [Term], truth: bool, current: &'a Value) -> Outcome<bool> {
        for term in terms {
            if self.holds(term, current)? == truth {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Elements differ in shape, so what is no number, or a division by zero, fails no row. It is missing.
    fn calculate(
        &mut self,
        first: &'a Term,
        rest: &'a [(Arithmetic, Term)],
        current: &'a Value,
    ) -> Outcome<Option<Cow<'a, Value>>> {
        let mut result = self.value(first, current)?;
        for (operator, term) in rest {
            let Some(left) = result.and_then(|value| value.as_number()) else { return Ok(None) };
            let Some(right) = self.value(term, current)? else { return Ok(None) };
            let outcome = arithmetic(*operator, &left.into_exact().into(), &right);
            result = outcome.ok().filter(|value| !value.is_null()).map(Cow::Owned);
        }
        Ok(result)
    }

    fn first(&mut self, path: &'a Path, current: &'a Value) -> Outcome<Option<&'a Value>> {
        let start = if path.is_relative { current } else { self.root };
        let mut first = None;
        self.walk(start, &path.steps, &mut |value| {
            first.get_or_insert(value);
            Ok(())
        })?;
        Ok(first)
    }
}

/// Only numbers and texts have an order, each among themselves.
fn compare(left: &Value, comparison: Comparison, right: &Value) -> bool {
    let is_ordered =
        matches!((left, right), (Value::Number(_), Value::Number(_)) | (Value::Text(_), Value::Text(_)));
    let order = is_ordered.then(|| left.cmp(right));
    match comparison {
        Comparison::Equal => left == right,
        Comparison::NotEqual => left != right,
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    }
}

/// Text is read as JSON.
fn document(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[0].as_str().is_some() { convert::parse_json(values, scratch) } else { Ok(values[0].clone()) }
}

/// The value at a singular path, or an array of all that any other path finds.
pub fn query(values: &[Value], scratch: &Scratch) -> Outcome {
    let (path, pattern_bytes) = parse(&values[1])?;
    scratch.check_room(pattern_bytes)?;
    let root = document(values, scratch)?;
    let mut search = Search::new(&root);
    if path.is_singular() {
        return Ok(search.first(&path, &root)?.cloned().unwrap_or_default());
    }
    let mut all = Vec::new();
    search.walk(&root, &path.steps, &mut |value| {
        // Twice, because the list grows by doubling.
        scratch.take(2 * VALUE_BYTES + value.heap_bytes())?;
        all.push(value.clone());
        Ok(())
    })?;
    Ok(Value::Array(all.into()))
}

pub fn query_first(values: &[Value], scratch: &Scratch) -> Outcome {
    Ok(match query(values, scratch)? {
        Value::Array(array) => array.get(0).cloned().unwrap_or_default(),
        other => other,
    })
}

pub fn exists(values: &[Value], scratch: &Scratch) -> Outcome {
    if values[0].as_str().is_some_and(|text| crate::json::parse(text).is_err()) {
        return Ok(Value::Bool(false));
    }
    Ok(Value::Bool(match query(values, scratch)? {
        Value::Array(array) => !array.is_empty(),
        other => !other.is_null(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    const SITE: &str = r#"{"name": "north", "a.b": 1, "limit": 20, "pumps": [
        {"id": "p1", "bar": 3, "on": true, "seal": {"bar": 1}}, {"id": "p2", "bar": 30, "on": false}, {"id": "p3"}]}"#;

    fn found(document: &Value, path: &str) -> Result<String, String> {
        let scratch = Scratch::default();
        scratch.start_row(2 << 20);
        let outcome = query(&[document.clone(), Value::text(path)], &scratch);
        outcome.map(|value| json::to_string(&value)).map_err(|fault| fault.to_string())
    }

    #[test]
    fn paths_find_their_values() {
        for (path, want) in [
            ("$.name", r#""north""#),
            ("$.absent.deeper", "null"),
            (r#"$["a.b"]"#, "1"),
            ("$.pumps[-1]['id']", r#""p3""#),
            ("$.pumps[0][id]", r#""p1""#),
            ("$.pumps[7]", "null"),
            ("$.pumps[*].bar", "[3,30]"),
            ("$.pumps[0].seal.*", "[1]"),
            ("$.pumps[1:].id", r#"["p2","p3"]"#),
            ("$.pumps[:-1].id", r#"["p1","p2"]"#),
            ("$.pumps[::2].id", r#"["p1","p3"]"#),
            ("$.pumps[2, 0].id", r#"["p3","p1"]"#),
            ("$..bar", "[3,1,30]"),
            ("$.pumps[? @.bar>$.limit].id", r#"["p2"]"#),
            ("$.pumps[?(@.bar >= 2.5 && !(@.id == 'p2'))].id", r#"["p1"]"#),
            (r#"$.pumps[? @.on || @.id == "p3"].id"#, r#"["p1","p3"]"#),
            ("$.pumps[? @.bar != 3].id", r#"["p2"]"#),
            ("$.pumps[? @.id < 5]", "[]"),
            ("$.pumps[? @.bar*2+1 == 7].id", r#"["p1"]"#),
            ("$.pumps[? 2 * (@.bar-1) > $.limit].id", r#"["p2"]"#),
            ("$.pumps[? @.bar / 2 == 15e-1 || -@.bar < -29].id", r#"["p1","p2"]"#),
            ("$.pumps[? @.bar - 2 - 1 == 30 % 2].id", r#"["p1"]"#),
            ("$.pumps[? @.bar / 0 != 1 || @.id + 1 != 1]", "[]"),
            ("$.pumps[? @.id =~ '[13]$'].id", r#"["p1","p3"]"#),
            (r"$.pumps[? @.id !~ '^p\\d' || @.bar =~ '3' || @.absent !~ 'x']", "[]"),
            ("$.pumps[? @.id !~ '1'].id", r#"["p2","p3"]"#),
        ] {
            assert_eq!(found(&Value::text(SITE), path).as_deref(), Ok(want), "{path}");
        }
    }

    #[test]
    fn costly_paths_are_refused() {
        let numbers: Value = (0..5000).map(Value::int).collect();
        assert!(found(&numbers, "$[? $[? @ < 0]]").unwrap_err().contains("too much work"));
        assert!(found(&numbers, &format!("$[{}*]", "*,".repeat(100))).unwrap_err().contains("2 MiB"));
        assert!(found(&numbers, &format!("$[?{}@]", "!".repeat(100))).unwrap_err().contains("nested"));
        assert!(found(&numbers, &format!("${}", ".a".repeat(600))).unwrap_err().contains("1024 bytes"));
        assert!(found(&numbers, &format!("$[?{}@]", "-".repeat(100))).unwrap_err().contains("nested"));
        let patterns = format!("$[?{}@]", "@ =~ 'a{900}' || ".repeat(9));
        assert!(found(&numbers, &patterns).unwrap_err().contains("patterns"));
    }

    #[test]
    fn any_path_gives_a_value_or_names_its_place() {
        let pieces: Vec<_> =
            "$ @ . .. [ ] [? ( ) * , : - 1 9223372036854775807 ' \\ ü pumps == < && ! + / =~ "
                .split(' ')
                .collect();
        let site = json::parse(SITE).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let tail: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Err(message) = found(&site, &format!("${tail}")) {
                assert!(message.contains("at character"), "{tail}: {message}");
            }
        }
    }
}
