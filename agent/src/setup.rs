//! A config that has passed every check, with its plan and its memory ceiling.

use std::collections::HashMap;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_engine::diagnostic::Diagnostic;
use weir_engine::plan::{Plan, Stream};
use weir_engine::report::{StreamId, StreamKind};
use weir_engine::units::{MIB, format_duration, format_size};

use crate::budget::ceiling::Ceiling;
use crate::config::{Config, Tree};
use crate::connectors;
use crate::link::wiring::{Sink, Wiring};
use crate::store::{Arrangement, Destinations, Retention};

pub struct Setup {
    pub path: PathBuf,
    pub config: Config,
    pub wiring: Wiring,
    pub plan: Arc<Plan>,
    pub ceiling: Ceiling,
}

impl Setup {
    pub fn load(path: &Path) -> Result<Setup, Diagnostic> {
        Setup::of(path, Tree::load(path)?)
    }

    pub fn of(path: &Path, tree: Tree) -> Result<Setup, Diagnostic> {
        let (mut config, wiring) = connectors::read(tree)?;
        let plan = Arc::new(Plan::new(&config.spec)?);
        config.warnings.extend(wiring.sinks.iter().flat_map(|sink| absent_columns(sink, &plan)));
        config.warnings.extend(wiring.sinks.iter().flat_map(|sink| undated_input(sink, &wiring, &plan)));
        config.warnings.extend(wiring.sinks.iter().filter_map(|sink| redated_input(sink, &wiring, &plan)));
        let ceiling = Ceiling::of(&config, &wiring, &plan);
        let mut setup = Setup { path: path.into(), config, wiring, plan, ceiling };
        let excess_bytes = setup.ceiling.bytes().saturating_sub(setup.config.agent.memory_bytes);
        // An upgrade must not stop a gateway whose `memory` just held the ceiling before.
        if excess_bytes > setup.ceiling.growth_bytes {
            return Err(setup.over_the_limit());
        } else if excess_bytes > 0 {
            setup.config.warnings.push(setup.over_the_limit());
        }
        Ok(setup)
    }

    fn over_the_limit(&self) -> Diagnostic {
        let agent = &self.config.agent;
        let ceiling = self.ceiling.bytes();
        let limit = match agent.memory_place {
            Some(_) => "`memory` allows".into(),
            None => format!("the board `{}` allows", agent.board.name),
        };
        let mut parts: Vec<_> = self.ceiling.parts.iter().collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
        let largest: Vec<_> =
            parts.iter().take(4).map(|part| format!("{} {}", part.name, format_size(part.bytes))).collect();
        let message = format!(
            "the memory ceiling is {}, and {limit} {}",
            format_size(ceiling),
            format_size(agent.memory_bytes)
        );
        // With a bundle, the local `memory` is not what is wrong.
        let place = agent.memory_place.clone().filter(|_| self.config.bundle_version.is_none());
        Diagnostic { place, ..Diagnostic::new(message) }.help(format!(
            "set memory = \"{}MiB\" in [agent], or lower a rule's `memory` or a source's `max_message`; \
             the largest parts are {}",
            ceiling.div_ceil(MIB),
            largest.join(", ")
        ))
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.config.warnings.iter().chain(self.plan.warnings())
    }

    pub fn stream_names(&self, streams: &[StreamId]) -> Vec<String> {
        streams.iter().map(|stream| self.plan.streams()[*stream].name.to_string()).collect()
    }

    /// What each stream is: a source's topics or period, a rule's SQL.
    pub fn definitions(&self) -> Vec<String> {
        let sources: HashMap<_, _> =
            self.wiring.sources.iter().map(|source| (source.name(), source)).collect();
        let definition = |stream: &Stream| match sources.get(stream.name.as_str()) {
            Some(source) => source.definition.clone(),
            None => stream.description.clone(),
        };
        self.plan.streams().iter().map(definition).collect()
    }

    /// The streams that a history sink keeps.
    pub fn history_streams(&self) -> Vec<&str> {
        let sinks = self.wiring.sinks.iter().filter(|sink| sink.history.is_some());
        let streams = sinks.flat_map(|sink| self.plan.sink_streams(&sink.name));
        streams.map(|stream| self.plan.streams()[*stream].name.as_str()).collect()
    }

