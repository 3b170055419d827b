//! Compiles analytic calls. Each moves out of its expression, so that it runs exactly once a row.

use std::cmp::Ordering;

use super::call::{constant_count, constant_duration};
use super::expr::{Expr, Op};
use super::scope::{Place, Scope};
use super::stage::{Accumulation, AnalyticCall, AnalyticKind, LeadCall, Until, Watched};
use crate::functions::{self, Analytic, Gives};
use crate::sql::ast::{self, Arithmetic, Comparison, Node, Operator};
use crate::sql::{Result, SqlError};
use crate::value::{Number, Text, Value};

const MAX_OFFSET: usize = 1_000_000_000;

impl Scope<'_> {
    pub fn analytic(
        &mut self,
        analytic: Analytic,
        call: &ast::Call,
        expr: &ast::Expr,
        place: Place,
    ) -> Result<Expr> {
        let (args, name) = (&expr.operands[..], &call.name.text);
        match &call.over {
            Some(over @ ast::Over { range: Some(_), .. }) => {
                return Err(SqlError::new(&over.span, format!("RANGE is for aggregates, not for {name}()")));
            }
            Some(ast::Over { until: Some(until), when, .. })
                if analytic != Analytic::Lead || when.is_none() =>
            {
                return Err(SqlError::new(&until.span, "UNTIL is only for lead(), after a WHEN")
                    .help("if every row is a candidate, write lead(x) OVER (WHEN true UNTIL ...)"));
            }
            _ => {}
        }
        let offset = || args.get(1).map_or(Ok(1), |offset| constant_count(offset, 1, MAX_OFFSET));
        let kind = match analytic {
            Analytic::Lead => return self.lead(offset()? as u64, call, expr, place),
            Analytic::ChangedCols => {
                return Err(SqlError::new(&expr.span, "changed_cols() must be a whole field of SELECT")
                    .help("use changed_col() or had_changed() elsewhere"));
            }
            Analytic::Lag => AnalyticKind::Lag {
                value: self.argument(args, 0, Value::Null)?,
                offset: offset()?,
                default: self.argument(args, 2, Value::Null)?,
                ignore_null: self.argument(args, 3, Value::Bool(true))?,
            },
            Analytic::Latest => AnalyticKind::Latest {
                value: self.argument(args, 0, Value::Null)?,
                default: self.argument(args, 1, Value::Null)?,
            },
            Analytic::HadChanged if args.len() > 2 || matches!(args[1].node, Node::Star { .. }) => {
                AnalyticKind::AnyChanged {
                    ignore_null: self.argument(args, 0, Value::Null)?,
                    values: self.watched(&args[1..], Place::analytic(), |_| Text::default())?,
                }
            }
            Analytic::ChangedCol | Analytic::HadChanged => AnalyticKind::Changed {
                ignore_null: self.argument(args, 0, Value::Null)?,
                value: self.argument(args, 1, Value::Null)?,
                gives_value: analytic == Analytic::ChangedCol,
            },
            Analytic::CounterStep => {
                AnalyticKind::CounterStep { arguments: self.counter(args, Place::analytic())? }
            }
            Analytic::Deadband => {
                let value = self.argument(args, 0, Value::Null)?;
                let width = self.argument(args, 1, Value::Null)?;
                if let Some(Err(fault)) = width.constant().map(functions::band) {
                    return Err(SqlError::new(&args[1].span, fault.to_string()));
                }
                AnalyticKind::Deadband {
                    value,
                    width,
                    heartbeat_ms: args.get(2).map(constant_duration).transpose()?,
                }
            }
            Analytic::Running(kind) => self.accumulate(Accumulation::Running(kind), args)?,
            Analytic::Collect => self.accumulate(Accumulation::List, args)?,
            Analytic::DistinctCollect => self.accumulate(Accumulation::Distinct, args)?,
            Analytic::MapAgg => self.accumulate(Accumulation::Map, args)?,
        };
        self.hoist(kind, call, expr)
    }

    fn argument(&mut self, args: &[ast::Expr], index: usize, default: Value) -> Result<Expr> {
        Ok(self.optional(args.get(index), Place::analytic())?.unwrap_or(Expr::literal(default)))
    }

    /// A counter's reading, and its `wrap` and `most` if they are given.
    pub fn counter(&mut self, args: &[ast::Expr], place: Place) -> Result<Vec<Expr>> {
        let arguments = self.all(args, place)?;
        for (limit, written) in arguments.iter().zip(args).skip(1) {
            let is_usable = |value: &Value| value.is_null() || value.as_number() >= Some(Number::ZERO);
            if !limit.constant().is_none_or(is_usable) {
                return Err(SqlError::new(&written.span, "this must be a number from 0 up, or null"));
            }
        }
        Ok(arguments)
    }

    pub fn watched(
        &mut self,
        args: &[ast::Expr],
        place: Place,
        mut name: impl FnMut(&ast::Expr) -> Text,
    ) -> Result<Vec<Watched>> {
        let is_star = |arg: &ast::Expr| matches!(arg.node, Node::Star { .. });
        args.iter()
            .map(|arg| {
                Ok(Watched { name: (!is_star(arg)).then(|| name(arg)), value: self.compile(arg, place)? })
            })
            .collect()
    }

    fn accumulate(&mut self, into: Accumulation, args: &[ast::Expr]) -> Result<AnalyticKind> {
        let mut arguments = self.all(args, Place::analytic())?;
        let gate = (args.len() > 2)
            .then(|| arguments.split_off(args.len() - 2))
            .and_then(|gate| gate.try_into().ok());
        Ok(AnalyticKind::Accumulate { into, arguments, gate })
    }

    fn partition_and_when(&mut self, call: &ast::Call) -> Result<(Vec<Expr>, Option<Expr>)> {
        let Some(over) = &call.over else { return Ok((Vec::new(), None)) };
        Ok((
            self.all(&over.partition, Place::analytic())?,
            self.optional(over.when.as_ref(), Place::analytic())?,
        ))
    }

    pub fn hoist(&mut self, kind: AnalyticKind, call: &ast::Call, expr: &ast::Expr) -> Result<Expr> {
        let (partition, when) = self.partition_and_when(call)?;
        let slot = self.new_slot(&expr.span);
        self.stage.analytics.push(AnalyticCall { slot, kind, partition, when, limit_bytes: 0 });
        Ok(Expr::leaf(Op::Slot(slot)))
    }

    /// A waiting row that held a collection would force a copy of it for every later row.
    pub fn size_collections_before_waiting(&mut self) {
        fn use_size(expr: &mut Expr, (collection, size): (usize, usize)) {
            match (&expr.op, &mut expr.args[..]) {
                (Op::Call(function, _), [only])
                    if function.gives == Gives::Size && only.op == Op::Slot(collection) =>
                {
                    *expr = Expr::leaf(Op::Slot(size));
                }
                (_, args) => args.iter_mut().for_each(|arg| use_size(arg, (collection, size))),
            }
        }
        let is_collection = |call: &&AnalyticCall| matches!(call.kind, AnalyticKind::Accumulate { into, .. } if !matches!(into, Accumulation::Running(_)));
        let calls = self.stage.analytics.iter().filter(|_| !self.stage.leads.is_empty());
        for collection in calls.filter(is_collection).map(|call| call.slot).collect::<Vec<_>>() {
            let slots = (collection, self.stage.slots);
            let exprs = self.stage.exprs_after_waiting();
            let mut rewritten: Vec<Expr> = exprs.iter().map(|expr| (**expr).clone()).collect();
            rewritten.iter_mut().for_each(|expr| use_size(expr, slots));
            if rewritten.iter().all(|expr| !expr.any(&|op| *op == Op::Slot(collection))) {
                exprs.into_iter().zip(rewritten).for_each(|(expr, new)| *expr = new);
                self.new_slot(&self.slot_spans[collection].clone());
                self.stage.sized_before_waiting.push(slots);
            }
        }
    }

    fn lead(&mut self, offset: u64, call: &ast::Call, expr: &ast::Expr, place: Place) -> Result<Expr> {
        if let Some(clause) = place.bars_lead {
            return Err(SqlError::new(&expr.span, format!("lead() cannot be used in {clause}"))
                .help("use a subquery"));
        }
        let value = self.argument(&expr.operands, 0, Value::Null)?;
        let default = self.argument(&expr.operands, 2, Value::Null)?;
        let ignore_null = self.argument(&expr.operands, 3, Value::Bool(true))?;
        let (partition, when) = self.partition_and_when(call)?;
        let until = call.over.as_ref().and_then(|over| over.until.as_ref());
        let until = self.optional(until, Place { in_until: true, ..Place::analytic() })?.map(study);
        let slot = self.new_slot(&expr.span);
        self.stage.leads.push(LeadCall { slot, value, offset, default, ignore_null, partition, when, until });
        Ok(Expr::leaf(Op::Slot(slot)))
    }
}

