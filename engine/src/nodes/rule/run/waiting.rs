//! Rows that wait for their `lead` calls.

use serde::{Deserialize, Serialize};
use weir_core::lead::{Expiry, Filing, Lead, Verdict};
use weir_core::{Held, Ring};

use super::context::Context;
use super::eval::{Env, Frame};
use crate::functions::{Fault, Outcome};
use crate::nodes::rule::plan::budget::SPARE_FRAME_BYTES;
use crate::nodes::rule::plan::stage::{LeadCall, Stage, Until};
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Text, Value};

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    /// One for each call, each with a request for every row.
    leads: Vec<Lead<Value, Value, Heap>>,
    rows: Ring<Waiter, Heap>,
    /// The times of the rows that no later row precedes. The first is the earliest of all.
    earliest: Ring<i64, Heap>,
    #[serde(skip)]
    probes: Vec<Probe>,
    /// The emptied frames of released rows, so that a steady flow allocates nothing.
    #[serde(skip)]
    spare: Vec<Frame>,
    #[serde(skip)]
    spare_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Waiter {
    frame: Frame,
    /// In the rule's running time.
    since_ms: i64,
}

impl Held for Waiter {
    fn nominal_bytes() -> usize {
        112
    }

    fn heap_bytes(&self) -> usize {
        self.frame.heap_bytes()
    }
}

/// What one call has made of a row, before any call acts on it.
#[derive(Default)]
struct Probe {
    key: Vec<Value>,
    decision: Option<(Verdict, Option<Value>, Filing<Value>)>,
}

fn buffer_bytes(frame: &Frame) -> usize {
    size_of::<Frame>()
        + frame.slots.capacity() * size_of::<Value>()
        + frame.star.capacity() * size_of::<(Text, Value)>()
}

impl Waiting {
    pub fn new(calls: &[LeadCall]) -> Waiting {
        let leads = calls.iter().map(|call| Lead::new(call.offset)).collect();
        Waiting {
            leads,
            rows: Ring::default(),
            earliest: Ring::default(),
            probes: Vec::new(),
            spare: Vec::new(),
            spare_bytes: 0,
        }
    }

    pub fn fits(&self, plan: &Stage) -> bool {
        self.leads.len() == plan.leads.len()
            && self.leads.iter().all(|lead| lead.waiting() == self.rows.len())
            && self.rows.iter().all(|waiter| waiter.frame.slots.len() == plan.slots)
    }

    /// Lets a row probe every call, then takes it out of `frame` to wait. If any evaluation fails,
    /// nothing changes.
    pub fn admit(&mut self, plan: &Stage, frame: &mut Frame, cx: &Context) -> Outcome<()> {
        for (collection, size) in &plan.sized_before_waiting {
            frame.slots[*size] = Value::int(frame.slots[*collection].need_array()?.len() as u64);
        }
        self.probes.resize_with(plan.leads.len(), Probe::default);
        let mut calls = plan.leads.iter().zip(&mut self.leads).zip(&mut self.probes);
        let examined =
            calls.try_for_each(|((call, lead), probe)| probe.examine(call, lead, &self.rows, cx.env(frame)));
        for (lead, probe) in self.leads.iter_mut().zip(&mut self.probes) {
            if let (Some((verdict, matched, filing)), Ok(())) = (probe.decision.take(), &examined) {
                lead.commit(&KeyParts(&probe.key), verdict, matched.as_ref(), filing).map_err(|_| full())?;
            }
            probe.key.clear();
        }
        examined?;
        plan.sized_before_waiting.iter().for_each(|(collection, _)| frame.slots[*collection] = Value::Null);
        while self.earliest.last().is_some_and(|time| *time > frame.stamp.ms) {
            self.earliest.pop_last();
        }
        self.earliest.push(frame.stamp.ms).map_err(|_| full())?;
        frame.shrink_to_fit();
        let spare =
            self.spare.pop().inspect(|spare| self.spare_bytes -= buffer_bytes(spare)).unwrap_or_default();
        self.rows
            .push(Waiter { frame: std::mem::replace(frame, spare), since_ms: cx.moment.running_ms })
            .map_err(|_| full())
    }

