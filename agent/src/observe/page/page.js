// Polls the agent, works out rates from its counters, and draws the page.

import { alarmsTable } from "./alarms.js";
import { gauges, linksTable, rollupCard, sinkCard, streamCard } from "./cards.js";
import { byId, h, update } from "./dom.js";
import { count, counted, span } from "./format.js";
import { drawPipeline } from "./pipeline.js";

const POLL_MS = 2000;
/** Sinks send once a commit, so a shorter stretch would make their rates jump. */
const RATE_SAMPLES = 11;
const SPARK_POINTS = 60;
const MAX_STREAM_CARDS = 24;
const MAX_PROBLEMS = 12;

let latest = null;
let failure = null;
let samples = [];
const inputRates = [];

function takeSample(status) {
  const counts = new Map([
    ...status.streams.map((stream) => [`stream ${stream.name}`, stream.rows_out]),
    ...status.sinks.map((sink) => [`sink ${sink.name}`, sink.sent]),
  ]);
  const gap = status.uptime_ms - (samples.at(-1)?.uptime ?? -Infinity);
  // After a restart, or time in a hidden tab, old samples say nothing about the rate now.
  if (gap <= 0 || gap > 10 * POLL_MS) samples = [];
  samples = [...samples, { uptime: status.uptime_ms, counts }].slice(-RATE_SAMPLES);
  if (samples.length < 2) return;
  const sources = status.streams.filter((stream) => stream.kind === "source");
  inputRates.push(
    sources.reduce((sum, source) => sum + (rateOf(`stream ${source.name}`, samples.at(-2)) ?? 0), 0),
  );
  inputRates.splice(0, inputRates.length - SPARK_POINTS);
}

function rateOf(id, first = samples.find((sample) => sample.counts.has(id))) {
  const last = samples.at(-1);
  if (first === last || !first?.counts.has(id)) return null;
  return (1000 * Math.max(0, last.counts.get(id) - first.counts.get(id))) / (last.uptime - first.uptime);
}

function drawHeader() {
  const status = latest?.status;
  const problems = [...(status?.problems ?? [])];
  if (failure)
    problems.unshift({ severity: "error", subject: "no contact with the agent", message: failure });
  const verdict = failure ? "No contact" : problems.length ? counted(problems.length, "problem") : "Healthy";
  const tone = failure ? "error" : status.health;
  document.title = `${status?.gateway ?? "weir"}: ${verdict}`;
  document.body.classList.toggle("stale", failure != null);
  update(
    byId("identity"),
    h("h1", status?.gateway ?? "weir"),
    h(`span.pill.${tone}`, { role: "status" }, h(`i.dot.${tone}`), verdict),
    status && h("span.note", `up ${span(status.uptime_ms)}`),
  );
  update(
    byId("problems"),
    problems
      .slice(0, MAX_PROBLEMS)
      .map(({ severity, subject, message }) => h(`li.${severity}`, h("b", subject), " ", message)),
    problems.length > MAX_PROBLEMS &&
      h("li.warning", `and ${count(problems.length - MAX_PROBLEMS)} more, which weir status lists`),
  );
}

function drawRollups({ status, rollups }) {
  const hidden = status.streams.filter((stream) => stream.kind === "rollup").length - rollups.length;
  const rest = hidden > 0 && h("p.empty", `and ${count(hidden)} more, which weir rollups lists`);
  const draw = (width) =>
    update(
      byId("rollups"),
      rollups.map((rollup) => rollupCard(rollup, width, status.taken_at)),
      rest,
    );
  // Charts are drawn at their true width, which is known only once their cards are laid out.
  const measure = () => Math.round(byId("rollups").querySelector("h3")?.clientWidth ?? 400);
  const guess = measure();
  draw(guess);
  if (measure() !== guess) draw(measure());
}

function draw() {
  if (latest || failure) drawHeader();
  if (!latest) return;
  const { status } = latest;
  const severities = new Map(status.problems.map((problem) => [problem.subject, problem.severity]).reverse());
  const toneOf = (kind, name, active) => severities.get(`${kind} ${name}`) ?? (active ? "ok" : "idle");
  const view = { ...latest, rateOf, toneOf, inputRates };
  const wanted = byId("filter").value.toLowerCase();
  const streams = status.streams
    .filter((stream) => stream.name.toLowerCase().includes(wanted))
    .sort((a, b) => (a.kind === "events") - (b.kind === "events"));
  const hidden = streams.length - MAX_STREAM_CARDS;
  update(byId("gauges"), gauges(view));
  update(byId("alarms"), alarmsTable(status));
  drawPipeline(view);
  drawRollups(view);
  update(
    byId("sinks"),
    status.sinks.map((sink) => sinkCard(sink, view)),
  );
  update(
    byId("streams"),
    streams.slice(0, MAX_STREAM_CARDS).map((stream) => streamCard(stream, view)),
    hidden > 0 && h("p.empty", `and ${count(hidden)} more; find them by name`),
    streams.length === 0 && h("p.empty", "No stream has that in its name."),
  );
  update(byId("links"), linksTable(view));
  update(byId("about"), `weir ${status.version} · ${status.config.path}`);
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(25000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function poll() {
  if (!document.hidden || !latest) {
    try {
      const [status, rows, rollups] = await Promise.all(["api/status", "api/rows", "api/rollups"].map(get));
      [latest, failure] = [{ status, rows, rollups }, null];
      takeSample(status);
    } catch (error) {
      failure = `${error.message.trim()}${latest ? ". What follows is out of date." : ""}`;
    }
  }
  setTimeout(poll, samples.length === 1 && !failure ? POLL_MS / 2 : POLL_MS);
  draw();
}

function showStream(event) {
  const name = event.target.closest("a[href^='#stream=']")?.title;
  if (name == null) return;
  event.preventDefault();
  const card = () => [...byId("streams").children].find((child) => child.dataset.stream === name);
  if (!card()) {
    byId("filter").value = name;
    draw();
  }
  card()?.scrollIntoView({ block: "center" });
  card()?.animate({ boxShadow: ["0 0 0 3px var(--accent)", "0 0 0 3px transparent"] }, 1800);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("weir-theme", root.dataset.theme);
}

byId("theme").addEventListener("click", switchTheme);
byId("filter").addEventListener("input", draw);
byId("stages").addEventListener("click", showStream);
addEventListener("resize", draw);
poll();
// Last, because a browser that forbids storage throws here.
document.documentElement.dataset.theme = localStorage.getItem("weir-theme") ?? "";
