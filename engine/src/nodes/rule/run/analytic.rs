//! Runs the analytic calls other than `lead` and `changed_cols`.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir_core::analytic::{Changes, Collection, Counter, Deadband, Gate, Lag, Latest, Rise, Running};
use weir_core::window::{Member, Range};
use weir_core::{Held, Losses, Table};

use super::clock::Moment;
use super::eval::Env;
use crate::functions::{self, Cast, Fault, Outcome};
use crate::node::Tally;
use crate::nodes::rule::plan::expr::Expr;
use crate::nodes::rule::plan::stage::{Accumulation, AnalyticCall, AnalyticKind, Watched};
use crate::value::heap::{Heap, KeyParts};
use crate::value::{Array, Row, Value};

/// The state of one call.
#[derive(Serialize, Deserialize)]
pub enum Analytic {
    Lag(Table<Value, Lag<Value, Heap>, Heap>),
    Latest(Table<Value, Latest<Value>, Heap>),
    Changes(Table<Value, Changes<Value, Heap>, Heap>),
    Running(Table<Value, Gated<Running<Value>>, Heap>),
    Collection(Table<Value, Gated<Collection<Value, Array, Heap>>, Heap>),
    Range(Range<Value, Heap>),
    Counter(Table<Value, Counter, Heap>),
    Deadband(Table<Value, Deadband<Value>, Heap>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Gated<T>(Gate, T);

impl<T: Held> Held for Gated<T> {
    fn nominal_bytes() -> usize {
        8 + T::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.1.heap_bytes()
    }

    fn shed(&mut self) -> bool {
        self.1.shed()
    }
}

impl Analytic {
    pub fn new(call: &AnalyticCall) -> Analytic {
        match call.kind {
            AnalyticKind::Lag { .. } => Analytic::Lag(Table::default()),
            AnalyticKind::Latest { .. } | AnalyticKind::Changed { .. } => Analytic::Latest(Table::default()),
            AnalyticKind::AnyChanged { .. } => Analytic::Changes(Table::default()),
            AnalyticKind::Accumulate { into: Accumulation::Running(_), .. } => {
                Analytic::Running(Table::default())
            }
            AnalyticKind::Accumulate { .. } => Analytic::Collection(Table::default()),
            AnalyticKind::Range { .. } => Analytic::Range(Range::default()),
            AnalyticKind::CounterStep { .. } => Analytic::Counter(Table::default()),
            AnalyticKind::Deadband { .. } => Analytic::Deadband(Table::default()),
        }
    }

    /// Takes one row and gives the call's result for it. `buffer` is for the partition's key.
    #[inline]
    pub fn step(
        &mut self,
        call: &AnalyticCall,
        env: Env,
        buffer: &mut Vec<Value>,
        moment: &Moment,
        tally: &mut Tally,
    ) -> Outcome {
        let losses = &mut tally.losses;
        let (key, limit) = (&KeyParts(env.key(&call.partition, buffer)?), call.limit_bytes);
        let qualifies = env.passes(&call.when)?;
        match (self, &call.kind) {
            (Analytic::Lag(table), AnalyticKind::Lag { value, offset, default, ignore_null }) => {
                let value = if qualifies { env.value(value)? } else { Cow::Borrowed(&Value::Null) };
                let records = qualifies && !(value.is_null() && env.test(ignore_null)?);
                table.with(key, limit, losses, |lag| {
                    let result =
                        lag.get(*offset).map_or_else(|| env.owned(default), |found| Ok(found.clone()))?;
                    if records {
                        // The heap always has room, so recording loses nothing.
                        lag.record(Value::clone(&value), *offset, &mut Losses::default());
                    }
                    Ok(result)
                })
            }
            (Analytic::Latest(table), AnalyticKind::Latest { value, default }) => {
                let value = if qualifies { env.owned(value)? } else { Value::Null };
                let latest = table.with(key, limit, losses, |latest| {
                    latest.update(&value, true);
                    latest.get().clone()
                });
                if latest.is_null() { env.owned(default) } else { Ok(latest) }
            }
            (Analytic::Latest(table), AnalyticKind::Changed { ignore_null, value, gives_value }) => {
                let (value, ignore_null) =
                    if qualifies { (env.owned(value)?, env.test(ignore_null)?) } else { (Value::Null, true) };
                Ok(match table.with(key, limit, losses, |latest| latest.update(&value, ignore_null)) {
                    changed if !gives_value => Value::Bool(changed),
                    true => value,
                    false => Value::Null,
                })
            }
            (Analytic::Changes(table), AnalyticKind::AnyChanged { ignore_null, values }) => {
                let (mut changed, mut forgotten) = (false, Losses::default());
                if qualifies {
                    let ignore_null = env.test(ignore_null)?;
                    let watch = Watch { env, ignore_null, limit_bytes: limit / 2 };
                    table.with(key, limit, losses, |changes| {
                        watch.update(changes, values, &mut forgotten, |_, _, _| changed = true)
                    })?;
                }
                losses.values += forgotten.keys;
                Ok(Value::Bool(changed))
            }
            (
                Analytic::Running(table),
                AnalyticKind::Accumulate { into: Accumulation::Running(kind), arguments, gate },
            ) => {
                let conditions = conditions(env, gate)?;
                table.with(key, limit, losses, |Gated(gate, running)| {
                    gate.step(running, conditions, |running| {
                        let [value, by] = pair(env, arguments, qualifies)?;
                        let culprit = if arguments.len() > 1 { &by } else { &value };
                        running
                            .add(*kind, &value, &by)
                            .map_err(|_| Fault::expected("a number to accumulate", culprit))
                    })?;
                    Ok(running.get(*kind))
                })
            }
            (Analytic::Collection(table), AnalyticKind::Accumulate { into, arguments, gate }) => {
                let conditions = conditions(env, gate)?;
                table.with(key, limit, losses, |Gated(gate, collection)| {
                    gate.step(collection, conditions, |collection| {
                        collect(collection, *into, pair(env, arguments, qualifies)?, env)
                    })
                })?;
                // Only now, after any shedding: an array that the row shared would be copied by it.
                Ok(Value::Array(
                    table
                        .lookup(key)
                        .map(|Gated(_, collection)| collection.values().clone())
                        .unwrap_or_default(),
                ))
            }
            (Analytic::Range(range), AnalyticKind::Range { aggregate, length, arguments }) => {
                let member = Member { key, arguments: &[env.arguments(aggregate, arguments)] };
                let time = moment.bound(env.frame.stamp.ms);
                if range.clock().is_some_and(|clock| moment.refutes(clock, time)) {
                    tally.clock_resets += 1;
                    *range = Range::default();
                }
                Ok(range.push(time, &member, (*aggregate, *length), limit, losses))
            }
            (Analytic::Counter(_), _) if !qualifies => Ok(Value::Null),
            (Analytic::Counter(table), AnalyticKind::CounterStep { arguments }) => {
                let sample = env.sample(arguments)?;
                let Some(reading) = sample.value else { return Ok(Value::Null) };
                let rise = table.with(key, limit, losses, |counter| counter.read(reading, sample.limits));
                if let Some(Rise::TooLarge(step)) = rise {
                    env.refuse_step(step);
                }
                Ok(rise.map_or(Value::Null, |rise| Value::Number(rise.step())))
            }
            (Analytic::Deadband(_), _) if !qualifies => Ok(Value::Bool(false)),
            (Analytic::Deadband(table), AnalyticKind::Deadband { value, width, heartbeat_ms }) => {
                let value = env.value(value)?;
                if value.is_null() {
                    return Ok(Value::Bool(false));
                }
                let band = functions::band(&*env.value(width)?)?;
                Ok(Value::Bool(table.with(key, limit, losses, |deadband| {
                    // The arrival of a row with no time may be years after the times of the others.
                    let time = if env.frame.has_time { env.frame.stamp.ms } else { deadband.passed_ms() };
                    if time <= moment.wall_ms {
                        deadband.realign(moment.wall_ms);
                    }
                    deadband.passes(&value, band, *heartbeat_ms, time)
                })))
            }
            _ => Err(Fault::new("the saved state does not fit the query")),
        }
    }

    /// After the clock has gone back, the rows in a range would lie in the future.
    pub fn realign(&mut self, now: i64) {
        if let Analytic::Range(range) = self
            && range.clock().is_some_and(|clock| clock > now)
        {
            *range = Range::default();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Analytic::Lag(table) => table.heap_bytes(),
            Analytic::Latest(table) => table.heap_bytes(),
            Analytic::Changes(table) => table.heap_bytes(),
            Analytic::Running(table) => table.heap_bytes(),
            Analytic::Collection(table) => table.heap_bytes(),
            Analytic::Range(range) => range.heap_bytes(),
            Analytic::Counter(table) => table.heap_bytes(),
            Analytic::Deadband(table) => table.heap_bytes(),
        }
    }
}

/// Start and reset. Without them, an accumulator starts at once and never resets.
fn conditions(env: Env, gate: &Option<Box<[Expr; 2]>>) -> Outcome<(bool, bool)> {
    gate.as_deref().map_or(Ok((true, false)), |[start, reset]| Ok((env.test(start)?, env.test(reset)?)))
}

/// Nulls, which every accumulator skips, for a row that does not qualify.
fn pair(env: Env, arguments: &[Expr], qualifies: bool) -> Outcome<[Value; 2]> {
    let argument =
        |index| arguments.get(index).filter(|_| qualifies).map_or(Ok(Value::Null), |expr| env.owned(expr));
    Ok([argument(0)?, argument(1)?])
}

fn collect(
    collection: &mut Collection<Value, Array, Heap>,
    into: Accumulation,
    [first, second]: [Value; 2],
    env: Env,
) -> Outcome<()> {
    let added = match into {
        _ if first.is_null() => Ok(()),
        Accumulation::Distinct => collection.put(first.clone(), first),
        Accumulation::Map => {
            let key = Cast::String.apply(&first, &env.workspace.scratch)?;
            collection.put(key.clone(), Value::object(Row::from_iter([("key", key), ("value", second)])))
        }
        _ => collection.push(first),
    };
    added.map_err(|_| Fault::new("the collection is full"))
}

/// Change detection over the arguments of one call.
pub struct Watch<'a> {
    pub env: Env<'a>,
    pub ignore_null: bool,
    pub limit_bytes: usize,
}

impl Watch<'_> {
    /// Saves every value. `changed` gets the argument, the column's name and the value of each change.
    pub fn update(
        &self,
        changes: &mut Changes<Value, Heap>,
        values: &[Watched],
        losses: &mut Losses,
        mut changed: impl FnMut(&Watched, &crate::value::Text, &Value),
    ) -> Outcome<()> {
        let env: Env = self.env;
        for (index, watched) in values.iter().enumerate() {
            let mut update = |tracked_as: Value, name: &_, value: &Value| {
                if changes.update(&tracked_as, value, self.ignore_null, self.limit_bytes, losses) {
                    changed(watched, name, value);
                }
            };
            match &watched.name {
                Some(name) => update(Value::int(index as u64), name, &*env.value(&watched.value)?),
                None => env.columns(&watched.value, &mut |name, value| {
                    update(Value::Text(name.clone()), name, value)
                })?,
            }
        }
        Ok(())
    }
}
