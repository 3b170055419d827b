// Rows and latest values, with every digit and every column.

import { h } from "./dom.js";
import { ago, clock, counted } from "./format.js";
import { heading, href, named } from "./parts.js";

/** Past this many columns, a table says so. A key's own card has them all. */
const MAX_TABLE_COLUMNS = 200;

/** Where the browser can, keeps the digits of integers too large for a double. */
function parseExactly(json) {
  return JSON.parse(json, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

/** An object's values become columns, under the names that SQL reads them by. */
function flatten(name, value) {
  if (value?.constructor !== Object || !Object.keys(value).length) return [[name, value]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(`${name}.${key}`, inner));
}

export const parseRow = (json) =>
  new Map(Object.entries(parseExactly(json)).flatMap((pair) => flatten(...pair)));

/** Adds `values` to a key of `/api/latest`, and `times` for those that are older than its latest row. */
export function parseKey(found) {
  const values = new Map();
  const times = new Map();
  for (const line of found.columns.split("\n").filter(Boolean)) {
    const [column, json, at] = line.split("\t");
    for (const [name, value] of flatten(JSON.parse(column), parseExactly(json))) {
      values.set(name, value);
      if (at) times.set(name, Number(at));
    }
  }
  return { ...found, values, times };
}

const isNumber = (value) => ["number", "bigint"].includes(typeof value);

function text(value) {
  if (value == null) return "–";
  if (typeof value !== "object") return String(value);
  return JSON.stringify(value, (_, inner) => (typeof inner === "bigint" ? String(inner) : inner));
}

const labelOf = ({ stream, key, topic }) => key || topic || stream;

const routeOf = ({ stream, key, topic }) => (key ? { key } : topic ? { stream, topic } : { stream });

/** Each row has `values`, and `first` gives the cells that stand before them under `headings`. */
export function valuesTable(rows, headings = [], first = () => []) {
  const all = [...new Set(rows.flatMap((row) => [...row.values.keys()]))];
  const columns = all.slice(0, MAX_TABLE_COLUMNS);
  const kinds = columns.map((column) =>
    rows.some((row) => isNumber(row.values.get(column))) ? "number" : "",
  );
  const cell = (row, column, index) => {
    const value = row.values.get(column);
    const isFaint = value == null || row.times?.has(column);
    return h(`td.${kinds[index]}.${isFaint ? "faint" : ""}`, { title: text(value) }, text(value));
  };
  const head = [
    headings.map((name) => h("th", name)),
    columns.map((name, index) => h(`th.${kinds[index]}`, name)),
  ];
  const body = rows.map((row) =>
    h(
      "tr",
      first(row),
      columns.map((column, index) => cell(row, column, index)),
    ),
  );
  return [
    h("div.scroll", { tabindex: 0 }, h("table.rows", h("thead", h("tr", head)), h("tbody", body))),
    all.length > columns.length &&
      h("p.note", `${counted(all.length - columns.length, "more column")} not shown.`),
  ];
}

/** From `/api/rows`. A row that was too long to keep is left out. */
export function recentTable(recent, now) {
  const rows = recent.filter((row) => !row.cut).map(({ ts, json }) => ({ ts, values: parseRow(json) }));
  return rows.length > 0 && valuesTable(rows, ["time"], (row) => h("td.faint", clock(row.ts, now)));
}

/** A line for each key of one stream. */
export function keysTable(keys, now) {
  const rows = keys.map(parseKey);
  // A column that only repeats the key would push the values aside.
  const repeats = (column) => rows.every((row) => row.key && text(row.values.get(column)) === row.key);
  const repeated = [...rows[0].values.keys()].find(repeats);
  rows.forEach((row) => row.values.delete(repeated));
  const hasTwins = new Set(rows.map(labelOf)).size < rows.length;
  return valuesTable(rows, [repeated ?? "key", "age"], (row) => [
    h(
      "td",
      h("a", { href: href(routeOf(row)) }, labelOf(row)),
      hasTwins && h("small.faint", ` ${row.topic}`),
    ),
    h("td.faint", ago(row.at, now)),
  ]);
}

/** All the values of one device or key. */
export function keyCard(found, { status, now, toneOf, route }) {
  const { stream, key, topic, at, values, times, left_out } = parseKey(found);
  const device = key ? `${stream}/${key}` : stream;
  const link = status.links.find(({ kind, name }) => kind === "device" && name === device);
  const tone = link && toneOf("device", device, link.health.state === "up");
  const pair = ([name, value]) =>
    h(
      `div.${text(value).length > 24 ? "long" : ""}`,
      h("dt", named(name)),
      h("dd", text(value), times.has(name) && h("small.faint", ` ${ago(times.get(name), now)}`)),
    );
  return h(
    "article.card.key-card",
    { "data-key": device },
    heading(tone, labelOf(found), link ? { device } : routeOf(found), null, ago(at, now)),
    h("p.note", "in ", h("a", { href: href({ stream }) }, named(stream)), key && topic && `, on ${topic}`),
    link?.health.state === "down" &&
      !route.has("device") &&
      h("p.incident", h("b", "Down: "), link.health.last_error?.message),
    h("dl.values", [...values].map(pair)),
    left_out > 0 &&
      h("p.note", `${counted(left_out, "column")} too large to show; weir tail has the whole row.`),
  );
}
