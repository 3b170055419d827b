// The pipeline as stages of boxes, from links to sinks, joined by lines that move while rows flow.

import { sinkTone, streamTone, tableOf } from "./cards.js";
import { byId, h, update } from "./dom.js";
import { count, counted, rate } from "./format.js";
import { linkTone } from "./links.js";
import { dot, href, isOpen, named, toggler, troubledFirst } from "./parts.js";
import { rateOf } from "./rates.js";

const MAX_BOXES_A_STAGE = 8;
const MAX_NAMED_INPUTS = 3;

const streamIds = (names) => names.map((name) => `stream ${name}`);

/** A bus stands for its devices. */
function linkBox(link, view) {
  const { kind, name, health, streams } = link;
  const devices = view.status.links.filter(({ bus }) => kind === "bus" && bus === name);
  const up = devices.filter((device) => device.health.state === "up").length;
  const tone = linkTone(link, view);
  return {
    id: `${kind} ${name}`,
    route: { [kind]: name },
    kind,
    name,
    figure: devices.length && health.state === "up" ? `${up} of ${devices.length} up` : health.state,
    tone: tone === "ok" && devices.some((device) => device.health.state === "down") ? "warning" : tone,
    flows: streams.some((stream) => rateOf(`stream ${stream}`) > 0),
    stage: 0,
    inputs: [],
    lookups: [],
  };
}

function streamBox(stream, feeds, view) {
  const { kind, name, inputs, lookups } = stream;
  const table = tableOf(name, view);
  const links = feeds.filter((link) => link.streams.includes(name));
  const perSecond = rateOf(`stream ${name}`);
  return {
    id: `stream ${name}`,
    route: { stream: name },
    kind,
    name,
    figure: table ? counted(Math.max(table.file_rows, table.stream_rows), "row") : rate(perSecond),
    tone: streamTone(stream, view),
    flows: perSecond > 0,
    stage: 1,
    inputs: [...links.map((link) => `${link.kind} ${link.name}`), ...streamIds(inputs)],
    lookups: streamIds(lookups),
  };
}

function sinkBox(sink, stage, view) {
  const { kind, name, inputs, health, backlog_rows } = sink;
  return {
    id: `sink ${name}`,
    route: { sink: name },
    kind: `${kind} sink`,
    name,
    figure: health.state === "down" ? `${count(backlog_rows)} queued` : rate(rateOf(`sink ${name}`)),
    tone: sinkTone(sink, view),
    stage,
    inputs: streamIds(inputs),
    lookups: [],
  };
}

/** Puts each box after all that it uses, apart from a table that it feeds itself. */
function setStages(boxes) {
  const used = (ids) => ids.map((id) => boxes.get(id)).filter(Boolean);
  const upstream = (box) => {
    const found = new Set([box]);
    for (const one of found) used([...one.inputs, ...one.lookups]).forEach((next) => found.add(next));
    return found;
  };
  const placed = new Set();
  const place = (box) => {
    if (placed.has(box)) return box.stage;
    const before = [...used(box.inputs), ...used(box.lookups).filter((table) => !upstream(table).has(box))];
    box.stage = Math.max(box.stage, ...before.map((one) => place(one) + 1));
    placed.add(box);
    return box.stage;
  };
  boxes.forEach(place);
}

function boxesOf(view) {
  const { links, streams, sinks } = view.status;
  const feeds = links.filter((link) => !link.bus && link.streams.length > 0);
  const boxes = new Map(feeds.map((link) => linkBox(link, view)).map((box) => [box.id, box]));
  const read = new Set([...streams, ...sinks].flatMap((reader) => reader.inputs));
  for (const stream of streams.filter(({ kind, name }) => kind !== "events" || read.has(name))) {
    boxes.set(`stream ${stream.name}`, streamBox(stream, feeds, view));
  }
  setStages(boxes);
  const stage = Math.max(1, ...[...boxes.values()].map((box) => box.stage)) + 1;
  return [...boxes.values(), ...sinks.map((sink) => sinkBox(sink, stage, view))];
}

/** Where a stage has no room for all, those whose rows reach a sink give the best picture. */
function sentFirst(boxes) {
  const usesOf = new Map(boxes.map((box) => [box.id, [...box.inputs, ...box.lookups]]));
  const sent = new Set(boxes.filter((box) => box.route.sink).map((box) => box.id));
  for (const id of sent) usesOf.get(id)?.forEach((used) => sent.add(used));
  return [...boxes].sort((a, b) => sent.has(b.id) - sent.has(a.id));
}

