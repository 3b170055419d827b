//! The SELECT list.

use serde::{Deserialize, Serialize};
use weir_core::Held;
use weir_core::analytic::Changes;

use super::analytic::Watch;
use super::context::{Context, Downstream};
use super::eval::{Env, Frame};
use crate::functions::{Fault, Outcome};
use crate::node::Signal;
use crate::nodes::rule::plan::stage::{Item, Stage};
use crate::value::heap::Heap;
use crate::value::limits::{MAX_COLUMNS, MAX_DEPTH, MAX_UNNESTED_BYTES};
use crate::value::{Row, Text, Value};

#[derive(Serialize, Deserialize)]
pub struct Projection {
    /// One for each `changed_cols`.
    changes: Vec<Changes<Value, Heap>>,
    #[serde(skip)]
    row: Row,
}

fn change_calls(plan: &Stage) -> impl Iterator<Item = &Item> {
    plan.items.iter().filter(|item| matches!(item, Item::ChangedCols { .. }))
}

impl Projection {
    pub fn new(plan: &Stage) -> Projection {
        Projection { changes: change_calls(plan).map(|_| Changes::default()).collect(), row: Row::new() }
    }

    pub fn fits(&self, plan: &Stage) -> bool {
        self.changes.len() == change_calls(plan).count()
    }

    pub fn heap_bytes(&self) -> usize {
        self.changes.iter().map(Changes::heap_bytes).sum()
    }

    /// Sends the output rows of one frame.
    #[inline(never)]
    pub fn emit(&mut self, plan: &Stage, env: &Env, cx: &mut Context, next: &mut Downstream) {
        if !plan.has_only_columns {
            return self.emit_any(plan, env, cx, next);
        }
        let (row, mut len, mut owns_memory) = (&mut self.row, 0, false);
        let has_every_name = row.len() == plan.items.len();
        for (at, item) in plan.items.iter().enumerate() {
            let Item::Column(name, expr) = item else { continue };
            let place = if has_every_name && len == at { row.value_mut(at) } else { row.place(len, name) };
            if let Err(fault) = env.assign(place, expr) {
                row.clear();
                return cx.tally.fail(fault.within(format_args!("column {name}")));
            }
            match place {
                Value::Null => continue,
                Value::Number(number) => *number = number.into_exact(),
                _ => owns_memory |= place.heap_bytes() > 0,
            }
            len += 1;
        }
        row.end_at(len);
        // A row that shares no memory can stay, and lend its names to the next.
        if owns_memory {
            send(row, env.frame, cx, next).unwrap_or_else(|fault| cx.tally.fail(fault));
            row.clear();
        } else if len > 0 || cx.rule.schema_follows(plan) {
            next(Signal::Row { row, stamp: env.frame.stamp, has_time: env.frame.has_time }, cx);
        }
    }

    #[inline(never)]
    fn emit_any(&mut self, plan: &Stage, env: &Env, cx: &mut Context, next: &mut Downstream) {
        let frame = env.frame;
        let sent = self.fill(plan, env, cx).and_then(|unnested| match unnested {
            None => send(&mut self.row, frame, cx, next),
            Some((_, Value::Null)) => Ok(()),
            Some((name, array)) => {
                let elements = array.need_array().map_err(|fault| fault.within("unnest"))?;
                if elements.len().saturating_mul(self.row.heap_bytes()) > MAX_UNNESTED_BYTES {
                    return Err(Fault::new(
                        "unnest: its rows take over 256 MiB; select fewer columns beside it",
                    ));
                }
                elements.iter().try_for_each(|element| {
                    let mut row = self.row.clone();
                    match element {
                        Value::Object(object) => row.extend(object.iter().cloned()),
                        _ => row.push(name.clone(), element.clone()),
                    }
                    row.merge_repeats();
                    send(&mut row, frame, cx, next)
                })
            }
        });
        self.row.clear();
        sent.unwrap_or_else(|fault| cx.tally.fail(fault));
    }

    /// Fills the row, and gives what is to be unnested.
    #[inline]
    fn fill<'p>(
        &mut self,
        plan: &'p Stage,
        env: &Env,
        cx: &mut Context,
    ) -> Outcome<Option<(&'p Text, Value)>> {
        let (row, mut changes, mut unnested) = (&mut self.row, self.changes.iter_mut(), None);
        for item in &plan.items {
            match item {
                Item::Column(name, expr) => {
                    let value =
                        env.owned(expr).map_err(|fault| fault.within(format_args!("column {name}")))?;
                    put(row, name, value, plan.names_may_repeat);
                }
                Item::Star(expr) => {
                    let is_first = row.is_empty();
                    env.columns(expr, &mut |name, value| put(row, name, value.clone(), false))?;
                    if !is_first {
                        row.merge_repeats_into_first();
                    }
                }
                Item::ChangedCols { prefix, ignore_null, values, limit_bytes } => {
                    let watch =
                        Watch { env: *env, ignore_null: env.test(ignore_null)?, limit_bytes: *limit_bytes };
                    let Some(changes) = changes.next() else { continue };
                    watch.update(changes, values, &mut cx.tally.losses, |watched, name, value| {
                        let prefix = if watched.name.is_some() { "" } else { prefix };
                        put(row, &smol_str::format_smolstr!("{prefix}{name}"), value.clone(), false);
                    })?;
                    if plan.names_may_repeat {
                        row.merge_repeats();
                    }
                }
                Item::Unnest(name, expr) => unnested = Some((name, env.owned(expr)?)),
            }
        }
        Ok(unnested)
    }
}

#[inline(always)]
fn put(row: &mut Row, name: &Text, mut value: Value, may_repeat: bool) {
    if let Value::Number(number) = &mut value {
        *number = number.into_exact();
    }
    if may_repeat { row.set(name.clone(), value) } else { row.push(name.clone(), value) }
}

fn send(row: &mut Row, frame: &Frame, cx: &mut Context, next: &mut Downstream) -> Outcome<()> {
    let (mut has_null, mut bytes) = (false, 0_usize);
    for (_, value) in row.iter() {
        has_null |= value.is_null();
        bytes = bytes.saturating_add(value.heap_bytes());
    }
    if has_null {
        row.retain(|_, value| !value.is_null());
    }
    if bytes > cx.rule.row_bytes || row.len() > MAX_COLUMNS {
        return Err(Fault::new("the output row takes more than 2 MiB and more than the rule's memory"));
    }
    if bytes > 0 && row.iter().any(|(_, value)| value.depth() > MAX_DEPTH) {
        return Err(Fault::new(format_args!("the output row is nested more than {MAX_DEPTH} deep")));
    }
    if !row.is_empty() {
        next(Signal::Row { row, stamp: frame.stamp, has_time: frame.has_time }, cx);
    }
    Ok(())
}
