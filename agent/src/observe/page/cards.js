// The cards for rollups, sinks, streams, tables and the gateway itself.

import { ringChart } from "./chart.js";
import { h } from "./dom.js";
import { ago, bytes, count, counted, length, outage, rate, span } from "./format.js";
import { bar, figure, heading, href, incident, losses, otherCounts } from "./parts.js";
import { rateOf } from "./rates.js";
import { keysTable, recentTable } from "./values.js";

export function rollupCard(rollup, width, now) {
  const keyText = (key) =>
    Object.entries(key)
      .map(([column, value]) => `${column} = ${JSON.stringify(value)}`)
      .join(", ");
  const rings = rollup.rings.length ? rollup.rings : [{ key: {}, intervals: [] }];
  const hidden = rollup.keys - rollup.rings.length;
  const route = { stream: rollup.target };
  return h(
    "article.card",
    heading(
      null,
      rollup.target,
      route,
      rollup.encoding === "none" ? "ring" : rollup.encoding,
      `${rollup.intervals} × ${length(rollup.interval_ms)}`,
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
    hidden > 0 && h("a.note", { href: href(route) }, `The latest interval of all ${count(rollup.keys)} keys`),
  );
}

export const sinkTone = ({ name, health }, { toneOf }) => toneOf("sink", name, health.state === "up");

export function sinkCard(sink, view) {
  const { health, name } = sink;
  const { status, now } = view;
  const state =
    health.state === "up"
      ? rate(rateOf(`sink ${name}`))
      : `${health.state} for ${span(now - health.changed_at)}`;
  return h(
    "article.card",
    heading(sinkTone(sink, view), name, { sink: name }, sink.kind, state),
    h("code", sink.address),
    h(
      "dl",
      figure("sent", count(sink.sent)),
      figure("queued", count(sink.backlog_rows)),
      figure("oldest", sink.oldest_row_at == null ? "–" : span(now - sink.oldest_row_at)),
      figure("outage fits", outage(sink), sink.outage_hours_left === 0),
      losses({ dropped: sink.dropped, "set aside": sink.set_aside }),
      otherCounts(sink.counters),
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

export const tableOf = (name, { status }) => status.tables.find((table) => table.name === name);

export const streamTone = ({ kind, name, rows_out }, { toneOf }) =>
  toneOf(kind, name, rows_out > 0 || kind === "table");

export const tableSize = ({ file_rows, stream_rows }) =>
  [
    file_rows > 0 && `${count(file_rows)} from its file`,
    stream_rows > 0 && `${count(stream_rows)} from streams`,
  ]
    .filter(Boolean)
    .join(", ") || "empty";

/** A few of a stream's keys, or its last rows if it has only one. */
export function preview({ name }, { rows = {}, latest, now }) {
  const recent = Object.hasOwn(rows, name) ? rows[name] : [];
  const keys = latest?.keys.filter((key) => key.stream === name) ?? [];
  const total = keys.length && latest.streams[name].matches;
  const showsKeys = total > 1 || (total === 1 && recent.some((row) => row.cut));
  const whole = h(
    "a.note",
    { href: href({ stream: name }) },
    total > 1 ? `All ${count(total)} keys` : "Its values",
  );
  if (showsKeys) return [keysTable(keys, now), total > keys.length && whole];
  return recentTable(recent, now) || (recent.length ? whole : h("p.empty", "No rows yet."));
}

export function streamCard(stream, view, ...content) {
  const { name, kind, memory, late, failed, dropped } = stream;
  const { now } = view;
  const table = tableOf(name, view);
  const aside = table ? tableSize(table) : rate(rateOf(`stream ${name}`));
  return h(
    "article.card",
    { "data-stream": name },
    heading(streamTone(stream, view), name, { stream: name }, kind, aside),
    stream.definition !== "" && h("code", stream.definition),
    h(
      "dl",
      figure("in", count(stream.rows_in)),
      !table && figure("out", count(stream.rows_out)),
      losses({ late, failed, dropped }),
      stream.limit_hits > 0 && losses({ "cap reached": stream.limit_hits }),
      !table && figure("last row", ago(stream.last_row_at, now)),
      otherCounts(stream.counters),
    ),
    memory &&
      h(
        "div.usage",
        "memory",
        bar(memory.used_bytes, memory.cap_bytes, "State"),
        `${bytes(memory.used_bytes)} of ${bytes(memory.cap_bytes)}`,
      ),
    stream.last_failure && incident("Last failure", stream.last_failure, now),
    content,
  );
}

const REMOTE_TONES = { applied: "ok", trial: "warning", refused: "error", reverted: "error" };

function remoteCard(remote, now) {
  const { state, version, running_version, trial_ends_at, error, is_left_out } = remote;
  const tone = is_left_out ? "error" : (REMOTE_TONES[state] ?? "idle");
  return h(
    "article.card",
    heading(
      tone,
      "Remote config",
      { gateway: "remote" },
      null,
      state ? `version ${version}: ${state}` : "none received",
    ),
    h(
      "dl",
      figure("version in force", running_version ?? "none", is_left_out),
      trial_ends_at != null && figure("trial ends in", span(trial_ends_at - now)),
      figure("broker", remote.broker),
      remote.group && figure("group", remote.group),
      figure("trusted key", remote.key),
    ),
    error && h("p.incident", h("b", "Reason: "), error),
  );
}

export function gatewayCards({ status, now }) {
  const { config, store, clock, remote } = status;
  return [
    h(
      "article.card",
      heading(
        config.reload_error ? "error" : "ok",
        "Config",
        { gateway: "config" },
        null,
        `loaded ${ago(config.loaded_at, now)}`,
      ),
      h("code", config.path),
      h(
        "dl",
        figure("hash", config.hash),
        figure("reloads", count(config.reloads)),
        figure("clock", clock.synchronised ? "synchronised" : "not synchronised", !clock.synchronised),
        figure("store", `${bytes(store.file_bytes)} after ${counted(store.commits, "commit")}`),
        otherCounts({ failed_commits: store.failed_commits, ...store.counters }),
      ),
      config.reload_error && incident("Reload refused", config.reload_error, now),
    ),
    remote && remoteCard(remote, now),
  ];
}
