//! The one place where bytes become text, through `encoding_rs`.

use std::io::Read;

use encoding_rs::WINDOWS_1252;
pub use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The encoding of text that has no byte order mark, from all of it or from its start.
///
/// There are only the two that the manual promises. A statistical detector takes units such as `µS/cm`
/// for Chinese, even when it is told to expect a Western file.
pub fn detect(bytes: &[u8], reaches_end: bool) -> &'static Encoding {
    match str::from_utf8(bytes) {
        Err(error) if reaches_end || error.error_len().is_some() => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// The text of a whole file, and the encoding that it was read in. A byte order mark comes first.
pub fn decode(bytes: &[u8]) -> (String, &'static Encoding) {
    let (text, encoding, _) = detect(bytes, true).decode(bytes);
    (text.into_owned(), encoding)
}

/// Gives UTF-8 if `source` has a byte order mark or `encoding` is known, and else its bytes as they are.
pub fn transcoded(source: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_and_units_of_western_spreadsheets_keep_their_meaning() {
        for word in [
            "µS/cm;µS/cm",
            "Küche",
            "30 °C",
            "Flow [m³/h]",
            "µg/m³",
            "±0.5",
            "Ø 50",
            "5 €",
            "Fenêtre",
            "così",
        ] {
            let text = format!("name;address\n{word};1\n");
            assert_eq!(decode(&WINDOWS_1252.encode(&text).0).0, text);
            assert_eq!(decode(text.as_bytes()), (text, UTF_8));
        }
    }
}