    /// The oldest row with its results, if they are all there, if it must make room, or if it has
    /// waited since `expired_ms` or longer.
    pub fn release(&mut self, plan: &Stage, expired_ms: Option<i64>, cx: &mut Context) -> Option<Frame> {
        let since_ms = self.rows.get(0)?.since_ms;
        if !self.leads.iter().all(Lead::is_ready) {
            match expired_ms {
                Some(i64::MAX) => {}
                Some(expired_ms) if since_ms <= expired_ms => {
                    cx.tally.waits_expired += u64::from(plan.delay_ms.is_none());
                }
                _ if self.heap_bytes() > plan.lead_bytes => cx.tally.released_early += 1,
                _ => return None,
            }
        }
        let mut frame = self.rows.pop()?.frame;
        for (call, lead) in plan.leads.iter().zip(&mut self.leads) {
            frame.slots[call.slot] = lead.release().unwrap_or_default();
        }
        if self.earliest.get(0) == Some(&frame.stamp.ms) {
            self.earliest.pop();
        }
        Some(frame)
    }

    pub fn recycle(&mut self, mut frame: Frame) {
        frame.slots.clear();
        frame.star.clear();
        if self.spare_bytes + buffer_bytes(&frame) <= SPARE_FRAME_BYTES {
            self.spare_bytes += buffer_bytes(&frame);
            self.spare.push(frame);
        }
    }

    /// The least time among the waiting rows.
    pub fn earliest(&self) -> Option<i64> {
        self.earliest.get(0).copied()
    }

    pub fn latest(&self) -> Option<i64> {
        self.earliest.last().copied()
    }

    /// Since when the oldest row has waited.
    pub fn since_ms(&self) -> Option<i64> {
        self.rows.get(0).map(|waiter| waiter.since_ms)
    }

    pub fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes()
            + self.earliest.heap_bytes()
            + self.leads.iter().map(Lead::heap_bytes).sum::<usize>()
    }
}

fn full() -> Fault {
    Fault::new("too many rows are waiting for lead()")
}

impl Probe {
    fn examine(
        &mut self,
        call: &LeadCall,
        lead: &mut Lead<Value, Value, Heap>,
        rows: &Ring<Waiter, Heap>,
        env: Env,
    ) -> Outcome<()> {
        call.partition.iter().try_for_each(|part| env.owned(part).map(|value| self.key.push(value)))?;
        let waiter = |place: usize| rows.get(place).map(|waiter| &waiter.frame);
        let verdict = lead.examine(&KeyParts(&self.key), |place| match &call.until {
            Some(until) => Env { origin: waiter(place), ..env }.test(&until.condition),
            None => Ok(false),
        })?;
        let matched =
            (verdict.wants_value() && env.passes(&call.when)?).then(|| env.owned(&call.value)).transpose()?;
        let (default, ignore_null) = (env.owned(&call.default)?, env.test(&call.ignore_null)?);
        let expiry = match (&call.until, verdict.predecessor(ignore_null).and_then(waiter)) {
            (Some(until), Some(earlier)) => expiry(until, Env { frame: earlier, ..env }, env),
            _ => Expiry::Same,
        };
        self.decision = Some((verdict, matched, Filing { default, ignore_null, expiry }));
        Ok(())
    }
}

fn expiry(until: &Until, earlier: Env, later: Env) -> Expiry {
    let mut expiry = Expiry::Same;
    for origin in &until.origins {
        expiry = match (earlier.value(origin).as_deref(), later.value(origin).as_deref()) {
            (Ok(before), Ok(now)) if before == now => expiry,
            (Ok(Value::Number(before)), Ok(Value::Number(now)))
                if Some(before.cmp(now)) == until.expires_in_order =>
            {
                Expiry::Later
            }
            _ => return Expiry::Unrelated,
        };
    }
    expiry
}
