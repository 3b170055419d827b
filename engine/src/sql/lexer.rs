use super::{Result, Span, SqlError};
use crate::value::{Number, Text};

pub const RESERVED: [&str; 44] = [
    "SELECT",
    "FROM",
    "WHERE",
    "GROUP",
    "BY",
    "HAVING",
    "ORDER",
    "ASC",
    "DESC",
    "LIMIT",
    "AS",
    "AND",
    "OR",
    "NOT",
    "IN",
    "BETWEEN",
    "LIKE",
    "CASE",
    "WHEN",
    "THEN",
    "ELSE",
    "END",
    "OVER",
    "PARTITION",
    "UNTIL",
    "FILTER",
    "EXCEPT",
    "REPLACE",
    "INVISIBLE",
    "DEFAULT",
    "TRUE",
    "FALSE",
    "JOIN",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "ON",
    "DD",
    "HH",
    "MI",
    "SS",
    "MS",
];

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 24] = [
    "->", "<=", ">=", "<>", "!=", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "(", ")", "[", "]",
    ",", ".", ":", ";",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(Text),
    /// A name in backticks, which is never a keyword.
    Quoted(Text),
    String(Text),
    Number(Number),
    /// An integer and the letters right after it.
    Measure(u64, Text),
    Symbol(&'static str),
    End,
}

pub fn is_reserved(word: &str) -> bool {
    RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(word))
}

pub fn tokens(text: &str) -> Result<Vec<(Token, Span)>> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    loop {
        let rest = text[at..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        at = text.len() - rest.len();
        if rest.is_empty() {
            let end = text.trim_end().len();
            tokens.push((Token::End, end..end));
            return Ok(tokens);
        } else if rest.starts_with("--") {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            at += 4 + comment
                .find("*/")
                .ok_or_else(|| SqlError::new(&(at..at + 2), "this comment is never closed"))?;
        } else {
            let (token, len) = token(rest, at)?;
            tokens.push((token, at..at + len));
            at += len;
        }
    }
}

fn word_len(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn token(rest: &str, at: usize) -> Result<(Token, usize)> {
    let unclosed = |what| SqlError::new(&(at..at + 1), format!("this {what} is never closed"));
    match rest.as_bytes() {
        [letter, ..] if letter.is_ascii_alphabetic() => {
            Ok((Token::Word(rest[..word_len(rest)].into()), word_len(rest)))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest, at),
        [b'\'' | b'"', ..] => string(rest).ok_or_else(|| unclosed("string")),
        [b'`', ..] => {
            let (name, _) = rest[1..].split_once('`').ok_or_else(|| unclosed("backtick"))?;
            Ok((Token::Quoted(name.into()), name.len() + 2))
        }
        [b'=', b'=', ..] => Err(SqlError::new(&(at..at + 2), "`==` is not an operator").help("use `=`")),
        [b'|', b'|', ..] => {
            Err(SqlError::new(&(at..at + 2), "`||` is not an operator").help("use OR, or concat(a, b)"))
        }
        [b'&', b'&', ..] => Err(SqlError::new(&(at..at + 2), "`&&` is not an operator").help("use AND")),
        _ => SYMBOLS
            .iter()
            .find(|symbol| rest.starts_with(**symbol))
            .map(|symbol| (Token::Symbol(symbol), symbol.len()))
            .ok_or_else(|| {
                let character = rest.chars().next().unwrap_or_default();
                SqlError::new(&(at..at + character.len_utf8()), format!("unexpected character `{character}`"))
                    .help(match character {
                        '‘' | '’' | '“' | '”' => "use straight quotes",
                        _ => "a name with other than ASCII letters, digits and `_` goes in backticks",
                    })
            }),
    }
}

fn number(rest: &str, at: usize) -> Result<(Token, usize)> {
    let digits = |from: usize| from + rest[from..].bytes().take_while(u8::is_ascii_digit).count();
    let whole = digits(0);
    let mut len = if rest[whole..].starts_with('.') { digits(whole + 1) } else { whole };
    match rest.as_bytes()[len..] {
        [b'e' | b'E', b'0'..=b'9', ..] => len = digits(len + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => len = digits(len + 2),
        _ => {}
    }
    let (text, unit) = (&rest[..len], &rest[len..len + word_len(&rest[len..])]);
    let token = match (text.parse::<i128>(), unit) {
        (Ok(integer), "") => Some(Token::Number(Number::int(integer))),
        (_, "") => text.parse().ok().and_then(Number::float).map(Token::Number),
        (Ok(0), hex) if hex.starts_with(['x', 'X']) => {
            u64::from_str_radix(&hex[1..], 16).ok().map(|integer| Token::Number(Number::int(integer)))
        }
        (integer, _) => {
            integer.ok().and_then(|count| Some(Token::Measure(count.try_into().ok()?, unit.into())))
        }
    };
    let len = len + unit.len();
    token.map(|token| (token, len)).ok_or_else(|| {
        SqlError::new(&(at..at + len), "this is not a number")
            .help("a duration is a whole number and a unit, such as 90s")
    })
}

fn string(rest: &str) -> Option<(Token, usize)> {
    let (mut characters, mut text) = (rest.char_indices(), String::new());
    let (_, quote) = characters.next()?;
    loop {
        match characters.next()? {
            (at, end) if end == quote => return Some((Token::String(text.into()), at + 1)),
            (_, '\\') => match characters.next()?.1 {
                'n' => text.push('\n'),
                't' => text.push('\t'),
                'r' => text.push('\r'),
                escaped @ ('\\' | '"' | '\'') => text.push(escaped),
                // Kept whole, for regular expressions and LIKE.
                other => text.extend(['\\', other]),
            },
            (_, character) => text.push(character),
        }
    }
}
