//! Conditions in standard SQL's three-valued logic. `None` is unknown.

use super::eval::{Env, compare};
use crate::functions::Outcome;
use crate::nodes::rule::plan::expr::{Expr, Op};
use crate::sql::ast::{Comparison, Operator};
use crate::value::Value;

type Truth = Outcome<Option<bool>>;

impl<'a> Env<'a> {
    /// The answer of a condition that has been made [`Expr::three_valued`].
    #[inline]
    pub fn truth(&self, condition: &'a Expr) -> Truth {
        if let Op::Logic(operator) = condition.op {
            return self.logic(operator, &condition.args);
        }
        let value = self.value(condition)?;
        if value.is_null() { Ok(None) } else { value.need_truth().map(Some) }
    }

    pub(super) fn logic(&self, operator: Operator, args: &'a [Expr]) -> Truth {
        let (truth, negated) = match operator {
            Operator::Compare(comparison) => {
                return self.binary(args, |left, right| known(comparison, left, right));
            }
            Operator::And => return settled_by(false, args.iter().map(|arg| self.truth(arg))),
            Operator::Or => return settled_by(true, args.iter().map(|arg| self.truth(arg))),
            Operator::Not => (self.truth(&args[0])?, true),
            Operator::In { negated } => {
                let subject = self.value(&args[0])?;
                let tests =
                    args[1..].iter().map(|item| known(Comparison::Equal, &subject, &*self.value(item)?));
                (settled_by(true, tests)?, negated)
            }
            Operator::Between { negated } => {
                let subject = self.value(&args[0])?;
                let bounds =
                    [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(&args[1..]);
                let tests =
                    bounds.map(|(comparison, bound)| known(comparison, &subject, &*self.value(bound)?));
                (settled_by(false, tests)?, negated)
            }
            Operator::InArray { negated } | Operator::Like { negated } => {
                (self.predicate(operator, args)?, negated)
            }
            _ => unreachable!("no other operator gives a truth value"),
        };
        Ok(truth.map(|truth| truth != negated))
    }
}

#[inline]
fn known(comparison: Comparison, left: &Value, right: &Value) -> Truth {
    if left.is_null() || right.is_null() { Ok(None) } else { compare(comparison, left, right).map(Some) }
}

/// AND is settled by one false term, and OR by one true term, whatever is unknown.
fn settled_by(decisive: bool, terms: impl Iterator<Item = Truth>) -> Truth {
    let mut result = Some(!decisive);
    for term in terms {
        match term? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}
