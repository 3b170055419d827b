//! `delay(ms, x)`. eKuiper sleeps in it. Here a row waits as it does for a `lead` that never matches,
//! so it is saved, counts against the cap, and holds up no other rule.

use super::call::constant_count;
use super::expr::Expr;
use super::scope::{Place, Scope};
use super::stage::{LeadCall, Stage};
use crate::sql::{Result, SqlError, ast};
use crate::value::Value;

/// A day.
const MAX_DELAY_MS: usize = 86_400_000;

impl Scope<'_> {
    pub fn delay(&mut self, expr: &ast::Expr, place: Place) -> Result<Expr> {
        let ms = constant_count(&expr.operands[0], 0, MAX_DELAY_MS)? as i64;
        if self.stage.delay_ms.is_none() {
            let slot = self.new_slot(&expr.span);
            self.stage.leads.push(LeadCall {
                slot,
                value: Expr::literal(Value::Null),
                offset: 1,
                default: Expr::literal(Value::Null),
                ignore_null: Expr::literal(Value::Bool(true)),
                partition: Vec::new(),
                when: Some(Expr::literal(Value::Bool(false))),
                until: None,
            });
        }
        *self.stage.delay_ms.get_or_insert(0) += ms;
        self.compile(&expr.operands[1], place)
    }

    /// A window would get its rows late, and a `lead` would give up after the delay.
    pub fn refuse_shared_delay(&self) -> Result<()> {
        let Stage { delay_ms, leads, window, .. } = &self.stage;
        if delay_ms.is_none() || (leads.len() == 1 && window.is_none()) {
            return Ok(());
        }
        let span = &self.slot_spans[leads[0].slot];
        let error = SqlError::new(span, "delay() cannot share a query with a window or with lead()");
        Err(error.help("delay the results in an outer query"))
    }
}

impl Stage {
    /// For `weir query`, in which no time passes.
    pub fn skip_delay(&mut self) {
        if self.delay_ms.take().is_some() {
            self.leads.clear();
        }
    }
}
