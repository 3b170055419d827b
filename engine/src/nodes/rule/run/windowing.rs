//! Feeds rows to a window.

use serde::{Deserialize, Serialize};
use weir_core::aggregate::Arguments;
use weir_core::window::calendar::{self, CalendarWindow, Sample};
use weir_core::window::{self, Arrival, Member, Shape, Window};
use weir_core::{Held, Losses};

use super::calendar::{AnyWindow, Journalled};
use super::context::Context;
use super::eval::{Env, Frame};
use super::results::{Emitter, Onward, keeps_row_times};
use crate::functions::Outcome;
use crate::nodes::rule::plan::stage::WindowPlan;
use crate::value::Value;
use crate::value::heap::{Heap, KeyParts};

/// One jump in time gives at most this many empty results.
const MAX_EMPTY_RESULTS: u32 = 10_000;

const MAX_FOLLOWED_MS: i64 = 3_600_000;

#[derive(Serialize, Deserialize)]
pub struct Windowing {
    window: Window<Value, Heap>,
    /// With ZONE or HOLD, this works in place of `window`. It is saved in a section of its own.
    #[serde(skip)]
    pub calendar: Option<Box<CalendarWindow<Value, Heap>>>,
    /// When the latest row came, in the rule's running time.
    pub last_row_ms: i64,
    /// Whether the latest row's time came from a clock that was not synchronised.
    unsynced: bool,
    entropy: u64,
    /// The latest row had no time, so neither has a result that it closes.
    #[serde(skip)]
    lacks_time: bool,
    /// How many empty results the present jump in time has given.
    #[serde(skip)]
    pub empty_results: u32,
    /// Boxed, since it is taken out for every row.
    #[serde(skip)]
    entry: Option<Box<Entry>>,
    #[serde(skip)]
    result: Frame,
}

/// What one row brings to the window.
#[derive(Default)]
struct Entry {
    key: Vec<Value>,
    partition: Vec<Value>,
    arguments: Vec<Arguments<Value>>,
    samples: Vec<Sample>,
}

