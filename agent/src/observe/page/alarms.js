// The alarms: a line for each active key, and the names of those that are clear.

import { h } from "./dom.js";
import { clock, count, span } from "./format.js";
import { chip, href, line, some } from "./parts.js";

const MAX_LINES = 6;

function activeLine({ name, key, since_at }, now) {
  const values = Object.values(key);
  const label = Object.entries(key).map(([column, value]) => `${column} = ${value}`);
  const route = values.length === 1 ? { key: values[0] } : { find: values.join(" ") };
  return line(
    "error",
    { stream: name },
    name,
    values.length > 0 && h("a", { href: href(route) }, label.join(", ")),
    `active for ${span(now - since_at)}, since ${clock(since_at, now)}`,
  );
}

export function alarmList(alarms, now) {
  const active = alarms.flatMap(({ name, keys }) => keys.map((key) => ({ name, ...key })));
  const unlisted = alarms.reduce((sum, alarm) => sum + alarm.active, 0) - active.length;
  const clear = alarms.filter((alarm) => alarm.active === 0);
  active.sort((a, b) => b.since_at - a.since_at);
  return [
    some("alarms", active, MAX_LINES, (one) => activeLine(one, now)),
    unlisted > 0 && h("p.note", `${count(unlisted)} more are active. Find a key by its name.`),
    clear.length > 0 &&
      h(
        "div.chips",
        h("span.note", "Clear:"),
        some("clear alarms", clear, MAX_LINES, ({ name }) => chip({ stream: name }, name, "ok")),
      ),
  ];
}
