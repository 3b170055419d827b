//! Finds the sources that a topic may be for, without trying each one's filters.

use weir_core::digest;

/// Which of a filter's first levels are no wildcards, as a bit for each.
type Shape = u32;

/// Sources are known by their places in the list that it was made from.
#[derive(Default)]
pub struct TopicIndex {
    /// A site has few, however many sources it has.
    shapes: Vec<Shape>,
    /// For each filter, the digest of its named levels and its source, in order.
    filters: Vec<(u64, usize)>,
    found: Vec<usize>,
}

impl TopicIndex {
    /// Takes each source's [patterns](super::wiring::Topics::patterns).
    pub fn new<'a>(sources: impl Iterator<Item = Vec<&'a str>>) -> TopicIndex {
        let mut index = TopicIndex::default();
        for (source, patterns) in sources.enumerate() {
            for pattern in patterns {
                let levels = (0..Shape::BITS).zip(pattern.split('/'));
                let named = levels.filter(|(_, level)| !matches!(*level, "+" | "#"));
                let shape = named.map(|(number, _)| 1 << number).sum();
                index.shapes.push(shape);
                index.filters.push((digest_of(shape, pattern), source));
            }
        }
        index.shapes.sort_unstable();
        index.shapes.dedup();
        index.filters.sort_unstable();
        index
    }

    /// In their order. It gives every source whose filters match, and may give others.
    pub fn candidates(&mut self, topic: &str) -> &[usize] {
        self.found.clear();
        for &shape in &self.shapes {
            let wanted = digest_of(shape, topic);
            let from = &self.filters[self.filters.partition_point(|(digest, _)| *digest < wanted)..];
            let alike = from.iter().take_while(|(digest, _)| *digest == wanted);
            self.found.extend(alike.map(|(_, source)| *source));
        }
        self.found.sort_unstable();
        self.found.dedup();
        &self.found
    }
}

fn digest_of(shape: Shape, topic: &str) -> u64 {
    let levels = topic.as_bytes().split(|byte| *byte == b'/');
    let mut state = u64::from(shape);
    for (number, level) in (0..Shape::BITS - shape.leading_zeros()).zip(levels) {
        if shape >> number & 1 == 1 {
            state = digest::mix(state, digest::of_bytes(level));
        }
    }
    state
}
