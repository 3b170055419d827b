//! FROM and its joins.

use weir_core::join::JoinKind;

use super::ast::{From, Join, Name};
use super::lexer::{Token, is_reserved};
use super::parser::Parser;
use super::{Result, SqlError};
use crate::diagnostic::closest;

const MAX_JOINS: usize = 16;

const KINDS: [(&str, JoinKind); 5] = [
    ("INNER", JoinKind::Inner),
    ("CROSS", JoinKind::Inner),
    ("LEFT", JoinKind::Left),
    ("RIGHT", JoinKind::Right),
    ("FULL", JoinKind::Full),
];

impl Parser<'_> {
    /// What follows FROM, and its alias.
    pub fn source(&mut self) -> Result<(From, Option<Name>)> {
        let from = if self.is_at(0, "(") {
            From::Subquery(self.subquery()?.into())
        } else {
            From::Streams(self.list(|parser| parser.stream_name("a stream"))?)
        };
        let alias = self.alias()?;
        let is_list = matches!(&from, From::Streams(names) if names.len() > 1) || self.is_at(0, ",");
        match alias {
            Some(alias) if is_list => Err(SqlError::new(&alias.span, "a list of streams takes no alias")
                .help(
                    "a comma merges streams, and their columns need no prefix; to pair their rows, use JOIN",
                )),
            _ => Ok((from, alias)),
        }
    }

    fn stream_name(&mut self, wanted: &str) -> Result<Name> {
        let name = self.name(wanted)?;
        if ["-", "/", ".", "*"].iter().any(|symbol| self.is_at(0, symbol)) {
            let error = self.unexpected("the next clause");
            return Err(error.help("a pattern, or a stream name with such a character, goes in backticks"));
        }
        Ok(name)
    }

    fn alias(&mut self) -> Result<Option<Name>> {
        // A misspelt keyword is more likely than an alias that looks like one.
        let clauses = ["WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION"];
        let is_bare_alias = match self.peek() {
            Token::Word(word) => !is_reserved(word) && closest(word, clauses).is_none(),
            _ => false,
        };
        if is_bare_alias || self.take("AS") { self.name("a name").map(Some) } else { Ok(None) }
    }

    pub fn joins(&mut self) -> Result<Vec<Join>> {
        let mut joins = Vec::new();
        while self.is_at(0, "JOIN") || KINDS.iter().any(|(word, _)| self.is_at(0, word)) {
            if joins.len() == MAX_JOINS {
                return Err(SqlError::new(&self.span(), format!("a query has at most {MAX_JOINS} joins")));
            }
            joins.push(self.join()?);
        }
        Ok(joins)
    }

    fn join(&mut self) -> Result<Join> {
        let start = self.span().start;
        let is_cross = self.is_at(0, "CROSS");
        let kind =
            KINDS.into_iter().find(|(word, _)| self.take(word)).map_or(JoinKind::Inner, |(_, kind)| kind);
        if kind != JoinKind::Inner {
            self.take("OUTER");
        }
        self.expect("JOIN")?;
        let span = self.span_from(start);
        if self.is_at(0, "(") {
            let error = SqlError::new(&self.span(), "a subquery cannot follow JOIN");
            return Err(error.help("make it a rule of its own, and join that"));
        }
        let name = self.stream_name("a table or a stream")?;
        let alias = self.alias()?;
        if is_cross && self.is_at(0, "ON") {
            return Err(SqlError::new(&self.span(), "CROSS JOIN takes no ON").help("write INNER JOIN"));
        }
        let on = self.after("ON", Self::expression)?;
        Ok(Join { kind, is_cross, span, name, alias, on })
    }
}