impl Windowing {
    pub fn new(plan: &WindowPlan) -> Windowing {
        let (entry, result) = Default::default();
        Windowing {
            window: Window::new(&plan.shape),
            calendar: plan.calendar.as_ref().map(|_| Box::default()),
            last_row_ms: 0,
            unsynced: false,
            entropy: 0,
            lacks_time: false,
            empty_results: 0,
            entry,
            result,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.window.heap_bytes() + self.calendar.as_ref().map_or(0, |window| window.heap_bytes())
    }

    #[inline]
    pub fn clock(&self) -> Option<i64> {
        self.calendar.as_ref().map_or(self.window.clock(), |window| window.clock())
    }

    /// The time at which the clock next brings a result.
    #[inline]
    pub fn deadline(&self, plan: &WindowPlan, tolerance_ms: i64) -> Option<i64> {
        match (&self.calendar, &plan.calendar) {
            (Some(window), Some(plan)) => window.deadline(tolerance_ms, &plan.rules(plan)),
            _ => self.window.deadline(&plan.shape, tolerance_ms),
        }
    }

    /// Does something to the window, and sends on whatever results that gives.
    #[inline(always)]
    pub fn drive<R>(
        &mut self,
        onward: &mut Onward,
        cx: &mut Context,
        action: impl FnOnce(&mut AnyWindow, &mut window::Context<Value>) -> R,
    ) -> R {
        let journalled = onward.plan.calendar.as_ref().map(|plan| Journalled { plan, lookups: cx.lookups });
        let rules = journalled.as_ref().map(|calendar| calendar.plan.rules(calendar));
        let window = &mut match (&mut self.calendar, &rules) {
            (Some(window), Some(rules)) => AnyWindow::Calendar(window, rules),
            _ => AnyWindow::Plain(&mut self.window),
        };
        let (plan, tolerance_ms, mut losses) =
            (onward.plan, cx.rule.tuning.late_tolerance_ms, Losses::default());
        let (frame, entropy) = (&mut self.result, &mut self.entropy);
        (frame.stamp.unsynced, frame.has_time) = (self.unsynced, !self.lacks_time);
        let mut window_cx = window::Context {
            shape: &plan.shape,
            aggregates: &plan.aggregates,
            tolerance_ms,
            limit_bytes: plan.limit_bytes,
            empty_results_left: MAX_EMPTY_RESULTS - self.empty_results,
            losses: &mut losses,
            out: &mut Emitter::new(onward, cx, frame, entropy),
        };
        let result = action(window, &mut window_cx);
        self.empty_results = MAX_EMPTY_RESULTS - window_cx.empty_results_left;
        if losses.keys > 0 || losses.values > 0 || losses.empty_results > 0 {
            cx.tally.add_losses(losses);
        }
        result
    }

    /// A clock that a wrong time has set ahead would make every later row late, for good.
    #[inline]
    pub fn reset_wrong_clock(&mut self, time: i64, onward: &mut Onward, cx: &mut Context) {
        if self.clock().is_some_and(|clock| cx.moment.refutes(clock, time)) && onward.plan.shape.needs_time()
        {
            cx.tally.clock_resets += 1;
            self.drive(onward, cx, |window, cx| window.realign(time, cx));
        }
    }

    /// The time of a row that was ahead of the wall clock when it came. The event clock follows the wall
    /// clock up to there, unless that is so far that the row's time must be wrong.
    pub fn time_ahead(&self) -> Option<i64> {
        let clock = self.clock()?;
        let latest_row =
            self.calendar.as_ref().map_or(self.window.latest_row(), |window| window.latest_row());
        latest_row.filter(|latest| (1..=MAX_FOLLOWED_MS).contains(&(latest - clock)))
    }

    /// Moves the clock for a row, whether or not it goes on to enter. `time` is at most the row's own.
    #[inline(always)]
    pub fn observe(&mut self, frame: &Frame, time: i64, onward: &mut Onward, cx: &mut Context) {
        self.lacks_time = !frame.has_time;
        if frame.has_time {
            self.reset_wrong_clock(cx.moment.up_to_wall(frame.stamp.ms), onward, cx);
            let time = cx.moment.bound(time);
            let tolerance_ms = cx.rule.tuning.late_tolerance_ms;
            let is_quiet = match (&mut self.calendar, &onward.plan.calendar) {
                (Some(window), Some(plan)) => window.observe_quietly(time, tolerance_ms, &plan.rules(plan)),
                _ => self.window.observe_quietly(time, tolerance_ms),
            };
            if !is_quiet {
                self.drive(onward, cx, |window, cx| window.observe(time, cx));
            }
        }
        self.last_row_ms = cx.moment.running_ms;
        self.unsynced = frame.stamp.unsynced;
        self.entropy = frame.entropy;
    }

    #[inline(never)]
    pub fn push(&mut self, env: &Env, onward: &mut Onward, cx: &mut Context) {
        self.observe(env.frame, env.frame.stamp.ms, onward, cx);
        cx.start_row();
        let mut entry = self.entry.take().unwrap_or_default();
        if let Err(fault) = self.enter(env, &mut entry, onward, cx) {
            cx.tally.fail(fault);
        }
        entry.key.clear();
        entry.partition.clear();
        // Numbers and booleans stay, to be written over. Anything else might hold memory.
        for value in entry.arguments.as_flattened_mut() {
            if !matches!(value, Value::Null | Value::Bool(_) | Value::Number(_)) {
                *value = Value::Null;
            }
        }
        self.entry = Some(entry);
    }

    #[inline(always)]
    fn enter(&mut self, env: &Env, entry: &mut Entry, onward: &mut Onward, cx: &mut Context) -> Outcome<()> {
        let (plan, frame) = (onward.plan, env.frame);
        if !env.passes(&plan.filter)? {
            return Ok(());
        }
        let passes = env.passes(&onward.stage.condition);
        let key = passes.and_then(|passes| passes.then(|| env.key(&plan.keys, &mut entry.key)).transpose());
        // A row that is in no result still fills a count, and still triggers a sliding window.
        let key = key.unwrap_or_else(|fault| {
            cx.tally.fail(fault);
            None
        });
        if key.is_none() && !matches!(plan.shape, Shape::Count { .. } | Shape::Sliding { .. }) {
            return Ok(());
        }
        if key.is_some() {
            fill_arguments(&mut entry.arguments, env, plan)?;
        }
        let key = key.map(KeyParts);
        if let (Some(calendar), Some(group)) = (&plan.calendar, &key) {
            entry.samples.clear();
            for (measure, arguments) in calendar.measures.iter().zip(&calendar.arguments) {
                entry.samples.push(env.measure(*measure, arguments));
            }
            let series = &KeyParts(match &calendar.series[..] {
                [] => group.0,
                by => env.key(by, &mut entry.partition)?,
            });
            let time = frame.stamp.ms;
            let row = calendar::Entry {
                time,
                group,
                series,
                samples: &entry.samples,
                arguments: &mut entry.arguments,
            };
            self.enter_calendar(env, row, onward, cx);
            return Ok(());
        }
        // A grid files a row under its own time, even one that lies ahead. The other time windows follow their clock.
        let follows_clock = !matches!(plan.shape, Shape::Grid(_)) && plan.shape.needs_time();
        let row = Arrival {
            time: if follows_clock { cx.moment.bound(frame.stamp.ms) } else { frame.stamp.ms },
            member: key.as_ref().map(|key| Member { key, arguments: &entry.arguments }),
            opens: env.passes(&plan.opens)?,
            closes: env.passes(&plan.closes)?,
            partition: &KeyParts(env.key(&plan.partition, &mut entry.partition)?),
        };
        let is_late = self.drive(onward, cx, |window, cx| match window {
            AnyWindow::Plain(window) => window.push(&row, cx).is_err(),
            AnyWindow::Calendar(..) => unreachable!("its rows go through `enter_calendar`"),
        });
        cx.tally.late += u64::from(is_late);
        Ok(())
    }

    #[inline(never)]
    fn enter_calendar(
        &mut self,
        env: &Env,
        mut row: calendar::Entry<Value>,
        onward: &mut Onward,
        cx: &mut Context,
    ) {
        let outcome = self.drive(onward, cx, |window, cx| match window {
            AnyWindow::Calendar(window, rules) => window.push(&mut row, rules, cx),
            AnyWindow::Plain(_) => unreachable!("restored state fits its plan"),
        });
        cx.tally.late += u64::from(outcome.is_late);
        if let Some(step) = outcome.refused_step {
            env.refuse_step(step);
        }
    }

    /// The least time that a result still to come can have.
    pub fn watermark(&self, plan: &WindowPlan) -> Option<i64> {
        let span = match (&self.calendar, &plan.calendar) {
            (Some(window), Some(plan)) => window.next_span(&plan.rules(plan)),
            _ => self.window.next_span(&plan.shape),
        };
        span.map(|span| if keeps_row_times(plan) { span.start } else { span.time })
    }
}

/// What a row gives to each aggregate, over what the row before gave.
#[inline(always)]
pub fn fill_arguments<'a>(
    arguments: &mut Vec<Arguments<Value>>,
    env: &Env<'a>,
    plan: &'a WindowPlan,
) -> Outcome<()> {
    if arguments.is_empty() {
        *arguments = vec![Default::default(); plan.arguments.len() + usize::from(plan.kept.is_some())];
    }
    for ((place, aggregate), exprs) in arguments.iter_mut().zip(&plan.aggregates).zip(&plan.arguments) {
        // The sums of a measure have no arguments: the window fills them in.
        if !exprs.is_empty() {
            env.assign_arguments(place, aggregate, exprs);
        }
    }
    if let Some(kept) = &plan.kept {
        let values = kept.iter().map(|expr| env.owned(expr)).chain([Ok(Value::int(env.frame.stamp.ms))]);
        arguments[plan.arguments.len()][0] = values.collect::<Outcome>()?;
    }
    Ok(())
}
