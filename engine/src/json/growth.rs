//! How much larger than its text a row can be.

use crate::value::limits::MAX_ROW_BYTES;

/// The most memory that so much JSON takes once it is decoded. Arrays within arrays come nearest.
pub fn decoded_bytes(json_bytes: usize) -> usize {
    MAX_ROW_BYTES.min(64 * json_bytes)
}

/// The most that so much JSON becomes by being read and written.
pub fn rewritten_bytes(json_bytes: usize) -> usize {
    json_bytes * "100000000000000000000,".len() / "1e20,".len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{parse, to_string};

    /// What an allocator adds to each block.
    const HEADER_BYTES: u64 = 16;

    #[test]
    fn no_value_grows_more_than_is_counted() {
        let numbers = (0..400).flat_map(|power| [format!("9e{power}"), format!("-1e-{power}")]);
        let deep = "[".repeat(60) + &"]".repeat(60);
        let others = ["0", "nan", "{}", "[]", r#"{"":{"":0}}"#, r#""\b\b\b\b\b\b\b\b\b""#, &deep];
        for element in numbers.chain(others.map(String::from)) {
            let text = format!("[{}]", vec![element.as_str(); 129].join(","));
            let used = allocation_counter::measure(|| drop(parse(&text)));
            let used_bytes = used.bytes_max + HEADER_BYTES * used.count_max;
            assert!(used_bytes <= decoded_bytes(text.len()) as u64, "{element}");
            assert!(to_string(&parse(&text).unwrap()).len() <= rewritten_bytes(text.len()), "{element}");
        }
    }
}
