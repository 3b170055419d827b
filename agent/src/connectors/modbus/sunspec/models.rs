//! The official SunSpec models, and where their points lie in a device.
//!
//! `models.txt` has a line for each model: its id, its name, and what follows its header. A point is
//! `NAME:TYPE`, or `NAME:TYPE:FACTOR` with a power of ten or the point that holds one. A group stands
//! between `(NAME` and `)`. `(NAME*COUNT` repeats it as often as the point COUNT says, or with `*0`
//! until the model ends.

use std::ops::{ControlFlow, Range};

use weir_engine::config::decimal::Decimal;

use crate::connectors::modbus::field::{Field, Kind, Raw, Table};

const TABLE: &str = include_str!("models.txt");
/// A longer string does not fit in a reply, and is cut.
const LONGEST_TEXT: u32 = 125;

pub struct Model {
    pub name: &'static str,
    entries: Vec<Entry>,
}

enum Entry {
    Point { name: &'static str, kind: &'static str, factor: Option<&'static str> },
    Group { name: &'static str, count: Option<&'static str>, entries: Vec<Entry> },
}

/// A point at its place in a device.
pub struct Point {
    pub field: Field,
    /// The address of its scale factor.
    pub factor: Option<u16>,
}

/// The value of a point that says how often a group repeats.
pub struct Count {
    pub name: &'static str,
    pub address: u16,
    pub value: u16,
}

impl Model {
    pub fn find(id: u16) -> Option<Model> {
        let start = format!("{id} ");
        let mut words = TABLE.lines().find_map(|line| line.strip_prefix(&start))?.split(' ');
        Some(Model { name: words.next()?, entries: parse(&mut words) })
    }

    /// The counts that must be read to place the points, each with the value 0.
    pub fn counts(&self, body: &Range<u32>) -> Vec<Count> {
        let mut counts = Vec::new();
        for (name, address) in addresses(&self.entries, body.start) {
            if address < body.end && is_count(&self.entries, name) {
                counts.push(Count { name, address: address as u16, value: 0 });
            }
        }
        counts
    }

    /// Gives `visit` each point that lies within `body`, named after `prefix`, by rising address.
    pub fn place(&self, prefix: &str, body: &Range<u32>, counts: &[Count], visit: &mut dyn FnMut(Point)) {
        let mut walk = Walk { next: body.start, end: body.end, counts, in_scope: Vec::new(), visit };
        let _ended = walk.group(&self.entries, prefix);
    }
}

fn parse(words: &mut dyn Iterator<Item = &'static str>) -> Vec<Entry> {
    let mut entries = Vec::new();
    while let Some(word) = words.next().filter(|word| *word != ")") {
        if let Some(group) = word.strip_prefix('(') {
            let mut parts = group.split('*');
            let name = parts.next().unwrap_or(group);
            entries.push(Entry::Group { name, count: parts.next(), entries: parse(words) });
        } else {
            let mut parts = word.split(':');
            let name = parts.next().unwrap_or(word);
            let kind = parts.next().expect("every point in the table has a type");
            entries.push(Entry::Point { name, kind, factor: parts.next() });
        }
    }
    entries
}

fn is_count(entries: &[Entry], point: &str) -> bool {
    entries.iter().any(|entry| match entry {
        Entry::Group { count, entries, .. } => *count == Some(point) || is_count(entries, point),
        Entry::Point { .. } => false,
    })
}

/// The points of a group that starts at `next`. They all come before its inner groups.
fn addresses(entries: &[Entry], mut next: u32) -> Vec<(&'static str, u32)> {
    let mut points = Vec::new();
    for entry in entries {
        if let Entry::Point { name, kind, .. } = entry {
            points.push((*name, next));
            next += width(kind);
        }
    }
    points
}

fn width(kind: &str) -> u32 {
    match kind.strip_prefix("string") {
        Some(words) => words.parse().expect("every string in the table has a length"),
        None => reading(kind).map_or(1, |(kind, _)| kind.words().into()),
    }
}

/// How a type is decoded, and its value for "not implemented". `None` for what is no reading.
fn reading(kind: &str) -> Option<(Kind, Raw)> {
    let unsigned = |words, missing: u64| (Kind::Unsigned { words }, Raw::Whole(missing.into()));
    let signed = |words, missing: i64| (Kind::Signed { words }, Raw::Whole(missing.into()));
    Some(match kind {
        "sf" | "pad" => return None,
        "u16" => unsigned(1, u16::MAX.into()),
        "u32" => unsigned(2, u32::MAX.into()),
        "u64" => unsigned(4, u64::MAX),
        "acc16" => unsigned(1, 0),
        "acc32" => unsigned(2, 0),
        "acc64" => unsigned(4, 0),
        "i16" => signed(1, i16::MIN.into()),
        "i32" => signed(2, i32::MIN.into()),
        "i64" => signed(4, i64::MIN),
        "f32" => (Kind::Float { words: 2 }, Raw::NOT_FINITE),
        "f64" => (Kind::Float { words: 4 }, Raw::NOT_FINITE),
        "eui48" => (Kind::MacAddress, Raw::Text("FF:FF:FF:FF:FF:FF".into())),
        "ipv6addr" => (Kind::Ipv6Address, Raw::Text("::".into())),
        _ => {
            assert!(kind.starts_with("string"), "the table has the unknown type {kind}");
            (Kind::Text { words: width(kind).min(LONGEST_TEXT) as u8 }, Raw::Text(String::new()))
        }
    })
}

struct Walk<'a> {
    next: u32,
    end: u32,
    counts: &'a [Count],
    /// The points of the groups that the walk is in, outermost first.
    in_scope: Vec<(&'static str, u32)>,
    visit: &'a mut dyn FnMut(Point),
}

impl Walk<'_> {
    /// Breaks at the model's end. A device may have a shorter model than the table, and its word counts.
    fn group(&mut self, entries: &[Entry], prefix: &str) -> ControlFlow<()> {
        let outer = self.in_scope.len();
        self.in_scope.extend(addresses(entries, self.next));
        for entry in entries {
            match entry {
                Entry::Point { name, kind, factor } => {
                    self.point(format!("{prefix}_{name}"), kind, *factor)?
                }
                Entry::Group { name, count: None, entries } => {
                    self.group(entries, &format!("{prefix}_{name}"))?;
                }
                Entry::Group { name, count: Some(count), entries } => {
                    let known = self.counts.iter().find(|known| known.name == *count);
                    for number in 1..=known.map_or(u16::MAX, |known| known.value) {
                        self.group(entries, &format!("{prefix}_{name}{number}"))?;
                    }
                }
            }
        }
        self.in_scope.truncate(outer);
        ControlFlow::Continue(())
    }

