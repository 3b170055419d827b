// The overview, the results of a search, and the views of one thing.
//
// A view `needs` some answers beside the status. It is drawn without them first, while they are fetched.

import { alarmList } from "./alarms.js";
import {
  gatewayCards,
  preview,
  rollupCard,
  sinkCard,
  sinkTone,
  streamCard,
  streamTone,
  tableOf,
  tableSize,
} from "./cards.js";
import { byId, h, update } from "./dom.js";
import { count, counted } from "./format.js";
import { gauges } from "./gauges.js";
import { deviceTiles, linkCard, linkLines, writeLines } from "./links.js";
import { chip, href, line, section, some, troubledFirst } from "./parts.js";
import { drawPipeline } from "./pipeline.js";
import { problemList, problemsOf, toneFinder } from "./problems.js";
import { keyCard, keysTable, parseRow, recentTable, valuesTable } from "./values.js";

const MAX_CARDS = 10;
const MAX_CHIPS = 24;
const MAX_NEIGHBOURS = 4;
const PREVIEW_KEYS = 5;
const SEARCHED_TABLES = 8;

const api = (route, parameters) => `api/${route}?${new URLSearchParams(parameters)}`;
const WRITES = api("latest", { stream: "weir_events", find: "write" });
const isDevice = (link) => link.kind === "device";
const streamChip = (stream, view) => chip({ stream: stream.name }, stream.name, streamTone(stream, view));

/** The streams that get a card in the overview come first. */
function streamsInOrder(status) {
  const view = { toneOf: toneFinder(status) };
  const streams = status.streams.filter(({ kind }) => kind !== "table");
  streams.sort((a, b) => (a.kind === "events") - (b.kind === "events"));
  return troubledFirst(streams, (stream) => streamTone(stream, view));
}

function drawRollups({ status, rollups, now }) {
  const hidden = status.streams.filter((stream) => stream.kind === "rollup").length - rollups.length;
  const rest = hidden > 0 && h("p.empty", `and ${count(hidden)} more, which weir rollups lists`);
  const draw = (width) =>
    update(
      byId("rollups"),
      some("rollups", rollups, 4, (rollup) => rollupCard(rollup, width, now)),
      rest,
    );
  // Charts are drawn at their true width, which is known only once their cards are laid out.
  const measure = () => Math.max(200, byId("rollups").querySelector("h3")?.clientWidth ?? 400);
  const guess = measure();
  draw(guess);
  if (measure() !== guess) draw(measure());
}

function drawStreams(view) {
  const streams = streamsInOrder(view.status);
  const others = streams.slice(MAX_CARDS);
  update(
    byId("streams"),
    streams.slice(0, MAX_CARDS).map((stream) => streamCard(stream, view, preview(stream, view))),
    others.length > 0 &&
      h(
        "div.chips",
        some("streams", others, MAX_CHIPS, (stream) => streamChip(stream, view)),
      ),
  );
}

function tableLine(table, { status, toneOf }) {
  const users = status.streams.filter(({ lookups }) => lookups.includes(table.name));
  const key = table.key.length ? `by ${table.key.join(", ")}` : "one row";
  const used = `used by ${users.length === 1 ? users[0].name : counted(users.length, "stream")}`;
  return line(
    toneOf("table", table.name, true),
    { stream: table.name },
    table.name,
    key,
    tableSize(table),
    used,
  );
}

const overview = {
  needs(_, status) {
    const streams = streamsInOrder(status).slice(0, MAX_CARDS);
    const latest = api("latest", [["each", PREVIEW_KEYS], ...streams.map(({ name }) => ["stream", name])]);
    const writes = status.sinks.some(({ kind }) => kind === "modbus") && { writes: WRITES };
    return { rows: "api/rows", rollups: "api/rollups", latest, ...writes };
  },
  draw(view) {
    const { status, now } = view;
    const sinks = troubledFirst(status.sinks, (sink) => sinkTone(sink, view));
    byId("overview").hidden = false;
    update(byId("detail"));
    update(byId("problems"), problemList(view));
    update(byId("gauges"), gauges(view));
    update(byId("alarms"), alarmList(status.alarms, now));
    update(byId("devices"), deviceTiles("devices", status.links.filter(isDevice), view));
    drawPipeline(view);
    update(
      byId("sinks"),
      some("sinks", sinks, MAX_CARDS, (sink) => sinkCard(sink, view)),
    );
    update(
      byId("tables"),
      status.tables.map((table) => tableLine(table, view)),
    );
    update(
      byId("links"),
      linkLines(
        "links",
        status.links.filter((link) => !isDevice(link)),
        view,
      ),
    );
    update(byId("gateway"), gatewayCards(view));
    // Until these have come, what was there before keeps the page from jumping.
    if (!view.rollups) return;
    drawRollups(view);
    update(byId("writes"), writeLines(view.writes?.keys ?? [], now));
    drawStreams(view);
  },
};

