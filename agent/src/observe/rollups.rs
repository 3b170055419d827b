//! The views of `weir rollups`.

use std::fmt::Write;

use serde_json::{Value as Json, json};
use weir_engine::diagnostic::printable;
use weir_engine::report::RollupEncoding;
use weir_engine::report::{IntervalView, RingView, RollupView};
use weir_engine::time::format_iso;
use weir_engine::units::format_duration;

use super::text::Table;

/// The figures of an interval, in the order of their columns.
const FIGURES: [&str; 5] = ["count", "sum", "min", "max", "avg"];

pub struct Style {
    pub by_time: bool,
    pub round: bool,
    /// The figures to show. Empty means all.
    pub functions: Vec<String>,
}

impl Style {
    fn shows(&self, figure: &str) -> bool {
        self.functions.is_empty() || self.functions.iter().any(|function| function == figure)
    }

    /// Puts the intervals in this view's order, and rounds them if asked.
    pub fn apply(&self, rollup: &mut RollupView) {
        for ring in &mut rollup.rings {
            if self.by_time {
                ring.intervals.sort_by_key(|interval| (interval.earliest, interval.start));
            }
            for interval in ring.intervals.iter_mut().filter(|_| self.round) {
                for figure in [&mut interval.min, &mut interval.max, &mut interval.avg] {
                    *figure = format!("{figure:.3}").parse().unwrap_or(*figure);
                }
            }
        }
    }

    pub fn json(&self, rollup: &RollupView) -> Json {
        let mut json = json!(rollup);
        let rings = json["rings"].as_array_mut().into_iter().flatten();
        let intervals = rings.filter_map(|ring| ring["intervals"].as_array_mut()).flatten();
        for interval in intervals.filter_map(Json::as_object_mut) {
            interval.retain(|name, _| !FIGURES.contains(&name.as_str()) || self.shows(name));
        }
        json
    }

    pub fn text(&self, rollup: &RollupView) -> String {
        let key_columns =
            rollup.rings.first().into_iter().flat_map(|ring| ring.key.keys().map(String::as_str));
        let times: &[&str] = if self.by_time { &["EARLIEST", "LATEST"] } else { &["START"] };
        let figures = FIGURES.iter().filter(|figure| self.shows(figure));
        let figures: Vec<String> = figures.map(|figure| format!(">{}", figure.to_uppercase())).collect();
        let mut table = Table::new(
            key_columns
                .chain([">INTERVAL"])
                .chain(times.iter().copied())
                .chain([">EVENTS/SEC"])
                .chain(figures.iter().map(String::as_str))
                .chain(["BREACHES"]),
        );
        for ring in &rollup.rings {
            ring.intervals.iter().for_each(|interval| table.row(self.cells(ring, interval)));
        }
        if table.is_empty() {
            heading(rollup) + "  no values in the ring\n"
        } else {
            format!("{}\n{table}", heading(rollup))
        }
    }

    fn cells(&self, ring: &RingView, interval: &IntervalView) -> Vec<String> {
        let key =
            ring.key.values().map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        let mut cells: Vec<String> = key.chain([interval.number.to_string()]).collect();
        if self.by_time {
            cells.extend([interval.earliest, interval.latest].map(format_iso))
        } else {
            cells.push(format_iso(interval.start))
        }
        cells.push(format!("{:.2}", interval.events_per_second));
        let [min, max, avg] = [interval.min, interval.max, interval.avg]
            .map(|figure| if self.round { format!("{figure:.3}") } else { without_float_noise(figure) });
        let figures = [interval.count.to_string(), without_float_noise(interval.sum), min, max, avg];
        cells.extend(FIGURES.iter().zip(figures).filter(|(name, _)| self.shows(name)).map(|(_, cell)| cell));
        cells.push(interval.breaches.join(", "));
        cells
    }
}

/// To 15 digits, so that 0.1 + 0.2 reads 0.3. The JSON has every digit.
fn without_float_noise(figure: f64) -> String {
    let figure: f64 = format!("{figure:.14e}").parse().unwrap_or(figure);
    if figure == 0.0 || (1e-6..1e18).contains(&figure.abs()) {
        figure.to_string()
    } else {
        format!("{figure:e}")
    }
}

fn heading(rollup: &RollupView) -> String {
    let RollupView { input, value_column, target, intervals, thresholds, .. } = rollup;
    let length = format_duration(std::time::Duration::from_millis(rollup.interval_ms.unsigned_abs()));
    let encoding = match rollup.encoding {
        RollupEncoding::None => String::new(),
        RollupEncoding::Bounds => ", bounds".into(),
        RollupEncoding::Arle => format!(", arle within {}%", rollup.tolerance),
    };
    let mut lines =
        vec![format!("{target}: {value_column} of {input}, {intervals} intervals of {length}{encoding}")];
    for (label, sinks) in
        [("raw rows go to", &rollup.input_sinks), ("rollup rows go to", &rollup.target_sinks)]
    {
        lines.push(format!(
            "  {label:<17}  {}",
            if sinks.is_empty() { "no sink".into() } else { sinks.join(", ") }
        ));
    }
    let limits = [
        ("min", thresholds.min),
        ("max", thresholds.max),
        ("avg", thresholds.avg),
        ("count", thresholds.count),
    ];
    let limits: Vec<String> =
        limits.iter().filter_map(|(name, limit)| Some(format!("{name} {}", (*limit)?))).collect();
    if !limits.is_empty() {
        lines.push(format!("  {:<17}  {}", "thresholds", limits.join(", ")));
    }
    lines.iter().fold(String::new(), |mut out, line| {
        let _ = writeln!(out, "{}", printable(line));
        out
    })
}
