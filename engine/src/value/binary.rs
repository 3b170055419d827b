//! The stored form of values and rows, for postcard. It is part of the store's format.
//!
//! A value is a tag (0 null, 1 boolean, 2 number, 3 text, 4 array, 5 object) and its content. A row
//! is a sequence of names and values.

use std::cell::Cell;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Array, Number, Row, Text, Value};

/// Deeper than any value that rules can build, and shallow enough for any stack.
const MAX_STORED_DEPTH: usize = 256;

#[derive(Serialize, Deserialize)]
enum Stored<T, A, O> {
    Null,
    Bool(bool),
    Number(Number),
    Text(T),
    Array(A),
    Object(O),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Null => Stored::Null,
            Value::Bool(truth) => Stored::Bool(*truth),
            Value::Number(number) => Stored::Number(*number),
            Value::Text(text) => Stored::Text(text.as_str()),
            Value::Array(array) => Stored::Array(array),
            Value::Object(row) => Stored::Object(&**row),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        Ok(match Stored::<Text, Array, Row>::deserialize(deserializer)? {
            Stored::Null => Value::Null,
            Stored::Bool(truth) => Value::Bool(truth),
            Stored::Number(number) if number.to_f64().is_finite() => Value::Number(number),
            Stored::Number(_) => return Err(D::Error::custom("a number is not finite")),
            Stored::Text(text) => Value::Text(text),
            Stored::Array(array) => Value::Array(array),
            Stored::Object(row) => Value::object(row),
        })
    }
}

impl Serialize for Array {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Array {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Array, D::Error> {
        nested::<D, Value>(deserializer).map(Array::from)
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Row, D::Error> {
        let mut row = Row::new();
        row.extend(nested::<D, (Text, Value)>(deserializer)?);
        Ok(row)
    }
}

fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    // Derived deserializers cannot pass a depth down to the values inside them.
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth == MAX_STORED_DEPTH {
        return Err(D::Error::custom("values are nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let items = Vec::deserialize(deserializer);
    DEPTH.set(depth);
    items
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn values_survive_and_endless_nesting_is_refused() {
        let value = json::parse(r#"{"a":[1,2.5,null,{"b":"x"}],"c":18446744073709551615,"d":true}"#).unwrap();
        assert_eq!(postcard::from_bytes::<Value>(&postcard::to_stdvec(&value).unwrap()), Ok(value));
        assert!(postcard::from_bytes::<Value>(&[4, 1].repeat(100_000)).is_err());
    }
}
