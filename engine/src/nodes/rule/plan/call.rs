//! Compiles calls of scalar functions and aggregates.

use std::sync::Arc;

use weir_core::aggregate::{Aggregate, Buckets};
use weir_core::interval::Threshold;
use weir_core::time::Period;

use super::derived::inherit_zone;
use super::expr::{Expr, Op};
use super::scope::{Place, Scope};
use super::stage::AnalyticKind;
use crate::functions::hidden::{MERGE_LAYERS, VARIABLE};
use crate::functions::{
    self, Cast, Context, Derived, FUNCTIONS, Function, Kind, Pattern, Tuned, UNSUPPORTED,
};
use crate::nodes::rollup::{Figure, RollupSpec};
use crate::sql::ast::{self, Node};
use crate::sql::{self, Result, SqlError};
use crate::units::parse_duration;
use crate::value::Value;

/// The function that a call names. Text has no variance, so `var` of a text in quotes is a variable.
pub fn find(call: &ast::Call, expr: &ast::Expr) -> Option<&'static Function> {
    match &expr.operands[..] {
        [ast::Expr { node: Node::Literal(Value::Text(_)), .. }] if call.name.text == VARIABLE.name => {
            Some(&VARIABLE)
        }
        _ => functions::find(&call.name.text),
    }
}

/// Finds a function and checks its count of arguments.
pub fn resolve(call: &ast::Call, expr: &ast::Expr) -> Result<&'static Function> {
    let ast::Name { text: name, span } = &call.name;
    let Some(function) = find(call, expr) else {
        return Err(match UNSUPPORTED.iter().find(|(known, _)| known == name) {
            Some((_, help)) => {
                SqlError::new(span, format!("eKuiper's `{name}` is not supported")).help(*help)
            }
            None => SqlError::new(span, format!("unknown function `{name}`"))
                .suggest(name, FUNCTIONS.iter().map(|known| known.name)),
        });
    };
    let given = expr.operands.len();
    if !function.arity.allows(given) {
        return Err(SqlError::new(&expr.span, format!("{name}() takes {}, not {given}", function.arity)));
    }
    if let Some(over) = &call.over
        && !over.order.is_empty()
        && !matches!(function.kind, Kind::Derived(Derived::RowNumber))
    {
        return Err(SqlError::new(&over.span, "ORDER BY in OVER is only for row_number()")
            .help("other calls take rows in order of arrival"));
    }
    if let Some(check) = function.check.filter(|check| !check.only_warns)
        && let ast::Expr { node: Node::Literal(value), span, .. } = &expr.operands[check.argument]
    {
        (check.test)(value).map_err(|fault| SqlError::new(span, fault.within(name).to_string()))?;
    }
    Ok(function)
}

pub fn constant<T>(expr: &ast::Expr, wanted: &str, read: impl FnOnce(&Value) -> Option<T>) -> Result<T> {
    let found = if let Node::Literal(value) = &expr.node { read(value) } else { None };
    found.ok_or_else(|| SqlError::new(&expr.span, format!("this must be a constant: {wanted}")))
}

pub fn constant_text(expr: &ast::Expr, wanted: &str) -> Result<String> {
    constant(expr, wanted, |value| value.as_str().map(Into::into))
}

pub fn constant_count(expr: &ast::Expr, least: usize, most: usize) -> Result<usize> {
    constant(expr, &format!("a whole number from {least} to {most}"), |value| {
        value.as_number()?.integer()?.try_into().ok().filter(|count| (least..=most).contains(count))
    })
}

/// A fixed length of time above zero, in milliseconds.
pub fn constant_duration(expr: &ast::Expr) -> Result<i64> {
    constant(expr, "a duration above zero in quotes, such as '15m' or '1h'", |value| {
        let ms = parse_duration(value.as_str()?).ok()?.as_millis() as i64;
        (ms > 0).then_some(ms)
    })
}

pub fn constant_share(expr: &ast::Expr, most: f64) -> Result<f64> {
    constant(expr, &format!("a number from 0 to {most}"), |value| {
        Some(value.as_number()?.to_f64()).filter(|share| (0.0..=most).contains(share))
    })
}

fn constant_choice<T: Copy>(expr: &ast::Expr, choices: &[(&str, T)]) -> Result<T> {
    let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
    constant(expr, &format!("one of {}", names.join(", ")), |value| {
        choices
            .iter()
            .find(|(name, _)| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name)))
            .map(|found| found.1)
    })
}

pub fn refuse_misplaced_aggregate(expr: &ast::Expr, place: Place) -> Result<()> {
    let Some(clause) = place.bars_window else { return Ok(()) };
    Err(SqlError::new(&expr.span, format!("an aggregate cannot be used in {clause}"))
        .help("filter results with HAVING, or read them in an outer query"))
}

