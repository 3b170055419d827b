// The gauges, and the cards for rollups, sinks, streams and links.

import { ringChart, sparkline } from "./chart.js";
import { h } from "./dom.js";
import { ago, bytes, clock, count, counted, hours, rate, rounded, span } from "./format.js";

const MAX_COLUMNS = 40;

/** `tight` says that being near the cap is a fault, which it is not for a ceiling that cannot be passed. */
function bar(used, cap, label, tight = true) {
  const percent = cap ? Math.min(100, (100 * used) / cap) : 0;
  const tone = !tight || percent < 80 ? "" : percent < 95 ? "warning" : "error";
  const meter = { role: "meter", "aria-label": label, "aria-valuenow": percent.toFixed(0) };
  return h(`div.bar.${tone}`, meter, used > 0 && h("div", { style: `width: ${percent.toFixed(1)}%` }));
}

const gauge = (title, figure, unit, picture, note) =>
  h("div.card.gauge", h("h3", title), h("p.big", figure, h("small", ` ${unit}`)), picture, h("p.note", note));

export function gauges({ status, inputRates }) {
  const { memory, store, sinks, streams } = status;
  const read = streams.filter((s) => s.kind === "source").reduce((sum, source) => sum + source.rows_out, 0);
  const tightest = sinks
    .filter((sink) => sink.outage_hours_left != null)
    .sort((a, b) => a.outage_hours_left - b.outage_hours_left)[0];
  const queued = sinks.reduce((sum, sink) => sum + sink.backlog_rows, 0);
  const free = Math.max(0, store.outbox_cap_bytes - store.outbox_bytes);
  return [
    gauge(
      "Input",
      rate(inputRates.at(-1)).replace("/s", ""),
      "rows a second",
      sparkline(inputRates),
      `${counted(read, "row")} since start`,
    ),
    gauge(
      "Memory",
      bytes(memory.rss_bytes),
      `of ${bytes(memory.ceiling_bytes)}`,
      bar(memory.rss_bytes, memory.ceiling_bytes, "Memory against the ceiling", false),
      `peak ${bytes(memory.peak_rss_bytes)}`,
    ),
    gauge(
      "Backlog",
      bytes(store.outbox_bytes),
      `of ${bytes(store.outbox_cap_bytes)}`,
      bar(store.outbox_bytes, store.outbox_cap_bytes, "Outbox against its cap"),
      `${counted(queued, "row")} queued`,
    ),
    gauge(
      "Outage that fits",
      hours(tightest?.outage_hours_left),
      "",
      bar(free, store.outbox_cap_bytes, "Free space in the outbox", false),
      tightest ? "at the recent rate" : "no rate to go by yet",
    ),
  ];
}

const heading = (tone, name, kind, aside) =>
  h("h3", tone && h(`i.dot.${tone}`), h("span.name", name), h("span.tag", kind), h("span.aside", aside));

const figure = (label, value, alarming = false) =>
  h(`div.${alarming ? "alarming" : ""}`, h("dt", label), h("dd", value));

const losses = (counts) =>
  Object.entries(counts).map(([label, value]) => figure(label, count(value), value > 0));

const others = (counters) =>
  Object.entries(counters)
    .filter(([, value]) => value)
    .map(([name, value]) => figure(name.replaceAll("_", " "), count(value)));

const incident = (label, { at, message }, now) =>
  h("p.incident", h("b", `${label}, ${ago(at, now)}: `), message);

export function rollupCard(rollup, width, now) {
  const keyText = (key) =>
    Object.entries(key)
      .map(([column, value]) => `${column} = ${JSON.stringify(value)}`)
      .join(", ");
  const rings = rollup.rings.length ? rollup.rings : [{ key: {}, intervals: [] }];
  const hidden = rollup.keys - rollup.rings.length;
  return h(
    "article.card",
    heading(
      null,
      rollup.target,
      rollup.encoding === "none" ? "ring" : rollup.encoding,
      `${rollup.intervals} × ${span(rollup.interval_ms)}`,
    ),
    h(
      "p.note.legend",
      h("span", `${rollup.value_column} of ${rollup.input}`),
      h("span", h("i.band"), "min to max", h("i.average"), "average"),
    ),
    rings.map((ring) => [
      Object.keys(ring.key).length > 0 && h("p.key", keyText(ring.key)),
      ringChart(rollup, ring, width, now),
    ]),
    rollup.thresholds.count != null && h("p.note", `count threshold: ${count(rollup.thresholds.count)}`),
    hidden > 0 && h("p.empty", `and ${counted(hidden, "more key")}, which weir rollups lists`),
  );
}

