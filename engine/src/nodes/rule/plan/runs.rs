//! Compiles `change_to`, `change_capture` and the `consecutive_` functions into simpler analytic calls.

use weir_core::analytic::Accumulate;

use super::expr::{Expr, Op};
use super::scope::{Place, Scope};
use super::stage::{Accumulation, AnalyticKind};
use crate::functions::{Run, hidden};
use crate::sql::ast::{self, Comparison, Operator};
use crate::sql::{Result, SqlError};
use crate::value::Value;

fn operation<const N: usize>(operator: Operator, operands: [Expr; N]) -> Expr {
    Expr::new(Op::Operator(operator), operands.into())
}

fn choice(condition: Expr, then: Expr, otherwise: Value) -> Expr {
    operation(Operator::Case { has_subject: false }, [condition, then, Expr::literal(otherwise)])
}

impl Scope<'_> {
    pub fn run(&mut self, run: Run, call: &ast::Call, expr: &ast::Expr) -> Result<Expr> {
        if let Some(over) = &call.over
            && (over.when.is_some() || over.until.is_some() || over.range.is_some())
        {
            return Err(SqlError::new(&over.span, format!("{}() takes only PARTITION BY", call.name.text)));
        }
        let args = self.all(&expr.operands, Place::analytic())?;
        // An argument is written out as many as three more times, and so is counted.
        self.stage.nodes += 3 * args.iter().map(Expr::nodes).sum::<usize>();
        let yes = || Expr::literal(Value::Bool(true));
        match run {
            Run::ChangeTo => self.changes_to(&args, call, expr),
            Run::ChangeCapture => {
                let changes = self.changes_to(&args[1..], call, expr)?;
                self.capture(args[0].clone(), changes, call, expr)
            }
            Run::Count => {
                let holds = &args[0];
                let gate = Some([holds.clone(), operation(Operator::Not, [holds.clone()])].into());
                let into = Accumulation::Running(Accumulate::Count);
                let count =
                    self.hoist(AnalyticKind::Accumulate { into, arguments: vec![yes()], gate }, call, expr)?;
                Ok(choice(holds.clone(), count, Value::int(0)))
            }
            Run::Start => {
                let holds = choice(args[0].clone(), yes(), Value::Bool(false));
                let starts = self.changes_to(&[holds.clone(), yes()], call, expr)?;
                let value = self.capture(args[1].clone(), starts, call, expr)?;
                Ok(choice(holds, value, Value::Null))
            }
        }
    }

    /// The arguments are the value, and perhaps the target and whether to ignore nulls.
    fn changes_to(&mut self, args: &[Expr], call: &ast::Call, expr: &ast::Expr) -> Result<Expr> {
        let value = &args[0];
        let ignore_null = args.get(2).cloned().unwrap_or(Expr::literal(Value::Bool(false)));
        let kind = AnalyticKind::Changed { ignore_null, value: value.clone(), gives_value: false };
        let changed = self.hoist(kind, call, expr)?;
        let Some(target) = args.get(1) else { return Ok(changed) };
        let is_target = operation(Operator::Compare(Comparison::Equal), [value.clone(), target.clone()]);
        Ok(operation(Operator::And, [changed, is_target]))
    }

    /// The value in the latest row for which the condition held.
    fn capture(&mut self, value: Expr, condition: Expr, call: &ast::Call, expr: &ast::Expr) -> Result<Expr> {
        let value = choice(condition, self.hidden(&hidden::CAPTURE, vec![value]), Value::Null);
        let latest =
            self.hoist(AnalyticKind::Latest { value, default: Expr::literal(Value::Null) }, call, expr)?;
        Ok(operation(Operator::Index, [latest, Expr::literal(Value::int(0))]))
    }
}