/** A view that takes the place of the overview. */
const detail = (needs, content) => ({
  needs,
  draw(view) {
    byId("overview").hidden = true;
    update(byId("detail"), h("a.back", { href: "#" }, "← Overview"), content(view));
  },
});

const missing = (kind, name) => h("p.empty", `There is no ${kind} called ${name}.`);

/** Links to the first page and to the one that starts at `next`. */
function pages(route, next) {
  const to = (first, label) => h("a", { href: href({ ...Object.fromEntries(route), first }) }, label);
  return h(
    "p.pages",
    Number(route.get("first")) > 0 && to(0, "First page"),
    next != null && to(next, "Next page"),
  );
}

/** What the reader should know of an answer of `/api/latest`, and the way to the rest of it. */
function afterKeys({ latest, route }) {
  const streams = Object.values(latest.streams);
  const total = streams.reduce((sum, { matches }) => sum + matches, 0);
  const end = Number(route.get("first")) + latest.keys.length;
  return [
    latest.is_sample &&
      h("p.note", "Rows come very fast, so these values are a sample and may not be the newest."),
    streams.some(({ forgotten }) => forgotten > 0) &&
      h(
        "p.note",
        "There are more keys than the page can hold. It leaves out those that have been silent longest.",
      ),
    total > latest.keys.length &&
      h("p.note", `${count(latest.keys.length)} of ${count(total)} are on this page.`),
    pages(route, end < total ? end : null),
  ];
}

function keyCards(view, keys = view.latest?.keys) {
  if (!keys?.length) return null;
  const cards = some(`keys ${location.hash}`, keys, MAX_CARDS, (key) => keyCard(key, view));
  return section("Latest values", h("div.cards", cards), afterKeys(view));
}

function tableRows({ lines }) {
  const rows = lines.split("\n").filter(Boolean);
  return rows.length > 0 && valuesTable(rows.map((json) => ({ values: parseRow(json) })));
}

const searchedTables = (status) => status.tables.slice(0, SEARCHED_TABLES);

const tableSearches = (find, status) =>
  searchedTables(status).map(({ name }) => api("table", { name, find }));

const tableMatches = ({ status, tables = [] }) =>
  tables.flatMap((page, index) =>
    page.lines
      ? [section(`In the table ${searchedTables(status)[index]?.name}`, h("div.card", tableRows(page)))]
      : [],
  );

const results = detail(
  (route, status) => ({ latest: api("latest", route), tables: tableSearches(route.get("find"), status) }),
  (view) => {
    const { status, route } = view;
    const words = route.get("find").toLowerCase().split(/\s+/);
    const matching = (items) =>
      items.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    const chips = [
      ...matching(status.streams).map((stream) => streamChip(stream, view)),
      ...matching(status.sinks).map((sink) => chip({ sink: sink.name }, sink.name, sinkTone(sink, view))),
    ];
    const links = matching(status.links);
    const sections = [
      links.length > 0 && section("Devices and links", h("div.card", linkLines("found links", links, view))),
      chips.length > 0 &&
        section(
          "Streams and sinks",
          h(
            "div.chips",
            some("found", chips, MAX_CHIPS, (one) => one),
          ),
        ),
      keyCards(view),
      ...tableMatches(view),
    ].filter(Boolean);
    return sections.length || !view.latest ? sections : h("p.empty", "Nothing has that in its name.");
  },
);

const key = detail(
  (route) => ({ latest: api("latest", route) }),
  (view) => keyCards(view) ?? (view.latest && missing("key with values", view.route.get("key"))),
);

const topic = detail(
  (route) => ({ latest: api("latest", { stream: route.get("stream"), find: route.get("topic") }) }),
  (view) =>
    keyCards(
      view,
      view.latest?.keys.filter((found) => found.topic === view.route.get("topic")),
    ),
);

function neighbours(label, names, view) {
  const streams = view.status.streams.filter(({ name }) => names.includes(name));
  const chips = some(label, streams, MAX_NEIGHBOURS, (one) => streamChip(one, view));
  return streams.length > 0 && h("div.chips", h("span.note", label), chips);
}