export function sinkCard(sink, { status, rateOf, toneOf }) {
  const { health, name } = sink;
  const now = status.taken_at;
  const state =
    health.state === "up"
      ? rate(rateOf(`sink ${name}`))
      : `${health.state} for ${span(now - health.changed_at)}`;
  return h(
    "article.card",
    heading(toneOf("sink", name, health.state === "up"), name, sink.kind, state),
    h("code", sink.address),
    h(
      "dl",
      figure("sent", count(sink.sent)),
      figure("queued", count(sink.backlog_rows)),
      figure("oldest", sink.oldest_row_at == null ? "–" : span(now - sink.oldest_row_at)),
      figure("outage fits", hours(sink.outage_hours_left)),
      losses({ dropped: sink.dropped, "set aside": sink.set_aside }),
      others(sink.counters),
    ),
    sink.kind !== "history" &&
      h(
        "div.usage",
        "backlog",
        bar(sink.backlog_bytes, status.store.outbox_cap_bytes, "Backlog"),
        bytes(sink.backlog_bytes),
      ),
    health.last_error && incident("Last error", health.last_error, now),
  );
}

/** Where the browser can, keeps the digits of integers too large for a double. */
function parseExactly(json) {
  return JSON.parse(json, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

function cell(value) {
  if (value == null) return h("td.null", "–");
  if (typeof value === "number") return h("td.number", { title: value }, rounded(value));
  if (typeof value === "bigint") return h("td.number", String(value));
  const text =
    typeof value === "object"
      ? JSON.stringify(value, (_, v) => (typeof v === "bigint" ? String(v) : v))
      : String(value);
  return h("td", { title: text }, text);
}

function rowsTable(rows, now) {
  if (!rows.length) return h("p.empty", "No rows yet.");
  const parsed = rows.map((row) => ({
    ...row,
    values: new Map(row.cut ? [] : Object.entries(parseExactly(row.json))),
  }));
  const repeatsTime = (column) => column === "ts" && parsed.every((row) => row.values.get(column) === row.ts);
  const columns = [...new Set(parsed.flatMap((row) => [...row.values.keys()]))]
    .filter((c) => !repeatsTime(c))
    .slice(0, MAX_COLUMNS);
  const isNumeric = (column) =>
    parsed.some((row) => ["number", "bigint"].includes(typeof row.values.get(column)));
  const cells = (row) =>
    row.cut
      ? h("td", { colspan: Math.max(1, columns.length) }, `${row.json}…`)
      : columns.map((column) => cell(row.values.get(column)));
  return h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table.rows",
      h(
        "thead",
        h(
          "tr",
          h("th", "time"),
          columns.map((column) => h(isNumeric(column) ? "th.number" : "th", column)),
        ),
      ),
      h(
        "tbody",
        parsed.map((row) => h("tr", h("td.time", clock(row.ts, now)), cells(row))),
      ),
    ),
  );
}

export function streamCard(stream, { status, rows, rateOf, toneOf }) {
  const { name, kind, memory, late, failed, dropped } = stream;
  const now = status.taken_at;
  return h(
    "article.card",
    { "data-stream": name },
    heading(toneOf(kind, name, stream.rows_out > 0), name, kind, rate(rateOf(`stream ${name}`))),
    stream.definition !== "" && h("code", stream.definition),
    h(
      "dl",
      figure("in", count(stream.rows_in)),
      figure("out", count(stream.rows_out)),
      losses({ late, failed, dropped }),
      stream.limit_hits > 0 && losses({ "cap reached": stream.limit_hits }),
      figure("last row", ago(stream.last_row_at, now)),
      others(stream.counters),
    ),
    memory &&
      h(
        "div.usage",
        "memory",
        bar(memory.used_bytes, memory.cap_bytes, "State"),
        `${bytes(memory.used_bytes)} of ${bytes(memory.cap_bytes)}`,
      ),
    stream.last_failure && incident("Last failure", stream.last_failure, now),
    rowsTable(Object.hasOwn(rows, name) ? rows[name] : [], now),
  );
}

export function linksTable({ status, toneOf }) {
  const now = status.taken_at;
  const row = ({ name, kind, health, address, last_reading_at }) =>
    h(
      "tr",
      h("td", h(`i.dot.${toneOf(kind, name, health.state === "up")}`), h("b", name)),
      h("td", kind),
      h("td", `${health.state} for ${span(now - health.changed_at)}`),
      h("td", kind === "bus" && last_reading_at == null ? "–" : ago(last_reading_at, now)),
      h("td", address),
      h(
        "td.wraps",
        health.last_error ? `${ago(health.last_error.at, now)}: ${health.last_error.message}` : "–",
      ),
    );
  const headings = ["name", "kind", "state", "last reading", "address", "last error"].map((name) =>
    h("th", name),
  );
  return (
    status.links.length > 0 &&
    h(
      "div.scroll",
      { tabindex: 0 },
      h("table", h("thead", h("tr", headings)), h("tbody", status.links.map(row))),
    )
  );
}
