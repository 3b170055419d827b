//! One SELECT at work: tables, analytic calls, LEAD, the window, and the SELECT list.

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use weir_core::window::calendar::CalendarWindow;
use weir_core::window::{self, Shape};

use super::analytic::Analytic;
use super::calendar::AnyWindow;
use super::context::{Context, Downstream};
use super::eval::{Env, Frame, InPlace};
use super::joiner::Joiner;
use super::project::Projection;
use super::results::Onward;
use super::waiting::Waiting;
use super::windowing::Windowing;
use crate::functions::{Fault, Outcome};
use crate::node::{Due, Incoming, Signal, earlier};
use crate::nodes::rule::plan::{RulePlan, stage as plan};
use crate::value::heap::Heap;
use crate::value::{Row, Text, Value};

#[derive(Serialize, Deserialize)]
pub struct Stage {
    analytics: Vec<Analytic>,
    waiting: Option<Box<Waiting>>,
    /// A boundary from upstream that waiting rows, or results still to come, are holding back.
    held_boundary: Option<i64>,
    windowing: Option<Box<Windowing>>,
    projection: Projection,
    entropy: u64,
    /// A row's time that the window's clock would have reached but for results still to come. It is saved as a section.
    #[serde(skip)]
    pub offered: Option<i64>,
    /// The row in hand.
    #[serde(skip)]
    pub frame: Frame,
    /// See [`InPlace`].
    #[serde(skip)]
    columns: Vec<Option<(Text, Cell<usize>)>>,
    #[serde(skip)]
    key: Vec<Value>,
    #[serde(skip)]
    joiner: Joiner,
}

impl Stage {
    pub fn new(plan: &plan::Stage, seed: u64) -> Stage {
        Stage {
            analytics: plan.analytics.iter().map(Analytic::new).collect(),
            waiting: (!plan.leads.is_empty()).then(|| Waiting::new(&plan.leads).into()),
            held_boundary: None,
            windowing: plan.window.as_ref().map(|window| Windowing::new(window).into()),
            projection: Projection::new(plan),
            entropy: seed,
            offered: None,
            frame: Frame::default(),
            columns: Vec::new(),
            key: Vec::new(),
            joiner: Joiner::default(),
        }
    }

    /// Whether restored state has the parts that the plan has.
    pub fn fits(&self, plan: &plan::Stage) -> bool {
        self.analytics.len() == plan.analytics.len()
            && self.waiting.as_ref().map_or(plan.leads.is_empty(), |waiting| waiting.fits(plan))
            && self.windowing.is_some() == plan.window.is_some()
            && self.calendar().is_some() == plan.calendar().is_some()
            && self.projection.fits(plan)
    }

    /// Its window, if that has ZONE or HOLD.
    pub fn calendar(&self) -> Option<&CalendarWindow<Value, Heap>> {
        self.windowing.as_ref()?.calendar.as_deref()
    }

