// Figures for people.

export const count = (value) => value.toLocaleString("en");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const rounded = (value, digits = 6) =>
  String(Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  const size = value / 1024 ** power;
  return `${Number(size.toFixed(size < 100 ? 1 : 0))} ${units[power]}`;
}

export function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const parts = [
    [Math.floor(seconds / 86400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount > 0);
  if (first < 0) return "0s";
  return parts
    .slice(first, first + 2)
    .filter(([amount]) => amount)
    .map((part) => part.join(""))
    .join(" ");
}

export function ago(at, now) {
  if (at == null) return "never";
  return now - at < 1000 ? "just now" : `${span(now - at)} ago`;
}

/** A length from the config, with nothing rounded away. */
export function length(milliseconds) {
  const units = [
    ["d", 86400e3],
    ["h", 3600e3],
    ["m", 60e3],
    ["s", 1000],
    ["ms", 1],
  ];
  const [unit, size] = units.find(([, size]) => milliseconds % size === 0);
  return `${milliseconds / size}${unit}`;
}

/** How long an outage a sink can still take. */
export function outage(sink) {
  const hours = sink?.outage_hours_left;
  if (hours == null) return "–";
  if (hours === 0 && sink.dropped > 0) return "dropping";
  if (hours < 1) return span(hours * 3600e3);
  if (hours >= 24 * 365) return "over a year";
  return hours >= 72 ? `${Math.floor(hours / 24)} days` : `${hours.toFixed(1)} h`;
}

export function rate(perSecond) {
  if (perSecond == null) return "–";
  if (perSecond >= 10) return `${count(Math.round(perSecond))}/s`;
  return `${rounded(perSecond, perSecond >= 1 ? 2 : 1)}/s`;
}

/** The time of day in the browser's zone, with the date if it is not within half a day of `now`. */
export function clock(at, now) {
  const date = new Date(at);
  if (Number.isNaN(date.getTime())) return String(at);
  const time = date.toLocaleTimeString("en-GB");
  return Math.abs(now - at) < 12 * 3600e3 ? time : `${date.toLocaleDateString("sv")} ${time.slice(0, 5)}`;
}
