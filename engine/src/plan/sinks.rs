//! Works out which streams each sink reads.

use super::Stream;
use super::graph::{empty_pattern, table_as_stream, unknown_stream};
use super::spec::{SinkSpec, is_pattern, matches_pattern};
use crate::diagnostic::Diagnostic;
use crate::report::{StreamId, StreamKind};

pub fn resolve(
    sinks: &[SinkSpec],
    streams: &[Stream],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<(String, Vec<StreamId>)>, Diagnostic> {
    let histories = || sinks.iter().filter(|sink| sink.retention.is_some());
    let is_named_by_history =
        |stream: &Stream| histories().flat_map(|sink| &sink.from).any(|from| stream.name == from.value);
    let mut resolved = Vec::new();
    for sink in sinks {
        let mut ids = Vec::new();
        for from in &sink.from {
            let by_pattern = is_pattern(&from.value);
            let fits = |stream: &Stream| {
                matches_pattern(&from.value, &stream.name)
                    && !(by_pattern && matches!(stream.kind, StreamKind::Events | StreamKind::Table))
            };
            let matches: Vec<_> = (0..streams.len()).filter(|id| fits(&streams[*id])).collect();
            match matches.is_empty() {
                true if by_pattern => warnings.push(empty_pattern(from)),
                true => return Err(unknown_stream(from, streams.iter().map(|stream| stream.name.as_str()))),
                false if streams[matches[0]].kind == StreamKind::Table => return Err(table_as_stream(from)),
                false => {}
            }
            let is_overridden =
                |id: &StreamId| by_pattern && sink.retention.is_some() && is_named_by_history(&streams[*id]);
            ids.extend(matches.into_iter().filter(|id| !is_overridden(id)));
        }
        ids.sort_unstable();
        ids.dedup();
        resolved.push((sink.name.clone(), ids));
    }
    warn_of_shared_retention(sinks, &resolved, streams, warnings);
    Ok(resolved)
}

/// A rollup is there to outlive its raw rows.
fn warn_of_shared_retention(
    sinks: &[SinkSpec],
    resolved: &[(String, Vec<StreamId>)],
    streams: &[Stream],
    warnings: &mut Vec<Diagnostic>,
) {
    let keeper = |id: StreamId| {
        sinks.iter().zip(resolved).find(|(sink, (_, ids))| sink.retention.is_some() && ids.contains(&id))
    };
    for (id, rollup) in streams.iter().enumerate().filter(|(_, stream)| stream.kind == StreamKind::Rollup) {
        if let (Some(input), Some((sink, _))) = (rollup.inputs.first().copied(), keeper(id))
            && keeper(input).is_some_and(|(other, _)| other.retention == sink.retention)
            && let Some(from) = sink.from.iter().find(|from| matches_pattern(&from.value, &rollup.name))
        {
            let message = format!(
                "one retention covers both the raw rows of `{}` and their rollup `{}`",
                streams[input].name, rollup.name
            );
            warnings.push(
                from.place
                    .error(message)
                    .help("keep the rollup in a history sink of its own, with a longer `keep`"),
            );
        }
    }
}
