//! Why a row fails, and the bound on what its expressions may build.

use std::cell::Cell;
use std::fmt::{self, Display, Write};

use smol_str::SmolStrBuilder;
use weir_core::Held;

use crate::diagnostic::abridged;
use crate::json;
use crate::value::{Array, Number, Row, Value};

pub type Outcome<T = Value> = Result<T, Fault>;

#[derive(Debug)]
pub struct Fault(Box<str>);

impl Fault {
    #[cold]
    pub fn new(message: impl Display) -> Fault {
        Fault(message.to_string().into())
    }

    #[cold]
    pub fn expected(wanted: &str, found: &Value) -> Fault {
        Fault::new(format_args!("expected {wanted}, but got {}", Fault::show(found)))
    }

    /// A value as a message quotes it.
    pub fn show(value: &Value) -> String {
        match value {
            Value::Text(text) => format!("the text {}", json::to_string(&Value::text(abridged(text, 40)))),
            Value::Bool(_) | Value::Number(_) => json::to_string(value),
            _ => value.kind().into(),
        }
    }

    #[cold]
    pub fn within(self, what: impl Display) -> Fault {
        Fault::new(format_args!("{what}: {self}"))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Arguments by type. Each fails the row if it is of another.
impl Value {
    #[inline]
    pub fn need_number(&self) -> Outcome<Number> {
        self.as_number().ok_or_else(|| Fault::expected("a number", self))
    }

    pub fn need_whole(&self) -> Outcome<i128> {
        self.as_number().and_then(Number::whole).ok_or_else(|| Fault::expected("a whole number", self))
    }

    pub fn need_text(&self) -> Outcome<&str> {
        self.as_str().ok_or_else(|| Fault::expected("text", self))
    }

    pub fn need_array(&self) -> Outcome<&Array> {
        if let Value::Array(array) = self { Ok(array) } else { Err(Fault::expected("an array", self)) }
    }

    pub fn need_object(&self) -> Outcome<&Row> {
        if let Value::Object(row) = self { Ok(row) } else { Err(Fault::expected("an object", self)) }
    }

    /// As a condition, in which null is false.
    #[inline]
    pub fn need_truth(&self) -> Outcome<bool> {
        match self {
            Value::Bool(truth) => Ok(*truth),
            Value::Null => Ok(false),
            _ => Err(Fault::expected("true or false", self)),
        }
    }
}

/// What a function may use besides its arguments.
#[derive(Default)]
pub struct Scratch {
    wall_ms: Cell<i64>,
    /// How many more bytes of text, arrays and objects this row's expressions may build.
    room: Cell<usize>,
}

impl Scratch {
    pub fn set_wall_ms(&self, wall_ms: i64) {
        self.wall_ms.set(wall_ms);
    }

    pub fn wall_ms(&self) -> i64 {
        self.wall_ms.get()
    }

    pub fn start_row(&self, room_bytes: usize) {
        self.room.set(room_bytes);
    }

    pub fn take(&self, bytes: usize) -> Outcome<()> {
        let left = self.room.get().checked_sub(bytes).ok_or_else(Self::exhausted)?;
        self.room.set(left);
        Ok(())
    }

    /// Fails if so many bytes could not be taken.
    pub fn check_room(&self, bytes: usize) -> Outcome<()> {
        if bytes > self.room.get() { Err(Self::exhausted()) } else { Ok(()) }
    }

    fn exhausted() -> Fault {
        Fault::new("the values built for this row take more than 2 MiB and more than the rule's memory")
    }

    /// Counts a value that has been built.
    pub fn keep(&self, value: Value) -> Outcome {
        self.take(value.heap_bytes()).map(|()| value)
    }

    /// Builds text, and stops as soon as it is too long. Short text allocates nothing.
    pub fn text(&self, write: impl FnOnce(&mut dyn Write) -> fmt::Result) -> Outcome {
        struct Bounded<'a>(SmolStrBuilder, &'a Scratch);

        impl Write for Bounded<'_> {
            fn write_str(&mut self, part: &str) -> fmt::Result {
                // Twice, because the finished text is a copy of the buffer.
                self.1.take(2 * part.len()).map_err(|_| fmt::Error).map(|()| self.0.push_str(part))
            }
        }

        let mut out = Bounded(SmolStrBuilder::new(), self);
        write(&mut out).map_err(|_| Self::exhausted())?;
        Ok(Value::Text(out.0.finish()))
    }
}