    /// The store's streams are the plan's, and its sinks are the config's, each in the same order.
    pub fn arrangement(&self) -> Arrangement {
        let route =
            |stream: &Stream| Destinations { stream: stream.name.to_string(), ..Destinations::default() };
        let mut streams: Vec<_> = self.plan.streams().iter().map(route).collect();
        // Of two history sinks that take one stream, the one that keeps it longer comes last, and has it.
        let mut sinks: Vec<_> = self.wiring.sinks.iter().enumerate().collect();
        sinks.sort_by_key(|(_, sink)| match sink.history {
            Some(history) => (history.partition.saturating_mul(history.keep), &sink.name),
            None => (std::time::Duration::ZERO, &sink.name),
        });
        for (index, sink) in sinks {
            for &stream in self.plan.sink_streams(&sink.name) {
                let Some(history) = sink.history else {
                    streams[stream].queues.push(index);
                    continue;
                };
                streams[stream].history = Some(Retention {
                    sink: index,
                    partition_ms: milliseconds(history.partition).max(1),
                    keep: history.keep,
                    max_bytes: history.max_bytes,
                });
            }
        }
        // A history sink must not hide the backlog of an earlier sink with its name.
        let queue_name = |sink: &Sink| match sink.history {
            Some(_) => format!("{}/history", sink.name),
            None => sink.name.clone(),
        };
        let sinks = self.wiring.sinks.iter().map(queue_name).collect();
        Arrangement { outbox_bytes: self.config.agent.outbox_bytes, sinks, streams }
    }
}

/// A warning for each column that a sink acts on and none of its streams can have.
fn absent_columns(sink: &Sink, plan: &Plan) -> Vec<Diagnostic> {
    let lists = plan.sink_streams(&sink.name).iter().map(|stream| plan.streams()[*stream].names.as_ref());
    let Some(lists) = lists.collect::<Option<Vec<_>>>() else { return Vec::new() };
    let names = || lists.iter().copied().flatten().map(|name| name.as_str());
    let mut warnings = Vec::new();
    for column in sink.columns.iter().filter(|column| names().all(|name| name != column.value)) {
        let message = format!("no stream of the sink `{}` has a column `{}`", sink.name, column.value);
        warnings.push(column.place.error(message).suggest(&column.value, names()));
    }
    warnings
}

/// A warning for each source whose old messages would pass a sink's `expires`.
fn undated_input(sink: &Sink, wiring: &Wiring, plan: &Plan) -> Vec<Diagnostic> {
    let Some(expires) = &sink.expires else { return Vec::new() };
    let upstream = plan.sink_streams(&sink.name).iter().flat_map(|stream| plan.upstream(*stream));
    let upstream: HashSet<&str> = upstream.map(|stream| plan.streams()[stream].name.as_str()).collect();
    let mut warnings = Vec::new();
    for (source, subscription) in wiring.subscriptions() {
        let name = source.name();
        if subscription.may_come_late && source.spec.time_field.is_none() && upstream.contains(name) {
            let message = format!(
                "the source `{name}` has no `time_field`, so a message that its broker has queued looks new \
                 to the sink `{}`, whose rows expire after {}",
                sink.name,
                format_duration(expires.value)
            );
            let help = "send each command with its time, or have none queued: `qos = 0`, and no `retained`";
            warnings.push(expires.place.error(message).help(help));
        }
    }
    warnings
}

/// A warning of an alarm that would let a source's old messages pass a sink's `expires`.
fn redated_input(sink: &Sink, wiring: &Wiring, plan: &Plan) -> Option<Diagnostic> {
    let expires = sink.expires.as_ref()?;
    let late_sources: HashSet<StreamId> = wiring
        .subscriptions()
        .filter(|(source, subscription)| subscription.may_come_late && source.spec.time_field.is_some())
        .filter_map(|(source, _)| plan.stream(source.name()))
        .collect();
    let mut upstream = plan.sink_streams(&sink.name).iter().flat_map(|stream| plan.upstream(*stream));
    let alarm = upstream.find(|id| {
        plan.streams()[*id].kind == StreamKind::Alarm
            && plan.upstream(*id).iter().any(|id| late_sources.contains(id))
    })?;
    let message = format!(
        "the alarm `{}` dates its rows by arrival, so a reading that a broker has queued looks new to the sink `{}`",
        plan.streams()[alarm].name,
        sink.name
    );
    Some(expires.place.error(message).help("have none queued: `qos = 0`, and no `retained`"))
}

/// Saturates early enough that adding it to a clock cannot overflow.
pub fn milliseconds(duration: std::time::Duration) -> i64 {
    duration.as_millis().min(1 << 60) as i64
}
