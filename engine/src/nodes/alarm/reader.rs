//! Reads what an alarm needs from a row: its key, its columns, and the answer to a condition.

use std::cell::Cell;

use super::plan::{AlarmPlan, Column};
use super::state::{Alarms, Change, Subject};
use crate::functions::Outcome;
use crate::node::{Call, Incoming};
use crate::nodes::rule::run::eval::{Env, Frame, InPlace, Workspace};
use crate::nodes::rule::run::lookups::Live;
use crate::nodes::table::push_key_part;
use crate::value::heap::KeyParts;
use crate::value::limits::MAX_ROW_BYTES;
use crate::value::{Text, Value};

pub struct Reader {
    frame: Frame,
    /// See [`InPlace`].
    columns: Vec<Option<(Text, Cell<usize>)>>,
    workspace: Workspace,
}

impl Reader {
    pub fn new(plan: &AlarmPlan, seed: u64) -> Reader {
        let frame = Frame { slots: vec![Value::Null; plan.slots.slots], entropy: seed, ..Frame::default() };
        Reader { frame, columns: InPlace::columns_of(&plan.slots), workspace: Workspace::default() }
    }

    /// Fills `subject`, and says what the row does to it. `None` if it is passed over or changes nothing.
    #[inline]
    pub fn read(
        &mut self,
        plan: &AlarmPlan,
        incoming: &Incoming,
        call: &Call,
        alarms: &Alarms,
        subject: &mut Subject,
    ) -> Outcome<Option<Change>> {
        self.frame.stamp = incoming.stamp;
        self.frame.entropy = self.frame.entropy.wrapping_add(1);
        for (slot, key) in &plan.slots.meta {
            self.frame.slots[*slot] = incoming.meta(key.as_deref());
        }
        self.workspace.scratch.set_wall_ms(call.now.wall_ms);
        self.workspace.scratch.start_row(MAX_ROW_BYTES);
        let env = Env {
            frame: &self.frame,
            in_place: Some(&InPlace { row: incoming.row, columns: &self.columns }),
            origin: None,
            window: None,
            workspace: &self.workspace,
            lookups: &Live { call, answers: None },
            settings: &plan.constants,
        };
        for Column { name, value } in &plan.by {
            let value = env.value(value)?;
            if value.is_null() {
                return Ok(None);
            }
            match plan.conditions {
                Some(_) => subject.key.push(value.into_owned()),
                None => subject.add_matched_by_text(name, &value),
            }
        }
        let Some(conditions) = &plan.conditions else {
            copy_columns(plan, &env, subject)?;
            return Ok(Some(Change::Hear));
        };
        let standing = alarms.standing(&KeyParts(&subject.key));
        let answer = match (standing.as_ref().is_some_and(|it| it.is_active), &conditions.clear) {
            (false, _) => env.truth(&conditions.when)?,
            (true, Some(clear)) => env.truth(clear)?,
            (true, None) => env.truth(&conditions.when)?.map(|holds| !holds),
        };
        let Some(holds) = answer.filter(|holds| *holds || standing.is_some()) else { return Ok(None) };
        copy_columns(plan, &env, subject)?;
        // Most rows say what the last one said, and need not be written to the store.
        let is_repeat = standing.is_some_and(|it| it.is_waiting == holds && it.details.0 == subject.details);
        Ok((!is_repeat).then_some(Change::Judge { holds }))
    }
}

#[inline]
fn copy_columns<'a>(plan: &'a AlarmPlan, env: &Env<'a>, subject: &mut Subject) -> Outcome<()> {
    for Column { name, value } in &plan.columns {
        subject.details.push(name.clone(), env.owned(value)?);
    }
    Ok(())
}

impl Subject {
    /// Adds a part to the key, such that 7 and "7" are one key, as they are to a table. If that changes the
    /// value, the details keep it as it was written.
    #[inline]
    pub fn add_matched_by_text(&mut self, name: &Text, value: &Value) {
        push_key_part(&mut self.key, value, &mut self.buffer);
        if self.key.last() != Some(value) {
            self.details.push(name.clone(), value.clone());
        }
    }
}
