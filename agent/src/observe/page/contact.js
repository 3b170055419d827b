// Polls the agent, and knows how old its last answer is.

import { clock, span } from "./format.js";
import { takeSample } from "./rates.js";

const POLL_MS = 2000;
const HIDDEN_POLL_MS = 5000;
/** An answer that takes longer counts as lost contact, though it is still waited for. */
const SLOW_MS = 4000;
const GIVE_UP_MS = 25000;

let status = null;
let answeredAt = 0;
let failure = null;
/** What a view has asked for beside the status, and the address of that view. */
let answers = {};
let answersFor = null;
let timer = null;
let isAsking = false;
let asksAgain = false;
let refresh = null;

/** `now` is the agent's clock, which runs on while it is silent, so that ages stay true. */
export function contact() {
  const silence = Date.now() - answeredAt;
  const now = status && status.taken_at + (failure ? silence : 0);
  const since = status && ` since ${clock(answeredAt, Date.now())}, ${span(silence)} ago`;
  const lost = failure && `No contact with the agent${since ?? ""}: ${failure}`;
  return { status, now, lost, answers: answersFor === location.hash ? answers : {} };
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

async function ask(needs) {
  status = await get("api/status");
  answeredAt = Date.now();
  takeSample(status);
  // A hidden tab shows only its title.
  if (document.hidden) return;
  const address = location.hash;
  const answer = async ([name, path]) => [
    name,
    await (Array.isArray(path) ? Promise.all(path.map(get)) : get(path)),
  ];
  answers = Object.fromEntries(await Promise.all(Object.entries(needs(status)).map(answer)));
  answersFor = address;
}

/** `needs(status)` names the paths that the view wants. `draw` is called after each change. */
export function follow(needs, draw) {
  refresh = async () => {
    isAsking = true;
    asksAgain = false;
    const slow = setTimeout(() => (failure = "it does not answer."), SLOW_MS);
    try {
      await ask(needs);
      failure = null;
    } catch (error) {
      // Browsers have their own words for a connection that fails or times out.
      failure = error.constructor === Error ? error.message : "it cannot be reached.";
    }
    clearTimeout(slow);
    isAsking = false;
    refreshSoon(asksAgain ? 0 : document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    draw();
  };
  setInterval(() => failure && draw(), 1000);
  refresh();
}

export function refreshSoon(milliseconds) {
  clearTimeout(timer);
  if (isAsking) asksAgain = true;
  else timer = setTimeout(refresh, milliseconds);
}
