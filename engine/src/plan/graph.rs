//! Names every stream, expands patterns, and puts the streams in order of flow.

use std::collections::{HashMap, HashSet};

use super::Stream;
use super::room::{EDGE_BYTES, Room, STREAM_BYTES};
use super::spec::{
    Declaration, EVENTS_STREAM, STATUS_COLUMNS, STATUS_STREAM, Spec, is_pattern, matches_pattern,
};
use crate::diagnostic::{Diagnostic, Located, Place};
use crate::report::StreamKind;
use crate::value::Text;

/// A row passes along a chain by recursion, so its length is bounded.
const MAX_CHAIN: usize = 32;
/// Streams that part and merge again multiply a row. One source row may reach a node this many times.
const MAX_PATHS: u64 = 10_000;

pub fn unknown_stream<'a>(name: &Located<String>, known: impl Iterator<Item = &'a str>) -> Diagnostic {
    name.place.error(format!("there is no stream called `{}`", name.value)).suggest(&name.value, known)
}

pub fn empty_pattern(pattern: &Located<String>) -> Diagnostic {
    pattern.place.error(format!("the pattern `{}` matches no stream", pattern.value))
}

pub fn table_as_stream(name: &Located<String>) -> Diagnostic {
    let error = name.place.error(format!("`{}` is a table, which gives no rows of its own", name.value));
    error.help(format!("join it to a stream, or print it with `weir table {}`", name.value))
}

/// `start`, and all that `next` leads to from there.
pub fn reachable<I: Iterator<Item = usize>>(start: usize, next: impl Fn(usize) -> I) -> Vec<usize> {
    let mut found = vec![start];
    let mut seen = HashSet::from([start]);
    let mut visited = 0;
    while visited < found.len() {
        found.extend(next(found[visited]).filter(|id| seen.insert(*id)));
        visited += 1;
    }
    found
}

/// A stream that another reads, and the words in the config that say so.
#[derive(Clone)]
struct Edge {
    input: usize,
    written: Located<String>,
}

#[derive(Default)]
struct Graph {
    streams: Vec<Stream>,
    /// By stream.
    edges: Vec<Vec<Edge>>,
    /// Each name's stream, and where it is defined.
    names: HashMap<String, (usize, Option<Place>)>,
}

impl Graph {
    fn add(&mut self, stream: Stream, place: Option<&Place>) -> Result<(), Diagnostic> {
        let name = stream.name.as_str();
        let earlier = self.names.insert(name.into(), (self.streams.len(), place.cloned()));
        if let (Some((other, defined)), Some(place)) = (earlier, place) {
            let message = match (self.streams[other].kind, stream.kind) {
                (StreamKind::Rollup, StreamKind::Rollup) => format!("two rollups have the target `{name}`"),
                (StreamKind::Table, _) => format!("there is already a table called `{name}`"),
                _ => format!("there is already a stream called `{name}`"),
            };
            let other = defined.map_or("is built in".into(), |place| format!("is at {place}"));
            let key = if stream.kind == StreamKind::Rollup { "`target`" } else { "name" };
            return Err(place.error(message).help(format!("the other {other}; give this one another {key}")));
        }
        self.streams.push(stream);
        self.edges.push(Vec::new());
        Ok(())
    }

    fn find(&self, name: &Located<String>) -> Result<usize, Diagnostic> {
        let known = self.streams.iter().map(|stream| stream.name.as_str());
        self.names.get(&name.value).map(|(id, _)| *id).ok_or_else(|| unknown_stream(name, known))
    }

    /// Every stream that a declaration names or that its patterns fit.
    fn edges_of(&self, declaration: &Declaration) -> Result<Vec<Edge>, Diagnostic> {
        let mut edges = Vec::new();
        let mut add = |input, written: &Located<String>| edges.push(Edge { input, written: written.clone() });
        for from in &declaration.from {
            // A rollup's target may have a `*` in it, and then that is its name.
            if is_pattern(&from.value) && !self.names.contains_key(&from.value) {
                for (id, stream) in self.streams.iter().enumerate() {
                    let is_built_in = stream.kind == StreamKind::Events || stream.name.starts_with("weir_");
                    if stream.kind != StreamKind::Table
                        && !is_built_in
                        && matches_pattern(&from.value, &stream.name)
                    {
                        add(id, from);
                    }
                }
                continue;
            }
            match self.find(from)? {
                id if self.streams[id].kind == StreamKind::Table => return Err(table_as_stream(from)),
                id => add(id, from),
            }
        }
        for joined in &declaration.joins {
            if is_pattern(&joined.value) && !self.names.contains_key(&joined.value) {
                let error = joined.place.error("a pattern cannot follow JOIN");
                return Err(error.help("merge its streams in a rule of its own, and join that"));
            }
            let unknown = format!("there is no table or stream called `{}`", joined.value);
            let id = self.find(joined).map_err(|error| Diagnostic { message: unknown, ..error })?;
            if self.streams[id].kind != StreamKind::Table {
                add(id, joined);
            }
        }
        Ok(edges)
    }

    /// A pattern leaves out its own stream and all that read it, counting what their patterns fit too.
    /// So the outcome does not depend on the order of the config.
    fn leave_readers_out_of_patterns(&mut self) {
        let mut readers = vec![Vec::new(); self.streams.len()];
        for (id, edges) in self.edges.iter().enumerate() {
            for edge in edges {
                readers[edge.input].push(id);
            }
        }
        for (id, edges) in self.edges.iter_mut().enumerate() {
            let is_by_pattern = |edge: &Edge| self.streams[edge.input].name != edge.written.value;
            if edges.iter().any(is_by_pattern) {
                let downstream: HashSet<_> =
                    reachable(id, |id| readers[id].iter().copied()).into_iter().collect();
                edges.retain(|edge| !(is_by_pattern(edge) && downstream.contains(&edge.input)));
            }
        }
    }

