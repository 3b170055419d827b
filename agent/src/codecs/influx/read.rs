//! Reading line protocol, as InfluxDB 1 does. Unsigned integers and CRLF are read too.

use weir_engine::value::{Number, Text, Value};

use crate::codecs::decode::{apart_from, utf8};
use crate::codecs::{Decoder, Payload, Rows, TIME_COLUMN};

const MEASUREMENT_COLUMN: &str = "measurement";
const MAX_TAGS: usize = 256;
const NANOSECONDS_IN_A_MILLISECOND: i64 = 1_000_000;
const LINE_ENDS: [char; 2] = ['\n', '\r'];

#[derive(Clone)]
pub struct InfluxDecoder;

impl Decoder for InfluxDecoder {
    fn decode(&mut self, payload: &Payload, rows: &mut Rows) -> Result<(), String> {
        let mut scanner = Scanner { rest: utf8(payload.bytes)?.trim_end_matches('\0') };
        let mut points = 0;
        loop {
            scanner.rest = scanner.rest.trim_ascii_start();
            if scanner.rest.is_empty() {
                return Ok(());
            }
            if !scanner.rest.starts_with('#') {
                points += 1;
                match scanner.point(rows) {
                    Ok(()) => {
                        rows.row.merge_repeats();
                        rows.finish();
                    }
                    Err(cause) => {
                        rows.discard();
                        rows.fail(format_args!("point {points} {cause}"));
                    }
                }
            }
            scanner.rest = scanner.rest.split_once(LINE_ENDS).map_or("", |(_, next)| next);
        }
    }

    /// A line's tags, and a name or a text while its escapes are taken out.
    fn working_bytes(&self, payload_bytes: usize) -> usize {
        3 * payload_bytes + 64 * MAX_TAGS
    }

    fn has_times(&self) -> bool {
        true
    }
}

struct Scanner<'a> {
    rest: &'a str,
}

impl Scanner<'_> {
    /// Reads `measurement,tag=text field=value time`, up to the end of its line.
    fn point(&mut self, rows: &mut Rows) -> Result<(), &'static str> {
        let is_own = |name: &str| name == MEASUREMENT_COLUMN || name == TIME_COLUMN;
        let measurement = self.name(b", ").ok_or("has no measurement")?;
        rows.push(MEASUREMENT_COLUMN, Value::Text(measurement));
        let mut tags = Vec::new();
        while self.skip(',') {
            let name = apart_from(is_own, self.key().ok_or("has a tag with no name or no `=`")?);
            let text = self.name(b",= ").ok_or("has a tag with no value")?;
            if tags.contains(&name) {
                return Err("has a tag twice");
            }
            if tags.len() == MAX_TAGS {
                return Err("has more than 256 tags");
            }
            rows.push(name.clone(), Value::Text(text));
            tags.push(name);
        }
        if self.rest.starts_with('=') {
            return Err("has a tag with an `=` that is not escaped");
        }
        self.skip_spaces();
        loop {
            let name = self.key().ok_or("has no field, or one with no name or no `=`")?;
            let name = apart_from(|name| is_own(name) || tags.iter().any(|tag| tag == name), name);
            rows.push(name, self.field_value()?);
            if !self.skip(',') {
                break;
            }
        }
        self.skip_spaces();
        let time = self.word();
        if !time.is_empty() {
            let nanoseconds: i64 =
                parse_plain(time).ok_or("has a time that is no whole number of nanoseconds")?;
            rows.push(TIME_COLUMN, Value::exact(nanoseconds.div_euclid(NANOSECONDS_IN_A_MILLISECOND)));
        }
        self.skip_spaces();
        if !self.rest.is_empty() && !self.rest.starts_with(LINE_ENDS) {
            return Err("has more text after its time");
        }
        Ok(())
    }

    fn skip(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).inspect(|rest| self.rest = rest).is_some()
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
    }

    /// A name and the `=` after it.
    fn key(&mut self) -> Option<Text> {
        self.name(b",= ").filter(|_| self.skip('='))
    }

    /// Up to one of `ends` that has no backslash before it. `None` if that is nothing.
    fn name(&mut self, ends: &[u8]) -> Option<Text> {
        let bytes = self.rest.as_bytes();
        let is_escaped = |at: usize| at > 0 && bytes[at - 1] == b'\\';
        let is_end = |at: &usize| {
            matches!(bytes[*at], b'\n' | b'\r') || (ends.contains(&bytes[*at]) && !is_escaped(*at))
        };
        let written;
        (written, self.rest) = self.rest.split_at((0..bytes.len()).find(is_end).unwrap_or(bytes.len()));
        (!written.is_empty()).then(|| unescape(written, ends))
    }

    fn word(&mut self) -> &str {
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(ends_value).unwrap_or(self.rest.len()));
        word
    }

    fn field_value(&mut self) -> Result<Value, &'static str> {
        if self.rest.starts_with('"') {
            return self.quoted().ok_or("has a text whose quote is not closed at its end");
        }
        let word = self.word();
        let number = if let Some(digits) = word.strip_suffix('i') {
            parse_plain::<i64>(digits).map(Number::exact)
        } else if let Some(digits) = word.strip_suffix('u') {
            parse_plain::<u64>(digits).map(Number::exact)
        } else {
            parse_plain(word).and_then(Number::float)
        };
        match word {
            "t" | "T" | "true" | "True" | "TRUE" => Ok(Value::Bool(true)),
            "f" | "F" | "false" | "False" | "FALSE" => Ok(Value::Bool(false)),
            _ => number.map(Value::Number).ok_or("has a field that is no number, boolean or quoted text"),
        }
    }

    /// A text may span lines. One that is malformed takes nothing, so that it costs only its own line.
    fn quoted(&mut self) -> Option<Value> {
        let bytes = self.rest.as_bytes();
        let mut end = 1;
        while *bytes.get(end)? != b'"' {
            end += if bytes[end] == b'\\' { 2 } else { 1 };
        }
        let after = &self.rest[end + 1..];
        if !after.is_empty() && !after.starts_with(ends_value) {
            return None;
        }
        let text = unescape(&self.rest[1..end], br#""\"#);
        self.rest = after;
        Some(Value::Text(text))
    }
}

