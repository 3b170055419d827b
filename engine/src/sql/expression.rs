//! Expressions, by precedence climbing.

use super::ast::{Arithmetic, Bitwise, Call, Comparison, Expr, Name, Node, Operator, Over};
use super::lexer::{Token, is_reserved};
use super::parser::Parser;
use super::{MAX_HEIGHT, Result, SqlError};
use crate::value::{Number, Value};

const NOT_LEVEL: u8 = 3;
const COMPARISON_LEVEL: u8 = 4;
const NEGATION_LEVEL: u8 = 7;

/// A higher level binds tighter.
const BINARY: [(&str, u8, Operator); 17] = [
    ("OR", 1, Operator::Or),
    ("AND", 2, Operator::And),
    ("=", COMPARISON_LEVEL, Operator::Compare(Comparison::Equal)),
    ("!=", COMPARISON_LEVEL, Operator::Compare(Comparison::NotEqual)),
    ("<>", COMPARISON_LEVEL, Operator::Compare(Comparison::NotEqual)),
    ("<", COMPARISON_LEVEL, Operator::Compare(Comparison::Less)),
    ("<=", COMPARISON_LEVEL, Operator::Compare(Comparison::LessOrEqual)),
    (">", COMPARISON_LEVEL, Operator::Compare(Comparison::Greater)),
    (">=", COMPARISON_LEVEL, Operator::Compare(Comparison::GreaterOrEqual)),
    ("+", 5, Operator::Arithmetic(Arithmetic::Add)),
    ("-", 5, Operator::Arithmetic(Arithmetic::Subtract)),
    ("|", 5, Operator::Bitwise(Bitwise::Or)),
    ("^", 5, Operator::Bitwise(Bitwise::Xor)),
    ("*", 6, Operator::Arithmetic(Arithmetic::Multiply)),
    ("/", 6, Operator::Arithmetic(Arithmetic::Divide)),
    ("%", 6, Operator::Arithmetic(Arithmetic::Remainder)),
    ("&", 6, Operator::Bitwise(Bitwise::And)),
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.binding_at_least(0))
    }

    /// An expression, or a `*` as SELECT and some functions take it.
    pub fn argument(&mut self) -> Result<Expr> {
        let start = self.span().start;
        let mut of = None;
        if !self.take("*") {
            let expr = self.expression()?;
            let is_accessed = !matches!(expr.node, Node::Operator(operator) if operator != Operator::Index);
            if !is_accessed || !self.is_at_members() {
                return Ok(expr);
            }
            self.advance();
            self.advance();
            of = Some(Box::new(expr));
        }
        let (mut except, mut replacements) = (Vec::new(), Vec::new());
        loop {
            if self.take("EXCEPT") {
                except.extend(
                    self.in_parentheses(|parser| parser.list(|parser| Ok(parser.name("a column")?.text)))?,
                );
            } else if self.take("REPLACE") {
                replacements.extend(self.in_parentheses(|parser| parser.list(Self::replacement))?);
            } else {
                let (replace, operands) =
                    replacements.into_iter().map(|(name, expr)| (name.text, expr)).unzip();
                return self.build(start, Node::Star { of, except, replace }, operands);
            }
        }
    }

    fn is_at_members(&self) -> bool {
        (self.is_at(0, ".") || self.is_at(0, "->")) && self.is_at(1, "*")
    }

    fn replacement(&mut self) -> Result<(Name, Expr)> {
        let expr = self.expression()?;
        self.expect("AS")?;
        Ok((self.name("a column")?, expr))
    }

    fn build(&self, start: usize, node: Node, operands: Vec<Expr>) -> Result<Expr> {
        let over = if let Node::Call(call) = &node { call.over.as_ref() } else { None };
        let object = if let Node::Star { of, .. } = &node { of.as_deref() } else { None };
        let below = operands.iter().chain(object).chain(over.into_iter().flat_map(Over::expressions));
        let (height, span) = (1 + below.map(|expr| expr.height).max().unwrap_or(0), self.span_from(start));
        if height > MAX_HEIGHT {
            return Err(SqlError::new(
                &span,
                format!("this expression chains more than {MAX_HEIGHT} operators"),
            )
            .help("use IN for a long list of alternatives"));
        }
        Ok(Expr { node, operands, span, height })
    }

    fn operator(&self, start: usize, operator: Operator, operands: Vec<Expr>) -> Result<Expr> {
        self.build(start, Node::Operator(operator), operands)
    }

    fn null(&self) -> Result<Expr> {
        self.build(self.span().start, Node::Literal(Value::Null), Vec::new())
    }

    fn binding_at_least(&mut self, level: u8) -> Result<Expr> {
        let start = self.span().start;
        let mut left = self.prefixed()?;
        loop {
            let binary = BINARY.iter().find(|(word, binds, _)| *binds >= level && self.is_at(0, word));
            if let Some(&(_, binds, operator)) = binary {
                self.advance();
                let right = self.binding_at_least(binds + 1)?;
                left = self.operator(start, operator, vec![left, right])?;
            } else if level <= COMPARISON_LEVEL
                && ["IS", "NOT", "IN", "BETWEEN", "LIKE"].iter().any(|word| self.is_at(0, word))
            {
                left = self.predicate(start, left)?;
            } else {
                return Ok(left);
            }
        }
    }

    fn predicate(&mut self, start: usize, subject: Expr) -> Result<Expr> {
        let operand = |parser: &mut Self| parser.binding_at_least(COMPARISON_LEVEL + 1);
        let (is, negated) = (self.take("IS"), self.take("NOT"));
        let mut operands = vec![subject];
        let operator = if is {
            self.expect("NULL")?;
            let is_null = self.operator(start, Operator::IsNull, operands)?;
            return if negated { self.operator(start, Operator::Not, vec![is_null]) } else { Ok(is_null) };
        } else if self.take("BETWEEN") {
            operands.push(operand(self)?);
            self.expect("AND")?;
            Operator::Between { negated }
        } else if self.take("LIKE") {
            Operator::Like { negated }
        } else if !self.take("IN") {
            return Err(self.unexpected("IN, BETWEEN or LIKE"));
        } else if self.is_at(0, "(") {
            operands.extend(self.in_parentheses(|parser| parser.list(Self::expression))?);
            return self.operator(start, Operator::In { negated }, operands);
        } else {
            Operator::InArray { negated }
        };
        operands.push(operand(self)?);
        self.operator(start, operator, operands)
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let start = self.span().start;
        let (operator, level) = match () {
            () if self.take("NOT") => (Operator::Not, NOT_LEVEL),
            () if self.take("-") => (Operator::Negate, NEGATION_LEVEL),
            () => return self.accessed(),
        };
        let operand = self.nested(|parser| parser.binding_at_least(level))?;
        match &operand.node {
            // A negative number is a literal, so that it can stand where a constant is required.
            Node::Literal(Value::Number(number)) if operator == Operator::Negate => {
                let negative = number
                    .integer()
                    .map_or(Value::float(-number.to_f64()), |integer| Number::int(-integer).into());
                self.build(start, Node::Literal(negative), Vec::new())
            }
            _ => self.operator(start, operator, vec![operand]),
        }
    }

    fn accessed(&mut self) -> Result<Expr> {
        let start = self.span().start;
        let mut expr = self.primary()?;
        while !self.is_at_members() {
            let arrow = self.take("->");
            expr = if arrow || self.take(".") {
                let name = self.any_name("a key")?.text;
                self.build(start, Node::Key { name, arrow }, vec![expr])?
            } else if self.take("[") {
                let mut operands =
                    vec![expr, if self.is_at(0, ":") { self.null()? } else { self.expression()? }];
                operands.extend(self.after(":", |parser| {
                    if parser.is_at(0, "]") { parser.null() } else { parser.expression() }
                })?);
                self.expect("]")?;
                self.operator(
                    start,
                    if operands.len() == 3 { Operator::Slice } else { Operator::Index },
                    operands,
                )?
            } else {
                break;
            };
        }
        Ok(expr)
    }

    fn primary(&mut self) -> Result<Expr> {
        let start = self.span().start;
        let node = match self.peek() {
            Token::Symbol("(") => return self.in_parentheses(Self::expression),
            Token::Number(number) => Node::Literal(Value::Number(*number)),
            Token::String(text) => Node::Literal(Value::Text(text.clone())),
            Token::Word(_) if self.is_at(0, "CASE") => return self.case(),
            Token::Word(_) if self.is_at(0, "TRUE") => Node::Literal(Value::Bool(true)),
            Token::Word(_) if self.is_at(0, "FALSE") => Node::Literal(Value::Bool(false)),
            Token::Word(_) if self.is_at(0, "NULL") => Node::Literal(Value::Null),
            Token::Word(word) if !is_reserved(word) && self.is_at(1, "(") => return self.call(),
            _ => {
                let name = self.name("an expression")?;
                return self.build(start, Node::Name(name.text), Vec::new());
            }
        };
        self.advance();
        self.build(start, node, Vec::new())
    }

    fn case(&mut self) -> Result<Expr> {
        let start = self.span().start;
        self.advance();
        let has_subject = !self.is_at(0, "WHEN");
        let mut operands = if has_subject { vec![self.expression()?] } else { Vec::new() };
        self.expect("WHEN")?;
        loop {
            operands.push(self.expression()?);
            self.expect("THEN")?;
            operands.push(self.expression()?);
            if !self.take("WHEN") {
                break;
            }
        }
        operands.push(if self.take("ELSE") { self.expression()? } else { self.null()? });
        self.expect("END")?;
        self.operator(start, Operator::Case { has_subject }, operands)
    }

    fn call(&mut self) -> Result<Expr> {
        let Name { text, span } = self.name("a function")?;
        let name = Name { text: text.to_ascii_lowercase().into(), span };
        let arguments = self.in_parentheses(|parser| {
            let arguments = if parser.is_at(0, ")") { Vec::new() } else { parser.list(Self::argument)? };
            match name.text == "cast" && parser.is_at(0, "AS") {
                true => Err(parser.unexpected("a comma").help("write cast(x, \"float\")")),
                false => Ok(arguments),
            }
        })?;
        let over = self.over()?;
        self.build(name.span.start, Node::Call(Call { name, over }.into()), arguments)
    }

    /// Each key, and whether it descends.
    pub fn order_by(&mut self) -> Result<Vec<(Expr, bool)>> {
        if !self.take("ORDER") {
            return Ok(Vec::new());
        }
        self.expect("BY")?;
        self.list(|parser| Ok((parser.expression()?, !parser.take("ASC") && parser.take("DESC"))))
    }

    pub fn over(&mut self) -> Result<Option<Over>> {
        let start = self.span().start;
        self.after("OVER", |parser| {
            parser.expect("(")?;
            let partition = parser.after("PARTITION", |parser| {
                parser.expect("BY").and_then(|()| parser.list(Self::expression))
            })?;
            let order = parser.order_by()?;
            let (when, until) =
                (parser.after("WHEN", Self::expression)?, parser.after("UNTIL", Self::expression)?);
            let range = parser.after("RANGE", Self::length)?;
            if !parser.take(")") {
                return Err(
                    parser.unexpected("PARTITION BY, ORDER BY, WHEN, UNTIL, RANGE or `)`, in that order")
                );
            }
            Ok(Over {
                span: parser.span_from(start),
                partition: partition.unwrap_or_default(),
                order,
                when,
                until,
                range,
            })
        })
    }
}
