// The problems of the status, grouped by their cause.

import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { chip, href, isOpen, named, some, toggler } from "./parts.js";

const STREAM_KINDS = ["source", "rule", "rollup", "alarm", "table", "events"];
/** So many problems of one kind and cause become one. */
const LEAST_IN_GROUP = 3;
const MAX_GROUPS = 8;
const MAX_CHIPS = 4;

function parseSubject(subject) {
  const [, kind, name] = subject.match(/^(\S*) ?(.*)$/s);
  return { kind, name };
}

function routeOf(subject) {
  const { kind, name } = parseSubject(subject);
  if (!name || kind === "remote") return { gateway: kind };
  return { [STREAM_KINDS.includes(kind) ? "stream" : kind]: name };
}

/** Each group has its `problems`, and `under` them those of the devices on a bus that is down. */
export function problemGroups({ problems, links }) {
  const busOf = new Map(
    links.filter((link) => link.bus).map((link) => [`device ${link.name}`, `bus ${link.bus}`]),
  );
  const under = new Map(problems.filter(({ cause }) => cause === "down").map(({ subject }) => [subject, []]));
  const alike = new Map();
  for (const problem of problems) {
    const id = `${parseSubject(problem.subject).kind} ${problem.cause}`;
    const list = under.get(busOf.get(problem.subject)) ?? alike.get(id) ?? alike.set(id, []).get(id);
    list.push(problem);
  }
  const group = (id, members) => ({
    id,
    problems: members,
    under: members.flatMap(({ subject, cause }) => (cause === "down" ? under.get(subject) : [])),
  });
  return [...alike].flatMap(([id, members]) =>
    members.length >= LEAST_IN_GROUP ? [group(id, members)] : members.map((one) => group(one.subject, [one])),
  );
}

/** Gives `toneOf(kind, name, isActive)`. A source is no better than the links that feed it. */
export function toneFinder({ problems, links }) {
  const tones = new Map(problems.map(({ subject, severity }) => [subject, severity]).reverse());
  const feeds = new Map();
  for (const link of links.filter(({ kind }) => kind !== "bus")) {
    for (const name of link.streams)
      (feeds.get(name) ?? feeds.set(name, []).get(name)).push(link.health.state);
  }
  for (const [name, states] of feeds) {
    if (states.includes("down")) tones.set(`source ${name}`, states.includes("up") ? "warning" : "error");
  }
  return (kind, name, isActive) => tones.get(`${kind} ${name}`) ?? (isActive ? "ok" : "idle");
}

const sentence = ({ subject, message }) => [
  h("a", { href: href(routeOf(subject)) }, h("b", named(subject))),
  " ",
  message,
];

function groupElement({ id, problems, under }) {
  const [first] = problems;
  const { kind } = parseSubject(first.subject);
  const isSingle = problems.length === 1;
  const members = isSingle ? under : [...problems, ...under];
  const devices = new Set(under.map(({ subject }) => subject)).size;
  const kinds = kind === "bus" ? "buses" : `${kind}s`;
  const chips = members
    .slice(0, MAX_CHIPS)
    .map(({ subject }) => chip(routeOf(subject), parseSubject(subject).name || subject));
  return h(
    `div.problem.${first.severity}`,
    h(
      "p",
      !isSingle && [h("b", `${count(problems.length)} ${kinds}`), " have the same problem. The first: "],
      sentence(first),
      devices > 0 && h("span.note", ` (with ${counted(devices, "device")})`),
    ),
    members.length > 0 &&
      h(
        "div.chips",
        !isOpen(id) && chips,
        toggler(id, `Show all ${count(members.length)}`),
        isOpen(id) && members.map((member) => h("p.member", sentence(member))),
      ),
  );
}

export const problemList = ({ groups }) => some("problems", groups, MAX_GROUPS, groupElement);

export const problemsOf = ({ status }, isAbout) =>
  status.problems
    .filter(({ subject }) => isAbout(routeOf(subject)))
    .map((problem) => h(`p.problem.${problem.severity}`, sentence(problem)));
