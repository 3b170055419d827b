// Rows a second, from the agent's counters.
//
// Polls and commits come in bursts. So a rate is taken from the end of one burst to the end of a later
// one, and not between two looks of the page.

const WINDOW_MS = 60000;
const SHORTEST_MS = 1000;
/** A stream that has been silent this long, and for two of its usual gaps, has stopped. */
const SILENT_MS = 6000;
const SPARK_POINTS = 60;

/** For each stream and sink, the counts that it has had, each with the uptime at which it was reached. */
let counts = new Map();
let uptime = 0;
export const inputRates = [];

function note(id, count, at) {
  let points = counts.get(id) ?? [];
  // A reload may start a count again.
  if (count < points.at(-1)?.count) points = [];
  if (count > 0 && count !== points.at(-1)?.count) points.push({ count, at });
  while (points.length > 3 && at - points[1].at > WINDOW_MS) points.shift();
  counts.set(id, points);
}

export function takeSample(status) {
  const gap = status.uptime_ms - uptime;
  if (gap < 0 || gap > 2 * WINDOW_MS) counts = new Map();
  uptime = status.uptime_ms;
  for (const { name, rows_out, last_row_at } of status.streams) {
    note(
      `stream ${name}`,
      rows_out,
      uptime - Math.max(0, status.taken_at - (last_row_at ?? status.taken_at)),
    );
  }
  for (const { name, sent } of status.sinks) note(`sink ${name}`, sent, uptime);
  const sources = status.streams.filter((stream) => stream.kind === "source" && stream.rows_out > 0);
  const known = sources.map(({ name }) => rateOf(`stream ${name}`)).filter((rate) => rate != null);
  if (known.length || !sources.length) inputRates.push(known.reduce((sum, rate) => sum + rate, 0));
  inputRates.splice(0, inputRates.length - SPARK_POINTS);
}

/** Null until two bursts have been seen. */
export function rateOf(id) {
  const points = counts.get(id) ?? [];
  if (!points.length) return 0;
  const first = points[0];
  const last = points.at(-1);
  const silence = uptime - last.at;
  if (last.at - first.at < SHORTEST_MS) return silence > WINDOW_MS ? 0 : null;
  const longestGap = Math.max(...points.slice(1).map((point, index) => point.at - points[index].at));
  if (silence > Math.max(SILENT_MS, 2 * longestGap)) return 0;
  return (1000 * (last.count - first.count)) / (last.at - first.at);
}
