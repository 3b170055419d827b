// A rollup's ring as a min-to-max band, an average line and thresholds.

import { h } from "./dom.js";
import { clock, count, rounded } from "./format.js";

const HEIGHT = 150;
const MARGIN = { top: 10, right: 8, bottom: 22 };
const DIGIT_WIDTH = 6.5;
/** Beyond this, the scale's own arithmetic would overflow. */
const LARGEST = 1e300;

/** Round figures that cover `low` to `high`. */
function ticks(low, high) {
  const range = high - low || Math.abs(high) / 10 || 1;
  const magnitude = 10 ** Math.floor(Math.log10(range / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((size) => size >= range / 4) ?? range;
  const first = Math.floor(low / step - 0.1);
  const length = Math.min(8, Math.ceil(high / step + 0.1) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/** Splits where intervals are missing, so that a silence shows as a gap. */
function unbrokenRuns(intervals) {
  const runs = [];
  for (const interval of intervals) {
    if (runs.at(-1)?.at(-1).number === interval.number + 1) runs.at(-1).push(interval);
    else runs.push([interval]);
  }
  return runs;
}

function describe(interval, now) {
  const figures = ["min", "avg", "max"].map((name) => `${name} ${rounded(interval[name])}`);
  const breaches = interval.breaches.length ? `\nbreached: ${interval.breaches.join(", ")}` : "";
  return `${clock(interval.start, now)}: ${count(interval.count)} values\n${figures.join(", ")}${breaches}`;
}

export function ringChart(rollup, ring, width, now) {
  const intervals = ring.intervals
    .filter((i) => [i.min, i.max, i.avg].every((v) => Math.abs(v) < LARGEST))
    .reverse();
  if (!intervals.length) return h("p.empty", "No values in the ring yet.");
  const limits = ["min", "avg", "max"]
    .map((name) => [name, rollup.thresholds[name]])
    .filter(([, v]) => v != null);
  const values = [...intervals.flatMap((i) => [i.min, i.max]), ...limits.map(([, value]) => value)];
  const marks = ticks(Math.min(...values), Math.max(...values));
  const label = (mark) => rounded(mark, 12);
  const left = 10 + DIGIT_WIDTH * Math.max(...marks.map((mark) => label(mark).length));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const oldest = intervals[0];
  const slots = Math.max(oldest.number + 1, Math.min(rollup.intervals, 6));
  const slot = (right - left) / slots;
  const x = (interval) => right - (interval.number + 0.5) * slot;
  const y = (value) => bottom - ((value - marks[0]) / (marks.at(-1) - marks[0])) * (bottom - MARGIN.top);
  // Each run reaches the edges of its outer slots, which also gives a lone interval a width.
  const points = (run, figure) => [
    [x(run[0]) - slot / 2, y(run[0][figure])],
    ...run.map((interval) => [x(interval), y(interval[figure])]),
    [x(run.at(-1)) + slot / 2, y(run.at(-1)[figure])],
  ];
  const level = (selector, value) => h(selector, { x1: left, x2: right, y1: y(value), y2: y(value) });
  const firstStart = oldest.start - (slots - 1 - oldest.number) * rollup.interval_ms;
  return h(
    "svg.chart",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      role: "img",
      "aria-label": `${rollup.value_column} in each interval`,
    },
    marks.map((mark) => [
      level("line.grid", mark),
      h("text.end", { x: left - 8, y: y(mark) + 4 }, label(mark)),
    ]),
    unbrokenRuns(intervals).map((run) => [
      h("path.band", { d: `M${[...points(run, "max"), ...points(run, "min").reverse()].join("L")}Z` }),
      h("path.average", { d: `M${points(run, "avg").join("L")}` }),
    ]),
    limits.map(([, value]) => level("line.threshold", value)),
    // Side by side, so that close thresholds do not hide each other's labels.
    limits.map(([name, value], index) =>
      h(
        "text.threshold",
        { x: left + 4 + (index * (right - left)) / 3, y: y(value) - 4 },
        `${name} ${value}`,
      ),
    ),
    intervals.map((interval) => [
      interval.breaches.map((name) =>
        h("circle.breach", { cx: x(interval), cy: y(interval[name === "count" ? "avg" : name]), r: 3 }),
      ),
      h(
        "rect.slot",
        { x: x(interval) - slot / 2, y: MARGIN.top, width: slot, height: bottom - MARGIN.top },
        h("title", describe(interval, now)),
      ),
    ]),
    h("text", { x: left, y: HEIGHT - 4 }, clock(firstStart, now)),
    h("text.end", { x: right, y: HEIGHT - 4 }, "now"),
  );
}

export function sparkline(values) {
  const top = Math.max(...values, 1e-9) * 1.15;
  const points = values.map((value, index) => [
    (100 * index) / Math.max(values.length - 1, 1),
    20 - (19 * value) / top,
  ]);
  return h(
    "svg.spark",
    { viewBox: "0 0 100 21", preserveAspectRatio: "none", "aria-hidden": true },
    points.length > 1 && [
      h("path.band", { d: `M0,21L${points.join("L")}L100,21Z` }),
      h("path.average", { d: `M${points.join("L")}` }),
    ],
  );
}
