//! `flatten = true`: nested objects and arrays become columns, such as `a_b` and `list_0`.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use weir_engine::json;

use super::each_column;

pub struct Flattener {
    max_bytes: usize,
    row: Vec<u8>,
    /// The name of the value in hand.
    path: String,
    /// How many columns have asked for each name, by its hash.
    claims: HashMap<u64, u32>,
    is_too_large: bool,
}

fn is_nested(json: &str) -> bool {
    json.starts_with(['{', '['])
}

impl Flattener {
    pub fn new(max_bytes: usize) -> Flattener {
        Flattener {
            max_bytes,
            row: Vec::new(),
            path: String::new(),
            claims: HashMap::new(),
            is_too_large: false,
        }
    }

    /// The row and the path may have doubled, and a short column takes eight times its size in `claims`.
    pub fn memory_bytes(max_bytes: usize) -> usize {
        14 * max_bytes
    }

    /// A row's values with no nesting. `None` if they are over the limit, before or after.
    pub fn flatten(&mut self, values: &str) -> Option<&str> {
        if values.len() > self.max_bytes {
            return None;
        }
        self.row.clear();
        self.claims.clear();
        self.is_too_large = false;
        // A plain column keeps its name, wherever it stands.
        each_column(values, |name, json| {
            if !is_nested(json) {
                self.claims.insert(hash(&name), 1);
            }
        });
        self.row.push(b'{');
        each_column(values, |name, json| {
            self.path.clear();
            self.path.push_str(&name);
            if is_nested(json) { self.add(json) } else { self.write_column(json) }
        });
        self.row.push(b'}');
        (!self.is_too_large).then(|| str::from_utf8(&self.row).expect("JSON is UTF-8"))
    }

    /// Rows have a limit on their depth, which bounds the recursion.
    fn add(&mut self, json: &str) {
        if self.is_too_large || json == "null" {
            return;
        }
        if json.starts_with('{') {
            each_column(json, |key, member| self.add_under(&key, member));
        } else if json.starts_with('[') {
            let mut index = 0;
            // The values were written by us and are checksummed in the store, so this is an array.
            let _array = json::each_element(json.as_bytes(), |element| {
                self.add_under(&index, str::from_utf8(element).expect("JSON is UTF-8"));
                index += 1;
            });
        } else {
            self.claim_name();
            self.write_column(json);
        }
    }

    fn add_under(&mut self, key: &dyn std::fmt::Display, json: &str) {
        let parent_bytes = self.path.len();
        write!(self.path, "_{key}").expect("writing to a String cannot fail");
        self.add(json);
        self.path.truncate(parent_bytes);
    }

    /// A name that is taken gets `_2`, `_3` and so on.
    fn claim_name(&mut self) {
        loop {
            let claims = self.claims.entry(hash(&self.path)).or_default();
            *claims += 1;
            if *claims == 1 {
                return;
            }
            write!(self.path, "_{claims}").expect("writing to a String cannot fail");
        }
    }

    fn write_column(&mut self, json: &str) {
        self.is_too_large |= self.row.len() + self.path.len() + json.len() > self.max_bytes;
        if self.is_too_large {
            return;
        }
        if self.row.len() > 1 {
            self.row.push(b',');
        }
        serde_json::to_writer(&mut self.row, &self.path).expect("writing to a Vec cannot fail");
        self.row.push(b':');
        self.row.extend_from_slice(json.as_bytes());
    }
}

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_gets_a_name_of_its_own() {
        let mut flattener = Flattener::new(200);
        for (nested, flat) in [
            ("{}", "{}"),
            (
                r#"{"a":{"b":1,"c":[[2],null,{"d\"":"{"}]},"e":[]}"#,
                r#"{"a_b":1,"a_c_0_0":2,"a_c_2_d\"":"{"}"#,
            ),
            (r#"{"a":{"b":1,"b_2":2},"a_b":3}"#, r#"{"a_b_2":1,"a_b_2_2":2,"a_b":3}"#),
            (r#"{"n":[18446744073709551615,0.1]}"#, r#"{"n_0":18446744073709551615,"n_1":0.1}"#),
        ] {
            assert_eq!(flattener.flatten(nested), Some(flat));
        }
    }

    #[test]
    fn a_long_name_over_many_values_stops_at_the_limit() {
        let mut flattener = Flattener::new(10_000);
        let values = format!(r#"{{"{}":[{}0]}}"#, "n".repeat(4000), "0,".repeat(2000));
        assert_eq!(flattener.flatten(&values), None);
        assert!(flattener.row.len() <= 10_000);
    }
}
