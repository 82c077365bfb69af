// The lower row: accuracy, evidence, channels, latency and drops.
import { byId, count, draw, h, percent, probability, sized, svg, tile } from "./dom.js";

const REASONS = {
  gap: "samples were lost",
  nan: "samples were not numbers",
  incomplete: "the signal does not cover the window",
  late: "the marker came too late",
  clock: "marker and EEG clocks disagree",
  stalled: "the EEG stopped",
  overload: "too many trials at once",
  calibrating: "used for calibration",
  stopped: "the server stopped",
};

export function drawPanels(state, trial) {
  const { score, status, latencies_ms } = state;
  draw(byId("accuracy"), [score, status?.simulated, status?.verdict], () => accuracy(score, status));
  draw(byId("evidence"), [state.pictures, trial?.marker, trial?.evidence], () => evidence(state, trial));
  draw(byId("scalp"), status?.channels ?? [], () => scalp(status?.channels ?? [], state.scalp));
  draw(byId("timing"), [latencies_ms, status?.latency_ms, status?.counts], () => timing(latencies_ms, status));
}

function accuracy({ trials, rates, majority }, status) {
  const rate = ({ k, accuracy, chance }) =>
    h(
      "div.rate",
      h("span", `top-${k}`),
      h("b", percent(accuracy)),
      sized(h("div.bar", h("i"), h("u")), { p: accuracy, before: chance }),
      h("small", `chance ${percent(chance)}`),
    );
  return [
    h("h2", status?.simulated ? "Simulated accuracy" : "Accuracy", h("small", `${count(trials)} single trials`)),
    h("div.rates", rates.length ? rates.map(rate) : h("p.empty", "Needs markers that name a gallery entry")),
    majority && h("p.note.warn", `Always naming the commonest stimulus gives ${percent(majority)}`),
    status?.verdict && h("p.note", `Audit of the training data: ${status.verdict}`),
  ];
}

function evidence(state, trial) {
  const shown = (trial?.final ?? trial?.early)?.shown;
  const step = ({ repetitions, best }) =>
    h(
      best.id === (shown?.id ?? trial.marker) ? "li.hit" : "li",
      sized(h("div.column", h("span", probability(best.p)), h("i")), { p: best.p ?? 0 }),
      tile(state, best.id, best.concept),
      h("small", `${repetitions}×`),
    );
  const steps = trial?.evidence ?? [];
  return [
    h("h2", "Repetitions", steps.length > 0 && h("small", shown?.concept ?? trial.marker)),
    steps.length ? h("ol.steps", steps.map(step)) : h("p.empty", "Evidence is pooled when a picture repeats"),
  ];
}

function scalp(channels, positions) {
  const unplaced = channels.filter(({ name }) => !Object.hasOwn(positions, name));
  const side = Math.ceil(Math.sqrt(unplaced.length));
  const placed = channels.length > 2 * unplaced.length;
  const dot = (channel) => {
    const index = unplaced.indexOf(channel);
    const grid = [((index % side) + 0.5) / side, (Math.floor(index / side) + 0.5) / side].map((at) => 2 * at - 1);
    const [x, y] = index < 0 ? positions[channel.name] : [grid[0], -grid[1]];
    const r = 0.085 * Math.min(1.3, Math.max(0.6, Math.sqrt(channel.level)));
    const title = svg("title", {}, `${channel.name}: ${channel.state}, ${channel.level.toFixed(1)}× its usual level`);
    return svg("circle", { cx: x, cy: -y, r: channel.state === "ok" ? r : 0.11, class: channel.state }, title);
  };
  const head = svg("path", { class: "head", d: "M-.17-1.13L0-1.36.17-1.13A1.14 1.14 0 1 1-.17-1.13Z" });
  const dots = (placed ? channels.filter((channel) => !unplaced.includes(channel)) : unplaced).map(dot);
  const bad = channels.filter(({ state }) => state !== "ok");
  const faults = bad.slice(0, 5).map(({ name, state }) => h(`li.${state}`, `${name} ${state}`));
  const good = `${channels.length - bad.length} of ${channels.length} good`;
  return [
    h("h2", "Channels", channels.length > 0 && h("small", good)),
    h(
      "div.map",
      svg("svg", { viewBox: "-1.4 -1.42 2.8 2.84" }, (placed || !channels.length) && head, dots),
      bad.length > 0 && h("ul", faults, bad.length > 5 && h("li", `${bad.length - 5} more`)),
    ),
  ];
}

function timing(latencies, status) {
  const top = Math.max(...latencies, 0.001);
  const points = latencies.map((ms, index) => `${100 - latencies.length + index + 1},${29 - (28 * ms) / top}`);
  const trace = svg("polyline", { points: points.join(" ") });
  const ms = (value) => (value === undefined ? "–" : `${value.toFixed(1)} ms`);
  const drop = ([reason, n]) =>
    Object.assign(h("span.chip.bad", `${count(n)} ${reason}`), { title: REASONS[reason] ?? "" });
  const drops = Object.entries(status?.drops ?? {}).map(drop);
  const { p50, p99 } = status?.latency_ms ?? {};
  const { answered = 0, dropped = 0, ignored = 0 } = status?.counts ?? {};
  return [
    h("h2", "Latency", h("small", "last sample to answer")),
    h("p.figure", h("b", ms(p50)), h("small", `median\np99 ${ms(p99)}`)),
    svg("svg", { class: "trace", viewBox: "0 0 100 30", preserveAspectRatio: "none" }, trace),
    h("p.note", `${count(answered)} answered · ${count(dropped)} dropped`),
    h("p.drops", drops, ignored > 0 && h("span.chip.note", `${count(ignored)} other markers`)),
  ];
}