    pub fn restore_calendar(&mut self, window: CalendarWindow<Value, Heap>) {
        if let Some(windowing) = &mut self.windowing {
            windowing.calendar = Some(Box::new(window));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.analytics.iter().map(Analytic::heap_bytes).sum::<usize>()
            + self.waiting.as_ref().map_or(0, |waiting| waiting.heap_bytes())
            + self.windowing.as_ref().map_or(0, |windowing| windowing.heap_bytes())
            + self.projection.heap_bytes()
    }

    #[inline]
    pub fn start_call(&mut self) {
        self.windowing.iter_mut().for_each(|windowing| windowing.empty_results = 0);
    }

    /// Readies the frame for a row. If the frame is to be kept, or `copies` asks for it, the row's
    /// columns are copied in. Otherwise the row is returned, to be read in place.
    #[inline(always)]
    pub fn bind<'r>(&mut self, plan: &plan::Stage, incoming: &Incoming<'r>, copies: bool) -> Option<&'r Row> {
        (self.frame.stamp, self.frame.has_time) = (incoming.stamp, incoming.has_time);
        if self.frame.slots.len() != plan.slots || self.columns.len() != plan.slots {
            self.make_slots(plan);
        }
        for (slot, key) in &plan.meta {
            self.frame.slots[*slot] = incoming.meta(key.as_deref());
        }
        if copies || self.waiting.is_some() {
            self.copy_in(plan, incoming.row);
            return None;
        }
        Some(incoming.row)
    }

    #[inline(never)]
    fn make_slots(&mut self, plan: &plan::Stage) {
        self.frame.slots.reserve_exact(plan.slots.saturating_sub(self.frame.slots.len()));
        self.frame.slots.resize_with(plan.slots, Value::default);
        if self.columns.len() != plan.slots {
            self.columns = InPlace::columns_of(plan);
        }
    }

    #[inline(never)]
    fn copy_in(&mut self, plan: &plan::Stage, row: &Row) {
        for (slot, column) in self.frame.slots.iter_mut().zip(&mut self.columns) {
            if let Some((name, hint)) = column {
                *slot = row.get_near(name, hint.get_mut()).cloned().unwrap_or_default();
            }
        }
        if plan.uses_star {
            self.frame.star.extend(row.iter().cloned());
        }
    }

    /// Takes the bound row through the query. `row` is what `bind` returned.
    #[inline(always)]
    pub fn process(
        &mut self,
        plan: &plan::Stage,
        row: Option<&Row>,
        cx: &mut Context,
        next: &mut Downstream,
    ) {
        cx.start_row();
        self.entropy = self.entropy.wrapping_add(1);
        self.frame.entropy = self.entropy;
        if let Some(watermark) = cx.moment.limits.watermark {
            self.note_offer(watermark, cx);
        }
        let is_simple = self.analytics.is_empty()
            && self.waiting.is_none()
            && self.frame.has_time
            && plan.joins.is_empty();
        match if is_simple { Ok(true) } else { self.analyse(plan, row, cx) } {
            Err(fault) => cx.tally.fail(fault),
            Ok(false) => self.pass_over(plan, cx, next),
            Ok(true) if self.waiting.is_some() => self.release(plan, None, cx, next),
            Ok(true) => {
                let in_place = row.map(|row| InPlace { row, columns: &self.columns });
                let env = Env { in_place: in_place.as_ref(), ..cx.env(&self.frame) };
                deliver(&env, plan, (&mut self.windowing, &mut self.projection), cx, next);
            }
        }
        // Nothing may stay shared: a collecting function adds to its array in place only if no frame holds it.
        if row.is_none() || !plan.meta.is_empty() {
            self.frame.slots.fill(Value::Null);
            self.frame.star.clear();
        } else {
            plan.analytics.iter().for_each(|call| self.frame.slots[call.slot] = Value::Null);
        }
    }

    fn note_offer(&mut self, watermark: i64, cx: &Context) {
        let time = cx.moment.up_to_wall(self.frame.stamp.ms);
        if self.windowing.is_some() && self.frame.has_time && time > watermark {
            self.offered = self.offered.max(Some(time));
        }
    }

    pub fn is_held_back(&self) -> bool {
        self.offered.is_some() || self.held_boundary.is_some()
    }

    /// Lets the clock and a boundary go as far as the inputs' watermark now allows.
    pub fn follow_watermark(&mut self, plan: &plan::Stage, cx: &mut Context, next: &mut Downstream) {
        if let Some(offered) = self.offered {
            let time = cx.moment.bound(offered);
            self.offered = self.offered.filter(|_| time < offered);
            let time = time.min(self.waiting_watermark().unwrap_or(i64::MAX));
            let clock = self.windowing.as_ref().and_then(|windowing| windowing.clock());
            if clock.is_some_and(|clock| clock < time) {
                self.drive(plan, cx, next, |window, cx| window.observe(time, cx));
            }
        }
        if let Some(end) = self.held_boundary.take() {
            self.boundary(plan, end, cx, next);
        }
    }

    /// A row that a join has dropped still moves the clock, though not past rows that wait.
    #[inline(never)]
    fn pass_over(&mut self, stage: &plan::Stage, cx: &mut Context, next: &mut Downstream) {
        let time = self.frame.stamp.ms.min(self.waiting_watermark().unwrap_or(i64::MAX));
        if let (Some(windowing), Some(plan)) = (&mut self.windowing, &stage.window) {
            let onward = &mut Onward { stage, plan, projection: &mut self.projection, next };
            windowing.observe(&self.frame, time, onward, cx);
        }
    }

    /// Joins the tables, and runs the analytic calls. False if a join drops the row.
    #[inline(never)]
    fn analyse(&mut self, plan: &plan::Stage, row: Option<&Row>, cx: &mut Context) -> Outcome<bool> {
        if !self.frame.has_time && plan.needs_time() {
            return Err(Fault::new("the time field is missing or is not a time"));
        }
        let in_place = row.map(|row| InPlace { row, columns: &self.columns });
        if !plan.joins.is_empty() && !self.joiner.join(&plan.joins, &mut self.frame, in_place.as_ref(), cx) {
            return Ok(false);
        }
        for (call, state) in plan.analytics.iter().zip(&mut self.analytics) {
            let env = Env { in_place: in_place.as_ref(), ..cx.env(&self.frame) };
            let result = state.step(call, env, &mut self.key, &cx.moment, cx.tally);
            self.key.clear();
            self.frame.slots[call.slot] = result?;
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.admit(plan, &mut self.frame, cx)?;
        }
        Ok(true)
    }

    /// Lets out the rows that need wait no longer, and those that have waited since `expired_ms`.
    fn release(
        &mut self,
        plan: &plan::Stage,
        expired_ms: Option<i64>,
        cx: &mut Context,
        next: &mut Downstream,
    ) {
        while let Some(waiting) = &mut self.waiting
            && let Some(frame) = waiting.release(plan, expired_ms, cx)
        {
            cx.start_row();
            deliver(&cx.env(&frame), plan, (&mut self.windowing, &mut self.projection), cx, next);
            waiting.recycle(frame);
        }
        if let Some(end) = self
            .held_boundary
            .filter(|end| self.waiting_watermark().is_none_or(|watermark| *end <= watermark))
        {
            self.held_boundary = None;
            self.boundary(plan, end, cx, next);
        }
    }

    pub fn boundary(&mut self, plan: &plan::Stage, end: i64, cx: &mut Context, next: &mut Downstream) {
        if self.waiting_watermark().is_some_and(|watermark| watermark < end) {
            self.held_boundary = self.held_boundary.max(Some(end));
            return;
        }
        let mut end = end;
        if let Some(watermark) = cx.moment.limits.watermark.filter(|watermark| *watermark < end) {
            self.held_boundary = self.held_boundary.max(Some(end));
            end = watermark;
        }
        if let (Some(windowing), Some(window)) = (&mut self.windowing, &plan.window) {
            // Upstream, a window is closing that a wrong time had opened.
            if cx.moment.refutes(end, end) {
                return;
            }
            let onward = &mut Onward { stage: plan, plan: window, projection: &mut self.projection, next };
            windowing.reset_wrong_clock(end, onward, cx);
            windowing.drive(onward, cx, |window, cx| window.observe_boundary(end, cx));
        } else {
            next(Signal::Boundary(end), cx);
        }
    }

    fn drive(
        &mut self,
        stage: &plan::Stage,
        cx: &mut Context,
        next: &mut Downstream,
        action: impl FnOnce(&mut AnyWindow, &mut window::Context<Value>),
    ) {
        if let (Some(windowing), Some(plan)) = (&mut self.windowing, &stage.window) {
            windowing.drive(&mut Onward { stage, plan, projection: &mut self.projection, next }, cx, action);
        }
    }

    fn waiting_watermark(&self) -> Option<i64> {
        self.waiting.as_ref()?.earliest()
    }

    /// The least time that a row still to come from here can have, given the same for its input.
    pub fn watermark(&self, plan: &plan::Stage, upstream: Option<i64>) -> Option<i64> {
        let window = self
            .windowing
            .as_ref()
            .zip(plan.window.as_ref())
            .and_then(|(windowing, plan)| windowing.watermark(plan));
        earlier(upstream, earlier(self.waiting_watermark(), window))
    }

    /// How much silence it takes before an event-time window closes without a row, if it ever does.
    fn patience_ms(plan: &plan::Stage, rule: &RulePlan) -> Option<i64> {
        if matches!(plan.window.as_ref()?.shape, Shape::Width(_)) {
            Some(0)
        } else {
            rule.tuning.idle_close_ms
        }
    }

    pub fn due(&self, plan: &plan::Stage, rule: &RulePlan, input_watermark: Option<i64>) -> Due {
        let wait_ms = plan.delay_ms.or(rule.tuning.max_wait_ms);
        let waited =
            self.waiting.as_ref().and_then(|waiting| Some(waiting.since_ms()?.saturating_add(wait_ms?)));
        let window = self.window_due(plan, rule, input_watermark);
        window.unwrap_or_default().or_earlier(Due { wall_ms: None, running_ms: waited })
    }

    fn window_due(&self, plan: &plan::Stage, rule: &RulePlan, input_watermark: Option<i64>) -> Option<Due> {
        let windowing = self.windowing.as_ref()?;
        let deadline = windowing.deadline(plan.window.as_ref()?, rule.tuning.late_tolerance_ms)?;
        if earlier(input_watermark, self.waiting_watermark()).is_some_and(|watermark| watermark < deadline) {
            return None;
        }
        if !rule.event_time {
            return Some(Due { wall_ms: Some(deadline), running_ms: None });
        }
        let remaining_ms = deadline - windowing.clock()?;
        // Silence is at least a millisecond: without it, a row would already have closed the window.
        let silence_ms =
            Self::patience_ms(plan, rule).map(|patience_ms| remaining_ms.max(patience_ms).max(1));
        Some(Due {
            wall_ms: windowing.time_ahead().filter(|ahead| deadline <= *ahead).map(|_| deadline),
            running_ms: silence_ms.map(|silence_ms| windowing.last_row_ms.saturating_add(silence_ms)),
        })
    }

    pub fn tick(
        &mut self,
        plan: &plan::Stage,
        input_watermark: Option<i64>,
        cx: &mut Context,
        next: &mut Downstream,
    ) {
        let (rule, moment) = (cx.rule, cx.moment);
        if let Some(wait_ms) = plan.delay_ms.or(rule.tuning.max_wait_ms) {
            self.release(plan, Some(moment.running_ms - wait_ms), cx, next);
        }
        let watermark = earlier(input_watermark, self.waiting_watermark()).unwrap_or(i64::MAX);
        let Some((clock, last_row_ms)) =
            self.windowing.as_ref().and_then(|it| Some((it.clock()?, it.last_row_ms)))
        else {
            return;
        };
        let silence_ms = moment.running_ms - last_row_ms;
        let runs_to = if rule.event_time {
            self.windowing.as_ref().and_then(|it| it.time_ahead())
        } else {
            Some(i64::MAX)
        };
        if let Some(runs_to) = runs_to {
            let time = moment.wall_ms.min(runs_to).min(watermark).max(clock);
            self.drive(plan, cx, next, |window, cx| window.observe(time, cx));
        }
        if rule.event_time
            && Self::patience_ms(plan, rule).is_some_and(|patience_ms| silence_ms >= patience_ms)
        {
            self.drive(plan, cx, next, |window, cx| {
                window.close_due(clock.saturating_add(silence_ms).min(watermark), cx)
            });
        }
    }

    /// Follows a step of the wall clock, or downtime, in arrival time.
    pub fn realign(
        &mut self,
        plan: &plan::Stage,
        input_watermark: Option<i64>,
        cx: &mut Context,
        next: &mut Downstream,
    ) {
        let now = cx.moment.wall_ms;
        self.analytics.iter_mut().for_each(|analytic| analytic.realign(now));
        // Rows from before a step back would drag the window's clock forward again when they left.
        if plan.window.is_some()
            && self.waiting.as_ref().and_then(|waiting| waiting.latest()).is_some_and(|time| time > now)
        {
            self.release(plan, Some(cx.moment.running_ms), cx, next);
        }
        let clock = self.windowing.as_ref().and_then(|windowing| windowing.clock()).unwrap_or(now);
        let watermark =
            earlier(input_watermark, self.waiting_watermark()).map_or(now, |watermark| watermark.max(clock));
        self.drive(plan, cx, next, |window, cx| window.realign(now.min(watermark), cx));
    }

    /// Ends the input. `runs_to` is the TO of an outer query, up to which this one's clock runs on.
    pub fn finish(
        &mut self,
        plan: &plan::Stage,
        runs_to: Option<i64>,
        cx: &mut Context,
        next: &mut Downstream,
    ) {
        self.release(plan, Some(i64::MAX), cx, next);
        let arrival_ms = (!cx.rule.event_time).then_some(cx.moment.wall_ms);
        self.drive(plan, cx, next, |window, cx| window.finish(arrival_ms, runs_to, cx));
    }
}

/// Takes a row whose analytic results are complete to the window or, if there is none, to the output.
#[inline(always)]
fn deliver(
    env: &Env,
    stage: &plan::Stage,
    (windowing, projection): (&mut Option<Box<Windowing>>, &mut Projection),
    cx: &mut Context,
    next: &mut Downstream,
) {
    if let (Some(windowing), Some(plan)) = (windowing, &stage.window) {
        return windowing.push(env, &mut Onward { stage, plan, projection, next }, cx);
    }
    match env.passes(&stage.condition).and_then(|passes| Ok(passes && env.passes(&stage.having)?)) {
        Ok(true) if stage.limit != Some(0) => projection.emit(stage, env, cx, next),
        Ok(_) => {}
        Err(fault) => cx.tally.fail(fault.within("WHERE")),
    }
}
