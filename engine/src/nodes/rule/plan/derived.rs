//! Compiles the functions that are written in terms of others.

use std::sync::Arc;

use weir_core::aggregate::Aggregate;
use weir_core::analytic::Accumulate;

use super::call::{constant, constant_share, refuse_misplaced_aggregate};
use super::expr::{Expr, Op};
use super::numbers::{HitCall, RowNumberCall};
use super::scope::{Input, Place, Scope};
use super::stage::{Accumulation, AnalyticKind};
use crate::functions::{Cast, Derived, Function, Gives, hidden};
use crate::sql::ast::{self, Arithmetic, Node, Operator};
use crate::sql::{Result, SqlError};
use crate::value::Value;

fn constant_flag(expr: &ast::Expr) -> Result<bool> {
    constant(expr, "true or false", |value| value.need_truth().ok())
}

/// Has a time function read `convert_tz(t, zone)` in that zone. Its text alone would be read in UTC.
pub fn inherit_zone(function: &Function, args: &mut Vec<Expr>) {
    if function.takes_zone
        && function.arity.allows(args.len() + 1)
        && matches!(args[0].op, Op::Call(inner, _) if inner.gives == Gives::ZonedTime)
    {
        let [time, zone] = &args[0].args.clone()[..] else { unreachable!("it has two arguments") };
        args[0] = time.clone();
        args.push(zone.clone());
    }
}

/// Where a comparison has a `cast(x, 'datetime')`, text beside it is read as a time.
pub fn compare_as_times(op: &Op, mut args: Vec<Expr>) -> Vec<Expr> {
    let compares =
        matches!(op, Op::Operator(Operator::Compare(_) | Operator::Between { .. } | Operator::In { .. }));
    let is_time = |arg: &Expr| arg.op == Op::Cast(Cast::Datetime);
    if compares && args.iter().any(is_time) {
        for arg in args.iter_mut().filter(|arg| !is_time(arg)) {
            *arg = Expr::new(Op::Call(&hidden::TEXT_AS_TIME, None), vec![arg.clone()]);
        }
    }
    args
}

