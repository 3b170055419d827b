//! An alarm as the config defines it.

use std::sync::Arc;

use super::plan::AlarmPlan;
use crate::config::item::{DEFAULT_CAP_BYTES, Item, Parsed, Section};
use crate::diagnostic::{Diagnostic, Located};
use crate::nodes::{Definitions, Kind, RowFiles};
use crate::plan::spec::{Declaration, Definition};
use crate::plan::{NodePlan, Planner, Stream};
use crate::report::StreamKind;

pub const KIND: Kind = Kind {
    table: "alarm",
    keys: &["from", "by", "when", "for", "clear", "clear_for", "silent_for", "expect", "columns", "memory"],
    read: read_all,
};

pub struct AlarmSpec {
    pub name: Located<String>,
    pub from: Vec<Located<String>>,
    pub by: Vec<Located<String>>,
    pub columns: Vec<Located<String>>,
    pub trigger: Trigger,
    /// `for` or `silent_for`.
    pub raise_after_ms: i64,
    pub clear_after_ms: i64,
    pub memory_bytes: usize,
}

pub enum Trigger {
    Condition { when: Located<String>, clear: Option<Located<String>> },
    Silence { expect: Option<Located<String>> },
}

fn read_all(item: &Item, _: &mut dyn RowFiles) -> Parsed<Definitions> {
    item.named()?.iter().map(|item| Ok(Arc::new(AlarmSpec::read(item)?) as _)).collect()
}

fn read_trigger(section: &Section) -> Parsed<Trigger> {
    if section.get("silent_for").is_some() {
        section.refuse(&["when", "for", "clear", "clear_for"], "cannot be used with `silent_for`")?;
        return Ok(Trigger::Silence { expect: section.optional("expect", Item::located)? });
    }
    section.refuse(&["expect"], "needs `silent_for`")?;
    let when = section.need("when").map_err(|error| error.help("an alarm needs `when` or `silent_for`"))?;
    Ok(Trigger::Condition { when: when.located()?, clear: section.optional("clear", Item::located)? })
}

impl AlarmSpec {
    fn read(item: &Item) -> Parsed<AlarmSpec> {
        let section = item.section(&[KIND.keys])?;
        let names = |key| section.or(key, Vec::new(), |item| item.list(Item::located));
        let silent_for_ms = section.optional("silent_for", Item::period_ms)?;
        Ok(AlarmSpec {
            name: item.located_name()?,
            from: section.need("from")?.nonempty_list(Item::located)?,
            by: names("by")?,
            columns: names("columns")?,
            trigger: read_trigger(&section)?,
            raise_after_ms: section.or("for", silent_for_ms.unwrap_or(0), Item::duration_ms)?,
            clear_after_ms: section.or("clear_for", 0, Item::duration_ms)?,
            memory_bytes: section.or("memory", DEFAULT_CAP_BYTES, Item::cap)?,
        })
    }
}

impl Definition for AlarmSpec {
    fn declare(&self, _: &[String], _: &mut Vec<Diagnostic>) -> Parsed<Vec<Declaration>> {
        let name = self.name.clone();
        Ok(vec![Declaration { name, kind: StreamKind::Alarm, from: self.from.clone(), joins: Vec::new() }])
    }

    fn plan(&self, stream: &mut Stream, planner: &mut Planner) -> Parsed<Arc<dyn NodePlan>> {
        Ok(Arc::new(AlarmPlan::new(self, stream, planner)?))
    }
}