/** Sorts boxes into stages. A line that skips a stage gets a lane there, so that it crosses no box. */
function arrange(boxes) {
  const stages = Array.from({ length: Math.max(0, ...boxes.map((box) => box.stage)) + 1 }, () => []);
  const totals = stages.map(() => 0);
  const shown = new Map();
  for (const box of troubledFirst(sentFirst(boxes), (one) => one.tone)) {
    totals[box.stage] += 1;
    if (totals[box.stage] > MAX_BOXES_A_STAGE && !isOpen(`stage ${box.stage}`)) continue;
    shown.set(box.id, box);
    stages[box.stage].push(box);
  }
  const edges = [];
  const lanes = new Map();
  for (const box of shown.values()) {
    for (const origin of [...box.inputs, ...box.lookups].map((id) => shown.get(id)).filter(Boolean)) {
      const isLookup = !box.inputs.includes(origin.id);
      let from = origin;
      for (let stage = origin.stage + 1; stage < box.stage; stage++) {
        const id = `lane ${stage} ${isLookup} ${origin.id}`;
        if (!lanes.has(id)) {
          lanes.set(id, { id, lane: true });
          stages[stage].push(lanes.get(id));
          edges.push({ from, to: lanes.get(id), origin, isLookup });
        }
        from = lanes.get(id);
      }
      edges.push({ from, to: box, origin, isLookup });
    }
  }
  // Placing each box near the middle of its neighbours untangles most lines.
  const order = new Map(boxes.map((box, index) => [box, index]));
  const place = (stage) => stage.forEach((box, index) => (box.place = (index + 0.5) / stage.length));
  const settle = (stage, own, other) => {
    for (const box of stage) {
      const places = edges.filter((edge) => edge[own] === box).map((edge) => edge[other].place);
      if (places.length) box.place = places.reduce((sum, place) => sum + place) / places.length;
    }
    place(stage.sort((a, b) => a.place - b.place));
  };
  stages.forEach((stage) => place(stage.sort((a, b) => (order.get(a) ?? 1e9) - (order.get(b) ?? 1e9))));
  stages.forEach((stage) => settle(stage, "to", "from"));
  [...stages].reverse().forEach((stage) => settle(stage, "from", "to"));
  stages.forEach((stage) => settle(stage, "to", "from"));
  return { stages, edges, totals };
}

function listed(ids) {
  const names = ids.slice(0, MAX_NAMED_INPUTS).map((id) => id.slice(id.indexOf(" ") + 1));
  return names.join(", ") + (ids.length > names.length ? ` and ${ids.length - names.length} more` : "");
}

function boxElement(box) {
  if (box.lane) return h("div.lane", { "data-id": box.id });
  return h(
    `a.box.${box.tone}`,
    { "data-id": box.id, href: href(box.route) },
    h("b", dot(box.tone), h("span", named(box.name))),
    h("small", h("span", box.kind), h("span.figure", box.figure)),
    box.inputs.length > 0 && h("small.inputs", `from ${listed(box.inputs)}`),
    box.lookups.length > 0 && h("small.lookups", `looks up ${listed(box.lookups)}`),
  );
}

/** From a table back to a rule that feeds it. */
function loopBelow(start, end, frame) {
  const foot = (place) => [place.left + place.width / 2 - frame.left, place.bottom - frame.top];
  const [x1, y1] = foot(start);
  const [x2, y2] = foot(end);
  const lowest = Math.max(y1, y2) + 18;
  return `M${x1},${y1}C${x1},${lowest} ${x2},${lowest} ${x2},${y2}`;
}

function edgeElements(edges) {
  const frame = byId("stages").getBoundingClientRect();
  const elements = [...byId("stages").querySelectorAll("[data-id]")];
  const places = new Map(elements.map((element) => [element.dataset.id, element.getBoundingClientRect()]));
  return edges.map(({ from, to, origin, isLookup }) => {
    const [start, end] = [places.get(from.id), places.get(to.id)];
    if (end.left < start.right) return h("path.lookup", { d: loopBelow(start, end, frame) });
    const [x1, x2] = [start.right - frame.left, end.left - frame.left];
    const [y1, y2] = [start, end].map((place) => place.top + place.height / 2 - frame.top);
    const middle = (x1 + x2) / 2;
    const broken = origin.tone === "error" || to.tone === "error";
    const d = `M${x1},${y1}C${middle},${y1} ${middle},${y2} ${x2},${y2}${to.lane ? `h${end.width}` : ""}`;
    return h(`path.${isLookup ? "lookup" : broken ? "broken" : origin.flows ? "flowing" : "still"}`, { d });
  });
}

export function drawPipeline(view) {
  const { stages, edges, totals } = arrange(boxesOf(view));
  const columns = stages.map(
    (stage, index) =>
      stage.length > 0 &&
      h(
        "div.stage",
        stage.map(boxElement),
        totals[index] > MAX_BOXES_A_STAGE && toggler(`stage ${index}`, `Show all ${count(totals[index])}`),
      ),
  );
  const isEmpty = columns.every((column) => !column);
  update(byId("stages"), isEmpty ? h("p.empty", "The config has no sources yet.") : columns);
  update(byId("edges"), edgeElements(edges));
}
