// Accuracy, the question, repetitions, learning, and latency with drops. A panel that cannot fill is hidden.
import { bar, byId, count, counted, curve, draw, h, name, ranked, title } from "./parts.js";
import { shownName } from "./trials.js";

const percent = (share) => `${(share * 100).toFixed(share > 0 && share < 0.001 ? 3 : 1)}%`;

export function drawPanels(state, trial, question) {
  const { score, since, status, pictures, latencies_ms, totals } = state;
  draw(byId("accuracy"), [score, since, status?.simulated, status?.verdict], () => accuracy(state));
  draw(byId("question"), [question, state.decisions, status?.confidence, pictures], () => question && asked(state, question));
  draw(byId("evidence"), [status?.pooling, trial?.marker, trial?.evidence, pictures], () => repetitions(state, trial));
  draw(byId("learning"), status?.learning, () => status?.learning && learning(status.learning));
  draw(byId("timing"), [latencies_ms, status?.latency_ms, totals], () => (totals || latencies_ms.length) && timing(state));
}

function accuracy({ score, since, status }) {
  if (!score.trials && !since.before) return null;
  const { trials, rates, balanced, auc, unfamiliar } = score;
  const measure = (label, value, chance, format) =>
    h(
      value > chance ? "div.measure.hit" : "div.measure",
      h("span", label),
      h("b", format(value)),
      h("small", `chance ${format(chance)}`),
      bar(value, chance),
    );
  const clock = new Date(since.time * 1000).toLocaleTimeString([], { timeStyle: "medium" });
  return [
    title(status?.simulated ? "Simulated accuracy" : "Accuracy", h("small", counted(trials, "single trial"))),
    auc !== null && measure("AUC", auc, 0.5, (area) => area.toFixed(2)),
    balanced && measure("balanced", balanced.accuracy, balanced.chance, percent),
    rates.map((rate) => measure(`top-${rate.k}`, rate.accuracy, rate.chance, percent)),
    h(
      "div.notes",
      unfamiliar && h("small.unanswered", `${count(unfamiliar)} had no answer. As in evaluate, their ranks count.`),
      h("small", "Chance is guessing, or naming the commonest."),
      h("small.since", `Since ${since.words}, at ${clock}.`),
      since.before && h("small", `Before that: ${since.before}.`),
      status?.verdict && h("small", `Audit of the training data: ${status.verdict}.`),
    ),
  ];
}

function asked(state, { decision: { question, cue, trials, top, final, sure }, evidence, right }) {
  const { attention, classes, confidence = null } = state.status ?? {};
  const choices = top.slice(0, 3).map((choice) => ranked(state, choice, confidence));
  const [tone, mark] = right === null ? ["", ""] : right ? [".hit", "✓ "] : [".miss", "✗ "];
  if (tone) choices[0].className = tone.slice(1);
  const verdict = sure ? [`${mark}Decided: `, name(top[0].concept)] : final ? "Closed undecided" : "Gathering evidence…";
  const what = attention ? "Which one is attended to?" : `Which ${classes ? "class" : "picture"} is being repeated?`;
  return [
    title(`Question ${question}`, h("small", counted(trials, "trial"))),
    h("small.asked", what, confidence && ` Threshold: ${+(100 * confidence).toFixed(4)}%.`),
    h("p.line.cue", cue === null ? "No cue" : ["Cue: ", name(top.find(({ id }) => id === cue)?.concept ?? cue)]),
    h(`p.line.verdict${final ? tone : ".early"}`, verdict),
    h("ol.ranking", choices),
    curve([0, ...evidence], 0, 1, confidence),
    h("small.line", state.decisions),
  ];
}

function repetitions(state, trial) {
  if (!state.status?.pooling || !trial || trial.marker === null) return null;
  const shown = (trial.final ?? trial.early)?.shown;
  const row = ({ repetitions: n, best }) => {
    const node = ranked(state, best);
    node.prepend(h("small", `${n}×`));
    node.classList.toggle("hit", best.id === (shown?.id ?? trial.marker));
    return node;
  };
  const rows = trial.evidence.map(row);
  return [
    title("Repetitions"),
    h("small.line", rows.length ? name(shownName(trial)) : "Evidence is pooled when a gallery picture repeats"),
    h("ol.ranking", rows),
  ];
}

function learning({ trials, refits, kept }) {
  return [
    title("Learning"),
    h("p.figure", h("b", count(trials)), h("small", "trials learned from")),
    h("p.figure", h("b", `${count(kept)} of ${count(refits)}`), h("small", "refits put to use")),
  ];
}

function timing({ latencies_ms, reasons, totals, lost, status }) {
  const { p50, p99 } = status?.latency_ms ?? {};
  const drop = ([reason, n]) =>
    h("p.fault.dropped", h("b", `${count(n)} dropped: `), `${reasons[reason].what} `, h("small", reasons[reason].fix));
  return [
    p50 ? title("Latency", h("small", "last sample to answer")) : title("Trials"),
    p50 && h("p.figure", h("b", `${p50.toFixed(1)} ms`), h("small", `median; p99 ${p99.toFixed(1)} ms`)),
    p50 && curve(latencies_ms, 0, Math.max(...latencies_ms, 0.001)),
    h("small", totals),
    Object.entries(lost).map(drop),
  ];
}
