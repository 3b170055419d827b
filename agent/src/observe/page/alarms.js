// The table of alarms: a line for each active key, or one that says that none is.

import { h } from "./dom.js";
import { clock, count, span } from "./format.js";

const MAX_KEYS = 20;

function linesOf({ name, active, keys }, now) {
  const line = (tone, ...cells) =>
    h(
      "tr",
      h("td", h(`i.dot.${tone}`), h("b", name)),
      cells.map((cell) => h("td", cell)),
    );
  if (active === 0) return [line("ok", "clear", "", "")];
  const shown = keys.slice(0, MAX_KEYS);
  const lines = shown.map(({ key, since_at }) => {
    const parts = Object.entries(key).map(([column, value]) => `${column} = ${value}`);
    return line("error", `active for ${span(now - since_at)}`, parts.join(", "), clock(since_at, now));
  });
  if (active > shown.length) lines.push(line("error", `and ${count(active - shown.length)} more`, "", ""));
  return lines;
}

export function alarmsTable({ alarms, taken_at }) {
  if (!alarms.length) return null;
  const activeFirst = [...alarms].sort((a, b) => (b.active > 0) - (a.active > 0));
  const headings = ["alarm", "state", "key", "since"].map((name) => h("th", name));
  const lines = activeFirst.map((alarm) => linesOf(alarm, taken_at));
  return h("div.scroll", { tabindex: 0 }, h("table", h("thead", h("tr", headings)), h("tbody", lines)));
}