fn study(condition: Expr) -> Until {
    fn collect(expr: &Expr, origins: &mut Vec<Expr>) {
        match expr.op {
            Op::CurrentRow if !origins.contains(&expr.args[0]) => origins.push(expr.args[0].clone()),
            _ => expr.args.iter().for_each(|arg| collect(arg, origins)),
        }
    }
    let mut origins = Vec::new();
    collect(&condition, &mut origins);
    // A condition that falls as the origin rises ends the smallest origins first.
    let expires_in_order = slope(&condition).filter(|_| origins.len() == 1);
    Until { condition, origins, expires_in_order }
}

/// How a number or a truth value moves as the origin rises, if it only ever moves one way.
fn slope(expr: &Expr) -> Option<Ordering> {
    if !expr.any(&|op| *op == Op::CurrentRow) {
        return Some(Ordering::Equal);
    }
    let Op::Operator(operator) = expr.op else {
        return (expr.op == Op::CurrentRow).then_some(Ordering::Greater);
    };
    let of = |index: usize| slope(&expr.args[index]);
    let sum = |left: Ordering, right: Ordering| {
        (left != right.reverse() || left.is_eq()).then_some(left.then(right))
    };
    let is_positive =
        |index: usize| expr.args[index].constant().and_then(Value::as_number) > Some(Number::ZERO);
    match operator {
        Operator::Arithmetic(Arithmetic::Add) | Operator::And | Operator::Or => sum(of(0)?, of(1)?),
        Operator::Arithmetic(Arithmetic::Subtract)
        | Operator::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => {
            sum(of(0)?, of(1)?.reverse())
        }
        Operator::Compare(Comparison::Less | Comparison::LessOrEqual) => sum(of(0)?.reverse(), of(1)?),
        Operator::Arithmetic(Arithmetic::Multiply | Arithmetic::Divide) if is_positive(1) => of(0),
        Operator::Arithmetic(Arithmetic::Multiply) if is_positive(0) => of(1),
        Operator::Not | Operator::Negate => of(0).map(Ordering::reverse),
        _ => None,
    }
}
