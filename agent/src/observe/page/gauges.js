// The four figures at the top of the page.

import { sparkline } from "./chart.js";
import { h } from "./dom.js";
import { bytes, counted, outage, rate } from "./format.js";
import { bar } from "./parts.js";
import { inputRates } from "./rates.js";

const gauge = (title, figure, unit, picture, note) =>
  h("div.card.gauge", h("h3", title), h("p.big", figure, h("small", ` ${unit}`)), picture, h("p.note", note));

export function gauges({ status }) {
  const { memory, store, sinks, streams } = status;
  const read = streams.filter((s) => s.kind === "source").reduce((sum, source) => sum + source.rows_out, 0);
  const tightest = sinks
    .filter((sink) => sink.outage_hours_left != null)
    .sort((a, b) => a.outage_hours_left - b.outage_hours_left || b.dropped - a.dropped)[0];
  const queued = sinks.reduce((sum, sink) => sum + sink.backlog_rows, 0);
  const free = Math.max(0, store.outbox_cap_bytes - store.outbox_bytes);
  const isFull = tightest?.outage_hours_left === 0;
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
      outage(tightest),
      "",
      bar(isFull ? 0 : free, store.outbox_cap_bytes, "Free space in the outbox", false),
      isFull ? "the outbox is full" : tightest ? "at the recent rate" : "no rate to go by yet",
    ),
  ];
}