    /// Sets a stream's depth, and first that of its inputs. `path` has the streams that wait for this.
    fn measure(
        &mut self,
        id: usize,
        path: &mut Vec<usize>,
        is_measured: &mut [bool],
    ) -> Result<(), Diagnostic> {
        if is_measured[id] {
            return Ok(());
        }
        path.push(id);
        for Edge { input, written } in self.edges[id].clone() {
            if let Some(at) = path.iter().position(|seen| *seen == input) {
                let cycle = path[at..].iter().chain([&input]);
                let names: Vec<_> = cycle.map(|id| self.streams[*id].name.as_str()).collect();
                return Err(written
                    .place
                    .error(format!("the streams form a cycle: {}", names.join(" reads "))));
            }
            if path.len() <= MAX_CHAIN {
                self.measure(input, path, is_measured)?;
            }
            if path.len() + self.streams[input].depth > MAX_CHAIN {
                let message = format!("more than {MAX_CHAIN} rules and rollups read each other in a chain");
                return Err(written.place.error(message));
            }
            self.streams[id].depth = self.streams[id].depth.max(self.streams[input].depth + 1);
        }
        path.pop();
        is_measured[id] = true;
        Ok(())
    }

    /// Gives the streams in order of flow, each with its inputs.
    fn sorted(self) -> Result<Vec<Stream>, Diagnostic> {
        let mut order: Vec<usize> = (0..self.streams.len()).collect();
        order.sort_by_key(|id| (self.streams[*id].depth, self.streams[*id].kind != StreamKind::Source));
        let mut new_ids = vec![0; order.len()];
        let mut sorted: Vec<Stream> = Vec::new();
        // For each stream, how many ways lead to it from each source.
        let mut paths: Vec<HashMap<usize, u64>> = Vec::new();
        for (new_id, id) in order.into_iter().enumerate() {
            new_ids[id] = new_id;
            let mut stream = self.streams[id].clone();
            stream.inputs = self.edges[id].iter().map(|edge| new_ids[edge.input]).collect();
            stream.inputs.sort_by_key(|input| &sorted[*input].name);
            stream.inputs.dedup();
            let mut ways = HashMap::new();
            if stream.inputs.is_empty() {
                ways.insert(new_id, 1);
            }
            for (source, count) in stream.inputs.iter().flat_map(|input| &paths[*input]) {
                *ways.entry(*source).or_default() += count;
            }
            if ways.values().any(|count| *count > MAX_PATHS) {
                let message = format!("one row can reach `{}` in more than {MAX_PATHS} ways", stream.name);
                return Err(self.edges[id][0]
                    .written
                    .place
                    .error(message)
                    .help("merge fewer streams of one source"));
            }
            paths.push(ways);
            sorted.push(stream);
        }
        Ok(sorted)
    }
}

/// Sources come first, in their own order, and every other stream comes after its inputs.
pub fn ordered(
    spec: &Spec,
    room: &mut Room,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Stream>, Diagnostic> {
    let mut graph = Graph::default();
    graph.add(Stream::new(EVENTS_STREAM, StreamKind::Events), None)?;
    for source in &spec.sources {
        graph.add(Stream::of_source(source), Some(&source.name.place))?;
    }
    let mut earlier: Vec<String> = spec.sources.iter().map(|source| source.name.value.clone()).collect();
    let mut declarations = Vec::new();
    for definition in &spec.nodes {
        for declaration in definition.declare(&earlier, warnings)? {
            room.take(STREAM_BYTES)?;
            let mut stream = Stream::new(&declaration.name.value, declaration.kind);
            stream.definition = Some(definition.clone());
            graph.add(stream, Some(&declaration.name.place))?;
            if declaration.kind == StreamKind::Rule {
                earlier.push(declaration.name.value.clone());
            }
            declarations.push((graph.streams.len() - 1, declaration));
        }
    }
    let read =
        declarations.iter().flat_map(|(_, declaration)| declaration.from.iter().chain(&declaration.joins));
    let mut named = read.chain(spec.sinks.iter().flat_map(|sink| &sink.from));
    // A config may have had a stream of this name before it was built in.
    if named.any(|name| name.value == STATUS_STREAM) && !graph.names.contains_key(STATUS_STREAM) {
        let mut status = Stream::new(STATUS_STREAM, StreamKind::Events);
        status.names = Some(STATUS_COLUMNS.map(Text::new).into());
        graph.add(status, None)?;
    }
    for (id, declaration) in &declarations {
        graph.edges[*id] = graph.edges_of(declaration)?;
        room.take(EDGE_BYTES * graph.edges[*id].len())?;
    }
    graph.leave_readers_out_of_patterns();
    let mut is_measured = vec![false; graph.streams.len()];
    for (id, declaration) in &declarations {
        let has_match =
            |from: &Located<String>| graph.edges[*id].iter().any(|edge| edge.written.value == from.value);
        if let Some(pattern) = declaration.from.iter().find(|from| !has_match(from)) {
            return Err(
                empty_pattern(pattern).help("a pattern leaves out its own stream, and all that read it")
            );
        }
        graph.measure(*id, &mut Vec::new(), &mut is_measured)?;
    }
    graph.sorted()
}
