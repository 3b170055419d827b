//! SQL text to a syntax tree. Errors carry their place in the text.

pub mod ast;
mod expression;
mod from;
mod lexer;
mod normal_form;
mod parser;
mod released_form;
mod window;

use std::ops::Range;

pub use self::normal_form::NormalForm;
pub use self::window::period;
use crate::diagnostic::{Diagnostic, Located};

pub const MAX_SQL_BYTES: usize = 64 << 10;
/// Parentheses, calls, CASE and subqueries within each other.
const MAX_NESTING: usize = 64;
/// The height of an expression's tree, in which a chain such as `a + b + c` counts each operator.
pub const MAX_HEIGHT: usize = 256;

/// A range of bytes in the query.
pub type Span = Range<usize>;

/// An error in a query, not yet placed in its file.
#[derive(Debug)]
pub struct SqlError(Box<(Span, Diagnostic)>);

pub type Result<T> = std::result::Result<T, SqlError>;

impl SqlError {
    pub fn new(span: &Span, message: impl Into<String>) -> SqlError {
        SqlError(Box::new((span.clone(), Diagnostic::new(message))))
    }

    pub fn at(span: &Span, diagnostic: Diagnostic) -> SqlError {
        SqlError(Box::new((span.clone(), diagnostic)))
    }

    pub fn help(mut self, help: impl Into<String>) -> SqlError {
        self.0.1.help = Some(help.into());
        self
    }

    pub fn suggest<'a>(mut self, word: &str, known: impl IntoIterator<Item = &'a str>) -> SqlError {
        self.0.1 = self.0.1.suggest(word, known);
        self
    }

    pub fn placed(self, sql: &Located<String>) -> Diagnostic {
        let (span, diagnostic) = *self.0;
        Diagnostic { place: Some(sql.place_of(span)), ..diagnostic }
    }
}

fn tokens(text: &str) -> Result<Vec<(lexer::Token, Span)>> {
    if text.len() > MAX_SQL_BYTES {
        return Err(SqlError::new(
            &(0..0),
            format!("the query has {} bytes, and the limit is 64 KiB", text.len()),
        ));
    }
    lexer::tokens(text)
}

/// An expression that stands alone, such as an alarm's condition.
pub fn parse_expression(text: &str) -> Result<ast::Expr> {
    let mut parser = parser::Parser::new(text, tokens(text)?);
    let expression = parser.expression()?;
    if *parser.peek() == lexer::Token::End {
        Ok(expression)
    } else {
        Err(parser.unexpected("the end of the condition"))
    }
}

pub fn parse(text: &str) -> Result<ast::Statement> {
    let tokens = tokens(text)?;
    let released_forms = released_form::spellings(&tokens);
    Ok(ast::Statement { query: parser::Parser::new(text, tokens).statement()?, released_forms })
}
