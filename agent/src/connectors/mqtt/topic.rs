//! MQTT topics: filters that sources subscribe to, and templates that sinks publish to.

use weir_engine::config::item::{Item, Parsed};
use weir_engine::diagnostic::abridged;

use crate::link::peer;
use crate::link::sending::MAX_TOPIC_BYTES;

/// A sink's topic, with `{gateway}` already filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Stream,
    Column(String),
}

impl Template {
    pub fn standard(gateway: &str) -> Template {
        Template(vec![Piece::Text(format!("weir/{gateway}/")), Piece::Stream])
    }

    pub fn read(item: &Item, gateway: &str) -> Parsed<Template> {
        let text = read_topic_text(item)?;
        if text.contains(['+', '#']) {
            return Err(item.wrong("without the wildcards `+` and `#`, since it is published to"));
        }
        let mut parts = text.split('{');
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or("").into())];
        for part in parts {
            let (name, after) =
                part.split_once('}').ok_or_else(|| item.wrong("with a `}` after each `{`"))?;
            pieces.push(match (name, name.strip_prefix("values.")) {
                ("gateway", _) => Piece::Text(gateway.into()),
                ("stream", _) => Piece::Stream,
                (_, Some(column)) if !column.is_empty() => Piece::Column(column.into()),
                _ => {
                    let error = item.place.error(format!("unknown placeholder `{{{}}}`", abridged(name, 64)));
                    return Err(error.help("use {gateway}, {stream} or {values.COLUMN}"));
                }
            });
            pieces.push(Piece::Text(after.into()));
        }
        Ok(Template(pieces))
    }

    /// The topic, if it is the same for every row.
    pub fn fixed(&self) -> Option<String> {
        self.0
            .iter()
            .map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
            .collect()
    }

    /// Whether `filter` could receive what is published for `stream`, which may be a pattern.
    pub fn reaches(&self, stream: &str, filter: &str) -> bool {
        // A topic cannot hold `+`, so here it stands for any text within a level.
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Stream => stream.replace('*', "+"),
            Piece::Column(_) => "+".into(),
        };
        overlap(&self.0.iter().map(text).collect::<String>(), filter)
    }
}

/// A value stays within its level, and never makes a topic for which a broker would hang up.
pub fn write_level(text: &str, topic: &mut String) {
    let is_noncharacter = |c: char| matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xFFFE == 0xFFFE;
    for character in text.chars().take(MAX_TOPIC_BYTES + 1).chain(text.is_empty().then_some('_')) {
        let is_special = matches!(character, '/' | '+' | '#') || character == '$' && topic.is_empty();
        topic.push(if is_special || character.is_control() || is_noncharacter(character) {
            '_'
        } else {
            character
        });
    }
}

fn read_topic_text(item: &Item) -> Parsed<String> {
    let text = item.nonempty_text()?;
    if text.len() <= MAX_TOPIC_BYTES && !text.contains(char::is_control) {
        Ok(text)
    } else {
        Err(item.wrong(format_args!("at most {MAX_TOPIC_BYTES} bytes, without control characters")))
    }
}

pub fn read_filter(item: &Item, gateway: &str) -> Parsed<String> {
    let filter = peer::with_gateway(&read_topic_text(item)?, gateway);
    match rumqttc::valid_filter(&filter) {
        true => Ok(filter),
        false => Err(item
            .wrong("a topic filter")
            .help("`+` stands for one whole level, and `#` for the rest at the end")),
    }
}

/// The filter that topics are matched against: a shared subscription's lacks its prefix.
fn unshared(filter: &str) -> &str {
    // EMQX's form, which names no group.
    if let Some(filter) = filter.strip_prefix("$queue/") {
        return filter;
    }
    filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, filter)| filter)
}

/// The plain filters that between them receive what this one may.
pub fn patterns(filter: &str) -> impl Iterator<Item = &str> {
    filter.starts_with("$queue/").then_some(filter).into_iter().chain([unshared(filter)])
}

