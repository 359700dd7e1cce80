// Building elements and formatting numbers. A string only ever becomes a text node, so no name is read as markup.

const byId = (id) => document.getElementById(id);

/** An attribute may be a listener (`onclick`) or a custom property (`--colour`). What is null is left out. */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);

/** `text`, which may wrap after each slash. */
const wrapping = (text) => text.split(/(?<=\/)/).flatMap((part) => [part, html("wbr")]);

const sum = (list, value) => list.reduce((total, entry) => total + value(entry), 0);
const largest = (list, value) => list.reduce((most, entry) => Math.max(most, value(entry)), -Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The entries of `list` in a Map of lists, by `key`. */
function grouped(list, key) {
  const groups = new Map();
  for (const entry of list) {
    if (!groups.has(key(entry))) groups.set(key(entry), []);
    groups.get(key(entry)).push(entry);
  }
  return groups;
}

const whole = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function formatCount(count) {
  const power = clamp(Math.floor(Math.log10(count) / 3), 0, 5);
  return power ? `${(count / 1000 ** power).toFixed(2)} ${" kMGTP"[power]}` : String(count);
}

function formatSeconds(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

function formatValue(value) {
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return String(value);
  return size >= 1e-3 && size < 1e4 ? String(Number(value.toPrecision(4))) : value.toExponential(2);
}

const formatError = (error) => (error === Infinity ? "∞" : error === 0 ? "0" : error.toExponential(1));
