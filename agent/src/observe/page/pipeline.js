// The pipeline as stages of boxes, from links to sinks, joined by lines that move while rows flow.

import { byId, h, update } from "./dom.js";
import { ago, count, rate } from "./format.js";

const MAX_BOXES_A_STAGE = 14;

function boxesOf({ status, rateOf, toneOf }) {
  const boxes = new Map();
  const add = (id, box) => boxes.set(id, { id, ...box });
  const feeds = status.links.filter((link) => link.kind !== "bus");
  for (const { kind, name, health, streams, last_reading_at } of feeds) {
    const flows = streams.some((stream) => rateOf(`stream ${stream}`) > 0);
    const up = health.state === "up";
    const figure = up && last_reading_at != null ? ago(last_reading_at, status.taken_at) : health.state;
    const tone = toneOf(kind, name, up);
    add(`${kind} ${name}`, { kind, name, figure, tone, stage: 0, inputs: [], flows, href: "#links" });
  }
  const read = new Set([...status.streams, ...status.sinks].flatMap((reader) => reader.inputs));
  for (const { kind, name, inputs, rows_out } of status.streams) {
    if (kind === "events" && !read.has(name)) continue;
    const links = feeds
      .filter((link) => link.streams.includes(name))
      .map((link) => `${link.kind} ${link.name}`);
    const perSecond = rateOf(`stream ${name}`);
    add(`stream ${name}`, {
      kind,
      name,
      figure: rate(perSecond),
      tone: toneOf(kind, name, rows_out > 0),
      flows: perSecond > 0,
      stage: 1,
      inputs: [...links, ...inputs.map((input) => `stream ${input}`)],
      href: `#stream=${encodeURIComponent(name)}`,
    });
  }
  for (const box of boxes.values()) {
    for (const input of box.inputs) box.stage = Math.max(box.stage, (boxes.get(input)?.stage ?? 1) + 1);
  }
  const stage = Math.max(1, ...[...boxes.values()].map((box) => box.stage)) + 1;
  for (const { kind, name, inputs, health, backlog_rows } of status.sinks) {
    const figure = health.state === "down" ? `${count(backlog_rows)} queued` : rate(rateOf(`sink ${name}`));
    add(`sink ${name}`, {
      kind: `${kind} sink`,
      name,
      figure,
      tone: toneOf("sink", name, health.state === "up"),
      stage,
      inputs: inputs.map((input) => `stream ${input}`),
      href: "#sinks",
    });
  }
  return [...boxes.values()];
}

/** Sorts boxes into stages. A line that skips a stage gets a lane there, so that it crosses no box. */
function arrange(boxes) {
  const stages = Array.from({ length: Math.max(0, ...boxes.map((box) => box.stage)) + 1 }, () => []);
  const troubled = (box) => box.tone === "error" || box.tone === "warning";
  const left = stages.map(() => 0);
  const shown = new Map();
  for (const box of [...boxes.filter(troubled), ...boxes.filter((box) => !troubled(box))]) {
    if (stages[box.stage].length < MAX_BOXES_A_STAGE) {
      shown.set(box.id, box);
      stages[box.stage].push(box);
    } else left[box.stage] += 1;
  }
  const edges = [];
  const lanes = new Map();
  for (const box of shown.values()) {
    for (const origin of box.inputs.map((id) => shown.get(id)).filter(Boolean)) {
      let from = origin;
      for (let stage = origin.stage + 1; stage < box.stage; stage++) {
        const id = `lane ${stage} ${origin.id}`;
        if (!lanes.has(id)) {
          lanes.set(id, { id, lane: true });
          stages[stage].push(lanes.get(id));
          edges.push({ from, to: lanes.get(id), origin });
        }
        from = lanes.get(id);
      }
      edges.push({ from, to: box, origin });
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
  return { stages, edges, left };
}

function boxElement(box) {
  if (box.lane) return h("div.lane", { "data-id": box.id });
  const inputs = box.inputs.map((id) => id.slice(id.indexOf(" ") + 1));
  return h(
    `a.box.${box.tone}`,
    { "data-id": box.id, href: box.href, title: box.name },
    h("b", h(`i.dot.${box.tone}`), box.name),
    h("small", h("span", box.kind), h("span.figure", box.figure)),
    inputs.length > 0 && h("small.inputs", `from ${inputs.join(", ")}`),
  );
}

function edgeElements(edges) {
  const frame = byId("stages").getBoundingClientRect();
  const elements = [...byId("stages").querySelectorAll("[data-id]")];
  const places = new Map(elements.map((element) => [element.dataset.id, element.getBoundingClientRect()]));
  return edges.map(({ from, to, origin }) => {
    const [start, end] = [places.get(from.id), places.get(to.id)];
    const [x1, x2] = [start.right - frame.left, end.left - frame.left];
    const [y1, y2] = [start, end].map((place) => place.top + place.height / 2 - frame.top);
    const middle = (x1 + x2) / 2;
    const broken = origin.tone === "error" || to.tone === "error";
    const d = `M${x1},${y1}C${middle},${y1} ${middle},${y2} ${x2},${y2}${to.lane ? `h${end.width}` : ""}`;
    return h(`path.${broken ? "broken" : origin.flows ? "flowing" : "still"}`, { d });
  });
}

export function drawPipeline(view) {
  const { stages, edges, left } = arrange(boxesOf(view));
  const columns = stages.map(
    (stage, index) =>
      stage.length > 0 &&
      h(
        "div.stage",
        stage.map(boxElement),
        left[index] > 0 && h("p.empty", `and ${count(left[index])} more`),
      ),
  );
  const isEmpty = columns.every((column) => !column);
  update(byId("stages"), isEmpty ? h("p.empty", "The config has no sources yet.") : columns);
  update(byId("edges"), edgeElements(edges));
}