fn tune(tuned: Tuned, args: &[ast::Expr]) -> Result<Aggregate> {
    Ok(match tuned {
        Tuned::LastValue => {
            let read = |flag| constant(flag, "true or false", |value| value.need_truth().ok());
            Aggregate::Last { keep_nulls: !args.get(1).map_or(Ok(true), read)? }
        }
        Tuned::PercentileCont => Aggregate::Percentile(constant_share(&args[1], 1.0)?),
        Tuned::Distinct => Aggregate::Distinct { precision: constant_count(&args[1], 4, 16)? as u8 },
        Tuned::Quantile => Aggregate::Quantile {
            percent: constant_share(&args[1], 100.0)?,
            capacity: constant_count(&args[2], 32, 4096)?,
        },
        Tuned::TopK => {
            let capacity = constant_count(&args[2], 1, 4096)?;
            Aggregate::TopK { count: constant_count(&args[1], 1, capacity)?, capacity }
        }
        Tuned::Histogram => {
            let (percent, count) = (constant_share(&args[1], 100.0)?, constant_count(&args[2], 1, 65_536)?);
            let low = constant(&args[3], "a number", |value| Some(value.as_number()?.to_f64()))?;
            let high = constant(&args[4], "a number above the lower bound", |value| {
                Some(value.as_number()?.to_f64()).filter(|high| *high > low && (high - low).is_finite())
            })?;
            let delay_ms = constant(&args[5], "a duration in quotes, such as '0ms' or '3s'", |value| {
                let (count, unit) =
                    value.as_str()?.split_at(value.as_str()?.find(|c: char| !c.is_ascii_digit())?);
                if let Period::Fixed(ms) = sql::period(count.parse().ok()?, unit)? { Some(ms) } else { None }
            })?;
            Aggregate::Histogram { percent, buckets: Buckets { count, low, high }, delay_ms }
        }
    })
}

