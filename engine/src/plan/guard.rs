//! Which rows a node can be spared, so that a row costs little more with a thousand filters than with ten.

use crate::value::{Text, Value};

/// A node's promise that some rows would do nothing to it: give no result, no failure and no change of state.
///
/// Those are the rows whose `column` is null or lies in none of the `spans`, provided that each of the
/// `compared` columns is null or of its kind.
pub struct Guard {
    pub column: Text,
    pub spans: Vec<Span>,
    /// Each with the [`Value::kind`] that it can be compared with. `column` is among them.
    pub compared: Vec<(Text, &'static str)>,
}

/// The values from `low` to `high`, both included, in the order of [`Value`].
#[derive(Clone)]
pub struct Span {
    /// Null comes before every value, so it leaves this end open.
    pub low: Value,
    /// `None` leaves this end open.
    pub high: Option<Value>,
}

impl Span {
    pub const ALL: Span = Span { low: Value::Null, high: None };

    pub fn reaches(&self, value: &Value) -> bool {
        self.high.as_ref().is_none_or(|high| value <= high)
    }

    /// What both have, which may be nothing.
    pub fn within(&self, other: &Span) -> Span {
        let high = self.high.iter().chain(&other.high).min();
        Span { low: (&self.low).max(&other.low).clone(), high: high.cloned() }
    }
}
