//! Evaluates a compiled expression against a row's frame.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use weir_core::aggregate::{Aggregate, Arguments};
use weir_core::digest::mix;
use weir_core::{Held, block_bytes};

use super::hits::Hits;
use super::lookups::Lookups;
use crate::functions::{self, Fault, Function, Outcome, Pattern, Scratch};
use crate::node::{Stamp, Tally};
use crate::nodes::rule::plan::expr::{Expr, Op};
use crate::nodes::rule::plan::stage::Stage;
use crate::sql::ast::{Arithmetic, Comparison, Operator};
use crate::value::costs::VALUE_BYTES;
use crate::value::heap::Heap;
use crate::value::{Row, Text, Value};

const NULL: Cow<Value> = Cow::Borrowed(&Value::Null);

/// What a stage knows of one row, or of one result of a window.
#[derive(Default, Serialize, Deserialize)]
pub struct Frame {
    pub slots: Vec<Value>,
    /// The whole row, if the query has a `*`.
    pub star: Row,
    pub stamp: Stamp,
    /// False in event time for a row whose stamp is only its arrival.
    pub has_time: bool,
    /// Differs for every frame, and is all the chance that `rand()` and `newuuid()` have. So a
    /// journal replays them exactly.
    pub entropy: u64,
}

impl Held for Frame {
    fn nominal_bytes() -> usize {
        104
    }

    fn heap_bytes(&self) -> usize {
        let owned: usize = self.slots.iter().map(Value::heap_bytes).sum();
        block_bytes(self.slots.len() * VALUE_BYTES) + owned + self.star.heap_bytes()
    }
}

impl Frame {
    /// Before it is held. A reused frame may have more room than its row needs, and only its length is counted.
    pub fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
        self.star.shrink_to_fit();
    }
}

/// What all evaluation in one rule shares.
#[derive(Default)]
pub struct Workspace {
    pub scratch: Scratch,
    pub hits: Hits,
    /// The arguments of the calls in progress.
    stack: RefCell<Vec<Value>>,
    /// A buffer for `Op::Overlay`.
    overlay: Cell<Row>,
    /// Values that an aggregate has skipped, and why it skipped the latest.
    invalid_values: Cell<u64>,
    last_invalid: Cell<Option<Fault>>,
}

impl Workspace {
    /// Moves the values that aggregates have skipped to a tally.
    #[inline]
    pub fn count_invalid(&self, tally: &mut Tally) {
        if let Some(fault) = self.last_invalid.take() {
            tally.skip(self.invalid_values.take(), fault);
        }
    }
}

/// A row that is read where it is, instead of being copied into the frame.
pub struct InPlace<'a> {
    pub row: &'a Row,
    /// For each slot that is a column, its name and where it was in the last row.
    pub columns: &'a [Option<(Text, Cell<usize>)>],
}

impl InPlace<'_> {
    pub fn columns_of(plan: &Stage) -> Vec<Option<(Text, Cell<usize>)>> {
        let mut columns = vec![None; plan.slots];
        for (slot, name) in &plan.columns {
            columns[*slot] = Some((name.clone(), Cell::new(0)));
        }
        columns
    }
}

#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub frame: &'a Frame,
    pub in_place: Option<&'a InPlace<'a>>,
    /// In UNTIL, the waiting row.
    pub origin: Option<&'a Frame>,
    pub window: Option<(i64, i64)>,
    pub workspace: &'a Workspace,
    pub lookups: &'a dyn Lookups,
    pub settings: &'a Vec<Value>,
}

