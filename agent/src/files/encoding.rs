//! The one place where the bytes of a file become text. All the work is the libraries'.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
pub use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The detector takes a country's domain as a hint of what to expect. Iceland's expects Windows-1252
/// and nothing else. Without a hint, the `m³` of a Western spreadsheet is taken for Polish.
const EXPECT_WINDOWS_1252: Option<&[u8]> = Some(b"is");

/// The encoding of a file that has no byte order mark, from all of it or from a part.
pub fn detect(bytes: &[u8], reaches_end: bool) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, reaches_end);
    detector.guess(EXPECT_WINDOWS_1252, Utf8Detection::Allow)
}

/// The text of a whole file, and the encoding that it was read in. A byte order mark overrules detection.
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
        for word in ["Küche", "30 °C", "Flow [m³/h]", "µg/m³", "±0.5", "Ø 50", "5 €", "Fenêtre", "così"]
        {
            let text = format!("name;address\n{word};1\n");
            assert_eq!(decode(&encoding_rs::WINDOWS_1252.encode(&text).0).0, text);
            assert_eq!(decode(text.as_bytes()), (text, UTF_8));
        }
    }
}
