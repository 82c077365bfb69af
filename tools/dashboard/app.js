// Asks the dashboard for its newest snapshot, over and over, and redraws the page from it.
// A browser allows six open connections to one host, so a page that held the feed open would lock out a seventh tab.
import { drawChannels } from "./channels.js";
import { drawPanels } from "./panels.js";
import { byId, draw, h, withToken } from "./parts.js";
import { drawTrials } from "./trials.js";

const [STATE_MS, TRACE_MS, RETRY_MS, TIMEOUT_MS] = [80, 200, 500, 4000];
const NEXT_STEP = "For a result with intervals, run `cogstream evaluate` on a recording of the session.";
let state = null;
let trace = null;

/** Five trials a second cannot be read. So follow one item to its end, dwell on it, and then take the newest.
 *  Right or wrong plays no part. The function takes the items, oldest first, and what their numbers count in. */
function follower(dwellMs, numberOf, hasEnded) {
  let [followed, item, endedAt] = [null, null, null];
  return (items, recording) => {
    const updated = recording === followed && item && items.find((each) => numberOf(each) === numberOf(item));
    const isDwelling = recording === followed && endedAt !== null && performance.now() - endedAt < dwellMs;
    const isRunning = updated && endedAt === null;
    if (isRunning || isDwelling || updated === items.at(-1)) item = updated || item;
    else [followed, item, endedAt] = [recording, items.at(-1), null];
    if (item && hasEnded(item)) endedAt ??= performance.now();
    return item;
  };
}
const followTrial = follower(1400, (trial) => trial.trial, (trial) => trial.final || trial.dropped);
const followQuestion = follower(2500, ({ decision }) => decision.question, ({ decision }) => decision.final);

/** `{ value }`, or `{ failure }`, which has the dashboard's words as `refusal` if it was reached and said no. */
async function ask(route) {
  try {
    const response = await fetch(withToken(route), { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) return { value: await response.json() };
    return { failure: { refusal: response.status === 403 && (await response.text()) } };
  } catch {
    return { failure: {} };
  }
}

/** The header's word, and either a `detail` beside it, or the `heading` and `lines` of a notice that nothing is live. */
function condition(failure) {
  const notice = (word, heading, ...lines) => ({ word, heading, lines });
  const { state: word, detail } = state?.status ?? { state: "connecting" };
  if (failure?.refusal) return notice("locked", "This page is not admitted", failure.refusal);
  if (state?.farewell) return notice("ended", "The demo has ended", ...state.result, state.farewell);
  if (state?.problem) return notice("unreadable", "The server's messages cannot be read", state.problem);
  if (word === "stopped" && detail) return notice("failed", "The server has failed", detail, ...state.result);
  if (word === "stopped") return notice("ended", "The server has stopped", ...state.result, NEXT_STEP);
  if (failure) return notice("offline", "Nothing is arriving", "The page cannot reach the dashboard. It keeps trying.");
  if (state.link === "silent") {
    return notice("silent", "Nothing is arriving", `No message from ${state.endpoint}. Is \`cogstream serve\` running?`);
  }
  return word === "stalled" ? notice(word, "No EEG is arriving", detail) : { word, detail };
}

/** A sentence in which `commands` are set as code. */
const sentence = (text, selector = "p") => h(selector, text.split("`").map((part, k) => (k % 2 ? h("code", part) : part)));

function render(failure) {
  const { word, detail, heading, lines } = condition(failure);
  Object.assign(document.body.dataset, { state: word, trouble: Boolean(heading) && word !== "ended" });
  draw(byId("state"), word, () => word);
  draw(byId("detail"), detail, () => detail);
  draw(byId("notice"), [heading, lines], () => heading && [h("strong", heading), lines.map((line) => sentence(line))]);
  if (!state) return;
  const { status, warnings } = state;
  byId("main").hidden = false;
  byId("simulated").hidden = !status?.simulated;
  draw(byId("warnings"), warnings, () => warnings.map((text) => sentence(text, text === status?.unreliable ? "p.unreliable" : "p")));
  const recording = `${state.run} ${state.session} ${status?.source}`;
  const recent = state.trials.filter(({ dropped }) => dropped !== "stopped"); // end on the last answer
  const trial = followTrial(recent, recording);
  byId("answers").hidden = !trial;
  if (trial) drawTrials(state, recording, recent, trial);
  drawPanels(state, trial, followQuestion(state.questions, recording));
  drawChannels(state, heading ? [] : (status?.channels ?? []), trace); // the last known health may no longer be true
}

async function pollState() {
  const { value, failure } = await ask("state");
  setTimeout(pollState, failure ? RETRY_MS : STATE_MS);
  state = value ?? state;
  render(failure);
}

async function pollTrace() {
  trace = !document.hidden && state?.status?.channels.length ? (await ask("trace")).value : null;
  setTimeout(pollTrace, TRACE_MS);
}

pollState();
pollTrace();
