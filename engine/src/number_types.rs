//! The names of binary types of number, which register maps and `unpack` share.

#[derive(Clone, Copy)]
pub enum Coding {
    Unsigned,
    Signed,
    Float,
    Bcd,
}

#[derive(Clone, Copy)]
pub struct NumberType {
    pub coding: Coding,
    pub bytes: usize,
}

/// Each type under its own name first, and then as manuals spell it.
const TYPES: [(Coding, usize, &[&str]); 12] = [
    (
        Coding::Unsigned,
        2,
        &["u16", "uint16", "uint", "word", "ushort", "unsigned16", "enum16", "bitfield16", "acc16"],
    ),
    (Coding::Signed, 2, &["i16", "s16", "int16", "sint16", "int", "short", "signed16", "sunssf"]),
    (
        Coding::Unsigned,
        4,
        &["u32", "uint32", "udint", "dword", "ulong", "unsigned32", "enum32", "bitfield32", "acc32"],
    ),
    (Coding::Signed, 4, &["i32", "s32", "int32", "sint32", "dint", "long", "signed32"]),
    (Coding::Unsigned, 8, &["u64", "uint64", "ulint", "qword", "unsigned64", "acc64"]),
    (Coding::Signed, 8, &["i64", "s64", "int64", "sint64", "lint", "signed64"]),
    (Coding::Unsigned, 1, &["u8", "uint8", "byte"]),
    (Coding::Signed, 1, &["i8", "s8", "int8"]),
    (Coding::Float, 4, &["f32", "float", "float32", "real", "single"]),
    (Coding::Float, 8, &["f64", "double", "float64", "lreal"]),
    (Coding::Bcd, 2, &["bcd16", "bcd"]),
    (Coding::Bcd, 4, &["bcd32"]),
];

impl NumberType {
    /// `name` is in lower case.
    pub fn named(name: &str) -> Option<NumberType> {
        let &(coding, bytes, _) = TYPES.iter().find(|(.., names)| names.contains(&name))?;
        Some(NumberType { coding, bytes })
    }

    pub fn own_names() -> impl Iterator<Item = &'static str> {
        TYPES.iter().map(|(.., names)| names[0])
    }
}
