//! Joins a row with tables.

use std::sync::Arc;

use super::context::Context;
use super::eval::{Env, Frame, InPlace};
use crate::functions::Outcome;
use crate::nodes::rule::plan::join::TableJoin;
use crate::nodes::table::push_key_part;
use crate::value::{Row, Value};

/// Only buffers, so that a join allocates nothing.
#[derive(Default)]
pub struct Joiner {
    key: Vec<Value>,
    digits: Vec<u8>,
    /// For each join, the object for its `*`.
    whole_rows: Vec<Arc<Row>>,
}

impl Joiner {
    /// Fills each table's slots of the frame. False if the row is dropped for lack of a match.
    #[inline(never)]
    pub fn join(
        &mut self,
        joins: &[TableJoin],
        frame: &mut Frame,
        in_place: Option<&InPlace>,
        cx: &mut Context,
    ) -> bool {
        self.whole_rows.resize_with(joins.len(), Arc::default);
        for (index, join) in joins.iter().enumerate() {
            let is_match = self.find(index, join, frame, in_place, cx).unwrap_or_else(|fault| {
                cx.env(frame).skip(fault.within("ON"));
                false
            });
            if !is_match {
                join.slots().for_each(|slot| frame.slots[slot] = Value::Null);
                if !join.is_left {
                    return false;
                }
            }
        }
        true
    }

    #[inline]
    fn find(
        &mut self,
        index: usize,
        join: &TableJoin,
        frame: &mut Frame,
        in_place: Option<&InPlace>,
        cx: &mut Context,
    ) -> Outcome<bool> {
        self.key.clear();
        let env = Env { in_place, ..cx.env(frame) };
        for part in &join.key {
            if !push_key_part(&mut self.key, &*env.value(part)?, &mut self.digits) {
                return Ok(false);
            }
        }
        // The object of the row before can be written over only once no slot has it.
        if let Some(slot) = join.whole_row {
            frame.slots[slot] = Value::Null;
        }
        if !cx.lookups.join(join, &self.key, &mut frame.slots, &mut self.whole_rows[index]) {
            cx.tally.unjoined += 1;
            cx.tally.unjoined_key = self.key.drain(..).next();
            return Ok(false);
        }
        let env = Env { in_place, ..cx.env(frame) };
        for term in &join.terms {
            if !env.test(term)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