impl<'a> Env<'a> {
    #[inline(always)]
    fn slot(&self, slot: usize) -> &'a Value {
        if let Some(InPlace { row, columns }) = self.in_place
            && let Some(Some((name, hint))) = columns.get(slot)
        {
            let mut at = hint.get();
            let value = row.get_near(name, &mut at);
            hint.set(at);
            return value.unwrap_or(&Value::Null);
        }
        self.frame.slots.get(slot).unwrap_or(&Value::Null)
    }

    /// The value of an expression that needs no computing.
    #[inline(always)]
    fn plain(&self, expr: &'a Expr) -> Option<&'a Value> {
        match &expr.op {
            Op::Slot(slot) => Some(self.slot(*slot)),
            Op::Literal(value) => Some(value),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn binary<T>(
        &self,
        args: &'a [Expr],
        apply: impl Fn(&Value, &Value) -> Outcome<T>,
    ) -> Outcome<T> {
        match (self.plain(&args[0]), self.plain(&args[1])) {
            (Some(left), Some(right)) => apply(left, right),
            _ => apply(&*self.compute(&args[0])?, &*self.compute(&args[1])?),
        }
    }

    #[inline(always)]
    pub fn value(&self, expr: &'a Expr) -> Outcome<Cow<'a, Value>> {
        self.plain(expr).map_or_else(|| self.compute(expr), |value| Ok(Cow::Borrowed(value)))
    }

    #[inline(always)]
    pub fn owned(&self, expr: &'a Expr) -> Outcome {
        match (self.plain(expr), &expr.op) {
            (Some(value), _) => Ok(value.clone()),
            (_, Op::Operator(Operator::Arithmetic(operator))) => self.arithmetic(*operator, &expr.args),
            _ => self.compute(expr).map(Cow::into_owned),
        }
    }

    /// `owned`, but straight into its place, which spares moving the value about.
    #[inline(always)]
    pub fn assign(&self, place: &mut Value, expr: &'a Expr) -> Outcome<()> {
        match self.plain(expr) {
            Some(value) => place.clone_from(value),
            None => place.clone_from(&self.owned(expr)?),
        }
        Ok(())
    }

    #[inline(never)]
    fn arithmetic(&self, operator: Arithmetic, args: &'a [Expr]) -> Outcome {
        self.binary(args, |left, right| functions::arithmetic(operator, left, right))
    }

    /// As a condition, in which null is false.
    #[inline]
    pub fn test(&self, expr: &'a Expr) -> Outcome<bool> {
        match expr.op {
            Op::Operator(Operator::Compare(comparison)) => {
                self.binary(&expr.args, |left, right| compare(comparison, left, right))
            }
            _ => self.value(expr)?.need_truth(),
        }
    }

    /// A condition that holds if there is none.
    #[inline(always)]
    pub fn passes(&self, condition: &'a Option<Expr>) -> Outcome<bool> {
        condition.as_ref().map_or(Ok(true), |condition| self.test(condition))
    }

    /// The values of a key. A lone column is borrowed, and anything else is put in `buffer`.
    #[inline(always)]
    pub fn key<'b>(&self, parts: &'a [Expr], buffer: &'b mut Vec<Value>) -> Outcome<&'b [Value]>
    where
        'a: 'b,
    {
        match parts {
            [] => Ok(&[]),
            [Expr { op: Op::Slot(slot), .. }] => Ok(std::slice::from_ref(self.slot(*slot))),
            _ => self.fill(parts, buffer).map(|()| &buffer[..]),
        }
    }

    #[inline(never)]
    fn fill(&self, parts: &'a [Expr], buffer: &mut Vec<Value>) -> Outcome<()> {
        buffer.clear();
        parts.iter().try_for_each(|part| self.owned(part).map(|value| buffer.push(value)))
    }

    /// An aggregate's arguments. A value that fails or has the wrong type is counted and becomes null.
    #[inline(never)]
    pub fn arguments(&self, aggregate: &Aggregate, exprs: &'a [Expr]) -> Arguments<Value> {
        let argument = |index: usize| exprs.get(index).map_or(Ok(Value::Null), |expr| self.owned(expr));
        let fault = match (argument(0), argument(1)) {
            (Ok(first), Ok(second)) => {
                let arguments = [first, second];
                let is_bad_layer = matches!(aggregate, Aggregate::Layers)
                    && !matches!(arguments[0], Value::Null | Value::Object(_));
                if aggregate.accepts(&arguments).is_some() && !is_bad_layer {
                    return arguments;
                }
                let culprit = if arguments[0].as_number().is_some() && exprs.len() > 1 { 1 } else { 0 };
                Fault::new(format_args!("it cannot use {}", Fault::show(&arguments[culprit])))
            }
            (Err(fault), _) | (_, Err(fault)) => fault,
        };
        self.skip(fault);
        Default::default()
    }

    /// Counts a value that is left out while its row goes on.
    #[cold]
    pub fn skip(&self, fault: Fault) {
        self.workspace.invalid_values.update(|count| count + 1);
        self.workspace.last_invalid.set(Some(fault));
    }

    /// `arguments`, over the ones that the same aggregate had for the row before.
    #[inline(always)]
    pub fn assign_arguments(&self, place: &mut Arguments<Value>, aggregate: &Aggregate, exprs: &'a [Expr]) {
        match (aggregate, exprs.first().and_then(|first| self.plain(first))) {
            (Aggregate::Count, Some(value))
            | (
                Aggregate::Sum | Aggregate::Avg | Aggregate::Min | Aggregate::Max,
                Some(value @ Value::Number(_)),
            ) => place[0].clone_from(value),
            _ => *place = self.arguments(aggregate, exprs),
        }
    }

    /// Calls `each` with every column of an expression that is a `*`.
    pub fn columns(&self, expr: &'a Expr, each: &mut dyn FnMut(&Text, &Value)) -> Outcome<()> {
        let Op::Reshape(reshape) = &expr.op else {
            return self.with_row(expr, |row| {
                row.iter().for_each(|(name, value)| each(name, value));
                Ok(())
            });
        };
        self.with_row(&expr.args[0], |row| {
            self.with_values(&expr.args[1..], |replacements| {
                // A replaced column keeps its place, and a new one comes last.
                for (name, value) in row {
                    match reshape.replace.iter().rposition(|known| known == name) {
                        Some(at) => each(name, &replacements[at]),
                        None if reshape.except.contains(name) => {}
                        None => each(name, value),
                    }
                }
                for (at, name) in reshape.replace.iter().enumerate() {
                    if row.get(name).is_none() && !reshape.replace[at + 1..].contains(name) {
                        each(name, &replacements[at]);
                    }
                }
                Ok(())
            })
        })
    }

    /// The input row for a plain `*`, and otherwise the expression's object.
    #[inline(always)]
    fn with_row(&self, expr: &'a Expr, apply: impl FnOnce(&Row) -> Outcome<()>) -> Outcome<()> {
        match expr.op {
            Op::Star => apply(self.in_place.map_or(&self.frame.star, |input| input.row)),
            Op::Overlay => {
                let mut row = self.workspace.overlay.take();
                let result = self.overlay(&expr.args, &mut row).and_then(|()| apply(&row));
                row.clear();
                self.workspace.overlay.set(row);
                result
            }
            _ => apply(self.value(expr)?.need_object()?),
        }
    }

    #[inline(never)]
    fn overlay(&self, layers: &'a [Expr], row: &mut Row) -> Outcome<()> {
        for layer in layers.iter().filter(|layer| !self.plain(layer).is_some_and(Value::is_null)) {
            self.with_row(layer, |layer| {
                row.extend(layer.present().map(|(name, value)| (name.clone(), value.clone())));
                Ok(())
            })?;
        }
        if layers.len() > 1 {
            row.merge_repeats_into_first();
        }
        Ok(())
    }

    /// Evaluates `exprs` onto the shared stack, so that a call allocates nothing for its arguments.
    fn with_values<T>(&self, exprs: &'a [Expr], apply: impl FnOnce(&[Value]) -> Outcome<T>) -> Outcome<T> {
        let stack = &self.workspace.stack;
        let base = stack.borrow().len();
        let pushed =
            exprs.iter().try_for_each(|expr| self.owned(expr).map(|value| stack.borrow_mut().push(value)));
        let result = pushed.and_then(|()| apply(&stack.borrow()[base..]));
        stack.borrow_mut().truncate(base);
        result
    }

    #[inline(never)]
    fn compute(&self, expr: &'a Expr) -> Outcome<Cow<'a, Value>> {
        let (args, scratch) = (&expr.args[..], &self.workspace.scratch);
        let value = match &expr.op {
            Op::Slot(_) | Op::Literal(_) => return self.value(expr),
            Op::Setting(index) => return Ok(Cow::Borrowed(&self.settings[*index])),
            Op::Operator(operator) => return self.operate(*operator, expr),
            Op::Logic(operator) => self.logic(*operator, args)?.map_or(Value::Null, Value::Bool),
            Op::Measure(_) => unreachable!("the planner turns a measure into a slot"),
            Op::Key(name) => return within(self.value(&args[0])?, |object| key_of(object, name)),
            Op::Coalesce => {
                return args
                    .iter()
                    .map(|arg| self.value(arg))
                    .find(|value| !matches!(value, Ok(value) if value.is_null()))
                    .unwrap_or(Ok(NULL));
            }
            Op::CurrentRow => {
                return Env { frame: self.origin.unwrap_or(self.frame), in_place: None, ..*self }
                    .value(&args[0]);
            }
            Op::Call(function, pattern) => self.call(function, pattern.as_deref(), args)?,
            Op::Cast(cast) => {
                cast.apply(&*self.value(&args[0])?, scratch).map_err(|fault| fault.within("cast"))?
            }
            Op::Aggregate(aggregate) => aggregate.of_row::<Value, Heap>(&self.arguments(aggregate, args)),
            Op::Star | Op::Overlay | Op::Reshape(_) => self.object(expr)?,
            Op::Hit(call) => self.workspace.hits.read(*call, self.frame.stamp.ms),
            Op::Tracked(number) => {
                let passes = self.test(&args[0])?;
                if passes {
                    self.workspace.hits.note(*number, self.frame.stamp.ms);
                }
                Value::Bool(passes)
            }
            Op::RowNumber(_) => unreachable!("the planner has given it a slot"),
            Op::EventTime => Value::int(self.frame.stamp.ms),
            Op::WindowStart => self.window.map_or(Value::Null, |(start, _)| Value::int(start)),
            Op::WindowEnd => self.window.map_or(Value::Null, |(_, end)| Value::int(end)),
            Op::Rand(call) => {
                Value::float((mix(mix(0, self.frame.entropy), *call) >> 11) as f64 / (1_u64 << 53) as f64)
            }
            Op::Uuid(call) => {
                uuid(mix(mix(0, self.frame.entropy), *call), mix(mix(1, self.frame.entropy), *call))
            }
            Op::Rollup(rollup, figure) => self.with_values(args, |values| {
                let interval = values[0]
                    .need_whole()?
                    .try_into()
                    .map_err(|_| Fault::expected("an interval from 0", &values[0]))?;
                Ok(self.lookups.figure(*rollup, *figure, interval, &values[1..]))
            })?,
        };
        Ok(Cow::Owned(value))
    }

    #[inline(never)]
    fn object(&self, star: &'a Expr) -> Outcome {
        let mut row = Row::new();
        self.columns(star, &mut |name, value| row.push(name.clone(), value.clone()))?;
        self.workspace.scratch.keep(Value::object(row))
    }

    #[inline(never)]
    fn call(&self, function: &Function, pattern: Option<&Pattern>, args: &'a [Expr]) -> Outcome {
        self.with_values(args, |values| function.apply(values, pattern, &self.workspace.scratch))
    }

    fn operate(&self, operator: Operator, expr: &'a Expr) -> Outcome<Cow<'a, Value>> {
        let args = &expr.args[..];
        let arg = |index: usize| self.value(&args[index]);
        let truth = match operator {
            Operator::Arithmetic(operator) => {
                return self.arithmetic(operator, args).map(Cow::Owned);
            }
            Operator::Bitwise(operator) => {
                return functions::bitwise(operator, &*arg(0)?, &*arg(1)?).map(Cow::Owned);
            }
            Operator::Negate => {
                return functions::arithmetic(Arithmetic::Subtract, &Value::int(0), &*arg(0)?)
                    .map(Cow::Owned);
            }
            Operator::Index => {
                let (container, index) = (arg(0)?, arg(1)?);
                return within(container, |container| functions::element(container, &index));
            }
            Operator::Slice => return self.slice(args).map(Cow::Owned),
            Operator::Case { has_subject } => return self.case(has_subject, args),
            Operator::Compare(_) => self.test(expr)?,
            Operator::And => self.test(&args[0])? && self.test(&args[1])?,
            Operator::Or => self.test(&args[0])? || self.test(&args[1])?,
            Operator::Not => !self.test(&args[0])?,
            Operator::IsNull => arg(0)?.is_null(),
            Operator::In { negated }
            | Operator::InArray { negated }
            | Operator::Between { negated }
            | Operator::Like { negated } => {
                self.predicate(operator, args)?.is_some_and(|holds| holds != negated)
            }
        };
        Ok(Cow::Owned(Value::Bool(truth)))
    }

    /// `None` if a null is involved, which makes the negated form false too.
    #[inline(never)]
    pub(super) fn predicate(&self, operator: Operator, args: &'a [Expr]) -> Outcome<Option<bool>> {
        let subject = self.value(&args[0])?;
        if subject.is_null() {
            return Ok(None);
        }
        let is_among = |items: &mut dyn Iterator<Item = Outcome<Cow<Value>>>| {
            let mut tests = items.map(|item| compare(Comparison::Equal, &subject, &*item?));
            tests.find(|equal| !matches!(equal, Ok(false))).unwrap_or(Ok(false)).map(Some)
        };
        if let Operator::In { .. } = operator {
            return is_among(&mut args[1..].iter().map(|item| self.value(item)));
        }
        let (second, third) = (self.value(&args[1])?, args.get(2).map(|arg| self.value(arg)).transpose()?);
        match (operator, third) {
            (_, third) if second.is_null() || third.as_ref().is_some_and(|third| third.is_null()) => Ok(None),
            (_, Some(high)) => {
                let is_above = compare(Comparison::GreaterOrEqual, &subject, &second)?;
                Ok(Some(compare(Comparison::LessOrEqual, &subject, &high)? && is_above))
            }
            (Operator::Like { .. }, None) => {
                functions::like(subject.need_text()?, second.need_text()?).map(Some)
            }
            _ => is_among(&mut second.need_array()?.iter().map(|item| Ok(Cow::Borrowed(item)))),
        }
    }

    fn case(&self, has_subject: bool, args: &'a [Expr]) -> Outcome<Cow<'a, Value>> {
        let subject = has_subject.then(|| self.value(&args[0])).transpose()?;
        let (branches, otherwise) = args[usize::from(has_subject)..].as_chunks();
        for [when, then] in branches {
            let chosen = match &subject {
                Some(subject) => compare(Comparison::Equal, subject, &*self.value(when)?)?,
                None => self.test(when)?,
            };
            if chosen {
                return self.value(then);
            }
        }
        self.value(&otherwise[0])
    }

    #[inline(never)]
    fn slice(&self, args: &'a [Expr]) -> Outcome {
        let (array, start, end) = (self.value(&args[0])?, self.value(&args[1])?, self.value(&args[2])?);
        if array.is_null() {
            return Ok(Value::Null);
        }
        let array = array.need_array()?;
        let start = if start.is_null() { 0 } else { functions::position(start.need_whole()?, array.len())? };
        let end = match if end.is_null() { array.len() as i128 } else { end.need_whole()? } {
            end if end == array.len() as i128 => array.len(),
            end => functions::position(end, array.len())?,
        };
        if start > end {
            return Err(Fault::new(format_args!("the slice starts at {start}, after its end at {end}")));
        }
        self.workspace.scratch.keep(array.iter().skip(start).take(end - start).cloned().collect())
    }
}

/// A part of a value, borrowed if the value is.
fn within<'a>(whole: Cow<'a, Value>, part: impl Fn(&Value) -> Outcome<&Value>) -> Outcome<Cow<'a, Value>> {
    match whole {
        Cow::Borrowed(whole) => part(whole).map(Cow::Borrowed),
        Cow::Owned(whole) => part(&whole).cloned().map(Cow::Owned),
    }
}

fn key_of<'a>(object: &'a Value, name: &str) -> Outcome<&'a Value> {
    if object.is_null() {
        return Ok(object);
    }
    let row = object.need_object().map_err(|fault| fault.within(format_args!("the key {name}")))?;
    Ok(row.get(name).unwrap_or(&Value::Null))
}

#[inline]
pub(super) fn compare(comparison: Comparison, left: &Value, right: &Value) -> Outcome<bool> {
    let order: Ordering = match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.cmp(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        (Value::Null, _) | (_, Value::Null) => return Ok(false),
        (Value::Bool(left), Value::Bool(right))
            if matches!(comparison, Comparison::Equal | Comparison::NotEqual) =>
        {
            left.cmp(right)
        }
        _ => return Err(incomparable(left, right)),
    };
    Ok(match comparison {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterOrEqual => order.is_ge(),
    })
}

#[cold]
fn incomparable(left: &Value, right: &Value) -> Fault {
    Fault::new(format_args!("cannot compare {} with {}", Fault::show(left), Fault::show(right)))
}

/// Version 4, with the variant of RFC 9562.
fn uuid(high: u64, low: u64) -> Value {
    let (time, version, variant) = (high >> 16, high & 0x0fff | 0x4000, low >> 50 | 0x8000);
    Value::text(format!(
        "{:08x}-{:04x}-{version:04x}-{variant:04x}-{:012x}",
        time >> 16,
        time & 0xffff,
        low & 0xffff_ffff_ffff
    ))
}
