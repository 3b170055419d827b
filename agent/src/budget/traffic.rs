//! How many rows each stream of a config is expected to give, and how large they are.

use weir_core::time::Period;
use weir_core::window::Shape;
use weir_engine::nodes::rollup::{self, RollupPlan};
use weir_engine::nodes::rule::plan::RulePlan;
use weir_engine::nodes::rule::plan::stage::{Item, Stage, WindowPlan};
use weir_engine::plan::Plan;
use weir_engine::plan::spec::STATUS_COLUMNS;
use weir_engine::report::{StreamId, StreamKind};
use weir_engine::value::Text;

use crate::config::Agent;
use crate::link::wiring::{Arrival, Polling, Wiring};

/// Quotes, a colon and a comma.
const PUNCTUATION_BYTES: f64 = 4.0;
/// A reading as JSON.
const VALUE_BYTES: f64 = 6.0;
/// A time, or a float that was computed.
const LONG_VALUE_BYTES: f64 = 13.0;
/// The devices that are taken to share an MQTT source.
const KEYS_OF_A_TOPIC: f64 = 10.0;

/// What each MQTT source is taken to receive, which a config does not say.
#[derive(Clone, Copy)]
pub struct Messages {
    pub a_second: f64,
    pub bytes: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub rows_a_second: f64,
    /// Rows that come together, as from one poll or one close of a window, share a commit.
    pub bursts_a_second: f64,
    /// As JSON.
    pub row_bytes: f64,
    /// The devices among the rows, which is what most keys are.
    keys: f64,
    /// Whether the rows are sure to come. A rule may filter.
    pub is_certain: bool,
}

impl Traffic {
    /// By stream. Conditions are taken to pass every row.
    pub fn of_streams(agent: &Agent, wiring: &Wiring, plan: &Plan, messages: Messages) -> Vec<Traffic> {
        let mut all: Vec<Traffic> = Vec::new();
        for (id, stream) in plan.streams().iter().enumerate() {
            let input = Traffic::merged(&all, &stream.inputs);
            let traffic = match stream.kind {
                StreamKind::Source => match wiring.source(&stream.name).map(|source| &source.arrival) {
                    Some(Arrival::Rows(polling)) => Traffic::of_polls(polling),
                    _ => Traffic::of_messages(messages),
                },
                StreamKind::Events if plan.status_stream() == Some(id) => Traffic::of_status(agent),
                StreamKind::Events => Traffic::default(),
                _ => match (plan.node::<RulePlan>(id), plan.node(id)) {
                    (Some(rule), _) => rule.stages.iter().fold(input, Traffic::through_stage),
                    (_, Some(rollup)) => input.through_rollup(rollup),
                    // What other nodes give depends on the rows, and is little.
                    _ => Traffic::default(),
                },
            };
            all.push(traffic);
        }
        all
    }

    /// Of several streams together.
    pub fn merged(all: &[Traffic], streams: &[StreamId]) -> Traffic {
        let mut merged = Traffic::default();
        for traffic in streams.iter().map(|stream| all[*stream]) {
            merged.rows_a_second += traffic.rows_a_second;
            merged.bursts_a_second += traffic.bursts_a_second;
            merged.row_bytes = merged.row_bytes.max(traffic.row_bytes);
            merged.keys += traffic.keys;
            merged.is_certain |= traffic.is_certain;
        }
        merged
    }

    fn of_messages(messages: Messages) -> Traffic {
        Traffic {
            rows_a_second: messages.a_second,
            bursts_a_second: messages.a_second,
            row_bytes: messages.bytes,
            keys: KEYS_OF_A_TOPIC,
            is_certain: true,
        }
    }

    fn of_status(agent: &Agent) -> Traffic {
        let rows_a_second = 1.0 / agent.status_every.as_secs_f64();
        let row_bytes = STATUS_COLUMNS.iter().map(|name| column_bytes(name, VALUE_BYTES)).sum();
        Traffic { rows_a_second, bursts_a_second: rows_a_second, row_bytes, keys: 1.0, is_certain: true }
    }

