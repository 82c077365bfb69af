// The trial in focus (what was shown, what was decoded, the best match or generated picture), and the recent ones.
import { byId, counted, draw, h, image, name, picture, ranked, tile, title } from "./parts.js";

const MARKS = { hit: "✓", miss: "✗" };
const NO_ANSWER = { calibrating: "calibrating", dropped: "dropped", unfamiliar: "no answer" };
const FLAGS = {
  flat: "flat channel",
  railed: "railed channel",
  noisy: "noisy channel",
  nan: "channel without numbers",
  unfamiliar: "unfamiliar signal",
  unlocked: "not locked to a marker",
};

/** One of calibrating, dropped, unfamiliar, early, hit, miss and unscored. Only a hit or a miss is a verdict. */
function outcomeOf({ early, final, dropped }) {
  if (dropped) return dropped === "calibrating" ? "calibrating" : "dropped";
  if ((final ?? early).flags.includes("unfamiliar")) return "unfamiliar";
  if (!final) return "early";
  if (!final.shown) return "unscored";
  return final.shown.rank === 1 ? "hit" : "miss";
}

/** The first candidate. An unfamiliar signal makes all equally likely, so none is put forward. */
const bestOf = (trial) => (outcomeOf(trial) in NO_ANSWER ? null : (trial.final ?? trial.early).top[0]);

export const shownName = (trial) => (trial.final ?? trial.early)?.shown?.concept ?? trial.marker ?? "no marker";

/** The id of the picture on the screen. A question's marker need not name it, and a class is no picture. */
function shownId(state, trial) {
  const shown = (trial.final ?? trial.early)?.shown;
  return shown && !state.status?.classes ? shown.id : trial.marker;
}

export function drawTrials(state, recording, recent, trial) {
  const key = [recording, state.pictures, trial.trial];
  const phase = [...key, trial.early?.window_ms, outcomeOf(trial), Boolean(trial.final)];
  draw(byId("seen"), [...key, shownName(trial)], () => trial.marker !== null && seen(state, trial));
  draw(byId("decoded"), phase, () => decoded(state, trial));
  if (state.generated) draw(byId("result"), [state.generated.url, state.pictures], () => generated(state));
  else draw(byId("result"), phase, () => retrieved(state, trial));
  drawStrip(state, recording, recent, trial);
}

/** Each recent trial above its best match. The strip holds as many as fit, with the newest on the right. */
function drawStrip(state, recording, recent, focus) {
  draw(byId("strip"), recent.length, () => recent.map(() => h("li")));
  const cells = [...byId("strip").children];
  recent.toReversed().forEach((trial, place) => {
    const [cell, outcome, best] = [cells[place], outcomeOf(trial), bestOf(trial)];
    draw(cell, [recording, trial.trial, shownName(trial), best?.id, outcome, state.pictures], () => [
      tile(state, shownId(state, trial), shownName(trial)),
      best ? tile(state, best.id, best.concept) : tile(state, null, NO_ANSWER[outcome]),
      h("b.mark", MARKS[outcome]),
    ]);
    Object.assign(cell, { hidden: false, className: trial.trial === focus.trial ? `${outcome} focus` : outcome });
  });
  for (const cell of cells.filter(({ offsetTop }) => offsetTop > cells[0].offsetTop)) cell.hidden = true;
}

/** A large picture over its name, or the name alone. */
const portrait = (state, id, text) => h("div.portrait", picture(state, id, ""), h("p.caption", name(text)));

function seen(state, trial) {
  const markerSaysMore = trial.marker !== shownName(trial); // as `face/01` does than `face`
  return [
    title("Shown", h("small", `trial ${trial.trial}`)),
    portrait(state, shownId(state, trial), shownName(trial)),
    state.status?.classes && h("p.caption.marker", markerSaysMore && name(trial.marker)),
  ];
}

function decoded(state, trial) {
  const { early, final, dropped } = trial;
  const phases = h(
    "span.phases",
    early && h(final || dropped ? "span.phase" : "span.phase.early", `early · ${early.window_ms} ms`),
    final && h("span.phase.final", `final · ${final.window_ms} ms`),
  );
  const body = bestOf(trial) ? candidates(state, trial) : noAnswer(state, trial);
  return [title("Decoded from EEG", phases), body, remarks(trial)];
}

function candidates(state, { early, final }) {
  const row = (candidate) => {
    const before = final && early?.top.find(({ id }) => id === candidate.id);
    const node = ranked(state, candidate, before?.p ?? null);
    node.classList.toggle("early", !final);
    if (final?.shown?.id === candidate.id) node.classList.add(final.shown.rank === 1 ? "hit" : "truth");
    else if (final?.shown && candidate === final.top[0]) node.classList.add("miss");
    return node;
  };
  return h("ol.ranking", (final ?? early).top.slice(0, 5).map(row));
}

function noAnswer(state, trial) {
  const outcome = outcomeOf(trial);
  const explained = (heading, what, fix) =>
    h(`div.no-answer.${outcome}`, h("strong", heading), h("p", what), h("p", fix));
  if (outcome === "unfamiliar") {
    return explained("No answer", "The signal is far from the model's.", "Check the cap and the channels.");
  }
  const { what, fix } = state.reasons[trial.dropped] ?? {};
  return explained(outcome === "calibrating" ? "Calibrating" : "Dropped", what, fix);
}

function remarks(trial) {
  const outcome = outcomeOf(trial);
  const answer = trial.dropped ? null : (trial.final ?? trial.early);
  return h(
    "p.remarks",
    outcome === "hit" && h("span.verdict.hit", "✓ Correct"),
    outcome === "miss" && h("span.verdict.miss", `✗ Wrong: the stimulus came in at rank ${answer.shown.rank}`),
    answer?.flags.map((flag) => h("span.chip", FLAGS[flag] ?? flag)),
    bestOf(trial) && trial.early && trial.final && h("small.key", h("u"), "early answer"),
  );
}

function retrieved(state, trial) {
  const best = bestOf(trial);
  const body = best ? portrait(state, best.id, best.concept) : h("div.portrait", h("p.empty", "None"));
  body.classList.add(outcomeOf(trial));
  return [title("Best match", h("small", "from the gallery")), body];
}

/** The renderer runs behind the answers, so its picture comes with its own trial's stimulus. */
function generated(state) {
  const { trial, question, marker, repetitions } = state.generated.image;
  const origin = h("small", `from ${counted(repetitions, "trial")}`, marker !== null && " of");
  const caption = h("div.origin", origin, marker !== null && tile(state, marker, marker));
  return [
    title("Generated", h("small", question === null ? `trial ${trial}` : `question ${question}`)),
    h("div.portrait.generated", image(state.generated.url, "Generated picture"), caption),
  ];
}
