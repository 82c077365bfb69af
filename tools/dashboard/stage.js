// The trial in focus, the generated picture, and the strip of recent trials.
import { byId, draw, h, image, probability, sized, tile } from "./dom.js";

const ROWS = 5;
const FLAGS = {
  flat: "flat channel",
  railed: "railed channel",
  noisy: "noisy channel",
  blink: "blink",
  unfamiliar: "unfamiliar signal: is the cap on?",
  extrapolated: "extrapolated",
  unlocked: "not locked to a marker",
};

const answerOf = (trial) => (trial.dropped ? null : (trial.final ?? trial.early));
const nameOf = (trial) => (trial.final ?? trial.early)?.shown?.concept ?? trial.marker ?? "unknown";

/** An unfamiliar signal makes every candidate equally likely, so none is put forward. */
function bestOf(trial) {
  const answer = answerOf(trial);
  return answer && !answer.flags.includes("unfamiliar") ? answer.top[0] : null;
}

export function drawStage(state, trial) {
  const key = [state.run, state.session, state.pictures, trial?.trial];
  const phase = [...key, trial?.early?.window_ms, Boolean(trial?.final), trial?.dropped];
  byId("seen-note").textContent = trial ? `trial ${trial.trial}` : "";
  draw(byId("seen-body"), [...key, trial && nameOf(trial)], () =>
    trial ? [tile(state, trial.marker, nameOf(trial)), h("p.caption", nameOf(trial))] : h("div.tile"),
  );
  draw(byId("phases"), phase, () => trial && phases(trial));
  draw(byId("top"), phase, () => (trial ? candidates(state, trial) : h("li.empty", "No trial yet")));
  draw(byId("remarks"), phase, () => trial && remarks(trial));
  if (state.generated) draw(byId("result"), state.generated.url, () => generated(state));
  else draw(byId("result"), phase, () => retrieved(state, trial));
}

function phases({ early, final, dropped }) {
  return [
    early && h(final || dropped ? "span.phase" : "span.phase.early", `early · ${early.window_ms} ms`),
    final && h("span.phase.final", `final · ${final.window_ms} ms`),
  ];
}

function candidates(state, trial) {
  const answer = answerOf(trial);
  if (!answer) return h("li.empty.bad", `Dropped: ${trial.dropped}`);
  return answer.top.slice(0, ROWS).map(({ id, concept, score, p }) => {
    const before = answer.final ? trial.early?.top.find((other) => other.id === id)?.p : null;
    const bar = h("div.bar", h("i"), before != null && h("u"));
    const row = h(
      "li",
      tile(state, id, concept),
      h("span.name", concept),
      h("span.p", p === null ? `score ${score.toFixed(2)}` : probability(p)),
      p !== null && sized(bar, { p, before: before ?? 0 }),
    );
    row.classList.toggle("early", !answer.final);
    row.classList.toggle("hit", answer.final && id === answer.shown?.id);
    return row;
  });
}

function remarks(trial) {
  const answer = answerOf(trial);
  const rank = answer?.final && answer.shown?.rank;
  return [
    rank && h(rank === 1 ? "span.good" : "span", rank === 1 ? "✓ Correct" : `The stimulus came in at rank ${rank}`),
    ...(answer?.flags ?? []).map((flag) => h("span.chip", FLAGS[flag] ?? flag)),
    trial.early && trial.final && h("span.key", h("u"), "early answer"),
  ];
}

function retrieved(state, trial) {
  const best = trial && bestOf(trial);
  return [
    h("h2", "Best match", h("small", "from the gallery")),
    h("div", best ? [tile(state, best.id, best.concept), h("p.caption", best.concept)] : h("div.tile")),
  ];
}

/** The renderer runs behind the answers, so its picture comes with its own trial's stimulus. */
function generated(state) {
  const { url, image: { trial, marker, repetitions } } = state.generated;
  const picture = h("div.tile.generated", image(url, "Generated picture"));
  if (marker !== null) picture.append(h("div.inset", tile(state, marker, marker), h("small", "shown")));
  return [
    h("h2", "Generated", h("small", `trial ${trial}`)),
    h("div", picture, h("p.caption.plain", repetitions > 1 ? `from ${repetitions} repetitions` : "from one trial")),
  ];
}

export function drawStrip(state, focus) {
  const strip = byId("strip");
  const wanted = new Map(state.trials.map((trial) => [`${state.run} ${state.session} ${trial.trial}`, trial]));
  const cells = new Map([...strip.children].map((cell) => [cell.dataset.key, cell]));
  for (const [key, cell] of cells) if (!wanted.has(key)) cell.remove();
  [...wanted].forEach(([key, trial], place) => {
    const cell = cells.get(key) ?? strip.appendChild(h("li"));
    const best = bestOf(trial);
    cell.dataset.key = key;
    cell.style.order = place;
    cell.className = trial.dropped ? "dropped" : !trial.final ? "early" : trial.final.shown?.rank === 1 ? "hit" : "";
    cell.classList.toggle("focus", trial.trial === focus?.trial);
    draw(cell, [nameOf(trial), best?.id, trial.dropped, state.pictures], () => [
      tile(state, trial.marker, nameOf(trial)),
      best ? tile(state, best.id, best.concept) : tile(state, null, trial.dropped ?? "?"),
    ]);
  });
}
