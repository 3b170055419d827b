//! Names every stream, expands patterns, and puts the streams in order of flow.

use std::collections::HashMap;
use std::rc::Rc;

use super::spec::{
    EVENTS_STREAM, Encoding, RollupSpec, RuleSpec, SourceSpec, Spec, is_pattern, matches_pattern,
};
use crate::diagnostic::{Diagnostic, Located, Place};
use crate::sql::{self, ast};

/// A row passes along a chain by recursion, so its length is bounded.
const MAX_CHAIN: usize = 32;

pub enum Maker<'a> {
    Source(&'a SourceSpec),
    Events,
    Rule(&'a RuleSpec, Rc<ast::Statement>),
    Rollup(&'a RollupSpec),
}

pub struct Node<'a> {
    pub name: String,
    pub maker: Maker<'a>,
    pub input: Option<Located<String>>,
}

pub fn unknown_stream<'a>(name: &Located<String>, known: impl Iterator<Item = &'a str>) -> Diagnostic {
    name.place.error(format!("there is no stream called `{}`", name.value)).suggest(&name.value, known)
}

pub fn empty_pattern(pattern: &Located<String>) -> Diagnostic {
    pattern.place.error(format!("the pattern `{}` matches no stream", pattern.value))
}

#[derive(Default)]
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    /// Each name's node, and where it is defined.
    names: HashMap<String, (usize, Option<Place>)>,
}

impl<'a> Graph<'a> {
    fn add(&mut self, node: Node<'a>, place: Option<&Place>) -> Result<(), Diagnostic> {
        let earlier = self.names.insert(node.name.clone(), (self.nodes.len(), place.cloned()));
        if let (Some((other, defined)), Some(place)) = (earlier, place) {
            let message = match (&self.nodes[other].maker, &node.maker) {
                (Maker::Rollup(_), Maker::Rollup(_)) => {
                    format!("two rollups have the target `{}`", node.name)
                }
                _ => format!("there is already a stream called `{}`", node.name),
            };
            let other = defined.map_or("is built in".into(), |place| format!("is at {place}"));
            let key = if matches!(node.maker, Maker::Rollup(_)) { "`target`" } else { "name" };
            return Err(place.error(message).help(format!("the other {other}; give this one another {key}")));
        }
        self.nodes.push(node);
        Ok(())
    }

    fn add_rollup(&mut self, rollup: &'a RollupSpec, input: &str) -> Result<(), Diagnostic> {
        let name = match (&rollup.target, rollup.encoding) {
            (Some(target), _) if is_pattern(&rollup.from.value) && !target.value.contains("{stream}") => {
                return Err(target
                    .place
                    .error("with a pattern in `from`, the target must contain `{stream}`"));
            }
            (Some(target), _) => target.value.replace("{stream}", input),
            (None, Encoding::Bounds) => format!("bounds_{input}"),
            (None, Encoding::Arle) => format!("arle_{input}"),
            (None, Encoding::None) => format!("{input}_{}", rollup.value_column),
        };
        let input = Some(Located { value: input.into(), place: rollup.from.place.clone() });
        self.add(
            Node { name, maker: Maker::Rollup(rollup), input },
            Some(&rollup.target.as_ref().unwrap_or(&rollup.from).place),
        )
    }

    /// How many streams lie before this one.
    fn depth(&self, start: usize) -> Result<usize, Diagnostic> {
        let mut path = vec![start];
        while let Some(input) = &self.nodes[path[path.len() - 1]].input {
            let known = self.nodes.iter().map(|node| node.name.as_str());
            let (next, _) = *self.names.get(&input.value).ok_or_else(|| unknown_stream(input, known))?;
            if let Some(at) = path.iter().position(|seen| *seen == next) {
                let names: Vec<_> =
                    path[at..].iter().chain([&next]).map(|at| self.nodes[*at].name.as_str()).collect();
                return Err(input
                    .place
                    .error(format!("the streams form a cycle: {}", names.join(" reads "))));
            }
            if path.len() > MAX_CHAIN {
                return Err(input
                    .place
                    .error(format!("more than {MAX_CHAIN} rules and rollups read each other in a chain")));
            }
            path.push(next);
        }
        Ok(path.len() - 1)
    }
}

/// Sources come first, in their own order, and every other stream comes after its input.
pub fn ordered<'a>(spec: &'a Spec, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Node<'a>>, Diagnostic> {
    let mut graph = Graph::default();
    graph.add(Node { name: EVENTS_STREAM.into(), maker: Maker::Events, input: None }, None)?;
    for source in &spec.sources {
        graph.add(
            Node { name: source.name.value.clone(), maker: Maker::Source(source), input: None },
            Some(&source.name.place),
        )?;
    }
    for rule in &spec.rules {
        let statement = sql::parse(&rule.sql.value).map_err(|error| error.placed(&rule.sql))?;
        let from = statement.query.stream();
        let input =
            Some(Located { value: from.text.to_string(), place: rule.sql.place_of(from.span.clone()) });
        graph.add(
            Node { name: rule.name.value.clone(), maker: Maker::Rule(rule, statement.into()), input },
            Some(&rule.name.place),
        )?;
    }
    let matchable: Vec<_> = graph.nodes[1..].iter().map(|node| node.name.clone()).collect();
    for rollup in &spec.rollups {
        if !is_pattern(&rollup.from.value) {
            graph.add_rollup(rollup, &rollup.from.value)?;
            continue;
        }
        let mut matches =
            matchable.iter().filter(|name| matches_pattern(&rollup.from.value, name)).peekable();
        if matches.peek().is_none() {
            warnings.push(empty_pattern(&rollup.from));
        }
        let is_named = |name: &str| {
            spec.rollups
                .iter()
                .any(|other| other.from.value == name && other.value_column == rollup.value_column)
        };
        matches.filter(|name| !is_named(name)).try_for_each(|name| graph.add_rollup(rollup, name))?;
    }
    let depths = (0..graph.nodes.len()).map(|at| graph.depth(at)).collect::<Result<Vec<_>, _>>()?;
    let mut nodes: Vec<_> = depths.into_iter().zip(graph.nodes).collect();
    nodes.sort_by_key(|(depth, node)| (*depth, matches!(node.maker, Maker::Events)));
    Ok(nodes.into_iter().map(|(_, node)| node).collect())
}