    fn of_polls(polling: &Polling) -> Traffic {
        let mut row_bytes = column_bytes("ts", LONG_VALUE_BYTES);
        for column in &polling.columns {
            row_bytes +=
                column_bytes(&column.name, column.text_bytes.map_or(VALUE_BYTES, |bytes| bytes as f64));
        }
        let polls_a_second = 1.0 / polling.every.as_secs_f64();
        let keys = polling.devices as f64;
        let rows_a_second = keys * polls_a_second;
        Traffic { rows_a_second, bursts_a_second: polls_a_second, row_bytes, keys, is_certain: true }
    }

    fn through_stage(self, stage: &Stage) -> Traffic {
        let item_bytes = |item: &Item| match item {
            Item::Column(name, _) | Item::Unnest(name, _) => column_bytes(name, VALUE_BYTES),
            Item::Star(_) => self.row_bytes,
            Item::ChangedCols { values, .. } => {
                let named = |name: &Text| column_bytes(name, VALUE_BYTES);
                values.iter().map(|watched| watched.name.as_ref().map_or(self.row_bytes, named)).sum()
            }
        };
        let results = stage.window.as_ref().map(|window| self.through_window(window));
        let filters = stage.condition.is_some() || stage.having.is_some();
        Traffic {
            row_bytes: stage.items.iter().map(item_bytes).sum(),
            // Without a window, a row whose columns are all null is left out too.
            is_certain: !filters && results.is_some_and(|results| results.is_certain),
            ..results.unwrap_or(self)
        }
    }

    fn through_window(self, window: &WindowPlan) -> Traffic {
        let keys = if window.keys.is_empty() && window.partition.is_empty() { 1.0 } else { self.keys };
        let mut results = match window.shape {
            Shape::Grid(grid) => {
                let every_s = grid.layout.lattice.map_or(f64::INFINITY, |lattice| seconds(lattice.every));
                let overlap = (seconds(grid.layout.over) / every_s).max(1.0);
                let mut results = self.summarised(every_s, overlap, keys);
                if grid.emits_empty {
                    results.bursts_a_second = 1.0 / every_s;
                    results.rows_a_second = results.rows_a_second.max(1.0 / every_s);
                }
                if window.kept.is_some() {
                    results.rows_a_second = self.rows_a_second * overlap;
                }
                results
            }
            Shape::Count { every, .. } if window.kept.is_none() => {
                let rows_a_second = self.rows_a_second / every as f64;
                Traffic { rows_a_second, bursts_a_second: rows_a_second.min(self.bursts_a_second), ..self }
            }
            // When these close depends on the rows.
            _ => Traffic { is_certain: false, ..self },
        };
        results.keys = keys;
        results
    }

    fn through_rollup(self, rollup: &RollupPlan) -> Traffic {
        let names = rollup::COLUMNS.into_iter().chain(rollup.by.iter().map(Text::as_str));
        let keys = if rollup.by.is_empty() { 1.0 } else { self.keys };
        Traffic {
            row_bytes: names.map(|name| column_bytes(name, LONG_VALUE_BYTES)).sum(),
            ..self.summarised(rollup.settings.interval_ms as f64 / 1000.0, 1.0, keys)
        }
    }

    /// A result for each key and period that has rows, where each row is in `overlap` periods.
    fn summarised(self, every_s: f64, overlap: f64, keys: f64) -> Traffic {
        Traffic {
            rows_a_second: (keys / every_s).min(self.rows_a_second * overlap),
            bursts_a_second: (1.0 / every_s).min(self.bursts_a_second * overlap),
            keys,
            ..self
        }
    }
}

fn column_bytes(name: &str, value_bytes: f64) -> f64 {
    name.len() as f64 + PUNCTUATION_BYTES + value_bytes
}

fn seconds(period: Period) -> f64 {
    match period {
        Period::Fixed(ms) => ms as f64 / 1000.0,
        Period::Months(months) => months as f64 * 30.0 * 86_400.0,
    }
}