impl Scope<'_> {
    pub fn hidden(&mut self, function: &'static Function, args: Vec<Expr>) -> Expr {
        self.stage.builds_values |= function.builds_values;
        self.stage.nodes += 1;
        Expr::new(Op::Call(function, None), args)
    }

    pub fn derived(
        &mut self,
        derived: Derived,
        call: &ast::Call,
        expr: &ast::Expr,
        place: Place,
    ) -> Result<Expr> {
        let args = &expr.operands[..];
        let name = &call.name.text;
        let inside = if call.over.is_some() { Place::analytic() } else { Place::row("another aggregate") };
        match (derived, &call.over) {
            (Derived::Deduplicate, _) => {
                let pick =
                    if constant_flag(&args[1])? { &hidden::FIRST_OF_EACH_KEY } else { &hidden::LAST_IF_NEW };
                let pair = vec![self.compile(&args[0], inside)?, self.whole_row(&expr.span)];
                let pair = self.hidden(&hidden::KEYED_ROW, pair);
                let pairs = self.collected(pair, call, expr, place)?;
                Ok(self.hidden(pick, vec![pairs]))
            }
            (Derived::PercentileDisc, _) => {
                let fraction = Expr::literal(Value::float(constant_share(&args[1], 1.0)?));
                let value = self.compile(&args[0], inside)?;
                let number = self.hidden(&hidden::NUMBER, vec![value]);
                let numbers = self.collected(number, call, expr, place)?;
                Ok(self.hidden(&hidden::NEAREST_RANK, vec![numbers, fraction]))
            }
            (Derived::Run(run), _) => self.run(run, call, expr),
            (Derived::RowNumber, _) => self.row_number(call, expr, place),
            (_, Some(over)) => Err(SqlError::new(&over.span, format!("{name}() takes no OVER"))),
            (Derived::Delay, None) => self.delay(expr, place),
            (Derived::Extract, None) => {
                Err(SqlError::new(&expr.span, "extract() must be a whole field of SELECT"))
            }
            (Derived::LastHit(part) | Derived::LastResultHit(part), None) => {
                let is_aggregate = matches!(derived, Derived::LastResultHit(_));
                if is_aggregate {
                    refuse_misplaced_aggregate(expr, place)?;
                }
                if let Some(clause) = place.bars_lead {
                    return Err(SqlError::new(&expr.span, format!("{name}() cannot be used in {clause}")));
                }
                Ok(Expr::leaf(Op::Hit(HitCall { part, is_aggregate, tracker: None })))
            }
            (Derived::RuleStart, None) => {
                let arguments = vec![self.hidden(&hidden::WALL_CLOCK, Vec::new())];
                let into = Accumulation::Running(Accumulate::Min);
                self.hoist(AnalyticKind::Accumulate { into, arguments, gate: None }, call, expr)
            }
            (Derived::RunningLast, None) if !constant_flag(&args[1])? => self.compile(&args[0], place),
            (Derived::RunningLast, None) => {
                let value = self.compile(&args[0], Place::analytic())?;
                self.hoist(AnalyticKind::Latest { value, default: Expr::literal(Value::Null) }, call, expr)
            }
            (Derived::RunningMerge, None) => {
                let value = self.all(args, Place::analytic())?;
                let arguments = vec![self.hidden(&hidden::OBJECT, value)];
                let layers = AnalyticKind::Accumulate { into: Accumulation::List, arguments, gate: None };
                let layers = self.hoist(layers, call, expr)?;
                Ok(self.hidden(&hidden::MERGE_LAYERS, vec![layers]))
            }
            (Derived::Shuffle, None) => {
                let chance = Expr::leaf(Op::Rand(self.stage.nodes as u64));
                let array = self.compile(&args[0], place)?;
                Ok(self.hidden(&hidden::SHUFFLE, vec![array, chance]))
            }
            (Derived::WindowTrigger, None) => {
                refuse_window_function(name, expr, place)?;
                let operands = vec![Expr::leaf(Op::WindowEnd), Expr::literal(Value::int(self.delay_ms))];
                Ok(Expr::new(Op::Operator(Operator::Arithmetic(Arithmetic::Subtract)), operands))
            }
        }
    }

    fn collected(&mut self, value: Expr, call: &ast::Call, expr: &ast::Expr, place: Place) -> Result<Expr> {
        if call.over.is_none() {
            refuse_misplaced_aggregate(expr, place)?;
        }
        self.aggregate_of(Aggregate::Collect, vec![value], call, expr)
    }

    fn row_number(&mut self, call: &ast::Call, expr: &ast::Expr, place: Place) -> Result<Expr> {
        refuse_window_function(&call.name.text, expr, place)?;
        let no_over = ast::Over::default();
        let over = call.over.as_ref().unwrap_or(&no_over);
        if over.when.is_some() || over.until.is_some() || over.range.is_some() {
            return Err(SqlError::new(&over.span, "row_number() takes only PARTITION BY and ORDER BY"));
        }
        let mut keys = self.all(&over.partition, place)?;
        let mut descending = vec![false; keys.len()];
        for (key, is_descending) in &over.order {
            keys.push(self.compile(key, place)?);
            descending.push(*is_descending);
        }
        let call =
            RowNumberCall { partition_keys: over.partition.len(), descending, span: expr.span.clone() };
        Ok(Expr::new(Op::RowNumber(Arc::new(call)), keys))
    }

    /// The argument of `meta()`: a key, perhaps after the stream's name, and then any keys within it.
    pub fn meta(&mut self, key: &ast::Expr) -> Result<Expr> {
        match &key.node {
            Node::Star { .. } => Ok(self.of_any_side(Input::Meta(None), &key.span)),
            Node::Name(name) => Ok(self.of_any_side(Input::Meta(Some(name.clone())), &key.span)),
            Node::Key { name, arrow } => {
                if !arrow && let Some(side) = self.qualifier(&key.operands[0])? {
                    return self.of_side(side, Input::Meta(Some(name.clone())), &key.span);
                }
                Ok(Expr::new(Op::Key(name.clone()), vec![self.meta(&key.operands[0])?]))
            }
            _ => Err(SqlError::new(&key.span, "this must be a bare name or `*`").help("write meta(topic)")),
        }
    }
}

fn refuse_window_function(name: &str, expr: &ast::Expr, place: Place) -> Result<()> {
    match place.bars_window {
        Some(clause) => Err(SqlError::new(&expr.span, format!("{name}() cannot be used in {clause}"))),
        None => Ok(()),
    }
}