impl Scope<'_> {
    pub fn call(&mut self, call: &ast::Call, expr: &ast::Expr, place: Place) -> Result<Expr> {
        let function = resolve(call, expr)?;
        match (function.kind, &call.over) {
            (Kind::Analytic(analytic), _) => self.analytic(analytic, call, expr, place),
            (Kind::Aggregate(aggregate), _) => self.aggregate(aggregate, &expr.operands, call, expr, place),
            (Kind::Tuned(tuned), _) => {
                self.aggregate(tune(tuned, &expr.operands)?, &expr.operands[..1], call, expr, place)
            }
            (Kind::OverTime(kind), _) => self.measure(kind, call, expr, place),
            (Kind::Derived(derived), _) => self.derived(derived, call, expr, place),
            (_, Some(over)) => Err(SqlError::new(
                &over.span,
                format!("{}() is a scalar function and takes no OVER", function.name),
            )),
            (Kind::Context(context), None) => self.context(context, expr, place),
            (kind, None) => {
                let mut args = self.all(&expr.operands, place)?;
                inherit_zone(function, &mut args);
                let mut pattern = None;
                if let Kind::Regex(_) = kind {
                    let compiled = args[1].constant().and_then(Value::as_str).map(Pattern::new).transpose();
                    pattern =
                        compiled.map_err(|fault| SqlError::new(&expr.operands[1].span, fault.to_string()))?;
                    self.stage.pattern_bytes +=
                        pattern.as_ref().map_or(Pattern::MAX_BYTES, Pattern::memory_bytes);
                }
                self.stage.builds_values |= function.builds_values;
                Ok(Expr::new(Op::Call(function, pattern.map(Arc::new)), args))
            }
        }
    }

    fn aggregate(
        &mut self,
        aggregate: Aggregate,
        operands: &[ast::Expr],
        call: &ast::Call,
        expr: &ast::Expr,
        place: Place,
    ) -> Result<Expr> {
        if matches!(aggregate, Aggregate::Histogram { delay_ms: 1.., .. })
            && (call.over.is_some() || !self.allows_delay)
        {
            return Err(
                SqlError::new(&expr.operands[5].span, "a delay needs WINDOW(WIDTH ...)").help("write '0ms'")
            );
        }
        if call.over.is_none() {
            refuse_misplaced_aggregate(expr, place)?;
        }
        let inside = if call.over.is_some() { Place::analytic() } else { Place::row("another aggregate") };
        let arguments = match (&aggregate, &operands[0].node) {
            (Aggregate::Count, Node::Star { .. }) => vec![Expr::literal(Value::Bool(true))],
            (Aggregate::BoolAnd | Aggregate::BoolOr, _) => {
                vec![self.compile(&operands[0], inside)?.three_valued()]
            }
            _ => self.all(operands, inside)?,
        };
        self.aggregate_of(aggregate, arguments, call, expr)
    }

    /// Over the query's window, or over the call's RANGE.
    pub fn aggregate_of(
        &mut self,
        aggregate: Aggregate,
        arguments: Vec<Expr>,
        call: &ast::Call,
        expr: &ast::Expr,
    ) -> Result<Expr> {
        let result = match &call.over {
            None => Expr::new(Op::Aggregate(aggregate.into()), arguments),
            Some(ast::Over { range: Some(length), when: None, until: None, .. }) => {
                self.hoist(AnalyticKind::Range { aggregate, length: *length, arguments }, call, expr)?
            }
            Some(over) => {
                return Err(SqlError::new(
                    &over.span,
                    "an aggregate takes OVER only as ([PARTITION BY ...] RANGE 10m)",
                )
                .help("for a running value, use acc_sum(), acc_avg() and the like"));
            }
        };
        self.stage.builds_values |= !aggregate.is_small() && !matches!(aggregate, Aggregate::Percentile(_));
        Ok(if aggregate == Aggregate::Layers {
            Expr::new(Op::Call(&MERGE_LAYERS, None), vec![result])
        } else {
            result
        })
    }

    fn context(&mut self, context: Context, expr: &ast::Expr, place: Place) -> Result<Expr> {
        let (args, refuse) = (&expr.operands, |why: &str| Err(SqlError::new(&expr.span, why)));
        let op = match context {
            Context::Cast => {
                let cast = constant_choice(&args[1], &Cast::NAMES)?;
                self.stage.builds_values |= matches!(cast, Cast::String | Cast::Bytea);
                return Ok(Expr::new(Op::Cast(cast), self.all(&args[..1], place)?));
            }
            Context::Coalesce => Op::Coalesce,
            Context::CurrentRow if place.in_until => {
                return Ok(Expr::new(Op::CurrentRow, self.all(args, Place { in_until: false, ..place })?));
            }
            Context::CurrentRow => return refuse("current_row() belongs directly in the UNTIL of lead()"),
            Context::EventTime => Op::EventTime,
            Context::Meta => return self.meta(&args[0]),
            Context::Rand => Op::Rand(self.stage.nodes as u64),
            Context::Uuid => Op::Uuid(self.stage.nodes as u64),
            Context::RuleId => Op::Literal(Value::text(self.surroundings.rule)),
            Context::Rollup | Context::Threshold => return self.lookup(context, expr, place),
            Context::Var => return self.variable(&args[0]),
            Context::Unnest => return refuse("unnest() must be a whole field of SELECT"),
            Context::WindowStart | Context::WindowEnd => match place.bars_window {
                Some(clause) => return refuse(&format!("a window's bounds cannot be used in {clause}")),
                None if context == Context::WindowStart => Op::WindowStart,
                None => Op::WindowEnd,
            },
        };
        Ok(Expr::new(op, self.all(args, place)?))
    }

    fn variable(&mut self, argument: &ast::Expr) -> Result<Expr> {
        let name = constant_text(argument, "a variable's name in quotes")?;
        let variables = self.surroundings.variables;
        let value = variables.get(&name).ok_or_else(|| {
            SqlError::new(&argument.span, format!("there is no variable called `{name}`"))
                .help("define it in [vars] or in vars.toml")
                .suggest(&name, variables.names())
        })?;
        Ok(self.setting(format!("var {name}"), value))
    }

    fn lookup(&mut self, context: Context, expr: &ast::Expr, place: Place) -> Result<Expr> {
        let args = &expr.operands;
        let name = constant_text(&args[0], "a rollup's target in quotes")?;
        let streams = self.surroundings.streams.iter().enumerate();
        let rollups = streams
            .filter_map(|(id, stream)| Some((id, stream.name.as_str(), stream.defined_as::<RollupSpec>()?)));
        let (id, _, rollup) = rollups.clone().find(|(_, target, _)| *target == name).ok_or_else(|| {
            SqlError::new(&args[0].span, format!("no rollup has the target `{name}`"))
                .suggest(&name, rollups.map(|(_, target, _)| target))
        })?;
        let thresholds = Threshold::ALL.map(|threshold| (threshold.name(), threshold));
        if context == Context::Threshold {
            let threshold = constant_choice(&args[1], &thresholds)?;
            let limit = rollup.thresholds.limit(threshold).map_or(Value::Null, Value::float);
            return Ok(self.setting(format!("threshold {} of {name}", threshold.name()), limit));
        }
        let mut figures = thresholds.map(|(name, threshold)| (name, Figure::Of(threshold))).to_vec();
        figures.push(("sum", Figure::Sum));
        let (figure, mut rest) = (constant_choice(&args[1], &figures)?, self.all(&args[2..], place)?);
        if rest.len().saturating_sub(1) != rollup.by.len() {
            return Err(SqlError::new(
                &expr.span,
                format!("the rollup `{name}` has {} key columns", rollup.by.len()),
            )
            .help("write rollup(target, figure, interval, key...), with a value for each column in `by`"));
        }
        rest.resize(rest.len().max(1), Expr::literal(Value::int(0)));
        self.lookups.push(id);
        Ok(Expr::new(Op::Rollup(id, figure), rest))
    }
}
