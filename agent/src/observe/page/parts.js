// The small parts that cards and lists are made of.

import { h } from "./dom.js";
import { ago, count } from "./format.js";

/** The address of a view, such as `#stream=meters`. */
export const href = (route) => `#${new URLSearchParams(route)}`;

/** A name that wraps between its words, since a long one often differs from the next only at its end. */
export const named = (name) => name.split(/(?<=[_./])/).map((part, index) => [index > 0 && h("wbr"), part]);

export const dot = (tone) => h(`i.dot.${tone}`, { role: "img", "aria-label": tone });

export const chip = (route, name, tone) =>
  h("a.chip", { href: href(route) }, tone && dot(tone), h("span", named(name)));

const opened = new Set();

export const isOpen = (id) => opened.has(id);

export const toggle = (id) => opened.delete(id) || opened.add(id);

export const toggler = (id, label) =>
  h(
    "button.more",
    { type: "button", "data-toggle": id, "aria-expanded": isOpen(id) },
    isOpen(id) ? "Show less" : label,
  );

/** The first `limit` items as elements, and a button that shows the rest. */
export function some(id, items, limit, element) {
  if (items.length <= limit) return items.map(element);
  return [
    (isOpen(id) ? items : items.slice(0, limit)).map(element),
    toggler(id, `Show all ${count(items.length)}`),
  ];
}

const TONES = ["error", "warning"];

/** Keeps the order otherwise. */
export function troubledFirst(items, toneOf) {
  const rank = (item) => (TONES.indexOf(toneOf(item)) + 3) % 3;
  return [...items].sort((a, b) => rank(a) - rank(b));
}

export const section = (title, ...content) => h("section", h("h2", title), content);

export const heading = (tone, name, route, kind, aside) =>
  h(
    "h3",
    tone && dot(tone),
    h("a.name", { href: href(route) }, named(name)),
    kind && h("span.tag", kind),
    h("span.aside", aside),
  );

export const figure = (label, value, alarming = false) =>
  h(`div.${alarming ? "alarming" : ""}`, h("dt", label), h("dd", value));

export const losses = (counts) =>
  Object.entries(counts).map(([label, value]) => figure(label, count(value), value > 0));

export const otherCounts = (counters) =>
  Object.entries(counters)
    .filter(([, value]) => value)
    .map(([name, value]) => figure(name.replaceAll("_", " "), count(value)));

export const incident = (label, { at, message }, now) =>
  h("p.incident", h("b", `${label}, ${ago(at, now)}: `), message);

/** `tight` says that being near the cap is a fault, which it is not for a ceiling that cannot be passed. */
export function bar(used, cap, label, tight = true) {
  const percent = cap ? Math.min(100, (100 * used) / cap) : 0;
  const tone = !tight || percent < 80 ? "" : percent < 95 ? "warning" : "error";
  const meter = { role: "meter", "aria-label": label, "aria-valuenow": percent.toFixed(0) };
  return h(`div.bar.${tone}`, meter, used > 0 && h("div", { style: `width: ${percent.toFixed(1)}%` }));
}

/** One line of a list. Its parts wrap on a narrow screen, where a table would run off it. */
export const line = (tone, route, name, ...parts) =>
  h(
    "div.line",
    h("a.name", { href: href(route) }, dot(tone), h("b", named(name))),
    parts.map((part) => h("span", part)),
  );
