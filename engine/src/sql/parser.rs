//! The cursor over the tokens, and the clauses of a query.

use super::ast::{Field, Name, Node, Query};
use super::lexer::{RESERVED, Token, is_reserved};
use super::{MAX_NESTING, Result, Span, SqlError};
use crate::diagnostic::abridged;

const MAX_SUBQUERIES: usize = 8;

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token, Span)>,
    at: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, tokens: Vec<(Token, Span)>) -> Self {
        Parser { text, tokens, at: 0, nesting: 0 }
    }

    pub fn peek_at(&self, ahead: usize) -> &Token {
        self.tokens.get(self.at + ahead).map_or(&Token::End, |(token, _)| token)
    }

    pub fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    pub fn span(&self) -> Span {
        self.tokens[self.at].1.clone()
    }

    /// From `start` to the end of the last token taken.
    pub fn span_from(&self, start: usize) -> Span {
        start..self.tokens[self.at.saturating_sub(1)].1.end.max(start)
    }

    pub fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    /// Whether the token `ahead` is this keyword or symbol.
    pub fn is_at(&self, ahead: usize, wanted: &str) -> bool {
        match self.peek_at(ahead) {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        }
    }

    pub fn take(&mut self, wanted: &str) -> bool {
        let found = self.is_at(0, wanted);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.take(wanted) { Ok(()) } else { Err(self.unexpected(&format!("`{wanted}`"))) }
    }

    pub fn unexpected(&self, wanted: &str) -> SqlError {
        let found = match self.peek() {
            Token::End => "the end of the query".into(),
            _ => format!("`{}`", abridged(&self.text[self.span()], 40)),
        };
        let error = SqlError::new(&self.span(), format!("expected {wanted}, but found {found}"));
        match self.peek() {
            Token::Word(word) if !is_reserved(word) && word.len() > 3 => error.suggest(word, RESERVED),
            _ => error,
        }
    }

    pub fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(SqlError::new(
                &self.span(),
                format!("the query is nested more than {MAX_NESTING} deep"),
            ));
        }
        self.nesting += 1;
        let result = inside(self);
        self.nesting -= 1;
        result
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn in_parentheses<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let result = inside(self)?;
        self.expect(")").map(|()| result)
    }

    /// Parses what follows `keyword`, if that is next.
    pub fn after<T>(
        &mut self,
        keyword: &str,
        rest: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.take(keyword) { rest(self).map(Some) } else { Ok(None) }
    }

    pub fn name(&mut self, wanted: &str) -> Result<Name> {
        match self.peek() {
            Token::Word(word) if is_reserved(word) => Err(self
                .unexpected(wanted)
                .help(format!("{} is a keyword; as a name it goes in backticks", word.to_uppercase()))),
            _ => self.any_name(wanted),
        }
    }

    /// A name where no keyword can be meant, as after a dot.
    pub fn any_name(&mut self, wanted: &str) -> Result<Name> {
        match self.peek().clone() {
            Token::Word(text) | Token::Quoted(text) => {
                let span = self.span();
                self.advance();
                Ok(Name { text, span })
            }
            Token::String(_) => {
                Err(self.unexpected(wanted).help("quotes make a string; a name goes in backticks"))
            }
            _ => Err(self.unexpected(wanted)),
        }
    }

    pub fn count(&mut self, wanted: &str) -> Result<u64> {
        let count = match self.peek() {
            Token::Number(number) => number.integer().and_then(|integer| integer.try_into().ok()),
            _ => None,
        };
        let count = count.ok_or_else(|| self.unexpected(wanted))?;
        self.advance();
        Ok(count)
    }

    pub fn statement(mut self) -> Result<Query> {
        let query = self.query()?;
        self.take(";");
        if *self.peek() == Token::End { Ok(query) } else { Err(self.unexpected("the end of the query")) }
    }

    fn query(&mut self) -> Result<Query> {
        self.expect("SELECT")?;
        let is_column = [",", "FROM", "AS"].iter().any(|next| self.is_at(1, next));
        if self.is_at(0, "DISTINCT") && !is_column {
            return Err(SqlError::new(&self.span(), "DISTINCT is not supported")
                .help("use GROUP BY, or had_changed()"));
        }
        let fields = self.list(Self::field)?;
        if !self.take("FROM") {
            return Err(self.unexpected("a comma, AS or FROM"));
        }
        let (from, from_alias) = self.source()?;
        let joins = self.joins()?;
        let condition = self.after("WHERE", Self::expression)?;
        let (keys, window) = self.after("GROUP", Self::grouping)?.unwrap_or_default();
        let having = self.after("HAVING", Self::expression)?;
        let order = self.order_by()?;
        let limit = self.after("LIMIT", |parser| parser.count("a number of rows"))?;
        if self.is_at(0, "UNION") {
            return Err(SqlError::new(&self.span(), "there is no UNION")
                .help("one query can merge the rows of several streams: SELECT ... FROM a, b"));
        }
        Ok(Query { fields, from, from_alias, joins, condition, keys, window, having, order, limit })
    }

    fn field(&mut self) -> Result<Field> {
        let expr = self.argument()?;
        let alias = self.after("AS", |parser| parser.name("a name"))?;
        if let (Node::Star { .. }, Some(alias)) = (&expr.node, &alias) {
            return Err(SqlError::new(&alias.span, "`*` cannot have an alias"));
        }
        Ok(Field { invisible: self.take("INVISIBLE"), expr, alias })
    }

    pub fn subquery(&mut self) -> Result<Query> {
        if self.nesting == MAX_SUBQUERIES {
            return Err(SqlError::new(
                &self.span(),
                format!("subqueries are nested more than {MAX_SUBQUERIES} deep"),
            ));
        }
        self.nested(|parser| parser.in_parentheses(Self::query))
    }
}
