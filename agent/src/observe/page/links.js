// Devices, buses and connections, and what was last written to devices.

import { h } from "./dom.js";
import { ago, span } from "./format.js";
import {
  chip,
  dot,
  figure,
  heading,
  href,
  incident,
  line,
  named,
  otherCounts,
  some,
  troubledFirst,
} from "./parts.js";
import { parseKey } from "./values.js";

const MAX_TILES = 48;
const MAX_LINES = 12;

export const linkTone = ({ kind, name, health }, { toneOf }) => toneOf(kind, name, health.state === "up");

const stateOf = ({ health }, now) => `${health.state} for ${span(now - health.changed_at)}`;

export function deviceTiles(id, devices, view) {
  const tile = (device) => {
    const { name, health, last_reading_at } = device;
    const tone = linkTone(device, view);
    return h(
      `a.box.${tone}`,
      { href: href({ device: name }) },
      h("b", dot(tone), h("span", named(name))),
      h("small", health.state === "up" ? ago(last_reading_at, view.now) : stateOf(device, view.now)),
    );
  };
  const sorted = troubledFirst(devices, (device) => linkTone(device, view));
  // A phone has two tiles in a row.
  return some(id, sorted, innerWidth > 760 ? MAX_TILES : MAX_TILES / 6, tile);
}

export function linkLines(id, links, view) {
  const linkLine = (link) => {
    const { kind, name, address, health } = link;
    const error =
      health.last_error && `last error ${ago(health.last_error.at, view.now)}: ${health.last_error.message}`;
    return line(
      linkTone(link, view),
      { [kind]: name },
      name,
      `${kind}, ${stateOf(link, view.now)}`,
      address,
      error,
    );
  };
  return some(
    id,
    troubledFirst(links, (link) => linkTone(link, view)),
    MAX_LINES,
    linkLine,
  );
}

export function linkCard(link, view) {
  const { kind, name, address, health, last_reading_at, counters, streams, bus } = link;
  const { now, toneOf } = view;
  return h(
    "article.card",
    heading(linkTone(link, view), name, { [kind]: name }, kind, stateOf(link, now)),
    h("code", address),
    h("dl", kind !== "bus" && figure("last reading", ago(last_reading_at, now)), otherCounts(counters)),
    health.state !== "down" && health.last_error && incident("Last error", health.last_error, now),
    h(
      "div.chips",
      bus && [h("span.note", "On"), chip({ bus }, bus, toneOf("bus", bus, true))],
      streams.length > 0 && h("span.note", "Feeds"),
      some("feeds", streams, MAX_LINES, (stream) => chip({ stream }, stream, toneOf("source", stream, true))),
    ),
  );
}

/** The latest outcome for each field, from the keys of `weir_events`. */
export function writeLines(events, now) {
  const writes = events.map(parseKey).filter(({ values }) => values.get("kind") === "write");
  const toneOf = ({ values }) => (values.get("detail") === "done" ? "ok" : "warning");
  return some("writes", troubledFirst(writes, toneOf), MAX_LINES, (write) => {
    const { name, device, field, value, detail, cause } = Object.fromEntries(write.values);
    const target = [device, field].filter(Boolean).join(" / ");
    const outcome = `${detail} ${ago(write.at, now)}`;
    return line(
      toneOf(write),
      { sink: name },
      name,
      value == null ? target : `${target} = ${value}`,
      outcome,
      cause,
    );
  });
}
