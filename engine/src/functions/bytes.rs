//! Encodings, hashes, and numbers packed in bytes. SQL has no type for bytes: they are hex text.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use sha2::Digest;

use super::text::{count, text_of};
use super::{Fault, Outcome, Scratch};
use crate::number_types::{Coding, NumberType};
use crate::value::{Number, Value};

fn hex_text(bytes: &[u8], scratch: &Scratch) -> Outcome {
    scratch.text(|out| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")))
}

pub fn hash<Hash: Digest>(values: &[Value], scratch: &Scratch) -> Outcome {
    hex_text(&Hash::digest(text_of(&values[0])?.as_bytes()), scratch)
}

/// With no leading zeros, as in eKuiper.
pub fn crc32(values: &[Value], scratch: &Scratch) -> Outcome {
    let sum = crc32fast::hash(text_of(&values[0])?.as_bytes());
    scratch.text(|out| write!(out, "{sum:x}"))
}

pub fn scheme(name: &Value) -> Outcome<()> {
    if name.need_text()?.eq_ignore_ascii_case("base64") {
        Ok(())
    } else {
        Err(Fault::expected("'base64'", name))
    }
}

pub fn encode(values: &[Value], scratch: &Scratch) -> Outcome {
    scheme(&values[1])?;
    let bytes = values[0].need_text()?.as_bytes();
    scratch.text(|out| write!(out, "{}", base64::display::Base64Display::new(bytes, &STANDARD)))
}

fn base64_bytes(value: &Value, scratch: &Scratch) -> Outcome<Vec<u8>> {
    let text = value.need_text()?;
    scratch.take(text.len())?;
    STANDARD_PAD_INDIFFERENT.decode(text.trim()).map_err(|_| Fault::expected("base64", value))
}

pub fn decode(values: &[Value], scratch: &Scratch) -> Outcome {
    scheme(&values[1])?;
    let bytes = base64_bytes(&values[0], scratch)?;
    let text = str::from_utf8(&bytes)
        .map_err(|_| Fault::new("the bytes are not UTF-8 text; from_base64() gives them as hex"))?;
    scratch.keep(Value::text(text))
}

pub fn from_base64(values: &[Value], scratch: &Scratch) -> Outcome {
    hex_text(&base64_bytes(&values[0], scratch)?, scratch)
}

/// How a number lies in its bytes.
pub struct Packing {
    coding: Coding,
    bytes: usize,
    reverses_words: bool,
    swaps_bytes: bool,
}

impl Packing {
    pub fn named(name: &Value) -> Outcome<Packing> {
        let word = smol_str::StrExt::to_ascii_lowercase_smolstr(name.need_text()?);
        for ending in ["", "be", "le", "sw", "sb"] {
            let Some(stem) = word.strip_suffix(ending) else { continue };
            if let Some(NumberType { coding, bytes }) = NumberType::named(stem) {
                return Ok(Packing {
                    coding,
                    bytes,
                    reverses_words: matches!(ending, "le" | "sw"),
                    swaps_bytes: matches!(ending, "le" | "sb"),
                });
            }
        }
        Err(Fault::expected("a type of number such as 'u8', 'i16', 'u32le' or 'f32'", name))
    }

    /// Null for NaN, an infinity or a digit that BCD lacks.
    fn read(&self, bytes: &mut [u8]) -> Value {
        if self.reverses_words {
            bytes.reverse();
        }
        // Reversing all the bytes has swapped those of each word, too.
        if self.swaps_bytes != self.reverses_words {
            bytes.chunks_mut(2).for_each(<[u8]>::reverse);
        }
        let bits = bytes.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte));
        let unused_bits = 64 - 8 * self.bytes;
        match self.coding {
            Coding::Unsigned => Value::exact(bits),
            Coding::Signed => Value::exact((bits << unused_bits).cast_signed() >> unused_bits),
            Coding::Float if self.bytes == 8 => Value::float(f64::from_bits(bits)),
            Coding::Float => widen(f32::from_bits(bits as u32)).map_or(Value::Null, Value::Number),
            Coding::Bcd => {
                smol_str::format_smolstr!("{bits:x}").parse::<u32>().map_or(Value::Null, Value::exact)
            }
        }
    }
}

/// Through its shortest decimal form, so that 230.1 does not become 230.10000610351562.
pub fn widen(narrow: f32) -> Option<Number> {
    zmij::Buffer::new().format(narrow).parse().ok().and_then(Number::float)
}

pub fn unpack(values: &[Value], _: &Scratch) -> Outcome {
    let digits = values[0].need_text()?.as_bytes();
    let start = count(&values[1])?.saturating_mul(2);
    let packing = Packing::named(&values[2])?;
    if digits.len() % 2 == 1 || !digits.iter().all(u8::is_ascii_hexdigit) {
        return Err(Fault::expected("pairs of hexadecimal digits", &values[0]));
    }
    let Some(digits) = digits.get(start..start.saturating_add(2 * packing.bytes)) else {
        return Ok(Value::Null);
    };
    let bytes = &mut [0; 8][..packing.bytes];
    hex::decode_to_slice(digits, bytes).expect("the digits were checked");
    Ok(packing.read(bytes))
}
