//! Named values in order: a row of a stream, or an object inside one.

use weir_core::{Held, block_bytes};

use super::costs::{COLUMN_BYTES, ROW_BYTES};
use super::{Text, Value, is_same_text, text_heap_bytes};

/// No name occurs twice. Clearing a row keeps its buffer, so a reused row allocates nothing.
#[derive(Clone, Debug, Default, Eq)]
pub struct Row {
    fields: Vec<(Text, Value)>,
    /// Columns that are null because their source said NaN or infinity. Rollups count these.
    not_finite: Vec<Text>,
}

impl Row {
    /// A cleared row keeps room for at most this many columns, so that one wide row pins no memory.
    pub const KEPT_COLUMNS: usize = 256;

    pub fn new() -> Row {
        Row::default()
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.fields.capacity()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.fields.clear();
        self.not_finite.clear();
        if self.fields.capacity() > Row::KEPT_COLUMNS {
            *self = Row::new();
        }
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Text, Value)> {
        self.fields.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(field, _)| field == name).map(|(_, value)| value)
    }

    /// Like `get`, but looks first where the column was last time, and updates `hint`.
    #[inline(always)]
    pub fn get_near(&self, name: &Text, hint: &mut usize) -> Option<&Value> {
        match self.fields.get(*hint) {
            Some((field, value)) if is_same_text(field, name) => Some(value),
            _ => self.position(name).inspect(|at| *hint = *at).map(|at| &self.fields[at].1),
        }
    }

    #[inline(never)]
    fn position(&self, name: &Text) -> Option<usize> {
        self.fields.iter().position(|(field, _)| is_same_text(field, name))
    }

    /// Adds a column that the row does not have yet.
    #[inline]
    pub fn push(&mut self, name: impl Into<Text>, value: Value) {
        self.fields.push((name.into(), value));
    }

    /// For filling a row afresh, in order: the value of column `at`, which is to be called `name`.
    /// Rows mostly have the names of the row before, and those stay where they are. `end_at` finishes.
    #[inline(always)]
    pub fn place(&mut self, at: usize, name: &Text) -> &mut Value {
        if self.fields.get(at).is_none_or(|(field, _)| !is_same_text(field, name)) {
            self.rename_from(at, name);
        }
        &mut self.fields[at].1
    }

    /// The value of column `at`, which the row must have.
    #[inline(always)]
    pub fn value_mut(&mut self, at: usize) -> &mut Value {
        &mut self.fields[at].1
    }

    #[cold]
    fn rename_from(&mut self, at: usize, name: &Text) {
        self.fields.truncate(at);
        self.fields.push((name.clone(), Value::Null));
    }

    /// Drops all that is left of the row before.
    #[inline(always)]
    pub fn end_at(&mut self, len: usize) {
        if self.fields.len() > len || !self.not_finite.is_empty() {
            self.fields.truncate(len);
            self.not_finite.clear();
        }
    }

    /// Becomes a copy of these columns, in its own buffer where that fits. It keeps no spare room, which
    /// would not count against a cap.
    #[inline]
    pub fn refill<'a>(&mut self, columns: impl IntoIterator<Item = (&'a Text, &'a Value)>) {
        let mut len = 0;
        for (name, value) in columns {
            self.place(len, name).clone_from(value);
            len += 1;
        }
        self.end_at(len);
        self.fields.shrink_to_fit();
    }

    /// The columns that are not null.
    pub fn present(&self) -> impl Iterator<Item = (&Text, &Value)> {
        self.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, value))
    }

    /// Adds a column, or replaces its value.
    pub fn set(&mut self, name: impl Into<Text>, value: Value) {
        let name = name.into();
        match self.fields.iter_mut().find(|(field, _)| *field == name) {
            Some(field) => field.1 = value,
            None => self.fields.push((name, value)),
        }
    }

    /// Takes each of `defaults` for a column that is missing or null.
    pub fn fill_from(&mut self, defaults: &Row) {
        for (name, value) in defaults {
            if self.get(name).is_none_or(Value::is_null) {
                self.set(name.clone(), value.clone());
            }
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Text, &mut Value) -> bool) {
        self.fields.retain_mut(|(name, value)| keep(name, value));
    }

    /// Notes that a null column stands for NaN or an infinity.
    pub fn mark_not_finite(&mut self, name: Text) {
        self.not_finite.push(name);
    }

    pub fn not_finite(&self) -> &[Text] {
        &self.not_finite
    }

    /// Mends a row into which names were pushed twice. The first place and the last value win.
    pub fn merge_repeats(&mut self) {
        self.merge(true);
    }

    /// The same, but the first value wins.
    pub fn merge_repeats_into_first(&mut self) {
        self.merge(false);
    }

    fn merge(&mut self, last_wins: bool) {
        let fields = &mut self.fields;
        // A few columns are merged in place, which allocates nothing.
        if fields.len() <= 32 {
            for at in (1..fields.len()).rev() {
                if let Some(earlier) = fields[..at].iter().rposition(|(name, _)| *name == fields[at].0) {
                    let (_, value) = fields.remove(at);
                    if last_wins {
                        fields[earlier].1 = value;
                    }
                }
            }
            return;
        }
        let mut order: Vec<usize> = (0..fields.len()).collect();
        order.sort_by(|left, right| fields[*left].0.cmp(&fields[*right].0));
        let mut kept = vec![true; fields.len()];
        for pair in order.windows(2).rev() {
            if fields[pair[0]].0 == fields[pair[1]].0 {
                if last_wins {
                    fields.swap(pair[0], pair[1]);
                }
                kept[pair[1]] = false;
            }
        }
        let mut kept = kept.into_iter();
        fields.retain(|_| kept.next() == Some(true));
    }

    pub fn shrink_to_fit(&mut self) {
        self.fields.shrink_to_fit();
        self.not_finite = Vec::new();
    }

    pub(super) fn by_name(&self) -> Vec<&(Text, Value)> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_unstable_by_key(|(name, _)| name);
        fields
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Row) -> bool {
        if self.iter().map(|(name, _)| name).eq(other.iter().map(|(name, _)| name)) {
            return self.fields == other.fields;
        }
        self.len() == other.len() && self.by_name() == other.by_name()
    }
}

impl Held for Row {
    fn nominal_bytes() -> usize {
        ROW_BYTES
    }

    fn heap_bytes(&self) -> usize {
        let owned: usize = self.iter().map(|(name, value)| text_heap_bytes(name) + value.heap_bytes()).sum();
        block_bytes(self.len() * COLUMN_BYTES) + owned
    }
}

impl<N: Into<Text>> Extend<(N, Value)> for Row {
    fn extend<I: IntoIterator<Item = (N, Value)>>(&mut self, fields: I) {
        self.fields.extend(fields.into_iter().map(|(name, value)| (name.into(), value)));
    }
}

impl<N: Into<Text>> FromIterator<(N, Value)> for Row {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(fields: I) -> Row {
        let mut row = Row::new();
        row.extend(fields);
        row.merge_repeats();
        row
    }
}

impl<'a> IntoIterator for &'a Row {
    type Item = &'a (Text, Value);
    type IntoIter = std::slice::Iter<'a, (Text, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
