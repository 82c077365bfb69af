// Follows the feed and redraws the page from its newest snapshot.
import { byId, draw, h, withToken } from "./dom.js";
import { drawPanels } from "./panels.js";
import { drawStage, drawStrip } from "./stage.js";

const HOLD_MS = 1400; // five trials a second cannot be read, so a finished one stays in focus this long
const PATIENCE_MS = 4000; // the feed sends at least once a second

let state = null;
let heard = performance.now();
let lost = false;
let focus = { session: null, trial: null, finished: null };

/** Follow one trial from early to final, hold it, then take the newest. Right or wrong plays no part. */
function refocus(now) {
  const session = `${state.run} ${state.session}`;
  const updated = session === focus.session && state.trials.find(({ trial }) => trial === focus.trial?.trial);
  const newest = state.trials.at(-1) ?? null;
  const done = focus.finished === null ? !updated : now - focus.finished > HOLD_MS;
  if (session !== focus.session || (done && newest?.trial !== focus.trial?.trial)) {
    focus = { session, trial: newest, finished: null };
  } else if (updated) focus.trial = updated;
  if (focus.trial?.final || focus.trial?.dropped) focus.finished ??= now;
}

/** The header's word, and what to say over the page if it is not live. */
function condition(now) {
  if (lost || now - heard > PATIENCE_MS) {
    return ["offline", "Nothing is arriving", "The page cannot reach cogstream dashboard. It keeps trying."];
  }
  if (state?.link === "silent") {
    return ["silent", "Nothing is arriving", `No message from ${state.endpoint}. Is cogstream serve running?`];
  }
  const { state: name = "connecting", detail = "" } = state?.status ?? {};
  const title = { stalled: "No EEG is arriving", stopped: "The server has stopped" }[name];
  return [name, title, detail];
}

function render() {
  const now = performance.now();
  const [name, title, detail] = condition(now);
  byId("state").textContent = document.body.dataset.state = name;
  byId("detail").textContent = title ? "" : detail;
  byId("notice").hidden = !title;
  draw(byId("notice"), [title, detail], () => [h("strong", title), h("span", detail)]);
  if (!state) return;
  const warnings = state.status?.warnings ?? [];
  byId("simulated").hidden = !state.status?.simulated;
  draw(byId("warnings"), warnings, () => warnings.map((warning) => h("p", warning)));
  refocus(now);
  drawStage(state, focus.trial);
  drawStrip(state, focus.trial);
  drawPanels(state, focus.trial);
}

let queued = false;
function redraw() {
  if (queued) return;
  queued = true;
  requestAnimationFrame(() => {
    queued = false;
    render();
  });
}

function follow() {
  const feed = new EventSource(withToken("feed"));
  feed.onmessage = ({ data }) => {
    [state, heard, lost] = [JSON.parse(data), performance.now(), false];
    redraw();
  };
  feed.onerror = () => {
    lost = true;
    if (feed.readyState === EventSource.CLOSED) setTimeout(follow, 1000); // the browser has given up
  };
}

follow();
setInterval(redraw, 250);
