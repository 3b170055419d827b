//! The normal form that version 0.1.0 tied saved state to. It serves only to find that state, so
//! nothing here may change, the lists of words included.

use std::fmt::Write;

use super::Span;
use super::lexer::Token;

const KEYWORDS: &str = "SELECT FROM WHERE GROUP BY HAVING ORDER ASC DESC LIMIT AS AND OR NOT IN BETWEEN LIKE \
    CASE WHEN THEN ELSE END OVER PARTITION UNTIL FILTER EXCEPT REPLACE INVISIBLE DEFAULT TRUE FALSE JOIN \
    INNER LEFT RIGHT FULL CROSS ON DD HH MI SS MS";

/// That version took these keywords for names, so their case was part of the form.
const OVERLOOKED_KEYWORDS: &str = "IS NULL RANGE";

/// The form of the query as it is written, and of the usual other spellings of its keywords.
pub fn spellings(tokens: &[(Token, Span)]) -> Vec<String> {
    let cases: [fn(&str) -> String; 3] = [str::to_owned, str::to_ascii_uppercase, str::to_ascii_lowercase];
    cases.into_iter().map(|case| form(tokens, case)).collect()
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

fn form(tokens: &[(Token, Span)], overlooked_case: fn(&str) -> String) -> String {
    let mut out = String::new();
    let mut in_window = false;
    for pair in tokens.windows(2) {
        let is_called = pair[1].0 == Token::Symbol("(");
        let written = match &pair[0].0 {
            Token::Word(word) if is_called || in_window || is_among(KEYWORDS, word) => {
                in_window |= word.eq_ignore_ascii_case("window");
                write!(out, "{} ", word.to_ascii_lowercase())
            }
            Token::Word(word) if is_among(OVERLOOKED_KEYWORDS, word) => {
                write!(out, "`{}` ", overlooked_case(word))
            }
            Token::Word(name) | Token::Quoted(name) => write!(out, "`{name}` "),
            Token::String(text) => write!(out, "'{}:{text} ", text.len()),
            Token::Number(number) => match number.integer() {
                Some(integer) => write!(out, "{integer} "),
                None => write!(out, "f{:x} ", number.to_f64().to_bits()),
            },
            Token::Measure(count, unit) => write!(out, "{count}{} ", unit.to_ascii_lowercase()),
            Token::Symbol(";") | Token::End => Ok(()),
            Token::Symbol(symbol) => {
                in_window &= *symbol != ")";
                write!(out, "{} ", if *symbol == "<>" { "!=" } else { symbol })
            }
        };
        written.expect("a string takes any text");
    }
    out
}