function streamValues(name, view) {
  const { latest, rows = {}, table, route, now } = view;
  if (table)
    return section(
      "Rows",
      h("div.card", tableRows(table) || h("p.empty", "None.")),
      pages(route, table.next),
    );
  if (!latest) return null;
  const recent = Object.hasOwn(rows, name) && recentTable(rows[name], now);
  return [
    latest.keys.length > 1
      ? section("Latest values", h("div.card", keysTable(latest.keys, now)), afterKeys(view))
      : (keyCards(view) ?? h("p.empty", "No rows yet.")),
    recent && section("Last rows", h("div.card", recent)),
  ];
}

const stream = detail(
  (route, status) => {
    const name = route.get("stream");
    if (tableOf(name, { status })) return { table: api("table", { name, first: route.get("first") }) };
    return { latest: api("latest", route), rows: "api/rows" };
  },
  (view) => {
    const { status, route, now } = view;
    const name = route.get("stream");
    const found = status.streams.find((one) => one.name === name);
    if (!found) return missing("stream", name);
    const namesOf = (list) => status.streams.filter((one) => one[list].includes(name)).map((one) => one.name);
    const sinks = status.sinks.filter(({ inputs }) => inputs.includes(name));
    const sinkChips = sinks.map((one) => chip({ sink: one.name }, one.name, sinkTone(one, view)));
    const feeds = status.links.filter(({ streams }) => streams.includes(name));
    const alarms = status.alarms.filter((alarm) => alarm.name === name && alarm.active > 0);
    return [
      problemsOf(view, (about) => about.stream === name),
      streamCard(
        found,
        view,
        neighbours("Reads", found.inputs, view),
        neighbours("Looks up", found.lookups, view),
        neighbours("Used by", [...namesOf("inputs"), ...namesOf("lookups")], view),
        sinks.length > 0 && h("div.chips", h("span.note", "Sent by"), sinkChips),
      ),
      alarms.length > 0 && section("Active", h("div.card", alarmList(alarms, now))),
      streamValues(name, view),
      feeds.length > 0 && section("Fed by", h("div.card", linkLines("feeds", feeds, view))),
    ];
  },
);

const sink = detail(
  () => ({ writes: WRITES }),
  (view) => {
    const name = view.route.get("sink");
    const found = view.status.sinks.find((one) => one.name === name);
    if (!found) return missing("sink", name);
    const writes = view.writes?.keys.filter((write) => write.key.startsWith(`write / ${name} / `)) ?? [];
    return [
      problemsOf(view, (about) => about.sink === name),
      sinkCard(found, view),
      neighbours("Sends", found.inputs, view),
      writes.length > 0 && section("Writes", h("div.card", writeLines(writes, view.now))),
    ];
  },
);

const gateway = detail(
  () => ({}),
  (view) => [problemsOf(view, (about) => about.gateway), h("div.cards", gatewayCards(view))],
);

const linkOf = (route, status) => status.links.find(({ kind, name }) => route.get(kind) === name);

const link = detail(
  (route, status) => {
    const found = linkOf(route, status);
    if (!found || !isDevice(found)) return {};
    const [source] = found.streams;
    const device = found.name.slice(source.length + 1);
    return {
      latest: api("latest", {
        first: route.get("first"),
        ...(device ? { key: device } : { stream: source }),
      }),
    };
  },
  (view) => {
    const { status, route, latest } = view;
    const found = linkOf(route, status);
    if (!found) return missing(...[...route][0]);
    const devices = found.kind === "bus" ? status.links.filter(({ bus }) => bus === found.name) : [];
    // Another source may have a device of the same name.
    const sources = status.streams.filter(({ kind }) => kind === "source").map(({ name }) => name);
    const isOwn = (key) => found.streams.includes(key.stream) || !sources.includes(key.stream);
    return [
      problemsOf(view, (about) => about[found.kind] === found.name),
      linkCard(found, view),
      latest &&
        (keyCards(view, latest.keys.filter(isOwn)) ?? h("p.empty", "No values since the agent started.")),
      devices.length > 0 && section("Devices", h("div.tiles", deviceTiles("on bus", devices, view))),
    ];
  },
);

export function viewOf(route) {
  const named = Object.entries({ find: results, topic, key, stream, sink, gateway }).find(([name]) =>
    route.has(name),
  );
  return named?.[1] ?? ([...route].length ? link : overview);
}
