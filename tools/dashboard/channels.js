// The electrodes: where they lie, which to fix and how, and the signal of each.
import { byId, counted, curve, draw, h, name, svg, title } from "./parts.js";

const MICROVOLTS = 50; // from a trace's middle to its edge
const LOUD_MAINS = 20; // µV
const HEAD = "M-.17-1.13L0-1.36.17-1.13A1.14 1.14 0 1 1-.17-1.13Z";

export function drawChannels(state, channels, trace) {
  const states = channels.map((channel) => [channel.name, channel.state]);
  draw(byId("health"), states, () => health(state, channels));
  const bad = channels.filter((channel) => channel.state !== "ok").length;
  draw(byId("alarm"), bad, () => bad > 0 && counted(bad, "bad channel")); // on a small screen the panel is far down
  drawTraces(channels, trace);
  byId("traces").hidden = byId("scale").hidden = !channels.length;
}

function health({ faults, scalp }, channels) {
  if (!channels.length) return [title("Channels"), h("p.empty", "No signal to judge")];
  const good = channels.filter((channel) => channel.state === "ok").length;
  const fault = ({ state, names, advice }) =>
    h(`p.fault.${state}`, h("b", name(`${names.join(", ")}: ${state}. `)), h("small", `${advice.what} ${advice.fix}`));
  return [
    title("Channels", h("small", `${good} of ${channels.length} good`)),
    h("div.map", head(channels, scalp), faults.length > 0 && h("div.faults", faults.map(fault))),
  ];
}

/** The channels whose place is known, nose up. */
function head(channels, positions) {
  const placed = channels.filter((channel) => Object.hasOwn(positions, channel.name));
  if (!placed.length) return null;
  const dot = ({ name: label, state }) => {
    const [right, front] = positions[label];
    return svg("circle", { cx: right, cy: -front, r: state === "ok" ? 0.08 : 0.12, class: state });
  };
  return svg("svg", { viewBox: "-1.45 -1.42 2.9 2.84" }, svg("path", { class: "head", d: HEAD }), placed.map(dot));
}

/** The rows stay, and only their contents change, so that the list keeps its scroll position. */
function drawTraces(channels, trace) {
  const list = byId("traces");
  draw(list, channels.length, () => channels.map(() => h("li")));
  channels.forEach((channel, index) => {
    const row = list.children[index];
    const microvolts = trace?.microvolts[trace.channels.indexOf(channel.name)] ?? [];
    row.className = channel.state;
    draw(row, [channel, trace?.run, trace?.seq], () => [
      name(channel.name),
      curve(microvolts, -MICROVOLTS, MICROVOLTS),
      h("small", channel.state === "nan" ? "–" : `${channel.level.toFixed(channel.level < 10 ? 1 : 0)}×`),
      h(channel.mains > LOUD_MAINS ? "small.loud" : "small", `${Math.round(channel.mains)} µV`),
    ]);
  });
}