fn ends_value(character: char) -> bool {
    character == ',' || character.is_ascii_whitespace()
}

/// Rust reads a leading plus sign, and line protocol has none.
fn parse_plain<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// A backslash before anything but the `special` characters is itself.
fn unescape(written: &str, special: &[u8]) -> Text {
    if !written.contains('\\') {
        return written.into();
    }
    let is_special = |next: &char| next.is_ascii() && special.contains(&(*next as u8));
    let mut text = String::with_capacity(written.len());
    let mut characters = written.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && is_special(next));
        text.push(escaped.unwrap_or(character));
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use crate::codecs::tests::assert_decodes;

    const INFLUX: &str = "format = 'influx'";

    #[test]
    fn odd_lines_that_are_valid() {
        for (line, want) in [
            ("  m  a=1.,b=.5,c=1E3   -1 \r\n", r#""m","a":1,"b":0.5,"c":1000,"ts":-1"#),
            ("m a=18446744073709551615u,b=1i,b=2i", r#""m","a":18446744073709551615,"b":2"#),
            ("m a=\"x\ny \\n\",b=\"\\\\\"", r#""m","a":"x\ny \\n","b":"\\""#),
            (r#"a=b\c,k="é" f=t"#, r#""a=b\\c","k":"\"é\"","f":true"#),
            ("m,ts=a,k=b k=1i,measurement=2i", r#""m","ts_":"a","k":"b","k_":1,"measurement_":2"#),
        ] {
            assert_decodes(INFLUX, line, &[&format!(r#"{{"measurement":{want}}}"#)]);
        }
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let tags: String = (0..257).map(|index| format!(",t{index}=x")).collect();
        let many_tags = format!("m{tags} a=1");
        for line in [
            "m",
            ",k=v a=1",
            "m,k a=1",
            "m,k= a=1",
            "m,k=a=b a=1",
            "m,k=a,k=b a=1",
            "m a=",
            "m a=1,",
            "m =1",
            "m a=+1",
            "m a=NaN",
            "m a=inf",
            "m a=1e999",
            "m a=1.5i",
            "m a=9223372036854775808i",
            "m a=-1u",
            "m a=tRUE",
            "m a=\"x",
            "m a=\"x\"y",
            "m a=1 1.5",
            "m a=1 1 2",
            "m a=1 9223372036854775808",
            &many_tags,
        ] {
            assert_decodes(
                INFLUX,
                format!("{line}\nok s=\"y\""),
                &["!point 1", r#"{"measurement":"ok","s":"y"}"#],
            );
        }
    }
}
