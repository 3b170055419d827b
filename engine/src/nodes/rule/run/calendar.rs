//! Runs a window with ZONE or HOLD, behind the same calls as any other window.

use weir_core::analytic::CounterLimits;
use weir_core::window::calendar::{Calendar, CalendarWindow, Measure, Rules, Sample, Slot};
use weir_core::window::{Context, Window};

use super::eval::Env;
use super::lookups::Lookups;
use crate::functions::{Fault, Outcome};
use crate::nodes::rule::plan::calendar::CalendarPlan;
use crate::nodes::rule::plan::expr::Expr;
use crate::value::heap::Heap;
use crate::value::{Number, Value};

/// A stage's window, of either sort, for one step.
pub enum AnyWindow<'a> {
    Plain(&'a mut Window<Value, Heap>),
    Calendar(&'a mut CalendarWindow<Value, Heap>, &'a Rules<'a>),
}

impl AnyWindow<'_> {
    #[inline]
    pub fn observe(&mut self, time: i64, cx: &mut Context<Value>) {
        match self {
            AnyWindow::Plain(window) => window.observe(time, cx),
            AnyWindow::Calendar(window, rules) => window.observe(time, rules, cx),
        }
    }

    pub fn observe_boundary(&mut self, end: i64, cx: &mut Context<Value>) {
        match self {
            AnyWindow::Plain(window) => window.observe_boundary(end, cx),
            AnyWindow::Calendar(window, rules) => window.observe_boundary(end, rules, cx),
        }
    }

    pub fn close_due(&mut self, time: i64, cx: &mut Context<Value>) {
        match self {
            AnyWindow::Plain(window) => window.close_due(time, cx),
            AnyWindow::Calendar(window, rules) => window.close_due(time, rules, cx),
        }
    }

    pub fn realign(&mut self, now: i64, cx: &mut Context<Value>) {
        match self {
            AnyWindow::Plain(window) => window.realign(now, cx),
            AnyWindow::Calendar(window, rules) => window.realign(now, rules, cx),
        }
    }

    /// Ends the input. `arrival_ms` is the wall clock, for a rule in arrival time, and `runs_to` an outer query's TO.
    pub fn finish(&mut self, arrival_ms: Option<i64>, runs_to: Option<i64>, cx: &mut Context<Value>) {
        match self {
            AnyWindow::Plain(window) => {
                if let (Some(to), Some(_)) = (runs_to, window.clock()) {
                    window.observe(to, cx);
                }
                window.finish(cx);
            }
            AnyWindow::Calendar(window, rules) => {
                // The window's own clock moves only at rows and boundaries, and spans must run to the end.
                if let (Some(now), Some(clock)) = (arrival_ms, window.clock()) {
                    window.observe(now.max(clock), rules, cx);
                }
                window.finish(runs_to, rules, cx);
            }
        }
    }
}

/// A calendar whose answers go into the journal, since the zone database may change before a replay.
pub struct Journalled<'a> {
    pub plan: &'a CalendarPlan,
    pub lookups: &'a dyn Lookups,
}

impl Calendar for Journalled<'_> {
    fn slot_at(&self, time: i64) -> Slot {
        let slot = self.lookups.slot(&|| self.plan.slot_at(time));
        // A replay that has gone astray is reported by its digest. It must still have a slot to go on with.
        slot.filter(|slot| slot.holds(time)).unwrap_or_else(|| self.plan.slot_at(time))
    }
}

impl<'a> Env<'a> {
    /// A value, and a counter's `wrap` and `most` if they are among the arguments.
    #[inline]
    pub fn sample(&self, arguments: &'a [Expr]) -> Outcome<Sample> {
        let number = |index: usize| -> Outcome<Option<Number>> {
            let Some(argument) = arguments.get(index) else { return Ok(None) };
            let value = self.value(argument)?;
            if value.is_null() { Ok(None) } else { value.need_number().map(Some) }
        };
        Ok(Sample { value: number(0)?, limits: CounterLimits::new(number(1)?, number(2)?) })
    }

    /// What a row gives to a measure. A value that fails or has the wrong type is counted and becomes null.
    #[inline]
    pub fn measure(&self, measure: Measure, arguments: &'a [Expr]) -> Sample {
        let sample = match measure {
            Measure::TimeIn => self.truth(&arguments[0]).map(|truth| Sample {
                value: (truth == Some(true)).then_some(Number::ZERO),
                ..Sample::default()
            }),
            _ => self.sample(arguments),
        };
        sample.unwrap_or_else(|fault| {
            self.skip(fault);
            Sample::default()
        })
    }

    #[cold]
    pub fn refuse_step(&self, step: Number) {
        let step = Value::Number(step);
        self.skip(Fault::new(format_args!("a counter rose by {step}, which is more than its `most`")));
    }
}
