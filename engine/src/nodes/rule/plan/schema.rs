//! A rule's declared columns and types.

use crate::diagnostic::{Diagnostic, Located};
use crate::functions::{Cast, Fault, Outcome, Scratch, widen};
use crate::value::{Row, Text, Value};

#[derive(Clone, Copy)]
enum Type {
    Integer(i128, i128),
    F32,
    Cast(Cast),
    Array,
    Object,
    Any,
}

const TYPES: [(&str, Type); 19] = [
    ("string", Type::Cast(Cast::String)),
    ("bool", Type::Cast(Cast::Boolean)),
    ("boolean", Type::Cast(Cast::Boolean)),
    ("f64", Type::Cast(Cast::Float)),
    ("float", Type::Cast(Cast::Float)),
    ("f32", Type::F32),
    ("i64", Type::Integer(i64::MIN as i128, i64::MAX as i128)),
    ("bigint", Type::Integer(i64::MIN as i128, i64::MAX as i128)),
    ("i32", Type::Integer(i32::MIN as i128, i32::MAX as i128)),
    ("i16", Type::Integer(i16::MIN as i128, i16::MAX as i128)),
    ("i8", Type::Integer(i8::MIN as i128, i8::MAX as i128)),
    ("u64", Type::Integer(0, u64::MAX as i128)),
    ("u32", Type::Integer(0, u32::MAX as i128)),
    ("u16", Type::Integer(0, u16::MAX as i128)),
    ("u8", Type::Integer(0, u8::MAX as i128)),
    ("datetime", Type::Cast(Cast::Datetime)),
    ("array", Type::Array),
    ("object", Type::Object),
    ("any", Type::Any),
];

/// A type's name, and whether a `?` after it allows null.
fn split_mark(written: &str) -> (&str, bool) {
    let written = written.trim();
    written.strip_suffix('?').map_or((written, false), |word| (word, true))
}

fn type_named(word: &str) -> Option<Type> {
    TYPES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(word)).map(|(_, kind)| kind)
}

pub fn is_integer_type(written: &str) -> bool {
    matches!(type_named(split_mark(written).0), Some(Type::Integer(..)))
}

struct Column {
    name: Text,
    kind: Type,
    optional: bool,
}

pub struct Schema(Vec<Column>);

impl Schema {
    /// Checks that the declared columns are exactly `outputs`.
    pub fn new(
        declared: &Located<Vec<(Located<String>, Located<String>)>>,
        outputs: Option<&[Text]>,
    ) -> Result<Schema, Diagnostic> {
        let outputs = outputs.ok_or_else(|| {
            declared
                .place
                .error("a schema needs a query whose columns are all named")
                .help("list them instead of `*` or unnest()")
        })?;
        let mut columns = Vec::new();
        for (name, written) in &declared.value {
            if !outputs.iter().any(|output| *output == name.value) {
                let error = name
                    .place
                    .error(format!("the schema has `{}`, which the query does not output", name.value));
                return Err(error.suggest(&name.value, outputs.iter().map(Text::as_str)));
            }
            let (word, optional) = split_mark(&written.value);
            let kind = type_named(word).ok_or_else(|| {
                let known = TYPES.map(|(name, _)| name).join(", ");
                written
                    .place
                    .error(format!("unknown type `{word}`"))
                    .help(format!("use one of {known}; add `?` to allow null"))
            })?;
            columns.push(Column { name: name.value.as_str().into(), kind, optional });
        }
        match outputs.iter().find(|output| columns.iter().all(|column| column.name != **output)) {
            Some(missing) => {
                Err(declared.place.error(format!("the query outputs `{missing}`, which the schema lacks")))
            }
            None => Ok(Schema(columns)),
        }
    }

    /// Writes `row`, converted, into `converted`.
    pub fn apply(&self, row: &Row, converted: &mut Row, scratch: &Scratch) -> Outcome<()> {
        converted.clear();
        let mut hint = 0;
        for column in &self.0 {
            let value = row.get_near(&column.name, &mut hint).unwrap_or(&Value::Null);
            let value = column
                .convert(value, scratch)
                .map_err(|fault| fault.within(format_args!("schema column {}", column.name)))?;
            converted.push(column.name.clone(), value);
            hint += 1;
        }
        Ok(())
    }
}

impl Column {
    fn convert(&self, value: &Value, scratch: &Scratch) -> Outcome {
        match self.kind {
            _ if value.is_null() && self.optional => Ok(Value::Null),
            _ if value.is_null() => Err(Fault::new("it is required, but the value is null")),
            Type::Integer(least, most) => {
                let whole = Cast::number(value)?.whole().filter(|whole| (least..=most).contains(whole));
                whole
                    .map(Value::exact)
                    .ok_or_else(|| Fault::expected(&format!("a whole number from {least} to {most}"), value))
            }
            Type::F32 => {
                let number = widen(Cast::number(value)?.to_f64() as f32);
                number.map(Value::Number).ok_or_else(|| Fault::expected("a number that fits 32 bits", value))
            }
            Type::Cast(cast) => cast.apply(value, scratch),
            Type::Array => value.need_array().map(|_| value.clone()),
            Type::Object => value.need_object().map(|_| value.clone()),
            Type::Any => Ok(value.clone()),
        }
    }
}