/// Whether a subscription receives a topic. rumqttc's version panics on a topic that starts with
/// a multi-byte character, and matches nothing under `$SYS`.
pub fn matches(filter: &str, topic: &[u8]) -> bool {
    // To a broker that does not share by `$queue/`, it is a level like any other.
    let is_literal = filter.starts_with("$queue/") && topic.starts_with(b"$queue/");
    let filter = if is_literal { filter } else { unshared(filter) }.as_bytes();
    if topic.starts_with(b"$") && !filter.starts_with(b"$") {
        return false;
    }
    let mut levels = topic.split(|byte| *byte == b'/');
    for wanted in filter.split(|byte| *byte == b'/') {
        match (wanted, levels.next()) {
            (b"#", _) => return true,
            (_, Some(level)) if wanted == b"+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

/// Whether some topic matches both. In `first`, `+` may also stand for part of a level.
pub fn overlap(first: &str, second: &str) -> bool {
    let first = unshared(first);
    let second = unshared(second);
    if first.starts_with('$') != second.starts_with('$') {
        return false;
    }
    let mut firsts = first.split('/');
    let mut seconds = second.split('/');
    loop {
        match (firsts.next(), seconds.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(one), Some(other)) if other == "+" || level_fits(one, other) => {}
            _ => return false,
        }
    }
}

fn level_fits(pattern: &str, level: &str) -> bool {
    match (pattern.split_once('+'), pattern.rsplit_once('+')) {
        (Some((start, _)), Some((_, end))) => {
            level.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        }
        _ => pattern == level,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::TopicIndex;

    #[test]
    fn filters_match_as_the_standard_says() {
        for (filter, topic, want) in [
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a/+", "a/b/c", false),
            ("+/b", "ü/b", true),
            ("#", "$SYS/load", false),
            ("$SYS/#", "$SYS/load", true),
            ("$share/group/a/+", "a/b", true),
            ("$queue/a/+", "a/b", true),
            ("$queue/a/+", "$queue/a/b", true),
        ] {
            assert_eq!(matches(filter, topic.as_bytes()), want, "{filter} {topic}");
            assert_eq!(overlap(topic, filter), want, "{filter} {topic}");
        }
    }

    #[test]
    fn the_index_gives_every_filter_that_matches_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let deep = "x/".repeat(31);
        let mut draw = |levels: &[&str], ends: &[&str]| {
            let start = ["", "", "", "$queue/", "$share/g/", &deep][random.usize(..6)];
            let middle: String = (0..random.u8(..3)).map(|_| levels[random.usize(..levels.len())]).collect();
            format!("{start}{middle}{}", ends[random.usize(..ends.len())])
        };
        let filters: Vec<_> =
            (0..200).map(|_| draw(&["a/", "b/", "/", "+/"], &["a", "", "+", "#"])).collect();
        let mut index = TopicIndex::new(filters.iter().map(|filter| patterns(filter).collect()));
        for _ in 0..300 {
            let topic = draw(&["a/", "b/", "/", "ü/"], &["a", "b", ""]);
            let is_match = |number: &usize| matches(&filters[*number], topic.as_bytes());
            let found: Vec<_> = index.candidates(&topic).iter().copied().filter(is_match).collect();
            assert_eq!(found, (0..filters.len()).filter(is_match).collect::<Vec<_>>(), "{topic}");
        }
    }

    #[test]
    fn the_index_gives_one_of_a_thousand_devices() {
        let filters: Vec<_> = (0..1000).map(|number| format!("+/{number}/#")).collect();
        let mut index = TopicIndex::new(filters.iter().map(|filter| patterns(filter).collect()));
        assert_eq!(index.candidates("site/77/t"), [77]);
    }

    #[test]
    fn a_template_reaches_only_filters_that_could_receive_it() {
        let template = Template::standard("gw");
        assert!(template.reaches("hot", "weir/+/hot") && template.reaches("h*", "weir/gw/hot"));
        assert!(!template.reaches("cold", "weir/+/hot") && !template.reaches("c*", "weir/gw/hot"));
    }
}
