// Text from the stream enters the page only as text nodes and attribute values, never as markup.

const token = new URLSearchParams(location.search).get("token");
const drawn = new WeakMap();

export const byId = (id) => document.getElementById(id);

export function withToken(url) {
  return token === null ? url : `${url}${url.includes("?") ? "&" : "?"}token=${encodeURIComponent(token)}`;
}

const present = (children) => children.flat().filter((child) => child || child === 0);

/** `h("li.hit.early", ...children)`. Children that are false, null or empty are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  node.append(...present(children));
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

/** Set CSS variables, through which the style sheet sizes bars. */
export function sized(node, variables) {
  for (const [name, value] of Object.entries(variables)) node.style.setProperty(`--${name}`, value);
  return node;
}

/** Fill `node` with `build()`, unless it was last filled for an equal `key`. */
export function draw(node, key, build) {
  const text = JSON.stringify(key);
  if (drawn.get(node) === text) return;
  drawn.set(node, text);
  node.replaceChildren(...present([build()]));
}

export function image(url, alt) {
  return Object.assign(new Image(), { src: withToken(url), alt, decoding: "sync" });
}

/** A gallery picture, or its name where there is none. */
export function tile(state, id, name) {
  const node = h("div.tile", h("span", name));
  node.title = name;
  if (state.pictures && id !== null) {
    const picture = image(state.pictures + encodeURIComponent(id), name);
    picture.onerror = () => picture.remove();
    node.append(picture);
  }
  return node;
}

/** Never rounds a probability up to certainty or down to nothing. */
export function probability(p) {
  if (p === null) return "";
  return p > 0.99 ? ">99%" : p < 0.01 ? "<1%" : `${Math.round(p * 100)}%`;
}

export const percent = (share) => `${(share * 100).toFixed(share < 0.001 && share > 0 ? 3 : 1)}%`;
export const count = (n) => n.toLocaleString("en");
