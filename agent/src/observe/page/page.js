// Draws the view that the address names, and follows the search box and the links between views.

import { contact, follow, refreshSoon } from "./contact.js";
import { byId, h, update } from "./dom.js";
import { counted, span } from "./format.js";
import { href, toggle } from "./parts.js";
import { problemGroups, toneFinder } from "./problems.js";
import { viewOf } from "./views.js";

const TYPING_MS = 150;

const route = () => new URLSearchParams(location.hash.slice(1));
/** Where the reader was in each view, by its address, to return there. */
const places = new Map();

function drawHeader(view) {
  const { status, lost } = contact();
  const problems = view?.groups.length;
  const verdict = lost ? "No contact" : problems ? counted(problems, "problem") : "Healthy";
  const tone = lost ? "error" : status.health;
  document.title = `${status?.gateway ?? "weir"}: ${verdict}`;
  document.body.classList.toggle("stale", lost != null);
  update(
    byId("identity"),
    h("h1", h("a", { href: "#" }, status?.gateway ?? "weir")),
    h(`a.pill.${tone}`, { href: "#" }, h(`i.dot.${tone}`), h("span", { role: "status" }, verdict)),
    status && !lost && h("span.note", `up ${span(status.uptime_ms)}`),
  );
  update(byId("contact"), lost && h("p.problem.error", lost));
}

/** What tells a link or a button from the others, also after it has been drawn elsewhere. */
const identify = (element) =>
  element?.dataset?.toggle ?? (element?.closest?.("main") && element.getAttribute("href"));

function focusOn(identity) {
  const all = [...document.querySelectorAll("main a, main button")];
  all
    .find((element) => element.offsetParent && identify(element) === identity)
    ?.focus({ preventScroll: true });
}

function draw() {
  const { status, lost, now, answers } = contact();
  if (!status) return lost && drawHeader();
  const groups = problemGroups(status);
  const view = { status, now, groups, toneOf: toneFinder(status), route: route(), ...answers };
  const focused = identify(document.activeElement);
  drawHeader(view);
  viewOf(view.route).draw(view);
  update(byId("about"), `weir ${status.version}`);
  if (focused && identify(document.activeElement) !== focused) focusOn(focused);
}

function navigate() {
  const place = places.get(location.hash);
  byId("find").value = route().get("find") ?? "";
  draw();
  refreshSoon(0);
  if (place) focusOn(place.focused);
  else byId("detail").focus({ preventScroll: true });
  scrollTo(0, place?.top ?? 0);
  places.delete(location.hash);
}

function search() {
  const text = byId("find").value;
  const address = text.trim() ? href({ find: text }) : "#";
  // One search is one step of the history, however many letters it has.
  if (route().has("find")) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  draw();
  refreshSoon(TYPING_MS);
  scrollTo(0, 0);
}

function click({ target }) {
  const button = target.closest("[data-toggle]");
  const link = target.closest("a[href^='#']");
  if (link?.closest("main")) places.set(location.hash, { top: scrollY, focused: identify(link) });
  // The header leads to the problems, which are at the top.
  else if (link) places.clear();
  if (!button) return;
  toggle(button.dataset.toggle);
  draw();
}

function shortcut(event) {
  if (event.key !== "/" || event.target === byId("find")) return;
  event.preventDefault();
  byId("find").select();
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("weir-theme", root.dataset.theme);
}

history.scrollRestoration = "manual";
byId("theme").addEventListener("click", switchTheme);
byId("find").addEventListener("input", search);
addEventListener("click", click);
addEventListener("keydown", shortcut);
addEventListener("hashchange", navigate);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => refreshSoon(0));
byId("find").value = route().get("find") ?? "";
follow((status) => viewOf(route()).needs(route(), status), draw);
// Last, because a browser that forbids storage throws here.
document.documentElement.dataset.theme = localStorage.getItem("weir-theme") ?? "";
