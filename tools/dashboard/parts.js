// What the page is built from. Text from the stream enters it only as text nodes and attribute values, never as markup.
const token = new URLSearchParams(location.search).get("token");
const drawn = new WeakMap();
const failed = new Set(); // the URLs of pictures that did not load the last time
const RETRY_MS = 1500;

export const byId = (id) => document.getElementById(id);
export const withToken = (url) => (token ? `${url}${url.includes("?") ? "&" : "?"}token=${encodeURIComponent(token)}` : url);
export const count = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const title = (text, ...beside) => h("div.title", h("h2", text), beside);
const present = (children) => children.flat(Infinity).filter(Boolean);

/** `h("li.hit.early", ...children)`. Children that are false, null or empty are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = Object.assign(document.createElement(tag), { className: classes.join(" ") });
  node.append(...present(children));
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

/** Set CSS variables, through which the style sheet sizes bars and names. */
function sized(node, variables) {
  for (const [name, value] of Object.entries(variables)) node.style.setProperty(`--${name}`, value);
  return node;
}

/** Fill `node` with `build()`, unless it was last filled for an equal `key`. With nothing to show, it is hidden. */
export function draw(node, key, build) {
  const text = JSON.stringify([key]);
  if (drawn.get(node) === text) return;
  drawn.set(node, text);
  node.replaceChildren(...present([build()]));
  node.hidden = !node.hasChildNodes();
}

/** A name in full. Its type shrinks as it grows, and it wraps between words, also in `face/01`. */
export function name(text) {
  const words = text.split(/(?<=[\s/_+-])/);
  const longest = Math.max(...words.map((word) => word.length));
  return sized(h("span.name", words.map((word) => [word, h("wbr")])), { longest, letters: text.length });
}

/** The picture at `url`. While it does not load, `standIn` has its place, and it is tried again. */
export function image(url, alt, standIn = new Text()) {
  const node = Object.assign(new Image(), { src: withToken(url), alt, decoding: "sync" });
  node.onload = () => {
    failed.delete(url);
    standIn.replaceWith(node);
  };
  node.onerror = () => {
    failed.add(url);
    node.replaceWith(standIn);
    setTimeout(() => standIn.isConnected && (node.src = withToken(url)), RETRY_MS);
  };
  return failed.has(url) ? standIn : node;
}

/** The gallery's picture `id`, or `standIn` where there is none. */
export const picture = (state, id, alt, standIn) =>
  state.pictures && id !== null ? image(state.pictures + encodeURIComponent(id), alt, standIn) : standIn;
export const tile = (state, id, text) => h("div.tile", picture(state, id, text, name(text)));

/** A bar filled to `share`, with a tick at `mark` if that is given. */
export const bar = (share, mark = null) => sized(h("div.bar", h("i"), mark !== null && h("u")), { share, mark: mark ?? 0 });

/** One line of a ranking. A probability is never rounded to certainty or to nothing; without a marker there is none. */
export function ranked(state, { id, concept, score, p }, mark = null) {
  const figure = p === null ? `score ${score.toFixed(2)}` : p > 0.99 ? ">99%" : p < 0.01 ? "<1%" : `${Math.round(p * 100)}%`;
  return h("li", picture(state, id, ""), h("div.words", name(concept), h("span.p", figure), p !== null && bar(p, mark)));
}

/** `values` as a line from left to right, with `low` at the bottom and `high` at the top, and perhaps a `level`. */
export function curve(values, low, high, level = null) {
  const height = (value) => Math.min(1, Math.max(0, (high - value) / (high - low))).toFixed(3);
  const points = values.map((value, index) => `${index},${height(value)}`).join(" ");
  const width = Math.max(1, values.length - 1);
  const line = level !== null && svg("path", { d: `M0 ${height(level)}H${width}` });
  return svg("svg", { class: "curve", viewBox: `0 -0.03 ${width} 1.06`, preserveAspectRatio: "none" }, line, svg("polyline", { points }));
}