    fn point(&mut self, name: String, kind: &str, factor: Option<&str>) -> ControlFlow<()> {
        let address = self.next;
        self.next += width(kind);
        if self.next > self.end {
            return ControlFlow::Break(());
        }
        let Some((kind, missing)) = reading(kind) else { return ControlFlow::Continue(()) };
        let mut point = Point { field: Field::new(name, Table::Holding, address as u16, kind), factor: None };
        point.field.invalid = vec![missing];
        if let Some(factor) = factor {
            let holder = self.in_scope.iter().rfind(|(name, _)| *name == factor);
            match (factor.parse(), holder) {
                (Ok(power), _) => point.field.scale = Some(Decimal::ONE.times_ten_to(power)),
                (_, Some(&(_, address))) if address < self.end => point.factor = Some(address as u16),
                // Without its factor the number means nothing.
                _ => return ControlFlow::Continue(()),
            }
        }
        (self.visit)(point);
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn placed(id: u16, length: u32, count: u16) -> Vec<Point> {
        let model = Model::find(id).unwrap();
        let mut counts = model.counts(&(0..length));
        counts.iter_mut().for_each(|known| known.value = count);
        let mut points = Vec::new();
        model.place("m", &(0..length), &counts, &mut |point| points.push(point));
        points
    }

    #[test]
    fn every_model_gives_distinct_points_within_its_length() {
        let ids: Vec<u16> = TABLE.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect();
        assert!(ids.len() > 100);
        for id in ids {
            for length in [0, 1, 33, 700] {
                let mut names = HashSet::new();
                for Point { field, factor } in placed(id, length, 2) {
                    assert!(u32::from(field.address + field.width()) <= length, "{id} {}", field.name);
                    assert!(factor.is_none_or(|address| u32::from(address) < length));
                    assert!(names.insert(field.name.clone()), "{id} has {} twice", field.name);
                }
            }
        }
    }

    #[test]
    fn nested_groups_repeat_as_their_counts_say() {
        let points = placed(705, 700, 3);
        let last = points.last().unwrap();
        assert_eq!(last.field.name, "m_Crv3_Pt3_Var");
        // Thirteen fixed registers, and three curves of ten with three pairs each.
        assert_eq!(last.field.address, 13 + 3 * 16 - 1);
        assert_eq!(last.factor, Some(11));
    }
}
