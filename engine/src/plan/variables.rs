//! What `var()` gives.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::value::Value;

/// A config's variables while it is planned. It notes which of them are asked for.
pub struct Variables<'a> {
    values: &'a BTreeMap<String, Value>,
    used: RefCell<BTreeSet<String>>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(values: &'a BTreeMap<String, Value>) -> Self {
        Variables { values, used: RefCell::default() }
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        let value = self.values.get(name)?;
        self.used.borrow_mut().insert(name.into());
        Some(value.clone())
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.values.keys().map(String::as_str)
    }

    pub(super) fn into_used(self) -> BTreeSet<String> {
        self.used.into_inner()
    }
}
